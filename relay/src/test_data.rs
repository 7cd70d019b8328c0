//! Short ways to write points, records and payloads in tests.

use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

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

pub fn any_point() -> impl Strategy<Value = Point> {
    let order = prop_oneof![0..4u128, any::<u128>()];
    (order, vec(any::<u8>(), 0..8), any::<Option<(u64, u32)>>()).prop_map(|(order, token, open)| Point {
        order,
        token,
        open: open.map(|(run, parts)| OpenTransaction { run, parts }),
    })
}

/// With a few bytes changed, and sometimes cut short.
pub fn damaged(whole: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    (whole, vec(any::<(Index, u8)>(), 1..4), prop::option::weighted(0.2, any::<Index>())).prop_map(
        |(mut bytes, changes, end)| {
            changes.into_iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = byte);
            bytes.truncate(end.map_or(usize::MAX, |end| end.index(bytes.len())));
            bytes
        },
    )
}
