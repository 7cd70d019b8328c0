//! The capture loop: from the source's log into the spool, however slow the target is.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use sqlflow_control::status::Fault;
use sqlflow_relay::spool::{OpenTransaction, Point, Record, Spool, SpoolError};
use tokio::time::sleep;

use super::monitor::Monitor;
use crate::pipeline::database::SourceDatabase;
use crate::pipeline::record;
use crate::pipeline::setback::spool_fault;
use crate::sandbox::model::{Catalog, ChangeBatch, Changes};
use crate::sandbox::{Role, Source};

/// The longest that a release, or a question about the log's end, waits for its turn.
const WAIT: Duration = Duration::from_millis(50);
/// The same once the source has been quiet for a while, since each turn costs an idle agent processor time.
const IDLE_WAIT: Duration = Duration::from_millis(250);
const IDLE_AFTER: Duration = Duration::from_secs(3);
/// Each heartbeat costs the target a commit. If both databases share a log, it even causes the next one.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
const MEASURE_INTERVAL: Duration = Duration::from_secs(2);
/// Past this the log is measured more often, since its figures change fast.
const BEHIND_BYTES: u64 = 1 << 20;
/// An instance keeps the memory that a large value took. After this long with no changes, a fresh one takes over.
const RENEWAL_AFTER: Duration = Duration::from_secs(5);
/// A spool that is full at times for a moment is no news.
const WARN_AFTER: Duration = Duration::from_secs(2);

/// Goes on from the spool's last transaction boundary.
pub async fn read(
    database: &SourceDatabase,
    catalog: Catalog,
    spool: Spool,
    monitor: &Monitor,
) -> Result<Infallible, Fault> {
    loop {
        let tail = spool.tail().boundary();
        let mut source = database.open().await?;
        source.open_stream(&catalog, &record::position(&tail)?).await?;
        monitor.update(|view| {
            (view.is_reading, view.released) = (true, 0);
            view.lag.resume(tail.order);
        });
        let (run, now) = (rand::random(), Instant::now());
        Reader { source, spool: &spool, monitor, tail, run, appended_at: now, measure_due: now }.run().await?;
    }
}

struct Reader<'a> {
    source: Source,
    spool: &'a Spool,
    monitor: &'a Monitor,
    tail: Point,
    run: u64,
    appended_at: Instant,
    measure_due: Instant,
}

impl Reader<'_> {
    /// Returns when the instance is to be renewed.
    async fn run(mut self) -> Result<(), Fault> {
        let (mut heartbeat, mut changed_at, opened_bytes) = (None, Instant::now(), self.source.memory_bytes());
        loop {
            self.tend_source().await?;
            let wait = if changed_at.elapsed() > IDLE_AFTER { IDLE_WAIT } else { WAIT };
            match self.source.next_changes(wait.as_millis() as u32).await? {
                Some(batch) if batch.changes != Changes::Heartbeat => {
                    (heartbeat, changed_at) = (None, Instant::now());
                    self.append(batch).await?;
                }
                quiet => {
                    heartbeat = quiet.or(heartbeat);
                    self.monitor.note_quiet_source();
                }
            }
            if let Some(batch) = heartbeat.take_if(|_| self.wants_heartbeat()) {
                self.append(batch).await?;
            }
            if self.tail.open.is_none() && changed_at.elapsed() > RENEWAL_AFTER && self.source.has_swollen(opened_bytes)
            {
                return Ok(());
            }
        }
    }

    /// Passes on what the target has flushed, and asks what others want to know.
    async fn tend_source(&mut self) -> Result<(), Fault> {
        let (head, applied, released) = {
            let view = self.monitor.view();
            (view.head, view.standing.as_ref().map(|standing| standing.applied.position.clone()), view.released)
        };
        if let Some(position) = applied.as_ref().filter(|position| position.order.key() > released) {
            self.source.release(position).await?;
            self.monitor.update(|view| view.released = position.order.key());
        }
        if head.answered < head.asked {
            let order = self.source.head().await?.key();
            self.monitor.update(|view| (view.head.answered, view.head.order) = (head.asked, order));
        }
        if let Some(applied) = applied.filter(|_| Instant::now() >= self.measure_due) {
            let log = self.source.measure_log(applied.order).await?;
            self.monitor.update(|view| view.log = log);
            let is_behind = log.is_some_and(|log| log.has_backlog || log.behind_bytes > BEHIND_BYTES);
            self.measure_due = Instant::now() + if is_behind { 4 * WAIT } else { MEASURE_INTERVAL };
        }
        Ok(())
    }

    fn wants_heartbeat(&self) -> bool {
        let is_awaited = self.tail.open.is_some() || self.tail.order < self.monitor.view().head.order;
        is_awaited || self.appended_at.elapsed() >= HEARTBEAT_INTERVAL
    }

    async fn append(&mut self, batch: ChangeBatch) -> Result<(), Fault> {
        self.require_in_order(&batch)?;
        let to = match &batch.end {
            Some(end) => record::point(end),
            None => {
                let parts = self.tail.open.map_or(0, |open| open.parts) + 1;
                Point { open: Some(OpenTransaction { run: self.run, parts }), ..self.tail.clone() }
            }
        };
        if let Some((first, last)) = batch.transactions.first().zip(batch.transactions.last()) {
            self.monitor.update(|view| view.lag.capture(first.committed_at, last.order.key()));
        }
        let record =
            Record { from: self.tail.clone(), to, payload: record::encode(batch, self.monitor.is_relayed).into() };
        let mut warn_at = Some(Instant::now() + WARN_AFTER);
        while let Err(error) = self.spool.append(&record) {
            let SpoolError::Full(shortage) = error else { return Err(spool_fault(error)) };
            if warn_at.take_if(|at| Instant::now() >= *at).is_some() {
                tracing::warn!("capture waits, since its spool {shortage}; the source retains its log meanwhile");
            }
            self.source.keep_alive().await?;
            self.tend_source().await?;
            sleep(WAIT).await;
        }
        (self.tail, self.appended_at) = (record.to, Instant::now());
        Ok(())
    }

    /// The apply side would take other changes for replays, and drop them.
    fn require_in_order(&self, batch: &ChangeBatch) -> Result<(), Fault> {
        let mut orders = batch.transactions.iter().map(|transaction| transaction.order.key());
        let end = batch.end.as_ref().map(|end| end.order.key());
        let is_sorted = [self.tail.order].into_iter().chain(orders.clone()).chain(end).is_sorted();
        if is_sorted && orders.next().is_none_or(|first| first > self.tail.order) {
            return Ok(());
        }
        Err(Fault::needs_operator("malformed-batch", "source: the connector sent changes out of order")
            .with_advice("Report this to the connector's author."))
    }
}
