//! Small files that hold secrets: private to their owner, replaced atomically, and versioned.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    content: T,
}

/// Creates `dir` and keeps other processes of the same `role` out of it until the file is dropped.
pub fn lock(dir: &Path, role: &str) -> anyhow::Result<File> {
    let file = sqlflow_platform::create_private_dir(dir)
        .and_then(|()| open_private(&dir.join(format!("{role}.lock"))))
        .with_context(|| format!("cannot use the state folder {}", dir.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            bail!("another `sqlflow {role}` is running in {}; stop it, or give another --state-dir", dir.display())
        }
        Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", dir.display())),
    }
}

/// Whether a process holds the [`lock`].
pub fn is_locked(dir: &Path, role: &str) -> io::Result<bool> {
    match File::open(dir.join(format!("{role}.lock"))).map(|file| file.try_lock_shared()) {
        Ok(Err(TryLockError::WouldBlock)) => Ok(true),
        Ok(Err(TryLockError::Error(error))) => Err(error),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        Ok(Ok(())) | Err(_) => Ok(false),
    }
}

pub(crate) fn open_private(path: &Path) -> io::Result<File> {
    sqlflow_platform::private_file().append(true).open(path)
}

pub fn replace(path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    let attempt = || {
        let dir = std::path::absolute(path)?.with_file_name("");
        // A temporary file is made with mode 0600.
        let mut file = tempfile::NamedTempFile::new_in(&dir)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(dir)?.sync_all()
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

pub fn write(path: &Path, version: u32, content: &impl Serialize) -> anyhow::Result<()> {
    replace(path, &serde_json::to_vec_pretty(&Versioned { version, content })?)
}

/// Gives `None` if there is no such file.
pub fn read<T: DeserializeOwned>(path: &Path, version: u32) -> anyhow::Result<Option<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    // The parser's own message could quote a secret.
    let damaged = |_| anyhow!("{} is damaged; restore it, or delete it", path.display());
    let file: Versioned<serde_json::Value> = serde_json::from_slice(&bytes).map_err(damaged)?;
    check_version(path, file.version, version)?;
    serde_json::from_value(file.content).map(Some).map_err(damaged)
}

pub(crate) fn check_version(path: &Path, found: u32, known: u32) -> anyhow::Result<()> {
    ensure!(
        found <= known,
        "{} was written by a newer SQLFlow (format {found}, where this one reads {known}); upgrade this one",
        path.display()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_from_a_newer_version_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("state.json");
        assert_eq!(read::<String>(&path, 1).unwrap(), None);
        write(&path, 2, &"text").unwrap();
        assert_eq!(read::<String>(&path, 2).unwrap().unwrap(), "text");
        assert!(read::<String>(&path, 1).unwrap_err().to_string().contains("newer SQLFlow"));
    }
}
