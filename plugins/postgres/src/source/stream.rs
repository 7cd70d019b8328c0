//! The replication stream: reads pgoutput, keeps the server informed, and watches the catalog beside it.

use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, Instant};

use sqlflow_sdk::batch::Operation;
use sqlflow_sdk::{Batcher, Boundary, ChangeBatch, Changes, Position, Result, Revision, Table, TableId, TablePatterns};

use super::batcher::{self, Mark};
use super::feed::{Fed, Feed, now_micros};
use super::layout::Layout;
use super::pgoutput::{self, Message, Relation, Tuple};
use super::revision::{self, Occasion};
use super::slot::{self, Lsn};
use super::stamp::Stamp;
use super::watch::Watch;
use crate::wire::{Block, Connection, malformed};

/// Well under any `wal_sender_timeout` in use. A request for a reply may be queued behind data, so it is not enough.
const STATUS_INTERVAL: Duration = Duration::from_millis(500);
const CATALOG_INTERVAL: Duration = Duration::from_secs(1);
/// The catalog is polled for at most one part in this many of the time.
const CATALOG_DUTY_DIVISOR: u32 = 50;
const BACKLOG_INTERVAL: Duration = Duration::from_secs(2);
/// How long fresh changes wait for company. Older ones are a backlog, and wait for a full batch.
const LINGER: Duration = Duration::from_millis(5);
const FRESH_MICROS: i64 = 1_000_000;
/// A commit is in the log a moment before other sessions see it: so many tenths of a second are allowed.
const VISIBILITY_WAITS: u32 = 30;
/// A new label shows nowhere in the log before a row has it.
const LABELS: &str = "SELECT count(*), sum(hashtext(enumlabel)) FROM pg_enum";

pub struct Stream {
    feed: Feed,
    /// What is left of the last that was fed, and how its messages are framed.
    block: Block,
    is_bulk: bool,
    watch: Watch,
    /// For each table that the log has described, or else why its rows cannot be read. None if it is not replicated.
    layouts: BTreeMap<TableId, Option<std::result::Result<Layout, String>>>,
    batcher: Batcher<Mark>,
    /// The last boundary that was handed over.
    handed: Position,
    /// The catalog as of there, and what has been handed over of its changes since.
    settled: Watch,
    unsettled: Vec<Changes>,
    /// Where the open transaction commits.
    commit_start: Lsn,
    /// By when the drops that the catalog shows had happened.
    drops_due: Option<Lsn>,
    /// The stream has come to there, and only hands over what it has.
    is_at_drops: bool,
    /// Once it is set, nothing more is handed over.
    occasion: Option<Occasion>,
    /// The tables that have lost a partition.
    bereft: Vec<TableId>,
    labels: Vec<String>,
    /// Partitions seen in the catalog, each with a position by which it existed.
    announced: Vec<(Lsn, Table)>,
    status_due: Instant,
    catalog_due: Instant,
    backlog_due: Instant,
}

impl Stream {
    pub fn new(feed: Feed, watch: Watch, start: Position) -> Self {
        let (batcher, now) = (Batcher::new(Mark { lsn: Lsn::of(&start), source: start.source }), Instant::now());
        Self {
            feed,
            block: Block::default(),
            is_bulk: false,
            settled: watch.clone(),
            unsettled: Vec::new(),
            watch,
            layouts: BTreeMap::new(),
            handed: batcher.boundary.position(),
            batcher,
            commit_start: Lsn::default(),
            drops_due: None,
            is_at_drops: false,
            occasion: None,
            bereft: Vec::new(),
            labels: Vec::new(),
            announced: Vec::new(),
            status_due: now,
            catalog_due: now,
            backlog_due: now + BACKLOG_INTERVAL,
        }
    }

