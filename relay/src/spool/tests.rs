use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt};

use tempfile::{TempDir, tempdir};

use super::*;
use crate::test_data::{at, drain, inside, noise, record};

/// A spool that starts at order 0 and puts each record in a segment of its own.
fn spool_of(records: &[Record]) -> (TempDir, Spool) {
    let dir = tempdir().unwrap();
    let spool = Spool::open(dir.path(), "shop", &at(0), Room::with_segments_of(100)).unwrap();
    records.iter().for_each(|record| spool.append(record).unwrap());
    (dir, spool)
}

fn chain(points: &[Point]) -> Vec<Record> {
    points.windows(2).map(|pair| record(pair[0].clone(), pair[1].clone())).collect()
}

fn read_all(spool: &Spool, point: &Point) -> Option<Vec<Record>> {
    spool.read_after(point).unwrap().as_mut().map(drain)
}

pub fn files(dir: &TempDir) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

pub fn flip_byte(path: &Path, offset: u64) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let mut byte = [0];
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[!byte[0]], offset).unwrap();
}

#[test]
fn format_1_keeps_its_bytes() {
    let golden = concat!(
        "53514c4653504f4c01000000d2a6c383", // preamble
        "dab7482a0a0000000000000000000000", // header: checksums and lengths
        "0473686f700001010100",             // lineage, sequence, start
        "e5aafd550b00000004000000a1f48b0a", // record: checksums and lengths
        "01010100ac02012c010701",           // from, to
        "726f7773",                         // payload
    );
    let written = Record { from: at(1), to: inside(300, 7, 1), payload: "rows".into() };
    let dir = tempdir().unwrap();
    Spool::open(dir.path(), "shop", &at(1), Room::UNLIMITED).unwrap().append(&written).unwrap();

    let path = dir.path().join("00000000000000000000.segment");
    assert_eq!(hex::encode(fs::read(&path).unwrap()), golden);
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(
        read_all(&Spool::open(dir.path(), "shop", &at(0), Room::UNLIMITED).unwrap(), &at(1)),
        Some(vec![written])
    );
}

#[test]
fn a_newer_format_is_refused_and_nothing_is_deleted() {
    let (dir, _) = spool_of(&chain(&[at(0), at(1), at(2)]));
    let before = files(&dir);
    fs::write(&before[1], format::preamble(2)).unwrap();
    assert!(matches!(
        Spool::open(dir.path(), "other", &at(0), Room::UNLIMITED),
        Err(SpoolError::TooNew { version: 2, .. })
    ));
    assert_eq!(files(&dir), before);
}

#[test]
fn another_lineage_starts_empty() {
    let (dir, _) = spool_of(&chain(&[at(0), at(1), at(2)]));
    let spool = Spool::open(dir.path(), "other", &at(1), Room::UNLIMITED).unwrap();
    assert_eq!((spool.tail(), read_all(&spool, &at(0))), (at(1), None));
    assert_eq!(files(&dir).len(), 1);
}

#[test]
fn damage_to_any_byte_drops_its_record_and_all_later_ones() {
    let records = [0, 1, 2].map(|order| Record { from: at(order), to: at(order + 1), payload: noise(50, 0) });
    let middle_segment_bytes = spool_of(&records).1.index().segments[1].bytes;
    for offset in 0..middle_segment_bytes {
        let (dir, _) = spool_of(&records);
        flip_byte(&files(&dir)[1], offset);
        let spool = Spool::open(dir.path(), "shop", &at(0), Room::UNLIMITED).unwrap();
        assert_eq!(read_all(&spool, &at(0)).unwrap(), records[..1], "byte {offset}");
    }
}

#[test]
fn a_reader_stops_at_damage_and_a_restart_mends_it() {
    let damages: [fn(&Path); 4] = [
        |path| flip_byte(path, 100),
        |path| fs::write(path, "").unwrap(),
        |path| fs::remove_file(path).unwrap(),
        |path| fs::remove_dir_all(path.parent().unwrap()).unwrap(),
    ];
    for damage in damages {
        let records = chain(&[at(0), at(1), at(2), at(3)]);
        let (dir, spool) = spool_of(&records);
        let mut reader = spool.read_after(&at(1)).unwrap().unwrap();
        damage(&files(&dir)[1]);
        for _ in 0..2 {
            assert!(matches!(reader.try_next(), Err(SpoolError::Corrupt { .. })));
        }
        spool.restart_at(&at(1)).unwrap();
        spool.append(&records[1]).unwrap();
        assert_eq!(read_all(&spool, &at(1)).unwrap(), records[1..2]);
    }
}

#[test]
fn a_failed_write_leaves_the_spool_usable_and_unchanged() {
    let records = chain(&[at(0), at(1), at(2)]);
    let dir = tempdir().unwrap();
    let spool = Spool::open(dir.path(), "shop", &at(0), Room::UNLIMITED).unwrap();
    spool.append(&records[0]).unwrap();
    let bytes = spool.bytes();

    // A read-only file fails both the write and the clean-up, so the remains of a partial write stay too.
    let read_only = File::open(&files(&dir)[0]).unwrap();
    let writable = std::mem::replace(&mut spool.writer().active_file, Box::new(read_only));
    writable.write(&noise(1000, 0), bytes).unwrap();
    assert!(matches!(spool.append(&records[1]), Err(SpoolError::Io { .. })));
    assert_eq!((spool.tail(), spool.bytes()), (at(1), bytes));

    spool.writer().active_file = writable;
    spool.append(&records[1]).unwrap();
    assert_eq!(read_all(&spool, &at(0)).unwrap(), records);
    assert_eq!(read_all(&Spool::open(dir.path(), "shop", &at(0), Room::UNLIMITED).unwrap(), &at(0)).unwrap(), records);
}

