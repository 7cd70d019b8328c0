//! The state that all requests share, and the ways in which a command waits for agents.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::pairing::Proposal;
use super::store::{Agent, Pipeline, Store};
use crate::CaPin;
use crate::api::admin::Approval;
use crate::api::agent::{Activity, Answer, REVOKED, Report, Request, RequestId};
use crate::status::Fault;

/// Agents report every second.
const OFFLINE_AFTER: Duration = Duration::from_secs(10);
/// How long a command waits for an offline agent, which may be just reconnecting.
const OFFLINE_GRACE: Duration = Duration::from_secs(5);
const RECHECK_INTERVAL: Duration = Duration::from_millis(500);

pub struct Plane {
    pub ca: CaPin,
    fleet: Mutex<Fleet>,
    pub orders_changed: Notify,
    pub reported: Notify,
}

/// What is stored, and what is known only while the control plane runs.
pub struct Fleet {
    pub store: Store,
    pub presence: HashMap<String, Presence>,
    /// The pairing under test, by its apply agent.
    pub proposals: HashMap<String, Proposal>,
}

#[derive(Default)]
pub struct Presence {
    /// Cleared when the agent hangs up.
    pub reported_at: Option<Instant>,
    pub report: Report,
    pub requests: BTreeMap<RequestId, Request>,
}

impl Fleet {
    pub fn presence_mut(&mut self, agent: &str) -> &mut Presence {
        self.presence.entry(agent.to_owned()).or_default()
    }

    pub fn is_online(&self, agent: &str) -> bool {
        self.presence
            .get(agent)
            .and_then(|presence| presence.reported_at)
            .is_some_and(|at| at.elapsed() < OFFLINE_AFTER)
    }

    /// What `agent` last said of this generation of the pipeline.
    pub fn activity(&self, agent: &str, pipeline: &Pipeline) -> Option<&Activity> {
        let report = self.presence.get(agent)?.report.pipelines.get(&pipeline.spec.name)?;
        (report.generation == pipeline.generation).then_some(&report.activity)
    }

    pub fn agent(&self, name: &str) -> Result<Agent, Fault> {
        self.store.agent(name)?.ok_or_else(|| {
            Fault::needs_operator("no-such-agent", format!("no agent named {name} has joined"))
                .with_advice("`sqlflow agents list` shows those that have.")
        })
    }

    pub fn approved_agent(&self, name: &str) -> Result<Agent, Fault> {
        let agent = self.agent(name)?;
        match agent.approval {
            Approval::Approved => Ok(agent),
            Approval::Revoked => Err(revoked(name)),
            Approval::Pending => Err(Fault::needs_operator("agent-pending", format!("agent {name} awaits approval"))
                .with_advice(format!("Run `sqlflow agents approve {name}`."))),
        }
    }
}

pub fn revoked(agent: &str) -> Fault {
    Fault::needs_operator(REVOKED, format!("agent {agent} is revoked"))
        .with_advice("Its machine can join again under a new name, with an empty state folder.")
}

pub fn offline(agent: &str) -> Fault {
    Fault::transient("agent-offline", format!("agent {agent} is offline"))
        .with_advice("Start it, and check that it can reach the control plane.")
}

impl Plane {
    pub fn new(ca: CaPin, store: Store) -> Plane {
        let fleet = Mutex::new(Fleet { store, presence: HashMap::new(), proposals: HashMap::new() });
        Plane { ca, fleet, orders_changed: Notify::new(), reported: Notify::new() }
    }

    /// The database is small and local, and only commands write to it, so it is used in place, under this lock.
    pub fn fleet(&self) -> MutexGuard<'_, Fleet> {
        self.fleet.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes a change that agents may need to hear of.
    pub fn edit<T>(&self, change: impl FnOnce(&mut Fleet) -> T) -> T {
        let outcome = change(&mut self.fleet());
        self.orders_changed.notify_waiters();
        outcome
    }

    /// Waits until `check` gives a value or a fault. Gives up if one of the `needed` agents is revoked or stays offline.
    pub async fn until<T>(
        &self,
        needed: &[&str],
        mut check: impl FnMut(&mut Fleet) -> Result<Option<T>, Fault>,
    ) -> Result<T, Fault> {
        let mut all_online_at = Instant::now();
        loop {
            let reported = self.reported.notified();
            {
                let mut fleet = self.fleet();
                needed.iter().try_for_each(|agent| fleet.approved_agent(agent).map(drop))?;
                if let Some(value) = check(&mut fleet)? {
                    return Ok(value);
                }
                match needed.iter().find(|agent| !fleet.is_online(agent)) {
                    None => all_online_at = Instant::now(),
                    Some(agent) if all_online_at.elapsed() > OFFLINE_GRACE => return Err(offline(agent)),
                    Some(_) => {}
                }
            }
            timeout(RECHECK_INTERVAL, reported).await.ok();
        }
    }

    pub async fn until_online(&self, agents: &[&str]) -> Result<(), Fault> {
        self.until(agents, |fleet| Ok(agents.iter().all(|agent| fleet.is_online(agent)).then_some(()))).await
    }

    /// Puts a request to `agent` and waits for the answer, for as long as `still_wanted` passes.
    pub async fn ask(
        &self,
        agent: &str,
        request: Request,
        needed: &[&str],
        still_wanted: impl Fn(&Fleet) -> Result<(), Fault>,
    ) -> Answer {
        let id = rand::random();
        self.edit(|fleet| fleet.presence_mut(agent).requests.insert(id, request));
        let _withdrawal = OnDrop::new(|| self.edit(|fleet| drop(fleet.presence_mut(agent).requests.remove(&id))));
        self.until(needed, |fleet| {
            still_wanted(fleet)?;
            fleet.presence_mut(agent).report.answers.remove(&id).transpose()
        })
        .await
    }
}

/// Tidies up after a request however it ends: its future is dropped when the client hangs up.
pub struct OnDrop<F: FnMut()>(Option<F>);

impl<F: FnMut()> OnDrop<F> {
    pub fn new(action: F) -> Self {
        OnDrop(Some(action))
    }

    pub fn disarm(mut self) {
        self.0 = None;
    }
}

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        if let Some(action) = &mut self.0 {
            action();
        }
    }
}
