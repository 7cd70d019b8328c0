//! What the two halves say to each other, in postcard encoding. The link's protocol version covers it.
//!
//! On the control lane, capture sends `Open` until the answer is `Claimed`, with `Prepare` and `Begin` in between if the
//! target is new. From then on the stream lane carries spool records, each load lane one chunk at a time,
//! and the RPC lane the calls of [`rpc`](super::rpc).

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sqlflow_control::status::{Fault, LastVerify};
use sqlflow_relay::link::{LaneReceiver, LaneSender, Link};
use sqlflow_relay::spool::{Point, Shortage};
use sqlflow_relay::transfer::Ticket;

use super::checkpoint::{Applied, Checkpoint, Chunk};
use super::faults::out_of_step;
use super::interruption::Interruption;
use super::shaping::Seal;
use super::site::MAX_WORKERS;
use crate::memory::ORDINARY_BATCH_BYTES;
use crate::sandbox::model::{Catalog, Counter, Position, Revision, Rows, TableId};

pub const CONTROL_LANE: u8 = 0;
pub const STREAM_LANE: u8 = 1;
pub const RPC_LANE: u8 = 2;
/// More than there are workers, so that small tables do not each wait out a round trip.
pub const LOAD_LANES: Range<u8> = 3..3 + MAX_WORKERS as u8 + 32;

/// From capture to apply.
#[derive(Serialize, Deserialize)]
pub enum Command {
    /// Claims the target if it has begun to load under `lineage`, and amends it. Tables that only another `pass` than this
    /// could finish are left for later, or emptied.
    Open {
        lineage: Option<String>,
        pass: Option<u64>,
        requester: Requester,
        amendment: Option<Amendment>,
    },
    /// Only connects to the target.
    Probe,
    /// Checks the target and makes its tables.
    Prepare {
        lineage: String,
        catalog: Arc<Catalog>,
        seal: Seal,
    },
    /// The source retains all changes after this position, so the load may begin.
    Begin(Position),
    /// Someone waits for the changes up to this order, so they are committed whatever the target's rhythm.
    Hurry(u128),
    /// Only asks for the standing.
    Report,
    /// Lets changes in again after a cutover, for the next one.
    Reopen,
    Cutover(Vec<Counter>),
}

/// What is done to a target while nothing is applied to it.
#[derive(Clone, Serialize, Deserialize)]
pub enum Amendment {
    /// It holds only for a target that stands at the order `from`, and has had all earlier revisions.
    Revise {
        from: u128,
        revision: Box<Revision>,
        seal: Seal,
    },
    /// The catalog stays, under these rules.
    Reseal(Seal),
    /// Both have patterns of tables.
    Reload(Vec<String>),
    Repair(Vec<String>),
    /// The row that this fault names.
    SetAside(Fault),
}

/// Who asks for the target.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Requester {
    pub term: Option<u64>,
    /// The pipeline's other targets.
    pub siblings: Vec<String>,
}

/// From apply to capture.
#[derive(Serialize, Deserialize)]
pub enum Notice {
    Unclaimed(Box<Checkpoint>),
    Claimed {
        checkpoint: Box<Checkpoint>,
        spool_tail: Point,
        ticket: Ticket,
        writers: usize,
        is_alterable: bool,
        /// What the amendment did.
        amended: Result<Vec<String>, Fault>,
    },
    Prepared {
        /// What the target leaves out.
        notes: Vec<String>,
        is_alterable: bool,
    },
    Standing(Standing),
    Notes(Vec<String>),
    /// Answers `Probe`, `Report`, `Reopen` and `Cutover`.
    Done(Result<Vec<String>, Fault>),
    /// Nothing follows it.
    Failed(Fault),
}

