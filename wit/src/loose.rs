//! Cells that each say what they are, as SQLite's do.
//!
//! A cell is a tag byte and then nothing (0, NULL); eight bytes, little-endian (1, an integer; 2, a float); or a length
//! (`u32`, little-endian) and as many bytes (3, text; 4, a blob). In a batch's column there is also the tag 5, after which
//! the rest is the canonical text of a value of the column's own type.

use crate::{CellType, Value};

const OWN_TYPE: u8 = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    Integer(i64),
    Real(f64),
    /// Not always valid UTF-8.
    Text(&'a [u8]),
    Blob(&'a [u8]),
}

impl<'a> Cell<'a> {
    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        let mut put = |tag, head: &[u8], bytes: &[u8]| {
            out.push(tag);
            out.extend_from_slice(head);
            out.extend_from_slice(bytes);
        };
        match self {
            Self::Null => put(0, &[], &[]),
            Self::Integer(number) => put(1, &number.to_le_bytes(), &[]),
            Self::Real(number) => put(2, &number.to_le_bytes(), &[]),
            Self::Text(bytes) => put(3, &(bytes.len() as u32).to_le_bytes(), bytes),
            Self::Blob(bytes) => put(4, &(bytes.len() as u32).to_le_bytes(), bytes),
        }
    }

    /// Takes the first cell off `rest`. None if there is no whole one.
    #[inline]
    pub fn read(rest: &mut &'a [u8]) -> Option<Self> {
        fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
            rest.split_off(..N)?.try_into().ok()
        }
        let sized =
            |rest: &mut &'a [u8]| take(rest).and_then(|length| rest.split_off(..u32::from_le_bytes(length) as usize));
        Some(match take(rest)? {
            [0] => Self::Null,
            [1] => Self::Integer(i64::from_le_bytes(take(rest)?)),
            [2] => Self::Real(f64::from_le_bytes(take(rest)?)),
            [3] => Self::Text(sized(rest)?),
            [4] => Self::Blob(sized(rest)?),
            _ => return None,
        })
    }

    /// None for text that is not UTF-8.
    #[inline]
    pub fn value(self) -> Option<Value<'a>> {
        Some(match self {
            Self::Null => Value::Null,
            Self::Integer(number) => Value::Int(number),
            Self::Real(number) => Value::Float64(number),
            Self::Text(bytes) => Value::Text(str::from_utf8(bytes).ok()?),
            Self::Blob(bytes) => Value::Bytes(bytes),
        })
    }

    /// None for a value of any other type.
    #[inline]
    pub fn of(value: Value<'a>) -> Option<Self> {
        Some(match value {
            Value::Null => Self::Null,
            Value::Int(number) => Self::Integer(number),
            Value::Float64(number) => Self::Real(number),
            Value::Text(text) => Self::Text(text.as_bytes()),
            Value::Bytes(bytes) => Self::Blob(bytes),
            _ => return None,
        })
    }
}

pub(crate) fn encode(value: Value<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    match Cell::of(value) {
        Some(cell) => cell.write(&mut out),
        None => out = [&[OWN_TYPE], value.to_string().as_bytes()].concat(),
    }
    out
}

pub(crate) fn decode(cell_type: CellType, mut bytes: &[u8]) -> Option<Value<'_>> {
    match bytes {
        [OWN_TYPE, text @ ..] => Some(Value::parse(cell_type, str::from_utf8(text).ok()?)),
        _ => Cell::read(&mut bytes)?.value(),
    }
}
