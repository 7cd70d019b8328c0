//! Where one service's files are, on this system or under `--root`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use anyhow::{Context, bail, ensure};

use super::{Place, Role, unit};

const UNITS: &str = "/etc/systemd/system";
/// So that it is never another program's unit, or a person's account.
const NAME_PREFIX: &str = "sqlflow";
/// How the names in a state folder begin.
const STATE_FILES: [&str; 13] = [
    "admin.toml",
    "assignments.json",
    "broker.json",
    "ca.pem",
    "control.db",
    "enrolment.json",
    "lost+found",
    "pipelines",
    "plugins",
    "relay.key",
    "secrets",
    "spool",
    ".tmp",
];

pub struct Installation {
    role: Role,
    pub name: String,
    pub root: Option<PathBuf>,
}

impl Installation {
    pub fn new(role: Role, Place { unit, root }: Place) -> anyhow::Result<Installation> {
        let name = unit.unwrap_or(format!("sqlflow-{role}"));
        ensure!(name.starts_with(NAME_PREFIX), "--unit must start with {NAME_PREFIX}, as in sqlflow-{role}-2");
        if root.is_none() {
            let has_systemd = Path::new("/run/systemd/system").is_dir();
            ensure!(
                has_systemd,
                "this machine does not run systemd; start `sqlflow {role}` with its own service manager"
            );
            ensure!(sqlflow_platform::is_administrator(), "this needs root; put sudo before it");
        }
        Ok(Installation { role, name, root })
    }

    pub fn rooted(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.root.as_deref().unwrap_or(Path::new("/")).join(path.strip_prefix("/").unwrap_or(path))
    }

    pub fn unit_file(&self) -> PathBuf {
        self.rooted(format!("{UNITS}/{}.service", self.name))
    }

    pub fn environment_file(&self) -> PathBuf {
        self.rooted(format!("/etc/sqlflow/{}.env", self.name))
    }

    pub fn user_file(&self) -> PathBuf {
        self.rooted(format!("/etc/sysusers.d/{}.conf", self.name))
    }

    /// The folder changes its owner, or is deleted, with all that is in it. So it must hold nothing else.
    pub fn require_own(&self, state_dir: &Path) -> anyhow::Result<()> {
        self.require_unshared(state_dir)?;
        let entries = unless_gone(fs::read_dir(self.rooted(state_dir)), state_dir)?.into_iter().flatten().flatten();
        let mut names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
        let is_own = |name: &String| {
            *name == format!("{}.lock", self.role) || STATE_FILES.iter().any(|own| name.starts_with(own))
        };
        match names.find(|name| !is_own(name)) {
            Some(name) => {
                let (folder, role) = (state_dir.display(), self.role);
                bail!("{folder} has {name}, which is no part of a SQLFlow {role}'s state; move that elsewhere")
            }
            None => Ok(()),
        }
    }

    fn require_unshared(&self, state_dir: &Path) -> anyhow::Result<()> {
        let real = |folder: &Path| self.rooted(folder).canonicalize().unwrap_or_else(|_| self.rooted(folder));
        let (own, units) = (real(state_dir), self.rooted(UNITS));
        for entry in unless_gone(fs::read_dir(&units), &units)?.into_iter().flatten() {
            let (path, name) = entry.map(|it| (it.path(), it.file_name().to_string_lossy().into_owned()))?;
            if !name.starts_with(NAME_PREFIX) || !name.ends_with(".service") || path == self.unit_file() {
                continue;
            }
            let Some(theirs) = read(&path)?.and_then(|text| unit::state_dir_of(&text)) else { continue };
            ensure!(
                !own.starts_with(real(&theirs)) && !real(&theirs).starts_with(&own),
                "{name} has its state in {}, and each service needs a folder of its own",
                theirs.display()
            );
        }
        Ok(())
    }

    /// None if there is no such service.
    pub fn installed_state_dir(&self) -> anyhow::Result<Option<PathBuf>> {
        let not_ours = || format!("{} is not from `sqlflow install {}`", self.unit_file().display(), self.role);
        let state_dir = |text: String| unit::state_dir_of(&text).filter(|_| unit::is_of_role(&text, self.role));
        read(&self.unit_file())?.map(|text| state_dir(text).with_context(not_ours)).transpose()
    }

    /// Does nothing under `--root`.
    pub fn run(&self, program: &str, arguments: &[&str]) -> anyhow::Result<()> {
        if self.root.is_none() {
            let status =
                Command::new(program).args(arguments).status().with_context(|| format!("cannot run {program}"))?;
            ensure!(status.success(), "`{program} {}` has failed", arguments.join(" "));
        }
        Ok(())
    }
}

pub fn read(path: &Path) -> anyhow::Result<Option<String>> {
    unless_gone(fs::read_to_string(path), path)
}

pub fn write(path: &Path, text: &str) -> anyhow::Result<()> {
    let written = fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(path, text));
    written.with_context(|| format!("cannot write {}", path.display()))
}

pub fn unless_gone<T>(outcome: io::Result<T>, path: &Path) -> anyhow::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some).with_context(|| format!("cannot use {}", path.display())),
    }
}
