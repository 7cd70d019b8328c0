//! The apply loop.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use sqlflow_control::status::Fault;
use sqlflow_relay::spool::{Record, SpoolReader};
use tokio::time::sleep;

use super::epoch::{Epoch, EpochState};
use super::stream::{Course, Stream};
use super::writer::{Scope, Writer};
use crate::pipeline::checkpoint::{Checkpoint, Remnants, Stage, edit};
use crate::pipeline::faults::spool_fault;
use crate::sandbox::Role;
use crate::sandbox::model::Edit;

/// How often an idle writer frees its spool and checks that it is still the target's writer.
const IDLE_INTERVAL: Duration = Duration::from_secs(2);
/// How often a writer with an open transaction looks whether the spool has room, or someone waits for its commit.
const OPEN_INTERVAL: Duration = Duration::from_millis(50);

pub async fn apply(epoch: &Epoch, writer: Writer, mut records: SpoolReader) -> Result<Infallible, Fault> {
    let applied = epoch.checkpoint(|checkpoint| checkpoint.applied.clone());
    let mut stream = Stream::new(epoch, Course::Live, writer, applied).await?;
    epoch.note_busy(true);
    stream.flush().await?;
    loop {
        let record = match records.try_next().map_err(spool_fault)? {
            Some(record) => record,
            None => stream.wait(&mut records).await?,
        };
        stream.offer(record).await?;
        if stream.is_due() || stream.is_at_gate() {
            stream.flush().await?;
        }
    }
}

impl Stream<'_> {
    fn is_at_gate(&self) -> bool {
        self.last.open.is_none() && self.epoch.state.borrow().gate.stops(self.order())
    }

    /// Whether what is uncommitted is to wait for more, though there is none just now.
    fn lingers(&self) -> bool {
        let is_needed = || {
            let EpochState { checkpoint, awaited, .. } = &*self.epoch.state.borrow();
            checkpoint.stage == Stage::Indexed || *awaited > checkpoint.applied.position.order.key()
        };
        self.has_uncommitted()
            && self.rhythm.is_some()
            && !(self.is_due() || is_needed() || self.is_at_gate())
            && self.epoch.spool.shortage().is_none()
    }

    /// Commits what it can, and waits for the next record.
    async fn wait(&mut self, records: &mut SpoolReader) -> Result<Record, Fault> {
        if self.has_uncommitted() && !self.lingers() {
            self.flush().await?;
            if let Some(record) = records.try_next().map_err(spool_fault)? {
                return Ok(record);
            }
        }
        self.epoch.note_busy(false);
        loop {
            let is_open = self.last.open.is_some() || self.has_uncommitted();
            tokio::select! {
                record = records.next() => {
                    self.epoch.note_busy(true);
                    return record.map_err(spool_fault);
                }
                () = self.epoch.gate_moved.notified() => {}
                () = sleep(if is_open { OPEN_INTERVAL } else { IDLE_INTERVAL }) => {}
            }
            if !is_open && self.writer.has_swollen(self.opened_bytes) {
                self.renew_writer().await?;
            }
            if !self.lingers() {
                self.flush().await?;
            }
        }
    }

    /// Commits, and does what has waited for a moment between two transactions.
    async fn flush(&mut self) -> Result<(), Fault> {
        if self.is_at_gate() { self.park().await } else { self.commit().await }?;
        let reached = self.order();
        let Some((scope, edits)) =
            self.epoch.checkpoint(|it| ending_of_load(it, reached)).filter(|_| self.last.open.is_none())
        else {
            return Ok(());
        };
        let notes = match scope {
            Scope::Live => self.writer.target.finish_load().await?,
            scope => self.epoch.join(&scope).await?.target.finish_load().await?,
        };
        self.epoch.state.send_modify(|state| state.notes.extend(notes));
        self.epoch.commit(&mut self.writer, &edits).await
    }
}

/// Tables from different snapshots agree with each other once none is pending and the stream has passed them all. Gives
/// those that then get their foreign keys, and the edits that record it.
fn ending_of_load(checkpoint: &Checkpoint, reached: u128) -> Option<(Scope, Vec<Edit>)> {
    let (loaded, unlinked) = (|| checkpoint.chunks.keys().copied(), &checkpoint.remnants.unlinked);
    let is_due = checkpoint.stage == Stage::Indexed || !unlinked.is_empty();
    if !(is_due && checkpoint.pending.is_empty() && loaded().all(|id| checkpoint.loaded_at(id) <= reached)) {
        return None;
    }
    let mut edits = Vec::from_iter(loaded().flat_map(|id| checkpoint.forget_chunks(id)));
    edits.extend(
        (!unlinked.is_empty())
            .then(|| edit::remnants(&Remnants { unlinked: BTreeSet::new(), ..checkpoint.remnants.clone() })),
    );
    if checkpoint.stage == Stage::Indexed {
        edits.push(edit::stage(Stage::Whole { rows_loaded: checkpoint.rows_loaded() }));
        return Some((Scope::Live, edits));
    }
    // Others are left alone, whose foreign keys an operator may have dropped on purpose.
    let keys =
        checkpoint.tables.values().flat_map(|table| table.foreign_keys.iter().map(|key| [table.id, key.references]));
    let neighbours = keys.filter(|ends| ends.iter().any(|id| unlinked.contains(id))).flatten();
    Some((Scope::Only(neighbours.chain(unlinked.iter().copied()).collect()), edits))
}
