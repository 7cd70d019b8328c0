//! Following a spool as it grows.

use bytes::{Buf, Bytes};

use super::format::RecordEntry;
use super::index::{Cursor, ReaderId};
use super::{Record, Spool, SpoolError};

/// Yields records in the order they were appended. While it lives, what it has yet to read is not deleted.
pub struct SpoolReader {
    spool: Spool,
    id: ReaderId,
    /// The mapped, unread part of the segment it is in.
    mapped: Bytes,
}

impl SpoolReader {
    pub(super) fn new(spool: Spool, id: ReaderId) -> SpoolReader {
        SpoolReader { spool, id, mapped: Bytes::new() }
    }

    /// Waits for the next record. Cancel-safe.
    pub async fn next(&mut self) -> Result<Record, SpoolError> {
        tokio::task::coop::consume_budget().await;
        let spool = self.spool.clone();
        loop {
            let changed = spool.changed();
            if let Some(record) = self.try_next()? {
                return Ok(record);
            }
            changed.await;
        }
    }

    /// The next record if it is there already. Its payload borrows the file's mapping.
    pub fn try_next(&mut self) -> Result<Option<Record>, SpoolError> {
        let index = self.spool.index();
        let cursor = *index.readers.get(&self.id).ok_or(SpoolError::Restarted)?;
        let Some((segment, offset)) = index.record_at(cursor) else { return Ok(None) };
        if self.mapped.is_empty() {
            self.mapped = segment.map_from(offset)?;
        }
        let (sequence, corrupt) = (segment.sequence, segment.corrupt_at(offset));
        // Checking the payload may wait for the disk, which the writer should not.
        drop(index);

        let entry = RecordEntry::decode_whole(&self.mapped, 0).ok_or(corrupt)?;
        let next = Cursor { sequence, offset: offset + entry.payload.end as u64 };
        *self.spool.index().readers.get_mut(&self.id).ok_or(SpoolError::Restarted)? = next;
        let mut payload = self.mapped.split_to(entry.payload.end);
        payload.advance(entry.payload.start);
        let (from, to) = entry.label;
        Ok(Some(Record { from, to, payload }))
    }
}

impl Drop for SpoolReader {
    fn drop(&mut self) {
        self.spool.index().readers.remove(&self.id);
    }
}
