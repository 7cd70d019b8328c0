//! One segment file, and the few facts about it that are kept in memory.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use memmap2::MmapOptions;

use super::format::{self, Header, RecordEntry};
use super::point::Rank;
use super::{Point, SpoolError};

pub struct Segment {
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
    pub fn create(dir: &Path, header: Header) -> Result<(Segment, File), SpoolError> {
        let path = dir.join(format!("{:020}.segment", header.sequence));
        let encoded = header.encode();
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&path);
        let mut file = file.map_err(SpoolError::io("create", &path))?;
        if let Err(error) = file.write_all(&encoded) {
            // Left behind, it could later pass for damage to the segments after it.
            fs::remove_file(&path).ok();
            return Err(SpoolError::io("write", &path)(error));
        }
        Ok((Segment::empty(path, header, encoded.len()), file))
    }

    /// Reads a file up to its first bad record. `None` if its header is damaged or `wanted` declines it.
    pub fn load(path: &Path, wanted: impl Fn(&Header) -> bool) -> Result<Option<Segment>, SpoolError> {
        let file_bytes = fs::metadata(path).map_err(SpoolError::io("read", path))?.len();
        let file = map(path, 0, file_bytes).map_err(SpoolError::io("read", path))?;
        if let Some(version) = format::version(&file).filter(|&version| version > format::VERSION) {
            return Err(SpoolError::TooNew { path: path.to_owned(), version });
        }
        let Some((header, records_at)) = Header::decode(&file).filter(|(header, _)| wanted(header)) else {
            return Ok(None);
        };
        let mut segment = Segment::empty(path.to_owned(), header, records_at);
        while let Some(entry) = RecordEntry::decode_whole(&file, segment.bytes as usize)
            && entry.label.0.follows(&segment.tail)
        {
            segment.note_record(&entry.label.0, &entry.label.1, entry.payload.end as u64);
        }
        Ok(Some(segment))
    }

    fn empty(path: PathBuf, header: Header, records_at: usize) -> Segment {
        let bytes = records_at as u64;
        Segment { path, sequence: header.sequence, records_at: bytes, bytes, tail: header.start, summary: None }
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
        map(&self.path, offset, self.bytes).map_err(|error| match error.kind() {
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

#[expect(unsafe_code, reason = "mapping a file")]
fn map(path: &Path, start: u64, end: u64) -> io::Result<Bytes> {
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
