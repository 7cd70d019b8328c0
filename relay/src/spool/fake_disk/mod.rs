//! A folder in memory that fills up, rots, and on a power loss keeps only what was synced for certain.

#[cfg(test)]
mod damage;

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;

use super::disk::{Disk, DiskFile};
use super::{Folder, Point, Room, Spool, SpoolError};

#[derive(Clone, Default)]
pub struct FakeDisk(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    /// Each name's place in `files`.
    names: BTreeMap<PathBuf, usize>,
    #[cfg(test)]
    synced_names: BTreeMap<PathBuf, usize>,
    files: Vec<File>,
    to_sync: VecDeque<PathBuf>,
    /// What the files may take, if the disk is nearly full.
    pub capacity_bytes: Option<u64>,
    /// So many more changes succeed. The rest fail, which stops a process in the middle of a call.
    pub changes_left: Option<u32>,
}

#[derive(Default)]
struct File {
    bytes: Vec<u8>,
    #[cfg(test)]
    synced: Vec<u8>,
}

struct OpenFile(FakeDisk, usize);

impl FakeDisk {
    pub fn open_spool(&self, start: &Point, room: Room) -> Result<Spool, SpoolError> {
        Spool::open_in(Folder::new(Arc::new(self.clone()), Path::new(""), "fake"), start, room)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no panic under the lock")
    }
}

impl State {
    pub fn used_bytes(&self) -> u64 {
        self.names.values().map(|&file| self.files[file].bytes.len() as u64).sum()
    }

    fn free_bytes(&self) -> u64 {
        self.capacity_bytes.map_or(u64::MAX, |capacity| capacity.saturating_sub(self.used_bytes()))
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        self.names.get(path).copied().ok_or(ErrorKind::NotFound.into())
    }

    fn allow_change(&mut self) -> io::Result<()> {
        let Some(left) = &mut self.changes_left else { return Ok(()) };
        *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the disk has stopped"))?;
        Ok(())
    }
}

impl Disk for FakeDisk {
    fn list(&self) -> io::Result<Vec<PathBuf>> {
        Ok(self.state().names.keys().cloned().collect())
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        let state = &mut *self.state();
        state.allow_change()?;
        let file = *state.names.entry(path.to_owned()).or_insert_with(|| {
            state.files.push(File::default());
            state.files.len() - 1
        });
        state.files[file].bytes.clear();
        Ok(Box::new(OpenFile(self.clone(), file)))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(OpenFile(self.clone(), self.state().find(path)?)))
    }

    fn file_bytes(&self, path: &Path) -> io::Result<u64> {
        let state = self.state();
        Ok(state.files[state.find(path)?].bytes.len() as u64)
    }

    fn map(&self, path: &Path, range: Range<u64>) -> io::Result<Bytes> {
        let state = self.state();
        let bytes = state.files[state.find(path)?].bytes.get(range.start as usize..range.end as usize);
        Ok(Bytes::copy_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut state = self.state();
        state.allow_change()?;
        state.names.remove(path).map(drop).ok_or(ErrorKind::NotFound.into())
    }

    fn sync_in_background(&self, path: PathBuf) {
        self.state().to_sync.push_back(path);
    }

    fn free_bytes(&self) -> io::Result<u64> {
        Ok(self.state().free_bytes())
    }
}

impl DiskFile for OpenFile {
    /// On a full disk, it writes what fits.
    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut state = self.0.state();
        state.allow_change()?;
        let (free_bytes, file) = (state.free_bytes(), &mut state.files[self.1].bytes);
        let room = (file.len() as u64).saturating_add(free_bytes).saturating_sub(offset);
        let (start, fitting) = (offset as usize, room.min(bytes.len() as u64) as usize);
        file.resize(file.len().max(start), 0);
        let (over, past) = bytes[..fitting].split_at(fitting.min(file.len() - start));
        file[start..][..over.len()].copy_from_slice(over);
        file.extend_from_slice(past);
        if fitting < bytes.len() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn truncate(&self, bytes: u64) -> io::Result<()> {
        let mut state = self.0.state();
        state.allow_change().map(|()| state.files[self.1].bytes.resize(bytes as usize, 0))
    }
}
