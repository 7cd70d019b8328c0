//! What all writers of one epoch share. An epoch begins with a claim of the target, which fences out earlier writers.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use sqlflow_control::status::Fault;
use sqlflow_relay::spool::{Point, Spool};
use tokio::sync::{Notify, watch};

use super::writer::{Scope, Writer};
use crate::pipeline::checkpoint::{Checkpoint, Stage};
use crate::pipeline::database::TargetDatabase;
use crate::pipeline::faults::spool_fault;
use crate::pipeline::mapping::Mapping;
use crate::pipeline::messages::Standing;
use crate::pipeline::record;
use crate::sandbox::model::{Edit, Position};
use crate::watching::until;

const BUSY_AFTER: Duration = Duration::from_millis(500);

pub struct Epoch {
    pub database: TargetDatabase,
    pub number: u64,
    pub is_alterable: bool,
    /// For chunks, and as many again for indexes.
    pub workers: usize,
    pub spool: Spool,
    /// That of the writer which made the claim. No table changes during the first load, so its workers need no others.
    first_mapping: Weak<Mapping>,
    /// When the applier last found its spool empty, unless it is waiting now.
    busy_since: Mutex<Option<Instant>>,
    pub state: watch::Sender<EpochState>,
    pub gate_moved: Notify,
    /// Pending tables are being written to. If that is cut short, only a new claim tells what was committed.
    pub is_amid_pass: AtomicBool,
}

pub struct EpochState {
    /// As the target has committed it.
    pub checkpoint: Checkpoint,
    /// With those of unfinished chunks.
    pub rows_loaded: u64,
    pub last_committed_at: Option<i64>,
    /// A change has come after the cutover.
    pub has_waiting_change: bool,
    /// The order that someone waits for.
    pub awaited: u128,
    /// For the operator, and not yet sent.
    pub notes: Vec<String>,
    pub gate: Gate,
    /// The stream has committed all that it has taken, and stands at the gate.
    is_parked: bool,
    /// The spool is kept from here on, for as long as it has room.
    pub pin: Option<Position>,
}

/// Where the live stream has to stop.
#[derive(Clone)]
pub enum Gate {
    Open,
    /// At the next transaction boundary.
    Closed,
    ClosedAt(Position),
}

impl Gate {
    pub fn stops(&self, order: u128) -> bool {
        match self {
            Gate::Open => false,
            Gate::Closed => true,
            Gate::ClosedAt(stop) => stop.order.key() <= order,
        }
    }
}

/// Opens the gate when it is dropped.
pub struct Hold(Arc<Epoch>);

impl Hold {
    pub fn new(epoch: &Arc<Epoch>) -> Hold {
        Hold(epoch.clone())
    }

    /// Returns the order at which the stream then stands.
    pub async fn close(&self, gate: Gate) -> u128 {
        self.0.state.send_modify(|state| state.gate = gate);
        self.0.gate_moved.notify_one();
        until(&self.0.state, |state| Some(state.order()).filter(|order| state.is_parked && state.gate.stops(*order)))
            .await
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.state.send_modify(|state| state.gate = Gate::Open);
    }
}

impl EpochState {
    pub fn order(&self) -> u128 {
        self.checkpoint.applied.position.order.key()
    }
}

impl Epoch {
    pub fn new(
        database: TargetDatabase,
        number: u64,
        is_alterable: bool,
        workers: usize,
        spool: Spool,
        checkpoint: Checkpoint,
        first_mapping: Weak<Mapping>,
    ) -> Epoch {
        let state = watch::Sender::new(EpochState {
            rows_loaded: checkpoint.rows_loaded(),
            checkpoint,
            last_committed_at: None,
            has_waiting_change: false,
            awaited: 0,
            notes: Vec::new(),
            gate: Gate::Open,
            is_parked: false,
            pin: None,
        });
        let (busy_since, gate_moved, is_amid_pass) = Default::default();
        Epoch {
            database,
            number,
            is_alterable,
            workers,
            spool,
            first_mapping,
            busy_since,
            state,
            gate_moved,
            is_amid_pass,
        }
    }

