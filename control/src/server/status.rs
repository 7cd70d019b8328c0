//! A pipeline's status, from its intent and its agents' reports.

use super::plane::{Fleet, Plane, offline};
use super::store::{Intent, Pipeline};
use crate::api::admin::{PipelineStatus, TargetStatus};
use crate::api::agent::Activity;
use crate::spec::PipelineName;
use crate::status::{Fault, PipelineState, Progress};

impl Plane {
    pub fn status(&self, name: &PipelineName) -> Result<PipelineStatus, Fault> {
        let fleet = self.fleet();
        Ok(fleet.status(fleet.pipeline(name)?))
    }

    pub fn statuses(&self) -> Result<Vec<PipelineStatus>, Fault> {
        let fleet = self.fleet();
        Ok(fleet.store.pipelines()?.into_iter().map(|pipeline| fleet.status(pipeline)).collect())
    }
}

impl Fleet {
    /// As the capture agent last reported it for this generation.
    pub fn progress(&self, pipeline: &Pipeline) -> Option<&Progress> {
        match self.activity(&pipeline.runs_on, pipeline)? {
            Activity::Capturing(progress) => Some(progress),
            _ => None,
        }
    }

    fn current_progress(&self, pipeline: &Pipeline) -> Progress {
        let mut last = self.progress(pipeline).cloned().unwrap_or_default();
        if let Some(Activity::Stopped(metrics)) = self.activity(&pipeline.runs_on, pipeline) {
            last.metrics = metrics.clone();
        }
        let agents = pipeline.agents();
        let absent = agents.iter().find(|agent| !self.is_online(agent)).map(|agent| offline(agent));
        let (state, fault) = match (agents.iter().find_map(|agent| self.approved_agent(agent).err()), pipeline.intent) {
            (Some(revoked), _) => (PipelineState::Failed, Some(revoked)),
            (None, Intent::Paused) => (PipelineState::Paused, absent),
            (None, Intent::Removing) => {
                let unfinished = Fault::needs_operator("delete-unfinished", "the pipeline is partly deleted")
                    .with_advice("Run `sqlflow pipeline delete` again.");
                (PipelineState::Paused, Some(unfinished))
            }
            // Data may well be flowing, but nothing is known of it.
            (None, _) if !self.is_online(&pipeline.runs_on) => (PipelineState::Restarting, absent),
            (None, _) if self.progress(pipeline).is_none() => (PipelineState::Starting, absent),
            (None, _) => return last,
        };
        Progress { state, fault, metrics: last.metrics.at_rest(), ..Progress::default() }
    }

    fn status(&self, pipeline: Pipeline) -> PipelineStatus {
        let Progress { state, fault, metrics, link_outage, waiting } = self.current_progress(&pipeline);
        let Pipeline { spec, runs_on, .. } = pipeline;
        let target = TargetStatus {
            name: spec.target.name,
            state,
            fault: fault.clone(),
            apply_on: spec.target.apply_on,
            url: spec.target.url.to_string(),
            metrics: metrics.clone(),
        };
        let source = spec.source.url.to_string();
        PipelineStatus {
            name: spec.name,
            state,
            fault,
            runs_on,
            source,
            broker: None,
            link_outage,
            waiting,
            metrics,
            targets: vec![target],
        }
    }
}
