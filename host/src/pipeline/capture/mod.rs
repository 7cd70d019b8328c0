//! The half of a pipeline that reads the source. It leads: it makes the links, and decides on restarts.
//!
//! The [`TargetTasks`] of each target start, fail and restart by themselves. What they have in common is [`Shared`].

mod comparison;
mod cutover;
mod fallbacks;
mod feed;
mod goals;
mod handshake;
mod jobs;
mod lag;
mod link_tasks;
mod load;
mod monitor;
mod pending;
mod progress;
mod rates;
mod reader;
mod recovery;
mod revising;
mod roster;
mod runner;
mod shared;
mod tally;
mod target_tasks;
mod verify;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::future::{join_all, try_join_all};
use sqlflow_control::api::agent::{Achievement, Goal};
use sqlflow_control::spec::TargetSpec;
use sqlflow_control::status::{Fault, Progress, TableProgress};
use sqlflow_relay::identity::{Fingerprint, Identity};
use sqlflow_relay::pace::Pace;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::Instrument;

use self::monitor::Monitor;
use self::shared::Shared;
use self::target_tasks::TargetTasks;
use super::SourceDatabase;
use crate::log_files::Brokers;

/// Lines for the operator.
type Answer = Result<Vec<String>, Fault>;

#[derive(Clone)]
pub enum Route {
    /// The target is applied in this process.
    Local(TargetSpec),
    Relay(Peer),
    /// It fails at once, and the source keeps its log for it.
    Halted(Fault),
}

#[derive(Clone)]
pub struct Peer {
    pub identity: Identity,
    pub key: Fingerprint,
    pub host: String,
    pub port: u16,
    /// Of the target's orders.
    pub generation: u64,
    /// Shared by all pipelines to this peer.
    pub pace: Arc<Pace>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Restarts after transient faults.
    Service,
    /// The same once it is under way. Before that, a fault is most likely a mistake, and someone is there to mend it.
    Command,
    /// As `Command`, but refuses a target that has not begun to load.
    Errand,
}

pub struct Capture {
    shared: Arc<Shared>,
    running: Mutex<BTreeMap<String, Arc<TargetTasks>>>,
    roster_task: AbortOnDropHandle<Infallible>,
    tasks: TaskTracker,
}

impl Capture {
    /// One with no targets yet. `lineage` is the pipeline's, if this folder may not know it.
    pub fn new(source: SourceDatabase, mode: Mode, lineage: Option<String>) -> Capture {
        let span = tracing::info_span!("capture", pipeline = %source.pipeline);
        let (shared, tasks) = (Arc::new(Shared::new(source, mode, lineage)), TaskTracker::new());
        let readers = shared.roster.clone().run(tasks.clone(), shared.targets.clone());
        let roster_task = AbortOnDropHandle::new(tasks.spawn(readers.instrument(span)));
        Capture { shared, running: Mutex::default(), roster_task, tasks }
    }

    /// Leaves the targets to `keep` running, drops the others, and starts `routes`. Not for two callers at once.
    pub async fn retarget(&self, keep: impl Fn(&str) -> bool, routes: BTreeMap<String, Route>) {
        let dropped: Vec<_> = self.running().extract_if(.., |name, _| !keep(name)).collect();
        join_all(dropped.iter().map(|(_, tasks)| tasks.stop())).await;

        let monitor = |(name, route): (String, Route)| {
            let courier = self.shared.courier_to(if let Route::Relay(peer) = &route { Some(peer.key) } else { None });
            (Arc::new(Monitor::new(&self.shared.source, name, &route, courier)), route)
        };
        let added: Vec<_> = routes.into_iter().map(monitor).collect();
        // In one step and before any starts, so that the source's log is never released without one of them.
        self.shared.targets.send_modify(|targets| {
            targets.retain(|name, _| keep(name));
            targets.extend(added.iter().map(|(monitor, _)| (monitor.target.clone(), monitor.clone())));
        });
        for (monitor, route) in added {
            let name = monitor.target.clone();
            self.running().insert(name, Arc::new(TargetTasks::start(self.shared.clone(), monitor, route)));
        }
    }

    pub fn progress(&self) -> BTreeMap<String, Progress> {
        self.shared.targets.borrow().iter().map(|(name, monitor)| (name.clone(), monitor.progress())).collect()
    }

    pub fn tables(&self, target: &str) -> Vec<TableProgress> {
        self.shared.targets.borrow().get(target).map(|monitor| monitor.tally.tables()).unwrap_or_default()
    }

    /// Fails if another process has the pipeline.
    pub fn occupy(&self) -> Result<(), Fault> {
        self.shared.occupy()
    }

    pub fn lineage(&self) -> Option<String> {
        self.shared.lineage()
    }

    pub fn brokers(&self) -> Option<&Brokers> {
        self.shared.source.brokers.as_deref()
    }

    /// The SQL that Prepare ran and what was left out, since the last call.
    pub fn take_notes(&self) -> Vec<String> {
        self.shared.take_notes()
    }

    /// Waits until the `chosen` targets are there or one has failed.
    pub async fn reach(&self, goal: Goal, chosen: impl Fn(&str) -> bool) -> Result<Achievement, Fault> {
        if matches!(goal, Goal::Cutover { .. }) && self.shared.source.spec.copies_once() {
            return Err(goals::no_stream());
        }
        let all: Vec<_> = self.running().values().cloned().collect();
        let chosen: Vec<_> = all.iter().filter(|tasks| chosen(&tasks.monitor.target)).collect();
        let (is_whole_pipeline, mut waits) = (chosen.len() == all.len(), Vec::new());
        for tasks in chosen {
            waits.push(async {
                tasks.reach(goal.clone(), is_whole_pipeline).await.map_err(|fault| attribute(fault, tasks, all.len()))
            });
        }
        let (notes, verifications): (Vec<_>, Vec<_>) =
            try_join_all(waits).await?.into_iter().map(|it| (it.notes, it.verifications)).unzip();
        let notes = if goal == Goal::Started { self.take_notes() } else { notes.concat() };
        if goal == Goal::Skip && notes.is_empty() {
            return Err(Fault::needs_operator("no-refused-row", "the pipeline has caught up, and no row is refused"));
        }
        Ok(Achievement { notes, verifications: verifications.concat() })
    }

    /// Waits for a fault that no restart would mend.
    pub async fn failure(&self) -> Fault {
        let all: Vec<_> = self.running().values().cloned().collect();
        let failures = all.iter().map(async |it| Err::<Infallible, _>(attribute(it.failure().await, it, all.len())));
        try_join_all(failures).await.expect_err("a pipeline has a target")
    }

    /// Returns once nothing more is sent to a database or written to a spool.
    pub async fn stop(&self) {
        self.roster_task.abort();
        self.retarget(|_| false, BTreeMap::new()).await;
        self.tasks.close();
        self.tasks.wait().await;
        self.shared.vacate();
    }

    fn running(&self) -> MutexGuard<'_, BTreeMap<String, Arc<TargetTasks>>> {
        self.running.lock().expect("no panic under the lock")
    }
}

/// Has a fault name its target, if the pipeline has several.
fn attribute(fault: Fault, tasks: &TargetTasks, targets: usize) -> Fault {
    if targets > 1 { fault.of_target(&tasks.monitor.target) } else { fault }
}