    pub fn next(
        &mut self,
        connection: &mut Connection,
        patterns: &TablePatterns,
        wait: Duration,
    ) -> Result<Option<ChangeBatch>> {
        let Some(batch) = self.read(connection, patterns, wait)? else { return Ok(None) };
        if matches!(batch.changes, Changes::Rows(_)) && self.watch.uses_enums() {
            let labels = connection.run(LABELS)?;
            if mem::replace(&mut self.labels, labels) != self.labels {
                self.check_catalog(connection, patterns)?;
            }
        }
        if self.occasion.is_some() {
            return Ok(None);
        }
        if matches!(batch.changes, Changes::Define(_) | Changes::Restamp(_)) {
            self.unsettled.push(batch.changes.clone());
        }
        if let Some(end) = &batch.end {
            self.handed.clone_from(end);
            self.unsettled.drain(..).try_for_each(|changes| self.settled.follow(changes))?;
        }
        Ok(Some(batch))
    }

    pub fn revision(&mut self, connection: &mut Connection, patterns: &TablePatterns) -> Result<Option<Revision>> {
        let revise = |occasion| revision::revise(connection, &self.settled, patterns, occasion, self.handed.clone());
        self.occasion.as_ref().map(revise).transpose()
    }

    fn read(
        &mut self,
        connection: &mut Connection,
        patterns: &TablePatterns,
        wait: Duration,
    ) -> Result<Option<ChangeBatch>> {
        self.send_status_if_due()?;
        if Instant::now() >= self.catalog_due {
            self.check_catalog(connection, patterns)?;
        }
        let mut deadline = Instant::now() + wait;
        let mut lingering = false;
        loop {
            self.handle_block(connection, patterns)?;
            if self.occasion.is_some() {
                return Ok(None);
            }
            if self.is_at_drops {
                self.batcher.seal()?;
                let last = self.batcher.take_ready();
                self.occasion = last.is_none().then_some(Occasion { is_past_drops: true, ..Occasion::default() });
                return Ok(last);
            }
            if self.batcher.has_ready() {
                self.look_for_backlog(connection)?;
                return Ok(self.batcher.take_ready());
            }
            if !lingering && let Some(committed_at) = self.batcher.waiting_since() {
                lingering = true;
                if now_micros() - committed_at < FRESH_MICROS {
                    deadline = deadline.min(Instant::now() + LINGER);
                }
            }
            match self.feed.read(connection, self.batcher.boundary.lsn, deadline)? {
                Fed::Live(block) => (self.block, self.is_bulk) = (block, false),
                Fed::Bulk(block) => (self.block, self.is_bulk) = (block, true),
                Fed::Reached(position) => {
                    self.advance(position);
                    break;
                }
                Fed::Nothing => break,
            }
        }
        if !self.batcher.in_transaction() {
            let position = self.batcher.boundary.lsn;
            self.define(self.announced.partition_point(|(existed_by, _)| *existed_by <= position))?;
            self.batcher.seal()?;
        }
        if self.batcher.has_ready() {
            self.look_for_backlog(connection)?;
        }
        Ok(self.batcher.take_ready())
    }

    /// Stops early once a batch is ready.
    fn handle_block(&mut self, connection: &mut Connection, patterns: &TablePatterns) -> Result<()> {
        let mut block = mem::take(&mut self.block);
        while !(self.batcher.has_ready() || self.batcher.is_overfull() || self.is_at_drops || self.occasion.is_some())
            && let Some(bytes) = block.next()
        {
            let message = if self.is_bulk { pgoutput::parse_row(bytes) } else { pgoutput::parse(bytes) }?;
            self.handle(message, bytes.len(), connection, patterns)?;
        }
        // Freed first, since it may hold a large value that sealing copies.
        self.block = Some(block).filter(|block| !block.is_empty()).unwrap_or_default();
        if self.batcher.is_overfull() { self.batcher.seal() } else { Ok(()) }
    }

    /// Only when changes are arriving late: the walsender is as quick as anything at passing over other tables' log.
    fn look_for_backlog(&mut self, connection: &mut Connection) -> Result<()> {
        let is_late = self.batcher.last_committed_at().is_some_and(|at| now_micros() - at > FRESH_MICROS);
        if is_late && !self.batcher.in_transaction() && Instant::now() >= self.backlog_due {
            self.backlog_due = Instant::now() + BACKLOG_INTERVAL;
            if self.feed.catch_up(connection, self.batcher.boundary.lsn)? {
                self.block = Block::default();
            }
        }
        Ok(())
    }

