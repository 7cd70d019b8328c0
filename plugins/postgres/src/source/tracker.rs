//! Keeps the captured catalog in step with the stream, and decides when the stream must end for a revision.
//!
//! The source's catalog shows a change at once, while the stream may be far behind it. A harmless change becomes a new
//! stamp, and a new partition is defined when the stream gets to it. A drop waits for the rows that came before it.
//! Anything else ends the stream at once.

use std::collections::BTreeMap;
use std::mem;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::{Duration, Instant};

use sqlflow_sdk::{Batcher, ChangeBatch, Changes, Position, Result, Revision, Table, TableId, TablePatterns};

use super::batcher::Mark;
use super::layout::Layout;
use super::lsn::{self, Lsn};
use super::pgoutput::Relation;
use super::revision::{self, Occasion};
use super::watch::{Captured, Watch};
use crate::wire::{Connection, malformed};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The catalog is polled for at most one part in this many of the time.
const CHECK_DUTY_DIVISOR: u32 = 50;
/// A commit is in the log a moment before other sessions see it: so many tenths of a second are allowed.
const VISIBILITY_WAITS: u32 = 30;
/// An enum's new label shows nowhere in the log before a row has it.
const LABELS: &str = "SELECT count(*), sum(hashtext(enumlabel)) FROM pg_enum";

pub struct Tracker {
    patterns: TablePatterns,
    /// The catalog as of where the stream reads.
    watch: Watch,
    handed: Handed,
    /// For each table that the log has described, its layout or why there is none. None if it is not replicated.
    layouts: BTreeMap<TableId, Option<std::result::Result<Layout, String>>>,
    /// Partitions seen in the catalog and not yet defined, each with a position by which it existed.
    announced: Vec<(Lsn, Table)>,
    /// The tables that have lost a partition.
    bereft: Vec<TableId>,
    /// What [`LABELS`] last gave.
    labels: Vec<String>,
    check_due: Instant,
    /// By when the drops that the catalog shows had happened.
    drops_due: Option<Lsn>,
    /// Once it is set, nothing more is handed over.
    occasion: Option<Occasion>,
}

/// What the host has been given. A revision starts from here.
struct Handed {
    /// The last transaction boundary.
    position: Position,
    /// The catalog as of there.
    watch: Watch,
    /// Its changes since.
    unsettled: Vec<Changes>,
}

impl Tracker {
    pub fn new(watch: Watch, patterns: TablePatterns, start: Position) -> Self {
        let handed = Handed { position: start, watch: watch.clone(), unsettled: Vec::new() };
        let (layouts, announced, bereft, labels, drops_due, occasion) = Default::default();
        let check_due = Instant::now();
        Self { patterns, watch, handed, layouts, announced, bereft, labels, check_due, drops_due, occasion }
    }

    pub fn has_ended(&self) -> bool {
        self.occasion.is_some()
    }

    pub fn drops_due(&self) -> Option<Lsn> {
        self.drops_due
    }

    /// Ends the stream, which has handed over all that came before the drops.
    pub fn end_at_drops(&mut self) {
        self.occasion = Some(Occasion { is_past_drops: true, ..Occasion::default() });
    }

    /// None until the stream has ended.
    pub fn revision(&self, connection: &mut Connection) -> Result<Option<Revision>> {
        let Handed { position, watch, .. } = &self.handed;
        let revise = |occasion| revision::revise(connection, watch, &self.patterns, occasion, position.clone());
        self.occasion.as_ref().map(revise).transpose()
    }

    /// Notes a batch as handed over, or withholds it if the stream has to end first.
    pub fn hand_over(
        &mut self,
        batch: ChangeBatch,
        connection: &mut Connection,
        batcher: &mut Batcher<Mark>,
    ) -> Result<Option<ChangeBatch>> {
        if matches!(batch.changes, Changes::Rows(_)) && !self.has_ended() && self.watch.uses_enums() {
            let labels = connection.run(LABELS)?;
            if mem::replace(&mut self.labels, labels) != self.labels {
                self.check(connection, batcher)?;
            }
        }
        if self.has_ended() {
            return Ok(None);
        }
        let Handed { position, watch, unsettled } = &mut self.handed;
        if matches!(batch.changes, Changes::Define(_) | Changes::Restamp(_)) {
            unsettled.push(batch.changes.clone());
        }
        if let Some(end) = &batch.end {
            position.clone_from(end);
            unsettled.drain(..).try_for_each(|changes| watch.follow(changes))?;
        }
        Ok(Some(batch))
    }

    pub fn check_if_due(&mut self, connection: &mut Connection, batcher: &mut Batcher<Mark>) -> Result<()> {
        if Instant::now() >= self.check_due { self.check(connection, batcher) } else { Ok(()) }
    }

