//! How much disk a spool may take. It is checked before each new segment.

use super::disk::Disk;

const MAX_SEGMENT_BYTES: u64 = 16 << 20;
/// So that releasing frees the quota in small steps.
const MIN_SEGMENTS: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum Shortage {
    #[error("is at its quota")]
    Quota,
    #[error("is on a full disk")]
    Disk,
}

#[derive(Clone, Copy)]
pub struct Room {
    pub(super) segment_bytes: u64,
    pub(super) quota_bytes: u64,
    spare_disk_bytes: u64,
}

impl Room {
    pub const UNLIMITED: Room = Room { segment_bytes: MAX_SEGMENT_BYTES, quota_bytes: u64::MAX, spare_disk_bytes: 0 };

    /// The spool passes `quota_bytes` by at most one record, and leaves `spare_disk_bytes` of its disk to others.
    pub fn new(quota_bytes: u64, spare_disk_bytes: u64) -> Room {
        Room { segment_bytes: (quota_bytes / MIN_SEGMENTS).min(MAX_SEGMENT_BYTES), quota_bytes, spare_disk_bytes }
    }

    #[cfg(test)]
    pub(super) fn with_segments_of(segment_bytes: u64) -> Room {
        Room { segment_bytes, ..Room::UNLIMITED }
    }

    /// A spool that is refused here goes on once its reader has released it, since an empty one needs no new segment.
    pub(super) fn check(&self, held_bytes: u64, disk: &dyn Disk) -> Result<(), Shortage> {
        if held_bytes.saturating_add(self.segment_bytes) > self.quota_bytes {
            return Err(Shortage::Quota);
        }
        // If the disk cannot be asked, the write will say why.
        let free_bytes = disk.free_bytes().unwrap_or(u64::MAX);
        if free_bytes < self.spare_disk_bytes + self.segment_bytes { Err(Shortage::Disk) } else { Ok(()) }
    }
}
