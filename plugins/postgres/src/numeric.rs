//! The binary form of `numeric`: a count of digits, the weight of the first, a sign, a scale, and digits in base 10,000.

const POSITIVE: u16 = 0;
const NEGATIVE: u16 = 0x4000;
const NOT_A_NUMBER: u16 = 0xC000;

#[derive(Debug, PartialEq)]
pub enum Numeric {
    Units(i128),
    NotANumber,
}

/// Reads a value in units of 10^-`scale`. None if it is malformed or does not fit.
#[inline]
pub fn decode(bytes: &[u8], scale: u8) -> Option<Numeric> {
    let ([count, weight, sign, _, digits @ ..], []) = bytes.as_chunks::<2>() else { return None };
    let sign = match u16::from_be_bytes(*sign) {
        POSITIVE => 1_i64,
        NEGATIVE => -1,
        NOT_A_NUMBER => return Some(Numeric::NotANumber),
        _ => return None,
    };
    if usize::from(u16::from_be_bytes(*count)) != digits.len() {
        return None;
    }
    // How many decimal places of the result are still to come.
    let mut places = (i32::from(i16::from_be_bytes(*weight)) + 1) * 4 + i32::from(scale);
    if let Some(units) = short_units(digits, places) {
        return Some(Numeric::Units((sign * units).into()));
    }
    let mut units = 0_i128;
    for digit in digits {
        let taken = u32::try_from(places.min(4)).ok()?;
        let (digit, divisor) = (u16::from_be_bytes(*digit), 10_u16.pow(4 - taken));
        if digit % divisor != 0 {
            return None;
        }
        units = shift(units, taken)?.checked_add((digit / divisor).into())?;
        places -= taken as i32;
    }
    let units = if units == 0 { 0 } else { shift(units, places.try_into().ok()?)? };
    Some(Numeric::Units(i128::from(sign) * units))
}

/// The usual case, in 64 bits, since WebAssembly has no wider arithmetic. None for any other.
#[inline(always)]
fn short_units(digits: &[[u8; 2]], places: i32) -> Option<i64> {
    if digits.len() > 4 || places > 18 {
        return None;
    }
    let whole = digits.iter().fold(0, |sum, digit| sum * 10_000 + i64::from(u16::from_be_bytes(*digit)));
    let exactly = |divisor: i64| (whole % divisor == 0).then_some(whole / divisor);
    match places - 4 * digits.len() as i32 {
        -3 => exactly(1000),
        -2 => exactly(100),
        -1 => exactly(10),
        zeros => whole.checked_mul(10_i64.checked_pow(zeros.try_into().ok()?)?),
    }
}

fn shift(units: i128, places: u32) -> Option<i128> {
    units.checked_mul(10_i128.checked_pow(places)?)
}

/// Writes small values with a fixed count of digits, which is faster. The server drops the zeros at either end.
#[derive(Clone, Copy)]
pub struct ShortNumeric {
    scale: u8,
    /// Fills the last digit up to four places.
    factor: u64,
}

impl ShortNumeric {
    pub const BYTES: usize = 16;

    /// None unless all of these little-endian units fit.
    pub fn for_all(scale: u8, units: &[[u8; 16]]) -> Option<Self> {
        let factor = 10_u64.pow(u32::from(scale).next_multiple_of(4) - u32::from(scale));
        let bound = i128::from(10_u64.pow(16) / factor);
        units
            .iter()
            .all(|units| (1 - bound..bound).contains(&i128::from_le_bytes(*units)))
            .then_some(Self { scale, factor })
    }

    #[inline(always)]
    pub fn encode(self, units: [u8; 16]) -> [u8; Self::BYTES] {
        let units = i128::from_le_bytes(units) as i64;
        let all = units.unsigned_abs() * self.factor;
        let [high, low] = [all / 100_000_000, all % 100_000_000].map(|half| half as u32);
        let (weight, sign) = (3 - i16::from(self.scale.div_ceil(4)), if units < 0 { NEGATIVE } else { POSITIVE });
        let digits = [high / 10_000, high % 10_000, low / 10_000, low % 10_000].map(|digit| digit as u16);
        let mut bytes = [0; Self::BYTES];
        let words = [4, weight as u16, sign, self.scale.into(), digits[0], digits[1], digits[2], digits[3]];
        bytes.as_chunks_mut().0.iter_mut().zip(words).for_each(|(bytes, word)| *bytes = word.to_be_bytes());
        bytes
    }
}

pub fn encode(units: i128, scale: u8, out: &mut Vec<u8>) {
    let mut rest = units.unsigned_abs();
    let (mut digits, mut count) = ([0_u16; 11], 0);
    // The last digit holds what is left of the fraction after whole groups of four.
    let mut places = (u32::from(scale) + 3) % 4 + 1;
    while rest > 0 {
        let base = 10_u64.pow(places);
        let (quotient, digit) = match u64::try_from(rest) {
            Ok(small) => ((small / base).into(), small % base),
            Err(_) => (rest / u128::from(base), (rest % u128::from(base)) as u64),
        };
        digits[count] = digit as u16 * 10_u16.pow(4 - places);
        (rest, count, places) = (quotient, count + 1, 4);
    }
    let weight = count as i16 - 1 - i16::from(scale.div_ceil(4));
    let header = [count as u16, weight as u16, if units < 0 { NEGATIVE } else { POSITIVE }, scale.into()];
    for word in header.iter().chain(digits[..count].iter().rev()) {
        out.extend_from_slice(&word.to_be_bytes());
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn digits_are_grouped_from_the_decimal_point() {
        // -12345.60 is 1|2345.6000.
        let wire = [3_u16, 1, NEGATIVE, 2, 1, 2345, 6000].map(u16::to_be_bytes).concat();
        assert_eq!(decode(&wire, 2), Some(Numeric::Units(-1_234_560)));
        assert_eq!(decode(&wire, 0), None);
        let mut out = Vec::new();
        encode(-1_234_560, 2, &mut out);
        assert_eq!(out, wire);
    }

    proptest! {
        #[test]
        fn every_decimal_of_up_to_38_digits_round_trips(n: i128, digits in 0..=38_u32, scale in 0..=38_u8) {
            let units = n % 10_i128.pow(digits);
            let mut out = Vec::new();
            encode(units, scale, &mut out);
            prop_assert_eq!(decode(&out, scale), Some(Numeric::Units(units)));
            let short = ShortNumeric::for_all(scale, &[units.to_le_bytes()]);
            prop_assert!(short.is_some() || digits > 13);
            if let Some(short) = short {
                prop_assert_eq!(decode(&short.encode(units.to_le_bytes()), scale), Some(Numeric::Units(units)));
            }
        }
    }
}
