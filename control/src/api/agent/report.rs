//! What an agent says of its work.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Answer, Facts, Generation, RequestId, RouteOrder};
use crate::spec::PipelineName;
use crate::status::{Event, Fault, PipelineState, Progress};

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
    #[serde(default)]
    pub log_warning: Option<String>,
    pub broker: Option<String>,
    /// From the capture agent. During a pause, as they were when they stopped.
    pub targets: BTreeMap<String, (Generation, Progress)>,
    pub removed_targets: BTreeMap<String, (Generation, Result<(), Fault>)>,
    /// The SQL that removed the pipeline from the source.
    pub teardown: Option<Result<Vec<String>, Fault>>,
}

impl PipelineReport {
    pub fn new(generation: Generation) -> PipelineReport {
        let (lineage, held_log_bytes, log_warning, broker, targets, removed_targets, teardown) = Default::default();
        PipelineReport { generation, lineage, held_log_bytes, log_warning, broker, targets, removed_targets, teardown }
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
