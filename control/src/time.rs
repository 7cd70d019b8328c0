//! A moment, written as in `2027-01-31T12:00:00.000Z`.

use std::fmt;
use std::ops::Add;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Timestamp {
    pub unix_millis: u64,
}

schema_as_text!(Timestamp, "In UTC, as in `2027-01-31T12:00:00.000Z`.");

impl Timestamp {
    pub fn now() -> Timestamp {
        SystemTime::now().into()
    }

    pub fn has_passed(self) -> bool {
        self <= Timestamp::now()
    }
}

impl Add<Duration> for Timestamp {
    type Output = Timestamp;

    fn add(self, later: Duration) -> Timestamp {
        Timestamp { unix_millis: self.unix_millis + later.as_millis() as u64 }
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Timestamp {
        Timestamp { unix_millis: time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64 }
    }
}

impl From<Timestamp> for SystemTime {
    fn from(moment: Timestamp) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(moment.unix_millis)
    }
}

impl TryFrom<String> for Timestamp {
    type Error = humantime::TimestampError;

    fn try_from(text: String) -> Result<Timestamp, Self::Error> {
        humantime::parse_rfc3339(&text).map(Timestamp::from)
    }
}

impl From<Timestamp> for String {
    fn from(moment: Timestamp) -> String {
        humantime::format_rfc3339_millis(moment.into()).to_string()
    }
}

/// To the second.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_seconds((*self).into()).fmt(f)
    }
}
