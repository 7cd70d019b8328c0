//! What agents and the control plane say to each other. An agent long-polls for [`Orders`] and posts [`Report`]s.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sqlflow_relay::identity::{BadFingerprint, Fingerprint};

use crate::spec::{PipelineName, Rate, SourceSpec, TargetSpec};
use crate::status::{Fault, Metrics, Progress};
use crate::token::Token;

/// How long a poll is held when the orders do not change.
pub const POLL_TIME: Duration = Duration::from_secs(25);
/// The code with which a revoked agent is turned away.
pub const REVOKED: &str = "agent-revoked";

/// Sent with a join token as the bearer. The agent picks its own token, so it can repeat a join whose reply was lost.
#[derive(Debug, Serialize, Deserialize)]
pub struct Join {
    pub name: String,
    pub token: Token,
    pub key: RelayKey,
    pub host_name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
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
    pub listen: Option<Listen>,
    /// By apply agent. They are no part of a duty, so that changing one restarts nothing.
    #[serde(default)]
    pub bandwidth_caps: Vec<(RelayKey, Rate)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub generation: Generation,
    pub duty: Duty,
}

/// Changes with each start, pause and delete, so that a report on an earlier one is never taken for news. It is random,
/// and so differs too between a pipeline and a deleted one of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Generation(u64);

impl Generation {
    pub(crate) fn fresh() -> Generation {
        Generation(rand::random())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Duty {
    Capture {
        source: SourceSpec,
        targets: [Destination; 1],
    },
    Apply {
        targets: [TargetSpec; 1],
        peer: RelayKey,
    },
    Stop,
    /// Remove what the pipeline made on these databases, and its state on the agent.
    Remove {
        source: Option<SourceSpec>,
        targets: Vec<TargetSpec>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Destination {
    Local(Box<TargetSpec>),
    Relay { name: String, peer: RelayKey, host: String, port: u16 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listen {
    /// Bound if it is an address of the agent's machine; otherwise every interface is.
    pub host: Option<String>,
    pub port: u16,
    pub peers: Vec<RelayKey>,
}

pub type RequestId = u64;
/// Lines of text, whose meaning depends on the request.
pub type Answer = Result<Vec<String>, Fault>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    /// Answered once the assigned listener is up, with the hosts under which it may be reached.
    Listening,
    /// Answered with the first of `hosts` at which `peer` accepts a dial.
    Verify { peer: RelayKey, hosts: Vec<String>, port: u16 },
    /// Answered once the pipeline is there, with notes for the operator.
    Reach { pipeline: PipelineName, generation: Generation, goal: Goal },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Goal {
    Started,
    Loaded,
    CaughtUp,
    Cutover,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub pipelines: BTreeMap<PipelineName, PipelineReport>,
    pub answers: BTreeMap<RequestId, Answer>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PipelineReport {
    pub generation: Generation,
    pub activity: Activity,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Activity {
    Capturing(Progress),
    Applying,
    /// With the figures as they were when capture stopped.
    Stopped(Metrics),
    Removed {
        notes: Vec<String>,
        faults: Vec<Fault>,
    },
}
