//! The receiving side.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::{Notify, mpsc};
use tokio::time::sleep;

use super::{Receipt, Shipment, Ticket, TransferError, decode, encode};
use crate::link::{LaneReceiver, LaneSender};
use crate::race::race;
use crate::spool::{Point, Record, Shortage, Spool, SpoolError};

/// Records that arrive within this time share a receipt.
const RECEIPT_INTERVAL: Duration = Duration::from_millis(50);
const FULL_RETRY_DELAY: Duration = Duration::from_millis(20);

/// The apply spools of one pipeline on one agent.
#[derive(Default)]
pub struct Dock(Mutex<BTreeMap<Ticket, Place>>);

struct Place {
    spool: Spool,
    /// Of the carrier that may deliver here.
    term: u64,
    stage: Stage,
    /// Whether this carrier has passed it over for being full. If so, it opens again only once it has room. A new
    /// carrier is answered at once, since that sends nothing until all berths have answered.
    was_bumped: bool,
    failure: mpsc::Sender<SpoolError>,
}

#[derive(PartialEq)]
enum Stage {
    Closed,
    Opening,
    Open { receipted: Point },
    Bumping,
}

/// One spool's place in a dock. Once it is dropped, nothing more is appended.
pub struct Berth {
    pub ticket: Ticket,
    dock: Arc<Dock>,
    failure: mpsc::Receiver<SpoolError>,
}

impl Dock {
    pub fn berth(self: &Arc<Self>, spool: Spool) -> Berth {
        self.numbered_berth(rand::random(), spool)
    }

    pub(crate) fn numbered_berth(self: &Arc<Self>, number: u64, spool: Spool) -> Berth {
        let (ticket, (failure, failed)) = (Ticket(number), mpsc::channel(1));
        self.places().insert(ticket, Place { spool, term: 0, stage: Stage::Closed, was_bumped: false, failure });
        Berth { ticket, dock: self.clone(), failure: failed }
    }

    fn places(&self) -> MutexGuard<'_, BTreeMap<Ticket, Place>> {
        self.0.lock().expect("no panic under the lock")
    }
}

impl Berth {
    /// Delivers what arrives on `lane` to any berth of the dock, until the lane or this berth's spool fails.
    pub async fn receive(
        mut self,
        (sender, receiver): (LaneSender, LaneReceiver),
    ) -> Result<Infallible, TransferError> {
        let carrier = Carrier { dock: &self.dock, term: Mutex::new(None), has_news: Notify::new() };
        let spool_failure = async { Err(self.failure.recv().await.expect("its place holds the sender").into()) };
        race([pin!(carrier.take_shipments(receiver)), pin!(carrier.send_receipts(sender)), pin!(spool_failure)]).await
    }
}

impl Drop for Berth {
    fn drop(&mut self) {
        self.dock.places().remove(&self.ticket);
    }
}

struct Carrier<'a> {
    dock: &'a Dock,
    term: Mutex<Option<u64>>,
    has_news: Notify,
}

impl Carrier<'_> {
    async fn take_shipments(&self, mut receiver: LaneReceiver) -> Result<Infallible, TransferError> {
        loop {
            match decode(&receiver.recv().await?, "shipment")? {
                Shipment::Open { ticket, term } => {
                    *self.term() = Some(term);
                    if let Some(place) = self.dock.places().get_mut(&ticket).filter(|place| place.term <= term) {
                        place.was_bumped &= place.term == term;
                        (place.term, place.stage) = (term, Stage::Opening);
                    }
                }
                Shipment::Record { mut tickets, from, to } => {
                    let record = Record { from, to, payload: receiver.recv().await? };
                    // While this waits the lane's credit runs out, and the senders' spools fill in turn.
                    while !self.deliver(&record, &mut tickets) {
                        self.has_news.notify_one();
                        sleep(FULL_RETRY_DELAY).await;
                    }
                }
            }
            self.has_news.notify_one();
        }
    }

    /// Leaves the tickets that have to wait for room, and returns whether there is none.
    fn deliver(&self, record: &Record, tickets: &mut Vec<Ticket>) -> bool {
        let (term, mut places) = (*self.term(), self.dock.places());
        let is_holding_up_another = places.values().any(|place| place.spool.is_roomy());
        tickets.retain(|ticket| {
            let is_open = |place: &&mut Place| Some(place.term) == term && matches!(place.stage, Stage::Open { .. });
            let Some(place) = places.get_mut(ticket).filter(is_open) else { return false };
            match place.spool.append(record) {
                Ok(()) => {}
                Err(SpoolError::Full(Shortage::Quota)) if is_holding_up_another && !place.spool.is_roomy() => {
                    (place.stage, place.was_bumped) = (Stage::Bumping, true);
                }
                Err(SpoolError::Full(_)) => return true,
                Err(error) => {
                    place.stage = Stage::Closed;
                    place.failure.try_send(error).ok();
                }
            }
            false
        });
        tickets.is_empty()
    }

    async fn send_receipts(&self, mut sender: LaneSender) -> Result<Infallible, TransferError> {
        loop {
            self.has_news.notified().await;
            for receipt in self.receipts() {
                sender.send(encode(&receipt)).await?;
            }
            sleep(RECEIPT_INTERVAL).await;
        }
    }

    fn receipts(&self) -> Vec<Receipt> {
        let (term, mut places) = (*self.term(), self.dock.places());
        let receipt = |(ticket, place): (&Ticket, &mut Place)| {
            let tail = place.spool.tail();
            let receipt = match &place.stage {
                Stage::Opening if place.was_bumped && !place.spool.is_roomy() => {
                    self.has_news.notify_one();
                    return None;
                }
                Stage::Opening => Receipt::Ready(*ticket, tail.clone()),
                Stage::Open { receipted } if *receipted != tail => Receipt::Received(*ticket, tail.clone()),
                Stage::Bumping => {
                    place.stage = Stage::Closed;
                    return Some(Receipt::Bumped(*ticket));
                }
                Stage::Open { .. } | Stage::Closed => return None,
            };
            place.stage = Stage::Open { receipted: tail };
            Some(receipt)
        };
        places.iter_mut().filter(|(_, place)| Some(place.term) == term).filter_map(receipt).collect()
    }

    fn term(&self) -> MutexGuard<'_, Option<u64>> {
        self.term.lock().expect("no panic under the lock")
    }
}
