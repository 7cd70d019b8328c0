use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use serde_json::Value as Json;

use super::writing::damaged;
use super::*;

const JSON_FORM: [u8; 3] = [16, 0, 0];

fn logged(form: &Form, bytes: &[u8]) -> Result<String> {
    printed(form, |column| read_logged(form, bytes, column))
}

fn selected(form: &Form, bytes: &[u8]) -> Result<String> {
    printed(form, |column| read_selected(form, Some(bytes), column))
}

fn stored_decimal(is_negative: bool, whole: &str, fraction: &str) -> Vec<u8> {
    let mut bytes = Vec::<u8>::new();
    for group in whole.as_bytes().rchunks(9).rev().chain(fraction.as_bytes().chunks(9)) {
        let number: u32 = str::from_utf8(group).unwrap().parse().unwrap();
        bytes.extend(&number.to_be_bytes()[4 - group.len().div_ceil(2).min(4)..]);
    }
    bytes[0] ^= 0x80;
    bytes.into_iter().map(|byte| if is_negative { !byte } else { byte }).collect()
}

fn any_json() -> impl Strategy<Value = Json> {
    let scalar = prop_oneof![
        Just(Json::Null),
        any::<bool>().prop_map(Json::from),
        any::<i64>().prop_map(Json::from),
        (-1e30..1e30).prop_map(Json::from),
        "[\0-\u{ff}]{0,20}".prop_map(Json::from),
    ];
    scalar.prop_recursive(3, 20, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Json::from),
            btree_map(".{0,4}", inner, 0..4).prop_map(Json::from_iter)
        ]
    })
}

/// With its type in front. Containers are of the small kind.
fn binary_json(json: &Json) -> Vec<u8> {
    let (kind, keys, members): (_, Vec<_>, Vec<_>) = match json {
        Json::Null => return vec![4, 0, 0],
        Json::Bool(flag) => return vec![4, if *flag { 1 } else { 2 }, 0],
        Json::Number(number) if number.is_f64() => {
            return [&[11], &number.as_f64().unwrap().to_le_bytes()[..]].concat();
        }
        Json::Number(number) => return [&[9], &number.as_i64().unwrap().to_le_bytes()[..]].concat(),
        Json::String(text) => return [&[12, text.len() as u8], text.as_bytes()].concat(),
        Json::Array(members) => (2, Vec::new(), members.iter().collect()),
        Json::Object(members) => (0, members.keys().collect(), members.values().collect()),
    };
    let short = |number: usize| (number as u16).to_le_bytes();
    let (heap_at, mut entries, mut heap) = (4 + 4 * keys.len() + 3 * members.len(), Vec::new(), Vec::new());
    for key in keys {
        entries.extend([short(heap_at + heap.len()), short(key.len())].concat());
        heap.extend(key.as_bytes());
    }
    for member in members.iter().map(|member| binary_json(member)) {
        if member[0] == 4 {
            entries.extend(member);
        } else {
            entries.extend([&member[..1], &short(heap_at + heap.len())].concat());
            heap.extend(&member[1..]);
        }
    }
    [&[kind][..], &short(members.len()), &short(heap_at + heap.len()), &entries, &heap].concat()
}

