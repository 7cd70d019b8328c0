//! The capability to keep files in one folder.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use cap_std::fs::{Dir, OpenOptions};
use sqlflow_control::status::Fault;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::bindings::sqlflow::connector::folder::Host;
use super::instance::Guest;
use super::limits::Violation;
use super::network::Answer;

const MAX_READ_BYTES: u32 = 256 << 20;
const LOCK_STEP: Duration = Duration::from_millis(2);

pub struct Folder {
    root: PathBuf,
    is_writable: bool,
    lock: Option<File>,
}

impl Folder {
    pub fn new(path: &str, is_writable: bool) -> Self {
        Self { root: path.into(), is_writable, lock: None }
    }
}

impl Guest {
    fn folder(&mut self) -> Result<&mut Folder, Violation> {
        self.usage.step()?;
        self.folder.as_mut().ok_or_else(|| Violation::Denied("a folder".to_owned()))
    }

    fn require_writable(&self, path: &str) -> Result<(), Violation> {
        let is_read_only = self.folder.as_ref().is_some_and(|folder| !folder.is_writable);
        if is_read_only { Err(Violation::Denied(format!("a change to the source's file {path:.200}"))) } else { Ok(()) }
    }

    /// The system keeps `work` inside the folder, also past symbolic links. None if it, or the folder, is not found.
    async fn in_folder<T: Send + 'static>(
        &mut self,
        path: String,
        makes_folder: bool,
        work: impl FnOnce(&Dir, &Path) -> io::Result<T> + Send + 'static,
    ) -> Answer<Option<T>> {
        let (root, path) = (self.folder()?.root.clone(), inside(path)?);
        let work = move || {
            if root.is_file() {
                let message = format!("{} is a file, where a folder belongs", root.display());
                return Err(Fault::needs_operator("bad-file", message).with_advice("Name a folder in the URL.").into());
            }
            let made = if makes_folder { fs::create_dir_all(&root) } else { Ok(()) };
            match made.and_then(|()| work(&Dir::open_ambient_dir(&root, cap_std::ambient_authority())?, &path)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound && !makes_folder => Ok(None),
                outcome => outcome.map(Some).map_err(|error| unusable(&root.join(&path), &error).into()),
            }
        };
        Ok(spawn_blocking(work).await?)
    }
}

impl Host for Guest {
    async fn list_files(&mut self, path: String) -> Answer<Vec<(String, u64)>> {
        let list = |dir: &Dir, path: &Path| {
            // Another instance may be renaming one.
            let describe = |entry: cap_std::fs::DirEntry| {
                let (name, found) = (entry.file_name(), dir.metadata(path.join(entry.file_name())).ok()?);
                found.is_file().then(|| (name.to_string_lossy().into_owned(), found.len()))
            };
            dir.read_dir(path)?.filter_map(|entry| entry.map(describe).transpose()).collect()
        };
        Ok(self.in_folder(path, false, list).await?.map(Option::unwrap_or_default))
    }

    async fn read(&mut self, path: String, offset: u64, max_bytes: u32) -> Answer<Option<Vec<u8>>> {
        let read = move |dir: &Dir, path: &Path| {
            let (mut file, mut bytes) = (sqlflow_platform::open_without_waiting(dir, path)?, Vec::new());
            file.seek(SeekFrom::Start(offset))?;
            file.take(max_bytes.min(MAX_READ_BYTES).into()).read_to_end(&mut bytes).map(|_| bytes)
        };
        self.in_folder(path, false, read).await
    }

    async fn append(&mut self, path: String, bytes: Vec<u8>, is_durable: bool) -> Answer<()> {
        self.require_writable(&path)?;
        let append = move |dir: &Dir, path: &Path| {
            make_parent(dir, path)?;
            let mut file = dir.open_with(path, OpenOptions::new().create(true).append(true))?;
            file.write_all(&bytes)?;
            if is_durable { file.sync_all().and_then(|()| sync_parent(dir, path)) } else { Ok(()) }
        };
        Ok(self.in_folder(path, true, append).await?.map(drop))
    }

    async fn append_text(&mut self, path: String, text: String, is_durable: bool) -> Answer<()> {
        self.append(path, text.into(), is_durable).await
    }

    async fn rename(&mut self, path: String, to: String) -> Answer<bool> {
        self.require_writable(&path)?;
        let to = inside(to)?;
        let rename = move |dir: &Dir, path: &Path| {
            make_parent(dir, &to)?;
            dir.rename(path, dir, &to)?;
            sync_parent(dir, &to)
        };
        Ok(self.in_folder(path, false, rename).await?.map(|done| done.is_some()))
    }

    async fn remove(&mut self, path: String) -> Answer<()> {
        self.require_writable(&path)?;
        let remove = |dir: &Dir, path: &Path| dir.remove_file(path).and_then(|()| sync_parent(dir, path));
        Ok(self.in_folder(path, false, remove).await?.map(drop))
    }

    async fn lock(&mut self) -> Answer<()> {
        self.require_writable(".")?;
        self.folder()?.lock = None;
        let file = match self.in_folder(String::new(), true, |dir, path| dir.open(path)).await? {
            Ok(file) => file.expect("the folder was made").into_std(),
            Err(fault) => return Ok(Err(fault)),
        };
        let folder = self.folder()?;
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) => sleep(LOCK_STEP).await,
                Err(TryLockError::Error(error)) => return Ok(Err(unusable(&folder.root, &error).into())),
            }
        }
        folder.lock = Some(file);
        Ok(Ok(()))
    }

    async fn unlock(&mut self) -> wasmtime::Result<()> {
        self.folder()?.lock = None;
        Ok(())
    }
}

fn inside(path: String) -> Result<PathBuf, Violation> {
    if Path::new(&path).components().all(|part| matches!(part, Component::Normal(_))) {
        Ok(Path::new(".").join(path))
    } else {
        Err(Violation::Denied(format!("the file {path:.200}")))
    }
}

fn make_parent(dir: &Dir, path: &Path) -> io::Result<()> {
    match path.parent().filter(|parent| !dir.is_dir(parent)) {
        Some(parent) => dir.create_dir_all(parent).and_then(|()| sync_parent(dir, parent)),
        None => Ok(()),
    }
}

fn sync_parent(dir: &Dir, path: &Path) -> io::Result<()> {
    dir.open(path.parent().unwrap_or(path))?.sync_all()
}

fn unusable(path: &Path, error: &io::Error) -> Fault {
    let message = format!("cannot use {}: {error}", path.components().collect::<PathBuf>().display());
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Fault::transient("disk-full", message),
        _ => Fault::needs_operator("bad-file", message)
            .with_advice("Check the path in the URL, and this user's rights there."),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_leads_out_is_denied() {
        assert_eq!(inside("a/b.parquet".into()).unwrap(), Path::new("./a/b.parquet"));
        for path in ["../a", "/etc/passwd", "a/../../b"] {
            assert!(matches!(inside(path.into()), Err(Violation::Denied(_))), "{path}");
        }
    }
}
