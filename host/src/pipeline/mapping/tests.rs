use sqlflow_batch::Value;
use sqlflow_control::spec::Unfit;

use super::fit::{Misfit, Pair};
use crate::sandbox::model::LogicalType::{self, *};
use crate::sandbox::model::{Column, Digits, Domain, Oddity};

const CENTS: LogicalType = Decimal(Digits { precision: 5, scale: 2 });

fn pair(from: LogicalType, to: LogicalType, domain: Domain, rule: Option<Unfit>) -> Pair {
    let column = |logical_type, domain| Column {
        name: "c".into(),
        logical_type,
        native_type: "t".into(),
        nullable: true,
        domain: Some(domain),
    };
    let odd = Domain::with(&[Oddity::NotANumber, Oddity::ZeroDate, Oddity::Duration, Oddity::Nul]);
    Pair::new(&column(from, odd), &column(to, domain), false, None, rule, false)
}

fn mapped(pair: &Pair, text: &str) -> Result<String, Misfit> {
    pair.map(Value::parse(pair.source.logical_type.cell_type(), text), &mut Default::default())
        .map(|value| value.to_string())
}

#[test]
fn a_value_is_kept_exactly_or_refused_and_every_refusal_was_flagged() {
    for (from, to, text, expected) in [
        (Int64, Int16, "32767", Ok("32767")),
        (Int64, Int16, "32768", Err(Misfit::OutOfRange)),
        (Int16, Boolean, "2", Err(Misfit::OutOfRange)),
        (Boolean, Int16, "true", Ok("1")),
        (Uint64, Int64, "9223372036854775808", Err(Misfit::OutOfRange)),
        (Int64, Float64, "9007199254740993", Err(Misfit::TooManyDigits)),
        (Float64, Float32, "0.5", Ok("5e-1")),
        (Float64, Float32, "0.123456789012", Err(Misfit::TooManyDigits)),
        (Float64, CENTS, "19.99", Ok("19.99")),
        (Float64, CENTS, "0.30000000000000004", Err(Misfit::TooManyDigits)),
        (Float64, Float64, "NaN", Err(Misfit::Odd(Oddity::NotANumber))),
        (Float64, Text, "1e-7", Ok("0.0000001")),
        (BigDecimal, CENTS, "-1.500", Ok("-1.50")),
        (BigDecimal, CENTS, "1000", Err(Misfit::OutOfRange)),
        (BigDecimal, BigDecimal, "1.500", Ok("1.500")),
        (Date, Timestamp, "2024-02-29", Ok("2024-02-29 00:00:00")),
        (Date, Date, "0000-00-00", Err(Misfit::Odd(Oddity::ZeroDate))),
        (Timestamp, Date, "2024-02-29 00:00:01", Err(Misfit::TooManyDigits)),
        (Time, Time, "-838:59:59", Err(Misfit::Odd(Oddity::Duration))),
        (Text, Text, "a\0b", Err(Misfit::Odd(Oddity::Nul))),
        (Text, Json, "{", Err(Misfit::Odd(Oddity::AnyType))),
        (Text, Int32, "12 apples", Err(Misfit::Odd(Oddity::AnyType))),
    ] {
        let pair = pair(from, to, Domain::with(&[]), None);
        assert_eq!(mapped(&pair, text), expected.map(str::to_owned), "{text} from {from:?} to {to:?}");
        assert!(expected.err().is_none_or(|misfit| pair.risks().contains(&misfit)), "{text} from {from:?} to {to:?}");
    }
}

#[test]
fn trimming_takes_only_what_does_not_fit() {
    let (short, seconds) =
        (Domain { max_length: Some(2), ..Domain::with(&[]) }, Domain { fraction_digits: Some(0), ..Domain::with(&[]) });
    for (from, to, domain, text, expected) in [
        (Text, Text, &short, "\0é\0üa", Ok("éü")),
        (BigDecimal, CENTS, &seconds, "-9.995", Ok("-10.00")),
        (BigDecimal, CENTS, &seconds, "-0.004", Ok("0.00")),
        (BigDecimal, CENTS, &seconds, "999.995", Err(Misfit::TooManyDigits)),
        (Timestamp, Timestamp, &seconds, "1969-12-31 23:59:59.9", Ok("1969-12-31 23:59:59")),
        (Date, Date, &seconds, "0000-00-00", Err(Misfit::Odd(Oddity::ZeroDate))),
    ] {
        assert_eq!(
            mapped(&pair(from, to, domain.clone(), Some(Unfit::Trim)), text),
            expected.map(str::to_owned),
            "{text}"
        );
    }
}
