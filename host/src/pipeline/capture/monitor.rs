//! What is known of a running target, and the ways to wait for it.

use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sqlflow_control::spec::PipelineName;
use sqlflow_control::status::{Event, EventKind, Fault};
use sqlflow_relay::link::Traffic;
use sqlflow_relay::spool::Spool;
use sqlflow_relay::transfer::Courier;
use tokio::sync::watch;

use super::Route;
use super::lag::Lag;
use super::rates::Rates;
use super::tally::Tally;
use crate::pipeline::messages::Standing;
use crate::pipeline::{Site, SourceDatabase};
use crate::sandbox::model::{LogUsage, Position};

pub struct Monitor {
    site: Arc<Site>,
    pipeline: PipelineName,
    pub target: String,
    view: watch::Sender<View>,
    pub is_relayed: bool,
    pub courier: Arc<Courier>,
    pub traffic: Arc<Traffic>,
    /// How long load workers have waited for the source, and for the link to take their rows.
    pub reading_micros: AtomicU64,
    pub sending_micros: AtomicU64,
    pub rates: Mutex<Rates<5>>,
    pub tally: Tally,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Phase {
    #[default]
    Starting,
    UnderWay,
    /// A copy with no stream is whole.
    Finished,
    Restarting,
    Failed,
}

#[derive(Default)]
pub struct View {
    pub phase: Phase,
    pub fault: Option<Fault>,
    pub link_outage: Option<String>,
    pub restart_at: Option<Instant>,
    /// The target was found empty, so the source need keep nothing for it.
    pub is_unbegun: bool,
    pub has_own_reader: bool,
    /// Its link is up, and ready for records.
    pub is_link_ready: bool,
    /// Always of the lineage that is being read, since the source's log is released by it.
    pub standing: Option<Standing>,
    pub spool: Option<Spool>,
    /// Whether the source's stream is open, which proves that there is no gap.
    pub is_reading: bool,
    pub lag: Lag,
    pub log: Option<LogUsage>,
    pub head: Head,
    /// The order up to which someone waits for the target.
    pub awaited: u128,
    pub copies_once: bool,
    pub is_cut_over: bool,
    /// The order up to which the source was told to forget.
    pub released: u128,
    /// Where the target was last known to stand.
    pub retained: Option<Position>,
    /// The source's log is not released past this.
    pub kept_from: Option<Position>,
    /// How often its catalog was revised in this run.
    pub revisions: u64,
    /// Why the last pass over pending tables has failed.
    pub load_failure: Option<String>,
    /// The columns that wait for a rule.
    pub held_columns: Vec<String>,
}

/// Questions to the reader about where the source's log ends now. They are counted, so that no answer is too old.
#[derive(Clone, Copy, Default)]
pub struct Head {
    pub asked: u64,
    pub answered: u64,
    pub order: u128,
}

impl View {
    pub fn is_loaded(&self) -> bool {
        let last = if self.copies_once { Phase::Finished } else { Phase::UnderWay };
        self.phase == last
            && self.standing.as_ref().is_some_and(|it| it.is_whole && !it.has_pending && !it.has_unlinked_tables)
    }

    pub fn has_pending_tables(&self) -> bool {
        self.phase == Phase::UnderWay && self.standing.as_ref().is_some_and(|it| it.is_streaming && it.has_pending)
    }

    /// What keeps the pipeline from going on until an operator acts.
    pub fn failure(&self) -> Option<Fault> {
        if self.phase == Phase::Failed {
            return self.fault.clone();
        }
        self.standing.as_ref().is_some_and(|standing| standing.is_held).then(|| {
            Fault::needs_operator("cut-over", "the source has changed since the cutover, and the change is held back")
                .with_advice(
                    "Stop whatever still writes to the source. Another cutover applies the changes, over any that \
                     the target has made to the same rows; a reset or a delete drops them.",
                )
        })
    }

    pub fn applied_order(&self) -> u128 {
        self.standing.as_ref().map_or(0, |standing| standing.applied.position.order.key())
    }
}

impl Monitor {
    pub fn new(source: &SourceDatabase, target: String, route: &Route, courier: Arc<Courier>) -> Monitor {
        let (is_relayed, traffic) = match route {
            Route::Local(_) | Route::Halted(_) => (false, Arc::default()),
            Route::Relay(peer) => (true, Arc::new(Traffic::paced(peer.pace.clone()))),
        };
        let (site, pipeline) = (source.site.clone(), source.pipeline.clone());
        let view = watch::Sender::new(View { copies_once: source.spec.copies_once(), ..View::default() });
        let (reading_micros, sending_micros, rates, tally) = Default::default();
        Monitor {
            site,
            pipeline,
            target,
            view,
            is_relayed,
            courier,
            traffic,
            reading_micros,
            sending_micros,
            rates,
            tally,
        }
    }

