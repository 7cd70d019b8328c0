//! The replication stream: turns pgoutput's messages into batches.

use std::mem;
use std::time::{Duration, Instant};

use sqlflow_sdk::batch::Operation;
use sqlflow_sdk::{Batcher, ChangeBatch, Changes, Position, Result, Revision, TableId};

use super::batcher::{self, Mark};
use super::feed::{Fed, Feed, now_micros};
use super::lsn::{self, Lsn};
use super::pgoutput::{self, Message, Tuple};
use super::tracker::Tracker;
use crate::wire::{Block, Connection};

const BACKLOG_INTERVAL: Duration = Duration::from_secs(2);
/// How long fresh changes wait for company. Older ones are a backlog, and wait for a full batch.
const LINGER: Duration = Duration::from_millis(5);
const FRESH_MICROS: i64 = 1_000_000;

pub struct Stream {
    feed: Feed,
    /// What is left of the last block that was fed.
    block: Block,
    /// Whether its messages are framed as the rows of a COPY.
    is_bulk: bool,
    tracker: Tracker,
    batcher: Batcher<Mark>,
    /// Where the open transaction commits.
    commit_start: Lsn,
    /// The stream has come to where tables or columns were dropped, and only hands over what it has.
    is_at_drops: bool,
    backlog_due: Instant,
}

impl Stream {
    pub fn new(feed: Feed, tracker: Tracker, start: Position) -> Self {
        Self {
            feed,
            block: Block::default(),
            is_bulk: false,
            tracker,
            batcher: Batcher::new(Mark { lsn: Lsn::of(&start), source: start.source }),
            commit_start: Lsn::default(),
            is_at_drops: false,
            backlog_due: Instant::now() + BACKLOG_INTERVAL,
        }
    }

    pub fn next(&mut self, connection: &mut Connection, wait: Duration) -> Result<Option<ChangeBatch>> {
        self.send_status_if_due()?;
        self.tracker.check_if_due(connection, &mut self.batcher)?;
        self.fill(connection, Instant::now() + wait)?;
        let Some(batch) = self.batcher.take_ready() else { return Ok(None) };
        self.tracker.hand_over(batch, connection, &mut self.batcher)
    }

    pub fn revision(&self, connection: &mut Connection) -> Result<Option<Revision>> {
        self.tracker.revision(connection)
    }

    /// A position that covers all that is committed now.
    pub fn head(&mut self, connection: &mut Connection) -> Result<Lsn> {
        self.tracker.check(connection, &mut self.batcher)?;
        lsn::flushed_mark(connection).inspect(|mark| self.feed.await_position(*mark))
    }

    pub fn has_backlog(&self) -> bool {
        self.feed.has_backlog()
    }

    pub fn release(&mut self, through: Lsn) -> Result<()> {
        self.feed.release(through)?;
        self.feed.send_status(self.batcher.boundary.lsn)
    }

    pub fn send_status_if_due(&mut self) -> Result<()> {
        self.feed.send_status_if_due(self.batcher.boundary.lsn)
    }

    /// Reads until a batch is ready, the deadline has passed, or the stream has ended.
    fn fill(&mut self, connection: &mut Connection, mut deadline: Instant) -> Result<()> {
        let mut lingering = false;
        loop {
            self.handle_block(connection)?;
            if self.tracker.has_ended() {
                return Ok(());
            }
            if self.is_at_drops {
                return self.drain();
            }
            if self.batcher.has_ready() {
                return self.look_for_backlog(connection);
            }
            if !lingering && let Some(committed_at) = self.batcher.waiting_since() {
                lingering = true;
                if now_micros() - committed_at < FRESH_MICROS {
                    deadline = deadline.min(Instant::now() + LINGER);
                }
            }
            if let Some(due) = self.tracker.drops_due() {
                self.feed.await_position(due);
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
            self.tracker.define_reached(&mut self.batcher)?;
            self.batcher.seal()?;
        }
        self.look_for_backlog(connection)
    }

    /// Ends the stream once all that came before the drops has been handed over.
    fn drain(&mut self) -> Result<()> {
        self.batcher.seal()?;
        if !self.batcher.has_ready() {
            self.tracker.end_at_drops();
        }
        Ok(())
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

    /// Stops early once a batch is ready.
    fn handle_block(&mut self, connection: &mut Connection) -> Result<()> {
        let mut block = mem::take(&mut self.block);
        while !(self.batcher.has_ready() || self.batcher.is_overfull() || self.is_at_drops || self.tracker.has_ended())
            && let Some(bytes) = block.next()
        {
            let message = if self.is_bulk { pgoutput::parse_row(bytes) } else { pgoutput::parse(bytes) }?;
            self.handle(message, bytes.len(), connection)?;
        }
        // Freed first, since it may hold a large value that sealing copies.
        self.block = Some(block).filter(|block| !block.is_empty()).unwrap_or_default();
        if self.batcher.is_overfull() { self.batcher.seal() } else { Ok(()) }
    }

    fn handle(&mut self, message: Message<'_>, bytes: usize, connection: &mut Connection) -> Result<()> {
        match message {
            Message::Keepalive { sent, wants_reply } => {
                self.advance(sent);
                if wants_reply { self.feed.send_status(self.batcher.boundary.lsn) } else { Ok(()) }
            }
            Message::Begin { commit_start, .. } if self.tracker.drops_due().is_some_and(|due| due <= commit_start) => {
                self.is_at_drops = true;
                Ok(())
            }
            Message::Begin { commit_start, committed_at } => {
                self.commit_start = commit_start;
                // One past the start of its commit record is the first position that covers it.
                self.batcher.begin(Lsn(commit_start.0 + 1).order(), committed_at)
            }
            Message::Commit { end } => {
                self.batcher.boundary.lsn = self.batcher.boundary.lsn.max(end);
                self.batcher.commit()
            }
            Message::Relation(relation) => {
                let received = self.batcher.boundary.lsn;
                let keep_alive = || self.feed.send_status(received);
                self.tracker.describe(&relation, self.commit_start, connection, &mut self.batcher, keep_alive)
            }
            Message::Insert { table, new } => self.add(table, &[(Operation::Insert, &new)], bytes),
            Message::Update { table, old: None, new } => self.add(table, &[(Operation::Update, &new)], bytes),
            Message::Update { table, old: Some(old), new } => {
                self.add(table, &[(Operation::Before, &old), (Operation::Update, &new)], bytes)
            }
            Message::Delete { table, old } => self.add(table, &[(Operation::Delete, &old)], bytes),
            Message::Truncate(mut tables) => {
                tables.retain(|id| self.tracker.replicates(*id, self.commit_start));
                if tables.is_empty() { Ok(()) } else { self.batcher.interject(Changes::Truncate(tables)) }
            }
            Message::Remark => Ok(()),
        }
    }

    /// Moves the boundary over log that has no changes for the pipeline.
    fn advance(&mut self, to: Lsn) {
        if self.batcher.in_transaction() {
            return;
        }
        // It stops short of the drops, so that whoever waits for a later position also waits for the revision.
        self.is_at_drops |= self.tracker.drops_due().is_some_and(|due| due <= to);
        if !self.is_at_drops {
            self.batcher.boundary.lsn = self.batcher.boundary.lsn.max(to);
        }
    }

    fn add(&mut self, id: TableId, rows: &[(Operation, &Tuple<'_>)], bytes: usize) -> Result<()> {
        let Some((table, layout)) = self.tracker.layout(id, self.commit_start)? else { return Ok(()) };
        batcher::add(&mut self.batcher, table, layout, rows, bytes)
    }
}
