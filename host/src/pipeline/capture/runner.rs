//! Runs a pipeline over one link after another.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sqlflow_control::api::agent::Answer;
use sqlflow_control::status::{Fault, FaultClass};
use sqlflow_relay::link::Link;
use sqlflow_relay::net::{Purpose, dial};
use sqlflow_relay::spool::Spool;
use sqlflow_relay::transfer;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;
use tokio_util::task::TaskTracker;

use super::feed::Feed;
use super::load::{Crew, Load, Pass};
use super::monitor::{Monitor, Phase};
use super::{Mode, Peer, cutover};
use crate::pipeline::checkpoint::{Checkpoint, Stage};
use crate::pipeline::database::SourceDatabase;
use crate::pipeline::folder::{Folder, Origin, Side};
use crate::pipeline::messages::{self, CONTROL_LANE, Inbox, Notice, STREAM_LANE};
use crate::pipeline::setback::{SPOOL_FAILED, Setback, bug, out_of_step};
use crate::pipeline::{Apply, needs};
use crate::sandbox::OUT_OF_MEMORY;

/// The last is repeated.
const RESTART_DELAYS_MS: [u64; 6] = [250, 500, 1000, 2000, 5000, 10_000];
/// After a link that lasted this long, the delays start over.
const STEADY_AFTER: Duration = Duration::from_secs(30);
/// A snapshot keeps the source from cleaning up old rows, so it does not wait long for a link or a target.
const PASS_KEPT_FOR: Duration = Duration::from_secs(600);

pub enum Way {
    Local(Apply),
    Relay(Peer),
}

impl Way {
    pub async fn stop(&self) {
        if let Way::Local(apply) = self {
            apply.stop().await;
        }
    }
}

pub struct Runner {
    pub source: SourceDatabase,
    pub mode: Mode,
    pub feed: Feed,
    pub pass: Option<Arc<Pass>>,
    /// The load ran out of memory, and now takes one chunk at a time.
    is_cramped: bool,
    monitor: Arc<Monitor>,
    cutovers: mpsc::Receiver<oneshot::Sender<Answer>>,
}

impl Runner {
    pub fn new(
        source: SourceDatabase,
        mode: Mode,
        monitor: Arc<Monitor>,
        tasks: TaskTracker,
        cutovers: mpsc::Receiver<oneshot::Sender<Answer>>,
    ) -> Runner {
        Runner {
            feed: Feed::new(source.clone(), monitor.clone(), tasks),
            source,
            mode,
            pass: None,
            is_cramped: false,
            monitor,
            cutovers,
        }
    }

    pub fn folder(&self) -> Folder {
        self.source.site.folder(&self.source.pipeline)
    }

    pub fn note(&self, notes: Vec<String>) {
        note(&self.monitor, self.mode, notes);
    }

    /// Returns the fault that no restart would mend.
    pub async fn run(mut self, way: Arc<Way>) -> Fault {
        let reserved = needs::reserve_for_stream(Side::Capture, &self.source.memory);
        let _lock = match reserved.and_then(|()| self.folder().lock(Side::Capture)) {
            Ok(lock) => lock,
            Err(fault) => return fault,
        };
        let (mut restarts, mut steady_at) = (0, Instant::now());
        loop {
            let began = Instant::now();
            let setback = match (self.run_link(&way).await, &*way) {
                (Err(Setback::Outage(_)), Way::Local(_)) => bug("the apply side has stopped").into(),
                (Err(setback), _) => setback,
            };
            if let Err(fault) = self.recover(setback).await {
                self.feed.close().await;
                return fault;
            }
            if began.elapsed() >= STEADY_AFTER {
                (restarts, steady_at) = (0, Instant::now());
            }
            self.pass.take_if(|pass| pass.is_spoiled() || steady_at.elapsed() > PASS_KEPT_FOR);
            sleep(Duration::from_millis(RESTART_DELAYS_MS[restarts.min(RESTART_DELAYS_MS.len() - 1)])).await;
            restarts += 1;
        }
    }

    /// Reports a setback and keeps spooling, or else gives the fault to stop with.
    async fn recover(&mut self, setback: Setback) -> Result<(), Fault> {
        match setback {
            Setback::Outage(why) => {
                if self.monitor.view().link_outage.as_ref() != Some(&why) {
                    tracing::warn!("the link is down: {why}");
                }
                self.monitor.update(|view| view.link_outage = Some(why));
            }
            Setback::Fault(fault) if fault.code == OUT_OF_MEMORY && self.pass.is_some() && !self.is_cramped => {
                tracing::warn!("the load goes on with one chunk at a time: {}", fault.message);
                self.is_cramped = true;
            }
            Setback::Fault(fault) => {
                let is_attended = self.mode != Mode::Service && self.monitor.view().phase == Phase::Starting;
                if fault.class != FaultClass::Transient || is_attended {
                    return Err(fault);
                }
                tracing::warn!("restarting: {fault}");
                if fault.code == SPOOL_FAILED {
                    self.feed.close().await;
                }
                self.monitor.update(|view| (view.phase, view.fault) = (Phase::Restarting, Some(fault)));
            }
        }
        if !self.feed.is_running()
            && let Some(origin) = self.folder().origin()?
            && let Err(fault) = self.feed.continue_alone(origin).await
        {
            tracing::warn!("cannot spool while the target is out of reach: {fault}");
        }
        Ok(())
    }

