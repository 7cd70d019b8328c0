//! Keeps one pipeline as it is assigned. It stops only what has changed, and always before the new work begins.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use sqlflow_control::api::agent::{Assignment, CaptureOrder, Generation, Intent, PipelineReport, RouteOrder};
use sqlflow_control::sealing::Sealed;
use sqlflow_control::spec::PipelineName;
use sqlflow_control::status::{Fault, PipelineState};
use sqlflow_relay::transfer::Dock;
use tokio::sync::watch;
use tokio::time::sleep;

use super::Agent;
use super::board::Work;
use crate::log_files::Brokers;
use crate::pipeline::{Apply, Capture, Mode, Peer, Route, Site, SourceDatabase, TargetDatabase, upkeep};
use crate::watching::replace_if_different;

/// How often the retained log is measured while no reader does that.
const GAUGE_INTERVAL: Duration = Duration::from_secs(30);
const GAUGE_LOOK_INTERVAL: Duration = Duration::from_secs(1);

struct Keeper {
    agent: Arc<Agent>,
    /// With this pipeline's plugins.
    site: Arc<Site>,
    name: PipelineName,
    dock: Arc<Dock>,
    work: Work,
}

/// Returns when the sender of `assignments` is dropped.
pub async fn keep(agent: Arc<Agent>, name: PipelineName, mut assignments: watch::Receiver<Option<Assignment>>) {
    let mut keeper =
        Keeper { site: agent.site.fork(), agent, name, dock: Arc::default(), work: Work::new(Generation(0)) };
    let mut was_to_be_removed = false;
    loop {
        let assignment = assignments.borrow_and_update().clone();
        match &assignment {
            Some(assignment) => keeper.follow(assignment).await,
            None => keeper.let_go(was_to_be_removed).await,
        }
        was_to_be_removed = assignment.as_ref().is_some_and(|it| it.intent == Intent::Remove);
        let changed = tokio::select! {
            changed = assignments.changed() => changed,
            Some(never) = async { Some(keeper.tend(assignment.as_ref()?).await) } => match never {},
        };
        if changed.is_err() {
            return keeper.stop().await;
        }
    }
}

impl Keeper {
    async fn follow(&mut self, assignment: &Assignment) {
        if assignment.generation != self.work.settled.generation {
            let last = self.work.report();
            self.stop().await;
            self.work.settled = PipelineReport::new(assignment.generation);
            if assignment.intent != Intent::Run && assignment.capture.is_some() {
                (self.work.settled.lineage, self.work.settled.targets) = (last.lineage, last.targets);
            }
        }
        self.site.pin(assignment.plugins.iter().map(|release| self.agent.library.pin(release)));
        if assignment.intent == Intent::Run {
            self.follow_applies(assignment).await;
            self.follow_capture(assignment).await;
        }
        if assignment.intent != Intent::Remove {
            let is_routed = |name: &str| assignment.capture.as_ref().is_some_and(|it| it.routes.contains_key(name));
            let is_kept = |name: &str| is_routed(name) || assignment.applies.contains_key(name);
            warn_of(upkeep::sweep_files(&self.agent.site, &self.name, is_kept));
            self.publish();
        }
    }

    async fn follow_applies(&mut self, assignment: &Assignment) {
        let outdated = self.work.applies.extract_if(.., |name, (order, _)| assignment.applies.get(name) != Some(order));
        for (_, (_, apply)) in outdated.collect::<Vec<_>>() {
            apply.stop().await;
        }
        for (name, order) in assignment.applies.iter().filter(|(_, order)| order.peer.is_some()) {
            if !self.work.applies.contains_key(name)
                && let Some(target) = warn_of(self.target(&order.target))
            {
                tracing::info!(pipeline = %self.name, target = name, "applying to {}", target.spec.url);
                let apply = Apply::start(target.site, target.pipeline, target.spec, self.dock.clone());
                self.work.applies.insert(name.clone(), (order.clone(), Arc::new(apply)));
            }
        }
    }

    async fn follow_capture(&mut self, assignment: &Assignment) {
        let Some(order) = &assignment.capture else { return };
        if self.work.capture.is_none() {
            match self.source(order) {
                Ok(source) => {
                    tracing::info!(pipeline = %self.name, "capturing from {}", source.spec.url);
                    self.work.capture = Some(Arc::new(Capture::new(source, Mode::Service, assignment.lineage.clone())));
                }
                Err(fault) => return self.work.settled.fail_targets(&order.routes, &fault),
            }
        }
        let is_kept =
            |name: &str| order.routes.get(name).is_some_and(|route| self.work.routes.get(name) == Some(route));
        let new = order.routes.iter().filter(|(name, _)| !is_kept(name));
        let new = new.map(|(name, (generation, route))| {
            (name.clone(), self.route(*generation, route).unwrap_or_else(Route::Halted))
        });
        let (capture, new): (_, BTreeMap<_, _>) =
            (self.work.capture.as_ref().expect("it was just made"), new.collect());
        if let Some((brokers, routes)) = capture.brokers().zip(order.brokers.clone()) {
            replace_if_different(&brokers.routes, routes);
        }
        capture.retarget(is_kept, new).await;
        self.work.routes = order.routes.clone();
    }

