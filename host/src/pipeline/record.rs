//! A batch of changes as a spool record.
//!
//! # Format 1
//!
//! The payload is the batch's pieces of Arrow data; then, in postcard encoding, the batch without them, their lengths,
//! and whether they are [packed](sqlflow_batch::pack); then the length of that (`u32`, little-endian); then the byte 1.
//! A point's token is the position's source and resume token, in postcard encoding.

use std::mem;

use sqlflow_control::status::Fault;
use sqlflow_relay::spool::Point;

use crate::sandbox::model::{ChangeBatch, Changes, Order, Position};

const FORMAT: u8 = 1;

pub fn point(position: &Position) -> Point {
    let token = postcard::to_stdvec(&(&position.source, &position.resume)).expect("plain data");
    Point { order: position.order.key(), token, open: None }
}

pub fn position(point: &Point) -> Result<Position, Fault> {
    let (source, resume) = postcard::from_bytes(&point.token).map_err(|_| unreadable())?;
    Ok(Position { source, order: Order { major: (point.order >> 64) as u64, minor: point.order as u64 }, resume })
}

/// Orders of two servers' logs cannot be compared.
pub fn is_of_one_log(one: &Point, other: &Point) -> bool {
    position(one).map(|it| it.source) == position(other).map(|it| it.source)
}

/// Packing is worth its time only for a record that will be compressed.
pub fn encode(mut batch: ChangeBatch, is_packed: bool) -> Vec<u8> {
    let pieces = arrow_pieces(&mut batch.changes).into_iter().map(mem::take);
    let pieces: Vec<_> = pieces.map(|piece| if is_packed { sqlflow_batch::pack(piece) } else { piece }).collect();
    let lengths: Vec<_> = pieces.iter().map(Vec::len).collect();
    let head = postcard::to_stdvec(&(batch, &lengths, is_packed)).expect("plain data");
    // The first piece grows in place, which spares a copy of a large value.
    let mut pieces = pieces.into_iter();
    let mut payload = pieces.next().unwrap_or_default();
    payload.reserve_exact(lengths.iter().skip(1).sum::<usize>() + head.len() + 5);
    pieces.for_each(|piece| payload.extend_from_slice(&piece));
    for part in [&head[..], &(head.len() as u32).to_le_bytes(), &[FORMAT]] {
        payload.extend_from_slice(part);
    }
    payload
}

pub fn decode(payload: &[u8]) -> Result<ChangeBatch, Fault> {
    let read = || {
        let (rest, head_bytes) = payload.strip_suffix(&[FORMAT])?.split_last_chunk()?;
        let (mut pieces, head) = rest.split_at(rest.len().checked_sub(u32::from_le_bytes(*head_bytes) as usize)?);
        let (mut batch, lengths, is_packed): (ChangeBatch, Vec<usize>, bool) = postcard::from_bytes(head).ok()?;
        for (piece, length) in arrow_pieces(&mut batch.changes).into_iter().zip(lengths) {
            let stored = pieces.split_off(..length)?.to_vec();
            *piece = if is_packed { sqlflow_batch::unpack(stored).ok()? } else { stored };
        }
        pieces.is_empty().then_some(batch)
    };
    read().ok_or_else(unreadable)
}

/// These are kept away from serde, which would handle them byte by byte.
fn arrow_pieces(changes: &mut Changes) -> Vec<&mut Vec<u8>> {
    match changes {
        Changes::Rows(tables) => tables.iter_mut().map(|table| &mut table.rows.arrow).collect(),
        Changes::Cascade(cascade) => {
            [&mut cascade.matches].into_iter().chain(&mut cascade.replacements).map(|rows| &mut rows.arrow).collect()
        }
        Changes::Heartbeat | Changes::Truncate(_) | Changes::Define(_) | Changes::Reload(_) | Changes::Restamp(_) => {
            Vec::new()
        }
    }
}

/// The spool's checksums have passed, so this is no damage.
fn unreadable() -> Fault {
    Fault::needs_operator("record-too-new", "a spooled change has a format that this SQLFlow does not read")
        .with_advice("Upgrade SQLFlow here to the version that captured it.")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::model::{Rows, TableChanges, Transaction};

    /// Spools outlive upgrades, so these bytes must stay readable.
    const FORMAT_1: &str = "010200000300000100090a0301020701020008010100010173000a01ff020403011a00000001";

    fn sample() -> ChangeBatch {
        let table =
            |table, count, arrow: &[u8]| TableChanges { table, version: 1, rows: Rows { count, arrow: arrow.into() } };
        ChangeBatch {
            transactions: vec![Transaction { order: Order { major: 0, minor: 9 }, committed_at: 5, changes: 3 }],
            changes: Changes::Rows(vec![table(7, 2, &[1, 2]), table(8, 1, &[3])]),
            end: Some(Position { source: "s".into(), order: Order { major: 0, minor: 10 }, resume: vec![255] }),
        }
    }

    #[test]
    fn format_1_is_written_and_read() {
        assert_eq!(hex::encode(encode(sample(), true)), FORMAT_1);
        assert_eq!(decode(&hex::decode(FORMAT_1).unwrap()).unwrap(), sample());
    }

    #[test]
    fn another_format_is_refused() {
        let mut payload = encode(sample(), false);
        assert_eq!(decode(&payload).unwrap(), sample());
        *payload.last_mut().unwrap() = 2;
        assert_eq!(decode(&payload).unwrap_err().code, "record-too-new");
    }

    #[test]
    fn a_position_survives_as_a_point() {
        let original = Position { source: "s".into(), order: Order { major: 3, minor: u64::MAX }, resume: vec![1, 2] };
        assert_eq!(position(&point(&original)).unwrap(), original);
    }
}
