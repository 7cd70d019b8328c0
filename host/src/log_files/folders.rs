//! A source's log folder and its log backup folders, on this machine.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use sqlflow_control::status::Fault;
use tokio::task::spawn_blocking;

use super::protocol::{Reply, Request};
use super::request::is_plain_name;
use crate::file_access::{FileAccess, path_denied};

const MAX_READ_BYTES: u32 = 1 << 20;
const MAX_WAIT: Duration = Duration::from_secs(1);
const MAX_FILES: usize = 200_000;
/// A wait looks at the file so many times. Being told of writes would not work on a network file system.
const LOOKS: u32 = 10;

#[derive(Clone)]
pub struct Folders {
    paths: Arc<[String]>,
    access: Arc<FileAccess>,
    /// It can still be read to its end after the server has purged it.
    last_read: Option<(String, Arc<File>)>,
}

impl Folders {
    pub fn new(paths: Vec<String>, access: Arc<FileAccess>) -> Folders {
        Folders { paths: paths.into(), access, last_read: None }
    }

    pub async fn answer(&mut self, request: Request) -> Result<Reply, Fault> {
        let mut copy = self.clone();
        let work = move || (copy.work_out(request), copy);
        let (outcome, copy) = spawn_blocking(work).await.map_err(|error| Fault::transient("log-unreadable", error))?;
        *self = copy;
        outcome
    }

    fn work_out(&mut self, request: Request) -> Result<Reply, Fault> {
        match request {
            Request::List { prefix } => self.list(&prefix),
            Request::Read { name, offset, max_bytes, wait_ms } => {
                let Some(file) = self.open(&name)? else { return Ok(Reply::NoSuchFile) };
                let wait = Duration::from_millis(wait_ms.into()).min(MAX_WAIT);
                let read = read(&file, offset, max_bytes.min(MAX_READ_BYTES), wait);
                read.map(Reply::Bytes).map_err(|error| unreadable(Path::new(&name), &error))
            }
        }
    }

    /// Of two files with one name, the one in the earlier folder counts, here and for reading.
    fn list(&self, prefix: &str) -> Result<Reply, Fault> {
        let mut files = BTreeMap::new();
        for folder in self.paths.iter().map(Path::new) {
            let entries = fs::read_dir(self.access.log_path(folder)?).map_err(|error| unreadable(folder, &error))?;
            for entry in entries {
                let name = entry.map_err(|error| unreadable(folder, &error))?.file_name();
                let Some(name) = name.to_str().filter(|name| name.starts_with(prefix)) else { continue };
                // One may be purged at any moment.
                match fs::metadata(self.access.log_path(&folder.join(name))?) {
                    Ok(facts) if facts.is_file() => drop(files.entry(name.to_owned()).or_insert(facts.len())),
                    Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(unreadable(folder, &error)),
                    _ => {}
                }
                if files.len() > MAX_FILES {
                    return Err(Fault::needs_operator(
                        "too-large",
                        format!("the log folders have over {MAX_FILES} files"),
                    ));
                }
            }
        }
        Ok(Reply::Files(files.into_iter().collect()))
    }

    fn open(&mut self, name: &str) -> Result<Option<Arc<File>>, Fault> {
        if let Some((_, file)) = self.last_read.as_ref().filter(|(last, _)| last == name) {
            return Ok(Some(file.clone()));
        }
        if !is_plain_name(name) {
            return Err(path_denied(format!("{name:.200} is not the name of a file in a log folder")));
        }
        for path in self.paths.iter().map(|folder| Path::new(folder).join(name)) {
            match self.access.open_log(&path)? {
                Ok(file) => return Ok(Some(self.last_read.insert((name.to_owned(), Arc::new(file))).1.clone())),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(unreadable(&path, &error)),
            }
        }
        Ok(None)
    }
}

fn read(mut file: &File, offset: u64, max_bytes: u32, wait: Duration) -> io::Result<Vec<u8>> {
    let deadline = Instant::now() + wait;
    loop {
        let unread = file.metadata()?.len().saturating_sub(offset).min(max_bytes.into());
        if unread > 0 {
            let mut bytes = Vec::with_capacity(unread as usize);
            file.seek(SeekFrom::Start(offset))?;
            return file.take(unread).read_to_end(&mut bytes).map(|_| bytes);
        }
        if Instant::now() >= deadline {
            return Ok(Vec::new());
        }
        sleep((wait / LOOKS).max(Duration::from_millis(1)));
    }
}

