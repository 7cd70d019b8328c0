//! A private PostgreSQL server.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::installation::is_root;
use crate::{Certificates, Port, Process, Version};

pub(crate) const ADMIN: &str = "admin";

/// The user and group that servers run as under root, which PostgreSQL refuses.
const NOBODY: u32 = 65534;

const SETTINGS: &[&str] = &[
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "wal_level=logical",
    "max_replication_slots=200",
    "max_wal_senders=20",
    "fsync=off",
    "jit=off",
    "autovacuum=off",
    "log_checkpoints=off",
];

const TLS_SETTINGS: &[&str] = &["ssl=on", "ssl_ca_file=root.crt", "log_connections=on"];

const TLS_ACCESS_RULES: &str = "\
hostnossl all +needs_tls,+needs_certificate all reject
hostssl   all +needs_certificate            all scram-sha-256 clientcert=verify-ca
host      all all                           all scram-sha-256
";

#[derive(Clone, Default)]
pub struct ServerOptions {
    pub version: Version,
    /// Each as `name=value`; they override the harness's own.
    pub settings: Vec<&'static str>,
    /// Offers TLS, and demands it of members of the roles `needs_tls` and `needs_certificate`.
    pub tls: Option<Arc<Certificates>>,
    /// A folder of locales made with `localedef`.
    pub locales: Option<PathBuf>,
}

pub struct Server {
    options: ServerOptions,
    postmaster: Mutex<Option<Process>>,
    dir: TempDir,
    port: Port,
    pub(crate) admin_password: String,
}

impl Server {
    pub fn start(options: ServerOptions) -> Arc<Server> {
        let server = Server::without_data(options, random_password());
        server.initialise();
        server.boot();
        Arc::new(server)
    }

    fn without_data(options: ServerOptions, admin_password: String) -> Server {
        let dir = TempDir::with_prefix("sqlflow-postgres-").expect("a temporary folder");
        hand_over(dir.path());
        Server { options, postmaster: Mutex::new(None), dir, port: Port::reserve(), admin_password }
    }

    /// The server that holds the source databases of all the tests running now.
    pub fn shared_source(version: Version) -> Arc<Server> {
        static SERVERS: Mutex<Vec<Weak<Server>>> = Mutex::new(Vec::new());
        Server::shared(&SERVERS, version)
    }

    /// Apart from the sources, because a transaction held open on a server blocks the creation of slots on it.
    pub fn shared_target(version: Version) -> Arc<Server> {
        static SERVERS: Mutex<Vec<Weak<Server>>> = Mutex::new(Vec::new());
        Server::shared(&SERVERS, version)
    }

    /// Statics are never dropped, so they hold servers weakly and the last test to use one stops it.
    fn shared(servers: &Mutex<Vec<Weak<Server>>>, version: Version) -> Arc<Server> {
        let mut servers = servers.lock().unwrap_or_else(PoisonError::into_inner);
        let running = servers.iter().filter_map(Weak::upgrade).find(|server| server.version() == version);
        running.unwrap_or_else(|| {
            let server = Server::start(ServerOptions { version, ..Default::default() });
            servers.push(Arc::downgrade(&server));
            server
        })
    }

    pub fn version(&self) -> Version {
        self.options.version
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// What the server has logged since it last started.
    pub fn log(&self) -> String {
        self.postmaster().as_ref().expect("a running server").stderr.text()
    }

    /// Stops the server with no checkpoint, losing whatever log it had not yet written out.
    pub fn crash(&self) {
        if let Some(mut postmaster) = self.postmaster().take() {
            postmaster.signal(Signal::QUIT);
            postmaster.finish();
        }
    }

    /// Starts a stopped server and waits until it accepts connections.
    pub fn boot(&self) {
        let mut command = self.unprivileged("postgres");
        command.args(["-D", "data", "-p", &self.port.to_string()]);
        let tls_settings = if self.options.tls.is_some() { TLS_SETTINGS } else { &[] };
        for setting in SETTINGS.iter().chain(tls_settings).chain(&self.options.settings) {
            command.args(["-c", setting]);
        }
        if let Some(locales) = &self.options.locales {
            command.env("LOCPATH", locales);
        }
        let mut slot = self.postmaster();
        let postmaster = slot.insert(Process::spawn(&mut command));
        let log = postmaster.stderr.clone();
        postmaster.wait_for("PostgreSQL to start", || log.text().contains("database system is ready to accept"));
    }

    /// A running physical standby, to which failover slots can be synchronised.
    pub fn standby(&self) -> Arc<Server> {
        let options = ServerOptions {
            settings: [&self.options.settings[..], &["hot_standby_feedback=on"]].concat(),
            ..self.options.clone()
        };
        let standby = Server::without_data(options, self.admin_password.clone());
        let primary =
            format!("host=127.0.0.1 port={} user={ADMIN} password={} dbname=postgres", self.port, self.admin_password);
        let mut backup = standby.unprivileged("pg_basebackup");
        backup.args([
            "-D",
            "data",
            "-d",
            &primary,
            "--write-recovery-conf",
            "--create-slot",
            "--slot=standby",
            "--checkpoint=fast",
            "--no-sync",
        ]);
        Process::spawn(&mut backup).finish().assert_success();
        standby.boot();
        Arc::new(standby)
    }

    /// Puts a new, empty server at the same address.
    pub fn replace(&self) {
        self.crash();
        fs::remove_dir_all(self.dir.path().join("data")).expect("a removable data folder");
        self.initialise();
        self.boot();
    }

    fn initialise(&self) {
        let password_file = self.dir.path().join("password");
        fs::write(&password_file, &self.admin_password).expect("a writable folder");
        hand_over(&password_file);
        let mut initdb = self.unprivileged("initdb");
        initdb.args(["-D", "data", "-U", ADMIN, "--pwfile=password", "--auth=scram-sha-256"]);
        initdb.args(["--encoding=UTF8", "--locale=C", "--no-sync"]).env("TZ", "UTC");
        Process::spawn(&mut initdb).finish().assert_success();
        fs::remove_file(password_file).expect("our own file");

        if let Some(certificates) = &self.options.tls {
            let data = self.dir.path().join("data");
            for file in ["root.crt", "server.crt", "server.key"] {
                fs::copy(certificates.path(file), data.join(file)).expect("a writable data folder");
                hand_over(&data.join(file));
            }
            fs::write(data.join("pg_hba.conf"), TLS_ACCESS_RULES).expect("a writable data folder");
        }
    }

    fn unprivileged(&self, program: &str) -> Command {
        let mut command = self.version().command(program);
        command.current_dir(self.dir.path());
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn postmaster(&self) -> MutexGuard<'_, Option<Process>> {
        self.postmaster.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Unlike kill -9, this lets the postmaster end its children and free its shared memory.
        self.crash();
    }
}

fn hand_over(path: &Path) {
    if is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).expect("root's right to give a file away");
    }
}

pub(crate) fn random_password() -> String {
    format!("{:032x}", rand::random::<u128>())
}
