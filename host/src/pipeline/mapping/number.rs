//! Numbers of any size as their decimal digits, for comparing them across types.

use std::fmt;

use sqlflow_batch::Value;

/// No database holds a number with more digits.
const MAX_EXPONENT: u32 = 200_000;

#[derive(Debug, PartialEq)]
pub struct Number {
    is_negative: bool,
    /// With no zero in front, and none at the end of the fraction.
    pub whole: String,
    pub fraction: String,
}

impl Number {
    /// A float counts as the shortest decimal that reads back as it. None for what is no finite number.
    pub fn of(value: Value<'_>) -> Option<Number> {
        match value {
            Value::Boolean(flag) => Number::parse(if flag { "1" } else { "0" }),
            Value::Text(text) => Number::parse(text),
            Value::Int(_) | Value::UInt(_) | Value::Float32(_) | Value::Float64(_) | Value::Decimal { .. } => {
                Number::parse(&value.to_string())
            }
            _ => None,
        }
    }

    fn parse(text: &str) -> Option<Number> {
        let (is_negative, text) = text.strip_prefix('-').map_or((false, text), |rest| (true, rest));
        let (plain, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let exponent = exponent.parse::<i32>().ok().filter(|exponent| exponent.unsigned_abs() < MAX_EXPONENT)?;
        let (whole, fraction) = plain.split_once('.').unwrap_or((plain, ""));
        if whole.is_empty() || !whole.bytes().chain(fraction.bytes()).all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        let zeros = |count: i32| "0".repeat(count.max(0) as usize);
        let digits = format!("{}{whole}{fraction}{}", zeros(-exponent), zeros(exponent));
        let (whole, fraction) = digits.split_at(whole.len() + exponent.max(0) as usize);
        let (whole, fraction) = (whole.trim_start_matches('0').to_owned(), fraction.trim_end_matches('0').to_owned());
        Some(Number { is_negative: is_negative && !(whole.is_empty() && fraction.is_empty()), whole, fraction })
    }

    /// A half goes away from zero.
    pub fn rounded(self, scale: usize) -> Number {
        let Some(next) = self.fraction.as_bytes().get(scale) else { return self };
        let mut digits = format!("0{}{}", self.whole, &self.fraction[..scale]).into_bytes();
        for digit in digits.iter_mut().rev().take(if *next >= b'5' { usize::MAX } else { 0 }) {
            *digit = if *digit == b'9' { b'0' } else { *digit + 1 };
            if *digit != b'0' {
                break;
            }
        }
        let (sign, digits) = (if self.is_negative { "-" } else { "" }, String::from_utf8_lossy(&digits));
        Number::parse(&format!("{sign}{digits}e-{scale}")).unwrap_or(self)
    }

    /// In units of 10^-`scale`, if it is a whole number of those.
    pub fn units(&self, scale: usize) -> Option<i128> {
        let units: i128 = format!("0{}{:0<scale$}", self.whole, self.fraction)
            .parse()
            .ok()
            .filter(|_| self.fraction.len() <= scale)?;
        Some(if self.is_negative { -units } else { units })
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, point) = (if self.is_negative { "-" } else { "" }, if self.fraction.is_empty() { "" } else { "." });
        write!(f, "{sign}{:0>1}{point}{}", self.whole, self.fraction)
    }
}
