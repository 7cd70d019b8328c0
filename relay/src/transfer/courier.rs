//! The sending side.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Notify, RwLock, mpsc};
use tokio::time::timeout;

use super::{Receipt, Shipment, Ticket, TransferError, decode, encode};
use crate::link::{LaneReceiver, LaneSender, Traffic};
use crate::race::race;
use crate::spool::{Point, Record, Spool, SpoolError, SpoolReader};

const IDLE_RELEASE_INTERVAL: Duration = Duration::from_secs(1);
/// The spool that is furthest behind has all other turns, so that it draws level and shares its records again.
const ROTATING_TURN_EVERY: u64 = 4;

/// Ships the spools that are bound for one agent.
pub struct Courier {
    consignments: Mutex<BTreeMap<Ticket, Consignment>>,
    has_work: Notify,
    /// Counts the carriers. The lane that holds this lock is the present one.
    term: tokio::sync::Mutex<u64>,
    carriers_traffic: Mutex<Arc<Traffic>>,
    gate: Arc<RwLock<()>>,
}

/// One capture spool that is being shipped.
struct Consignment {
    spool: Spool,
    stage: Stage,
    last_turn: u64,
    /// The receiver's tail, or why this spool cannot be shipped.
    news: mpsc::UnboundedSender<Result<Point, SpoolError>>,
}

enum Stage {
    Closed,
    Opening,
    Open { reader: SpoolReader, next: Option<Box<Record>> },
}

impl Courier {
    /// Whoever appends one record to several spools holds `gate` for writing, or the record could cross once for each.
    pub fn new(gate: Arc<RwLock<()>>) -> Courier {
        let (consignments, has_work, term, carriers_traffic) = Default::default();
        Courier { consignments, has_work, term, carriers_traffic, gate }
    }

    /// Whether the link that carries the records is the limit.
    pub fn is_saturated(&self) -> bool {
        self.carriers_traffic.lock().expect("no panic under the lock").is_saturated()
    }

    /// Has `spool` shipped to the berth of `ticket` and releases it as it is received, until something fails. `lane`
    /// carries all spools while no other does.
    pub async fn ship(
        &self,
        ticket: Ticket,
        spool: &Spool,
        lane: (LaneSender, LaneReceiver),
    ) -> Result<Infallible, TransferError> {
        let (news, heard) = mpsc::unbounded_channel();
        let consignment = Consignment { spool: spool.clone(), stage: Stage::Closed, last_turn: 0, news };
        self.consignments().insert(ticket, consignment);
        let _withdrawal = Withdrawal(self, ticket);
        race([pin!(self.carry(lane)), pin!(release_received(spool, heard)), pin!(self.announce_records(spool))]).await
    }

    async fn announce_records(&self, spool: &Spool) -> Result<Infallible, TransferError> {
        loop {
            let changed = spool.changed();
            self.has_work.notify_one();
            changed.await;
        }
    }

    async fn carry(&self, (sender, receiver): (LaneSender, LaneReceiver)) -> Result<Infallible, TransferError> {
        let mut term = self.term.lock().await;
        *term += 1;
        *self.carriers_traffic.lock().expect("no panic under the lock") = sender.traffic();
        self.consignments().values_mut().for_each(|consignment| consignment.stage = Stage::Closed);
        race([pin!(self.send_shipments(sender, *term)), pin!(self.follow_receipts(receiver))]).await
    }

    async fn send_shipments(&self, mut sender: LaneSender, term: u64) -> Result<Infallible, TransferError> {
        let mut turn = 0;
        loop {
            let gate = self.gate.read().await;
            let next = self.next_shipment(term, turn);
            drop(gate);
            let Some((shipment, payload)) = next else {
                self.has_work.notified().await;
                continue;
            };
            sender.send(encode(&shipment)).await?;
            if let Some(payload) = payload {
                turn += 1;
                sender.send(payload).await?;
            }
        }
    }

