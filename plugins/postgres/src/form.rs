//! How a column's values cross between PostgreSQL's wire formats and a batch.

use serde::{Deserialize, Serialize};
use sqlflow_sdk::batch::{BatchError, ColumnBuilder, MICROS_PER_DAY, TimestampText, Value};
use sqlflow_sdk::{Digits, Fault, LogicalType, Result};

use crate::numeric::{self, Numeric};

/// PostgreSQL counts time from 2000.
pub const DAYS_1970_TO_2000: i32 = 10_957;
pub const MICROS_1970_TO_2000: i64 = DAYS_1970_TO_2000 as i64 * MICROS_PER_DAY;
pub const JSONB_VERSION: u8 = 1;
pub const TEXT_OID: u32 = 25;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Form {
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    Numeric {
        precision: u8,
        scale: u8,
    },
    /// An integer count of the currency's smallest unit, which the database's locale sizes.
    Money {
        digits: u8,
    },
    Bytea,
    Date,
    Time,
    Timestamp,
    Timestamptz,
    Uuid,
    /// The binary form is the text.
    Text,
    Json,
    Jsonb,
    // The rest travel as the server's own text.
    BigNumeric,
    Interval,
    Opaque,
}

impl Form {
    /// Takes a type that is no domain. Built-in types keep their OIDs in every version.
    pub fn of(oid: u32, modifier: i32, is_enum: bool, money_digits: u8) -> Self {
        match oid {
            16 => Self::Bool,
            17 => Self::Bytea,
            20 => Self::Int8,
            21 => Self::Int2,
            23 => Self::Int4,
            TEXT_OID | 1042 | 1043 => Self::Text,
            114 => Self::Json,
            700 => Self::Float4,
            701 => Self::Float8,
            790 => Self::Money { digits: money_digits },
            1082 => Self::Date,
            1083 => Self::Time,
            1114 => Self::Timestamp,
            1184 => Self::Timestamptz,
            1186 => Self::Interval,
            1700 => match ((modifier - 4) >> 16, (modifier - 4) & 0xFFFF) {
                (precision @ 1..=38, scale) if scale <= precision => {
                    Self::Numeric { precision: precision as u8, scale: scale as u8 }
                }
                _ => Self::BigNumeric,
            },
            2950 => Self::Uuid,
            3802 => Self::Jsonb,
            _ if is_enum => Self::Text,
            _ => Self::Opaque,
        }
    }

    pub fn logical_type(self) -> LogicalType {
        match self {
            Self::Bool => LogicalType::Boolean,
            Self::Int2 => LogicalType::Int16,
            Self::Int4 => LogicalType::Int32,
            Self::Int8 => LogicalType::Int64,
            Self::Float4 => LogicalType::Float32,
            Self::Float8 => LogicalType::Float64,
            Self::Numeric { precision, scale } => LogicalType::Decimal(Digits { precision, scale }),
            Self::Money { digits } => LogicalType::Decimal(Digits { precision: 19, scale: digits }),
            Self::Bytea => LogicalType::Bytes,
            Self::Date => LogicalType::Date,
            Self::Time => LogicalType::Time,
            Self::Timestamp => LogicalType::Timestamp,
            Self::Timestamptz => LogicalType::TimestampUtc,
            Self::Uuid => LogicalType::Uuid,
            Self::Text => LogicalType::Text,
            Self::Json | Self::Jsonb => LogicalType::Json,
            Self::BigNumeric => LogicalType::BigDecimal,
            Self::Interval => LogicalType::Interval,
            Self::Opaque => LogicalType::Other,
        }
    }

    pub fn has_binary(self) -> bool {
        !matches!(self, Self::BigNumeric | Self::Interval | Self::Opaque)
    }

