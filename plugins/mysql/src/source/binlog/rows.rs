//! A table's description in the log, and the events that hold its rows.

use std::borrow::Cow;

use mysql_common::constants::ColumnType;
use sqlflow_sdk::Result;
use sqlflow_sdk::batch::Operation;

use super::event::{RowsKind, inflated};
use crate::form::Form;
use crate::native::NativeTable;
use crate::source::values::decimal_bytes;
use crate::wire::{Cursor, malformed};

const COLUMN_NAMES_FIELD: u8 = 4;
const NO_FOREIGN_KEY_CHECKS: u64 = 0x02;
/// From MySQL 9.6 on, where the rows that a cascade changes are in the log too.
const CASCADES_ARE_LOGGED: u64 = 0x10;
const ENUM: u8 = ColumnType::MYSQL_TYPE_ENUM as u8;
const SET: u8 = ColumnType::MYSQL_TYPE_SET as u8;
const HASH_COLUMN: Form = Form::Integer { bytes: 8, is_unsigned: true };

pub struct TableMap<'a> {
    pub id: u64,
    pub database: Cow<'a, str>,
    pub table: Cow<'a, str>,
    columns: Cursor<'a>,
}

#[derive(Clone, Copy)]
enum Size {
    Fixed(usize),
    /// The width of the length in front.
    Counted(usize),
}

/// How to find each column in a row.
pub struct Layout(Vec<Size>);

impl<'a> TableMap<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self> {
        let mut fields = Cursor(body);
        let (id, _flags) = (fields.number(6)?, fields.take(2)?);
        let mut name =
            || Ok::<_, sqlflow_sdk::Fault>((String::from_utf8_lossy(fields.packed_bytes()?), fields.byte()?).0);
        Ok(Self { id, database: name()?, table: name()?, columns: fields })
    }

    /// None if the rows were written under another definition than `native`.
    pub fn layout(&self, native: &NativeTable) -> Result<Option<Layout>> {
        let mut fields = self.columns;
        let (types, mut details) = (fields.packed_bytes()?, Cursor(fields.packed_bytes()?));
        if !(native.columns.len()..=native.columns.len() + native.hash_columns).contains(&types.len()) {
            return Ok(None);
        }
        fields.take(types.len().div_ceil(8))?;
        // Names are there only with `binlog_row_metadata = FULL`.
        while !fields.0.is_empty() {
            let (field, mut values) = (fields.byte()?, Cursor(fields.packed_bytes()?));
            for column in native.columns.iter().filter(|_| field == COLUMN_NAMES_FIELD) {
                if !column.is_named(&String::from_utf8_lossy(values.packed_bytes()?)) {
                    return Ok(None);
                }
            }
        }
        let mut sizes = Vec::with_capacity(types.len());
        for (place, code) in types.iter().enumerate() {
            let Some(form) = native.columns.get(place).map_or(Some(&HASH_COLUMN), |it| it.form.as_ref()) else {
                return Ok(None);
            };
            match size(*code, form, &mut details)? {
                Some(size) => sizes.push(size),
                None => return Ok(None),
            }
        }
        Ok(Some(Layout(sizes)))
    }
}

