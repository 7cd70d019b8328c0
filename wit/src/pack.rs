//! Rearranges a batch so that a general compressor does better on it, and faster.
//!
//! In a column of numbers the high bytes hardly vary, and ids, times and text offsets rise in small steps. So each such
//! buffer is replaced by its steps where those are smaller than its values, and then split into planes: all first bytes,
//! all second bytes, and so on.
//!
//! # Format
//!
//! The batch with those buffers rearranged in place; for each of them, its start and its count of cells (`u32` each,
//! little-endian), the width of a cell and whether it holds steps (a byte each); and the count of buffers (`u16`).

use std::ops::Range;

use arrow_ipc::{Field, Message, Type, root_as_message};

use crate::BatchError;

/// With fewer rows, the list of buffers costs more than it saves.
const MIN_ROWS: usize = 64;
const ENTRY_BYTES: usize = 10;
/// How many cells decide whether a buffer becomes steps.
const SAMPLE_CELLS: usize = 256;

struct Numbers {
    start: usize,
    cells: usize,
    width: usize,
}

impl Numbers {
    fn range(&self) -> Option<Range<usize>> {
        Some(self.start..self.start.checked_add(self.cells.checked_mul(self.width)?)?)
    }
}

/// Any bytes come back from [`unpack`] as they were, whether or not they are a batch.
pub fn pack(mut arrow: Vec<u8>) -> Vec<u8> {
    let (mut entries, mut scratch, mut free_from) = (Vec::new(), Vec::new(), 0);
    for numbers in number_buffers(&arrow).unwrap_or_default().into_iter().take(u16::MAX.into()) {
        let range = numbers.range().filter(|range| range.start >= free_from && u32::try_from(range.end).is_ok());
        let Some(buffer) = range.and_then(|range| arrow.get_mut(range)) else { continue };
        free_from = numbers.start + buffer.len();
        let has_steps = match numbers.width {
            2 => split::<2>(buffer, &mut scratch),
            4 => split::<4>(buffer, &mut scratch),
            8 => split::<8>(buffer, &mut scratch),
            _ => split::<16>(buffer, &mut scratch),
        };
        entries.extend([numbers.start, numbers.cells].into_iter().flat_map(|number| (number as u32).to_le_bytes()));
        entries.extend([numbers.width as u8, has_steps.into()]);
    }
    entries.extend(((entries.len() / ENTRY_BYTES) as u16).to_le_bytes());
    arrow.reserve_exact(entries.len());
    arrow.extend(entries);
    arrow
}

pub fn unpack(mut packed: Vec<u8>) -> Result<Vec<u8>, BatchError> {
    let malformed = || BatchError::Malformed("its list of rearranged buffers is wrong".into());
    let (rest, count) = packed.split_last_chunk().ok_or_else(malformed)?;
    let length = rest.len().checked_sub(usize::from(u16::from_le_bytes(*count)) * ENTRY_BYTES).ok_or_else(malformed)?;
    let entries = rest[length..].to_vec();
    packed.truncate(length);
    let mut scratch = Vec::new();
    for &[a, b, c, d, e, f, g, h, width, has_steps] in entries.as_chunks::<ENTRY_BYTES>().0 {
        let [start, cells] = [[a, b, c, d], [e, f, g, h]].map(|bytes| u32::from_le_bytes(bytes) as usize);
        let range = Numbers { start, cells, width: width.into() }.range();
        let buffer = range.and_then(|range| packed.get_mut(range)).ok_or_else(malformed)?;
        match width {
            2 => join::<2>(buffer, &mut scratch, has_steps != 0),
            4 => join::<4>(buffer, &mut scratch, has_steps != 0),
            8 => join::<8>(buffer, &mut scratch, has_steps != 0),
            16 => join::<16>(buffer, &mut scratch, has_steps != 0),
            _ => return Err(malformed()),
        }
    }
    Ok(packed)
}

