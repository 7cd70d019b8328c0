//! The spool's folder: recovering, deleting and syncing its segment files.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use super::format::Header;
use super::segment::Segment;
use super::{Point, SpoolError};

pub struct Folder {
    dir: PathBuf,
    lineage: String,
    to_sync: mpsc::Sender<PathBuf>,
}

impl Folder {
    pub fn new(dir: &Path, lineage: &str) -> Result<Folder, SpoolError> {
        let (to_sync, sealed) = mpsc::channel();
        let synced_dir = dir.to_owned();
        std::thread::Builder::new()
            .name("spool-sync".into())
            .spawn(move || sync_each(&synced_dir, sealed))
            .map_err(SpoolError::io("start the thread that syncs", dir))?;
        Ok(Folder { dir: dir.to_owned(), lineage: lineage.to_owned(), to_sync })
    }

    /// Keeps the longest gapless run of records from the oldest segment on, and returns its last file for writing.
    pub fn recover(&self, start: &Point) -> Result<(VecDeque<Segment>, File), SpoolError> {
        let paths = self.segment_paths().map_err(SpoolError::io("open", &self.dir))?;
        let mut kept = VecDeque::<Segment>::new();
        let mut is_broken = false;
        // Files past a break are looked at too: nothing is deleted if any is of a newer format.
        for path in &paths {
            let is_next = |header: &Header| {
                let follows = |last: &Segment| header.sequence == last.sequence + 1 && header.start == last.tail;
                !is_broken && header.lineage == self.lineage && kept.back().is_none_or(follows)
            };
            match Segment::load(path, is_next)? {
                Some(segment) => {
                    // If the damage took only repeats, the next segment would seem to follow.
                    is_broken = fs::metadata(path).map_err(SpoolError::io("open", path))?.len() != segment.bytes;
                    kept.push_back(segment);
                }
                None => is_broken = true,
            }
        }
        if let Some(first) = paths.get(kept.len()) {
            tracing::warn!("dropping the spool from {} on: it does not continue this stream", first.display());
        }
        paths[kept.len()..].iter().try_for_each(|path| delete(path))?;

        let Some(active) = kept.back() else {
            let (segment, file) = self.create_segment(0, start)?;
            return Ok(([segment].into(), file));
        };
        let file = File::options().write(true).open(&active.path).map_err(SpoolError::io("open", &active.path))?;
        file.set_len(active.bytes).map_err(SpoolError::io("truncate", &active.path))?;
        Ok((kept, file))
    }

    pub fn create_segment(&self, sequence: u64, start: &Point) -> Result<(Segment, File), SpoolError> {
        self.create_dir().map_err(SpoolError::io("create", &self.dir))?;
        Segment::create(&self.dir, Header { lineage: self.lineage.clone(), sequence, start: start.clone() })
    }

    pub fn sync_in_background(&self, sealed: PathBuf) {
        self.to_sync.send(sealed).expect("the sync thread outlives its sender");
    }

    fn create_dir(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)
    }

    fn segment_paths(&self) -> io::Result<Vec<PathBuf>> {
        self.create_dir()?;
        let mut paths = fs::read_dir(&self.dir)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "segment"));
        paths.sort();
        Ok(paths)
    }
}

pub fn delete(path: &Path) -> Result<(), SpoolError> {
    unless_gone(fs::remove_file(path)).map_err(SpoolError::io("delete", path))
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

fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