    async fn connect(&mut self, way: &Way) -> Result<Link, Setback> {
        match way {
            Way::Local(apply) => {
                let (near, far) = Link::local_pair();
                apply.serve(far).await;
                Ok(near)
            }
            Way::Relay(Peer { identity, key, host, port, .. }) => {
                let purpose = Purpose::Pipeline(self.source.pipeline.to_string());
                let link = dial(identity, *key, host, *port, purpose, self.monitor.traffic.clone()).await;
                link.map_err(|error| Setback::Outage(error.message))
            }
        }
    }

    async fn run_link(&mut self, way: &Way) -> Result<Infallible, Setback> {
        let link = self.connect(way).await?;
        self.monitor.update(|view| view.link_outage = None);
        let (mut commands, mut notices) = messages::lane(&link, CONTROL_LANE);
        let known = self.folder().origin()?;
        let lineage = known.as_ref().map(|known| known.lineage.clone());
        let (checkpoint, spool_tail, writers) = self.meet(lineage, &mut commands, &mut notices).await?;

        let origin =
            Origin { lineage: checkpoint.lineage.clone().ok_or_else(out_of_step)?, catalog: checkpoint.catalog() };
        if known.is_none_or(|known| known != origin) {
            self.folder().save_origin(&origin)?;
        }
        let (spool, records) = self.feed.supply(origin, &spool_tail).await?;

        let Runner { source, mode, feed, pass, is_cramped, monitor, cutovers } = self;
        let is_copying = checkpoint.stage == Stage::Loading && !checkpoint.is_all_copied();
        let readers = is_copying.then(|| needs::reserve_for_load(Side::Capture, &source.memory, &source.site));
        let crew = readers.transpose()?.map(|readers| Crew { readers, writers, is_cramped: *is_cramped });
        let (cutover_outcomes, outcomes) = mpsc::channel(1);
        tokio::select! {
            Err(error) = transfer::ship(&spool, records, link.lane(STREAM_LANE)) => Err(error.into()),
            failure = follow_target(&mut notices, monitor, *mode, cutover_outcomes) => failure,
            fault = source_failure(feed, &spool, monitor) => Err(fault.into()),
            Err(setback) = get_under_way(source, pass, crew, &checkpoint, &link, monitor) => Err(setback),
            failure = cutover::serve(source, &checkpoint, monitor, cutovers, commands, outcomes) => failure,
        }
    }
}

fn note(monitor: &Monitor, mode: Mode, notes: Vec<String>) {
    if mode == Mode::Service {
        notes.iter().for_each(|note| tracing::info!("{note}"));
    }
    monitor.update(|view| view.notes.extend(notes));
}

async fn follow_target(
    notices: &mut Inbox<Notice>,
    monitor: &Monitor,
    mode: Mode,
    cutover_outcomes: mpsc::Sender<Answer>,
) -> Result<Infallible, Setback> {
    loop {
        match notices.news().await? {
            Notice::Standing(standing) => monitor.update(|view| {
                view.lag.apply(standing.applied.position.order.key(), standing.last_committed_at);
                view.standing = Some(standing);
            }),
            Notice::Notes(notes) => note(monitor, mode, notes),
            Notice::Done(outcome) => cutover_outcomes.try_send(outcome).map_err(|_| out_of_step())?,
            _ => return Err(out_of_step().into()),
        }
    }
}

/// A source may be gone for good, so what was read from it reaches the target before its fault ends the link.
async fn source_failure(feed: &mut Feed, spool: &Spool, monitor: &Monitor) -> Fault {
    let fault = feed.failure().await;
    let captured = spool.tail().order;
    let delivered = monitor.until(|view| {
        let standing = view.standing.as_ref()?;
        Some(!standing.is_whole || standing.is_held || view.applied_order() >= captured)
    });
    if !delivered.await {
        monitor.update(|view| view.fault = Some(fault.clone()));
        monitor.until_unless_failed(|view| (view.applied_order() >= captured).then_some(())).await.ok();
    }
    fault
}

/// Once the source has shown that there is no gap, sends the rows that the target still lacks.
async fn get_under_way(
    source: &SourceDatabase,
    kept_pass: &mut Option<Arc<Pass>>,
    crew: Option<Crew>,
    checkpoint: &Checkpoint,
    link: &Link,
    monitor: &Arc<Monitor>,
) -> Result<(), Setback> {
    monitor.until(|view| (view.is_reading && view.standing.is_some()).then_some(())).await;
    monitor.update(|view| (view.phase, view.fault) = (Phase::UnderWay, None));
    if let Some(crew) = crew {
        let pass = match kept_pass {
            Some(pass) => pass,
            None => {
                let mut holder = source.open().await?;
                let snapshot = holder.new_snapshot().await?;
                let tables = checkpoint.leaves().filter(|table| !checkpoint.is_copied(table.id)).cloned().collect();
                kept_pass.insert(Pass::new(holder, snapshot, tables).await?)
            }
        };
        Load::new(source.clone(), monitor.clone(), pass.clone(), checkpoint, crew).send(link).await?;
    }
    *kept_pass = None;
    Ok(needs::reserve_for_stream(Side::Capture, &source.memory)?)
}
