//! The state that all requests share, and the ways in which a command waits for agents.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::live::Live;
use super::passwords::Passwords;
use super::settings::Settings;
use super::store::{State, Store};
use super::trends::Trends;
use super::webhooks::WebhookClient;
use crate::api::admin::AgentState;
use crate::api::agent::Request;
use crate::status::Fault;
use crate::tls::{Authority, CaPin};

/// How long a command waits for an offline agent, which may be just reconnecting.
const OFFLINE_GRACE: Duration = Duration::from_secs(5);
const RECHECK_INTERVAL: Duration = Duration::from_millis(250);

pub struct Plane {
    pub settings: Settings,
    pub store: Store,
    pub live: Live,
    pub trends: Trends,
    pub authority: Authority,
    pub ca: CaPin,
    pub passwords: Passwords,
    pub webhook_client: WebhookClient,
    /// Since when this control plane has heard all agents' reports without a break, or why it does not hear them.
    pub watching_since: Mutex<Result<Instant, Fault>>,
}

impl Plane {
    /// Fails while the store is out of reach, since the copy in memory may then allow what has been revoked.
    pub fn watching_since(&self) -> Result<Instant, Fault> {
        self.watching_since.lock().expect("no panic under the lock").clone()
    }

    /// How long an agent is known not to have reported.
    pub fn silence(&self, agent: &str) -> Duration {
        let reported_at = self.live.presence(agent).map(|presence| presence.reported_at);
        self.watching_since().map_or(Duration::ZERO, |since| reported_at.map_or(since, |at| at.max(since)).elapsed())
    }

    pub fn absence(&self, agent: &str) -> Option<Fault> {
        let state = self.live.state(agent);
        (state != AgentState::Online).then(|| {
            Fault::transient("agent-offline", format!("agent {agent} is {state}"))
                .with_advice("Start it, and check that it can reach the control plane.")
        })
    }

    /// Waits until `check` gives a value or a fault. Gives up if one of the `needed` agents is revoked or stays offline.
    pub async fn until<T>(
        &self,
        needed: &[&str],
        mut check: impl FnMut(&State) -> Result<Option<T>, Fault>,
    ) -> Result<T, Fault> {
        let mut all_online_at = Instant::now();
        loop {
            let (reported, state) = (self.live.reported.notified(), self.store.state());
            needed.iter().try_for_each(|agent| state.approved_agent(agent).map(drop))?;
            if let Some(value) = check(&state)? {
                return Ok(value);
            }
            match needed.iter().find_map(|agent| self.absence(agent)) {
                None => all_online_at = Instant::now(),
                Some(fault) if all_online_at.elapsed() > OFFLINE_GRACE => return Err(fault),
                Some(_) => {}
            }
            timeout(RECHECK_INTERVAL, reported).await.ok();
        }
    }

    pub async fn until_online(&self, agents: &[&str]) -> Result<(), Fault> {
        self.until(agents, |_| Ok(agents.iter().all(|agent| self.live.is_online(agent)).then_some(()))).await
    }

    /// Puts a request to `agent`, which must stay online, and waits for the answer.
    pub async fn ask<T: DeserializeOwned>(&self, agent: &str, request: Request) -> Result<T, Fault> {
        self.ask_while(agent, request, &[agent], |_| Ok(())).await
    }

    /// The same for as long as `still_wanted` passes, and the `needed` agents are there.
    pub async fn ask_while<T: DeserializeOwned>(
        &self,
        agent: &str,
        request: Request,
        needed: &[&str],
        still_wanted: impl Fn(&State) -> Result<(), Fault>,
    ) -> Result<T, Fault> {
        let id = rand::random();
        self.live.set_request(id, Some((agent.to_owned(), request)));
        let _withdrawal = OnDrop::new(|| self.live.set_request(id, None));
        let answer = self.until(needed, |state| {
            still_wanted(state)?;
            self.live.presence(agent).and_then(|presence| presence.report.answers.get(&id).cloned()).transpose()
        });
        serde_json::from_value(answer.await?).map_err(|_| {
            Fault::needs_operator("bad-reply", format!("the answer of agent {agent} is not understood"))
                .with_advice("Run the same version of SQLFlow on it and on the control plane.")
        })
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
