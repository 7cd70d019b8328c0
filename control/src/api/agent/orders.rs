//! What an agent is to run.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{RelayKey, Request, RequestId};
use crate::api::admin::Pins;
use crate::plugin::Release;
use crate::sealing::Sealed;
use crate::spec::{PipelineName, Rate};
use crate::status::Fault;

#[derive(Debug, Serialize, Deserialize)]
pub struct Poll {
    /// The revision of the orders that the agent has.
    pub known: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Orders {
    pub revision: String,
    pub approved: bool,
    pub assignments: Assignments,
    /// Each stays here until it is answered or nobody waits for the answer any more.
    pub requests: BTreeMap<RequestId, Request>,
    /// All the orders of an approved broker.
    pub lease: Option<Lease>,
}

/// What a broker may serve. Each reply to a poll renews it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Lease {
    pub lasts: Duration,
    pub logs: BTreeMap<PipelineName, LeasedLog>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LeasedLog {
    pub reader: RelayKey,
    pub folders: Vec<String>,
}

/// The standing part of the orders, which an agent keeps on disk.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Assignments {
    pub pipelines: BTreeMap<PipelineName, Assignment>,
    pub needs_relay_key: bool,
    pub listen: Option<Listen>,
    /// By apply agent. They are no part of an assignment, so that changing one restarts nothing.
    pub bandwidth_caps: Vec<(RelayKey, Rate)>,
}

/// An agent's part in one pipeline. It removes the files of any target that is not named here.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub generation: Generation,
    pub intent: Intent,
    pub lineage: Option<String>,
    pub capture: Option<CaptureOrder>,
    /// The targets that it applies for another agent.
    pub applies: BTreeMap<String, ApplyOrder>,
    /// The targets whose checkpoints it is to remove.
    pub leaving: BTreeMap<String, (Generation, Sealed)>,
    /// Within a generation, none is replaced by another version.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub plugins: Vec<Release>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Intent {
    Run,
    Pause,
    Remove,
}

/// Changes with each start, pause and delete of a pipeline or a target, so that a report on an earlier one is never
/// taken for news. It is random, and so differs too between a pipeline and a deleted one of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Generation(pub u64);

impl Generation {
    pub(crate) fn fresh() -> Generation {
        Generation(rand::random())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CaptureOrder {
    pub source: Sealed,
    /// Rises whenever capture passes to another agent.
    pub term: u64,
    pub routes: BTreeMap<String, (Generation, RouteOrder)>,
    /// The preferred one first. The list may change within a generation. None if it reads through none.
    pub brokers: Option<Vec<BrokerRoute>>,
    /// For hashed columns, unless the source names a secret of the agent's.
    pub mask_secret: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BrokerRoute {
    pub name: String,
    pub key: RelayKey,
    pub hosts: Vec<String>,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RouteOrder {
    Local(Sealed),
    Relay {
        pins: Pins,
        host: String,
        port: u16,
    },
    /// It cannot run, but the source keeps its log for it.
    Halted(Fault),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApplyOrder {
    pub generation: Generation,
    pub target: Sealed,
    /// None while no agent may feed it.
    pub peer: Option<RelayKey>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listen {
    /// Bound if it is an address of the agent's machine; otherwise every interface is.
    pub host: Option<String>,
    pub port: u16,
    pub peers: Vec<RelayKey>,
    /// The hosts under which it is dialed.
    pub names: Vec<String>,
}