    /// An order that covers all that is committed now.
    pub fn head(&mut self, connection: &mut Connection, patterns: &TablePatterns) -> Result<Lsn> {
        self.check_catalog(connection, patterns)?;
        slot::flushed_mark(connection).inspect(|mark| self.feed.await_position(*mark))
    }

    pub fn has_backlog(&self) -> bool {
        self.feed.has_backlog()
    }

    pub fn release(&mut self, through: Lsn) -> Result<()> {
        self.feed.release(through)?;
        self.send_status()
    }

    pub fn send_status_if_due(&mut self) -> Result<()> {
        if Instant::now() >= self.status_due { self.send_status() } else { Ok(()) }
    }

    fn check_catalog(&mut self, connection: &mut Connection, patterns: &TablePatterns) -> Result<()> {
        let started = Instant::now();
        let drift = self.watch.check(connection, patterns)?;
        self.catalog_due = Instant::now() + CATALOG_INTERVAL.max(started.elapsed() * CATALOG_DUTY_DIVISOR);
        if drift.is_urgent() {
            self.occasion.get_or_insert_default();
        } else if drift.needs_revision() && self.drops_due.is_none() {
            self.drops_due = Some(slot::flushed_mark(connection).inspect(|mark| self.feed.await_position(*mark))?);
        }
        self.bereft = drift.dropped.iter().filter_map(|id| self.watch.get(*id)?.table.parent).collect();
        for table in drift.new_partitions {
            if self.announced.iter().all(|(_, known)| known.id != table.id) {
                // Not before the stream gets there: until then, a default partition may hold rows of its range.
                self.announced.push((connection.run("SELECT pg_current_wal_insert_lsn()")?.concat().parse()?, table));
            }
        }
        self.restamp(drift.stamps)?;
        // Targets whose stamps are alike can share a reader again.
        let reached = Lsn::of(&self.handed).0;
        let passed =
            self.watch.tables.values_mut().filter(|it| it.stamp.past.as_ref().is_some_and(|past| past.until < reached));
        let stamps = passed.map(|captured| {
            let mut stamp: Stamp = captured.stamp.clone();
            stamp.past = None;
            captured.set_stamp(stamp)
        });
        let stamps = stamps.collect();
        self.restamp(stamps)
    }

    fn send_status(&mut self) -> Result<()> {
        self.status_due = Instant::now() + STATUS_INTERVAL;
        self.feed.send_status(self.batcher.boundary.lsn)
    }

    fn handle(
        &mut self,
        message: Message<'_>,
        bytes: usize,
        connection: &mut Connection,
        patterns: &TablePatterns,
    ) -> Result<()> {
        match message {
            Message::Keepalive { sent, wants_reply } => {
                self.advance(sent);
                if wants_reply { self.send_status() } else { Ok(()) }
            }
            // One past the start of its commit record is the first position that covers it.
            Message::Begin { commit_start, .. } if self.drops_due.is_some_and(|due| due <= commit_start) => {
                self.is_at_drops = true;
                Ok(())
            }
            Message::Begin { commit_start, committed_at } => {
                self.commit_start = commit_start;
                self.batcher.begin(Lsn(commit_start.0 + 1).order(), committed_at)
            }
            Message::Commit { end } => {
                self.batcher.boundary.lsn = self.batcher.boundary.lsn.max(end);
                self.batcher.commit()
            }
            Message::Relation(relation) => self.relation(&relation, connection, patterns),
            Message::Insert { table, new } => self.add(table, &[(Operation::Insert, &new)], bytes),
            Message::Update { table, old: None, new } => self.add(table, &[(Operation::Update, &new)], bytes),
            Message::Update { table, old: Some(old), new } => {
                self.add(table, &[(Operation::Before, &old), (Operation::Update, &new)], bytes)
            }
            Message::Delete { table, old } => self.add(table, &[(Operation::Delete, &old)], bytes),
            Message::Truncate(mut tables) => {
                tables.retain(|id| self.watch.get(*id).is_some() && !self.is_void(*id));
                if tables.is_empty() { Ok(()) } else { self.batcher.interject(Changes::Truncate(tables)) }
            }
            Message::Remark => Ok(()),
        }
    }