    /// Adds a cell of binary COPY. A form without a binary one was selected as text.
    #[inline(always)]
    pub fn read_binary(self, cell: &[u8], column: &mut ColumnBuilder) -> Result<()> {
        // Each arm pushes for itself, so that the compiler knows which kind of value it is.
        Ok(match self {
            Self::Bool => column.push(Value::Boolean(self.fixed(cell)? != [0])),
            Self::Int2 => column.push(Value::Int(i16::from_be_bytes(self.fixed(cell)?).into())),
            Self::Int4 => column.push(Value::Int(i32::from_be_bytes(self.fixed(cell)?).into())),
            Self::Int8 => column.push(Value::Int(i64::from_be_bytes(self.fixed(cell)?))),
            Self::Float4 => column.push(Value::Float32(f32::from_be_bytes(self.fixed(cell)?))),
            Self::Float8 => column.push(Value::Float64(f64::from_be_bytes(self.fixed(cell)?))),
            Self::Numeric { scale, .. } => match numeric::decode(cell, scale).ok_or_else(|| self.bad_value())? {
                Numeric::Units(units) => column.push(Value::Decimal { units, scale }),
                Numeric::NotANumber => push_special("NaN", column),
            },
            Self::Money { digits } => {
                column.push(Value::Decimal { units: i64::from_be_bytes(self.fixed(cell)?).into(), scale: digits })
            }
            Self::Bytea => column.push(Value::Bytes(cell)),
            Self::Date => match i32::from_be_bytes(self.fixed(cell)?) {
                i32::MIN => push_special("-infinity", column),
                i32::MAX => push_special("infinity", column),
                days => column.push(Value::Date(days.checked_add(DAYS_1970_TO_2000).ok_or_else(|| self.bad_value())?)),
            },
            Self::Time => match i64::from_be_bytes(self.fixed(cell)?) {
                MICROS_PER_DAY => push_special("24:00:00", column),
                micros => column.push(Value::Time(micros)),
            },
            Self::Timestamp | Self::Timestamptz => {
                return read_timestamp(i64::from_be_bytes(self.fixed(cell)?), self == Self::Timestamptz, column);
            }
            Self::Uuid => column.push(Value::Uuid(self.fixed(cell)?)),
            Self::Jsonb => column
                .push(Value::Text(self.utf8(cell.strip_prefix(&[JSONB_VERSION]).ok_or_else(|| self.bad_value())?)?)),
            Self::Text | Self::Json | Self::BigNumeric | Self::Interval | Self::Opaque => {
                column.push(Value::Text(self.utf8(cell)?))
            }
        }?)
    }

    /// Adds a cell of pgoutput, whose text is canonical under the session's pinned settings.
    pub fn read_text(self, cell: &[u8], column: &mut ColumnBuilder) -> Result<()> {
        let text = self.utf8(cell)?;
        let Self::Money { digits } = self else { return Ok(column.push_text(text)?) };
        let plain: String = text.chars().filter(|letter| letter.is_ascii_digit() || *letter == '-').collect();
        let units = plain.parse().map_err(|_| self.bad_value())?;
        Ok(column.push(Value::Decimal { units, scale: digits })?)
    }

    /// Whether [`adapt`](Self::adapt) ever changes a value.
    pub fn adapts(self) -> bool {
        matches!(self, Self::Money { .. })
    }

