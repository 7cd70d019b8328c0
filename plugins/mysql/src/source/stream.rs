//! The stream: committed transactions into batches, with the position carried along.

use std::time::{Duration, Instant};

use sqlflow_sdk::{Batcher, Boundary, ChangeBatch, Changes, Fault, Position, Result, Revision};

use super::binlog::{Event, Gtids, Kind, LOG_PURGED, Log, Step, Transactions, purged};
use super::decoder::Decoder;
use super::mark::Mark;
use super::revision::{self, Cause};
use super::scope::Scope;
use crate::wire::Connection;

/// How long changes wait for more to share their batch.
const LINGER: Duration = Duration::from_millis(5);

pub struct Stream {
    transactions: Transactions,
    scope: Scope,
    decoder: Decoder,
    batcher: Batcher<Mark>,
    /// It waits until the transactions before it have been handed over.
    fault: Option<Fault>,
    /// The last boundary that was handed over.
    handed: Position,
    /// A statement that is to be followed once its transaction has been read.
    statement: Option<Cause>,
    /// Why the stream has ended, and where the next begins.
    end: Option<(Cause, Position)>,
}

impl Stream {
    /// With a `cause`, it only gives that revision.
    pub fn new(log: Log, start: Mark, scope: Scope, cause: Option<Cause>) -> Self {
        let handed = start.position();
        let end = cause.map(|cause| (cause, handed.clone()));
        let (transactions, decoder, batcher) = (Transactions::new(log), Decoder::default(), Batcher::new(start));
        Self { transactions, scope, decoder, batcher, fault: None, handed, statement: None, end }
    }

    pub fn revision(&self, connection: &mut Connection) -> Result<Option<Revision>> {
        let revise =
            |(cause, position): &(_, Position)| revision::revise(connection, &self.scope, cause, position.clone());
        self.end.as_ref().map(revise).transpose()
    }

    pub fn has_backlog(&self) -> bool {
        !self.transactions.log.is_drained
    }

    pub fn next(&mut self, connection: &mut Connection, wait: Duration) -> Result<Option<ChangeBatch>> {
        if self.fault.is_none() && self.end.is_none() && !self.batcher.has_ready() {
            match self.read(connection, Instant::now() + wait) {
                Err(fault) if self.decoder.has_begun_rows => return Err(fault),
                Err(fault) => {
                    self.batcher.abandon();
                    self.fault = Some(fault);
                }
                Ok(()) => {}
            }
            if !self.batcher.in_transaction() {
                self.batcher.seal()?;
                let stamps = self.scope.take_passed(self.batcher.boundary.place);
                if !stamps.is_empty() {
                    self.batcher.interject(Changes::Restamp(stamps))?;
                }
            }
        }
        // The next stream then begins at what was last handed over, and reads the rest again.
        let is_misread = matches!(self.end, Some((Cause::Misread(_), _)));
        let Some(batch) = self.batcher.take_ready().filter(|_| !is_misread) else {
            return self.fault.take().map_or(Ok(None), Err);
        };
        batch.end.iter().for_each(|end| self.handed.clone_from(end));
        Ok(Some(batch))
    }

    /// Until a batch is ready, or nothing more comes in time.
    fn read(&mut self, connection: &mut Connection, mut deadline: Instant) -> Result<()> {
        let mut is_lingering = false;
        while !self.batcher.has_ready() && self.end.is_none() {
            if !is_lingering && self.batcher.waiting_since().is_some() {
                (is_lingering, deadline) = (true, deadline.min(Instant::now() + LINGER));
            }
            let wants = |database: &str, table: &str| self.scope.find(database, table).is_some();
            match self.transactions.next(connection, deadline, &wants) {
                Ok(Some(step)) => self.take(step)?,
                Ok(None) => break,
                Err(fault) if fault.code == LOG_PURGED && !self.batcher.in_transaction() => {
                    self.batcher.boundary.skip_purged(connection, &mut self.transactions.log).map_err(|_| fault)?;
                    self.transactions.start_over();
                }
                Err(fault) => return Err(fault),
            }
        }
        Ok(())
    }

    fn take(&mut self, step: Step) -> Result<()> {
        match step {
            Step::Outside(event) => self.pass(&event),
            Step::Begin { end, committed_at } => {
                self.scope.now = end;
                self.batcher.begin(end.order(), committed_at)
            }
            // The rows of a `CREATE TABLE ... SELECT`, which are loaded.
            Step::Event(_) if self.statement.is_some() => Ok(()),
            Step::Event(event) => {
                match self.decoder.take(&self.scope, &event, &mut self.batcher)? {
                    Some(cause @ Cause::Misread(_)) => self.end = Some((cause, self.handed.clone())),
                    statement => self.statement = statement,
                }
                // Freed first, since it may hold a large value that sealing copies.
                drop(event);
                if self.batcher.is_overfull() { self.batcher.seal() } else { Ok(()) }
            }
            Step::End { end, gtid, file_stamp } => {
                let before = self.statement.take().map(|cause| (cause, self.batcher.boundary.clone()));
                let mark = &mut self.batcher.boundary;
                (mark.place, mark.file_stamp) = (end, file_stamp);
                mark.gtids = mark.gtids.take().zip(gtid).map(|(mut gtids, gtid)| {
                    gtids.add(gtid);
                    gtids
                });
                self.decoder.end_transaction();
                // The target must not pass the statement without its revision.
                if let Some((cause, before)) = before {
                    self.end = Some((cause, std::mem::replace(mark, before).position()));
                }
                self.batcher.commit()
            }
        }
    }

    /// Moves the position past an event between transactions.
    fn pass(&mut self, event: &Event) -> Result<()> {
        let mark = &mut self.batcher.boundary;
        match (event.kind, &mark.gtids) {
            // Whoever resumes must see these again, to know that the file before was whole.
            (Kind::Closing | Kind::Format, _) => return Ok(()),
            (kind, Some(gtids)) if kind.lists_earlier_gtids() && !gtids.covers(&Gtids::before_file(event)?) => {
                return Err(purged(format!("file {:06} follows transactions that were not read", event.end.file)));
            }
            _ => {}
        }
        (mark.place, mark.file_stamp) = (event.end, self.transactions.log.file_stamp);
        Ok(())
    }
}
