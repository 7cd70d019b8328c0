//! The bytes of a segment file, as laid out in the parent module.

use std::ops::Range;

use bytes::{Buf, BufMut};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Point;

pub const VERSION: u32 = 1;
const MAGIC: &[u8; 8] = b"SQLFSPOL";
const PREAMBLE_BYTES: usize = 16;
const ENTRY_PREFIX_BYTES: usize = 16;
/// No spool counts this far, and counting on from here cannot overflow.
const MAX_SEQUENCE: u64 = u64::MAX / 2;

#[derive(Serialize, Deserialize)]
pub struct Header {
    pub lineage: String,
    pub sequence: u64,
    pub start: Point,
}

impl Header {
    pub fn encode(&self) -> Vec<u8> {
        [preamble(VERSION), entry_head(self, &[])].concat()
    }

    /// The header of a whole file and the offset of its first record, unless it is damaged.
    pub fn decode(file: &[u8]) -> Option<(Header, usize)> {
        version(file).filter(|&version| version == VERSION)?;
        let entry = Entry::<Header>::decode(file, PREAMBLE_BYTES)?;
        (entry.label.sequence <= MAX_SEQUENCE).then_some((entry.label, entry.payload.end))
    }
}

/// Has its own checksum, so that damage is not mistaken for a newer format.
pub fn preamble(version: u32) -> Vec<u8> {
    let mut bytes = MAGIC.to_vec();
    bytes.put_u32_le(version);
    bytes.put_u32_le(crc32fast::hash(&bytes));
    bytes
}

pub fn version(file: &[u8]) -> Option<u32> {
    let version = file.get(MAGIC.len()..)?.try_get_u32_le().ok()?;
    file.starts_with(&preamble(version)).then_some(version)
}

/// All of an entry but its payload, which is written from where it lies.
pub fn entry_head(label: &impl Serialize, payload: &[u8]) -> Vec<u8> {
    labelled_head(&postcard::to_stdvec(label).expect("labels are plain data"), payload)
}

pub fn labelled_head(label: &[u8], payload: &[u8]) -> Vec<u8> {
    let mut checked = Vec::with_capacity(ENTRY_PREFIX_BYTES + label.len());
    checked.put_u32_le(label.len() as u32);
    checked.put_u32_le(payload.len() as u32);
    checked.put_u32_le(crc32fast::hash(payload));
    checked.put_slice(label);
    [&crc32fast::hash(&checked).to_le_bytes(), checked.as_slice()].concat()
}

/// An entry whose head is intact. Its payload is checked apart, so that a search need not read it.
pub struct Entry<Label> {
    pub label: Label,
    pub payload: Range<usize>,
    payload_checksum: u32,
}

/// A record's entry is labelled with its `from` and `to`.
pub type RecordEntry = Entry<(Point, Point)>;

impl<Label: DeserializeOwned> Entry<Label> {
    /// `None` if the entry at `offset` is cut short or its head is damaged.
    pub fn decode(bytes: &[u8], offset: usize) -> Option<Self> {
        let label_at = offset + ENTRY_PREFIX_BYTES;
        let mut prefix = bytes.get(offset..label_at)?;
        let [head_checksum, label_bytes, payload_bytes, payload_checksum] = [(); 4].map(|()| prefix.get_u32_le());
        let payload_at = label_at.checked_add(label_bytes as usize)?;
        let end = payload_at.checked_add(payload_bytes as usize)?;
        if end > bytes.len() || crc32fast::hash(&bytes[offset + size_of::<u32>()..payload_at]) != head_checksum {
            return None;
        }
        let label = postcard::from_bytes(&bytes[label_at..payload_at]).ok()?;
        Some(Entry { label, payload: payload_at..end, payload_checksum })
    }

    /// Like `decode`, and also `None` if the payload is damaged.
    pub fn decode_whole(bytes: &[u8], offset: usize) -> Option<Self> {
        Self::decode(bytes, offset)
            .filter(|entry| crc32fast::hash(&bytes[entry.payload.clone()]) == entry.payload_checksum)
    }
}
