//! A private MariaDB or MySQL server.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tempfile::TempDir;

use crate::installation::{cache_dir, is_root, isolated_command};
use crate::{Port, Process, sqlflow_binary};

/// `loose` passes over what a server does not know.
const SETTINGS: &[&str] = &[
    "--bind-address=127.0.0.1",
    "--skip-name-resolve",
    "--character-set-server=utf8mb4",
    "--server-id=1",
    "--binlog-format=ROW",
    "--max-allowed-packet=256M",
    "--max-connections=500",
    "--innodb-flush-log-at-trx-commit=2",
    "--sync-binlog=0",
    "--performance-schema=OFF",
    "--loose-mysqlx=OFF",
    "--loose-gtid-mode=ON",
    "--loose-enforce-gtid-consistency=ON",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flavor {
    Mariadb,
    Mysql,
}

impl Flavor {
    /// A program by its MySQL name, from where `./dev` installs it. It reads no option file.
    pub fn command(self, program: &str) -> Command {
        let folders = match self {
            Flavor::Mariadb => vec!["/usr/bin".into(), "/usr/sbin".into()],
            Flavor::Mysql => Vec::from_iter(cache_dir().map(|cache| cache.join("mysql/bin"))),
        };
        let name = match (self, program) {
            (Flavor::Mariadb, "mysqldump") => "mariadb-dump".to_owned(),
            (Flavor::Mariadb, _) => program.replace("mysql", "mariadb").replace('_', "-"),
            (Flavor::Mysql, _) => program.to_owned(),
        };
        let path = folders.iter().map(|folder: &PathBuf| folder.join(&name)).find(|path| path.exists());
        let mut command = isolated_command(&path.unwrap_or_else(|| panic!("{name} is missing: run ./dev test")));
        command.arg("--no-defaults");
        command
    }

    /// A new data folder takes seconds to make, so each server starts from a copy of one beside the build.
    fn template(self) -> PathBuf {
        let mut version = DefaultHasher::new();
        Process::spawn(self.command("mysqld").arg("--version")).finish().stdout.hash(&mut version);
        let path = sqlflow_binary().with_file_name(format!("{self:?}-{:x}", version.finish()));
        if !path.exists() {
            let scratch = TempDir::new_in(path.parent().expect("the build's folder")).expect("a writable folder");
            let (program, options): (_, &[&str]) = match self {
                Flavor::Mariadb => {
                    ("mysql_install_db", &["--auth-root-authentication-method=normal", "--skip-test-db"])
                }
                Flavor::Mysql => ("mysqld", &["--initialize-insecure", "--skip-log-bin"]),
            };
            let data = scratch.path().join("data");
            let mut command = self.command(program);
            command.args(options).arg(self.small_redo_log()).arg(format!("--datadir={}", data.display()));
            Process::spawn(command.args(is_root().then_some("--user=root"))).finish().assert_success();
            // Each copy makes an identity of its own. Another test may have been quicker with the rest.
            fs::remove_file(data.join("auto.cnf")).ok();
            fs::rename(data, &path).ok();
        }
        path
    }

    fn small_redo_log(self) -> &'static str {
        if self == Flavor::Mariadb { "--innodb-log-file-size=32M" } else { "--innodb-redo-log-capacity=64M" }
    }
}

pub struct Server {
    pub flavor: Flavor,
    options: Vec<String>,
    process: Mutex<Option<Process>>,
    dir: TempDir,
    port: Port,
}

impl Server {
    /// `options` override the harness's own.
    pub fn start(flavor: Flavor, options: &[&str]) -> Arc<Server> {
        let dir = TempDir::with_prefix("sqlflow-mysql-").expect("a temporary folder");
        let options = options.iter().map(|option| option.to_string()).collect();
        let server = Server { flavor, options, process: Mutex::new(None), dir, port: Port::reserve() };
        server.initialise();
        server.boot();
        Arc::new(server)
    }

    /// For the sources and targets of all the tests running now. The last of them stops it.
    pub fn shared(flavor: Flavor) -> Arc<Server> {
        static SERVERS: [Mutex<Weak<Server>>; 2] = [const { Mutex::new(Weak::new()) }; 2];
        let mut shared = SERVERS[flavor as usize].lock().unwrap_or_else(PoisonError::into_inner);
        let server = shared.upgrade().unwrap_or_else(|| Server::start(flavor, &[]));
        *shared = Arc::downgrade(&server);
        server
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn log_folder(&self) -> PathBuf {
        self.dir.path().join("logs")
    }

    pub(super) fn socket(&self) -> PathBuf {
        self.dir.path().join("socket")
    }

    pub fn kill_9(&self) {
        self.process().take().expect("a running server").kill_9();
    }

    /// Starts a stopped server and waits until it accepts connections.
    pub fn boot(&self) {
        let option = |name: &str, path: &Path| format!("--{name}={}", path.display());
        let mut command = self.flavor.command("mysqld");
        command.args([option("datadir", &self.dir.path().join("data")), option("socket", &self.socket())]);
        command.arg(option("tmpdir", self.dir.path())).arg(self.flavor.small_redo_log());
        command.arg(option("log-bin", &self.log_folder().join("binlog"))).args(SETTINGS).args(&self.options);
        let plugins = cache_dir().map(|cache| cache.join("mariadb/usr/lib/mysql/plugin"));
        command.args(
            plugins.filter(|it| self.flavor == Flavor::Mariadb && it.exists()).map(|it| option("plugin-dir", &it)),
        );
        command.arg(format!("--port={}", self.port)).args(is_root().then_some("--user=root"));
        let mut slot = self.process();
        let process = slot.insert(Process::spawn(&mut command));
        let log = process.log();
        process.wait_for("the server to start", || log().contains(": ready for connections"));
    }

    /// Puts a new, empty server at the same address.
    pub fn replace(&self) {
        self.kill_9();
        ["data", "logs"]
            .iter()
            .for_each(|name| fs::remove_dir_all(self.dir.path().join(name)).expect("our own folder"));
        self.initialise();
        self.boot();
    }

    fn initialise(&self) {
        let mut copy = Command::new("cp");
        Process::spawn(copy.arg("-r").arg(self.flavor.template()).arg(self.dir.path().join("data")))
            .finish()
            .assert_success();
        fs::create_dir(self.log_folder()).expect("a writable folder");
    }

    fn process(&self) -> MutexGuard<'_, Option<Process>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
