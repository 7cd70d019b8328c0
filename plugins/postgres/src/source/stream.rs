//! The replication stream: reads pgoutput, keeps the server informed, and watches the catalog beside it.

use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, Instant};

use sqlflow_sdk::batch::Operation;
use sqlflow_sdk::{Batcher, ChangeBatch, Changes, Position, Result, Table, TableId, TablePatterns};

use super::batcher::{self, Layout, Mark};
use super::feed::{Fed, Feed, now_micros};
use super::pgoutput::{self, Message, Relation, Tuple};
use super::schema_changed;
use super::slot::{self, Lsn};
use super::watch::{Captured, Watch};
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

pub struct Stream {
    feed: Feed,
    /// What is left of the last that was fed, and how its messages are framed.
    block: Block,
    is_bulk: bool,
    watch: Watch,
    layouts: BTreeMap<TableId, Layout>,
    batcher: Batcher<Mark>,
    /// Partitions seen in the catalog, each with a position by which it existed.
    announced: Vec<(Lsn, Table)>,
    status_due: Instant,
    catalog_due: Instant,
    backlog_due: Instant,
}

impl Stream {
    pub fn new(feed: Feed, watch: Watch, start: Position) -> Self {
        let (block, layouts, announced) = Default::default();
        let (batcher, now) = (Batcher::new(Mark { lsn: Lsn::of(&start), source: start.source }), Instant::now());
        let (status_due, catalog_due, backlog_due) = (now, now + CATALOG_INTERVAL, now + BACKLOG_INTERVAL);
        Self { feed, block, is_bulk: false, watch, layouts, batcher, announced, status_due, catalog_due, backlog_due }
    }

    pub fn next(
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
        while !(self.batcher.has_ready() || self.batcher.is_overfull())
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
        for table in drift.new_partitions {
            if self.announced.iter().all(|(_, known)| known.id != table.id) {
                // Not before the stream gets there: until then, a default partition may hold rows of its range.
                self.announced.push((connection.run("SELECT pg_current_wal_insert_lsn()")?.concat().parse()?, table));
            }
        }
        self.restamp(drift.stamps)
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
            Message::Begin { commit_start, committed_at } => {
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
            Message::Truncate(tables) => self.batcher.interject(Changes::Truncate(tables)),
            Message::Remark => Ok(()),
        }
    }

    fn advance(&mut self, to: Lsn) {
        if !self.batcher.in_transaction() {
            self.batcher.boundary.lsn = self.batcher.boundary.lsn.max(to);
        }
    }

    fn add(&mut self, id: TableId, rows: &[(Operation, &Tuple<'_>)], bytes: usize) -> Result<()> {
        let known = self.watch.get(id).zip(self.layouts.get(&id));
        let (table, layout) = known.ok_or_else(|| malformed("a change to a table that it has not described"))?;
        batcher::add(&mut self.batcher, table, layout, rows, bytes)
    }

    /// A table is described before its first change and again after any DDL on it, hidden changes included.
    fn relation(
        &mut self,
        relation: &Relation<'_>,
        connection: &mut Connection,
        patterns: &TablePatterns,
    ) -> Result<()> {
        let label = format!("{}.{}", relation.schema, relation.name);
        for _ in 0..VISIBILITY_WAITS {
            if self.watch.get(relation.id).is_some() {
                break;
            }
            self.check_catalog(connection, patterns)?;
            match self.announced.iter().position(|(_, table)| table.id == relation.id) {
                Some(place) => self.define_with_ancestors(place)?,
                None => connection.run("SELECT pg_sleep(0.1)").and_then(|_| self.send_status())?,
            }
        }
        let stamps = self.watch.check_tables(connection, vec![relation.id])?;
        self.restamp(stamps)?;
        let table = self
            .watch
            .get(relation.id)
            .ok_or_else(|| schema_changed(&label, "it is in the log, but not replicated"))?;
        let layout = layout(table, relation).map_err(|what| schema_changed(&label, what))?;
        self.layouts.insert(relation.id, layout);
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

/// The catalog shows the table as it is now; this shows it as it was when the rows were written.
fn layout(captured: &Captured, relation: &Relation<'_>) -> std::result::Result<Layout, String> {
    let Captured { table, stamp, .. } = captured;
    if let Some(new) = relation.columns.iter().find(|sent| stamp.columns.iter().all(|known| known.name != sent.name)) {
        return Err(format!("column {} was added", new.name));
    }
    let places = stamp.carried().enumerate().map(|(index, known)| {
        let place = relation.columns.iter().position(|sent| sent.name == known.name);
        let place = place.ok_or_else(|| format!("column {} was dropped", known.name))?;
        let sent = &relation.columns[place];
        if (sent.type_oid, sent.modifier) != (known.type_oid, known.modifier) {
            return Err(format!("column {} has another type", known.name));
        }
        if !relation.full_identity && (table.key.is_empty() || sent.in_identity != table.key.contains(&(index as u16)))
        {
            return Err("its key or replica identity changed".into());
        }
        Ok(place)
    });
    Ok(Layout { places: places.collect::<std::result::Result<_, _>>()?, width: relation.columns.len() })
}
