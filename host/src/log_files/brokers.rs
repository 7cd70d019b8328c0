//! One pipeline's brokers, as its capture agent chooses among them.

use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use sqlflow_control::api::agent::BrokerRoute;
use sqlflow_control::spec::PipelineName;
use sqlflow_control::status::{Event, EventKind, Fault, FaultClass};
use sqlflow_relay::identity::Identity;
use sqlflow_relay::net::{DialError, DialStep, Purpose, dial};
use tokio::sync::watch;
use tokio::time::timeout;

use super::protocol::{Line, Reply, Request};
use crate::pipeline::Site;
use crate::watching::until;

/// The code of a fault after which another broker, or the same one, may serve at once.
pub const BROKER_LOST: &str = "broker-unavailable";
const NOT_READY: &str = "broker-not-ready";
/// Short, since a standby may be waiting. A broker takes up to two seconds of it to hear of a new pipeline.
const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Brokers {
    site: Arc<Site>,
    pipeline: PipelineName,
    identity: Identity,
    /// The preferred one first.
    pub routes: watch::Sender<Vec<BrokerRoute>>,
    history: Mutex<History>,
}

#[derive(Default)]
struct History {
    /// The next choice begins after it.
    just_failed: Option<String>,
    last_chosen: Option<String>,
    /// The brokers of the connections that are open, the latest last.
    connected: Vec<Weak<BrokerRoute>>,
}

pub struct Connection {
    route: Arc<BrokerRoute>,
    line: Line,
}

impl Brokers {
    pub fn new(site: Arc<Site>, pipeline: PipelineName, identity: Identity, routes: Vec<BrokerRoute>) -> Brokers {
        Brokers { site, pipeline, identity, routes: watch::Sender::new(routes), history: Mutex::default() }
    }

    pub fn in_use(&self) -> Option<String> {
        let open: Vec<_> = self.history().connected.iter().filter_map(Weak::upgrade).collect();
        open.iter().rfind(|route| is_listed(&self.routes.borrow(), route)).map(|route| route.name.clone())
    }

    /// The first that answers, in list order. A permanent fault ends the search, since the next would say the same.
    pub async fn choose(&self) -> Result<Connection, Fault> {
        let mut routes = self.routes.subscribe();
        loop {
            let listed = routes.borrow_and_update().clone();
            tokio::select! {
                chosen = self.choose_among(listed) => return chosen,
                _ = routes.changed() => {}
            }
        }
    }

    async fn choose_among(&self, mut listed: Vec<BrokerRoute>) -> Result<Connection, Fault> {
        let just_failed = self.history().just_failed.take();
        let after_failed =
            listed.iter().position(|route| Some(&route.name) == just_failed.as_ref()).map_or(0, |at| at + 1);
        listed.rotate_left(after_failed);
        let mut faults = Vec::new();
        for route in listed {
            match connect(&self.identity, &self.pipeline, &route).await {
                Ok(line) => return Ok(self.settle_on(route, line, &faults)),
                Err(fault) if fault.class == FaultClass::Transient => faults.push(fault),
                Err(fault) => return Err(fault),
            }
        }
        Err(Fault::joined(faults).unwrap_or_else(|| {
            Fault::needs_operator("broker-ineligible", "every broker of this pipeline is revoked")
                .with_advice("Link another with `sqlflow brokers link`, and start the pipeline again.")
        }))
    }

    fn settle_on(&self, route: BrokerRoute, line: Line, passed_over: &[Fault]) -> Connection {
        let (route, mut history) = (Arc::new(route), self.history());
        history.connected.retain(|other| other.strong_count() > 0);
        history.connected.push(Arc::downgrade(&route));
        if history.last_chosen.replace(route.name.clone()).as_ref() != Some(&route.name) {
            let why: String = passed_over.iter().map(|fault| format!("; {}", fault.message)).collect();
            let news = format!("the log is read through broker {}{why}", route.name);
            tracing::info!("{news}");
            self.site.journal.add(Event::now(&self.pipeline, None, EventKind::Broker, news));
        }
        Connection { route, line }
    }

