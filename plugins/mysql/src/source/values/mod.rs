//! From the two encodings of a value, a query's and the log's, to the same cell.

mod decimal;
mod json;
mod moment;

use std::net::{Ipv4Addr, Ipv6Addr};

use sqlflow_sdk::batch::{ColumnBuilder, Value};
use sqlflow_sdk::{Fault, Result};

pub use decimal::stored_bytes as decimal_bytes;

use crate::form::Form;
use crate::wire::{Cursor, malformed};
use moment::Moment;

#[inline(always)]
pub fn read_selected(form: &Form, cell: Option<&[u8]>, column: &mut ColumnBuilder) -> Result<()> {
    let Some(bytes) = cell else { return push(column, Value::Null) };
    match *form {
        Form::Year => push(column, Value::Int(Cursor(bytes).number(2)? as i64)),
        Form::Decimal { .. } => Ok(column.push_text(without_padding(utf8(bytes)?))?),
        Form::Json | Form::Uuid => Ok(column.push_text(utf8(bytes)?)?),
        Form::Inet4 => read_logged(form, &parsed::<Ipv4Addr>(bytes)?.octets(), column),
        Form::Inet6 => read_logged(form, &parsed::<Ipv6Addr>(bytes)?.octets(), column),
        Form::Date | Form::DateTime(_) | Form::Timestamp(_) => Moment::selected_date(bytes)?.push(form, column),
        Form::Time(_) => Moment::selected_time(bytes)?.push(form, column),
        _ => read_alike(form, bytes, column),
    }
}

#[inline(always)]
pub fn read_logged(form: &Form, bytes: &[u8], column: &mut ColumnBuilder) -> Result<()> {
    match *form {
        Form::Year => push(column, Value::Int(if bytes[0] == 0 { 0 } else { 1900 + i64::from(bytes[0]) })),
        Form::Decimal { precision: precision @ ..=38, scale } => {
            push(column, Value::Decimal { units: decimal::units(bytes, precision, scale)?, scale })
        }
        Form::Decimal { precision, scale } => push(column, Value::Text(&decimal::text(bytes, precision, scale)?)),
        Form::Json => push(column, Value::Text(&json::text(bytes)?)),
        Form::Uuid => push(column, Value::Uuid(padded(bytes))),
        Form::Inet4 => push(column, Value::Text(&Ipv4Addr::from(padded::<4>(bytes)).to_string())),
        Form::Inet6 => push(column, Value::Text(&Ipv6Addr::from(padded::<16>(bytes)).to_string())),
        Form::FixedBytes(length) => push(column, Value::Bytes(&padded::<255>(bytes)[..length.into()])),
        Form::Date => Moment::logged_date(bytes)?.push(form, column),
        Form::DateTime(_) => Moment::logged_date_time(bytes)?.push(form, column),
        Form::Time(_) => Moment::logged_time(bytes)?.push(form, column),
        Form::Timestamp(digits) => moment::push_logged_timestamp(bytes, digits, column),
        _ => read_alike(form, bytes, column),
    }
}

#[inline(always)]
fn read_alike(form: &Form, bytes: &[u8], column: &mut ColumnBuilder) -> Result<()> {
    let number = || Cursor(bytes).number(bytes.len());
    match form {
        Form::Integer { .. } if !(1..=8).contains(&bytes.len()) => Err(malformed("an integer of another width")),
        Form::Integer { bytes: 8, is_unsigned: true } => push(column, Value::UInt(number()?)),
        Form::Integer { is_unsigned: true, .. } => push(column, Value::Int(number()? as i64)),
        Form::Integer { .. } => {
            let unused_bits = 64 - 8 * bytes.len();
            push(column, Value::Int((number()? << unused_bits) as i64 >> unused_bits))
        }
        Form::Bits(_) => push(column, Value::UInt(Cursor(bytes).big_endian(bytes.len())?)),
        Form::Float => push(column, Value::Float32(f32::from_le_bytes(Cursor(bytes).array()?))),
        Form::Double => push(column, Value::Float64(f64::from_le_bytes(Cursor(bytes).array()?))),
        Form::Utf8 => push(column, Value::Text(utf8(bytes)?)),
        // The server's latin1 is this code page, with its five gaps filled in the same way.
        Form::Latin1 => push(column, Value::Text(&encoding_rs::WINDOWS_1252.decode_without_bom_handling(bytes).0)),
        Form::Enum(labels) => match number()?.checked_sub(1) {
            None => push(column, Value::Text("")),
            Some(place) => {
                let label = usize::try_from(place).ok().and_then(|place| labels.get(place));
                push(column, Value::Text(label.ok_or_else(unknown_label)?))
            }
        },
        Form::Set(labels) => {
            let bits = number()?;
            let members = (0..64).filter(|bit| bits >> bit & 1 == 1).map(|bit| labels.get(bit).map(String::as_str));
            push(column, Value::Text(&members.collect::<Option<Vec<_>>>().ok_or_else(unknown_label)?.join(",")))
        }
        _ => push(column, Value::Bytes(bytes)),
    }
}

#[inline(always)]
fn push(column: &mut ColumnBuilder, value: Value<'_>) -> Result<()> {
    Ok(column.push(value)?)
}

#[inline(always)]
fn utf8(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| {
        Fault::needs_operator("bad-value", "the text is not valid in its character set")
            .advise("Mend it on the source. If it is already in the log, reset the pipeline and load again.")
    })
}

fn parsed<T: std::str::FromStr>(bytes: &[u8]) -> Result<T> {
    utf8(bytes)?.parse().map_err(|_| malformed("an address"))
}

fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|place| bytes.get(place).copied().unwrap_or(0))
}

/// `ZEROFILL` puts zeros in front.
fn without_padding(number: &str) -> &str {
    let zeros = number.as_bytes().array_windows().take_while(|[digit, next]| *digit == b'0' && *next != b'.').count();
    &number[zeros..]
}

fn unknown_label() -> Fault {
    Fault::schema_changed("the value is none of the labels that the column had")
}
