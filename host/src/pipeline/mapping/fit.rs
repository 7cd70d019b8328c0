//! Whether a target's column holds a value exactly, and as what.

use sqlflow_batch::{CellType, MICROS_PER_DAY, Value};
use sqlflow_control::spec::{Retype, Unfit};

use super::number::Number;
use crate::sandbox::model::{Column, Digits, Domain, LogicalType, Oddity};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Misfit {
    Null,
    Odd(Oddity),
    TooLong,
    OutOfRange,
    /// After the point, or in a float.
    TooManyDigits,
}

/// A source's column with the target's that takes its values.
pub struct Pair {
    pub source: Column,
    pub target: Column,
    pub from: Domain,
    pub to: Domain,
    /// The very same type of one dialect.
    pub is_same_type: bool,
    pub retype: Option<Retype>,
    pub rule: Option<Unfit>,
    /// Rows are found by it, so it takes no `rule`.
    pub is_key: bool,
    pub integers: Option<(i128, i128)>,
}

type Fit<'a> = Result<Value<'a>, Misfit>;

const OTHER_TYPE: Misfit = Misfit::Odd(Oddity::AnyType);

impl Pair {
    pub fn new(
        source: &Column,
        target: &Column,
        is_same_type: bool,
        retype: Option<Retype>,
        rule: Option<Unfit>,
        is_key: bool,
    ) -> Pair {
        let (from, to, integers) = (source.domain(), target.domain(), target.integer_range());
        Pair { source: source.clone(), target: target.clone(), from, to, is_same_type, retype, rule, is_key, integers }
    }