/// None if a column of `form` is not logged in this way.
fn size(code: u8, form: &Form, details: &mut Cursor<'_>) -> Result<Option<Size>> {
    use ColumnType::*;
    let Ok(column_type) = ColumnType::try_from(code) else { return Ok(None) };
    let is_string = matches!(form, Form::Utf8 | Form::Latin1 | Form::Bytes);
    let fixed = |is_expected: bool, bytes: u8| is_expected.then_some(Size::Fixed(bytes.into()));
    let counted = |max_bytes: u64| Size::Counted(if max_bytes > 255 { 2 } else { 1 });
    Ok(match (column_type, form) {
        (MYSQL_TYPE_TINY, &Form::Integer { bytes: bytes @ 1, .. })
        | (MYSQL_TYPE_SHORT, &Form::Integer { bytes: bytes @ 2, .. })
        | (MYSQL_TYPE_INT24, &Form::Integer { bytes: bytes @ 3, .. })
        | (MYSQL_TYPE_LONG, &Form::Integer { bytes: bytes @ 4, .. })
        | (MYSQL_TYPE_LONGLONG, &Form::Integer { bytes: bytes @ 8, .. }) => fixed(true, bytes),
        (MYSQL_TYPE_FLOAT, Form::Float) => fixed(details.byte()? == 4, 4),
        (MYSQL_TYPE_DOUBLE, Form::Double) => fixed(details.byte()? == 8, 8),
        (MYSQL_TYPE_DATE, Form::Date) => fixed(true, 3),
        (MYSQL_TYPE_YEAR, Form::Year) => fixed(true, 1),
        (MYSQL_TYPE_TIMESTAMP2, &Form::Timestamp(digits)) => fixed(details.byte()? == digits, 4 + digits.div_ceil(2)),
        (MYSQL_TYPE_DATETIME2, &Form::DateTime(digits)) => fixed(details.byte()? == digits, 5 + digits.div_ceil(2)),
        (MYSQL_TYPE_TIME2, &Form::Time(digits)) => fixed(details.byte()? == digits, 3 + digits.div_ceil(2)),
        (MYSQL_TYPE_BIT, &Form::Bits(bits)) => fixed(details.array()? == [bits % 8, bits / 8], bits.div_ceil(8)),
        (MYSQL_TYPE_NEWDECIMAL, &Form::Decimal { precision, scale }) => {
            fixed(details.array()? == [precision, scale], decimal_bytes(precision, scale) as u8)
        }
        (MYSQL_TYPE_VARCHAR, _) if is_string => Some(counted(details.number(2)?)),
        (MYSQL_TYPE_JSON, Form::Json)
        | (MYSQL_TYPE_VECTOR | MYSQL_TYPE_GEOMETRY, Form::Bytes)
        | (MYSQL_TYPE_BLOB, Form::Utf8 | Form::Latin1 | Form::Bytes) => Some(Size::Counted(details.byte()?.into())),
        // The true type comes first. A long CHAR has the high bits of its length in there, inverted.
        (MYSQL_TYPE_STRING, _) => match (details.array()?, form) {
            ([ENUM, bytes], Form::Enum(_)) | ([SET, bytes], Form::Set(_)) => fixed(bytes <= 8, bytes),
            ([ENUM | SET, _], _) => None,
            ([_, length], Form::FixedBytes(declared)) => (length == *declared).then_some(Size::Counted(1)),
            (_, Form::Uuid | Form::Inet4 | Form::Inet6) => Some(Size::Counted(1)),
            ([high, low], _) => is_string.then(|| counted(u64::from(!high & 0x30) << 4 | u64::from(low))),
        },
        _ => None,
    })
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cell<'a> {
    /// The session logged less than whole rows.
    Absent,
    Null,
    Bytes(&'a [u8]),
}

pub struct RowsEvent<'a> {
    pub has_unlogged_cascades: bool,
    /// Which columns the first image of each row has, and the second of an update.
    present: [&'a [u8]; 2],
    images: Cow<'a, [u8]>,
}

impl<'a> RowsEvent<'a> {
    pub fn table_id(body: &[u8]) -> Result<u64> {
        Cursor(body).number(6)
    }

    pub fn parse(body: &'a [u8], kind: RowsKind) -> Result<Self> {
        let mut fields = Cursor(body);
        let (_table_id, flags) = (fields.number(6)?, fields.number(2)?);
        if kind.has_extras {
            let bytes = fields.number(2)?;
            fields.take_many(bytes.saturating_sub(2))?;
        }
        let bitmap_bytes = fields.packed()?.div_ceil(8);
        let first = fields.take_many(bitmap_bytes)?;
        let second = if kind.operation == Operation::Update { fields.take_many(bitmap_bytes)? } else { first };
        let images = if kind.is_compressed { inflated(fields)?.into() } else { fields.0.into() };
        let has_unlogged_cascades = flags & (NO_FOREIGN_KEY_CHECKS | CASCADES_ARE_LOGGED) == 0;
        Ok(Self { has_unlogged_cascades, present: [first, second], images })
    }

    pub fn images(&self) -> Cursor<'_> {
        Cursor(&self.images)
    }

    /// Cuts the next of `images` into `cells`.
    pub fn cut<'i>(
        &self,
        layout: &Layout,
        is_second: bool,
        images: &mut Cursor<'i>,
        cells: &mut Vec<Cell<'i>>,
    ) -> Result<()> {
        let bit = |bitmap: &[u8], at: usize| bitmap.get(at / 8).is_some_and(|bits| bits >> (at % 8) & 1 == 1);
        let present = self.present[usize::from(is_second)];
        let count = (0..layout.0.len()).filter(|column| bit(present, *column)).count();
        if count == 0 && !is_second {
            return Err(malformed("a row with no columns"));
        }
        let (nulls, mut seen) = (images.take(count.div_ceil(8))?, 0);
        cells.clear();
        for (column, size) in layout.0.iter().enumerate() {
            let is_present = bit(present, column);
            cells.push(match size {
                _ if !is_present => Cell::Absent,
                _ if bit(nulls, seen) => Cell::Null,
                Size::Fixed(bytes) => Cell::Bytes(images.take(*bytes)?),
                Size::Counted(width) => Cell::Bytes(images.counted_bytes(*width)?),
            });
            seen += usize::from(is_present);
        }
        Ok(())
    }
}
