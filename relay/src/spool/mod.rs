//! A queue of change records on disk.
//!
//! # Invariants
//!
//! 1. There is no gap. A record starts at the tail, or at a transaction boundary that is not past it. The second kind
//!    repeats changes, which the consumer drops by their order key.
//! 2. Damage means reading again, never skipping: a reader stops at a bad record, and opening drops all from there on.
//!    So appending needs no fsync. Sealed segments are synced in the background.
//! 3. Written records never change, and only written bytes are mapped, read-only.
//! 4. Releasing a point deletes nothing that resuming from it needs, and nothing that a live reader has yet to read.
//!    What lies past it stays too, unless the spool is full and a later record has gone back to before that.
//! 5. The segments are the only state on disk. Memory holds a summary of each segment and nothing for each record.
//!
//! One process opens a folder at a time; the caller sees to that.
//!
//! # Format 1
//!
//! Files are named by sequence number, as in `00000000000000000007.segment`. Integers are little-endian `u32`,
//! checksums are CRC-32, and labels are in postcard encoding.
//!
//! ```text
//! segment  = preamble, header, record*
//! preamble = "SQLFSPOL", version, checksum of those two
//! header   = entry labelled (lineage, sequence number, the tail when the segment was made), with no payload
//! record   = entry labelled (from, to)
//! entry    = checksum of the next four fields, label length, payload length, payload checksum, label, payload
//! ```

mod disk;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod fake_disk;
mod folder;
mod format;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod fuzz;
mod index;
#[cfg(test)]
mod model_test;
mod point;
mod reader;
mod room;
mod segment;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use disk::{Disk, DiskFile, RealDisk};
use folder::Folder;
use index::Index;
pub use point::{OpenTransaction, Point, Record};
pub use reader::SpoolReader;
pub use room::{Room, Shortage};

pub const MAX_PAYLOAD_BYTES: usize = 1 << 30;
/// Keeps a busy, caught-up stream from making a file for each record.
const EMPTYING_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum SpoolError {
    #[error("cannot {action} {}: {error}", path.display())]
    Io { action: &'static str, path: PathBuf, error: io::Error },
    #[error("spool segment {} is damaged or missing at byte {offset}", path.display())]
    Corrupt { path: PathBuf, offset: u64 },
    #[error("a record that starts at position {from_order} does not follow the spool's tail at {tail_order}")]
    Gap { tail_order: u128, from_order: u128 },
    #[error("{} has spool format {version} and this SQLFlow reads up to {}; upgrade it", path.display(), format::VERSION)]
    TooNew { path: PathBuf, version: u32 },
    #[error("a record of {bytes} bytes is over the spool's limit of {MAX_PAYLOAD_BYTES}")]
    TooLarge { bytes: usize },
    /// The spool is unchanged, and the append may be repeated.
    #[error(transparent)]
    Full(Shortage),
    #[error("the spool was restarted at another position")]
    Restarted,
}

impl SpoolError {
    fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> SpoolError {
        move |error| match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => SpoolError::Full(Shortage::Disk),
            _ => SpoolError::Io { action, path: path.to_owned(), error },
        }
    }
}

/// A shared handle to one spool.
#[derive(Clone)]
pub struct Spool(Arc<Shared>);

struct Shared {
    folder: Folder,
    room: Room,
    /// Why the last append was refused.
    shortage: Mutex<Option<Shortage>>,
    /// Held while writing, so that readers need not wait for the disk. Lock it before `index`.
    writer: Mutex<Writer>,
    index: Mutex<Index>,
    changed: Notify,
}

struct Writer {
    active_file: Box<dyn DiskFile>,
    last_emptied: Option<Instant>,
}

impl Spool {
    /// Opens what is in `dir` if it was written for `lineage`, keeping every record up to the first damaged one.
    /// If nothing can be kept, the spool is empty and its tail is `start`.
    pub fn open(dir: &Path, lineage: &str, start: &Point, room: Room) -> Result<Spool, SpoolError> {
        let disk = RealDisk::new(dir).map_err(SpoolError::io("start the thread that syncs", dir))?;
        Spool::open_in(Folder::new(Arc::new(disk), dir, lineage), start, room)
    }

    fn open_in(folder: Folder, start: &Point, room: Room) -> Result<Spool, SpoolError> {
        let (segments, active_file) = folder.recover(start)?;
        let writer = Mutex::new(Writer { active_file, last_emptied: None });
        let (index, shortage) = (Mutex::new(Index::new(segments)), Mutex::default());
        Ok(Spool(Arc::new(Shared { folder, room, shortage, writer, index, changed: Notify::new() })))
    }

    /// What appending waits for, if it does.
    pub fn shortage(&self) -> Option<Shortage> {
        *self.0.shortage.lock().expect("no panic under the spool's lock")
    }

    /// Whether it holds less than half its quota.
    pub fn is_roomy(&self) -> bool {
        self.bytes() < self.0.room.quota_bytes / 2
    }

    /// Ends at the first append or restart after this call.
    pub(crate) fn changed(&self) -> impl Future<Output = ()> {
        self.0.changed.notified()
    }

    /// Where the last record ends, even if it has been released.
    pub fn tail(&self) -> Point {
        self.index().active().tail.clone()
    }

    /// The size of the spool's files.
    pub fn bytes(&self) -> u64 {
        self.index().bytes()
    }

