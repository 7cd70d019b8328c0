//! Where the programs are.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

/// A major version of PostgreSQL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Version {
    #[default]
    Pg15 = 15,
    Pg18 = 18,
}

impl Version {
    pub fn any_installed() -> Option<Version> {
        [Version::Pg18, Version::Pg15].into_iter().find(|version| version.bin_dir().is_some())
    }

    /// Looks where `./dev` installs.
    fn bin_dir(self) -> Option<PathBuf> {
        let major = self as u8;
        [format!("/usr/lib/postgresql/{major}/bin").into(), cache_dir()?.join(format!("postgres-{major}/bin"))]
            .into_iter()
            .find(|dir| dir.join("postgres").exists())
    }

    pub(crate) fn command(self, program: &str) -> Command {
        let dir = self.bin_dir().unwrap_or_else(|| panic!("PostgreSQL {} is missing: run ./dev test", self as u8));
        isolated_command(&dir.join(program))
    }
}

/// Where `./dev` installs what the distribution lacks.
pub(crate) fn cache_dir() -> Option<PathBuf> {
    let own = || env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    Some(if is_root() { PathBuf::from("/var/cache") } else { own()? }.join("sqlflow"))
}

/// `PATH`, after the Python tools that `./dev` installs.
pub fn path_with_python_tools() -> OsString {
    let own = cache_dir().map(|dir| dir.join("python/bin"));
    let others = env::var_os("PATH").unwrap_or_default();
    env::join_paths(own.into_iter().chain(env::split_paths(&others))).expect("folders with no colon")
}

/// The file that `SQLFLOW_BINARY` names, or else the `sqlflow` built with the same profile as this program.
pub fn sqlflow_binary() -> PathBuf {
    if let Some(path) = env::var_os("SQLFLOW_BINARY") {
        return path.into();
    }
    let mut dir = env::current_exe().expect("the path of this program");
    dir.pop();
    if dir.ends_with("deps") {
        dir.pop();
    }
    dir.join("sqlflow")
}

/// A command that the user's own settings cannot point at their real databases or control plane.
pub(crate) fn isolated_command(program: &Path) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        if ["PG", "MYSQL_", "MARIADB_", "SQLFLOW_", "Relay__"]
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            command.env_remove(name);
        }
    }
    command
}

pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
