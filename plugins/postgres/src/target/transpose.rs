//! Turns a loaded batch's columns into the rows of a binary COPY.
//!
//! It measures the rows first, and then writes each column into its places in one tight loop. That takes a third of the
//! time of going cell by cell, for which a guest pays several calls each.

use sqlflow_sdk::batch::{RawCells, RawColumn, RowsReader};

use crate::form::{DAYS_1970_TO_2000, Form, JSONB_VERSION, MICROS_1970_TO_2000};
use crate::numeric::ShortNumeric;

const NULL: [u8; 4] = (-1_i32).to_be_bytes();

#[derive(Clone, Copy)]
enum Layout<'a> {
    Fixed(&'a [u8], Fixed),
    Variable {
        offsets: &'a [i32],
        data: &'a [u8],
        prefix: Option<u8>,
    },
    /// A column with no loop of its own is encoded cell by cell, each with its length.
    Encoded(usize),
}

#[derive(Clone, Copy)]
enum Fixed {
    Two,
    Four { minus: i32 },
    Eight { minus: i64 },
    Uuid,
    Numeric(ShortNumeric),
}

impl Fixed {
    fn bytes(self) -> usize {
        match self {
            Fixed::Two => 2,
            Fixed::Four { .. } => 4,
            Fixed::Eight { .. } => 8,
            Fixed::Uuid => 16,
            Fixed::Numeric(_) => ShortNumeric::BYTES,
        }
    }
}

struct Encoded {
    offsets: Vec<usize>,
    data: Vec<u8>,
}

/// None for a column that only [`Form::write_binary`] can judge.
fn layout<'a>(form: Form, column: &RawColumn<'a>) -> Option<Layout<'a>> {
    let cells =
        match column.cells {
            RawCells::Variable { offsets, data } => {
                let prefix = (form == Form::Jsonb).then_some(JSONB_VERSION);
                return matches!(form, Form::Text | Form::Json | Form::Jsonb | Form::Bytea)
                    .then_some(Layout::Variable { offsets, data, prefix });
            }
            RawCells::Fixed(cells) => cells,
            RawCells::Other => return None,
        };
    let fixed = match (form, cells.len() / column.rows) {
        (Form::Int2, 2) => Fixed::Two,
        (Form::Int4 | Form::Float4, 4) => Fixed::Four { minus: 0 },
        (Form::Int8 | Form::Float8 | Form::Time, 8) => Fixed::Eight { minus: 0 },
        (Form::Uuid, 16) => Fixed::Uuid,
        (Form::Date, 4)
            if cells.as_chunks().0.iter().all(|days| i32::from_le_bytes(*days) > i32::MIN + DAYS_1970_TO_2000) =>
        {
            Fixed::Four { minus: DAYS_1970_TO_2000 }
        }
        (Form::Timestamp | Form::Timestamptz, 8)
            if cells
                .as_chunks()
                .0
                .iter()
                .all(|micros| i64::from_le_bytes(*micros) > i64::MIN + MICROS_1970_TO_2000) =>
        {
            Fixed::Eight { minus: MICROS_1970_TO_2000 }
        }
        (Form::Numeric { scale, .. }, 16) => Fixed::Numeric(ShortNumeric::for_all(scale, cells.as_chunks().0)?),
        _ => return None,
    };
    Some(Layout::Fixed(cells, fixed))
}

