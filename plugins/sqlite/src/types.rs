//! Declared types, and values on their way between a cell and a batch.
//!
//! A column can hold any value whatever its type says. One that the type's own form would not give back exactly travels as
//! it is, and then either reaches a column that takes it or is named.

use sqlflow_sdk::batch::loose::Cell;
use sqlflow_sdk::batch::{CellType, ColumnBuilder, Value};
use sqlflow_sdk::{Digits, Fault, LogicalType, Result};

use crate::sql::identifier;

/// Stands for the type of a column that is declared with none.
const UNTYPED: &str = "(none)";

/// A declared type as a catalog has it, where empty would mean that the host has changed the column.
pub fn native_type(declared: &str) -> String {
    if declared.is_empty() { UNTYPED } else { declared }.to_owned()
}

/// The reverse of [`native_type`].
pub fn declared(native_type: &str) -> &str {
    if native_type == UNTYPED { "" } else { native_type }
}

/// A declared type as SQL, for a column that is to hold the same values in a table that `is_strict` or not.
pub fn declaration(declared: &str, is_strict: bool) -> String {
    let (name, size) = declared.strip_suffix(')').and_then(|rest| rest.split_once('(')).unwrap_or((declared, ""));
    let is_plain = name.chars().all(|it| it.is_ascii_alphanumeric() || "_ ".contains(it))
        && size.chars().all(|it| it.is_ascii_digit() || ", ".contains(it));
    if declared.eq_ignore_ascii_case("ANY") && !is_strict {
        // Outside a STRICT table, ANY has numeric affinity, and would make 7 of '007'.
        String::new()
    } else if is_plain {
        declared.to_owned()
    } else {
        // The pragmas give a quoted type without its quotes.
        identifier(declared)
    }
}

/// What SQLite converts a column's values to, where it can.
#[derive(Clone, Copy, PartialEq)]
pub enum Affinity {
    Integer,
    Text,
    None,
    Real,
    Numeric,
}

/// By SQLite's own rules, in their order.
pub fn affinity(declared: &str) -> Affinity {
    let declared = declared.to_ascii_uppercase();
    let has = |parts: &[&str]| parts.iter().any(|part| declared.contains(part));
    match () {
        () if has(&["INT"]) => Affinity::Integer,
        () if has(&["CHAR", "CLOB", "TEXT"]) => Affinity::Text,
        () if has(&["BLOB"]) || declared.is_empty() => Affinity::None,
        () if has(&["REAL", "FLOA", "DOUB"]) => Affinity::Real,
        () => Affinity::Numeric,
    }
}

pub fn logical_type(declared: &str) -> LogicalType {
    let upper = declared.to_ascii_uppercase();
    let words: Vec<_> = upper.split([' ', '(', ',', ')']).filter(|word| !word.is_empty()).collect();
    match (affinity(declared), &words[..]) {
        (Affinity::Integer, ["POINT" | "INTERVAL", ..]) | (Affinity::None, []) => LogicalType::Other,
        (Affinity::Integer, _) => LogicalType::Int64,
        (Affinity::Text, _) => LogicalType::Text,
        (Affinity::Real, _) | (Affinity::None, ["DOUBLE", ..]) => LogicalType::Float64,
        (Affinity::None, _) | (_, ["BINARY" | "VARBINARY" | "BYTEA", ..]) => LogicalType::Bytes,
        (_, ["BOOLEAN" | "BOOL"]) => LogicalType::Boolean,
        (_, ["DATE"]) => LogicalType::Date,
        (_, ["TIME", ..]) => LogicalType::Time,
        (_, ["DATETIME" | "TIMESTAMP" | "TIMESTAMPTZ", ..]) => LogicalType::Timestamp,
        (_, ["DECIMAL" | "NUMERIC" | "NUMBER", size @ ..]) => {
            match size.iter().map(|it| it.parse()).collect::<Vec<_>>()[..] {
                [Ok(precision @ 1..=38)] => LogicalType::Decimal(Digits { precision, scale: 0 }),
                [Ok(precision @ 1..=38), Ok(scale)] if scale <= precision => {
                    LogicalType::Decimal(Digits { precision, scale })
                }
                _ => LogicalType::BigDecimal,
            }
        }
        _ => LogicalType::Other,
    }
}

