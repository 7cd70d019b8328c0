use proptest::collection::vec;
use proptest::prelude::*;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use uuid::Uuid;

use super::writing::{damaged, deflated};
use super::*;
use crate::source::binlog::event::inflated;

const QUERY: u8 = 2;
const GTID: u8 = 33;
const PREVIOUS_GTIDS: u8 = 35;
const PAYLOAD: u8 = 40;
const COMPRESSED_QUERY: u8 = 165;
const SERVER: Uuid = Uuid::from_u128(7);

/// Here and below, the event's type comes first.
fn query(database: &str, sql: &str, is_compressed: bool) -> Vec<u8> {
    let (code, sql) = if is_compressed { (COMPRESSED_QUERY, deflated(sql.as_bytes())) } else { (QUERY, sql.into()) };
    let sql_mode = [1, 0, 0, 0x10, 0, 0, 0, 0, 0];
    [&[code][..], &[0; 8], &[database.len() as u8, 0, 0, 9, 0], &sql_mode, database.as_bytes(), &[0], &sql].concat()
}

fn gtid(number: u64) -> Vec<u8> {
    [&[GTID, 0][..], SERVER.as_bytes(), &number.to_le_bytes()].concat()
}

fn previous_gtids(ranges: &[(u32, u32)]) -> Vec<u8> {
    let ends = ranges.iter().flat_map(|&(first, last)| [first.into(), u64::from(last) + 1]);
    let numbers: Vec<_> = [ranges.len() as u64].into_iter().chain(ends).flat_map(u64::to_le_bytes).collect();
    [&[PREVIOUS_GTIDS][..], &1u64.to_le_bytes(), SERVER.as_bytes(), &numbers].concat()
}

fn payload(events: &[u8], is_compressed: bool) -> Vec<u8> {
    match is_compressed {
        true => [vec![PAYLOAD, 2, 1, 0, 0], compress_to_vec(events, CompressionLevel::Fastest)].concat(),
        false => [&[PAYLOAD, 0], events].concat(),
    }
}

fn with_headers(events: &[Vec<u8>]) -> Vec<u8> {
    events.iter().flat_map(|typed| encode_event(typed[0], &typed[1..])).collect()
}

fn parsed(typed: &[u8]) -> Event {
    event(typed[0], &typed[1..])
}

fn plain_event() -> impl Strategy<Value = Vec<u8>> {
    let other_code = prop::sample::select(&[18, 34, 42, 162, 163]);
    prop_oneof![
        (".{0,9}", ".{0,40}", any::<bool>()).prop_map(|(database, sql, is_compressed)| query(
            &database,
            &sql,
            is_compressed
        )),
        any::<u64>().prop_map(gtid),
        vec(any::<(u32, u32)>(), 0..4).prop_map(|ranges| previous_gtids(&ranges)),
        (other_code, vec(any::<u8>(), 0..60)).prop_map(|(code, body)| [vec![code], body].concat()),
    ]
}

fn any_payload() -> impl Strategy<Value = Vec<u8>> {
    (damaged(vec(plain_event(), 1..4).prop_map(|events| with_headers(&events))), any::<bool>())
        .prop_map(|(events, is_compressed)| payload(&events, is_compressed))
}

proptest! {
    #[test]
    fn a_query_reads_back(database in ".{0,9}", sql in ".{0,200}", is_compressed: bool) {
        let event = parsed(&query(&database, &sql, is_compressed));
        let read = event.query().unwrap().unwrap();
        prop_assert_eq!((&*read.database, &*read.sql, read.has_backslash_escapes), (&*database, &*sql, false));
    }

    #[test]
    fn gtids_read_back_as_their_text_does(ranges in vec(any::<(u32, u32)>(), 1..5), number: u64) {
        let text: String = ranges.iter().map(|(first, last)| format!(":{first}-{last}")).collect();
        let before = Gtids::before_file(&parsed(&previous_gtids(&ranges))).ok();
        prop_assert_eq!(before, Gtids::of_mysql(&format!("{SERVER}{text}")));

        let mut set = Gtids::default();
        set.add(Opening::of(&parsed(&gtid(number))).unwrap().unwrap().gtid.unwrap());
        prop_assert_eq!(Some(set), Gtids::of_mysql(&format!("{SERVER}:{number}")));
    }

    #[test]
    fn the_events_of_a_payload_read_back(events in vec(plain_event(), 1..5), is_compressed: bool) {
        let mut payload = Payload::open(parsed(&payload(&with_headers(&events), is_compressed))).unwrap();
        for written in events.iter().map(|typed| parsed(typed)) {
            let read = payload.next().unwrap().unwrap();
            prop_assert_eq!((read.kind, read.body), (written.kind, written.body));
        }
        prop_assert!(payload.next().unwrap().is_none());
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn no_damaged_event_panics(input in prop_oneof![damaged(plain_event()), any_payload(), damaged(any_payload())]) {
        events(&input);
    }
}

#[test]
fn the_highest_gtid_may_come_twice() {
    read_event(parsed(&gtid(u64::MAX))).unwrap();
}

#[test]
fn a_length_that_the_bytes_cannot_hold_is_refused_before_memory_is_taken() {
    let mut header = encode_event(QUERY, &[]);
    header[9..13].copy_from_slice(&(1u32 << 30).to_le_bytes());
    for is_compressed in [false, true] {
        let fault = read_event(parsed(&payload(&header, is_compressed))).unwrap_err();
        assert!(fault.message.contains("a log event of 1073741824 bytes"), "{fault:?}");
    }
    // The second would be 3 if it were cut to 32 bits.
    for length in [1u64 << 30, (1 << 32) + 3] {
        let claim = [&[0x85], &length.to_be_bytes()[3..], &deflated(b"abc")[5..]].concat();
        assert!(inflated(Cursor(&claim)).unwrap_err().message.contains(&format!("a log event of {length} bytes")));
    }
}

#[test]
fn what_compresses_best_is_still_read() {
    let zeros = vec![0; 8 << 20];
    assert!(inflated(Cursor(&deflated(&zeros))).unwrap() == zeros);
    let mut payload = Payload::open(parsed(&payload(&encode_event(QUERY, &zeros), true))).unwrap();
    assert!(payload.next().unwrap().unwrap().body == zeros);
}
