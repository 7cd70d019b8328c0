//! The commands that create a pipeline or change its connections. Only what has changed is restarted.
//!
//! Each makes a [`Draft`], asking agents as it goes, and then carries that out.

use std::collections::BTreeMap;

use super::draft::Draft;
use crate::api::admin::Outcome;
use crate::api::agent::{Generation, Intent};
use crate::server::plane::Plane;
use crate::server::records::{Departure, Target};
use crate::spec::{PipelineName, PipelineSpec, SourceSpec, TargetSpec};
use crate::status::{EventKind, Fault};

impl Plane {
    /// Makes the pipeline as `spec` has it, and starts whatever of it does not run well.
    pub async fn apply(&self, spec: PipelineSpec) -> Result<Outcome, Fault> {
        let (state, runs_on) = (self.store.state(), spec.capture_agent()?);
        let mut draft = Draft::of(self, &state, &spec.name, runs_on);
        if draft.present.is_none_or(|present| present.runs_on != runs_on) {
            state.working_agent(runs_on)?;
            draft.pipeline.runs_on = runs_on.to_owned();
            draft.pipeline.pass_capture_to(runs_on);
        }
        draft.pipeline.plugins = state.repinned(&draft.pipeline.plugins, &spec.plugins)?;
        let is_dropped = |name: &String| spec.targets.iter().all(|target| target.name != *name);
        let mut dropped: BTreeMap<_, _> = draft.pipeline.targets.extract_if(.., |name, _| is_dropped(name)).collect();
        draft.set_source(&spec.source).await?;
        for target in &spec.targets {
            draft.set_target(target).await?;
            let new = draft.pipeline.targets[&target.name].clone();
            for (old_name, _) in dropped.extract_if(.., |_, old| old.has_database_of(&new)) {
                let message = format!("it is the target that was named {old_name}");
                draft.record(Some(&target.name), EventKind::Changed, &message);
            }
        }
        if draft.pipeline.intent != Intent::Run {
            draft.pipeline.set_intent(Intent::Run);
            draft.record(None, EventKind::Started, "started by an operator");
        }
        for (name, target) in &mut draft.pipeline.targets {
            if draft.present.is_some_and(|present| !self.runs_well(present, name, target)) {
                target.generation = Generation::fresh();
            }
        }
        for (name, target) in &dropped {
            let leaving =
                Target { departure: Some(Departure::Stopped), generation: Generation::fresh(), ..target.clone() };
            draft.pipeline.targets.insert(name.clone(), leaving);
        }
        draft.require_used(&spec.plugins)?;
        let mut outcome = draft.carry_out().await?;
        for name in dropped.keys() {
            let Outcome { status, notes } = self.remove_target(&spec.name, name, false).await?;
            outcome.notes.extend(notes.into_iter().chain([format!("Target {name} is removed. It keeps its tables.")]));
            outcome.status = status;
        }
        Ok(outcome)
    }

    pub async fn set_source(&self, name: &PipelineName, source: SourceSpec) -> Result<Outcome, Fault> {
        let state = self.store.state();
        let mut draft = Draft::of(self, &state, name, &state.pipeline(name)?.runs_on);
        draft.set_source(&source).await?;
        draft.carry_out().await
    }

    /// Adds the target, or changes the one of that name.
    pub async fn set_target(&self, name: &PipelineName, target: TargetSpec) -> Result<Outcome, Fault> {
        let state = self.store.state();
        let mut draft = Draft::of(self, &state, name, &state.pipeline(name)?.runs_on);
        draft.set_target(&target).await?;
        draft.carry_out().await
    }

    /// `wanted` has a version or a digest for each plugin that is to change.
    pub(super) async fn repin(&self, name: &PipelineName, wanted: BTreeMap<String, String>) -> Result<Outcome, Fault> {
        let state = self.store.state();
        let mut draft = Draft::of(self, &state, name, &state.pipeline(name)?.runs_on);
        draft.pipeline.plugins = state.repinned(&draft.pipeline.plugins, &wanted)?;
        draft.require_used(&wanted)?;
        draft.carry_out().await
    }
}
