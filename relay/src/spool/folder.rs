//! The spool's folder: recovering, creating and deleting its segment files.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::disk::{Disk, DiskFile, unless_gone};
use super::format::Header;
use super::segment::Segment;
use super::{Point, SpoolError};

pub struct Folder {
    pub disk: Arc<dyn Disk>,
    dir: PathBuf,
    lineage: String,
}

impl Folder {
    pub fn new(disk: Arc<dyn Disk>, dir: &Path, lineage: &str) -> Folder {
        Folder { disk, dir: dir.to_owned(), lineage: lineage.to_owned() }
    }

    /// Keeps the longest gapless run of records from the oldest segment on, and returns its last file for writing.
    pub fn recover(&self, start: &Point) -> Result<(VecDeque<Segment>, Box<dyn DiskFile>), SpoolError> {
        let paths = self.segment_paths().map_err(SpoolError::io("open", &self.dir))?;
        let mut kept = VecDeque::<Segment>::new();
        let (mut is_broken, is_another_streams) = (false, Cell::new(false));
        // Files past a break are looked at too: nothing is deleted if any is of a newer format.
        for path in &paths {
            let is_next = |header: &Header| {
                is_another_streams.set(header.lineage != self.lineage);
                let follows = |last: &Segment| header.sequence == last.sequence + 1 && header.start == last.tail;
                !is_broken && header.lineage == self.lineage && kept.back().is_none_or(follows)
            };
            match Segment::load(&self.disk, path, is_next)? {
                Some(segment) => {
                    // If the damage took only repeats, the next segment would seem to follow.
                    is_broken = self.disk.file_bytes(path).map_err(SpoolError::io("open", path))? != segment.bytes;
                    kept.push_back(segment);
                }
                None => is_broken = true,
            }
        }
        if let Some(first) = paths.get(kept.len()).filter(|_| !(kept.is_empty() && is_another_streams.get())) {
            tracing::warn!("dropping the spool from {} on: it does not continue this stream", first.display());
        }
        paths[kept.len()..].iter().try_for_each(|path| self.delete(path))?;

        let Some(active) = kept.back() else {
            let (segment, file) = self.create_segment(0, start)?;
            return Ok(([segment].into(), file));
        };
        let file = self.disk.open(&active.path).map_err(SpoolError::io("open", &active.path))?;
        file.truncate(active.bytes).map_err(SpoolError::io("truncate", &active.path))?;
        Ok((kept, file))
    }

    pub fn create_segment(&self, sequence: u64, start: &Point) -> Result<(Segment, Box<dyn DiskFile>), SpoolError> {
        Segment::create(&self.disk, &self.dir, Header { lineage: self.lineage.clone(), sequence, start: start.clone() })
    }

    pub fn delete(&self, path: &Path) -> Result<(), SpoolError> {
        unless_gone(self.disk.remove(path)).map_err(SpoolError::io("delete", path))
    }

    fn segment_paths(&self) -> io::Result<Vec<PathBuf>> {
        let mut paths = self.disk.list()?;
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "segment"));
        paths.sort();
        Ok(paths)
    }
}
