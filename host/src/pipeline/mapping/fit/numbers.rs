//! Fits integers, decimals, floats and booleans.

use sqlflow_batch::Value;

use super::{Fit, Misfit, OTHER_TYPE, Pair};
use crate::pipeline::mapping::number::Number;
use crate::sandbox::model::{Digits, LogicalType, Oddity};

impl Pair {
    #[inline]
    pub(super) fn number<'a>(&self, value: Value<'a>, trims: bool, scratch: &'a mut String) -> Fit<'a> {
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
