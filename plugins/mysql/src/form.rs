//! How the values of each of the server's types are read and written.

use serde::{Deserialize, Serialize};
use sqlflow_sdk::batch::MICROS_PER_DAY;
use sqlflow_sdk::{Digits, Domain, LogicalType, Oddity};

use crate::tokens::{Kind, tokens};

/// The first day of the year 1 and the last of 9999, counted from 1970.
const DAYS: (i64, i64) = (-719_162, 2_932_896);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Form {
    Integer {
        bytes: u8,
        is_unsigned: bool,
    },
    Year,
    Bits(u8),
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    /// These three have the digits of their fractions.
    Time(u8),
    DateTime(u8),
    Timestamp(u8),
    Utf8,
    Latin1,
    /// Also text in any other character set, some of which do not survive the way through Unicode and back.
    Bytes,
    /// The log leaves out the zeros that pad it.
    FixedBytes(u8),
    Enum(Vec<String>),
    Set(Vec<String>),
    /// MySQL's. In MariaDB it is a name for text.
    Json,
    Uuid,
    Inet4,
    Inet6,
}

impl Form {
    /// From a type as the information schema spells it. None for one that is not supported.
    pub fn of(column_type: &str, charset: &str) -> Option<Form> {
        let words = tokens(column_type);
        // MariaDB marks with a comment the compressed types, and the temporal ones that are stored in an old way.
        if column_type.ends_with("*/") {
            return None;
        }
        let number = |place: usize| words.get(place).and_then(|word| word.text.parse().ok()).unwrap_or(0);
        let integer = |bytes| Form::Integer { bytes, is_unsigned: words.iter().any(|word| word.is("unsigned")) };
        let labels = || words.iter().filter(|word| word.kind == Kind::Text).map(|word| word.text.to_string()).collect();
        Some(match &*words.first()?.text {
            "tinyint" => integer(1),
            "smallint" => integer(2),
            "mediumint" => integer(3),
            "int" => integer(4),
            "bigint" => integer(8),
            "year" if number(2) != 2 => Form::Year,
            "bit" => Form::Bits(number(2)),
            "float" => Form::Float,
            "double" => Form::Double,
            "decimal" => Form::Decimal { precision: number(2), scale: number(4) },
            "date" => Form::Date,
            "time" => Form::Time(number(2)),
            "datetime" => Form::DateTime(number(2)),
            "timestamp" => Form::Timestamp(number(2)),
            "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => match charset {
                "utf8" | "utf8mb3" | "utf8mb4" | "ascii" => Form::Utf8,
                "latin1" => Form::Latin1,
                _ => Form::Bytes,
            },
            "binary" => Form::FixedBytes(number(2)),
            "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" | "vector" | "geometry" | "point"
            | "linestring" | "polygon" | "multipoint" | "multilinestring" | "multipolygon" | "geometrycollection"
            | "geomcollection" => Form::Bytes,
            "enum" => Form::Enum(labels()),
            "set" => Form::Set(labels()),
            "json" => Form::Json,
            "uuid" => Form::Uuid,
            "inet4" => Form::Inet4,
            "inet6" => Form::Inet6,
            _ => return None,
        })
    }

    pub fn domain(&self) -> Domain {
        let ranged = |least, most, oddities: &[Oddity]| Domain { range: Some((least, most)), ..Domain::with(oddities) };
        let timed = |digits: u8, domain| Domain { fraction_digits: Some(digits.into()), ..domain };
        match *self {
            Form::Integer { bytes: bytes @ ..8, is_unsigned: true } => ranged(0, (1 << (8 * bytes)) - 1, &[]),
            Form::Integer { bytes: bytes @ ..8, .. } => ranged(-1 << (8 * bytes - 1), (1 << (8 * bytes - 1)) - 1, &[]),
            Form::Bits(bits @ ..64) => ranged(0, i64::MAX >> (63 - bits), &[]),
            Form::Year => ranged(0, 2155, &[]),
            Form::Decimal { precision, scale } => {
                Domain { whole_digits: Some((precision - scale).into()), ..timed(scale, Domain::with(&[])) }
            }
            Form::Date => ranged(DAYS.0, DAYS.1, &[Oddity::ZeroDate]),
            Form::Time(digits) => timed(digits, Domain::with(&[Oddity::EndOfDay, Oddity::Duration])),
            Form::DateTime(digits) => {
                timed(digits, ranged(DAYS.0 * MICROS_PER_DAY, (DAYS.1 + 1) * MICROS_PER_DAY - 1, &[Oddity::ZeroDate]))
            }
            Form::Timestamp(digits) => timed(digits, ranged(1_000_000, (1_000_000 << 31) - 1, &[Oddity::ZeroDate])),
            Form::Utf8 | Form::Latin1 => Domain::with(&[Oddity::Nul]),
            Form::Enum(ref labels) => {
                Domain { max_length: labels.iter().map(|it| it.chars().count() as u32).max(), ..Domain::with(&[]) }
            }
            _ => Domain::with(&[]),
        }
    }

    pub fn logical_type(&self) -> LogicalType {
        match *self {
            Form::Integer { bytes: 8, is_unsigned: true } | Form::Bits(_) => LogicalType::Uint64,
            Form::Integer { bytes, is_unsigned } => match bytes + u8::from(is_unsigned) {
                ..=2 => LogicalType::Int16,
                3..=4 => LogicalType::Int32,
                _ => LogicalType::Int64,
            },
            Form::Year => LogicalType::Int16,
            Form::Float => LogicalType::Float32,
            Form::Double => LogicalType::Float64,
            Form::Decimal { precision: precision @ ..=38, scale } => LogicalType::Decimal(Digits { precision, scale }),
            Form::Decimal { .. } => LogicalType::BigDecimal,
            Form::Date => LogicalType::Date,
            Form::Time(_) => LogicalType::Time,
            Form::DateTime(_) => LogicalType::Timestamp,
            Form::Timestamp(_) => LogicalType::TimestampUtc,
            Form::Utf8 | Form::Latin1 | Form::Enum(_) | Form::Set(_) => LogicalType::Text,
            Form::Bytes | Form::FixedBytes(_) => LogicalType::Bytes,
            Form::Json => LogicalType::Json,
            Form::Uuid => LogicalType::Uuid,
            Form::Inet4 | Form::Inet6 => LogicalType::Other,
        }
    }
}