    fn route(&self, generation: Generation, order: &RouteOrder) -> Result<Route, Fault> {
        Ok(match order {
            RouteOrder::Local(target) => Route::Local(self.target(target)?.spec),
            RouteOrder::Halted(fault) => Route::Halted(fault.clone()),
            RouteOrder::Relay { pins, host, port } => Route::Relay(Peer {
                identity: self.agent.identity()?,
                key: pins.apply.0,
                host: host.clone(),
                port: *port,
                generation: generation.0,
                pace: self.agent.paces.to(pins.apply.0),
            }),
        })
    }

    /// What may take long, and so gives way to the next assignment.
    async fn tend(&mut self, assignment: &Assignment) -> Infallible {
        for (name, (generation, target)) in &assignment.leaving {
            if self.work.settled.removed_targets.get(name).is_none_or(|(done, _)| done != generation) {
                let clean = async { upkeep::clean_target(&self.target(target)?, assignment.lineage.as_deref()).await };
                let outcome = clean.await;
                self.work.settled.removed_targets.insert(name.clone(), (*generation, outcome));
            }
        }
        self.work.settled.removed_targets.retain(|name, _| assignment.leaving.contains_key(name));
        if assignment.intent == Intent::Remove && self.work.settled.teardown.is_none() {
            self.work.settled.teardown = Some(self.tear_down(assignment).await);
        }
        self.publish();
        match &assignment.capture {
            Some(order) if assignment.intent != Intent::Remove && assignment.lineage.is_some() => {
                self.gauge_log(order).await
            }
            _ => std::future::pending().await,
        }
    }

    async fn tear_down(&self, assignment: &Assignment) -> Result<Vec<String>, Fault> {
        let ran = match &assignment.capture {
            Some(order) => upkeep::clean_source(&self.source(order)?, assignment.lineage.clone()).await?,
            None => Vec::new(),
        };
        ran.iter().for_each(|statement| tracing::info!(pipeline = %self.name, "to remove it, ran: {statement}"));
        upkeep::remove_files(&self.agent.site, &self.name).map(|()| ran)
    }

    /// A pipeline that is paused or has failed is the one that fills its source's disk.
    async fn gauge_log(&mut self, order: &CaptureOrder) -> Infallible {
        loop {
            let is_stopped = |state| matches!(state, PipelineState::Failed | PipelineState::Restarting);
            let is_unread =
                self.work.capture.as_ref().is_none_or(|it| it.progress().values().all(|it| is_stopped(it.state)));
            let held = if is_unread {
                async { upkeep::held_log(&self.source(order)?).await }.await.ok().flatten()
            } else {
                None
            };
            let (held, warning) = held.unzip();
            self.work.settled.log_warning = warning.flatten();
            if std::mem::replace(&mut self.work.settled.held_log_bytes, held) != held {
                self.publish();
            }
            sleep(if is_unread { GAUGE_INTERVAL } else { GAUGE_LOOK_INTERVAL }).await;
        }
    }

    /// One that merely vanishes keeps its files, as it would if the control plane were restored.
    async fn let_go(&mut self, was_to_be_removed: bool) {
        self.stop().await;
        self.work = Work::new(Generation(0));
        self.site.pin([]);
        if was_to_be_removed {
            warn_of(upkeep::remove_files(&self.agent.site, &self.name));
        }
        self.agent.board.send_modify(|board| drop(board.pipelines.remove(&self.name)));
    }

    async fn stop(&mut self) {
        self.work.routes.clear();
        if let Some(capture) = self.work.capture.take() {
            capture.stop().await;
        }
        for (_, apply) in std::mem::take(&mut self.work.applies).into_values() {
            apply.stop().await;
        }
    }

    fn publish(&self) {
        self.agent.board.send_modify(|board| drop(board.pipelines.insert(self.name.clone(), self.work.clone())));
    }

    fn source(&self, order: &CaptureOrder) -> Result<SourceDatabase, Fault> {
        let brokers = |routes: &Vec<_>| {
            let identity = self.agent.identity()?;
            Ok::<_, Fault>(Arc::new(Brokers::new(self.agent.site.clone(), self.name.clone(), identity, routes.clone())))
        };
        let brokers = order.brokers.as_ref().map(brokers).transpose()?;
        let mask_secret = order.mask_secret.clone();
        Ok(SourceDatabase {
            term: Some(order.term),
            brokers,
            mask_secret,
            ..self.agent.source(&self.site, &self.name, &order.source)?
        })
    }

    fn target(&self, sealed: &Sealed) -> Result<TargetDatabase, Fault> {
        self.agent.target(&self.site, &self.name, sealed)
    }
}

fn warn_of<T>(outcome: Result<T, Fault>) -> Option<T> {
    outcome.inspect_err(|fault| tracing::warn!("{fault}")).ok()
}