    fn advance(&mut self, to: Lsn) {
        if !self.batcher.in_transaction() {
            // Whoever waits for a later position then also waits for the revision.
            self.is_at_drops |= self.drops_due.is_some_and(|due| due <= to);
            self.batcher.boundary.lsn = self.batcher.boundary.lsn.max(if self.is_at_drops { Lsn(0) } else { to });
        }
    }

    fn is_void(&self, id: TableId) -> bool {
        let past = self.watch.get(id).and_then(|captured| captured.stamp.past.as_ref());
        past.is_some_and(|past| past.is_void && self.commit_start.0 < past.until)
    }

    fn add(&mut self, id: TableId, rows: &[(Operation, &Tuple<'_>)], bytes: usize) -> Result<()> {
        let layout = self.layouts.get(&id).ok_or_else(|| malformed("a change to a table that it has not described"))?;
        match self.watch.get(id).zip(layout.as_ref()).filter(|_| !self.is_void(id)) {
            Some((table, Ok(layout))) => return batcher::add(&mut self.batcher, table, layout, rows, bytes),
            Some((_, Err(why))) => {
                self.occasion = Some(Occasion { misread: Some((id, why.clone())), ..Occasion::default() })
            }
            None => {}
        }
        Ok(())
    }

    /// A table is described before its first change and again after any DDL on it, hidden changes included.
    fn relation(
        &mut self,
        relation: &Relation<'_>,
        connection: &mut Connection,
        patterns: &TablePatterns,
    ) -> Result<()> {
        let (id, mut layout) = (relation.id, None);
        for _ in 0..VISIBILITY_WAITS {
            if self.watch.get(id).is_none() {
                let exists = connection.exists("SELECT FROM pg_class WHERE oid = $1::oid", &[&id.to_string()])?;
                self.check_catalog(connection, patterns)?;
                match self.announced.iter().position(|(_, table)| table.id == id) {
                    Some(place)
                        if let Some(parent) = self.announced[place].1.parent.filter(|it| self.bereft.contains(it)) =>
                    {
                        self.occasion.get_or_insert_default().refilled = Some(parent);
                        break;
                    }
                    Some(place) => self.define_with_ancestors(place)?,
                    None if exists || self.occasion.is_some() => break,
                    None => {}
                }
            }
            let drift = self.watch.check_tables(connection, vec![id])?;
            if drift.is_urgent() {
                self.occasion.get_or_insert_default();
            }
            let is_explained = drift.needs_revision() || self.is_void(id);
            self.restamp(drift.stamps)?;
            layout = self.watch.get(id).map(|captured| Layout::of(captured, relation));
            if is_explained || matches!(layout, Some(Ok(_))) {
                break;
            }
            connection.run("SELECT pg_sleep(0.1)").and_then(|_| self.send_status())?;
        }
        self.layouts.insert(id, layout);
        Ok(())
    }

    fn restamp(&mut self, stamps: Vec<(TableId, String)>) -> Result<()> {
        if stamps.is_empty() { Ok(()) } else { self.batcher.interject(Changes::Restamp(stamps)) }
    }

    /// Defines the first `count` announced partitions.
    fn define(&mut self, count: usize) -> Result<()> {
        (0..count).try_for_each(|_| self.define_with_ancestors(0))
    }

    fn define_with_ancestors(&mut self, place: usize) -> Result<()> {
        let (_, table) = self.announced.remove(place);
        if let Some(parent) = self.announced.iter().position(|(_, other)| Some(other.id) == table.parent) {
            self.define_with_ancestors(parent)?;
        }
        self.watch.add(table.clone())?;
        self.batcher.interject(Changes::Define(table))
    }
}