    /// Gives a value as this column must be sent it. The session reads money with two fraction digits, whatever
    /// the database's locale makes of the stored integer.
    #[inline]
    pub fn adapt(self, value: Value<'_>) -> Result<Value<'_>> {
        let (Self::Money { digits }, Value::Decimal { units, scale }) = (self, value) else { return Ok(value) };
        let (scaled, divisor) = (units.saturating_mul(10_i128.pow(digits.into())), 10_i128.pow(scale.into()));
        if scaled % divisor != 0 || i64::try_from(scaled / divisor).is_err() {
            let message = format!("{value} does not fit the target's money, which has {digits} fraction digits");
            return Err(Fault::needs_operator("bad-value", message).advise("Set the target database's lc_monetary."));
        }
        Ok(Value::Decimal { units: scaled / divisor, scale: 2 })
    }

    /// Appends an [adapted](Self::adapt) value with its length. False means that it can only be sent as text.
    #[inline]
    pub fn write_binary(self, value: Value<'_>, out: &mut Vec<u8>) -> bool {
        match (self, value) {
            (_, Value::Null) => out.extend_from_slice(&(-1_i32).to_be_bytes()),
            (Self::Bool, Value::Boolean(flag)) => put(out, &[flag.into()]),
            (Self::Int2, Value::Int(n)) if let Ok(n) = i16::try_from(n) => put(out, &n.to_be_bytes()),
            (Self::Int4, Value::Int(n)) if let Ok(n) = i32::try_from(n) => put(out, &n.to_be_bytes()),
            (Self::Int8, Value::Int(n)) | (Self::Time, Value::Time(n)) => put(out, &n.to_be_bytes()),
            (Self::Float4, Value::Float32(n)) => put(out, &n.to_be_bytes()),
            (Self::Float8, Value::Float64(n)) => put(out, &n.to_be_bytes()),
            (Self::Numeric { .. }, Value::Decimal { units, scale }) => {
                with_length(out, |out| numeric::encode(units, scale, out));
            }
            (Self::Money { .. }, Value::Decimal { units, .. }) => put(out, &(units as i64).to_be_bytes()),
            (Self::Bytea, Value::Bytes(bytes)) => put(out, bytes),
            (Self::Date, Value::Date(days)) if days > i32::MIN + DAYS_1970_TO_2000 => {
                put(out, &(days - DAYS_1970_TO_2000).to_be_bytes());
            }
            (Self::Timestamp, Value::Timestamp(micros)) | (Self::Timestamptz, Value::TimestampUtc(micros))
                if micros > i64::MIN + MICROS_1970_TO_2000 =>
            {
                put(out, &(micros - MICROS_1970_TO_2000).to_be_bytes());
            }
            (Self::Uuid, Value::Uuid(bytes)) => put(out, &bytes),
            (Self::Text | Self::Json, Value::Text(text)) => put(out, text.as_bytes()),
            (Self::Jsonb, Value::Text(text)) => with_length(out, |out| {
                out.push(JSONB_VERSION);
                out.extend_from_slice(text.as_bytes());
            }),
            _ => return false,
        }
        true
    }

    #[inline(always)]
    fn fixed<const WIDTH: usize>(self, cell: &[u8]) -> Result<[u8; WIDTH]> {
        cell.try_into().map_err(|_| self.bad_value())
    }

    #[inline]
    fn utf8(self, cell: &[u8]) -> Result<&str> {
        str::from_utf8(cell).map_err(|_| self.bad_value())
    }

    #[cold]
    fn bad_value(self) -> Fault {
        BatchError::WrongType(self.logical_type().cell_type()).into()
    }
}

/// A value that the column's type cannot hold.
#[cold]
fn push_special(text: &str, column: &mut ColumnBuilder) -> std::result::Result<(), BatchError> {
    column.push(Value::Text(text))
}

#[inline(always)]
fn read_timestamp(since_2000: i64, utc: bool, column: &mut ColumnBuilder) -> Result<()> {
    Ok(match (since_2000, since_2000.checked_add(MICROS_1970_TO_2000)) {
        (i64::MIN, _) => push_special("-infinity", column),
        (i64::MAX, _) => push_special("infinity", column),
        (_, Some(micros)) if utc => column.push(Value::TimestampUtc(micros)),
        (_, Some(micros)) => column.push(Value::Timestamp(micros)),
        (_, None) => {
            let days_since_1970 = since_2000 / MICROS_PER_DAY + i64::from(DAYS_1970_TO_2000);
            let text = TimestampText { days_since_1970, micros_of_day: Some(since_2000 % MICROS_PER_DAY), utc };
            push_special(&text.to_string(), column)
        }
    }?)
}

#[inline(always)]
fn put(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as u32).to_be_bytes());
    out.extend_from_slice(bytes);
}

/// Appends what `write` does, after its length.
#[inline]
pub fn with_length(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len() + 4;
    out.extend_from_slice(&[0; 4]);
    write(out);
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
}