fn number_buffers(arrow: &[u8]) -> Option<Vec<Numbers>> {
    let (schema, rest) = next_message(arrow)?;
    let (batch, body) = next_message(rest)?;
    let batch = batch.header_as_record_batch()?;
    let rows = usize::try_from(batch.length()).ok().filter(|rows| *rows >= MIN_ROWS)?;
    let mut buffers = batch.buffers()?.iter();
    let mut found = Vec::new();
    for field in schema.header_as_schema()?.fields()? {
        // The first buffer marks the NULLs, and text has its characters in a third.
        let start = (arrow.len() - body.len()).checked_add(usize::try_from(buffers.nth(1)?.offset()).ok()?)?;
        if let kind @ (Type::Utf8 | Type::Binary | Type::LargeBinary) = field.type_type() {
            buffers.next()?;
            found.push(Numbers {
                start,
                cells: rows.checked_add(1)?,
                width: if kind == Type::LargeBinary { 8 } else { 4 },
            });
        }
        found.extend(number_width(&field).map(|width| Numbers { start, cells: rows, width }));
    }
    Some(found)
}

fn next_message(stream: &[u8]) -> Option<(Message<'_>, &[u8])> {
    let (length, rest) = stream.strip_prefix(&[0xFF; 4])?.split_first_chunk()?;
    let (message, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    Some((root_as_message(message).ok()?, rest))
}

/// None for floats, whose repeats the compressor finds only while they are whole.
fn number_width(field: &Field<'_>) -> Option<usize> {
    match field.type_type() {
        Type::Int => Some(field.type_as_int()?.bitWidth() as usize / 8).filter(|width| [2, 4, 8].contains(width)),
        Type::Date => Some(4),
        Type::Time | Type::Timestamp => Some(8),
        Type::Decimal => Some(16),
        _ => None,
    }
}

/// Steps are taken in the low eight bytes of a cell, and wrap at its width.
#[inline(always)]
fn low<const WIDTH: usize>(cell: &[u8; WIDTH]) -> u64 {
    let mut bytes = [0; 8];
    bytes[..WIDTH.min(8)].copy_from_slice(&cell[..WIDTH.min(8)]);
    u64::from_le_bytes(bytes)
}

#[inline(always)]
fn set_low<const WIDTH: usize>(cell: &mut [u8; WIDTH], number: u64) {
    cell[..WIDTH.min(8)].copy_from_slice(&number.to_le_bytes()[..WIDTH.min(8)]);
}

/// Makes small steps small numbers whichever way they go.
#[inline(always)]
fn step<const WIDTH: usize>(from: u64, to: u64) -> u64 {
    let unused_bits = 64 - 8 * WIDTH.min(8);
    let signed = ((to.wrapping_sub(from) << unused_bits) as i64) >> unused_bits;
    ((signed << 1) ^ (signed >> 63)) as u64
}

/// Whether the bytes of the steps are more predictable than those of the values, judged by how many different ones each
/// plane of a sample has.
fn prefers_steps<const WIDTH: usize>(cells: &[[u8; WIDTH]]) -> bool {
    let mut seen = [[[false; 256]; 8]; 2];
    for pair in cells.windows(2).step_by((cells.len() / SAMPLE_CELLS) | 1) {
        let (value, step) = (low(&pair[1]), step::<WIDTH>(low(&pair[0]), low(&pair[1])));
        for (planes, number) in seen.iter_mut().zip([value, step]) {
            planes.iter_mut().zip(number.to_le_bytes()).for_each(|(plane, byte)| plane[usize::from(byte)] = true);
        }
    }
    let bits = |plane: &[bool; 256]| (plane.iter().filter(|seen| **seen).count() as f32).log2();
    let [values, steps] = seen.map(|planes| planes.iter().map(bits).sum::<f32>());
    steps + 1.0 < values
}

fn split<const WIDTH: usize>(buffer: &mut [u8], scratch: &mut Vec<u8>) -> bool {
    scratch.clear();
    scratch.extend_from_slice(buffer);
    let cells = scratch.as_chunks_mut::<WIDTH>().0;
    let has_steps = prefers_steps(cells);
    if has_steps {
        let mut previous = 0;
        for cell in cells.iter_mut() {
            let value = low(cell);
            set_low(cell, step::<WIDTH>(std::mem::replace(&mut previous, value), value));
        }
    }
    for (place, plane) in buffer.chunks_exact_mut(cells.len().max(1)).enumerate() {
        plane.iter_mut().zip(&*cells).for_each(|(byte, cell)| *byte = cell[place % WIDTH]);
    }
    has_steps
}

fn join<const WIDTH: usize>(buffer: &mut [u8], scratch: &mut Vec<u8>, has_steps: bool) {
    scratch.clear();
    scratch.extend_from_slice(buffer);
    let cells = buffer.as_chunks_mut::<WIDTH>().0;
    for (place, plane) in scratch.chunks_exact(cells.len().max(1)).enumerate() {
        cells.iter_mut().zip(plane).for_each(|(cell, byte)| cell[place % WIDTH] = *byte);
    }
    if has_steps {
        let mut value = 0_u64;
        for cell in cells {
            let step = low(cell);
            value = value.wrapping_add((step >> 1) ^ (step & 1).wrapping_neg());
            set_low(cell, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{CellType, RowsBuilder, Value};

    fn batch(numbers: &[Option<i128>]) -> Vec<u8> {
        let decimal = CellType::Decimal { precision: 38, scale: 0 };
        let mut builder = RowsBuilder::new([CellType::Int16, CellType::Text, CellType::Date, CellType::Int64, decimal]);
        for number in numbers {
            let text = format!("{number:?}");
            let row = |n: i128| {
                let decimal = Value::Decimal { units: n, scale: 0 };
                [
                    Value::Int((n as i16).into()),
                    Value::Text(&text),
                    Value::Date(n as i32),
                    Value::Int(n as i64),
                    decimal,
                ]
            };
            let values = number.map_or([Value::Null; 5], row);
            builder.add_row().iter_mut().zip(values).for_each(|(column, value)| column.push(value).unwrap());
        }
        builder.finish().unwrap()
    }

    #[test]
    fn rising_numbers_become_runs_of_one_byte() {
        let packed = pack(batch(&(0..1000).map(|n| Some(7_000_000 + 3 * n)).collect::<Vec<_>>()));
        let runs = packed.chunk_by(u8::eq).filter(|run| run.len() == 999 && run[0] == 6);
        assert_eq!(runs.count(), 4);
    }

    /// Spools hold this format, so these bytes must stay readable.
    #[test]
    fn the_format_is_read() {
        let packed = vec![9, 2, 1, 2, 0, 1, 0, 0, 0, 2, 0, 0, 0, 2, 1, 1, 0];
        assert_eq!(unpack(packed).unwrap(), [9, 1, 1, 0, 1]);
    }

    proptest! {
        #[test]
        fn a_batch_comes_back_exactly(start: i128, steps in prop::collection::vec(any::<Option<i128>>(), 0..300), shift in 0..128_u32) {
            let sums = steps.iter().scan(start, |sum, step| {
                *sum = sum.wrapping_add(step.unwrap_or(0) >> shift);
                Some(step.map(|_| *sum))
            });
            let arrow = batch(&sums.collect::<Vec<_>>());
            prop_assert_eq!(unpack(pack(arrow.clone())).unwrap(), arrow);
        }

        #[test]
        fn so_does_a_damaged_one(damage in prop::collection::vec((0..1200_usize, any::<u8>()), 1..4)) {
            let mut arrow = batch(&(0..100).map(Some).collect::<Vec<_>>());
            damage.into_iter().for_each(|(place, byte)| arrow[place] = byte);
            prop_assert_eq!(unpack(pack(arrow.clone())).unwrap(), arrow);
        }
    }
}
