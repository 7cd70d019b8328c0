//! Dates and times. Those that no calendar or clock has, such as `2021-06-00` and `-838:59:59`, travel as text.

use sqlflow_sdk::Result;
use sqlflow_sdk::batch::{ColumnBuilder, MICROS_PER_DAY, Value, days_since_1970};

use super::push;
use crate::form::Form;
use crate::wire::{Cursor, malformed};

/// A time ends at 838:59:59.
const MAX_TIME_DAYS: u64 = 34;

#[derive(Clone, Copy, Default)]
pub struct Moment {
    is_negative: bool,
    year: u64,
    month: u64,
    day: u64,
    hours: u64,
    minutes: u64,
    seconds: u64,
    micros: u64,
}

impl Moment {
    /// Fields that are zero at the end are left out, here and in a time.
    #[inline]
    pub fn selected_date(bytes: &[u8]) -> Result<Self> {
        let whole = super::padded::<11>(bytes);
        let mut fields = Cursor(&whole);
        let (year, month, day) = (fields.number(2)?, fields.number(1)?, fields.number(1)?);
        Ok(Self { year, month, day, ..Self::selected_clock(fields)? })
    }

    pub fn selected_time(bytes: &[u8]) -> Result<Self> {
        let whole = super::padded::<12>(bytes);
        let mut fields = Cursor(&whole);
        let (is_negative, days, clock) = (fields.byte()? == 1, fields.number(4)?, Self::selected_clock(fields)?);
        if days > MAX_TIME_DAYS {
            return Err(malformed(format!("a time of {days} days")));
        }
        Ok(Self { is_negative, hours: days * 24 + clock.hours, ..clock })
    }

    #[inline]
    fn selected_clock(mut fields: Cursor<'_>) -> Result<Self> {
        let (hours, minutes, seconds) = (fields.number(1)?, fields.number(1)?, fields.number(1)?);
        Ok(Self { hours, minutes, seconds, micros: fields.number(4)?, ..Self::default() })
    }

    pub fn logged_date(bytes: &[u8]) -> Result<Self> {
        let bits = Cursor(bytes).number(3)?;
        Ok(Self { year: bits >> 9, month: bits >> 5 & 15, day: bits & 31, ..Self::default() })
    }

    pub fn logged_date_time(bytes: &[u8]) -> Result<Self> {
        let mut fields = Cursor(bytes);
        Ok(Self::packed_date_time(fields.big_endian(5)? & !(1 << 39), logged_micros(fields)?))
    }

    /// With its fraction it is one signed number, offset by half its range.
    pub fn logged_time(bytes: &[u8]) -> Result<Self> {
        let fraction_bits = 8 * (bytes.len() as u32 - 3);
        let signed = Cursor(bytes).big_endian(bytes.len())? as i64 - (1 << (23 + fraction_bits));
        let micros = signed.unsigned_abs() % (1 << fraction_bits) * 100_u64.pow(3 - fraction_bits / 8);
        Ok(Self::packed_time(signed < 0, signed.unsigned_abs() >> fraction_bits, micros))
    }

    pub fn packed_date_time(bits: u64, micros: u64) -> Self {
        let (months, clock) = (bits >> 22, Self::packed_time(false, bits % (1 << 17), micros));
        Self { year: months / 13, month: months % 13, day: bits >> 17 & 31, ..clock }
    }

    pub fn packed_time(is_negative: bool, bits: u64, micros: u64) -> Self {
        Self { is_negative, hours: bits >> 12, minutes: bits >> 6 & 63, seconds: bits & 63, micros, ..Self::default() }
    }

    #[inline]
    pub fn push(self, form: &Form, column: &mut ColumnBuilder) -> Result<()> {
        let days = || days_since_1970(self.year as i64, self.month as i64, self.day as i64);
        let clock = (((self.hours * 60 + self.minutes) * 60 + self.seconds) * 1_000_000 + self.micros) as i64;
        let value = match form {
            Form::Date => days().map(|days| Value::Date(days as i32)),
            Form::Time(_) => (!self.is_negative && clock < MICROS_PER_DAY).then_some(Value::Time(clock)),
            Form::DateTime(_) => days().map(|days| Value::Timestamp(days * MICROS_PER_DAY + clock)),
            _ => days().map(|days| Value::TimestampUtc(days * MICROS_PER_DAY + clock)),
        };
        match value {
            Some(value) => push(column, value),
            None => push(column, Value::Text(&self.text(form))),
        }
    }

    /// As `SELECT` prints it.
    #[cold]
    pub fn text(self, form: &Form) -> String {
        let Self { is_negative, year, month, day, hours, minutes, seconds, micros } = self;
        let date = format!("{year:04}-{month:02}-{day:02}");
        let (Form::Time(digits) | Form::DateTime(digits) | Form::Timestamp(digits)) = *form else { return date };
        let fraction = &format!(".{micros:06}")[..if digits == 0 { 0 } else { usize::from(digits) + 1 }];
        let clock = format!("{}{hours:02}:{minutes:02}:{seconds:02}{fraction}", if is_negative { "-" } else { "" });
        if matches!(form, Form::Time(_)) { clock } else { format!("{date} {clock}") }
    }
}

pub fn push_logged_timestamp(bytes: &[u8], digits: u8, column: &mut ColumnBuilder) -> Result<()> {
    let mut fields = Cursor(bytes);
    match fields.big_endian(4)? * 1_000_000 + logged_micros(fields)? {
        0 => Moment::default().push(&Form::Timestamp(digits), column),
        micros => push(column, Value::TimestampUtc(micros as i64)),
    }
}

/// A byte for each two digits.
fn logged_micros(mut fraction: Cursor<'_>) -> Result<u64> {
    let bytes = fraction.0.len();
    Ok(fraction.big_endian(bytes)? * 100_u64.pow(3 - bytes as u32))
}
