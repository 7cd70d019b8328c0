//! The agents' side of the API: what each is told, and what follows from its reports.

use sha2::{Digest, Sha256};
use tokio::time::{Instant, timeout_at};

use super::plane::{Fleet, OnDrop, Plane, revoked};
use super::store::{Intent, Pipeline};
use crate::api::admin::Approval;
use crate::api::agent::{Activity, Assignment, Destination, Duty, Orders, POLL_TIME, Report};
use crate::status::{Fault, PipelineState};

impl Plane {
    pub async fn poll(&self, agent: &str, known: Option<String>) -> Result<Orders, Fault> {
        // An agent that stops or is killed hangs up on its poll, long before its reports would be missed.
        let hang_up = OnDrop::new(|| self.fleet().presence_mut(agent).reported_at = None);
        let deadline = Instant::now() + POLL_TIME;
        loop {
            let changed = self.orders_changed.notified();
            let orders = orders_for(&self.fleet(), agent)?;
            if known.as_ref() != Some(&orders.revision) || timeout_at(deadline, changed).await.is_err() {
                hang_up.disarm();
                return Ok(orders);
            }
        }
    }

    pub fn take_report(&self, agent: &str, report: Report) -> Result<(), Fault> {
        let mut fleet = self.fleet();
        let is_approved = fleet.agent(agent)?.approval == Approval::Approved;
        let presence = fleet.presence_mut(agent);
        presence.reported_at = Some(Instant::now());
        if is_approved {
            presence.report = report;
        }
        for mut pipeline in fleet.store.pipelines_on(agent)? {
            match fleet.activity(agent, &pipeline) {
                Some(Activity::Applying) if pipeline.intent == Intent::Starting => pipeline.intent = Intent::Running,
                Some(Activity::Capturing(progress)) if !pipeline.has_started && is_under_way(progress.state) => {
                    pipeline.has_started = true;
                }
                _ => continue,
            }
            fleet.store.save_pipeline(&pipeline)?;
            self.orders_changed.notify_waiters();
        }
        self.reported.notify_waiters();
        Ok(())
    }
}

fn is_under_way(state: PipelineState) -> bool {
    matches!(state, PipelineState::Loading | PipelineState::Streaming | PipelineState::Finished)
}

fn orders_for(fleet: &Fleet, agent: &str) -> Result<Orders, Fault> {
    let mut orders = Orders::default();
    match fleet.agent(agent)?.approval {
        Approval::Revoked => return Err(revoked(agent)),
        Approval::Pending => {}
        Approval::Approved => {
            orders.approved = true;
            for pipeline in fleet.store.pipelines_on(agent)? {
                let (name, generation) = (pipeline.spec.name.clone(), pipeline.generation);
                let duty =
                    if pipeline.runs_on == agent { capture_duty(fleet, pipeline) } else { apply_duty(fleet, pipeline) };
                orders.assignments.pipelines.insert(name, Assignment { generation, duty: duty? });
            }
            orders.assignments.listen = fleet.listener_of(agent)?;
            for pairing in fleet.store.pairings()?.into_iter().filter(|pairing| pairing.capture == agent) {
                let peer = fleet.agent(&pairing.apply)?.key;
                orders.assignments.bandwidth_caps.extend(pairing.bandwidth.map(|rate| (peer, rate)));
            }
            orders.requests = fleet.presence.get(agent).map(|presence| presence.requests.clone()).unwrap_or_default();
        }
    }
    let json = serde_json::to_vec(&orders).expect("orders are plain data");
    Ok(Orders { revision: hex::encode(Sha256::digest(json)), ..orders })
}

/// Holds the target's URL only if the capture agent applies it.
fn capture_duty(fleet: &Fleet, pipeline: Pipeline) -> Result<Duty, Fault> {
    let (source, target) = (pipeline.spec.source.clone(), pipeline.spec.target.clone());
    Ok(match (pipeline.intent, pipeline.relayed_to()) {
        (Intent::Paused, _) | (Intent::Starting, Some(_)) => Duty::Stop,
        (Intent::Starting | Intent::Running, None) => {
            Duty::Capture { source, targets: [Destination::Local(Box::new(target))] }
        }
        (Intent::Running, Some(apply)) => {
            let pairing = fleet.verified_pairing(&pipeline.runs_on, apply)?;
            let peer = fleet.agent(apply)?.key;
            let relay =
                Destination::Relay { name: target.name, peer, host: pairing.dial_host, port: pairing.dial_port };
            Duty::Capture { source, targets: [relay] }
        }
        (Intent::Removing, None) => Duty::Remove { source: Some(source), targets: vec![target] },
        (Intent::Removing, Some(_)) => Duty::Remove { source: Some(source), targets: Vec::new() },
    })
}

fn apply_duty(fleet: &Fleet, pipeline: Pipeline) -> Result<Duty, Fault> {
    let target = pipeline.spec.target;
    Ok(match pipeline.intent {
        Intent::Starting | Intent::Running => {
            Duty::Apply { targets: [target], peer: fleet.agent(&pipeline.runs_on)?.key }
        }
        Intent::Paused => Duty::Stop,
        Intent::Removing => Duty::Remove { source: None, targets: vec![target] },
    })
}