    /// The value as the target gets it, by the rule if need be. `scratch` holds any text that is made for it.
    #[inline]
    pub fn map<'a>(&'a self, value: Value<'a>, scratch: &'a mut [String; 2]) -> Fit<'a> {
        let [first, second] = scratch;
        let misfit = match self.fit(value, false, first) {
            Ok(fitting) => return Ok(fitting),
            Err(misfit) => misfit,
        };
        match &self.rule {
            None => Err(misfit),
            Some(Unfit::Null) => self.fit(Value::Null, false, second),
            Some(Unfit::Trim) => self.fit(value, true, second),
            Some(Unfit::Constant(text)) => self.constant(text, second),
        }
        .map_err(|_| misfit)
    }

    pub fn constant<'a>(&self, text: &'a str, scratch: &'a mut String) -> Fit<'a> {
        match self.target.logical_type.cell_type() {
            CellType::Bytes => self.fit(Value::Bytes(text.as_bytes()), false, scratch),
            cell_type => self.fit(Value::parse(cell_type, text), false, scratch),
        }
    }

    #[inline]
    pub fn fit<'a>(&self, value: Value<'a>, trims: bool, scratch: &'a mut String) -> Fit<'a> {
        let (from, to) = (self.source.logical_type, self.target.logical_type);
        match (value, to) {
            (Value::Null, _) => {
                if self.target.nullable {
                    Ok(value)
                } else {
                    Err(Misfit::Null)
                }
            }
            _ if self.is_same_type => Ok(value),
            (_, LogicalType::Bytes) if self.retype.is_some() && !matches!(value, Value::Bytes(_)) => {
                *scratch = value.to_string();
                self.bytes(scratch.as_bytes(), trims)
            }
            _ if self.retype.is_none() && self.keeps_stray(value) => Ok(value),
            (Value::Text(text), LogicalType::Json)
                if from != to && serde_json::from_str::<serde::de::IgnoredAny>(text).is_err() =>
            {
                Err(OTHER_TYPE)
            }
            (Value::Text(text), LogicalType::Text | LogicalType::Json | LogicalType::Interval | LogicalType::Other) => {
                self.text(text, trims, scratch)
            }
            (_, LogicalType::Text | LogicalType::Interval | LogicalType::Other) => {
                // Without being asked, only a column's own values become text: 5 and '5' may both be in one.
                if self.retype.is_none() && (!from.cell_type().holds(value) || matches!(value, Value::Bytes(_))) {
                    return Err(OTHER_TYPE);
                }
                *scratch = match value {
                    Value::Float32(number) if is_short(number.into()) => number.to_string(),
                    Value::Float64(number) if is_short(number) => number.to_string(),
                    _ => value.to_string(),
                };
                self.within_length(scratch, trims)
            }
            (Value::Bytes(bytes), LogicalType::Bytes) => self.bytes(bytes, trims),
            (Value::Uuid(_), LogicalType::Uuid) => Ok(value),
            (Value::Text(text), LogicalType::Uuid) => {
                Some(Value::parse(CellType::Uuid, text)).filter(|it| *it != value).ok_or(OTHER_TYPE)
            }
            (_, LogicalType::Bytes | LogicalType::Uuid | LogicalType::Json) => Err(OTHER_TYPE),
            (_, LogicalType::Date | LogicalType::Time | LogicalType::Timestamp | LogicalType::TimestampUtc) => {
                self.moment(value, trims)
            }
            _ => self.number(value, trims, scratch),
        }
    }

    fn holds(&self, oddity: Oddity) -> Result<(), Misfit> {
        if self.to.oddities.contains(&oddity) { Ok(()) } else { Err(Misfit::Odd(oddity)) }
    }

    #[inline]
    fn keeps_stray(&self, value: Value<'_>) -> bool {
        self.source.logical_type == self.target.logical_type
            && self.holds(Oddity::AnyType).is_ok()
            && !self.target.logical_type.cell_type().holds(value)
    }

    #[inline]
    fn text<'a>(&self, text: &'a str, trims: bool, scratch: &'a mut String) -> Fit<'a> {
        match if text.as_bytes().contains(&0) { self.holds(Oddity::Nul) } else { Ok(()) } {
            Ok(()) => self.within_length(text, trims),
            Err(_) if trims => {
                *scratch = text.replace('\0', "");
                self.within_length(scratch, trims)
            }
            Err(misfit) => Err(misfit),
        }
    }

    #[inline]
    fn within_length<'a>(&self, text: &'a str, trims: bool) -> Fit<'a> {
        let limit = self.to.max_length.map(|limit| limit as usize).filter(|limit| text.len() > *limit);
        match limit.and_then(|limit| text.char_indices().nth(limit)) {
            None => Ok(Value::Text(text)),
            Some((end, _)) if trims => Ok(Value::Text(&text[..end])),
            Some(_) => Err(Misfit::TooLong),
        }
    }

    fn bytes<'a>(&self, bytes: &'a [u8], trims: bool) -> Fit<'a> {
        let kept = bytes.len().min(self.to.max_length.map_or(usize::MAX, |limit| limit as usize));
        if trims || kept == bytes.len() { Ok(Value::Bytes(&bytes[..kept])) } else { Err(Misfit::TooLong) }
    }

    #[inline]
    fn moment<'a>(&self, value: Value<'a>, trims: bool) -> Fit<'a> {
        let to = self.target.logical_type;
        let micros = match (value, to) {
            (Value::Text(text), _) if let Some(moment) = spelled_moment(text) => return self.moment(moment, trims),
            (Value::Text(text), _) => {
                let oddity = odd_moment(text).filter(|it| self.from.oddities.contains(it)).ok_or(OTHER_TYPE)?;
                return self.holds(oddity).map(|()| value);
            }
            (Value::Time(micros), LogicalType::Time) => micros,
            (Value::Time(_), _) | (_, LogicalType::Time) => return Err(OTHER_TYPE),
            (Value::Date(days), LogicalType::Date) => return self.in_range(days.into()).map(|_| value),
            (Value::Date(days), _) => i64::from(days).checked_mul(MICROS_PER_DAY).ok_or(Misfit::OutOfRange)?,
            (Value::Timestamp(micros) | Value::TimestampUtc(micros), _) => micros,
            _ => return Err(OTHER_TYPE),
        };
        let step = match to {
            LogicalType::Date => MICROS_PER_DAY,
            _ => 10_i64.pow(6_u32.saturating_sub(self.to.fraction_digits.map_or(6, u32::from))),
        };
        let excess = micros.rem_euclid(step);
        let micros = if excess == 0 || trims { micros - excess } else { return Err(Misfit::TooManyDigits) };
        match to {
            LogicalType::Date => self.in_range(micros / step).map(|days| Value::Date(days as i32)),
            LogicalType::Time => Ok(Value::Time(micros)),
            LogicalType::Timestamp => self.in_range(micros).map(Value::Timestamp),
            _ => self.in_range(micros).map(Value::TimestampUtc),
        }
    }

    fn in_range(&self, number: i64) -> Result<i64, Misfit> {
        if self.to.range.is_none_or(|(least, most)| (least..=most).contains(&number)) {
            Ok(number)
        } else {
            Err(Misfit::OutOfRange)
        }
    }

    #[inline]
    fn number<'a>(&self, value: Value<'a>, trims: bool, scratch: &'a mut String) -> Fit<'a> {
        let to = self.target.logical_type;
        let float = match value {
            Value::Int(number) if self.integers.is_some() => return self.integer(number.into()),
            Value::UInt(number) if self.integers.is_some() => return self.integer(number.into()),
            Value::Decimal { units, scale } if matches!(to, LogicalType::Decimal(it) if it.scale == scale) => {
                return decimal(units, to);
            }
            Value::Float32(number) => Some(number.into()),
            Value::Float64(number) => Some(number),
            Value::Text(text @ ("NaN" | "Infinity" | "-Infinity"))
                if self.from.oddities.contains(&Oddity::NotANumber) =>
            {
                text.parse().ok()
            }
            _ => None,
        };
        if float.is_some_and(|number: f64| !number.is_finite()) {
            self.holds(Oddity::NotANumber)?;
            if !matches!(to, LogicalType::Float32 | LogicalType::Float64) {
                *scratch = value.to_string();
                return Ok(Value::Text(scratch));
            }
        }
        match (float, to) {
            (Some(number), LogicalType::Float64) => return Ok(Value::Float64(number)),
            (Some(number), LogicalType::Float32) if !number.is_finite() || f64::from(number as f32) == number => {
                return Ok(Value::Float32(number as f32));
            }
            _ => {}
        }
        let number = Number::of(value).ok_or(OTHER_TYPE)?;
        let scale = match to {
            LogicalType::Float32 | LogicalType::Float64 => {
                let float = match Value::parse(to.cell_type(), &number.to_string()) {
                    Value::Float32(narrow) => Value::Float32(narrow),
                    Value::Float64(wide) => Value::Float64(wide),
                    _ => return Err(OTHER_TYPE),
                };
                let nearest = Number::of(float).ok_or(Misfit::OutOfRange)?;
                return if trims || nearest == number { Ok(float) } else { Err(Misfit::TooManyDigits) };
            }
            LogicalType::Decimal(digits) => digits.scale.into(),
            LogicalType::BigDecimal => self.to.fraction_digits.map_or(usize::MAX, usize::from),
            _ => 0,
        };
        let is_exact = number.fraction.len() <= scale;
        let number = if is_exact || trims { number.rounded(scale) } else { return Err(Misfit::TooManyDigits) };
        match (to, value) {
            (LogicalType::BigDecimal, _)
                if self.to.whole_digits.is_some_and(|limit| number.whole.len() > limit.into()) =>
            {
                Err(Misfit::OutOfRange)
            }
            // With its zeros at the end, which are part of the value where there is no scale.
            (LogicalType::BigDecimal, Value::Text(_)) if self.to.fraction_digits.is_none() => Ok(value),
            (LogicalType::BigDecimal, _) => {
                *scratch = number.to_string();
                Ok(Value::Text(scratch))
            }
            (LogicalType::Decimal(_), _) => decimal(number.units(scale).ok_or(Misfit::OutOfRange)?, to),
            _ => self.integer(number.units(0).ok_or(Misfit::OutOfRange)?),
        }
    }

    #[inline]
    fn integer(&self, number: i128) -> Fit<'static> {
        match self.target.logical_type {
            _ if !self.integers.is_some_and(|(least, most)| (least..=most).contains(&number)) => {
                Err(Misfit::OutOfRange)
            }
            LogicalType::Boolean => Ok(Value::Boolean(number == 1)),
            LogicalType::Uint64 => Ok(Value::UInt(number as u64)),
            _ => Ok(Value::Int(number as i64)),
        }
    }
}

