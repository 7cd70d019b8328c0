//! The capture loop: from the source's log into the spools, however slow the targets are.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sqlflow_control::status::{EventKind, Fault};
use sqlflow_relay::spool::{OpenTransaction, Point, Record};
use tokio::sync::watch;
use tokio::time::sleep;

use super::monitor::Monitor;
use super::revising::Revised;
use super::roster::{ReadContext, ReaderHandle};
use crate::log_files::BROKER_LOST;
use crate::pipeline::record;
use crate::pipeline::shaping::Censor;
use crate::sandbox::model::{Catalog, ChangeBatch, Changes, Position, Revision};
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
const FAILOVER_INTERVAL: Duration = Duration::from_secs(1);
/// A spool that is full at times for a moment is no news.
const WARN_AFTER: Duration = Duration::from_secs(2);

/// All of a pipeline's targets, whether or not they run.
pub type Targets = watch::Sender<BTreeMap<String, Arc<Monitor>>>;

/// Goes on from `tail`, which is a transaction boundary, until the catalog is revised.
pub async fn read(
    handle: ReaderHandle,
    mut context: ReadContext,
    mut tail: Point,
    targets: Targets,
) -> Result<Revised, Fault> {
    let mut lost_at = None::<Instant>;
    loop {
        let mut source = context.source.open().await?;
        source.open_stream(&context.catalog, &record::position(&tail)?, handle.id.is_main).await?;
        handle.note_reading();
        let now = Instant::now();
        let mut reader = Reader {
            source,
            censor: Censor::new(&context.source, &context.catalog)?,
            handle: &handle,
            targets: &targets,
            catalog: context.catalog.clone(),
            context,
            tail,
            run: rand::random(),
            released: 0,
            answers: Vec::new(),
            appended_at: now,
            measure_due: now,
        };
        match reader.run().await {
            // The next broker needs no restart, unless one after another fails as soon as it is asked.
            Err(fault)
                if fault.code == BROKER_LOST
                    && lost_at.replace(Instant::now()).is_none_or(|at| at.elapsed() > FAILOVER_INTERVAL) =>
            {
                tracing::warn!("{}", fault.message);
            }
            Ok(None) => {}
            Ok(Some(revision)) => {
                return Ok(Revised {
                    from: reader.tail.order,
                    catalog: reader.context.catalog,
                    revision: revision.into(),
                });
            }
            Err(fault) => return Err(fault),
        }
        (context, tail) = (reader.context, reader.tail.boundary());
    }
}

struct Reader<'a> {
    source: Source,
    censor: Censor,
    handle: &'a ReaderHandle,
    targets: &'a Targets,
    context: ReadContext,
    /// With the changes of an unfinished transaction, which the context lacks.
    catalog: Arc<Catalog>,
    tail: Point,
    /// Tells the parts of a transaction that this instance has read from those of an earlier reading.
    run: u64,
    released: u128,
    /// These wait until the stream has had its turn to find a revision.
    answers: Vec<HeadAnswer>,
    appended_at: Instant,
    measure_due: Instant,
}

/// Where the log ended, for a target that has asked.
struct HeadAnswer {
    monitor: Arc<Monitor>,
    question: u64,
    order: u128,
}

