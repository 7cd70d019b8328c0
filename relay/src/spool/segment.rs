//! One segment file, and the few facts about it that are kept in memory.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use super::disk::{Disk, DiskFile};
use super::format::{self, Header, RecordEntry};
use super::point::Rank;
use super::{Point, SpoolError};

pub struct Segment {
    disk: Arc<dyn Disk>,
    pub path: PathBuf,
    pub sequence: u64,
    /// The offset of the first record.
    pub records_at: u64,
    /// The offset just past the last whole record.
    pub bytes: u64,
    pub tail: Point,
    /// `None` while there is no record.
    pub summary: Option<Summary>,
}

/// Enough to release a segment, or to rule it out of a search, without reading it.
pub struct Summary {
    pub lowest_from: Rank,
    pub highest_from: Rank,
    /// The lowest order at which a record starts on a boundary.
    pub lowest_boundary: Option<u128>,
    /// The furthest `to`; of several runs of one transaction, that of the latest.
    pub furthest: Point,
}

impl Segment {
    pub fn create(
        disk: &Arc<dyn Disk>,
        dir: &Path,
        header: Header,
    ) -> Result<(Segment, Box<dyn DiskFile>), SpoolError> {
        let path = dir.join(format!("{:020}.segment", header.sequence));
        let encoded = header.encode();
        let file = disk.create(&path).map_err(SpoolError::io("create", &path))?;
        if let Err(error) = file.write(&encoded, 0) {
            // Left behind, it could later pass for damage to the segments after it.
            disk.remove(&path).ok();
            return Err(SpoolError::io("write", &path)(error));
        }
        Ok((Segment::empty(disk.clone(), path, header, encoded.len()), file))
    }

    /// Reads a file up to its first bad record. `None` if its header is damaged or `wanted` declines it.
    pub fn load(
        disk: &Arc<dyn Disk>,
        path: &Path,
        wanted: impl Fn(&Header) -> bool,
    ) -> Result<Option<Segment>, SpoolError> {
        let file_bytes = disk.file_bytes(path).map_err(SpoolError::io("read", path))?;
        let file = disk.map(path, 0..file_bytes).map_err(SpoolError::io("read", path))?;
        if let Some(version) = format::version(&file).filter(|&version| version > format::VERSION) {
            return Err(SpoolError::TooNew { path: path.to_owned(), version });
        }
        let Some((header, records_at)) = Header::decode(&file).filter(|(header, _)| wanted(header)) else {
            return Ok(None);
        };
        let mut segment = Segment::empty(disk.clone(), path.to_owned(), header, records_at);
        while let Some(entry) = RecordEntry::decode_whole(&file, segment.bytes as usize)
            && entry.label.0.follows(&segment.tail)
        {
            segment.note_record(&entry.label.0, &entry.label.1, entry.payload.end as u64);
        }
        Ok(Some(segment))
    }

    fn empty(disk: Arc<dyn Disk>, path: PathBuf, header: Header, records_at: usize) -> Segment {
        let bytes = records_at as u64;
        Segment { disk, path, sequence: header.sequence, records_at: bytes, bytes, tail: header.start, summary: None }
    }

    pub fn note_record(&mut self, from: &Point, to: &Point, end_offset: u64) {
        let summary = self.summary.get_or_insert_with(|| Summary {
            lowest_from: from.rank(),
            highest_from: from.rank(),
            lowest_boundary: None,
            furthest: to.clone(),
        });
        summary.lowest_from = summary.lowest_from.min(from.rank());
        summary.highest_from = summary.highest_from.max(from.rank());
        if from.open.is_none() && summary.lowest_boundary.is_none_or(|lowest| from.order < lowest) {
            summary.lowest_boundary = Some(from.order);
        }
        let furthest = &mut summary.furthest;
        let is_later_run = to.order == furthest.order && to.open.is_some() && to.run() != furthest.run();
        if is_later_run || to.rank() > furthest.rank() {
            *furthest = to.clone();
        }
        self.tail = to.clone();
        self.bytes = end_offset;
    }

    /// Maps the records from `offset` on.
    pub fn map_from(&self, offset: u64) -> Result<Bytes, SpoolError> {
        self.disk.map(&self.path, offset..self.bytes).map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::UnexpectedEof => self.corrupt_at(offset),
            _ => SpoolError::io("read", &self.path)(error),
        })
    }

    /// The offset of the last record whose `from` is `wanted`.
    pub fn find_last(&self, wanted: impl Fn(&Point) -> bool) -> Result<Option<u64>, SpoolError> {
        let file = self.map_from(0)?;
        let (mut offset, mut found) = (self.records_at, None);
        while offset < self.bytes {
            let entry = RecordEntry::decode(&file, offset as usize).ok_or_else(|| self.corrupt_at(offset))?;
            if wanted(&entry.label.0) {
                found = Some(offset);
            }
            offset = entry.payload.end as u64;
        }
        Ok(found)
    }

    pub fn corrupt_at(&self, offset: u64) -> SpoolError {
        SpoolError::Corrupt { path: self.path.clone(), offset }
    }
}
