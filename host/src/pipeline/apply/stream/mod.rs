//! From spool records to the target's transactions. Many of the source's share one, and none is ever split across two.

mod catalog;

use std::collections::BTreeMap;
use std::time::Instant;

use sqlflow_control::status::Fault;
use sqlflow_relay::spool::{Point, Record};

use super::epoch::{Epoch, Gate};
use super::replay::{up_to, without_replays};
use super::writer::{Scope, Writer};
use crate::pipeline::checkpoint::{Applied, Checkpoint, Method, edit};
use crate::pipeline::faults::SPOOL_FAILED;
use crate::pipeline::record;
use crate::sandbox::Role;
use crate::sandbox::model::{ChangeBatch, Changes, Edit, Position, Rhythm, TableId};

/// A backlog is committed in steps of this size or this length, whichever comes first.
const BACKLOG_RHYTHM: Rhythm = Rhythm { interval_ms: 1000, bytes: 64 << 20 };
/// Up to this much of a transaction in several parts is held back until its end, so that it needs no commit before it.
const HELD_BYTES: usize = 256 << 10;
/// The code with which catching up ends, if a table has changed once more in a way that the log does not carry.
pub const OVERTAKEN: &str = "overtaken";

pub enum Course {
    /// The tables that are not pending. It moves the checkpoint.
    Live,
    /// Pending tables, each from the order as of which it has its rows. The checkpoint knows nothing of it.
    CatchingUp(BTreeMap<TableId, u128>),
}

pub struct Stream<'a> {
    pub epoch: &'a Epoch,
    course: Course,
    pub writer: Writer,
    /// Only for a target that asks for fewer, larger commits.
    pub rhythm: Option<Rhythm>,
    /// The writer's memory when it was opened.
    pub opened_bytes: u64,
    /// Where the last record ended.
    pub last: Point,
    /// With what is uncommitted.
    pub applied: Applied,
    committed: Applied,
    uncommitted: Option<Uncommitted>,
    /// The first parts of a transaction, which come after `last`.
    held: Vec<Record>,
}

/// What the target has been given since its last commit.
struct Uncommitted {
    since: Instant,
    bytes: usize,
    last_committed_at: Option<i64>,
    /// The checkpoint with these edits, if there are any.
    edited: Option<(Checkpoint, Vec<Edit>)>,
}

impl Course {
    fn scope(&self) -> Scope {
        match self {
            Course::Live => Scope::Live,
            Course::CatchingUp(tables) => Scope::Only(tables.keys().copied().collect()),
        }
    }
}

impl<'a> Stream<'a> {
    pub async fn new(epoch: &'a Epoch, course: Course, mut writer: Writer, applied: Applied) -> Result<Self, Fault> {
        let (last, opened_bytes, rhythm) =
            (record::point(&applied.position), writer.memory_bytes(), writer.target.commit_rhythm().await?);
        Ok(Stream {
            epoch,
            course,
            writer,
            rhythm,
            opened_bytes,
            last,
            committed: applied.clone(),
            applied,
            uncommitted: None,
            held: Vec::new(),
        })
    }

    fn is_live(&self) -> bool {
        matches!(self.course, Course::Live)
    }

    pub fn has_uncommitted(&self) -> bool {
        self.uncommitted.is_some()
    }

    /// Whether what is uncommitted has grown large or old enough for a commit.
    pub fn is_due(&self) -> bool {
        let Rhythm { interval_ms, bytes } = self.rhythm.unwrap_or(BACKLOG_RHYTHM);
        self.uncommitted
            .as_ref()
            .is_some_and(|it| it.bytes as u64 >= bytes || it.since.elapsed().as_millis() >= interval_ms.into())
    }

    pub fn order(&self) -> u128 {
        self.applied.position.order.key()
    }

    /// Gives the target the next record of the spool. The caller decides when to commit.
    pub async fn offer(&mut self, record: Record) -> Result<(), Fault> {
        if record.from != *self.held.last().map_or(&self.last, |held| &held.to) {
            self.held.clear();
            self.go_back_to(record.from.clone()).await?;
        }
        let is_unfinished = record.to.open.is_some() && self.last.open.is_none();
        self.held.push(record);
        if is_unfinished && self.held.iter().map(|held| held.payload.len()).sum::<usize>() <= HELD_BYTES {
            return Ok(());
        }
        if is_unfinished && self.has_uncommitted() {
            // So that a rollback of the unfinished transaction takes nothing else with it.
            self.commit().await?;
        }
        for Record { to, payload, .. } in std::mem::take(&mut self.held) {
            let (batch, bytes) = (record::decode(&payload)?, payload.len());
            // It keeps a segment mapped.
            drop(payload);
            while let Some(stop) = self.stop_within(&batch) {
                self.take(up_to(&batch, &stop)?, 0).await?;
                self.last = record::point(&stop);
                self.park().await?;
            }
            self.take(batch, bytes).await?;
            self.last = to;
        }
        Ok(())
    }

    /// Where the gate is closed, if that is before the end of this batch.
    fn stop_within(&self, ChangeBatch { transactions, end, .. }: &ChangeBatch) -> Option<Position> {
        let (Course::Live, Gate::ClosedAt(stop)) = (&self.course, &self.epoch.state.borrow().gate) else {
            return None;
        };
        let last = end.as_ref().map(|end| end.order).or(transactions.last().map(|it| it.order))?;
        (self.order()..last.key()).contains(&stop.order.key()).then(|| stop.clone())
    }

