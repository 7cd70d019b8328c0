//! MySQL's binary JSON, as the text that `SELECT` gives.

use base64::Engine;
use mysql_common::constants::ColumnType;
use sqlflow_sdk::Result;

use super::moment::Moment;
use super::{decimal, utf8};
use crate::form::Form;
use crate::json_text;
use crate::wire::{Cursor, malformed};

/// The server's own limit is 100.
const MAX_DEPTH: usize = 128;
/// An escape takes six bytes for one. Only members that share their bytes could give more, and those without end.
const MAX_GROWTH: usize = 8;
const BASE64_LINE: usize = 76;

pub fn text(document: &[u8]) -> Result<String> {
    // What a NOT NULL column gets for NULL, when the mode is not strict.
    let Some((kind, value)) = document.split_first() else { return Ok("null".into()) };
    let mut out = String::with_capacity(document.len());
    write(*kind, value, 0, document.len().saturating_mul(MAX_GROWTH), &mut out).map(|()| out)
}

/// Kinds 0 and 1 are a small and a large object, and 2 and 3 the same of an array.
fn write(kind: u8, bytes: &[u8], depth: usize, max_bytes: usize, out: &mut String) -> Result<()> {
    let mut value = Cursor(bytes);
    let scalar = match kind {
        0..=3 if depth < MAX_DEPTH => return write_container(kind, bytes, depth, max_bytes, out),
        4 => ["null", "true", "false"].get(usize::from(value.byte()?)).ok_or_else(damaged)?.to_string(),
        5 => i16::from_le_bytes(value.array()?).to_string(),
        6 => value.number(2)?.to_string(),
        7 => i32::from_le_bytes(value.array()?).to_string(),
        8 => value.number(4)?.to_string(),
        9 => i64::from_le_bytes(value.array()?).to_string(),
        10 => value.number(8)?.to_string(),
        11 => json_text::double(f64::from_le_bytes(value.array()?)),
        12 => quoted(utf8(counted(value)?)?),
        15 => opaque(value.byte()?, counted(value)?)?,
        _ => return Err(damaged()),
    };
    out.push_str(&scalar);
    Ok(())
}

/// Keys and values are found by their offsets, since an update in place leaves gaps.
fn write_container(kind: u8, bytes: &[u8], depth: usize, max_bytes: usize, out: &mut String) -> Result<()> {
    let (is_object, width) = (kind < 2, if kind % 2 == 1 { 4 } else { 2 });
    let at = |offset: u64| bytes.get(offset as usize..).ok_or_else(damaged);
    let mut values = Cursor(bytes);
    let (count, _size) = (values.number(width)?, values.number(width)?);
    let mut keys = Cursor(values.take_many(if is_object { count * (width as u64 + 2) } else { 0 })?);
    out.push(if is_object { '{' } else { '[' });
    for place in 0..count {
        out.push_str(if place > 0 { ", " } else { "" });
        if is_object {
            let key = Cursor(at(keys.number(width)?)?).take_many(keys.number(2)?)?;
            out.extend([&quoted(utf8(key)?), ": "]);
        }
        let (kind, slot) = (values.byte()?, values.take(width)?);
        let is_in_slot = matches!((kind, width), (4..=6, _) | (7 | 8, 4));
        write(kind, if is_in_slot { slot } else { at(Cursor(slot).number(width)?)? }, depth + 1, max_bytes, out)?;
        if out.len() > max_bytes {
            return Err(damaged());
        }
    }
    out.push(if is_object { '}' } else { ']' });
    Ok(())
}

/// The length comes first, seven bits to a byte.
fn counted(mut value: Cursor<'_>) -> Result<&[u8]> {
    let mut length = 0;
    for shift in (0..35).step_by(7) {
        let byte = value.byte()?;
        length |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return value.take_many(length);
        }
    }
    Err(damaged())
}

fn quoted(text: &str) -> String {
    serde_json::to_string(text).expect("plain data")
}

/// A value of one of SQL's own types.
fn opaque(column_type: u8, bytes: &[u8]) -> Result<String> {
    use ColumnType::*;
    let packed = || Cursor(bytes).array().map(i64::from_le_bytes).map(|it| (it < 0, it.unsigned_abs()));
    let date_time = || packed().map(|(_, bits)| Moment::packed_date_time(bits >> 24, bits % (1 << 24)));
    Ok(match (ColumnType::try_from(column_type), bytes) {
        (Ok(MYSQL_TYPE_NEWDECIMAL), [precision, scale, digits @ ..]) if scale <= precision => {
            decimal::text(digits, *precision, *scale)?
        }
        (Ok(MYSQL_TYPE_DATE), _) => quoted(&date_time()?.text(&Form::Date)),
        (Ok(MYSQL_TYPE_TIMESTAMP | MYSQL_TYPE_DATETIME), _) => quoted(&date_time()?.text(&Form::DateTime(6))),
        (Ok(MYSQL_TYPE_TIME), _) => {
            let (is_negative, bits) = packed()?;
            quoted(&Moment::packed_time(is_negative, bits >> 24, bits % (1 << 24)).text(&Form::Time(6)))
        }
        (Ok(MYSQL_TYPE_VAR_STRING), _) => quoted(utf8(bytes)?),
        _ => {
            let lines = bytes.chunks(BASE64_LINE / 4 * 3).map(|line| base64::prelude::BASE64_STANDARD.encode(line));
            quoted(&format!("base64:type{column_type}:{}", lines.collect::<Vec<_>>().join("\n")))
        }
    })
}

fn damaged() -> sqlflow_sdk::Fault {
    malformed("a damaged JSON value")
}