    pub async fn ask(&self, Connection { route, line }: &mut Connection, request: Request) -> Result<Reply, Fault> {
        let name = &route.name;
        let lost =
            |why: &dyn std::fmt::Display| Fault::transient(BROKER_LOST, format!("broker {name} was lost: {why}"));
        let unlisted = until(&self.routes, |listed| (!is_listed(listed, route)).then_some(()));
        let fault = tokio::select! {
            () = unlisted => return Err(lost(&"the pipeline no longer lists it")),
            answer = timeout(REPLY_TIMEOUT, line.ask(&request)) => match answer {
                Ok(Ok(Ok(reply))) => return Ok(reply),
                Ok(Ok(Err(fault))) if fault.class == FaultClass::Transient => lost(&fault.message),
                Ok(Ok(Err(fault))) => return Err(Fault { message: format!("broker {name}: {}", fault.message), ..fault }),
                Ok(Err(error)) => lost(&error),
                Err(_) => lost(&"it has not answered for a minute"),
            },
        };
        self.history().just_failed = Some(name.clone());
        Err(fault)
    }

    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().expect("no panic under the lock")
    }
}

/// Dials all of its hosts at once.
pub async fn connect(identity: &Identity, pipeline: &PipelineName, route: &BrokerRoute) -> Result<Line, Fault> {
    let purpose = Purpose::Log { pipeline: pipeline.to_string() };
    let attempt = async |host: &String| {
        let dialing = dial(identity, route.key.0, host, route.port, purpose.clone(), Arc::default());
        let silent = || DialError::new(DialStep::Tcp, "no answer in time");
        timeout(DIAL_TIMEOUT, dialing).await.unwrap_or_else(|_| Err(silent())).map_err(|error| (host.clone(), error))
    };
    let (mut attempts, mut failures) = (route.hosts.iter().map(attempt).collect::<FuturesUnordered<_>>(), Vec::new());
    while let Some(outcome) = attempts.next().await {
        match outcome {
            Ok(link) => return Ok(Line::to_broker(link)),
            // The broker itself has answered.
            Err((host, error)) if error.step >= DialStep::Refused => return Err(dial_fault(route, &host, &error)),
            Err(failure) => failures.push(failure),
        }
    }
    let furthest = failures.into_iter().max_by_key(|(_, error)| (!error.is_cut_off, error.step));
    let (host, error) = furthest.unwrap_or((String::new(), DialError::new(DialStep::Dns, "it reports no host")));
    Err(dial_fault(route, &host, &error))
}

fn is_listed(routes: &[BrokerRoute], route: &BrokerRoute) -> bool {
    routes.iter().any(|listed| listed.name == route.name)
}

fn dial_fault(BrokerRoute { name, port, .. }: &BrokerRoute, host: &str, error: &DialError) -> Fault {
    let message = |what: &str| format!("broker {name} at {host} port {port} {what}: {}", error.cause);
    let denied = |code, what| Fault::denied(code, message(what));
    match error.step {
        DialStep::NotReady => Fault::transient(NOT_READY, message("is not ready"))
            .with_advice("It serves again once it reaches the control plane."),
        DialStep::Refused => denied("broker-denied", "refuses this agent")
            .with_advice("`sqlflow brokers list` shows whether it is listed and eligible."),
        DialStep::Identity => denied("broker-identity", "has another key than the one that it reported")
            .with_advice("Check that this address leads to that broker, or start it with --advertise."),
        DialStep::Tls if !error.is_cut_off => denied("broker-tls", "failed the TLS handshake")
            .with_advice("Check that this address leads to that broker, with no proxy that ends TLS in between."),
        _ => Fault::transient(BROKER_LOST, message("cannot be reached"))
            .with_advice("Check that it is running, and that firewalls allow this port."),
    }
}