    /// Adds to the pipeline's history.
    pub fn record(&self, kind: EventKind, message: impl Display) {
        self.site.journal.add(Event::now(&self.pipeline, Some(&self.target), kind, message));
    }

    pub fn count_waits(&self, reading: Duration, sending: Duration) {
        self.reading_micros.fetch_add(reading.as_micros() as u64, Ordering::Relaxed);
        self.sending_micros.fetch_add(sending.as_micros() as u64, Ordering::Relaxed);
    }

    /// Wakes nobody: this comes many times a second from an idle source, and only the lag depends on it.
    pub fn note_quiet_source(&self) {
        self.view.send_if_modified(|view| {
            if !view.log.is_some_and(|log| log.has_backlog) {
                view.lag.drain();
            }
            false
        });
    }

    /// Do not hold it across an await.
    pub fn view(&self) -> watch::Ref<'_, View> {
        self.view.borrow()
    }

    pub fn update(&self, change: impl FnOnce(&mut View)) {
        self.view.send_modify(change);
    }

    pub fn fail(&self, fault: Fault) {
        self.record(EventKind::Failed, &fault);
        self.update(|view| (view.phase, view.fault, view.link_outage) = (Phase::Failed, Some(fault), None));
    }

    /// To be called before a snapshot is taken, since a source may need its log in order to show one.
    pub fn keep_log(&self) -> KeptLog<'_> {
        self.update(|view| view.kept_from = view.retained.clone());
        KeptLog(self)
    }

    pub fn start_over(&self) {
        self.update(|view| {
            (view.phase, view.fault, view.restart_at, view.standing, view.is_link_ready) =
                (Phase::Starting, None, None, None, false)
        });
    }

    /// Nothing that was known of orders need hold afterwards, since a failover changes them.
    pub fn note_revision(&self) {
        self.update(|view| {
            (view.standing, view.retained, view.awaited, view.released, view.lag) = (None, None, 0, 0, Lag::default());
            (view.head.order, view.revisions) = (0, view.revisions + 1);
        });
    }

    /// Waits for a fault that has ended its runner.
    pub async fn stopped(&self) -> Fault {
        self.until(|view| view.fault.clone().filter(|_| view.phase == Phase::Failed)).await
    }

    pub async fn until<T>(&self, check: impl FnMut(&View) -> Option<T>) -> T {
        crate::watching::until(&self.view, check).await
    }

    pub async fn until_unless_failed<T>(&self, mut check: impl FnMut(&View) -> Option<T>) -> Result<T, Fault> {
        self.until(|view| view.failure().map(Err).or_else(|| check(view).map(Ok))).await
    }

    /// Gives the first fault or outage even if a restart follows, since whoever started the pipeline wants to know.
    pub async fn started(&self) -> Result<(), Fault> {
        self.until_unless_failed(|view| match (&view.fault, &view.link_outage) {
            (Some(fault), _) => Some(Err(fault.clone())),
            (None, Some(why)) => Some(Err(Fault::transient("link-down", format!("the link is down: {why}")))),
            (None, None) => matches!(view.phase, Phase::UnderWay | Phase::Finished).then_some(Ok(())),
        })
        .await?
    }

    pub async fn loaded(&self) -> Result<(), Fault> {
        self.until_unless_failed(|view| view.is_loaded().then_some(())).await
    }

    /// Waits until the target has all that is committed now, and returns the order that covers that.
    pub async fn caught_up(&self) -> Result<u128, Fault> {
        if self.view().copies_once {
            return self.loaded().await.map(|()| 0);
        }
        loop {
            let revisions = self.view().revisions;
            let question = self.ask_for_head();
            let answer = |view: &View| (view.head.answered >= question).then_some(view.head.order);
            let head = self.until_unless_failed(answer).await?;
            self.update(|view| view.awaited = view.awaited.max(if view.revisions == revisions { head } else { 0 }));
            let is_there = |view: &View| (view.is_loaded() && view.applied_order() >= head).then_some(true);
            if self
                .until_unless_failed(|view| if view.revisions == revisions { is_there(view) } else { Some(false) })
                .await?
            {
                return Ok(head);
            }
        }
    }

    /// The stream then reaches it even if writes have stopped. Returns the question's number.
    pub fn ask_for_head(&self) -> u64 {
        let mut question = 0;
        self.update(|view| {
            view.head.asked += 1;
            question = view.head.asked;
        });
        question
    }

    pub fn hurry(&self, order: u128) {
        self.update(|view| view.awaited = view.awaited.max(order));
    }

    pub async fn released(&self, order: u128) -> Result<(), Fault> {
        self.until_unless_failed(|view| (view.released >= order).then_some(())).await
    }
}

pub struct KeptLog<'a>(&'a Monitor);

impl Drop for KeptLog<'_> {
    fn drop(&mut self) {
        self.0.update(|view| view.kept_from = None);
    }
}