    fn next_shipment(&self, term: u64, turn: u64) -> Option<(Shipment, Option<Bytes>)> {
        let mut consignments = self.consignments();
        for (ticket, consignment) in consignments.iter_mut() {
            match &mut consignment.stage {
                Stage::Closed => {
                    consignment.stage = Stage::Opening;
                    return Some((Shipment::Open { ticket: *ticket, term }, None));
                }
                Stage::Open { reader, next: next @ None } => match reader.try_next() {
                    Ok(record) => *next = record.map(Box::new),
                    Err(error) => consignment.fail(error),
                },
                Stage::Opening | Stage::Open { .. } => {}
            }
        }
        // All set out together, or the first would run ahead and share nothing.
        if turn == 0 && consignments.values().any(|it| matches!(it.stage, Stage::Opening)) {
            return None;
        }
        let waiting = consignments.values().filter_map(|it| Some((it.next()?, it.last_turn)));
        let (record, _) = match (turn + 1) % ROTATING_TURN_EVERY {
            0 => waiting.min_by_key(|(_, last_turn)| *last_turn),
            _ => waiting.min_by_key(|(record, _)| record.from.rank()),
        }?;
        let (record, mut tickets) = (record.clone(), Vec::new());
        for (ticket, consignment) in consignments.iter_mut() {
            if let Stage::Open { next, .. } = &mut consignment.stage
                && next.take_if(|next| is_same(next, &record)).is_some()
            {
                consignment.last_turn = turn;
                tickets.push(*ticket);
            }
        }
        Some((Shipment::Record { tickets, from: record.from, to: record.to }, Some(record.payload)))
    }

    async fn follow_receipts(&self, mut receiver: LaneReceiver) -> Result<Infallible, TransferError> {
        loop {
            let receipt = decode(&receiver.recv().await?, "receipt")?;
            let (Receipt::Ready(ticket, _) | Receipt::Received(ticket, _) | Receipt::Bumped(ticket)) = &receipt;
            let mut consignments = self.consignments();
            let Some(consignment) = consignments.get_mut(ticket) else { continue };
            match receipt {
                Receipt::Ready(_, tail) => consignment.open_at(tail),
                Receipt::Received(_, tail) => drop(consignment.news.send(Ok(tail))),
                Receipt::Bumped(_) => consignment.stage = Stage::Closed,
            }
            self.has_work.notify_one();
        }
    }

    fn consignments(&self) -> MutexGuard<'_, BTreeMap<Ticket, Consignment>> {
        self.consignments.lock().expect("no panic under the lock")
    }
}

impl Consignment {
    fn next(&self) -> Option<&Record> {
        if let Stage::Open { next, .. } = &self.stage { next.as_deref() } else { None }
    }

    fn open_at(&mut self, tail: Point) {
        match self.spool.read_after(&tail).and_then(|reader| reader.ok_or(SpoolError::Restarted)) {
            Ok(reader) => {
                self.stage = Stage::Open { reader, next: None };
                self.news.send(Ok(tail)).ok();
            }
            Err(error) => self.fail(error),
        }
    }

    fn fail(&mut self, error: SpoolError) {
        self.stage = Stage::Opening;
        self.news.send(Err(error)).ok();
    }
}

/// A record need not be read to be compared with itself.
fn is_same(one: &Record, other: &Record) -> bool {
    (&one.from, &one.to) == (&other.from, &other.to)
        && (std::ptr::eq::<[u8]>(&*one.payload, &*other.payload) || one.payload == other.payload)
}

async fn release_received(
    spool: &Spool,
    mut news: mpsc::UnboundedReceiver<Result<Point, SpoolError>>,
) -> Result<Infallible, TransferError> {
    let mut received = None;
    loop {
        if let Ok(Some(tail)) = timeout(IDLE_RELEASE_INTERVAL, news.recv()).await {
            received = Some(tail?);
        }
        received.iter().try_for_each(|tail| spool.release(tail))?;
    }
}

struct Withdrawal<'a>(&'a Courier, Ticket);

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        self.0.consignments().remove(&self.1);
        self.0.has_work.notify_one();
    }
}
