//! Short ways to write points, records and payloads in tests.

use bytes::Bytes;

use crate::spool::{OpenTransaction, Point, Record, SpoolReader};

pub fn at(order: u128) -> Point {
    Point { order, token: vec![order as u8], open: None }
}

pub fn inside(order: u128, run: u64, parts: u32) -> Point {
    Point { open: Some(OpenTransaction { run, parts }), ..at(order) }
}

/// A record whose payload differs from that of any record with other points.
pub fn record(from: Point, to: Point) -> Record {
    Record { payload: format!("{from:?} {to:?}").into(), from, to }
}

pub fn drain(reader: &mut SpoolReader) -> Vec<Record> {
    std::iter::from_fn(|| reader.try_next().unwrap()).collect()
}

/// Bytes that do not compress.
pub fn noise(length: usize, seed: u8) -> Bytes {
    let mut state = 0x9e37_79b9_7f4a_7c15 + u64::from(seed);
    let mut bytes = Vec::with_capacity(length + 8);
    while bytes.len() < length {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        bytes.extend_from_slice(&state.to_le_bytes());
    }
    Bytes::from(bytes).slice(..length)
}
