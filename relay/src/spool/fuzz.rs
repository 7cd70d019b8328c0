//! The fuzz entry for segment files.

use std::path::Path;

use super::disk::Disk;
use super::fake_disk::FakeDisk;
use super::index::Cursor;
use super::{Point, Record, Room, Spool, SpoolError, SpoolReader, format};

const START: Point = Point { order: 0, token: Vec::new(), open: None };
const FIRST_SEGMENT: &str = "00000000000000000000.segment";

/// Takes `input` as a segment, and then as the labels of entries with good checksums, which chance would never make.
pub fn spool_segments(input: &[u8]) {
    recover(input);
    let (mut file, mut rest) = (format::preamble(format::VERSION), input);
    while let Some(label) = rest.split_off_first().and_then(|&bytes| rest.split_off(..usize::from(bytes))) {
        let payload = &label[..label.len() % 4];
        file.extend([&format::labelled_head(label, payload), payload].concat());
    }
    recover(&file);
}

/// Returns the records that opening keeps, after checking that the spool works on from there.
fn recover(file: &[u8]) -> Vec<Record> {
    let disk = FakeDisk::default();
    disk.create(Path::new(FIRST_SEGMENT)).unwrap().write(file, 0).unwrap();
    let open = || disk.open_spool(&START, Room::new(1 << 10, 0));
    let spool = match open() {
        Err(SpoolError::TooNew { .. }) => return Vec::new(),
        opened => opened.unwrap(),
    };
    let (kept, tail) = (contents(&spool), spool.tail());
    assert!(kept.last().is_none_or(|last| last.to == tail));
    assert!(kept.array_windows().all(|[earlier, later]| later.from.follows(&earlier.to)));
    for record in &kept {
        let next = spool.read_after(&record.from).unwrap().unwrap().try_next().unwrap();
        assert_eq!(next.map_or(tail.clone(), |next| next.from), record.from);
    }

    let added = Record { from: tail.clone(), to: tail.clone(), payload: file.to_vec().into() };
    match spool.append(&added) {
        Ok(()) => assert_eq!(contents(&open().unwrap()), [&kept[..], &[added]].concat()),
        Err(error) => assert!(matches!(error, SpoolError::Full(_)), "{error}"),
    }
    spool.release(&tail).unwrap();
    spool.restart_at(&START).unwrap();
    assert_eq!(contents(&open().unwrap()), []);
    kept
}

fn contents(spool: &Spool) -> Vec<Record> {
    let mut index = spool.index();
    let start = Cursor { sequence: index.segments[0].sequence, offset: index.segments[0].records_at };
    let mut reader = SpoolReader::new(spool.clone(), index.add_reader(start));
    drop(index);
    std::iter::from_fn(|| reader.try_next().unwrap()).collect()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::test_data::{any_point, damaged};

    fn records() -> impl Strategy<Value = Vec<Record>> {
        vec((any_point(), vec(any::<u8>(), 0..30)), 0..6).prop_map(|steps| {
            let mut tail = START;
            let record = |(to, payload): (Point, Vec<u8>)| Record {
                from: std::mem::replace(&mut tail, to.clone()),
                to,
                payload: payload.into(),
            };
            steps.into_iter().map(record).collect()
        })
    }

    fn segment_of(records: &[Record]) -> Vec<u8> {
        let disk = FakeDisk::default();
        let spool = disk.open_spool(&START, Room::UNLIMITED).unwrap();
        records.iter().for_each(|record| spool.append(record).unwrap());
        disk.map(Path::new(FIRST_SEGMENT), 0..spool.bytes()).unwrap().into()
    }

    fn labels() -> impl Strategy<Value = Vec<u8>> {
        let sequence = prop_oneof![Just(0), Just(u64::MAX), any::<u64>()];
        (sequence, records()).prop_map(|(sequence, records)| {
            let header = postcard::to_stdvec(&format::Header { lineage: "fake".into(), sequence, start: START });
            let labels = records.iter().map(|record| postcard::to_stdvec(&(&record.from, &record.to)));
            let counted = |label: Vec<u8>| [vec![label.len() as u8], label].concat();
            [header].into_iter().chain(labels).flat_map(|label| counted(label.unwrap())).collect()
        })
    }

    proptest! {
        #[test]
        fn records_read_back_and_damage_only_shortens_the_list(
            (records, broken) in records().prop_flat_map(|it| (Just(it.clone()), damaged(Just(segment_of(&it))))),
        ) {
            prop_assert_eq!(&recover(&segment_of(&records)), &records);
            prop_assert!(records.starts_with(&recover(&broken)));
        }

        #[test]
        fn any_labels_with_good_checksums_leave_a_spool_that_works(input in prop_oneof![labels(), damaged(labels())]) {
            spool_segments(&input);
        }
    }
}
