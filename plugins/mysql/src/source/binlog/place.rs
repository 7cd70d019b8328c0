//! A place in the log.

use std::fmt::{self, Display, Formatter};

use sqlflow_sdk::{Order, Result};

use crate::wire::malformed;

/// A byte of the log. Files go by their numbers, whose text may grow longer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub file: u32,
    pub offset: u64,
}

impl Place {
    /// After the four bytes that mark a file as a log.
    pub fn start_of(file: u32) -> Self {
        Self { file, offset: 4 }
    }

    pub fn named(file: &str, offset: &str) -> Result<Self> {
        let number = file.rsplit_once('.').and_then(|(_, number)| number.parse().ok());
        let (file, offset) = number.zip(offset.parse().ok()).ok_or_else(|| malformed(format!("`{file}:{offset}`")))?;
        Ok(Self { file, offset })
    }

    pub fn file_name(self, stem: &str) -> String {
        format!("{stem}.{:06}", self.file)
    }

    pub fn order(self) -> Order {
        Order { major: self.file.into(), minor: self.offset }
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "log file {:06}, offset {}", self.file, self.offset)
    }
}
