//! Whether a target's column holds a value exactly, and as what.

mod moments;
mod numbers;

use sqlflow_batch::{CellType, Value};
use sqlflow_control::spec::{Retype, Unfit};

use crate::sandbox::model::{Column, Domain, LogicalType, Oddity};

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
            (Value::Null, _) if self.target.nullable => Ok(value),
            (Value::Null, _) => Err(Misfit::Null),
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

    /// Whether the value is not of its column's type, and the target takes such values too.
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
}

/// Whether it reads well without an exponent.
fn is_short(number: f64) -> bool {
    number == 0.0 || (1e-7..1e21).contains(&number.abs())
}
