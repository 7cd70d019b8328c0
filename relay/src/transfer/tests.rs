use tempfile::{TempDir, tempdir};

use super::*;
use crate::link::Link;
use crate::spool::Room;
use crate::test_data::{at, drain, inside, noise, record};

/// Virtual time, which passes only once everything is waiting.
const SETTLE: Duration = Duration::from_secs(10);

fn spool_of(records: &[Record]) -> (TempDir, Spool) {
    let dir = tempdir().unwrap();
    let spool = Spool::open(dir.path(), "shop", &at(0), Room::UNLIMITED).unwrap();
    records.iter().for_each(|record| spool.append(record).unwrap());
    (dir, spool)
}

fn contents(spool: &Spool) -> Vec<Record> {
    drain(&mut spool.read_after(&at(0)).unwrap().unwrap())
}

/// Runs a transfer over a new link, and cuts it when `until` finishes.
async fn transfer(capture: &Spool, apply: &Spool, until: impl Future<Output = ()>) {
    let (near, far) = Link::local_pair();
    let reader = capture.read_after(&apply.tail()).unwrap().unwrap();
    tokio::select! {
        biased;
        () = until => {}
        Err(error) = ship(capture, reader, near.lane(0)) => panic!("{error}"),
        Err(error) = receive(apply, far.lane(0)) => panic!("{error}"),
    }
}

#[tokio::test(start_paused = true)]
async fn a_transaction_cut_many_times_arrives_exactly_once() {
    let points: Vec<_> = [at(0)].into_iter().chain((1..10).map(|part| inside(0, 1, part))).chain([at(1)]).collect();
    let large = |pair: &[Point]| Record { from: pair[0].clone(), to: pair[1].clone(), payload: noise(2 << 20, 0) };
    let records: Vec<_> = points.windows(2).map(large).collect();
    let ((_a, capture), (_b, apply)) = (spool_of(&records), spool_of(&[]));

    let mut arrivals = apply.read_after(&at(0)).unwrap().unwrap();
    for expected in &records {
        transfer(&capture, &apply, async { assert_eq!(arrivals.next().await.unwrap(), *expected) }).await;
        assert_eq!(apply.tail(), expected.to, "the cut came before the next record");
    }
    assert_eq!(contents(&apply), records);
}

#[tokio::test(start_paused = true)]
async fn a_receiver_inside_a_lost_run_gets_the_transaction_from_its_start() {
    let lost_run = [record(at(0), at(1)), record(at(1), inside(1, 7, 1))];
    let new_run = [record(at(0), inside(1, 8, 1)), record(inside(1, 8, 1), at(2))];
    let ((_a, capture), (_b, apply)) = (spool_of(&new_run), spool_of(&lost_run));
    let mut arrivals = apply.read_after(&apply.tail()).unwrap().unwrap();
    transfer(&capture, &apply, sleep(SETTLE)).await;
    assert_eq!(drain(&mut arrivals), new_run);
}

#[tokio::test(start_paused = true)]
async fn acknowledged_records_leave_the_disk_when_the_stream_goes_quiet() {
    let ((_a, capture), (_b, apply)) = (spool_of(&[]), spool_of(&[]));
    let empty_bytes = capture.bytes();
    let writing = async {
        for order in 0..3 {
            capture.append(&record(at(order), at(order + 1))).unwrap();
            sleep(2 * ACKNOWLEDGEMENT_INTERVAL).await;
        }
        sleep(SETTLE).await;
    };
    transfer(&capture, &apply, writing).await;
    assert_eq!((apply.tail(), capture.bytes()), (at(3), empty_bytes));
}

#[tokio::test(start_paused = true)]
async fn an_acknowledgement_lost_in_a_cut_is_repeated() {
    let records = [record(at(0), at(1))];
    let ((_a, capture), (_b, apply)) = (spool_of(&records), spool_of(&records));
    transfer(&capture, &apply, sleep(SETTLE)).await;
    assert!(capture.read_after(&at(0)).unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn without_acknowledgements_everything_is_sent_and_nothing_is_released() {
    let records: Vec<_> = (0..100).map(|order| record(at(order), at(order + 1))).collect();
    let ((_dir, capture), (near, far)) = (spool_of(&records), Link::local_pair());
    let reader = capture.read_after(&at(0)).unwrap().unwrap();
    assert!(timeout(SETTLE, ship(&capture, reader, near.lane(0))).await.is_err());

    let (_, mut receiver) = far.lane(0);
    for record in &records {
        assert_eq!(receiver.recv().await.unwrap(), encode(&(&record.from, &record.to)));
        assert_eq!(receiver.recv().await.unwrap(), record.payload);
    }
    assert_eq!(contents(&capture), records);
}

#[tokio::test(start_paused = true)]
async fn a_gap_or_a_malformed_message_stops_the_transfer() {
    let ((_dir, spool), (near, far)) = (spool_of(&[]), Link::local_pair());
    let (mut sender, _) = far.lane(0);
    sender.send(encode(&(at(5), at(6)))).await.unwrap();
    sender.send("rows".into()).await.unwrap();
    assert!(matches!(receive(&spool, near.lane(0)).await, Err(TransferError::Spool(SpoolError::Gap { .. }))));

    for lane in [1, 2] {
        far.lane(lane).0.send("nonsense".into()).await.unwrap();
    }
    let reader = spool.read_after(&at(0)).unwrap().unwrap();
    assert!(matches!(receive(&spool, near.lane(1)).await, Err(TransferError::Malformed("record"))));
    assert!(matches!(ship(&spool, reader, near.lane(2)).await, Err(TransferError::Malformed("acknowledgement"))));
    assert_eq!(spool.tail(), at(0));
}
