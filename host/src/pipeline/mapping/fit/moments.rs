//! Fits dates, times and timestamps.

use sqlflow_batch::{CellType, MICROS_PER_DAY, Value};

use super::{Fit, Misfit, OTHER_TYPE, Pair};
use crate::sandbox::model::{LogicalType, Oddity};

impl Pair {
    #[inline]
    pub(super) fn moment<'a>(&self, value: Value<'a>, trims: bool) -> Fit<'a> {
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
