//! What is stored, each as JSON.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::api::admin::{Approval, Notice, Pins, Role, Side};
use crate::api::agent::{Dial, Facts, Generation, Intent};
use crate::plugin::{Digest, Release};
use crate::sealing::{Sealed, SealingKey};
use crate::spec::{PipelineName, Rate};
use crate::status::Fault;
use crate::time::Timestamp;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Agent {
    pub name: String,
    pub approval: Approval,
    pub facts: Facts,
    pub sealing_key: SealingKey,
    /// Of the latest certificate that it has used. Earlier ones are refused.
    pub certified_at: Timestamp,
    pub certificate_expires_at: Timestamp,
    /// The key with which it may repeat its join, until it has used a certificate.
    pub join_key: Option<String>,
    pub standby_for: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Pairing {
    pub capture: String,
    pub apply: String,
    pub host: Option<String>,
    pub port: u16,
    pub dial_port: u16,
    pub bandwidth: Option<Rate>,
    /// None until both agents have a relay key.
    pub pins: Option<Pins>,
    /// The host that answered a dial. It outlasts a later failure for as long as pipelines use it.
    pub endpoint: Option<String>,
    pub verdict: Option<Result<(), Fault>>,
    pub dials: Vec<Dial>,
    /// Names the verification that is under way. Once it has passed, that one's control plane is taken to be gone.
    pub verifying_until: Option<Timestamp>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Pipeline {
    pub name: PipelineName,
    pub runs_on: String,
    pub captured_by: String,
    /// The time at which `captured_by` got it, so that it also rises from a deleted pipeline to its namesake.
    pub term: u64,
    pub intent: Intent,
    pub generation: Generation,
    pub lineage: Option<String>,
    pub source: Connection,
    pub targets: BTreeMap<String, Target>,
    /// The agents that have a part in it, and those that had one earlier and may still have files.
    pub all_agents: BTreeSet<String>,
    /// In the capture mode `log-files`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<LogFiles>,
    /// The key of hashed columns. It is kept here so that it goes wherever capture does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mask_secret: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub plugins: PluginPins,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub swap: Option<Swap>,
}

/// By the plugin's name.
pub type PluginPins = BTreeMap<String, PluginPin>;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct PluginPin {
    pub digest: Digest,
    pub previous: Option<Digest>,
}

/// The last change of a plugin's version.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Swap {
    OnTrial(Trial),
    RolledBack(Fault),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// The pins that a rollback brings back.
    pub earlier: PluginPins,
    /// The names of the plugins on trial. One that has no earlier pin was the agents' own.
    pub swapped: BTreeSet<String>,
    /// The targets whose faults count.
    pub watched: BTreeSet<String>,
    /// The earlier version had failed, so that going back later would mend nothing.
    #[serde(default)]
    pub is_repair: bool,
    pub running_since: Option<Timestamp>,
}

/// One version in the plugin store. Its component is stored apart.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Plugin {
    pub release: Release,
    pub is_approved: bool,
    pub published_at: Timestamp,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct LogFiles {
    /// The log folder, and then the log backup folders.
    pub folders: Vec<String>,
    /// The preferred one first.
    pub brokers: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub connection: Connection,
    /// None for the capture agent.
    pub apply_on: Option<String>,
    pub generation: Generation,
    /// Whether it was ever seen loading or streaming.
    pub has_started: bool,
    pub departure: Option<Departure>,
}

/// How far the removal of a target has come.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Departure {
    /// It keeps its checkpoint until the pipeline's new targets have started, since one may be the same database.
    Stopped,
    /// Its agent is told to remove its checkpoint.
    Cleaning,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Connection {
    /// Without its password and parameters.
    pub url: String,
    pub scheme: String,
    /// Which database it is, on the machine that connects.
    pub location: String,
    /// The whole source or target of the pipeline file, for each agent that may use it.
    pub sealed: BTreeMap<String, Sealed>,
}

impl Target {
    /// A local address names another database on each agent.
    pub fn has_database_of(&self, other: &Target) -> bool {
        let location = &self.connection.location;
        let is_local = [":", "localhost:", "127.", "::1:"].iter().any(|start| location.starts_with(start));
        *location == other.connection.location && (self.apply_on == other.apply_on || !is_local)
    }
}

impl Pipeline {
    /// The targets that are not being removed.
    pub fn active_targets(&self) -> impl Iterator<Item = (&String, &Target)> {
        self.targets.iter().filter(|(_, target)| target.departure.is_none())
    }

    pub fn agent_of<'a>(&'a self, target: &'a Target) -> &'a str {
        target.apply_on.as_deref().unwrap_or(&self.captured_by)
    }

    /// The capture agent first.
    pub fn agents(&self) -> Vec<&str> {
        let apply_agents: BTreeSet<_> = self.targets.values().filter_map(|target| target.apply_on.as_deref()).collect();
        [self.captured_by.as_str()].into_iter().chain(apply_agents).collect()
    }

    pub fn relays_to(&self, agent: &str) -> bool {
        self.active_targets().any(|(_, target)| target.apply_on.as_deref() == Some(agent))
    }

    /// The connections that the capture agent makes.
    pub fn capture_connections(&self) -> impl Iterator<Item = &Connection> {
        let local = self.targets.values().filter(|target| target.apply_on.is_none());
        [&self.source].into_iter().chain(local.map(|target| &target.connection))
    }

    /// Every connection, with the agent that makes it.
    pub fn connections(&self) -> impl Iterator<Item = (&str, Side, &Connection)> {
        let targets = self.targets.values().map(|target| (self.agent_of(target), Side::Target, &target.connection));
        [(self.captured_by.as_str(), Side::Source, &self.source)].into_iter().chain(targets)
    }

    pub fn connections_mut(&mut self) -> impl Iterator<Item = &mut Connection> {
        [&mut self.source].into_iter().chain(self.targets.values_mut().map(|target| &mut target.connection))
    }

    /// Also gives the pipeline and its targets new generations, so every agent restarts its part.
    pub fn set_intent(&mut self, intent: Intent) {
        (self.intent, self.generation) = (intent, Generation::fresh());
        self.targets.values_mut().for_each(|target| target.generation = Generation::fresh());
    }

    pub fn pass_capture_to(&mut self, agent: &str) {
        self.captured_by = agent.to_owned();
        self.all_agents.insert(agent.to_owned());
        self.term = Timestamp::now().unix_millis.max(self.term + 1);
        self.set_intent(self.intent);
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub role: Role,
    /// Argon2id, in the PHC string format.
    pub password_hash: String,
}

/// What a bearer token allows.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub name: String,
    /// None for a session, which has the present role of the user of that name.
    pub role: Option<Role>,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Webhook {
    pub url: String,
    pub lag_seconds: Option<u64>,
    pub retained_log_bytes: Option<u64>,
}

/// Trouble that one webhook has been or is to be told of.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub webhook: String,
    pub notice: Notice,
    pub is_told: bool,
    pub ended_at: Option<Timestamp>,
    /// The control plane that delivers a notice moves this on first, which keeps the others from doing the same.
    pub next_try_at: Timestamp,
    pub failed_tries: u32,
    pub trouble: Option<String>,
}
