//! What an agent is doing, for its tasks to look up and for the control plane to hear.

use std::collections::BTreeMap;
use std::sync::Arc;

use sqlflow_control::api::agent::{Activity, Answer, Generation, Listen, PipelineReport, Report, RequestId};
use sqlflow_control::spec::PipelineName;
use sqlflow_control::status::Fault;
use sqlflow_relay::identity::Fingerprint;

use crate::pipeline::{Apply, Capture};

#[derive(Default)]
pub struct Board {
    pub pipelines: BTreeMap<PipelineName, (Generation, Work)>,
    /// What the listener was last asked for, and how that went.
    pub listener: Option<(Listen, Result<(), Fault>)>,
    pub answers: BTreeMap<RequestId, Answer>,
}

#[derive(Clone)]
pub enum Work {
    Capture(Arc<Capture>),
    Apply { apply: Arc<Apply>, peer: Fingerprint },
    Done(Box<Activity>),
}

impl Board {
    pub fn report(&self) -> Report {
        let pipelines = self.pipelines.iter().map(|(name, (generation, work))| {
            let activity = match work {
                Work::Capture(capture) => Activity::Capturing(capture.progress()),
                Work::Apply { .. } => Activity::Applying,
                Work::Done(activity) => Activity::clone(activity),
            };
            (name.clone(), PipelineReport { generation: *generation, activity })
        });
        Report { pipelines: pipelines.collect(), answers: self.answers.clone() }
    }
}
