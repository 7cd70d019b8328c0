//! The half of a pipeline that reads the source. It leads: it makes the links, and decides on restarts.
//!
//! Each target has a [`Branch`] that starts, fails and restarts by itself. What they share is the [`Trunk`].

mod branch;
mod comparison;
mod cutover;
mod duties;
mod errand;
mod feed;
mod goals;
mod lag;
mod load;
mod meeting;
mod monitor;
mod pending;
mod progress;
mod rates;
mod reader;
mod recovery;
mod revising;
mod roster;
mod runner;
mod tally;
mod temper;
mod trunk;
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

use self::branch::Branch;
use self::monitor::Monitor;
use self::trunk::Trunk;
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
    trunk: Arc<Trunk>,
    branches: Mutex<BTreeMap<String, Arc<Branch>>>,
    roster_task: AbortOnDropHandle<Infallible>,
    tasks: TaskTracker,
}

impl Capture {
    /// One with no targets yet. `lineage` is the pipeline's, if this folder may not know it.
    pub fn new(source: SourceDatabase, mode: Mode, lineage: Option<String>) -> Capture {
        let span = tracing::info_span!("capture", pipeline = %source.pipeline);
        let (trunk, tasks) = (Arc::new(Trunk::new(source, mode, lineage)), TaskTracker::new());
        let readers = trunk.roster.clone().run(tasks.clone(), trunk.targets.clone());
        let roster_task = AbortOnDropHandle::new(tasks.spawn(readers.instrument(span)));
        Capture { trunk, branches: Mutex::default(), roster_task, tasks }
    }

    /// Leaves the targets to `keep` running, drops the others, and starts `routes`. Not for two callers at once.
    pub async fn retarget(&self, keep: impl Fn(&str) -> bool, routes: BTreeMap<String, Route>) {
        let dropped: Vec<_> = self.branches().extract_if(.., |name, _| !keep(name)).collect();
        join_all(dropped.iter().map(|(_, branch)| branch.stop())).await;

        let monitor = |(name, route): (String, Route)| {
            let courier = self.trunk.courier_to(if let Route::Relay(peer) = &route { Some(peer.key) } else { None });
            (Arc::new(Monitor::new(&self.trunk.source, name, &route, courier)), route)
        };
        let added: Vec<_> = routes.into_iter().map(monitor).collect();
        // In one step and before any starts, so that the source's log is never released without one of them.
        self.trunk.targets.send_modify(|targets| {
            targets.retain(|name, _| keep(name));
            targets.extend(added.iter().map(|(monitor, _)| (monitor.target.clone(), monitor.clone())));
        });
        for (monitor, route) in added {
            let name = monitor.target.clone();
            self.branches().insert(name, Arc::new(Branch::start(self.trunk.clone(), monitor, route)));
        }
    }

    pub fn progress(&self) -> BTreeMap<String, Progress> {
        self.trunk.targets.borrow().iter().map(|(name, monitor)| (name.clone(), monitor.progress())).collect()
    }

    pub fn tables(&self, target: &str) -> Vec<TableProgress> {
        self.trunk.targets.borrow().get(target).map(|monitor| monitor.tally.tables()).unwrap_or_default()
    }

    /// Fails if another process has the pipeline.
    pub fn occupy(&self) -> Result<(), Fault> {
        self.trunk.occupy()
    }

    pub fn lineage(&self) -> Option<String> {
        self.trunk.lineage()
    }

    pub fn brokers(&self) -> Option<&Brokers> {
        self.trunk.source.brokers.as_deref()
    }

    /// The SQL that Prepare ran and what was left out, since the last call.
    pub fn take_notes(&self) -> Vec<String> {
        self.trunk.take_notes()
    }

    /// Waits until the `chosen` targets are there or one has failed.
    pub async fn reach(&self, goal: Goal, chosen: impl Fn(&str) -> bool) -> Result<Achievement, Fault> {
        if matches!(goal, Goal::Cutover { .. }) && self.trunk.source.spec.copies_once() {
            return Err(goals::no_stream());
        }
        let all: Vec<_> = self.branches().values().cloned().collect();
        let branches: Vec<_> = all.iter().filter(|branch| chosen(&branch.monitor.target)).collect();
        let (is_whole_pipeline, mut waits) = (branches.len() == all.len(), Vec::new());
        for branch in branches {
            waits.push(async {
                branch
                    .reach(goal.clone(), is_whole_pipeline)
                    .await
                    .map_err(|fault| branch_fault(branch, fault, all.len()))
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
        let all: Vec<_> = self.branches().values().cloned().collect();
        let failures = all.iter().map(async |it| Err::<Infallible, _>(branch_fault(it, it.failure().await, all.len())));
        try_join_all(failures).await.expect_err("a pipeline has a target")
    }

    /// Returns once nothing more is sent to a database or written to a spool.
    pub async fn stop(&self) {
        self.roster_task.abort();
        self.retarget(|_| false, BTreeMap::new()).await;
        self.tasks.close();
        self.tasks.wait().await;
        self.trunk.vacate();
    }

    fn branches(&self) -> MutexGuard<'_, BTreeMap<String, Arc<Branch>>> {
        self.branches.lock().expect("no panic under the lock")
    }
}

fn branch_fault(branch: &Branch, fault: Fault, targets: usize) -> Fault {
    if targets > 1 { fault.of_target(&branch.monitor.target) } else { fault }
}