/// Replaces `out`. `forms` have the batch's own cell types. False if some value can only be sent as text.
pub fn binary_rows(forms: &[Form], rows: &RowsReader, out: &mut Vec<u8>) -> bool {
    let mut encoded = Vec::new();
    let mut columns = Vec::with_capacity(forms.len());
    for (index, form) in forms.iter().enumerate() {
        let column = rows.raw(index);
        let layout = match layout(*form, &column) {
            Some(layout) => layout,
            None => {
                let mut cells = Encoded { offsets: vec![0], data: Vec::new() };
                for row in 0..rows.rows() {
                    if !form.write_binary(rows.get(row, index), &mut cells.data) {
                        return false;
                    }
                    cells.offsets.push(cells.data.len());
                }
                encoded.push(cells);
                Layout::Encoded(encoded.len() - 1)
            }
        };
        columns.push((column, layout));
    }

    let mut places = vec![2; rows.rows()];
    for (column, layout) in &columns {
        match *layout {
            Layout::Fixed(_, fixed) => grow(&mut places, column, |_| fixed.bytes()),
            Layout::Variable { offsets, prefix, .. } => {
                grow(&mut places, column, |row| {
                    (offsets[row + 1] - offsets[row]) as usize + usize::from(prefix.is_some())
                });
            }
            Layout::Encoded(index) => {
                places
                    .iter_mut()
                    .zip(encoded[index].offsets.windows(2))
                    .for_each(|(size, cell)| *size += cell[1] - cell[0]);
            }
        }
    }
    out.resize(places.iter().sum(), 0);
    let mut start = 0;
    for place in &mut places {
        out[start..start + 2].copy_from_slice(&(forms.len() as u16).to_be_bytes());
        (*place, start) = (start + 2, start + *place);
    }

    for (column, layout) in &columns {
        let places = &mut places[..];
        match *layout {
            Layout::Fixed(cells, Fixed::Two) => {
                write(out, places, column, cells, |cell| i16::from_le_bytes(cell).to_be_bytes())
            }
            Layout::Fixed(cells, Fixed::Four { minus }) => {
                write(out, places, column, cells, |cell| (i32::from_le_bytes(cell) - minus).to_be_bytes());
            }
            Layout::Fixed(cells, Fixed::Eight { minus }) => {
                write(out, places, column, cells, |cell| (i64::from_le_bytes(cell) - minus).to_be_bytes());
            }
            Layout::Fixed(cells, Fixed::Uuid) => write(out, places, column, cells, |cell: [u8; 16]| cell),
            Layout::Fixed(cells, Fixed::Numeric(short)) => write(out, places, column, cells, |cell| short.encode(cell)),
            Layout::Variable { offsets, data, prefix } => write_variable(out, places, column, offsets, data, prefix),
            Layout::Encoded(index) => {
                let Encoded { offsets, data } = &encoded[index];
                for (place, cell) in places.iter_mut().zip(offsets.windows(2)) {
                    put(out, place, &data[cell[0]..cell[1]]);
                }
            }
        }
    }
    true
}

#[inline(always)]
fn grow(sizes: &mut [usize], column: &RawColumn<'_>, value_bytes: impl Fn(usize) -> usize) {
    for (row, size) in sizes.iter_mut().enumerate() {
        *size += if column.is_null(row) { 4 } else { 4 + value_bytes(row) };
    }
}

#[inline(always)]
fn put(out: &mut [u8], place: &mut usize, bytes: &[u8]) {
    out[*place..][..bytes.len()].copy_from_slice(bytes);
    *place += bytes.len();
}

#[inline(always)]
fn write<const HELD: usize, const SENT: usize>(
    out: &mut [u8],
    places: &mut [usize],
    column: &RawColumn<'_>,
    cells: &[u8],
    encode: impl Fn([u8; HELD]) -> [u8; SENT],
) {
    for (row, (place, cell)) in places.iter_mut().zip(cells.as_chunks().0).enumerate() {
        if column.is_null(row) {
            put(out, place, &NULL);
        } else {
            put(out, place, &(SENT as u32).to_be_bytes());
            put(out, place, &encode(*cell));
        }
    }
}

fn write_variable(
    out: &mut [u8],
    places: &mut [usize],
    column: &RawColumn<'_>,
    offsets: &[i32],
    data: &[u8],
    prefix: Option<u8>,
) {
    for (row, (place, cell)) in places.iter_mut().zip(offsets.windows(2)).enumerate() {
        if column.is_null(row) {
            put(out, place, &NULL);
            continue;
        }
        let value = &data[cell[0] as usize..cell[1] as usize];
        put(out, place, &(value.len() as u32 + u32::from(prefix.is_some())).to_be_bytes());
        prefix.inspect(|prefix| put(out, place, &[*prefix]));
        put(out, place, value);
    }
}
