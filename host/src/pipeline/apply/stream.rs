//! From spool records to the target's transactions. Many of the source's share one, and none is ever split across two.

use std::collections::BTreeMap;
use std::time::Instant;

use sqlflow_control::status::Fault;
use sqlflow_relay::spool::{Point, Record};

use super::epoch::{Epoch, Gate};
use super::replay::{up_to, without_replays};
use super::writer::{Scope, Writer};
use crate::pipeline::checkpoint::{Applied, Checkpoint, Method, Pending, edit};
use crate::pipeline::faults::{SPOOL_FAILED, not_alterable};
use crate::pipeline::record;
use crate::sandbox::Role;
use crate::sandbox::model::{ChangeBatch, Changes, Edit, Position, Rhythm, Table, TableId};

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
    pub rhythm: Option<Rhythm>,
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

    pub fn has_uncommitted(&self) -> bool {
        self.uncommitted.is_some()
    }

    pub fn is_due(&self) -> bool {
        let Rhythm { interval_ms, bytes } = self.rhythm.unwrap_or(BACKLOG_RHYTHM);
        self.uncommitted
            .as_ref()
            .is_some_and(|it| it.bytes as u64 >= bytes || it.since.elapsed().as_millis() >= interval_ms.into())
    }

    pub fn order(&self) -> u128 {
        self.applied.position.order.key()
    }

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

    fn edit(&mut self, edits: Vec<Edit>) {
        let edited = &mut self.uncommitted.as_mut().expect("a record is being taken").edited;
        let (checkpoint, all) = edited.get_or_insert_with(|| (self.epoch.checkpoint(Checkpoint::clone), Vec::new()));
        checkpoint.update(&edits);
        all.extend(edits);
    }

    fn restamp(&mut self, stamps: Vec<(TableId, String)>) {
        if matches!(self.course, Course::Live) {
            let restamp =
                |(id, stamp)| self.checkpoint(|it| Some(edit::table(&Table { stamp, ..it.tables.get(&id)?.clone() })));
            self.edit(stamps.into_iter().filter_map(restamp).collect());
        }
    }

    async fn define(&mut self, table: Table) -> Result<(), Fault> {
        let is_known =
            self.checkpoint(|it| it.tables.get(&table.id).is_some_and(|known| known.version >= table.version));
        if is_known || !matches!(self.course, Course::Live) {
            return Ok(());
        }
        self.wait_while_cut_over().await;
        self.edit(vec![edit::table(&table)]);
        let is_merged = table.parent.is_some_and(|id| self.writer.mapping.adopts(id));
        if let Some(parent) = self.checkpoint(|it| it.pending.get(&table.parent?).cloned()) {
            let own = if is_merged { parent } else { Pending::new(Method::Load, "it is new") };
            self.edit(vec![edit::pending(table.id, Some(&own))]);
        } else if !is_merged {
            return self.writer.apply(&[], Changes::Define(table)).await;
        }
        let (database, checkpoint) = (&self.epoch.database, self.checkpoint(Checkpoint::clone));
        let mapping = database.present_mapping(&mut database.open().await?, &checkpoint).await?;
        if is_merged && mapping.catalog.tables.len() != self.writer.mapping.catalog.tables.len() {
            let message = format!("the new partition {} has another key than its table", table.label());
            return Err(
                Fault::needs_operator("schema-changed", message).with_advice("Reset the pipeline, and load it again.")
            );
        }
        self.writer.mapping = mapping;
        Ok(())
    }

    async fn reload(&mut self, tables: &[TableId], method: Method, why: &str) -> Result<(), Fault> {
        let what = self
            .checkpoint(|it| Vec::from_iter(tables.iter().filter_map(|id| Some(it.tables.get(id)?.label()))))
            .join(", ");
        let what = format!("table {what} has to be loaded again: {why}");
        if !matches!(self.course, Course::Live) {
            return Err(Fault::transient(OVERTAKEN, what));
        }
        if !self.epoch.is_alterable {
            return Err(not_alterable(&what));
        }
        self.wait_while_cut_over().await;
        let marks = tables.iter().map(|id| (*id, Pending::new(method, why))).collect();
        self.edit(self.checkpoint(|it| it.defer(marks, |id| self.writer.mapping.destination(id))));
        Ok(())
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
        let is_live = matches!(self.course, Course::Live);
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
