//! Reads the fields of a packet or a log event.

use sqlflow_sdk::{Fault, Result};

use super::malformed;

#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(cut_short)
    }

    #[inline(always)]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N).map(|bytes| bytes.try_into().expect("that many were taken"))
    }

    #[inline(always)]
    pub fn byte(&mut self) -> Result<u8> {
        self.array().map(|[byte]| byte)
    }

    /// Little-endian, as nearly all numbers are.
    #[inline(always)]
    pub fn number(&mut self, bytes: usize) -> Result<u64> {
        Ok(self.take(bytes)?.iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
    }

    #[inline(always)]
    pub fn big_endian(&mut self, bytes: usize) -> Result<u64> {
        Ok(self.take(bytes)?.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
    }

    /// What the protocol calls a length-encoded integer.
    #[inline(always)]
    pub fn packed(&mut self) -> Result<u64> {
        match self.byte()? {
            0xfc => self.number(2),
            0xfd => self.number(3),
            0xfe => self.number(8),
            small => Ok(small.into()),
        }
    }

    #[inline(always)]
    pub fn packed_bytes(&mut self) -> Result<&'a [u8]> {
        let count = self.packed()?;
        self.take_many(count)
    }

    /// As many bytes as a number of `prefix_bytes` says.
    #[inline(always)]
    pub fn counted_bytes(&mut self, prefix_bytes: usize) -> Result<&'a [u8]> {
        let count = self.number(prefix_bytes)?;
        self.take_many(count)
    }

    #[inline(always)]
    pub fn take_many(&mut self, count: u64) -> Result<&'a [u8]> {
        self.take(count.try_into().unwrap_or(usize::MAX))
    }
}

#[cold]
fn cut_short() -> Fault {
    malformed("a message that is cut short")
}
