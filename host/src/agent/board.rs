//! What an agent is doing, for its tasks to look up and for the control plane to hear.

use std::collections::BTreeMap;
use std::sync::Arc;

use sqlflow_control::api::agent::{Answer, ApplyOrder, Generation, Listen, PipelineReport, RequestId, RouteOrder};
use sqlflow_control::spec::PipelineName;
use sqlflow_control::status::Fault;
use sqlflow_relay::identity::Identity;

use crate::log_files::Brokers;
use crate::pipeline::{Apply, Capture};

#[derive(Default)]
pub struct Board {
    pub identity: Option<Identity>,
    pub pipelines: BTreeMap<PipelineName, Work>,
    /// What the listener was last asked for, and how that went.
    pub listener: Option<(Listen, Result<(), Fault>)>,
    pub answers: BTreeMap<RequestId, Answer>,
    pub reaches_control: bool,
}

/// An agent's part in one pipeline.
#[derive(Clone)]
pub struct Work {
    pub capture: Option<Arc<Capture>>,
    /// Those that `capture` runs.
    pub routes: BTreeMap<String, (Generation, RouteOrder)>,
    pub applies: BTreeMap<String, (ApplyOrder, Arc<Apply>)>,
    /// Without what `capture` knows.
    pub settled: PipelineReport,
}

impl Work {
    pub fn new(generation: Generation) -> Work {
        Work {
            capture: None,
            routes: BTreeMap::new(),
            applies: BTreeMap::new(),
            settled: PipelineReport::new(generation),
        }
    }

    pub fn report(&self) -> PipelineReport {
        let mut report = self.settled.clone();
        if let Some(capture) = &self.capture {
            let running = |(name, progress)| Some((self.routes.get(&name)?.0, progress)).map(|it| (name, it));
            report.targets = capture.progress().into_iter().filter_map(running).collect();
            (report.lineage, report.broker) = (capture.lineage(), capture.brokers().and_then(Brokers::in_use));
        }
        report
    }
}