    /// Adds a record that starts at the tail, or at a boundary not past it. A failure leaves the records unchanged.
    pub fn append(&self, record: &Record) -> Result<(), SpoolError> {
        let outcome = self.write(record);
        let shortage = if let Err(SpoolError::Full(shortage)) = outcome { Some(shortage) } else { None };
        *self.0.shortage.lock().expect("no panic under the spool's lock") = shortage;
        outcome
    }

    fn write(&self, record: &Record) -> Result<(), SpoolError> {
        let Record { from, to, payload } = record;
        if payload.len() > MAX_PAYLOAD_BYTES {
            return Err(SpoolError::TooLarge { bytes: payload.len() });
        }

        let mut writer = self.writer();
        let mut index = self.index();
        let active = index.active();
        if !from.follows(&active.tail) {
            return Err(SpoolError::Gap { tail_order: active.tail.order, from_order: from.order });
        }
        if active.bytes >= self.0.room.segment_bytes {
            self.0.room.check(index.bytes(), self.disk()).map_err(SpoolError::Full)?;
            let sealed = active.path.clone();
            self.start_segment(&mut writer, &mut index)?;
            self.disk().sync_in_background(sealed);
        }
        let head_at = index.active().bytes;
        drop(index);

        let head = format::entry_head(&(from, to), payload);
        let (file, payload_at) = (&writer.active_file, head_at + head.len() as u64);
        if let Err(error) = file.write(&head, head_at).and_then(|()| file.write(payload, payload_at)) {
            // Only to give the space back: the next record overwrites the remains, and opening ignores them.
            file.truncate(head_at).ok();
            return Err(SpoolError::io("write", &self.index().active().path)(error));
        }
        self.index().active_mut().note_record(from, to, payload_at + payload.len() as u64);
        self.0.changed.notify_waiters();
        Ok(())
    }

    /// A reader of what follows `point`, or `None` if this spool cannot supply that without a gap.
    ///
    /// It resumes exactly if the tail is `point` or a record starts there (the latest, of several). Otherwise it starts
    /// with the latest record that starts at a boundary not past `point`, and so may repeat changes.
    pub fn read_after(&self, point: &Point) -> Result<Option<SpoolReader>, SpoolError> {
        let mut index = self.index();
        Ok(index.locate(point)?.map(|cursor| SpoolReader::new(self.clone(), index.add_reader(cursor))))
    }

    /// Deletes the segments that hold nothing needed after `point`.
    ///
    /// The active segment goes at most once a second, so repeat the call on a timer. With nothing to do it is cheap.
    pub fn release(&self, point: &Point) -> Result<(), SpoolError> {
        // Sealed segments go first: on a full disk, that makes room for the active one's successor.
        let is_full = self.shortage().is_some();
        let index = self.index();
        let count = index.releasable(point, index.segments.len() - 1, is_full)?;
        self.delete_oldest(index, count)?;

        // If a record is being written, the active segment is about to be needed.
        let Ok(mut writer) = self.0.writer.try_lock() else { return Ok(()) };
        let mut index = self.index();
        let is_due = writer.last_emptied.is_none_or(|last| last.elapsed() >= EMPTYING_INTERVAL);
        if is_due && index.segments.len() == 1 && index.releasable(point, 1, is_full)? == 1 {
            match self.start_segment(&mut writer, &mut index) {
                Err(SpoolError::Full(_)) => return Ok(()),
                started => started?,
            }
            writer.last_emptied = Some(Instant::now());
            drop(writer);
            self.delete_oldest(index, 1)?;
        }
        Ok(())
    }

    /// Drops every record and makes `start` the tail. Existing readers fail with [`SpoolError::Restarted`].
    pub fn restart_at(&self, start: &Point) -> Result<(), SpoolError> {
        let mut writer = self.writer();
        let mut index = self.index();
        // Skipping a number keeps the old segments from joining up with the new one if deleting them is interrupted.
        let (segment, file) = self.0.folder.create_segment(index.active().sequence + 2, start)?;
        let count = index.segments.len();
        writer.active_file = file;
        index.segments.push_back(segment);
        index.readers.clear();
        self.0.changed.notify_waiters();
        self.delete_oldest(index, count)
    }

    fn start_segment(&self, writer: &mut Writer, index: &mut Index) -> Result<(), SpoolError> {
        let active = index.active();
        let (segment, file) = self.0.folder.create_segment(active.sequence + 1, &active.tail)?;
        writer.active_file = file;
        index.segments.push_back(segment);
        Ok(())
    }

    /// Oldest first, so that an interruption leaves no hole.
    fn delete_oldest(&self, mut index: MutexGuard<'_, Index>, count: usize) -> Result<(), SpoolError> {
        let segments: Vec<_> = index.segments.drain(..count).collect();
        drop(index);
        segments.iter().try_for_each(|segment| self.0.folder.delete(&segment.path))
    }

    fn disk(&self) -> &dyn Disk {
        &*self.0.folder.disk
    }

    fn index(&self) -> MutexGuard<'_, Index> {
        self.0.index.lock().expect("no panic under the spool's lock")
    }

    fn writer(&self) -> MutexGuard<'_, Writer> {
        self.0.writer.lock().expect("no panic under the spool's lock")
    }
}
