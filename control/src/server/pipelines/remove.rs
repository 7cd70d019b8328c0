//! Removing a target, and deleting a pipeline.

use super::no_such_target;
use crate::api::admin::{Deleted, Outcome};
use crate::api::agent::{Generation, Intent};
use crate::server::plane::Plane;
use crate::server::records::{Departure, Pipeline};
use crate::server::store::State;
use crate::spec::PipelineName;
use crate::status::{Event, EventKind, Fault};

impl Plane {
    /// The source stops keeping log for it at once, even if its checkpoint cannot be removed.
    pub async fn remove_target(&self, name: &PipelineName, target: &str, force: bool) -> Result<Outcome, Fault> {
        let mark = |state: &mut State| {
            let pipeline = state.pipeline_mut(name)?;
            let is_last = pipeline.active_targets().all(|(other, _)| other == target);
            let record = pipeline.targets.get_mut(target).ok_or_else(|| no_such_target(name, target))?;
            if is_last {
                return Err(Fault::needs_operator(
                    "last-target",
                    format!("{target} is the only target of pipeline {name}"),
                )
                .with_advice("Add another first, or delete the pipeline."));
            }
            (record.departure, record.generation) = (Some(Departure::Cleaning), Generation::fresh());
            Ok(pipeline.clone())
        };
        let pipeline = self.store.edit(mark).await?;
        let left_behind = match self.until_removed(&pipeline, target).await {
            Err(fault) if pipeline.targets[target].has_started && !force => {
                return Err(fault.with_more_advice(format!(
                    "The target is stopped but not removed. If its database or agent is gone for good, run \
                     `sqlflow pipeline remove-target {name} {target} --force`."
                )));
            }
            outcome => outcome.err(),
        };
        let forget = |state: &mut State| {
            state.events.push(Event::now(name, Some(target), EventKind::TargetRemoved, "removed by an operator"));
            state.pipeline_mut(name)?.targets.retain(|other, record| other != target || record.departure.is_none());
            Ok(())
        };
        self.store.edit(forget).await?;
        let notes = left_behind.map(|fault| format!("Its checkpoint may be left behind: {fault}"));
        Ok(Outcome { status: self.status(name)?, notes: notes.into_iter().collect() })
    }

    async fn until_removed(&self, pipeline: &Pipeline, name: &str) -> Result<(), Fault> {
        let target = &pipeline.targets[name];
        let agent = pipeline.agent_of(target);
        let removed = |state: &State| {
            let now = state.unchanged(pipeline)?;
            now.targets
                .get(name)
                .filter(|it| it.generation == target.generation)
                .ok_or_else(|| super::superseded(now))?;
            let removal = self.report(agent, pipeline, |report| report.removed_targets.get(name).cloned()).flatten();
            removal.filter(|(generation, _)| *generation == target.generation).map(|(_, outcome)| outcome).transpose()
        };
        self.until(&[agent], removed).await
    }

    pub async fn delete(&self, name: &PipelineName, force: bool) -> Result<Deleted, Fault> {
        let offer_force = |fault: Fault| {
            fault.with_more_advice(
                "The pipeline is not deleted. If that database or agent is gone for good, repeat with --force.",
            )
        };
        let mut pipeline = self.store.state().pipeline(name)?.clone();
        if !force {
            self.until_online(&pipeline.agents()).await.map_err(offer_force)?;
        }
        let mut deleted = Deleted { name: name.clone(), notes: Vec::new(), warnings: Vec::new() };
        let mut agents: Vec<_> = pipeline.agents().into_iter().map(str::to_owned).collect();
        let mut obstacles = Vec::new();
        // All stop before any removes anything.
        for intent in [Intent::Pause, Intent::Remove] {
            let advance = |state: &mut State| {
                state.unchanged(&pipeline)?;
                let next = state.pipeline_mut(name)?;
                next.set_intent(intent);
                Ok(next.clone())
            };
            pipeline = self.store.edit(advance).await?;
            for agent in agents.clone() {
                let report = match self.until_obeyed(&agent, &pipeline).await {
                    Ok(report) => report,
                    Err(fault) if force => {
                        deleted.warnings.push(fault);
                        agents.retain(|other| *other != agent);
                        continue;
                    }
                    Err(fault) => return Err(offer_force(fault)),
                };
                if intent == Intent::Remove {
                    match report.teardown.unwrap_or(Ok(Vec::new())) {
                        Ok(statements) => deleted.notes.extend(statements),
                        Err(fault) => obstacles.push(fault),
                    }
                    for (target, (_, outcome)) in report.removed_targets {
                        // One that never started has typically a wrong URL, which must not keep it from being deleted.
                        let has_started = pipeline.targets.get(&target).is_some_and(|it| it.has_started);
                        if has_started { &mut obstacles } else { &mut deleted.warnings }.extend(outcome.err());
                    }
                }
            }
        }
        if let Some(fault) = Fault::joined(obstacles.clone()).filter(|_| !force) {
            return Err(offer_force(fault));
        }
        deleted.warnings.extend(obstacles);
        let forget = |state: &mut State| {
            state.unchanged(&pipeline).map(drop).map(|()| drop(state.pipelines.remove(name.as_str())))
        };
        self.store.edit(forget).await?;
        Ok(deleted)
    }
}
