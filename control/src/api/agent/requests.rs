//! What an agent is asked on an operator's behalf.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Generation, RelayKey};
use crate::api::admin::Side;
use crate::plugin::Release;
use crate::sealing::{Sealed, SealingKey};
use crate::spec::PipelineName;
use crate::status::{Fault, Verification};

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
    /// Answered once these targets are there, with an [`Achievement`].
    Reach {
        pipeline: PipelineName,
        targets: BTreeMap<String, Generation>,
        goal: Goal,
    },
    /// Answered with a [`TableList`](crate::status::TableList).
    TableProgress {
        pipeline: PipelineName,
        target: String,
        search: String,
    },
    /// Answered with whether the two hold the same.
    Compare(Sealed, Sealed),
    /// Answered with the same contents, sealed for that key.
    Reseal(Vec<Sealed>, SealingKey),
    Connect(Side, Sealed),
    ListTables(Sealed),
    /// Answered with where that source's server writes its log files.
    LogFolder(Sealed),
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
    /// Answered as the other one is, with this plugin for its database.
    Using(Box<Release>, Box<Request>),
    /// From a newer control plane. It must not keep the rest of the orders from being read.
    #[serde(untagged)]
    Unknown(serde_json::Value),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Goal {
    Started,
    Loaded,
    CaughtUp,
    /// `tables` are patterns, and none is all.
    Verify {
        tables: Vec<String>,
        repair: bool,
    },
    Reload {
        tables: Vec<String>,
    },
    /// Sets aside the row that the target refuses.
    Skip,
    Cutover {
        force: bool,
    },
}

impl Goal {
    /// Whether it changes nothing, and so may be asked for again.
    pub fn is_wait(&self) -> bool {
        matches!(self, Goal::Started | Goal::Loaded | Goal::CaughtUp)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Achievement {
    /// For the operator.
    pub notes: Vec<String>,
    pub verifications: Vec<Verification>,
}

impl From<Vec<String>> for Achievement {
    fn from(notes: Vec<String>) -> Achievement {
        Achievement { notes, verifications: Vec::new() }
    }
}

impl From<Verification> for Achievement {
    fn from(verification: Verification) -> Achievement {
        Achievement { notes: Vec::new(), verifications: vec![verification] }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Dial {
    pub host: String,
    pub has_answered: bool,
    /// Its code is the step that failed. A dial that was cut short by another's success may have none.
    pub failure: Option<Fault>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_request_is_read_as_unknown_and_a_known_one_as_itself() {
        let known = Request::Verify { peer: "ab".repeat(32).try_into().unwrap(), hosts: Vec::new(), port: 1 };
        let json = format!(r#"{{"1": {{"teleport": {{}}}}, "2": {}}}"#, serde_json::to_string(&known).unwrap());
        let requests: BTreeMap<RequestId, Request> = serde_json::from_str(&json).unwrap();
        assert!(matches!(requests[&1], Request::Unknown(_)));
        assert_eq!(requests[&2], known);
    }
}
