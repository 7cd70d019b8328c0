//! The folder that `sqlflow` processes run in.

use std::cell::RefCell;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use tempfile::{NamedTempFile, TempDir};

use crate::installation::isolated_command;
use crate::process::Log;
use crate::{Process, sqlflow_binary};

/// It keeps the processes' logs, so a failure also shows those that ended earlier.
pub(crate) struct Workdir {
    dir: TempDir,
    logs: RefCell<Vec<Arc<Log>>>,
}

impl Workdir {
    pub(crate) fn create() -> Workdir {
        Workdir { dir: TempDir::with_prefix("sqlflow-work-").expect("a temporary folder"), logs: RefCell::default() }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Writes a file under a new name, since a process that is starting may be reading the last one.
    pub(crate) fn write_toml(&self, text: &str) -> PathBuf {
        let (mut file, path) = NamedTempFile::with_suffix_in(".toml", &self.dir)
            .and_then(|file| Ok(file.keep()?))
            .expect("a writable folder");
        file.write_all(text.as_bytes()).expect("a writable file");
        path
    }

    pub(crate) fn write_secret(&self, state_dir: &str, name: &str, text: &str) {
        let folder = self.path(state_dir).join("secrets");
        fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join(name), text)).expect("a writable folder");
    }

    pub(crate) fn sqlflow(&self) -> Command {
        self.command(&sqlflow_binary())
    }

    pub(crate) fn command(&self, program: &Path) -> Command {
        let mut command = isolated_command(program);
        // Tests that hold one load worker rely on there being exactly one more.
        command.current_dir(&self.dir).env("SQLFLOW_LOAD_WORKERS", "2");
        command
    }

    pub(crate) fn spawn(&self, command: &mut Command) -> Process {
        self.spawn_with_input(command, "")
    }

    pub(crate) fn spawn_with_input(&self, command: &mut Command, input: &str) -> Process {
        let process = Process::spawn_with_text(command, input);
        self.logs.borrow_mut().push(process.stderr.clone());
        process
    }

    pub(crate) fn logs(&self) -> String {
        self.logs.borrow().iter().map(|log| log.text()).collect()
    }
}
