//! A pipeline's status, from its intent and its agents' reports.

use crate::api::admin::{PipelineStatus, StandbyStatus, TargetStatus};
use crate::api::agent::{Intent, Request};
use crate::server::plane::Plane;
use crate::server::records::{Pipeline, Swap, Target};
use crate::server::store::State;
use crate::spec::PipelineName;
use crate::status::{Fault, PipelineState, Progress, TableList};

impl Plane {
    pub fn status(&self, name: &PipelineName) -> Result<PipelineStatus, Fault> {
        let state = self.store.state();
        Ok(self.status_in(&state, state.pipeline(name)?))
    }

    pub fn statuses(&self) -> Vec<PipelineStatus> {
        let state = self.store.state();
        state.pipelines.values().map(|pipeline| self.status_in(&state, pipeline)).collect()
    }

    /// Empty while the pipeline does not run.
    pub async fn tables(&self, name: &PipelineName, target: String, search: String) -> Result<TableList, Fault> {
        let state = self.store.state();
        let pipeline = state.pipeline(name)?;
        pipeline.targets.get(&target).ok_or_else(|| super::no_such_target(name, &target))?;
        self.ask(&pipeline.captured_by, Request::TableProgress { pipeline: name.clone(), target, search }).await
    }

    pub fn status_in(&self, state: &State, pipeline: &Pipeline) -> PipelineStatus {
        let describe = |(name, target): (&String, &Target)| TargetStatus {
            name: name.clone(),
            progress: self.progress(state, pipeline, name, target),
            apply_on: target.apply_on.clone(),
            url: target.connection.url.clone(),
        };
        let targets: Vec<_> = pipeline.targets.iter().map(describe).collect();
        let active = targets.iter().filter(|target| pipeline.targets[&target.name].departure.is_none());
        let standby = state.partner(pipeline).map(|partner| StandbyStatus {
            agent: partner.name.clone(),
            obstacle: self.obstacle(state, pipeline, &partner.name).map(|fault| fault.message),
        });
        PipelineStatus {
            name: pipeline.name.clone(),
            progress: Progress::of_pipeline(&active.map(|it| (it.name.as_str(), &it.progress)).collect::<Vec<_>>()),
            runs_on: pipeline.runs_on.clone(),
            captured_by: pipeline.captured_by.clone(),
            standby,
            source: pipeline.source.url.clone(),
            reads_log_files: pipeline.log.is_some(),
            broker: self
                .report(&pipeline.captured_by, pipeline, |report| report.broker.clone())
                .flatten()
                .filter(|_| self.live.is_online(&pipeline.captured_by)),
            brokers: pipeline.brokers().to_vec(),
            plugins: state.describe_pins(pipeline),
            rolled_back: if let Some(Swap::RolledBack(fault)) = &pipeline.swap { Some(fault.clone()) } else { None },
            targets,
        }
    }

    /// As the capture agent last reported it for this generation, or before a pause.
    pub(super) fn reported_progress(&self, pipeline: &Pipeline, name: &str, target: &Target) -> Option<Progress> {
        self.report(&pipeline.captured_by, pipeline, |report| {
            let (generation, progress) = report.targets.get(name)?;
            (*generation == target.generation || pipeline.intent != Intent::Run).then(|| progress.clone())
        })?
    }

    fn progress(&self, state: &State, pipeline: &Pipeline, name: &str, target: &Target) -> Progress {
        let (reported, agents) =
            (self.reported_progress(pipeline, name, target), [&pipeline.captured_by, pipeline.agent_of(target)]);
        let absent = agents.iter().find_map(|agent| self.absence(agent));
        let unfinished = |what: &str, command: &str| {
            let fault = Fault::needs_operator("delete-unfinished", format!("the {what} is partly removed"));
            Some((PipelineState::Paused, Some(fault.with_advice(format!("Run `sqlflow pipeline {command}` again.")))))
        };
        let overruled = match (agents.iter().find_map(|agent| state.approved_agent(agent).err()), pipeline.intent) {
            _ if target.departure.is_some() => unfinished("target", "remove-target"),
            (Some(revoked), _) => Some((PipelineState::Failed, Some(revoked))),
            (None, Intent::Pause) => Some((PipelineState::Paused, absent)),
            (None, Intent::Remove) => unfinished("pipeline", "delete"),
            // Data may well be flowing, but nothing is known of it.
            (None, Intent::Run) if !self.live.is_online(agents[0]) => Some((PipelineState::Restarting, absent)),
            (None, Intent::Run) => reported.is_none().then_some((PipelineState::Starting, absent)),
        };
        let mut progress = reported.unwrap_or_default();
        if let Some((state, fault)) = overruled {
            progress = progress.at_rest(state, fault);
        }
        let held = self.report(agents[0], pipeline, |report| report.held_log_bytes).flatten();
        progress.metrics.source_log_bytes = held.or(progress.metrics.source_log_bytes);
        progress.warnings.extend(self.report(agents[0], pipeline, |report| report.log_warning.clone()).flatten());
        progress
    }
}
