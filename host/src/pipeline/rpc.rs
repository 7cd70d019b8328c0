//! The calls that capture makes on apply beside the stream, one at a time: to load pending tables, and to compare.
//!
//! A pass over pending tables is `Pin`, `Look`, `Ready`, the chunks, a comparison of those that come from several snapshots,
//! and `Settle`. A verify is `Hold`, `HoldAt`, `Look`, `View`, `Release`, the comparison and `End`.
//! Whatever a call holds ends with its link.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sqlflow_control::status::{Fault, LastVerify};

use super::checkpoint::{Chunk, Pending};
use super::compare::{Buckets, Choice};
use super::faults::out_of_step;
use super::interruption::Interruption;
use super::mapping::Blueprint;
use super::messages::{Inbox, Outbox};
use crate::sandbox::model::{Position, Rows, Table, TableId};

pub type Reply = Result<Vec<u8>, Fault>;
pub type Chunks = BTreeMap<TableId, BTreeMap<u32, Chunk>>;

/// A table's id is that of the target's table, where several of the source's share one.
#[derive(Serialize, Deserialize)]
pub enum Call {
    /// Keeps the spool from here on, for the tables that catch up.
    Pin,
    /// Answered once the stream stands between two transactions.
    Hold,
    /// Answered with whether it has stopped exactly there.
    HoldAt(Position),
    Release,
    /// Answered with a [`TargetState`], which leaves out the tables that still have these [stamps](stamp_digest).
    Look(BTreeMap<TableId, u64>),
    /// Makes the pending tables ready for chunks, and empties these. Answered with the [`Chunks`] that are left, and the
    /// count of writers.
    Ready(BTreeSet<TableId>),
    /// Takes a snapshot of these tables, or of the staging tables of those that have one.
    View {
        tables: BTreeSet<TableId>,
        seed: u64,
    },
    /// Answered with each table's [`Total`](super::compare::Total).
    Totals,
    /// Answered with the sum of each bucket.
    Sums {
        table: TableId,
        bits: u32,
    },
    /// Answered with the [`Listing`](super::compare::Listing) of these buckets.
    List {
        table: TableId,
        buckets: Buckets,
    },
    /// Answered with the keys of these rows.
    Name {
        table: TableId,
        choice: Choice,
    },
    Delete {
        table: TableId,
        choice: Choice,
    },
    /// Changes of one of the source's tables. Only the next `Commit` is answered.
    Insert {
        table: TableId,
        rows: Rows,
    },
    Commit,
    /// These pending tables have their rows as of these orders. Answered with whether they have joined the stream.
    Settle(BTreeMap<TableId, u128>),
    /// Of a verify, with what the checkpoint is to keep of it.
    End(Option<LastVerify>),
}

#[derive(Serialize, Deserialize)]
pub struct TargetState {
    pub new_tables: Vec<Table>,
    pub pending: BTreeMap<TableId, Pending>,
    pub chunks: Chunks,
    pub changes_applied: u64,
    pub blueprint: Blueprint,
}

pub struct Caller(pub Outbox<Call>, pub Inbox<Reply>);

impl Caller {
    pub async fn call<T: DeserializeOwned>(&mut self, call: Call) -> Result<T, Interruption> {
        self.0.send(call).await?;
        postcard::from_bytes(&self.1.recv().await??).map_err(|_| out_of_step().into())
    }
}

pub fn reply(answer: impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(&answer).expect("plain data")
}

pub fn stamp_digest(table: &Table) -> u64 {
    twox_hash::XxHash3_64::oneshot(table.stamp.as_bytes())
}