#[inline]
pub fn read(logical_type: LogicalType, cell: Cell<'_>, into: &mut ColumnBuilder) -> Result<()> {
    let value = cell.value().ok_or_else(|| {
        Fault::needs_operator("bad-value", "the text is not valid UTF-8")
            .advise("Mend it on the source. If the load is over, reset the pipeline and load again.")
    })?;
    let cell_type = logical_type.cell_type();
    Ok(match (logical_type, value) {
        (LogicalType::Boolean, Value::Int(flag @ (0 | 1))) => into.push(Value::Boolean(flag == 1)),
        (LogicalType::Decimal(_) | LogicalType::BigDecimal, _) if let Some(digits) = digits(value) => {
            let typed = Value::parse(cell_type, &digits);
            into.push_any(if cell_type.holds(typed) { typed } else { value })
        }
        (LogicalType::Date | LogicalType::Time | LogicalType::Timestamp, Value::Text(text)) => into
            .push_any(Some(Value::parse(cell_type, text)).filter(|typed| typed.to_string() == text).unwrap_or(value)),
        _ => into.push_any(value),
    }?)
}

/// The shortest digits that read back as the same cell. None for a float that would come back as an integer.
fn digits(value: Value<'_>) -> Option<String> {
    match value {
        Value::Int(number) => Some(number.to_string()),
        Value::Float64(number) if number.is_finite() => {
            Some(number.to_string()).filter(|it| it.parse::<i64>().is_err())
        }
        _ => None,
    }
}

/// How a target's column is written.
#[derive(Clone, Copy)]
pub struct Slot {
    pub logical_type: LogicalType,
    pub affinity: Affinity,
}

impl Slot {
    #[inline]
    pub fn write(self, value: Value<'_>, out: &mut Vec<u8>) {
        let mut text = |text: &str| Cell::Text(text.as_bytes()).write(out);
        let is_numeric = self.affinity == Affinity::Numeric;
        match value {
            Value::Boolean(flag) => Cell::Integer(flag.into()).write(out),
            Value::UInt(number) if let Ok(number) = number.try_into() => Cell::Integer(number).write(out),
            Value::Float32(number) => self.write(Value::Float64(number.into()), out),
            // SQLite would make NULL of it.
            Value::Float64(number) if number.is_nan() => text("NaN"),
            Value::Decimal { .. } if is_numeric => write_number(&value.to_string(), out),
            Value::Text(digits) if is_numeric && self.logical_type == LogicalType::BigDecimal => {
                write_number(digits, out)
            }
            // SQLite's date functions want the zone's minutes.
            Value::TimestampUtc(_) => text(&value.to_string().replacen("+00", "+00:00", 1)),
            _ => match Cell::of(value) {
                Some(cell) => cell.write(out),
                None => text(&value.to_string()),
            },
        }
    }

    /// The reverse of [`write`](Self::write).
    pub fn read(self, cell: Cell<'_>, into: &mut ColumnBuilder) -> Result<()> {
        Ok(match (self.logical_type.cell_type(), cell.value()) {
            (CellType::UInt64, Some(Value::Int(number))) => into.push(Value::UInt(number as u64)),
            (CellType::Float32, Some(Value::Float64(number))) => into.push(Value::Float32(number as f32)),
            (CellType::TimestampUtc, Some(Value::Text(text))) => into.push_text(&text.replacen("+00:00", "+00", 1)),
            (cell_type, Some(Value::Text(text))) if cell_type != CellType::Bytes => into.push_text(text),
            _ => return read(self.logical_type, cell, into),
        }?)
    }
}

/// SQLite's own reading of digits is not always the nearest float.
fn write_number(digits: &str, out: &mut Vec<u8>) {
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    match (whole.parse(), digits.parse::<f64>()) {
        (Ok(number), _) if fraction.bytes().all(|digit| digit == b'0') && !digits.ends_with('.') => {
            Cell::Integer(number)
        }
        (_, Ok(number)) if number.is_finite() => Cell::Real(number),
        _ => Cell::Text(digits.as_bytes()),
    }
    .write(out);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_is_declared_only_where_it_converts_nothing() {
        assert_eq!([true, false].map(|is_strict| declaration("any", is_strict)), ["any", ""]);
    }

    #[test]
    fn a_type_that_is_more_than_words_and_a_size_is_quoted() {
        for plain in ["", "INTEGER", "DOUBLE BLOB", "decimal(5, 2)"] {
            assert_eq!(declaration(plain, false), plain);
        }
        for odd in ["unsigned-int", "varchar](50", "int, b int", "a(1) CHECK (0)"] {
            assert_eq!(declaration(odd, false), format!("\"{odd}\""));
        }
    }
}
