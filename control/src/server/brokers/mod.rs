//! Log brokers: which may serve a source, a pipeline's list of them, and what follows for the orders.

mod describe;

use std::path::Path;

use super::plane::Plane;
use super::records::{Agent, LogFiles, Pipeline};
use super::store::State;
use crate::api::admin::{Approval, Outcome};
use crate::api::agent::{BrokerFacts, BrokerRoute, Intent, Lease, LeasedLog, Request};
use crate::sealing::Sealed;
use crate::spec::{MAX_BROKERS, PipelineName, SourceSpec, plain_folder, shown_name};
use crate::status::{Event, EventKind, Fault};

impl Plane {
    /// The log folder and then the log backup folders. Unless `spec` names the first, `agent` asks the server.
    pub async fn log_folders(&self, agent: &str, spec: &SourceSpec, sealed: Sealed) -> Result<Vec<String>, Fault> {
        let own = match &spec.log_folder {
            Some(folder) => folder.clone(),
            None => {
                let request = Request::LogFolder(sealed);
                let named: String = self.ask_about(agent, spec.url.scheme(), &Default::default(), request).await?;
                plain_folder(&named).map_err(|why| {
                    Fault::needs_operator("wrong-log-folder", format!("the server's log is in {named:.200}"))
                        .with_advice(format!("Set `log_folder` in [source]: {why}."))
                })?
            }
        };
        Ok([own].into_iter().chain(spec.log_backup_folders.iter().cloned()).collect())
    }

    /// Adds the broker to the end of the pipeline's list. The one in use stays in use.
    pub async fn link_broker(&self, name: &PipelineName, broker: &str) -> Result<Outcome, Fault> {
        self.edit_brokers(name, |state, log| {
            if log.brokers.iter().any(|listed| listed == broker) {
                return Ok(());
            }
            state.require_eligible(broker, &log.folders)?;
            if log.brokers.len() == MAX_BROKERS {
                let message = format!("pipeline {name} already has a preferred broker and two standbys");
                return Err(Fault::needs_operator("too-many-brokers", message).with_advice("Unlink one first."));
            }
            log.brokers.push(broker.to_owned());
            Ok(())
        })
        .await
    }

    /// Returns once the capture agent has let go of it, if that is online.
    pub async fn unlink_broker(&self, name: &PipelineName, broker: &str) -> Result<Outcome, Fault> {
        self.edit_brokers(name, |_, log| match log.brokers.iter().position(|listed| listed == broker) {
            None => Err(Fault::needs_operator(
                "no-such-broker",
                format!("pipeline {name} does not list {}", shown_name(broker)),
            )),
            Some(_) if log.brokers.len() == 1 => {
                Err(Fault::needs_operator("last-broker", format!("{broker} is the only broker of pipeline {name}"))
                    .with_advice("Link another first, or apply the pipeline's file without `brokers`."))
            }
            Some(place) => {
                log.brokers.remove(place);
                Ok(())
            }
        })
        .await?;
        let let_go = |_: &State| Ok((self.status(name)?.broker.as_deref() != Some(broker)).then_some(()));
        self.until(&[], let_go).await?;
        Ok(Outcome { status: self.status(name)?, notes: Vec::new() })
    }

    async fn edit_brokers(
        &self,
        name: &PipelineName,
        change: impl Fn(&State, &mut LogFiles) -> Result<(), Fault>,
    ) -> Result<Outcome, Fault> {
        let edit = |state: &mut State| {
            let mut pipeline = state.pipeline(name)?.clone();
            let mut log = pipeline.log_files()?.clone();
            change(state, &mut log)?;
            state.events.extend(pipeline.set_log_files(Some(log)));
            state.pipelines.insert(name.as_str(), pipeline);
            Ok(())
        };
        self.store.edit(edit).await?;
        Ok(Outcome { status: self.status(name)?, notes: Vec::new() })
    }
}

impl Pipeline {
    fn log_files(&self) -> Result<&LogFiles, Fault> {
        self.log.as_ref().ok_or_else(|| needs_log_files(&format!("pipeline {}", self.name)))
    }

    pub fn brokers(&self) -> &[String] {
        self.log.as_ref().map_or(&[], |log| &log.brokers)
    }

