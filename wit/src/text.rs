//! Values to and from their canonical text.

use std::fmt::{self, Display, Formatter, LowerExp};

use crate::calendar::{self, MICROS_PER_DAY, TimestampText};
use crate::{CellType, Value};

impl<'a> Value<'a> {
    /// Reads canonical text. What the type cannot hold exactly stays [`Value::Text`], and so do bytes, which
    /// [`ColumnBuilder::push_text`](crate::ColumnBuilder::push_text) decodes. A float is rounded, even to infinity.
    pub fn parse(cell_type: CellType, text: &'a str) -> Self {
        let typed = match cell_type {
            CellType::Text | CellType::Bytes => None,
            CellType::Boolean => match text {
                "t" | "true" => Some(Self::Boolean(true)),
                "f" | "false" => Some(Self::Boolean(false)),
                _ => None,
            },
            CellType::Int16 => text.parse::<i16>().ok().map(|n| Self::Int(n.into())),
            CellType::Int32 => text.parse::<i32>().ok().map(|n| Self::Int(n.into())),
            CellType::Int64 => text.parse().ok().map(Self::Int),
            CellType::UInt64 => text.parse().ok().map(Self::UInt),
            CellType::Float32 => text.parse().ok().map(Self::Float32),
            CellType::Float64 => text.parse().ok().map(Self::Float64),
            CellType::Decimal { precision, scale } => {
                parse_decimal(text, precision, scale).map(|units| Self::Decimal { units, scale })
            }
            CellType::Date => calendar::parse_date(text).map(Self::Date),
            CellType::Time => calendar::parse_time(text).map(Self::Time),
            CellType::Timestamp => calendar::parse_timestamp(text, "").map(Self::Timestamp),
            CellType::TimestampUtc => calendar::parse_timestamp(text, "+00").map(Self::TimestampUtc),
            CellType::Uuid => uuid::Uuid::try_parse(text).ok().map(|id| Self::Uuid(id.into_bytes())),
        };
        typed.unwrap_or(Self::Text(text))
    }
}

fn parse_decimal(text: &str, precision: u8, scale: u8) -> Option<i128> {
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let padding = usize::from(scale).checked_sub(fraction.len())?;
    let significant = whole.trim_start_matches('0');
    if whole.is_empty() || significant.len() + usize::from(scale) > usize::from(precision.min(38)) {
        return None;
    }
    let mut digits = significant.bytes().chain(fraction.bytes()).chain(std::iter::repeat_n(b'0', padding));
    let units = digits.try_fold(0, |sum, digit| digit.is_ascii_digit().then(|| sum * 10 + i128::from(digit - b'0')));
    units.map(|units| sign * units)
}

impl Display for Value<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let timestamp = |micros: i64, utc| TimestampText {
            days_since_1970: micros.div_euclid(MICROS_PER_DAY),
            micros_of_day: Some(micros.rem_euclid(MICROS_PER_DAY)),
            utc,
        };
        match *self {
            Self::Null => f.write_str("NULL"),
            Self::Boolean(flag) => flag.fmt(f),
            Self::Int(n) => Display::fmt(&n, f),
            Self::UInt(n) => Display::fmt(&n, f),
            Self::Float32(n) => write_float(n, f),
            Self::Float64(n) => write_float(n, f),
            Self::Decimal { units, scale } => write_decimal(units, scale.into(), f),
            Self::Bytes(bytes) => {
                f.write_str("\\x")?;
                bytes.chunks(1 << 16).try_for_each(|chunk| f.write_str(&hex::encode(chunk)))
            }
            Self::Date(days) => TimestampText { days_since_1970: days.into(), micros_of_day: None, utc: false }.fmt(f),
            Self::Time(micros) => calendar::write_time(micros, f),
            Self::Timestamp(micros) => timestamp(micros, false).fmt(f),
            Self::TimestampUtc(micros) => timestamp(micros, true).fmt(f),
            Self::Uuid(bytes) => Display::fmt(&uuid::Uuid::from_bytes(bytes), f),
            Self::Text(text) => f.write_str(text),
        }
    }
}

fn write_float(number: impl Into<f64> + LowerExp + Copy, f: &mut Formatter<'_>) -> fmt::Result {
    match number.into() {
        f64::INFINITY => f.write_str("Infinity"),
        f64::NEG_INFINITY => f.write_str("-Infinity"),
        _ => write!(f, "{number:e}"),
    }
}

fn write_decimal(units: i128, scale: usize, f: &mut Formatter<'_>) -> fmt::Result {
    let digits = format!("{:0width$}", units.unsigned_abs(), width = scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    write!(f, "{}{whole}{}{fraction}", if units < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" })
}