/// How far the target is.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// Flushed by the target.
    pub applied: Applied,
    pub is_whole: bool,
    /// The first load is over, though it may have left tables for later.
    pub is_streaming: bool,
    /// Those tables, each with the reason.
    pub pending: Vec<String>,
    /// Also if it is only a partitioned table with no partitions.
    pub has_pending: bool,
    /// Their foreign keys are yet to come.
    pub has_unlinked_tables: bool,
    pub rows_aside: usize,
    pub verified: Option<LastVerify>,
    /// A change came after the cutover, and waits.
    pub is_held: bool,
    /// By the source's clock, when the last applied transaction was committed.
    pub last_committed_at: Option<i64>,
    pub tables_total: u64,
    pub tables_loaded: u64,
    pub rows_estimated: u64,
    /// With those of unfinished chunks.
    pub rows_loaded: u64,
    pub rows_committed: u64,
    pub spool_bytes: u64,
    pub shortage: Option<Shortage>,
    /// The target has had work waiting for a while.
    pub is_busy: bool,
}

/// On a load lane. Apply answers `End` with [`Committed`].
#[derive(Serialize, Deserialize)]
pub enum ChunkPart {
    /// `chunk` counts no rows yet.
    Start {
        table: TableId,
        number: u32,
        chunk: Chunk,
    },
    /// Their Arrow data is the next message.
    Rows {
        count: u32,
        is_packed: bool,
    },
    End,
}

#[derive(Serialize, Deserialize)]
pub struct Committed;

pub struct Outbox<T>(LaneSender, PhantomData<fn(T)>);
pub struct Inbox<T>(LaneReceiver, PhantomData<fn() -> T>);

pub fn lane<Out, In>(link: &Link, id: u8) -> (Outbox<Out>, Inbox<In>) {
    let (sender, receiver) = link.lane(id);
    (Outbox(sender, PhantomData), Inbox(receiver, PhantomData))
}

impl<T: Serialize> Outbox<T> {
    pub async fn send(&mut self, message: T) -> Result<(), Interruption> {
        let bytes = postcard::to_stdvec(&message).expect("plain data");
        Ok(self.0.send(bytes.into()).await?)
    }
}

impl<T: DeserializeOwned> Inbox<T> {
    pub fn up_to(self, max_bytes: usize) -> Self {
        Inbox(self.0.up_to(max_bytes), PhantomData)
    }

    /// Cancel-safe.
    pub async fn recv(&mut self) -> Result<T, Interruption> {
        postcard::from_bytes(&self.0.recv().await?).map_err(|_| out_of_step().into())
    }
}

impl Outbox<ChunkPart> {
    pub async fn send_rows(&mut self, Rows { count, arrow }: Rows, is_packed: bool) -> Result<(), Interruption> {
        self.send(ChunkPart::Rows { count, is_packed }).await?;
        let is_large = arrow.len() > ORDINARY_BATCH_BYTES;
        self.0.send(if is_packed { sqlflow_batch::pack(arrow) } else { arrow }.into()).await?;
        // Or the next would be read while this one waits in the link, where no side is charged for it.
        Ok(if is_large { self.0.ready().await } else { Ok(()) }?)
    }
}

impl Inbox<ChunkPart> {
    /// None ends the chunk.
    pub async fn recv_rows(&mut self) -> Result<Option<Rows>, Interruption> {
        match self.recv().await? {
            ChunkPart::Rows { count, is_packed } => {
                let sent = self.0.recv().await?.into();
                let arrow = if is_packed { sqlflow_batch::unpack(sent).map_err(|_| out_of_step())? } else { sent };
                Ok(Some(Rows { count, arrow }))
            }
            ChunkPart::End => Ok(None),
            ChunkPart::Start { .. } => Err(out_of_step().into()),
        }
    }
}

impl Inbox<Notice> {
    /// The next notice that is not a failure.
    pub async fn news(&mut self) -> Result<Notice, Interruption> {
        match self.recv().await? {
            Notice::Failed(fault) => Err(fault.into()),
            notice => Ok(notice),
        }
    }
}
