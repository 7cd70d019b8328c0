//! All that a spool asks of the file system, so that a simulation can stand in for it.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use bytes::Bytes;
use memmap2::MmapOptions;

/// One spool's folder. Listing it, or creating a file in it, makes it if it is missing.
pub trait Disk: Send + Sync {
    fn list(&self) -> io::Result<Vec<PathBuf>>;
    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;
    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;
    fn file_bytes(&self, path: &Path) -> io::Result<u64>;
    /// Fails with `UnexpectedEof` if the file is shorter.
    fn map(&self, path: &Path, range: Range<u64>) -> io::Result<Bytes>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Syncs the file, and then the folder.
    fn sync_in_background(&self, path: PathBuf);
    fn free_bytes(&self) -> io::Result<u64>;
}

/// A file that is open for writing.
pub trait DiskFile: Send {
    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn truncate(&self, bytes: u64) -> io::Result<()>;
}

pub struct RealDisk {
    dir: PathBuf,
    to_sync: mpsc::Sender<PathBuf>,
}

impl RealDisk {
    /// Starts the thread that syncs.
    pub fn new(dir: &Path) -> io::Result<RealDisk> {
        let ((to_sync, sealed), synced_dir) = (mpsc::channel(), dir.to_owned());
        std::thread::Builder::new().name("spool-sync".into()).spawn(move || sync_each(&synced_dir, sealed))?;
        Ok(RealDisk { dir: dir.to_owned(), to_sync })
    }

    fn create_dir(&self) -> io::Result<()> {
        sqlflow_platform::create_private_dir(&self.dir)
    }
}

impl Disk for RealDisk {
    fn list(&self) -> io::Result<Vec<PathBuf>> {
        self.create_dir()?;
        fs::read_dir(&self.dir)?.map(|entry| Ok(entry?.path())).collect()
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        self.create_dir()?;
        Ok(Box::new(sqlflow_platform::private_file().write(true).truncate(true).open(path)?))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(File::options().write(true).open(path)?))
    }

    fn file_bytes(&self, path: &Path) -> io::Result<u64> {
        Ok(fs::metadata(path)?.len())
    }

    #[expect(unsafe_code, reason = "mapping a file")]
    fn map(&self, path: &Path, Range { start, end }: Range<u64>) -> io::Result<Bytes> {
        let file = File::open(path)?;
        // Touching a mapping past the end of its file is SIGBUS.
        if file.metadata()?.len() < end {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        // SAFETY: the range is already written, the spool never rewrites or truncates a whole record, and its files are
        // private to it. Deleting a file leaves its mappings valid.
        let mapping = unsafe { MmapOptions::new().offset(start).len((end - start) as usize).map(&file)? };
        Ok(Bytes::from_owner(mapping))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn sync_in_background(&self, path: PathBuf) {
        self.to_sync.send(path).expect("the sync thread outlives its sender");
    }

    fn free_bytes(&self) -> io::Result<u64> {
        sqlflow_platform::free_bytes(&self.dir)
    }
}

impl DiskFile for File {
    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        sqlflow_platform::write_all_at(self, bytes, offset)
    }

    fn truncate(&self, bytes: u64) -> io::Result<()> {
        self.set_len(bytes)
    }
}

fn sync_each(dir: &Path, sealed: mpsc::Receiver<PathBuf>) {
    for path in sealed {
        let synced = [&path, dir].into_iter().try_for_each(|path| File::open(path)?.sync_all());
        // The source still holds these changes, and the checksums will tell if they did not reach the disk.
        if let Err(error) = unless_gone(synced) {
            tracing::warn!("cannot sync {}: {error}", path.display());
        }
    }
}

pub fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
