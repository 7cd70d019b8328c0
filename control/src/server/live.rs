//! What is known only while control planes run: the agents' last reports, and the requests that await answers.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::store::Rumour;
use crate::api::admin::AgentState;
use crate::api::agent::{Report, Request, RequestId};

/// Agents report every second.
const STALE_AFTER: Duration = Duration::from_secs(10);
const OFFLINE_AFTER: Duration = Duration::from_secs(30);
/// The topic under which other control planes are told of open requests. The other topics are agents' names.
const REQUESTS_TOPIC: &str = "/requests";
/// Open requests are told again this often, and dropped when their control plane has been silent for the longer time.
const RETELL_REQUESTS_AFTER: Duration = Duration::from_secs(2);
const FORGET_REQUESTS_AFTER: Duration = Duration::from_secs(10);

/// Each with the agent that it is put to.
type Requests = BTreeMap<RequestId, (String, Request)>;

#[derive(Default)]
pub struct Live {
    known: Mutex<Known>,
    pub reported: Notify,
    pub requests_changed: Notify,
}

#[derive(Default)]
struct Known {
    agents: HashMap<String, Presence>,
    own_requests: Requests,
    /// By control plane.
    other_requests: HashMap<String, (Instant, Requests)>,
    untold_agents: BTreeSet<String>,
    requests_told_at: Option<Instant>,
}

#[derive(Clone)]
pub struct Presence {
    pub reported_at: Instant,
    has_hung_up: bool,
    pub report: Arc<Report>,
}

#[derive(Serialize, Deserialize)]
struct ToldPresence {
    silence: Duration,
    has_hung_up: bool,
    report: Arc<Report>,
}

impl Live {
    pub fn presence(&self, agent: &str) -> Option<Presence> {
        self.known().agents.get(agent).cloned()
    }

    pub fn state(&self, agent: &str) -> AgentState {
        match self.known().agents.get(agent).filter(|it| !it.has_hung_up).map(|it| it.reported_at.elapsed()) {
            Some(silence) if silence < STALE_AFTER => AgentState::Online,
            Some(silence) if silence < OFFLINE_AFTER => AgentState::Stale,
            _ => AgentState::Offline,
        }
    }

    pub fn is_online(&self, agent: &str) -> bool {
        self.state(agent) == AgentState::Online
    }

    pub fn note_report(&self, agent: &str, report: Report) {
        let mut known = self.known();
        let presence = Presence { reported_at: Instant::now(), has_hung_up: false, report: Arc::new(report) };
        known.agents.insert(agent.to_owned(), presence);
        known.untold_agents.insert(agent.to_owned());
        self.reported.notify_waiters();
    }

    pub fn note_hang_up(&self, agent: &str) {
        let mut known = self.known();
        if let Some(presence) = known.agents.get_mut(agent) {
            presence.has_hung_up = true;
            known.untold_agents.insert(agent.to_owned());
        }
    }

    /// Opens a request to the agent that comes with it. None withdraws it.
    pub fn set_request(&self, id: RequestId, request: Option<(String, Request)>) {
        let mut known = self.known();
        match request {
            Some(request) => known.own_requests.insert(id, request),
            None => known.own_requests.remove(&id),
        };
        known.requests_told_at = None;
        self.requests_changed.notify_waiters();
    }

    pub fn requests_to(&self, agent: &str) -> BTreeMap<RequestId, Request> {
        let known = self.known();
        let all = known.other_requests.values().flat_map(|(_, requests)| requests).chain(&known.own_requests);
        all.filter(|(_, (asked, _))| asked == agent).map(|(id, (_, request))| (*id, request.clone())).collect()
    }

    /// What other control planes have yet to hear, by topic.
    pub fn take_news(&self) -> BTreeMap<String, String> {
        let mut known = self.known();
        let is_due = known.requests_told_at.is_none_or(|at| at.elapsed() > RETELL_REQUESTS_AFTER);
        let requests = is_due.then(|| (REQUESTS_TOPIC.to_owned(), json(&known.own_requests)));
        if is_due {
            known.requests_told_at = Some(Instant::now());
        }
        let untold = mem::take(&mut known.untold_agents).into_iter();
        let presences: Vec<_> = untold.map(|agent| (known.agents[&agent].clone(), agent)).collect();
        drop(known);
        let tell = |(Presence { reported_at, has_hung_up, report }, agent): (Presence, String)| {
            (agent, json(&ToldPresence { silence: reported_at.elapsed(), has_hung_up, report }))
        };
        presences.into_iter().map(tell).chain(requests).collect()
    }

    pub fn hear(&self, rumours: Vec<Rumour>) {
        let ago = |age| Instant::now().checked_sub(age);
        for Rumour { plane, topic, age, json } in rumours {
            if topic == REQUESTS_TOPIC {
                let Some((at, requests)) = ago(age).zip(serde_json::from_str::<Requests>(&json).ok()) else { continue };
                let earlier = self.known().other_requests.insert(plane, (at, requests.clone()));
                if earlier.unzip().1.unwrap_or_default() != requests {
                    self.requests_changed.notify_waiters();
                }
            } else if let Ok(ToldPresence { silence, has_hung_up, report }) = serde_json::from_str(&json)
                && let Some(reported_at) = ago(age + silence)
            {
                let mut known = self.known();
                // A hang-up repeats the last report, whose time comes out a little different on each telling.
                let slack = if has_hung_up { Duration::from_millis(100) } else { Duration::ZERO };
                if known.agents.get(&topic).is_none_or(|present| present.reported_at < reported_at + slack) {
                    known.agents.insert(topic, Presence { reported_at, has_hung_up, report });
                    self.reported.notify_waiters();
                }
            }
        }
        if self.known().other_requests.extract_if(|_, (at, _)| at.elapsed() > FORGET_REQUESTS_AFTER).count() > 0 {
            self.requests_changed.notify_waiters();
        }
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("plain data")
}