    /// Compares the whole catalog with the source's.
    pub fn check(&mut self, connection: &mut Connection, batcher: &mut Batcher<Mark>) -> Result<()> {
        let started = Instant::now();
        let drift = self.watch.check(connection, &self.patterns)?;
        self.check_due = Instant::now() + CHECK_INTERVAL.max(started.elapsed() * CHECK_DUTY_DIVISOR);
        if drift.is_urgent() {
            self.occasion.get_or_insert_default();
        } else if drift.needs_revision() && self.drops_due.is_none() {
            self.drops_due = Some(lsn::flushed_mark(connection)?);
        }
        self.bereft = drift.dropped.iter().filter_map(|id| self.watch.get(*id)?.table.parent).collect();
        for table in drift.new_partitions {
            if self.announced.iter().all(|(_, known)| known.id != table.id) {
                // Not before the stream gets there: until then, a default partition may hold rows of its range.
                self.announced.push((lsn::insert_point(connection)?, table));
            }
        }
        restamp(batcher, drift.stamps)?;
        restamp(batcher, self.watch.forget_pasts(Lsn::of(&self.handed.position)))
    }

    /// Takes the log's description of a table, which comes before its first change and again after any DDL on it,
    /// hidden changes included. `keep_alive` is called while the catalog has yet to show that DDL.
    pub fn describe(
        &mut self,
        relation: &Relation<'_>,
        commit_start: Lsn,
        connection: &mut Connection,
        batcher: &mut Batcher<Mark>,
        mut keep_alive: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        let (id, mut layout) = (relation.id, None);
        for _ in 0..VISIBILITY_WAITS {
            if self.watch.get(id).is_none() && self.meet(id, connection, batcher)?.is_break() {
                break;
            }
            let drift = self.watch.check_tables(connection, vec![id])?;
            if drift.is_urgent() {
                self.occasion.get_or_insert_default();
            }
            let captured = self.watch.get(id);
            let is_explained = drift.needs_revision() || captured.is_some_and(|it| it.is_void_at(commit_start));
            restamp(batcher, drift.stamps)?;
            layout = captured.map(|captured| Layout::of(captured, relation));
            if is_explained || matches!(layout, Some(Ok(_))) {
                break;
            }
            connection.run("SELECT pg_sleep(0.1)").and_then(|_| keep_alive())?;
        }
        self.layouts.insert(id, layout);
        Ok(())
    }

    /// Looks up a table that is not captured, and defines it if it is a new partition. Breaks if waiting is no use.
    fn meet(
        &mut self,
        id: TableId,
        connection: &mut Connection,
        batcher: &mut Batcher<Mark>,
    ) -> Result<ControlFlow<()>> {
        let exists = connection.exists("SELECT FROM pg_class WHERE oid = $1::oid", &[&id.to_string()])?;
        self.check(connection, batcher)?;
        let Some(place) = self.announced.iter().position(|(_, table)| table.id == id) else {
            return Ok(if exists || self.has_ended() { Break(()) } else { Continue(()) });
        };
        if let Some(parent) = self.announced[place].1.parent.filter(|parent| self.bereft.contains(parent)) {
            self.occasion.get_or_insert_default().refilled = Some(parent);
            return Ok(Break(()));
        }
        self.define_with_ancestors(place, batcher).map(Continue)
    }

    /// Whether the table's changes in the transaction that commits at `commit_start` are replicated.
    pub fn replicates(&self, id: TableId, commit_start: Lsn) -> bool {
        self.watch.get(id).is_some_and(|captured| !captured.is_void_at(commit_start))
    }

    /// How to read a change to the table. None if it is passed over, or cannot be read, which ends the stream.
    #[inline]
    pub fn layout(&mut self, id: TableId, commit_start: Lsn) -> Result<Option<(&Captured, &Layout)>> {
        let layout = self.layouts.get(&id).ok_or_else(|| malformed("a change to a table that it has not described"))?;
        Ok(match self.watch.get(id).filter(|it| !it.is_void_at(commit_start)).zip(layout.as_ref()) {
            Some((captured, Ok(layout))) => Some((captured, layout)),
            Some((_, Err(why))) => {
                self.occasion = Some(Occasion { misread: Some((id, why.clone())), ..Occasion::default() });
                None
            }
            None => None,
        })
    }

    /// Defines the announced partitions that existed by the batcher's boundary.
    pub fn define_reached(&mut self, batcher: &mut Batcher<Mark>) -> Result<()> {
        while self.announced.first().is_some_and(|(existed_by, _)| *existed_by <= batcher.boundary.lsn) {
            self.define_with_ancestors(0, batcher)?;
        }
        Ok(())
    }

    fn define_with_ancestors(&mut self, place: usize, batcher: &mut Batcher<Mark>) -> Result<()> {
        let (_, table) = self.announced.remove(place);
        if let Some(parent) = self.announced.iter().position(|(_, other)| Some(other.id) == table.parent) {
            self.define_with_ancestors(parent, batcher)?;
        }
        self.watch.add(table.clone())?;
        batcher.interject(Changes::Define(table))
    }
}

fn restamp(batcher: &mut Batcher<Mark>, stamps: Vec<(TableId, String)>) -> Result<()> {
    if stamps.is_empty() { Ok(()) } else { batcher.interject(Changes::Restamp(stamps)) }
}
