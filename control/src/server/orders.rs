//! The agents' side of the API: what each is told, and what follows from its reports.

use std::collections::BTreeMap;
use std::mem;

use sha2::{Digest, Sha256};
use tokio::time::{Instant, timeout_at};

use super::agents::revoked;
use super::enrolment::check_facts;
use super::plane::{OnDrop, Plane};
use super::records::{Connection, Departure, Pipeline, Target};
use super::store::{Snapshot, State};
use crate::api::admin::Approval;
use crate::api::agent::{
    ApplyOrder, Assignment, Assignments, CaptureOrder, Facts, Intent, Orders, POLL_TIME, PipelineReport, Report,
    RouteOrder,
};
use crate::status::{Event, Fault, PipelineState};

impl Plane {
    pub async fn poll(&self, agent: &str, known: Option<String>) -> Result<Orders, Fault> {
        // The agent may come from a control plane with later orders than this one has heard of.
        self.store.sync().await?;
        // An agent that stops or is killed hangs up on its poll, long before its reports would be missed.
        let hang_up = OnDrop::new(|| self.live.note_hang_up(agent));
        let deadline = Instant::now() + POLL_TIME.min(self.settings.lease_time / 3);
        let mut snapshots = self.store.snapshot.subscribe();
        loop {
            let (requests_changed, state) =
                (self.live.requests_changed.notified(), snapshots.borrow_and_update().clone());
            let orders = self.orders_for(&state, agent)?;
            let changed = async {
                tokio::select! {
                    () = requests_changed => {}
                    _ = snapshots.changed() => {}
                }
            };
            if known.as_ref() != Some(&orders.revision) || timeout_at(deadline, changed).await.is_err() {
                hang_up.disarm();
                return Ok(orders);
            }
        }
    }

    fn orders_for(&self, state: &Snapshot, agent: &str) -> Result<Orders, Fault> {
        let orders = match state.agent(agent)?.approval {
            Approval::Revoked => return Err(revoked(agent)),
            Approval::Pending => Orders::default(),
            Approval::Approved if state.agent(agent)?.facts.broker.is_some() => Orders {
                approved: true,
                lease: Some(state.lease(agent, self.settings.lease_time)),
                ..Orders::default()
            },
            Approval::Approved => Orders {
                revision: String::new(),
                approved: true,
                assignments: assignments(state, agent),
                requests: self.live.requests_to(agent),
                lease: None,
            },
        };
        let json = serde_json::to_vec(&orders).expect("orders are plain data");
        Ok(Orders { revision: hex::encode(Sha256::digest(json)), ..orders })
    }

    pub async fn take_report(&self, agent: &str, mut report: Report) -> Result<(), Fault> {
        if self.store.state().agent(agent)?.approval != Approval::Approved {
            report = Report { facts: report.facts, memory_free_bytes: report.memory_free_bytes, ..Report::default() };
        }
        // Stored first, so that a command that this report ends finds it there. The agent is alive even if that fails.
        let (facts, events) = (mem::take(&mut report.facts), mem::take(&mut report.events));
        let stored = self.store_news(agent, facts, events, &report).await;
        self.live.note_report(agent, report);
        stored
    }

    async fn store_news(
        &self,
        agent: &str,
        facts: Facts,
        mut events: Vec<Event>,
        report: &Report,
    ) -> Result<(), Fault> {
        let state = self.store.state();
        if state.agent(agent)?.facts != facts {
            check_facts(&facts)?;
            if state.agent(agent)?.facts.broker.is_some() != facts.broker.is_some() {
                return Err(Fault::bad_request("it was approved as either an agent or a broker, and stays that"));
            }
            self.store.edit(|state| state.agent_mut(agent).map(|agent| agent.facts.clone_from(&facts))).await?;
        }
        for (name, news) in &report.pipelines {
            let learn_from = |state: &State| learn(state.pipelines.get(name.as_str())?, agent, news);
            if learn_from(&state).is_some() {
                let edit =
                    |state: &mut State| Ok(learn_from(state).map(|it| state.pipelines.insert(name.as_str(), it)));
                self.store.edit(edit).await?;
            }
        }
        events.retain(|event| state.pipelines_of(agent).any(|pipeline| pipeline.name == event.pipeline));
        self.store.add_events(events).await
    }
}

