//! The capture loop: from the source's log into the spool, however slow the target is.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use sqlflow_control::status::Fault;
use sqlflow_relay::spool::{OpenTransaction, Point, Record, Spool};

use super::monitor::Monitor;
use crate::pipeline::database::SourceDatabase;
use crate::pipeline::record;
use crate::pipeline::setback::spool_fault;
use crate::sandbox::Source;
use crate::sandbox::model::{Catalog, ChangeBatch, Changes};

/// The longest that a release, or a question about the log's end, waits for its turn.
const WAIT_MS: u32 = 50;
/// Each heartbeat costs the target a commit. If both databases share a log, it even causes the next one.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// Goes on from the spool's last transaction boundary.
pub async fn read(
    database: &SourceDatabase,
    catalog: Catalog,
    spool: Spool,
    monitor: &Monitor,
) -> Result<Infallible, Fault> {
    let tail = spool.tail().boundary();
    let mut source = database.open().await?;
    source.open_stream(&catalog, &record::position(&tail)?).await?;
    drop(catalog);
    monitor.update(|view| {
        (view.is_reading, view.released) = (true, 0);
        view.lag.resume(tail.order);
    });

    let mut reader = Reader { source, spool, monitor, tail, run: rand::random(), appended_at: Instant::now() };
    let mut heartbeat = None;
    loop {
        reader.release_and_answer().await?;
        match reader.source.next_changes(WAIT_MS).await? {
            Some(batch) if batch.changes != Changes::Heartbeat => {
                heartbeat = None;
                reader.append(batch)?;
            }
            quiet => {
                heartbeat = quiet.or(heartbeat);
                monitor.update(|view| view.lag.drain());
            }
        }
        if let Some(batch) = heartbeat.take_if(|_| reader.wants_heartbeat()) {
            reader.append(batch)?;
        }
    }
}

struct Reader<'a> {
    source: Source,
    spool: Spool,
    monitor: &'a Monitor,
    tail: Point,
    run: u64,
    appended_at: Instant,
}

impl Reader<'_> {
    async fn release_and_answer(&mut self) -> Result<(), Fault> {
        let (head, unreleased) = {
            let view = self.monitor.view();
            let standing = view.standing.as_ref().filter(|_| view.applied_order() > view.released);
            (view.head, standing.map(|standing| standing.applied.position.clone()))
        };
        if let Some(position) = unreleased {
            self.source.release(&position).await?;
            self.monitor.update(|view| view.released = position.order.key());
        }
        if head.answered < head.asked {
            let order = self.source.head().await?.key();
            self.monitor.update(|view| (view.head.answered, view.head.order) = (head.asked, order));
        }
        Ok(())
    }

    fn wants_heartbeat(&self) -> bool {
        let is_awaited = self.tail.open.is_some() || self.tail.order < self.monitor.view().head.order;
        is_awaited || self.appended_at.elapsed() >= HEARTBEAT_INTERVAL
    }

    fn append(&mut self, batch: ChangeBatch) -> Result<(), Fault> {
        let to = match &batch.end {
            Some(end) => record::point(end),
            None => {
                let parts = self.tail.open.map_or(0, |open| open.parts) + 1;
                Point { open: Some(OpenTransaction { run: self.run, parts }), ..self.tail.clone() }
            }
        };
        // The apply side would take such changes for replays, and drop them.
        let orders = batch.transactions.iter().map(|transaction| transaction.order.key());
        let end = batch.end.as_ref().map(|end| end.order.key());
        if orders.clone().any(|order| order <= self.tail.order)
            || ![self.tail.order].into_iter().chain(orders).chain(end).is_sorted()
        {
            return Err(Fault::needs_operator("malformed-batch", "source: the connector sent changes out of order")
                .with_advice("Report this to the connector's author."));
        }
        if let Some((first, last)) = batch.transactions.first().zip(batch.transactions.last()) {
            self.monitor.update(|view| view.lag.capture(first.committed_at, last.order.key()));
        }
        let record = Record { from: self.tail.clone(), to, payload: record::encode(batch).into() };
        self.spool.append(&record).map_err(spool_fault)?;
        (self.tail, self.appended_at) = (record.to, Instant::now());
        Ok(())
    }
}
