//! Sizes and rates as people type them.

use std::fmt;
use std::num::NonZeroU64;
use std::str::FromStr;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

/// Slower than this, a link's signs of life would wait too long for their turn.
const MIN_BYTES_PER_SECOND: u64 = 16_000;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SizeError {
    #[error("write a size as a number and a unit, such as 512MiB, 8 GB or 2g")]
    NotASize,
    #[error("write a rate with a unit that tells bits from bytes, such as 100Mbit/s or 12MB/s")]
    NotARate,
    #[error("the lowest rate is 128kbit/s")]
    TooSlow,
}

/// `GB` counts in thousands and `GiB` in 1,024s. So does a lone `g`, as it does for Docker and Java.
pub fn parse_size(text: &str) -> Result<u64, SizeError> {
    let text = text.trim();
    let suffix = if text.ends_with(|unit: char| "kmgt".contains(unit.to_ascii_lowercase())) { "iB" } else { "" };
    format!("{text}{suffix}").parse().map(|ByteSize(bytes)| bytes).map_err(|_| SizeError::NotASize)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rate {
    pub bytes_per_second: NonZeroU64,
}

schema_as_text!(Rate, "As in `50Mbit/s` or `12MB/s`.");

impl FromStr for Rate {
    type Err = SizeError;

    fn from_str(text: &str) -> Result<Rate, SizeError> {
        let text = text.trim().trim_end_matches("/s");
        let lowercase = text.to_ascii_lowercase();
        let in_bits = ["bit", "bits"].iter().find_map(|unit| lowercase.strip_suffix(unit)).or(text.strip_suffix("bps"));
        let bytes = match in_bits {
            Some(bits) => parse_size(&format!("{bits}B")).map(|bits| bits / 8),
            None if text.ends_with('B') => parse_size(text),
            None => Err(SizeError::NotARate),
        };
        let bytes = NonZeroU64::new(bytes.map_err(|_| SizeError::NotARate)?);
        let bytes_per_second = bytes.filter(|bytes| bytes.get() >= MIN_BYTES_PER_SECOND).ok_or(SizeError::TooSlow)?;
        Ok(Rate { bytes_per_second })
    }
}

impl TryFrom<String> for Rate {
    type Error = SizeError;

    fn try_from(text: String) -> Result<Rate, SizeError> {
        text.parse()
    }
}

impl From<Rate> for String {
    fn from(rate: Rate) -> String {
        format!("{} B/s", rate.bytes_per_second)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} Mbit/s", self.bytes_per_second.get() as f64 * 8.0 / 1e6)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_people_type_them() {
        for (text, bytes) in
            [("8GiB", 8 << 30), ("8 GB", 8_000_000_000), ("512m", 512 << 20), (" 1.5G", 3 << 29), ("7", 7)]
        {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        for text in ["", "lots", "-1g", "1,5g", "g"] {
            assert_eq!(parse_size(text), Err(SizeError::NotASize), "{text}");
        }
    }

    #[test]
    fn a_rate_says_whether_it_is_in_bits_or_bytes() {
        for text in ["100Mbit", "100 Mbit/s", "100mbps", "100 Mbps", "0.1Gbit/s", "12.5MB/s", "12500 kB"] {
            let rate: Rate = text.parse().unwrap();
            assert_eq!((rate.bytes_per_second.get(), String::from(rate).parse()), (12_500_000, Ok(rate)), "{text}");
        }
        for text in ["100", "100M", "100Mb/s", "100mb", "fast"] {
            assert_eq!(text.parse::<Rate>(), Err(SizeError::NotARate), "{text}");
        }
        assert_eq!("0MB".parse::<Rate>(), Err(SizeError::TooSlow));
    }
}