/// The pipeline with what its capture agent has found out, if that is news.
fn learn(pipeline: &Pipeline, agent: &str, report: &PipelineReport) -> Option<Pipeline> {
    let is_under_way = |name: &str, target: &Target| {
        report.targets.get(name).is_some_and(|(generation, progress)| {
            *generation == target.generation
                && matches!(progress.state, PipelineState::Loading | PipelineState::Streaming | PipelineState::Finished)
        })
    };
    let has_news = (report.lineage.is_some() && report.lineage != pipeline.lineage)
        || pipeline.targets.iter().any(|(name, target)| !target.has_started && is_under_way(name, target));
    (has_news && pipeline.captured_by == agent && report.generation == pipeline.generation).then(|| {
        let mut wiser = Pipeline { lineage: report.lineage.clone().or(pipeline.lineage.clone()), ..pipeline.clone() };
        wiser.targets.iter_mut().for_each(|(name, target)| target.has_started |= is_under_way(name, target));
        wiser
    })
}

fn assignments(state: &Snapshot, agent: &str) -> Assignments {
    let reads_through_broker = state.pipelines_of(agent).any(|it| it.captured_by == agent && !it.brokers().is_empty());
    let pipelines = state.pipelines_of(agent).map(|it| (it.name.clone(), assignment(state, it, agent))).collect();
    let dialed = || state.pairings_from(agent);
    let listen = state.listener_of(agent);
    Assignments {
        pipelines,
        needs_relay_key: listen.is_some() || dialed().next().is_some() || reads_through_broker,
        listen,
        bandwidth_caps: dialed().filter_map(|pairing| Some((pairing.pins?.apply, pairing.bandwidth?))).collect(),
    }
}

/// Holds only the connections that `agent` makes itself.
fn assignment(state: &State, pipeline: &Pipeline, agent: &str) -> Assignment {
    let sealed = |connection: &Connection| connection.sealed.get(agent).cloned();
    let (mut routes, mut applies, mut leaving) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for (name, target) in &pipeline.targets {
        let (name, generation) = (name.clone(), target.generation);
        let own = sealed(&target.connection).filter(|_| pipeline.agent_of(target) == agent);
        if target.departure == Some(Departure::Cleaning) || pipeline.intent == Intent::Remove {
            leaving.extend(own.map(|target| (name, (generation, target))));
        } else if target.departure.is_some() {
            continue;
        } else if pipeline.captured_by == agent {
            let route = match &target.apply_on {
                Some(apply) => relay_route(state, agent, apply),
                None => own.map(RouteOrder::Local).ok_or_else(|| super::standby::lacks_secrets(agent)),
            };
            routes.insert(name, (generation, route.unwrap_or_else(RouteOrder::Halted)));
        } else if let Some(target) = own {
            let peer = state.pairing(&pipeline.captured_by, agent).and_then(|pairing| Some(pairing.pins?.capture));
            applies.insert(name, ApplyOrder { generation, target, peer });
        }
    }
    let source = sealed(&pipeline.source).filter(|_| pipeline.captured_by == agent);
    Assignment {
        generation: pipeline.generation,
        intent: pipeline.intent,
        lineage: pipeline.lineage.clone(),
        capture: source.map(|source| CaptureOrder {
            source,
            term: pipeline.term,
            routes,
            brokers: state.broker_routes(pipeline),
            mask_secret: pipeline.mask_secret.clone(),
        }),
        applies,
        leaving,
        plugins: state.releases_of(pipeline).cloned().collect(),
    }
}

fn relay_route(state: &State, capture: &str, apply: &str) -> Result<RouteOrder, Fault> {
    state.approved_agent(apply)?;
    let route = state.pairing(capture, apply).and_then(|pairing| {
        Some(RouteOrder::Relay { pins: pairing.pins?, host: pairing.endpoint.clone()?, port: pairing.dial_port })
    });
    route.ok_or_else(|| super::pairing::not_verified(capture, apply))
}