proptest! {
    #[test]
    fn an_integer_reads_back(number: i64, bytes in prop::sample::select(&[1u8, 2, 3, 4, 8]), is_unsigned: bool) {
        let unused_bits = 64 - 8 * bytes;
        let text = if is_unsigned { (number as u64 >> unused_bits).to_string() } else { (number >> unused_bits).to_string() };
        let stored = &number.to_le_bytes()[usize::from(8 - bytes)..];
        prop_assert_eq!(logged(&Form::Integer { bytes, is_unsigned }, stored).unwrap(), text);
    }

    #[test]
    fn a_decimal_reads_back(is_negative: bool, whole in "[1-9][0-9]{0,34}", fraction in "[0-9]{0,30}") {
        let form = Form::Decimal { precision: (whole.len() + fraction.len()) as u8, scale: fraction.len() as u8 };
        let text = format!("{}{whole}.{fraction}", if is_negative { "-" } else { "" });
        let read = logged(&form, &stored_decimal(is_negative, &whole, &fraction)).unwrap();
        prop_assert_eq!(read, text.trim_end_matches('.'));
    }

    #[test]
    fn a_date_and_a_time_read_back_from_the_log_and_from_a_query(
        (year, month, day) in (0..10_000u64, 0..13u64, 0..32u64),
        (hours, minutes, seconds, tenths) in (0..24u64, 0..60u64, 0..60u64, 0..100_000u64),
        (is_negative, days) in (any::<bool>(), 0..34u64),
    ) {
        // A last digit of zero would be printed in one case and not in another.
        let micros = tenths * 10 + 1;
        let after_hours = format!(":{minutes:02}:{seconds:02}.{micros:06}");
        let clock = [&[hours as u8, minutes as u8, seconds as u8], &micros.to_le_bytes()[..4]].concat();
        let packed = |high: u64| (high << 12 | minutes << 6 | seconds) << 24 | micros;

        let text = format!("{year:04}-{month:02}-{day:02} {hours:02}{after_hours}");
        let bits = 1 << 63 | packed((year * 13 + month) << 10 | day << 5 | hours);
        let sent = [&year.to_le_bytes()[..2], &[month as u8, day as u8], &clock].concat();
        prop_assert_eq!(&logged(&Form::DateTime(6), &bits.to_be_bytes()).unwrap(), &text);
        prop_assert_eq!(&selected(&Form::DateTime(6), &sent).unwrap(), &text);

        let text = format!("{}{:02}{after_hours}", if is_negative { "-" } else { "" }, days * 24 + hours);
        let bits = (1 << 47) + packed(days * 24 + hours) as i64 * if is_negative { -1 } else { 1 };
        let sent = [&[is_negative.into()], &days.to_le_bytes()[..4], &clock].concat();
        prop_assert_eq!(&logged(&Form::Time(6), &bits.to_be_bytes()[2..]).unwrap(), &text);
        prop_assert_eq!(&selected(&Form::Time(6), &sent).unwrap(), &text);
    }

    #[test]
    fn json_reads_back(json in any_json()) {
        prop_assert_eq!(serde_json::from_str::<Json>(&logged(&Form::Json, &binary_json(&json)).unwrap()).unwrap(), json);
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(3000))]

    #[test]
    fn no_value_panics(input in prop_oneof![
        3 => vec(any::<u8>(), 0..40),
        1 => damaged(any_json().prop_map(|json| [&JSON_FORM[..], &binary_json(&json)].concat())),
    ]) {
        values(&input);
    }
}

#[test]
fn json_whose_members_share_their_bytes_is_refused() {
    // Each array has the next one twice, so the text would double with each.
    let doubling = [2, 0, 0, 0, 2, 10, 0, 2, 10, 0].repeat(100);
    assert_eq!(logged(&Form::Json, &[&[2], &doubling[..], &[0; 4]].concat()).unwrap_err().code, "protocol-error");

    let densest = Json::from(vec!["\0".repeat(127); 9]);
    assert_eq!(logged(&Form::Json, &binary_json(&densest)).unwrap().replace(' ', ""), densest.to_string());
}

#[test]
fn a_value_that_no_server_writes_is_refused() {
    let integer = Form::Integer { bytes: 8, is_unsigned: false };
    let outcomes = [
        logged(&Form::Decimal { precision: 38, scale: 0 }, &[0xff; 17]),
        logged(&Form::Decimal { precision: 2, scale: 0 }, &[0x80 + 100]),
        selected(&integer, &[]),
        selected(&integer, &[1; 9]),
        selected(&Form::Time(0), &[0xff; 12]),
    ];
    assert_eq!(outcomes.map(|outcome| outcome.unwrap_err().code), ["protocol-error"; 5]);
    // Cut to 32 bits, it would be the first label.
    assert!(logged(&Form::Enum(vec!["a".into()]), &[1, 0, 0, 0, 1]).is_err());
}
