//! The parameters of the URL.

use std::time::Duration;

use bytesize::ByteSize;
use sqlflow_sdk::{Fault, Result};

const MIN_FILE_BYTES: u64 = 64 << 10;
/// The library counts a file's offsets in a `usize`, which wraps at 4 GiB in a guest. This leaves room for a last row group.
const MAX_FILE_BYTES: u64 = 2 << 30;
const MAX_FILE_AGE: Duration = Duration::from_secs(24 * 3600);

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Settings {
    /// The size at which a file is closed.
    file_size: String,
    /// For how long changes gather before their files appear.
    file_age: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self { file_size: "64MiB".into(), file_age: "30s".into() }
    }
}

impl Settings {
    pub fn file_bytes(&self) -> Result<u64> {
        match self.file_size.parse() {
            Ok(ByteSize(bytes @ MIN_FILE_BYTES..)) => Ok(bytes.min(MAX_FILE_BYTES)),
            _ => Err(Fault::bad_url("file_size is a size of at least 64KiB")),
        }
    }

    pub fn file_age(&self) -> Result<Duration> {
        let age = humantime::parse_duration(&self.file_age).ok().filter(|age| *age <= MAX_FILE_AGE);
        age.ok_or_else(|| Fault::bad_url("file_age is a time with its unit, of at most 24h"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_file_size_takes_a_file_past_32_bit_offsets() {
        let bytes = |size: &str| Settings { file_size: size.into(), ..Settings::default() }.file_bytes().ok();
        assert_eq!(["63KiB", "64KiB", "10GiB"].map(bytes), [None, Some(64 << 10), Some(2 << 30)]);
    }
}