    /// Commits, and stands still for as long as the gate has it do so.
    pub async fn park(&mut self) -> Result<(), Fault> {
        self.commit().await?;
        let pending = || self.epoch.checkpoint(|checkpoint| checkpoint.pending.len());
        let pending_before = pending();
        self.epoch.stand_at_gate().await;
        if pending() == pending_before { Ok(()) } else { self.renew_writer().await }
    }

    async fn take(
        &mut self,
        ChangeBatch { transactions, changes, end }: ChangeBatch,
        bytes: usize,
    ) -> Result<(), Fault> {
        let reached = self.order();
        let open = self.uncommitted.get_or_insert_with(|| Uncommitted {
            since: Instant::now(),
            bytes: 0,
            last_committed_at: None,
            edited: None,
        });
        open.bytes += bytes;
        for transaction in transactions.iter().filter(|transaction| transaction.order.key() > reached) {
            open.last_committed_at = Some(transaction.committed_at);
            if matches!(changes, Changes::Rows(_)) {
                self.applied.changes += u64::from(transaction.changes);
            }
        }
        let changes = without_replays(&transactions, changes, |table| self.loaded_at(table).max(reached))?;
        match changes {
            None => {}
            Some(Changes::Restamp(stamps)) => self.restamp(stamps),
            Some(Changes::Define(table)) => self.define(table).await?,
            Some(Changes::Reload(tables)) => {
                self.reload(&tables, Method::Stage, "it has changed in a way that the log does not carry").await?
            }
            Some(Changes::Truncate(tables)) if self.writer.mapping.partly_truncated(&tables).is_some() => {
                self.reload(&tables, Method::Level, "one of its partitions was truncated").await?;
            }
            Some(changes) => {
                self.wait_while_cut_over().await;
                self.writer.apply(&transactions, changes).await?;
            }
        }
        if let Some(end) = end.filter(|end| end.order.key() > reached) {
            self.applied.position = end;
        }
        Ok(())
    }

    fn loaded_at(&self, table: TableId) -> u128 {
        match &self.course {
            Course::Live => self.checkpoint(|checkpoint| checkpoint.loaded_at(table)),
            Course::CatchingUp(tables) => tables.get(&table).copied().unwrap_or(u128::MAX),
        }
    }

    /// With what is uncommitted.
    fn checkpoint<T>(&self, read: impl FnOnce(&Checkpoint) -> T) -> T {
        match self.uncommitted.as_ref().and_then(|it| it.edited.as_ref()) {
            Some((checkpoint, _)) => read(checkpoint),
            None => self.epoch.checkpoint(read),
        }
    }

    /// The target has writes of its own by then, which a late change from the source could overwrite.
    async fn wait_while_cut_over(&mut self) {
        if self.last.open.is_none() && self.epoch.checkpoint(|checkpoint| checkpoint.is_cut_over) {
            let state = &self.epoch.state;
            state.send_modify(|state| state.has_waiting_change = true);
            state.subscribe().wait_for(|state| !state.checkpoint.is_cut_over).await.ok();
            state.send_modify(|state| state.has_waiting_change = false);
        }
    }

    /// The source was read again from an earlier point, so an unfinished transaction will come again from its start.
    async fn go_back_to(&mut self, point: Point) -> Result<(), Fault> {
        if self.last.open.is_some() {
            self.writer.target.rollback().await?;
            (self.uncommitted, self.applied) = (None, self.committed.clone());
        }
        if point.open.is_some() || point.order > self.order() {
            return Err(Fault::transient(SPOOL_FAILED, "the spool skips changes that the target lacks"));
        }
        self.last = point;
        Ok(())
    }

    /// Commits nothing inside a source transaction. With nothing uncommitted, it only checks the epoch.
    pub async fn commit(&mut self) -> Result<(), Fault> {
        let is_live = self.is_live();
        if self.last.open.is_some() {
            // The rest of the transaction needs the room. If the target loses it, it is read from the source again.
            let is_short = is_live && self.epoch.spool.shortage().is_some();
            return if is_short { self.epoch.release_spool(&self.last) } else { Ok(()) };
        }
        match self.uncommitted.take().filter(|_| is_live) {
            None => self.writer.target.commit(&[]).await?,
            Some(Uncommitted { edited, last_committed_at, .. }) => {
                let edits = edited.into_iter().flat_map(|(_, edits)| edits).chain([edit::applied(&self.applied)]);
                self.epoch.commit(&mut self.writer, &edit::net(edits)).await?;
                if last_committed_at.is_some() {
                    self.epoch.state.send_modify(|state| state.last_committed_at = last_committed_at);
                }
            }
        }
        self.committed.clone_from(&self.applied);
        if is_live {
            self.epoch.release_spool(&record::point(&self.applied.position))?;
        }
        if self.writer.has_outgrown_its_share(self.opened_bytes) { self.renew_writer().await } else { Ok(()) }
    }

    pub async fn renew_writer(&mut self) -> Result<(), Fault> {
        self.writer = self.epoch.join(&self.course.scope()).await?;
        self.opened_bytes = self.writer.memory_bytes();
        Ok(())
    }
}