#[test]
fn an_oversized_record_is_refused() {
    let (_dir, spool) = spool_of(&[]);
    let huge = Record { from: at(0), to: at(1), payload: vec![0; MAX_PAYLOAD_BYTES + 1].into() };
    assert!(matches!(spool.append(&huge), Err(SpoolError::TooLarge { .. })));
}

#[test]
fn releasing_an_abandoned_run_keeps_the_runs_after_it() {
    let runs = [1, 2, 3].map(|run| chain(&[at(0), inside(0, run, 1), inside(0, run, 2)]));
    let (dir, spool) = spool_of(&runs.concat());
    spool.release(&at(0)).unwrap();
    assert_eq!(files(&dir).len(), 6);
    spool.release(&inside(0, 1, 2)).unwrap();
    assert_eq!(files(&dir).len(), 4);
    assert_eq!(read_all(&spool, &inside(0, 2, 1)).unwrap(), runs[1..].concat()[1..]);
    spool.release(&inside(0, 3, 1)).unwrap();
    assert_eq!(files(&dir).len(), 1);
}

#[test]
fn a_spool_that_is_full_of_an_abandoned_run_makes_room_for_the_next() {
    // The next run has only repeated a transaction, or has begun a part that the consumer holds back.
    for (from, to) in [(at(0), at(1)), (at(1), inside(1, 8, 1))] {
        let dir = tempdir().unwrap();
        let abandoned = [at(1)].into_iter().chain((1..20).map(|part| inside(1, 7, part))).collect::<Vec<_>>();
        let written = [chain(&abandoned), vec![record(from, to.clone())]].concat();
        let spool = Spool::open(dir.path(), "shop", &at(1), Room::with_segments_of(100)).unwrap();
        written.iter().for_each(|record| spool.append(record).unwrap());

        let spool = Spool::open(dir.path(), "shop", &at(1), Room::new(1000, 0)).unwrap();
        let next = record(to, at(2));
        assert!(matches!(spool.append(&next), Err(SpoolError::Full(Shortage::Quota))));
        spool.release(&at(1)).unwrap();
        spool.append(&next).unwrap();
        assert_eq!(read_all(&spool, &at(1)).unwrap()[0].from, at(1));
    }
}

#[test]
fn an_empty_segment_that_a_crash_left_behind_is_released() {
    let (dir, spool) = spool_of(&[]);
    spool.0.folder.create_segment(1, &at(0)).unwrap();
    Spool::open(dir.path(), "shop", &at(0), Room::UNLIMITED).unwrap().release(&at(0)).unwrap();
    assert_eq!(files(&dir).len(), 1);
}

#[test]
fn a_point_inside_a_record_keeps_the_boundary_it_resumes_from() {
    let records = chain(&[at(0), at(10), inside(20, 1, 1), at(30)]);
    let (dir, spool) = spool_of(&records);
    spool.release(&at(25)).unwrap();
    assert_eq!(files(&dir).len(), 2);
    assert_eq!(read_all(&spool, &at(25)).unwrap(), records[1..]);
}

#[tokio::test(start_paused = true)]
async fn released_records_leave_the_disk_while_the_reader_goes_on() {
    let records = chain(&[at(0), at(1), inside(1, 9, 1), at(2)]);
    let (dir, spool) = spool_of(&records[..2]);
    let is_empty = || spool.index().segments.iter().all(|segment| segment.summary.is_none());
    let mut reader = spool.read_after(&at(0)).unwrap().unwrap();
    let read = drain(&mut reader);

    spool.release(&records[1].to).unwrap();
    assert!(is_empty());
    assert_eq!(read, records[..2], "payloads outlive their files");

    let (next, ()) = tokio::join!(reader.next(), async { spool.append(&records[2]).unwrap() });
    assert_eq!(next.unwrap(), records[2]);
    spool.release(&at(2)).unwrap();
    assert!(!is_empty(), "the active segment was replaced a moment ago");
    tokio::time::advance(EMPTYING_INTERVAL).await;
    spool.release(&at(2)).unwrap();
    assert!(is_empty());
    assert_eq!(Spool::open(dir.path(), "shop", &at(0), Room::UNLIMITED).unwrap().tail(), at(2));
}

#[tokio::test]
async fn a_restart_wakes_and_fails_a_waiting_reader() {
    let (_dir, spool) = spool_of(&[]);
    let mut reader = spool.read_after(&at(0)).unwrap().unwrap();
    let (next, ()) = tokio::join!(biased; reader.next(), async { spool.restart_at(&at(5)).unwrap() });
    assert!(matches!(next, Err(SpoolError::Restarted)));
}

#[tokio::test]
async fn a_reader_that_releases_as_it_goes_sees_all_that_another_thread_writes() {
    let records = chain(&(0..2000).map(at).collect::<Vec<_>>());
    let dir = tempdir().unwrap();
    let spool = Spool::open(dir.path(), "shop", &at(0), Room::with_segments_of(4096)).unwrap();
    let mut reader = spool.read_after(&at(0)).unwrap().unwrap();
    let (writing, to_write) = (spool.clone(), records.clone());
    let writer = std::thread::spawn(move || to_write.iter().try_for_each(|record| writing.append(record)));
    for expected in &records {
        assert_eq!(reader.next().await.unwrap(), *expected);
        spool.release(&expected.to).unwrap();
    }
    writer.join().unwrap().unwrap();
    assert_eq!(files(&dir).len(), 1);
}