impl Reader<'_> {
    /// None means that the instance is to be renewed.
    async fn run(&mut self) -> Result<Option<Revision>, Fault> {
        let (mut heartbeat, mut changed_at, opened_bytes) = (None, Instant::now(), self.source.memory_bytes());
        loop {
            self.handle.gather(&self.context, &self.tail, &self.tail);
            self.tend_source().await?;
            let wait = self.longest_wait(changed_at);
            let batch = self.source.next_changes(wait.as_millis() as u32).await?;
            if batch.is_none()
                && let Some(revision) = self.source.next_revision().await?
            {
                return Ok(Some(revision));
            }
            for HeadAnswer { monitor, question, order } in self.answers.drain(..) {
                monitor.update(|view| (view.head.answered, view.head.order) = (question, order));
            }
            match batch {
                Some(batch) if batch.changes != Changes::Heartbeat => {
                    (heartbeat, changed_at) = (None, Instant::now());
                    self.append(batch).await?;
                }
                quiet => {
                    heartbeat = quiet.or(heartbeat);
                    self.handle.monitors().iter().for_each(|monitor| monitor.note_quiet_source());
                }
            }
            if let Some(batch) = heartbeat.take_if(|_| self.wants_heartbeat()) {
                self.append(batch).await?;
            }
            if self.wants_renewal(changed_at, opened_bytes) {
                return Ok(None);
            }
        }
    }

    fn longest_wait(&self, changed_at: Instant) -> Duration {
        if !self.answers.is_empty() {
            return Duration::ZERO;
        }
        if changed_at.elapsed() > IDLE_AFTER { IDLE_WAIT } else { WAIT }
    }

    /// Only between two transactions, where a fresh instance can take over.
    fn wants_renewal(&self, changed_at: Instant, opened_bytes: u64) -> bool {
        let is_idle_and_swollen = changed_at.elapsed() > RENEWAL_AFTER && self.source.has_swollen(opened_bytes);
        self.tail.open.is_none() && (is_idle_and_swollen || self.source.has_outgrown_its_share(opened_bytes))
    }

    /// Passes on what every target has flushed, and asks what others want to know.
    async fn tend_source(&mut self) -> Result<(), Fault> {
        if let Some(flushed) = self.flushed_everywhere().filter(|position| position.order.key() > self.released) {
            self.source.release(&flushed).await?;
            self.released = flushed.order.key();
            for monitor in self.targets.borrow().values().filter(|_| self.handle.id.is_main) {
                monitor.update(|view| view.released = self.released);
            }
        }
        let monitors = self.handle.monitors();
        let heads: Vec<_> = monitors.iter().map(|monitor| monitor.view().head).collect();
        if self.answers.is_empty() && heads.iter().any(|head| head.answered < head.asked) {
            let order = self.source.head().await?.key();
            for (monitor, head) in monitors.iter().zip(heads) {
                self.answers.push(HeadAnswer { monitor: monitor.clone(), question: head.asked, order });
            }
        }
        if Instant::now() >= self.measure_due { self.measure_log(&monitors).await } else { Ok(()) }
    }

    /// None while any target that may have begun is unheard of, or has yet to follow a failover.
    fn flushed_everywhere(&self) -> Option<Position> {
        let log = record::position(&self.tail).ok()?.source;
        let flushed = |monitor: &Arc<Monitor>| {
            let view = monitor.view();
            // A reader opens where its spool ends, which a repeated transaction can leave behind the target.
            let is_spooled =
                |flushed: &Position| view.spool.as_ref().is_none_or(|spool| spool.tail().order >= flushed.order.key());
            let flushed = view
                .standing
                .as_ref()
                .map(|standing| view.kept_from.as_ref().unwrap_or(&standing.applied.position).clone());
            (!view.is_unbegun).then(|| flushed.filter(|it| it.source == log && is_spooled(it)))
        };
        self.targets.borrow().values().filter_map(flushed).min_by_key(|it| it.as_ref().map(|it| it.order.key()))?
    }

    async fn measure_log(&mut self, monitors: &[Arc<Monitor>]) -> Result<(), Fault> {
        let mut wait = None;
        for monitor in monitors {
            let Some(applied) = monitor.view().retained.as_ref().map(|position| position.order) else { continue };
            let (log, was_warned) = (self.source.measure_log(applied).await?, monitor.view().log_warning().is_some());
            monitor.update(|view| view.log = log);
            if let Some(warning) = monitor.view().log_warning().filter(|_| !was_warned) {
                monitor.record(EventKind::Warning, warning);
            }
            let is_behind = log.is_some_and(|log| log.has_backlog || log.behind_bytes > BEHIND_BYTES);
            wait = Some(if is_behind { 4 * WAIT } else { wait.unwrap_or(MEASURE_INTERVAL) });
        }
        self.measure_due = Instant::now() + wait.unwrap_or_default();
        Ok(())
    }

    fn wants_heartbeat(&self) -> bool {
        let is_awaited = |monitor: &Arc<Monitor>| self.tail.order < monitor.view().head.order;
        self.tail.open.is_some()
            || self.appended_at.elapsed() >= HEARTBEAT_INTERVAL
            || self.targets.borrow().values().any(is_awaited)
    }

    async fn append(&mut self, mut batch: ChangeBatch) -> Result<(), Fault> {
        self.require_in_order(&batch)?;
        self.censor.changes(&mut batch.changes)?;
        let to = match &batch.end {
            Some(end) => record::point(end),
            None => {
                let parts = self.tail.open.map_or(0, |open| open.parts) + 1;
                Point { open: Some(OpenTransaction { run: self.run, parts }), ..self.tail.clone() }
            }
        };
        self.handle.gather(&self.context, &self.tail, &to);
        let monitors = self.handle.monitors();
        if let Some((first, last)) = batch.transactions.first().zip(batch.transactions.last()) {
            for monitor in &monitors {
                monitor.update(|view| view.lag.capture(first.committed_at, last.order.key()));
            }
        }
        self.follow_catalog(&batch.changes)?;
        if to.open.is_none() {
            self.context.catalog = self.catalog.clone();
        }
        let is_packed = monitors.iter().any(|monitor| monitor.is_relayed);
        let record = Record { from: self.tail.clone(), to, payload: record::encode(batch, is_packed).into() };
        let (mut served, mut warn_at) = (Vec::new(), Some(Instant::now() + WARN_AFTER));
        while let Some(shortage) = self.handle.append(&record, &self.context.catalog, &mut served).await {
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

    fn follow_catalog(&mut self, changes: &Changes) -> Result<(), Fault> {
        match changes {
            Changes::Define(table) => {
                let tables = &mut Arc::make_mut(&mut self.catalog).tables;
                tables.retain(|known| known.id != table.id);
                tables.push(table.clone());
                self.censor = Censor::new(&self.context.source, &self.catalog)?;
            }
            Changes::Restamp(stamps) => {
                let stamps: BTreeMap<_, _> = stamps.iter().cloned().collect();
                for table in &mut Arc::make_mut(&mut self.catalog).tables {
                    if let Some(stamp) = stamps.get(&table.id) {
                        table.stamp.clone_from(stamp);
                    }
                }
            }
            _ => {}
        }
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