    pub fn checkpoint<T>(&self, read: impl FnOnce(&Checkpoint) -> T) -> T {
        read(&self.state.borrow().checkpoint)
    }

    /// Another instance that may write in this epoch.
    pub async fn join(&self, scope: &Scope) -> Result<Writer, Fault> {
        let (database, target) = (&self.database, self.database.open().await?);
        let checkpoint = self.checkpoint(Checkpoint::clone);
        match self.first_mapping.upgrade().filter(|_| checkpoint.stage == Stage::Loading) {
            Some(mapping) => Writer::join_with(mapping, database, target, self.number, &checkpoint, scope).await,
            None => Writer::join(database, target, self.number, &checkpoint, scope).await,
        }
    }

    pub async fn commit(&self, writer: &mut Writer, edits: &[Edit]) -> Result<(), Fault> {
        writer.target.commit(edits).await?;
        self.state.send_modify(|state| state.checkpoint.update(edits));
        Ok(())
    }

    pub async fn stand_at_gate(&self) {
        self.state.send_modify(|state| state.is_parked = true);
        // In one step with the look at the gate, or a new hold could take the stream for parked as it leaves.
        let leave = |state: &mut EpochState| {
            state.is_parked = state.gate.stops(state.order());
            !state.is_parked
        };
        let mut changes = self.state.subscribe();
        while !self.state.send_if_modified(leave) {
            changes.changed().await.ok();
        }
    }

    /// The live tables come first: a pin goes if it keeps them from their changes.
    pub fn release_spool(&self, through: &Point) -> Result<(), Fault> {
        let (is_short, mut pin) = (self.spool.shortage().is_some(), None);
        self.state.send_if_modified(|state| {
            state.pin.take_if(|_| is_short && *through == self.spool.tail());
            pin = state.pin.as_ref().map(record::point);
            false
        });
        self.spool.release(pin.as_ref().unwrap_or(through)).map_err(spool_fault)
    }

    pub fn note_busy(&self, is_busy: bool) {
        *self.busy_since.lock().expect("no panic under the lock") = is_busy.then(Instant::now);
    }

    pub fn standing(&self) -> Standing {
        let (spool_bytes, busy_since, shortage) =
            (self.spool.bytes(), *self.busy_since.lock().expect("no panic under the lock"), self.spool.shortage());
        let EpochState { checkpoint, rows_loaded, last_committed_at, has_waiting_change, .. } = &*self.state.borrow();
        let pending = checkpoint
            .leaves()
            .filter_map(|table| Some(format!("{}: {}", table.label(), checkpoint.pending.get(&table.id)?.why)));
        let is_whole = matches!(checkpoint.stage, Stage::Whole { .. });
        Standing {
            applied: checkpoint.applied.clone(),
            is_whole,
            is_streaming: checkpoint.stage >= Stage::Indexed,
            pending: pending.collect(),
            has_pending: !checkpoint.pending.is_empty(),
            has_unlinked_tables: !checkpoint.remnants.unlinked.is_empty(),
            rows_aside: checkpoint.rows_aside.len(),
            verified: checkpoint.verified.clone(),
            is_held: *has_waiting_change && checkpoint.is_cut_over,
            last_committed_at: *last_committed_at,
            tables_total: checkpoint.leaves().count() as u64,
            tables_loaded: checkpoint.leaves().filter(|table| checkpoint.is_copied(table.id)).count() as u64,
            rows_estimated: checkpoint.leaves().map(|table| table.estimated_rows).fold(0, u64::saturating_add),
            rows_loaded: if is_whole { checkpoint.rows_loaded() } else { *rows_loaded },
            rows_committed: checkpoint.chunks.values().flat_map(|chunks| chunks.values()).map(|chunk| chunk.rows).sum(),
            spool_bytes,
            shortage,
            is_busy: busy_since.is_some_and(|since| since.elapsed() > BUSY_AFTER),
        }
    }
}