/// Without an exponent.
fn is_short(number: f64) -> bool {
    number == 0.0 || (1e-7..1e21).contains(&number.abs())
}

fn decimal(units: i128, to: LogicalType) -> Fit<'static> {
    match to {
        LogicalType::Decimal(Digits { precision, scale })
            if units.unsigned_abs() < 10_u128.saturating_pow(precision.into()) =>
        {
            Ok(Value::Decimal { units, scale })
        }
        _ => Err(Misfit::OutOfRange),
    }
}

fn odd_moment(text: &str) -> Option<Oddity> {
    match text.as_bytes() {
        b"infinity" | b"-infinity" => Some(Oddity::InfiniteDate),
        [b'2', b'4', b':', rest @ ..] if rest.iter().all(|letter| b"0:.".contains(letter)) => Some(Oddity::EndOfDay),
        [_, _, _, _, b'-', _, _, b'-', ..] => Some(Oddity::ZeroDate),
        _ => text.split_once(':').filter(|(hours, _)| hours.parse::<i32>().is_ok()).map(|_| Oddity::Duration),
    }
}

/// ISO 8601 as programs write it into a column that takes any text: with a `T`, in UTC, or without its seconds.
fn spelled_moment(text: &str) -> Option<Value<'static>> {
    let plain =
        ["Z", "+00:00", "+00"].iter().find_map(|zone| text.strip_suffix(zone)).unwrap_or(text).replacen('T', " ", 1);
    let mut spellings = [plain.clone(), plain + ":00"].into_iter();
    spellings.find_map(|text| {
        [CellType::Timestamp, CellType::Date, CellType::Time].into_iter().find_map(|cell_type| {
            match Value::parse(cell_type, &text) {
                Value::Timestamp(micros) => Some(Value::Timestamp(micros)),
                Value::Date(days) => Some(Value::Date(days)),
                Value::Time(micros) => Some(Value::Time(micros)),
                _ => None,
            }
        })
    })
}