    /// Another list of brokers restarts nothing. Other folders do, as does a change between brokers and none.
    pub fn set_log_files(&mut self, log: Option<LogFiles>) -> Option<Event> {
        let way = |log: &Option<LogFiles>| log.as_ref().map(|log| (log.folders.clone(), log.brokers.is_empty()));
        if way(&self.log) != way(&log) {
            self.set_intent(self.intent);
        }
        let earlier = std::mem::replace(&mut self.log, log).map(|log| log.brokers).unwrap_or_default();
        let listed = Some(self.brokers().join(", ")).filter(|names| !names.is_empty()).unwrap_or("none".into());
        (earlier != self.brokers())
            .then(|| Event::now(&self.name, None, EventKind::Changed, format!("its brokers are now: {listed}")))
    }
}

impl State {
    pub fn require_eligible(&self, name: &str, folders: &[String]) -> Result<(), Fault> {
        let agent = self.agent(name)?;
        let not_a_broker = || Fault::needs_operator("not-a-broker", format!("{name} is an agent, and no log broker"));
        let Some(why) = obstacle(agent, agent.facts.broker.as_ref().ok_or_else(not_a_broker)?, folders) else {
            return Ok(());
        };
        Err(Fault::needs_operator("broker-ineligible", format!("broker {name} cannot serve this source: {why}"))
            .with_advice("`sqlflow brokers check FILE` prints the command to start it with."))
    }

    /// None if the agent reads the files itself. A broker that was revoked is left out.
    pub fn broker_routes(&self, pipeline: &Pipeline) -> Option<Vec<BrokerRoute>> {
        let dialer = &self.agents.get(&pipeline.captured_by)?.facts;
        let route = |name: &String| {
            let facts = &self.agents.get(name).filter(|broker| broker.approval == Approval::Approved)?.facts;
            let (key, port) = (facts.relay_key?, facts.broker.as_ref()?.port);
            Some(BrokerRoute { name: name.clone(), key, hosts: facts.hosts_for(dialer).collect(), port })
        };
        (!pipeline.brokers().is_empty()).then(|| pipeline.brokers().iter().filter_map(route).collect())
    }

    /// Only the agent that captures a pipeline may read its log, and only while it runs.
    pub fn lease(&self, broker: &str, lasts: std::time::Duration) -> Lease {
        let leased = |pipeline: &Pipeline| {
            let reader = self.approved_agent(&pipeline.captured_by).ok()?.facts.relay_key?;
            Some((pipeline.name.clone(), LeasedLog { reader, folders: pipeline.log.as_ref()?.folders.clone() }))
        };
        let running = self.pipelines_with_broker(broker).filter(|pipeline| pipeline.intent == Intent::Run);
        Lease { lasts, logs: running.filter_map(leased).collect() }
    }

    pub fn pipelines_with_broker(&self, broker: &str) -> impl Iterator<Item = &Pipeline> {
        self.pipelines.values().filter(move |pipeline| pipeline.brokers().iter().any(|listed| listed == broker))
    }
}

/// Why a broker is not eligible.
fn obstacle(agent: &Agent, facts: &BrokerFacts, folders: &[String]) -> Option<String> {
    let missing = missing_folders(facts, folders).join(", ");
    match agent.approval {
        Approval::Revoked => Some("it is revoked".to_owned()),
        Approval::Pending if missing.is_empty() => Some("it awaits approval".to_owned()),
        Approval::Pending => Some(format!("it awaits approval, and does not allow {missing}")),
        Approval::Approved => (!missing.is_empty()).then(|| format!("it does not allow {missing}")),
    }
}

fn missing_folders<'f>(facts: &BrokerFacts, folders: &'f [String]) -> Vec<&'f str> {
    let is_allowed = |folder: &&str| facts.folders.iter().any(|allowed| Path::new(folder).starts_with(allowed));
    folders.iter().map(String::as_str).filter(|folder| !is_allowed(folder)).collect()
}

fn needs_log_files(what: &str) -> Fault {
    Fault::bad_request(format!("{what} reads no log files, and so has no use for a broker"))
        .with_advice("Set capture = \"log-files\" in [source].")
}
