//! Values as the text of a `LOAD DATA` file or of an `INSERT`.

use std::io::Write;

use sqlflow_sdk::batch::{MICROS_PER_DAY, Value, calendar_date};

use crate::columns::CatalogColumn;
use crate::form::Form;
use crate::json_text;
use crate::sql::identifier;

/// A column to write to, and where its values come from.
#[derive(Clone)]
pub struct Field {
    /// Quoted.
    pub name: String,
    pub column: CatalogColumn,
    /// Of the text that is written: `utf8mb4`, `binary`, or the source's own for text that travels as bytes.
    charset: String,
}

impl Field {
    pub fn new(source: &CatalogColumn, column: CatalogColumn) -> Self {
        let charset = match &source.form {
            Some(Form::Bytes) if !source.charset.is_empty() => &source.charset,
            Some(Form::Bytes | Form::FixedBytes(_) | Form::Bits(_)) => "binary",
            _ => "utf8mb4",
        };
        Self { name: identifier(&column.name), charset: charset.to_owned(), column }
    }

    /// For values that are already in the column's own form.
    pub fn unconverted(column: CatalogColumn) -> Self {
        Self::new(&column.clone(), column)
    }

    /// A plain number of a staging table's own.
    pub fn number(name: &str) -> Self {
        Self::unconverted(CatalogColumn { name: name.into(), column_type: "bigint".into(), ..CatalogColumn::default() })
    }

    pub fn renamed(&self, name: String) -> Self {
        Self { name, ..self.clone() }
    }

    /// A file's bytes reach the column unconverted. This is what they are in, if they need converting.
    pub fn charset_to_convert(&self) -> Option<&str> {
        let is_direct = match (&*self.charset, &*self.column.charset) {
            ("utf8mb4", "") => !matches!(self.column.form, Some(Form::Json | Form::Uuid | Form::Inet4 | Form::Inet6)),
            ("utf8mb4", "utf8mb3" | "utf8" | "ascii") | ("binary", _) => true,
            (from, to) => from == to,
        };
        (!is_direct).then_some(&self.charset)
    }

    /// An `ENUM` holds the empty string in place of a value that it lacked. To write that takes a warning.
    #[inline(always)]
    pub fn warns_of(&self, value: Value<'_>) -> bool {
        matches!((value, &self.column.form), (Value::Text(""), Some(Form::Enum(labels))) if !labels.iter().any(String::is_empty))
    }

    #[inline(always)]
    pub fn write<const IS_SQL: bool>(&self, value: Value<'_>, out: &mut Vec<u8>) {
        let quote: &[u8] = if IS_SQL { b"'" } else { b"" };
        match (value, &self.column.form) {
            (Value::Null, _) => out.extend_from_slice(if IS_SQL { b"NULL" } else { br"\N" }),
            // A bare 0 in a file would be the year 2000.
            (Value::Int(0), Some(Form::Year)) => out.extend_from_slice(b"0000"),
            (Value::Int(number), _) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
            (Value::UInt(bits), Some(Form::Bits(_))) => {
                self.write_string::<IS_SQL>(&bits.to_be_bytes()[(bits.leading_zeros() as usize / 8).min(7)..], out);
            }
            (Value::UInt(number), _) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
            (Value::Boolean(flag), _) => out.push(b'0' + u8::from(flag)),
            // The server reads a double and then narrows it, which a float's own shortest digits may not survive.
            (Value::Float32(number), _) => _ = write!(out, "{:e}", f64::from(number)),
            (Value::Float64(number), _) => _ = write!(out, "{number:e}"),
            (Value::Decimal { units, scale }, _) => write_decimal(units, scale.into(), out),
            (Value::Text(text), Some(Form::Json)) if IS_SQL && let Some(sql) = json_text::exact_expression(text) => {
                out.extend_from_slice(sql.as_bytes());
            }
            (Value::Text(text), _) => self.write_string::<IS_SQL>(text.as_bytes(), out),
            (Value::Bytes(bytes), _) => self.write_string::<IS_SQL>(bytes, out),
            (Value::Uuid(_) | Value::Time(_), _) => self.write_string::<IS_SQL>(value.to_string().as_bytes(), out),
            (Value::Date(days), _) => {
                out.extend_from_slice(quote);
                write_date(days.into(), out);
                out.extend_from_slice(quote);
            }
            (Value::Timestamp(micros) | Value::TimestampUtc(micros), _) => {
                out.extend_from_slice(quote);
                write_date(micros.div_euclid(MICROS_PER_DAY), out);
                write_clock(micros.rem_euclid(MICROS_PER_DAY), out);
                out.extend_from_slice(quote);
            }
        }
    }

    #[inline]
    fn write_string<const IS_SQL: bool>(&self, mut bytes: &[u8], out: &mut Vec<u8>) {
        if IS_SQL {
            if self.charset != "utf8mb4" {
                _ = write!(out, "_{}", self.charset);
            }
            out.push(b'\'');
        }
        out.reserve(bytes.len());
        let special = if IS_SQL { [b'\\', b'\'', 0] } else { [b'\\', b'\t', b'\n'] };
        while let Some(place) = memchr::memchr3(special[0], special[1], special[2], bytes) {
            out.extend_from_slice(&bytes[..place]);
            out.extend_from_slice(&[b'\\', if bytes[place] == 0 { b'0' } else { bytes[place] }]);
            bytes = &bytes[place + 1..];
        }
        out.extend_from_slice(bytes);
        if IS_SQL {
            out.push(b'\'');
        }
    }
}

#[inline]
fn write_decimal(units: i128, scale: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = match u64::try_from(units.unsigned_abs()) {
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(units.unsigned_abs()),
    };
    let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale));
    out.extend((units < 0).then_some(b'-'));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    out.extend((scale > 0).then_some(b'.'));
    out.resize(out.len() + scale - fraction.len(), b'0');
    out.extend_from_slice(fraction);
}

#[inline(always)]
fn digits<const N: usize>(mut number: i64) -> [u8; N] {
    let mut digits = [0; N];
    for digit in digits.iter_mut().rev() {
        (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
    }
    digits
}

fn write_date(days: i64, out: &mut Vec<u8>) {
    let (year, month, day) = calendar_date(days);
    let [y1, y2, y3, y4, m1, m2, d1, d2] = digits((year * 100 + month) * 100 + day);
    out.extend_from_slice(&[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2]);
}

fn write_clock(micros: i64, out: &mut Vec<u8>) {
    let seconds = micros / 1_000_000;
    let [h1, h2, m1, m2, s1, s2] = digits((seconds / 3600 * 100 + seconds / 60 % 60) * 100 + seconds % 60);
    out.extend_from_slice(&[b' ', h1, h2, b':', m1, m2, b':', s1, s2]);
    if micros % 1_000_000 != 0 {
        out.push(b'.');
        out.extend_from_slice(&digits::<6>(micros));
    }
}