fn unreadable(path: &Path, error: &io::Error) -> Fault {
    let message = format!("cannot read {}: {error}", path.display());
    match error.kind() {
        io::ErrorKind::PermissionDenied => path_denied(message)
            .with_advice("Let this process's user read the log files, as by adding it to the server's group."),
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory | io::ErrorKind::InvalidInput => {
            Fault::needs_operator("wrong-log-folder", message).with_advice(
                "Correct `log_folder` or `log_backup_folders`, or read through a broker on the server's host.",
            )
        }
        _ => Fault::transient("log-unreadable", message),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use proptest::prelude::*;

    use super::*;
    use crate::log_files::request_fuzz::requests;

    /// The broker allows `logs`, in which it has its own state. `private` lies beside it.
    fn tree() -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("logs/live/log.2", "live"),
            ("logs/backup/log.1", "old"),
            ("logs/backup/log.2", "a longer copy"),
            ("logs/state/secrets/db", "secret"),
            ("private/key", "secret"),
        ] {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
        }
        root
    }

    fn folders(root: &Path, paths: &[&str]) -> Folders {
        let access = FileAccess::within(&root.join("logs/state"), "secrets", &[root.join("logs")]).unwrap();
        Folders::new(paths.iter().map(|path| root.join(path).display().to_string()).collect(), Arc::new(access))
    }

    fn read(folders: &mut Folders, name: &str) -> Result<Reply, Fault> {
        folders.work_out(Request::Read { name: name.into(), offset: 1, max_bytes: 100, wait_ms: 0 })
    }

    #[test]
    fn the_log_folder_comes_before_a_backup_and_a_purged_file_is_read_to_its_end() {
        let root = tree();
        let mut folders = folders(root.path(), &["logs/live", "logs/backup"]);
        assert_eq!(folders.list("log."), Ok(Reply::Files(vec![("log.1".into(), 3), ("log.2".into(), 4)])));
        assert_eq!(read(&mut folders, "log.1"), Ok(Reply::Bytes(b"ld".into())));
        assert_eq!(read(&mut folders, "log.3"), Ok(Reply::NoSuchFile));
        assert_eq!(read(&mut folders, "log.2"), Ok(Reply::Bytes(b"ive".into())));
        fs::remove_file(root.path().join("logs/live/log.2")).unwrap();
        assert_eq!(read(&mut folders, "log.2"), Ok(Reply::Bytes(b"ive".into())));
    }

    fn any_request() -> impl Strategy<Value = Request> {
        let name = || r"(log\.2|\.\./\.\./private/key|\.\./state/secrets/db|[./a\x00]){0,3}";
        let offset = prop_oneof![0..6u64, any::<u64>()];
        let read = |(name, offset, max_bytes)| Request::Read { name, offset, max_bytes, wait_ms: 0 };
        prop_oneof![name().prop_map(|prefix| Request::List { prefix }), (name(), offset, any::<u32>()).prop_map(read)]
    }

    #[test]
    fn a_request_reads_back_and_gets_nothing_from_outside_the_folder() {
        let root = tree();
        proptest!(ProptestConfig::with_cases(2000), |(request in any_request(), place: prop::sample::Index, byte: u8)| {
            let mut encoded = postcard::to_stdvec(&request).unwrap();
            prop_assert_eq!(requests(&encoded), Some(request.clone()));
            *place.get_mut(&mut encoded) = byte;
            requests(&encoded);

            match folders(root.path(), &["logs/live"]).work_out(request) {
                Ok(Reply::Files(files)) => prop_assert!(files.iter().all(|(name, _)| name == "log.2")),
                Ok(Reply::Bytes(bytes)) => prop_assert!(b"live".ends_with(&bytes)),
                Ok(Reply::NoSuchFile) => {}
                Err(fault) => prop_assert_eq!(fault.code, "path-denied"),
            }
        });
    }

    #[test]
    fn a_read_far_past_the_end_is_empty() {
        let (root, request) =
            (tree(), Request::Read { name: "log.2".into(), offset: u64::MAX, max_bytes: 1, wait_ms: 0 });
        assert_eq!(folders(root.path(), &["logs/live"]).work_out(request), Ok(Reply::Bytes(Vec::new())));
    }

    #[test]
    fn no_name_link_or_folder_leads_out() {
        let root = tree();
        let root = root.path();
        symlink(root.join("private/key"), root.join("logs/live/log.9")).unwrap();
        symlink(root.join("private"), root.join("logs/out")).unwrap();
        let absolute = root.join("private/key").display().to_string();
        for name in ["../../private/key", "..", ".", "", "log.2/", "../backup/log.1", &absolute, "log.9"] {
            assert_eq!(read(&mut folders(root, &["logs/live"]), name).unwrap_err().code, "path-denied", "{name}");
        }
        for (folder, name) in
            [("private", "key"), ("logs/out", "key"), ("logs/../private", "key"), ("logs/state/secrets", "db")]
        {
            let mut folders = folders(root, &[folder]);
            assert_eq!(read(&mut folders, name).unwrap_err().code, "path-denied", "{folder}");
            assert_eq!(folders.list("").unwrap_err().code, "path-denied", "{folder}");
        }
    }
}
