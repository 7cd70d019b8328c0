use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tempfile::{TempDir, tempdir};
use tokio::time::{sleep, timeout};

use super::*;
use crate::link::{Link, Traffic};
use crate::spool::{Record, Room, Spool};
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

struct Route {
    courier: Courier,
    dock: Arc<Dock>,
    traffic: Arc<Traffic>,
}

impl Route {
    fn new() -> Route {
        Route { courier: Courier::new(Arc::default()), dock: Arc::default(), traffic: Arc::default() }
    }

    /// One target's transfer, over a new link.
    async fn run(&self, capture: &Spool, apply: &Spool) -> Infallible {
        let (near, far) = tokio::io::duplex(1 << 16);
        let (near, far) = (Link::over(near, self.traffic.clone()), Link::over(far, Arc::default()));
        let berth = self.dock.berth(apply.clone());
        tokio::select! {
            biased;
            Err(error) = self.courier.ship(berth.ticket, capture, near.lane(0)) => panic!("{error}"),
            Err(error) = berth.receive(far.lane(0)) => panic!("{error}"),
        }
    }

    /// Cuts the link when `until` finishes.
    async fn run_until(&self, capture: &Spool, apply: &Spool, until: impl Future<Output = ()>) {
        tokio::select! {
            biased;
            () = until => {}
            never = self.run(capture, apply) => match never {},
        }
    }
}

async fn transfer(capture: &Spool, apply: &Spool, until: impl Future<Output = ()>) {
    Route::new().run_until(capture, apply, until).await;
}

/// Of 64 KiB each.
fn bulky_records(count: u8) -> Vec<Record> {
    (0..count).map(|n| Record { from: at(n.into()), to: at(u128::from(n) + 1), payload: noise(1 << 16, n) }).collect()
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
            sleep(Duration::from_millis(100)).await;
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
async fn without_receipts_everything_is_sent_and_nothing_is_released() {
    let records: Vec<_> = (0..100).map(|order| record(at(order), at(order + 1))).collect();
    let ((_dir, capture), (near, far)) = (spool_of(&records), Link::local_pair());
    let (mut sender, mut receiver) = far.lane(0);
    sender.send(encode(&Receipt::Ready(Ticket(1), at(0)))).await.unwrap();
    assert!(timeout(SETTLE, Route::new().courier.ship(Ticket(1), &capture, near.lane(0))).await.is_err());

    let mut payloads = Vec::new();
    while let Ok(message) = timeout(SETTLE, receiver.recv()).await {
        payloads.push(message.unwrap());
    }
    assert!(records.iter().all(|record| payloads.contains(&record.payload)));
    assert_eq!(contents(&capture), records);
}

#[tokio::test(start_paused = true)]
async fn a_gap_or_a_malformed_message_stops_the_transfer() {
    let ((_dir, spool), (near, far), route) = (spool_of(&[]), Link::local_pair(), Route::new());
    let (berth, (mut sender, mut receipts)) = (route.dock.berth(spool.clone()), far.lane(0));
    let ticket = berth.ticket;
    let skip_ahead = async {
        sender.send(encode(&Shipment::Open { ticket, term: 1 })).await.unwrap();
        receipts.recv().await.unwrap();
        sender.send(encode(&Shipment::Record { tickets: vec![ticket], from: at(5), to: at(6) })).await.unwrap();
        sender.send("rows".into()).await.unwrap();
    };
    let (outcome, ()) = tokio::join!(berth.receive(near.lane(0)), skip_ahead);
    assert!(matches!(outcome, Err(TransferError::Spool(SpoolError::Gap { .. }))));

    for lane in [1, 2] {
        far.lane(lane).0.send("nonsense".into()).await.unwrap();
    }
    let received = route.dock.berth(spool.clone()).receive(near.lane(1)).await;
    assert!(matches!(received, Err(TransferError::Malformed("shipment"))));
    let shipped = route.courier.ship(ticket, &spool, near.lane(2)).await;
    assert!(matches!(shipped, Err(TransferError::Malformed("receipt"))));
    assert_eq!(spool.tail(), at(0));
}

#[tokio::test(start_paused = true)]
async fn a_backlog_crosses_once_for_two_targets_even_if_one_starts_behind() {
    let records = bulky_records(200);
    let [(_a, first), (_b, second)] = [(); 2].map(|()| spool_of(&records));
    let ((_c, ahead), (_d, behind), route) = (spool_of(&records[..10]), spool_of(&[]), Route::new());
    route.run_until(&first, &ahead, route.run_until(&second, &behind, sleep(SETTLE))).await;
    assert_eq!([contents(&ahead), contents(&behind)], [records.clone(), records]);
    assert!(route.traffic.payload_bytes() < 210 << 16, "{:?}", route.traffic);
}

#[tokio::test(start_paused = true)]
async fn another_link_carries_on_when_the_carrier_ends() {
    let records = bulky_records(200);
    let [(_a, first), (_b, second)] = [(); 2].map(|()| spool_of(&records));
    let ((_c, leaving), (_d, staying), route) = (spool_of(&[]), spool_of(&[]), Route::new());
    let mut arrivals = staying.read_after(&at(0)).unwrap().unwrap();
    let carrier = route.run_until(&first, &leaving, async { drop(arrivals.next().await) });
    tokio::join!(biased; carrier, route.run_until(&second, &staying, sleep(SETTLE)));
    assert!(leaving.tail().order < 200);
    assert_eq!(contents(&staying), records);
}

#[tokio::test(start_paused = true)]
async fn a_full_spool_holds_up_no_other_and_gets_the_rest_later() {
    let records = bulky_records(100);
    let [(_a, first), (_b, second)] = [(); 2].map(|()| spool_of(&records));
    let ((_c, fast), dir, route) = (spool_of(&[]), tempdir().unwrap(), Route::new());
    let slow = Spool::open(dir.path(), "shop", &at(0), Room::new(1 << 20, 0)).unwrap();
    let mut arrivals = slow.read_after(&at(0)).unwrap().unwrap();
    let stall_then_apply = async {
        sleep(SETTLE).await;
        assert_eq!(contents(&fast), records);
        assert!(slow.tail().order < 20);
        for expected in &records {
            assert_eq!(arrivals.next().await.unwrap(), *expected);
            slow.release(&expected.to).unwrap();
        }
    };
    route.run_until(&first, &fast, route.run_until(&second, &slow, stall_then_apply)).await;
}
