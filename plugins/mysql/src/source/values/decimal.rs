//! A stored `DECIMAL`: big-endian groups of nine digits, with a shorter one at each end. The first bit is set for a
//! positive number, and a negative one has all bits inverted.

use std::fmt::Write;
use std::iter::repeat_n;

use sqlflow_sdk::Result;

use crate::wire::{Cursor, malformed};

const GROUP_BYTES: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];
const POWERS_OF_TEN: [u32; 10] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000, 1_000_000_000];

/// How many digits each group has.
fn groups(precision: u8, scale: u8) -> impl Iterator<Item = u8> {
    let whole = precision.saturating_sub(scale);
    let full = repeat_n(9, usize::from(whole / 9 + scale / 9));
    [whole % 9].into_iter().chain(full).chain([scale % 9]).filter(|digits| *digits > 0)
}

pub fn stored_bytes(precision: u8, scale: u8) -> usize {
    groups(precision, scale).map(|digits| GROUP_BYTES[usize::from(digits)]).sum()
}

/// Calls `take` with each group's count of digits and its value. Returns whether the number is negative.
#[inline]
fn read(bytes: &[u8], precision: u8, scale: u8, mut take: impl FnMut(u8, u64)) -> Result<bool> {
    let (is_negative, mut stored) = (Cursor(bytes).byte()? < 0x80, Cursor(bytes));
    for (place, digits) in groups(precision, scale).enumerate() {
        let bits = 8 * GROUP_BYTES[usize::from(digits)];
        let sign_bit = u64::from(place == 0) << (bits - 1);
        let value = stored.big_endian(bits / 8)? ^ sign_bit ^ if is_negative { (1 << bits) - 1 } else { 0 };
        if value >= POWERS_OF_TEN[usize::from(digits)].into() {
            return Err(malformed("a damaged decimal"));
        }
        take(digits, value);
    }
    Ok(is_negative)
}

/// For up to 38 digits.
#[inline]
pub fn units(bytes: &[u8], precision: u8, scale: u8) -> Result<i128> {
    let mut units = 0;
    let add = |digits: u8, value| units = units * i128::from(POWERS_OF_TEN[usize::from(digits)]) + i128::from(value);
    Ok(if read(bytes, precision, scale, add)? { -units } else { units })
}

pub fn text(bytes: &[u8], precision: u8, scale: u8) -> Result<String> {
    let mut all = String::from("0");
    let add = |digits: u8, value| _ = write!(all, "{value:0width$}", width = digits.into());
    let sign = if read(bytes, precision, scale, add)? { "-" } else { "" };
    let (whole, fraction) = all.split_at(all.len() - usize::from(scale));
    Ok(format!("{sign}{}{}{fraction}", super::without_padding(whole), if scale > 0 { "." } else { "" }))
}
