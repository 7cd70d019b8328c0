//! Dates and times as text. Databases reach years in the millions, far past what date libraries accept.

use std::fmt::{self, Display, Formatter};

pub const MICROS_PER_DAY: i64 = 86_400_000_000;

// Years are counted from March here, which puts the leap day last.
const DAYS_PER_400_YEARS: i64 = 146_097;
const MARCH_OF_YEAR_0_TO_1970: i64 = 719_468;

fn days_before_year(year: i64) -> i64 {
    year * 365 + year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400)
}

fn days_before_month(months_since_march: i64) -> i64 {
    (months_since_march * 153 + 2) / 5
}

fn to_days(year: i64, month: i64, day: i64) -> i64 {
    let year = if month < 3 { year - 1 } else { year };
    days_before_year(year) + days_before_month((month + 9) % 12) + day - 1 - MARCH_OF_YEAR_0_TO_1970
}

/// None for a day that does not exist, such as MySQL's 2021-06-00, or that is before the year 1.
#[inline]
pub fn days_since_1970(year: i64, month: i64, day: i64) -> Option<i64> {
    let days = to_days(year, month, day);
    let is_plain = (1..=12).contains(&month) && (1..=28).contains(&day);
    (year > 0 && (is_plain || calendar_date(days) == (year, month, day))).then_some(days)
}

/// The year, the month and the day.
pub fn calendar_date(days: i64) -> (i64, i64, i64) {
    let days = days + MARCH_OF_YEAR_0_TO_1970;
    let mut year = (days * 400).div_euclid(DAYS_PER_400_YEARS) + 1;
    while days_before_year(year) > days {
        year -= 1;
    }
    let day_of_year = days - days_before_year(year);
    let months_since_march = (day_of_year * 5 + 2) / 153;
    let month = (months_since_march + 2) % 12 + 1;
    (year + i64::from(month < 3), month, day_of_year - days_before_month(months_since_march) + 1)
}

/// The canonical text of a date or a timestamp, also of one that is out of a [`Value`](crate::Value)'s range.
pub struct TimestampText {
    pub days_since_1970: i64,
    /// None for a date.
    pub micros_of_day: Option<i64>,
    pub utc: bool,
}

impl Display for TimestampText {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (year, month, day) = calendar_date(self.days_since_1970);
        let (year, era) = if year > 0 { (year, "") } else { (1 - year, " BC") };
        write!(f, "{year:04}-{month:02}-{day:02}")?;
        if let Some(micros) = self.micros_of_day {
            f.write_str(" ")?;
            write_time(micros, f)?;
        }
        write!(f, "{}{era}", if self.utc { "+00" } else { "" })
    }
}

pub(crate) fn write_time(micros: i64, f: &mut Formatter<'_>) -> fmt::Result {
    let seconds = micros / 1_000_000;
    write!(f, "{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
    match micros % 1_000_000 {
        0 => Ok(()),
        fraction => write!(f, ".{fraction:06}"),
    }
}

fn number(digits: &[u8]) -> Option<i64> {
    if !(1..=9).contains(&digits.len()) {
        return None;
    }
    digits.iter().try_fold(0, |sum, digit| digit.is_ascii_digit().then(|| sum * 10 + i64::from(digit - b'0')))
}

fn without_era(text: &str) -> (&str, bool) {
    text.strip_suffix(" BC").map_or((text, false), |rest| (rest, true))
}

fn parse_day(text: &str, before_christ: bool) -> Option<i64> {
    let [year @ .., b'-', m1, m2, b'-', d1, d2] = text.as_bytes() else { return None };
    let year = number(year).filter(|year| *year > 0)?;
    let date = (if before_christ { 1 - year } else { year }, number(&[*m1, *m2])?, number(&[*d1, *d2])?);
    let days = to_days(date.0, date.1, date.2);
    // A day that does not exist, such as MySQL's 2021-06-00, must stay text rather than become its neighbour.
    (calendar_date(days) == date).then_some(days)
}

pub(crate) fn parse_date(text: &str) -> Option<i32> {
    let (text, before_christ) = without_era(text);
    parse_day(text, before_christ)?.try_into().ok()
}

pub(crate) fn parse_time(text: &str) -> Option<i64> {
    let [h1, h2, b':', m1, m2, b':', s1, s2, fraction @ ..] = text.as_bytes() else { return None };
    let micros = match fraction {
        [] => 0,
        [b'.', digits @ ..] if digits.len() <= 6 => number(digits)? * 10_i64.pow(6 - digits.len() as u32),
        _ => return None,
    };
    let (hours, minutes, seconds) = (number(&[*h1, *h2])?, number(&[*m1, *m2])?, number(&[*s1, *s2])?);
    (hours < 24 && minutes < 60 && seconds < 60).then(|| ((hours * 60 + minutes) * 60 + seconds) * 1_000_000 + micros)
}

pub(crate) fn parse_timestamp(text: &str, zone: &str) -> Option<i64> {
    let (text, before_christ) = without_era(text);
    let (date, time) = text.strip_suffix(zone)?.split_once(' ')?;
    let midnight = i128::from(parse_day(date, before_christ)?) * i128::from(MICROS_PER_DAY);
    (midnight + i128::from(parse_time(time)?)).try_into().ok()
}
