//! What agents and the control plane say to each other. An agent long-polls for [`Orders`] and posts [`Report`]s.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sqlflow_relay::identity::{BadFingerprint, Fingerprint};
use utoipa::ToSchema;

use crate::api::admin::{Pins, Side};
use crate::sealing::{Sealed, SealingKey};
use crate::spec::{PipelineName, Rate};
use crate::status::{Event, Fault, PipelineState, Progress};

/// How long a poll is held when the orders do not change.
pub const POLL_TIME: Duration = Duration::from_secs(25);
/// The code with which a revoked agent is turned away.
pub const REVOKED: &str = "agent-revoked";
/// The code with which an agent is told to renew its certificate before anything else.
pub const CERTIFICATE_EXPIRED: &str = "certificate-expired";

/// Sent with a join token as the bearer. It may be repeated until its certificate has been used.
#[derive(Debug, Serialize, Deserialize)]
pub struct Join {
    pub name: String,
    pub certificate_request: String,
    pub sealing_key: SealingKey,
    pub facts: Facts,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Facts {
    pub version: String,
    pub host_names: Vec<String>,
    #[schema(value_type = Vec<String>)]
    pub addresses: Vec<Ipv4Addr>,
    pub plugins: Vec<Plugin>,
    pub memory_limit_bytes: u64,
    pub load_workers: u32,
    /// It is made when the agent is first paired.
    pub relay_key: Option<RelayKey>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Plugin {
    pub name: String,
    pub version: String,
    pub schemes: Vec<String>,
}

/// The SHA-256 of a public key.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String", into = "String")]
#[schema(value_type = String)]
pub struct RelayKey(pub Fingerprint);

impl TryFrom<String> for RelayKey {
    type Error = BadFingerprint;

    fn try_from(text: String) -> Result<RelayKey, BadFingerprint> {
        text.parse().map(RelayKey)
    }
}

impl From<RelayKey> for String {
    fn from(key: RelayKey) -> String {
        key.0.to_string()
    }
}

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

pub type RequestId = u64;
pub type Answer = Result<serde_json::Value, Fault>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    /// Answered once the assigned listener is up and serves all of this.
    Listening {
        port: u16,
        peer: RelayKey,
        names: Vec<String>,
    },
    /// Answered with a [`Dial`] for each of `hosts`.
    Verify {
        peer: RelayKey,
        hosts: Vec<String>,
        port: u16,
    },
    /// Answered once these targets are there, with notes for the operator.
    Reach {
        pipeline: PipelineName,
        targets: BTreeMap<String, Generation>,
        goal: Goal,
    },
    /// Answered with whether the two hold the same.
    Compare(Sealed, Sealed),
    /// Answered with the same contents, sealed for that key.
    Reseal(Vec<Sealed>, SealingKey),
    Connect(Side, Sealed),
    ListTables(Sealed),
    /// Answered with a checkup and a catalog, which only agents read.
    PreviewSource {
        pipeline: PipelineName,
        source: Sealed,
        lineage: Option<String>,
    },
    PreviewTarget {
        pipeline: PipelineName,
        target: Sealed,
        catalog: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Goal {
    Started,
    Loaded,
    CaughtUp,
    Cutover,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Dial {
    pub host: String,
    pub has_answered: bool,
    /// Its code is the step that failed. A dial that was cut short by another's success may have none.
    pub failure: Option<Fault>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub facts: Facts,
    pub memory_free_bytes: u64,
    pub pipelines: BTreeMap<PipelineName, PipelineReport>,
    pub answers: BTreeMap<RequestId, Answer>,
    pub events: Vec<Event>,
}

/// A generation is reported only once the work of the earlier one has stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PipelineReport {
    pub generation: Generation,
    pub lineage: Option<String>,
    /// Measured while nothing reads the source.
    pub held_log_bytes: Option<u64>,
    /// From the capture agent. During a pause, as they were when they stopped.
    pub targets: BTreeMap<String, (Generation, Progress)>,
    pub removed_targets: BTreeMap<String, (Generation, Result<(), Fault>)>,
    /// The SQL that removed the pipeline from the source.
    pub teardown: Option<Result<Vec<String>, Fault>>,
}

impl PipelineReport {
    pub fn new(generation: Generation) -> PipelineReport {
        let (lineage, held_log_bytes, targets, removed_targets, teardown) = Default::default();
        PipelineReport { generation, lineage, held_log_bytes, targets, removed_targets, teardown }
    }

    pub fn fail_targets(&mut self, routes: &BTreeMap<String, (Generation, RouteOrder)>, fault: &Fault) {
        let failed = Progress { state: PipelineState::Failed, fault: Some(fault.clone()), ..Progress::default() };
        self.targets =
            routes.iter().map(|(name, (generation, _))| (name.clone(), (*generation, failed.clone()))).collect();
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub must_renew_certificate: bool,
}
