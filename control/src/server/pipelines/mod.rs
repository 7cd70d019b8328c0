//! The pipeline commands. Each stores an intent under a new generation, and returns when agents confirm that one.

mod carry_out;
mod checks;
mod define;
mod draft;
mod pins;
mod remove;
mod status;
mod swap;

use std::collections::BTreeMap;

use super::plane::Plane;
use super::records::{Pipeline, Target};
use super::store::State;
use crate::api::admin::Outcome;
use crate::api::agent::{Achievement, Generation, Goal, Intent, PipelineReport, Request};
use crate::spec::{PipelineName, shown_name};
use crate::status::{Event, EventKind, Fault, FaultClass};

const SUPERSEDED: &str = "superseded";

impl Plane {
    /// Starts a paused pipeline, or those of its targets that have a fault.
    pub async fn start(&self, name: &PipelineName) -> Result<Outcome, Fault> {
        let state = self.store.state();
        let pipeline = state.pipeline(name)?;
        let unwell = pipeline.active_targets().filter(|(name, target)| !self.runs_well(pipeline, name, target));
        let unwell: Vec<_> = unwell.map(|(name, _)| name.clone()).collect();
        // Of several, one whose agent is revoked must not keep the others from starting.
        let is_revoked = |name: &String| state.approved_agent(pipeline.agent_of(&pipeline.targets[name])).is_err();
        let chosen: Vec<_> = unwell.iter().filter(|it| !is_revoked(it) || unwell.iter().all(is_revoked)).collect();
        let is_chosen = |name: &str| chosen.is_empty() || chosen.iter().any(|it| *it == name);
        self.until_online(&agents_for(pipeline, is_chosen)).await?;

        let start = |state: &mut State| {
            let mut pipeline = state.unchanged(pipeline)?.clone();
            for name in &chosen {
                state.check_target(&pipeline, pipeline.targets.get(*name).ok_or_else(|| superseded(&pipeline))?)?;
            }
            if pipeline.intent != Intent::Run {
                pipeline.set_intent(Intent::Run);
            }
            for (_, target) in pipeline.targets.iter_mut().filter(|(name, _)| chosen.contains(name)) {
                target.generation = Generation::fresh();
            }
            state.events.push(Event::now(name, None, EventKind::Started, "started by an operator"));
            state.pipelines.insert(name.as_str(), pipeline.clone());
            Ok(pipeline)
        };
        let pipeline = self.store.edit(start).await?;
        if pipeline.unsettled_trial().is_some() {
            return self.await_swap(&pipeline).await;
        }
        self.reach(&pipeline, Goal::Started, is_chosen).await
    }

    pub async fn pause(&self, name: &PipelineName) -> Result<Outcome, Fault> {
        let pause = |state: &mut State| {
            state.events.push(Event::now(name, None, EventKind::Paused, "paused by an operator"));
            let pipeline = state.pipeline_mut(name)?;
            pipeline.set_intent(Intent::Pause);
            Ok(pipeline.clone())
        };
        let pipeline = self.store.edit(pause).await?;
        for agent in pipeline.agents().into_iter().filter(|agent| self.store.state().approved_agent(agent).is_ok()) {
            self.until_obeyed(agent, &pipeline).await.map_err(|fault| match fault.class {
                FaultClass::Transient => {
                    fault.with_advice("The pause is recorded, and the agent obeys it when it is back.")
                }
                _ => fault,
            })?;
        }
        Ok(Outcome { status: self.status(name)?, notes: Vec::new() })
    }

    pub fn outcome(&self, name: &PipelineName, achievement: Achievement) -> Result<Outcome, Fault> {
        Ok(Outcome { status: self.status(name)?, notes: achievement.notes })
    }

    /// Has the capture agent reach `goal` for `target`, or with none for all targets.
    pub async fn pursue(&self, name: &PipelineName, goal: Goal, target: Option<&str>) -> Result<Achievement, Fault> {
        loop {
            let state = self.store.state();
            let pipeline = state.pipeline(name)?;
            if let Some(target) = target.filter(|wanted| pipeline.active_targets().all(|(name, _)| name != wanted)) {
                return Err(no_such_target(name, target));
            }
            if pipeline.intent != Intent::Run {
                let failure = self.status(name)?.progress.fault.filter(|fault| fault.class != FaultClass::Transient);
                return Err(failure.unwrap_or_else(|| superseded(pipeline)));
            }
            match self.achieve(pipeline, goal.clone(), |name| target.is_none_or(|wanted| wanted == name)).await {
                // A wait outlasts a takeover, and a change to the pipeline.
                Err(fault) if fault.code == SUPERSEDED && goal.is_wait() => {}
                outcome => return outcome,
            }
        }
    }

    /// Waits until `agent` has stopped whatever it ran before the pipeline came to be like this.
    pub async fn until_obeyed(&self, agent: &str, pipeline: &Pipeline) -> Result<PipelineReport, Fault> {
        let is_current = |report: &PipelineReport| {
            report.targets.iter().all(|(name, (generation, _))| {
                pipeline.intent != Intent::Run
                    || pipeline.targets.get(name).is_some_and(|it| it.generation == *generation)
            })
        };
        let obeyed =
            |state: &State| Ok(self.report(agent, state.unchanged(pipeline)?, Clone::clone).filter(is_current));
        self.until(&[agent], obeyed).await
    }

    /// Looks at what `agent` last said of this generation of the pipeline.
    fn report<T>(&self, agent: &str, pipeline: &Pipeline, look: impl FnOnce(&PipelineReport) -> T) -> Option<T> {
        let presence = self.live.presence(agent)?;
        presence.report.pipelines.get(&pipeline.name).filter(|it| it.generation == pipeline.generation).map(look)
    }

    /// Whether starting it again would only interrupt it.
    fn runs_well(&self, pipeline: &Pipeline, name: &str, target: &Target) -> bool {
        pipeline.intent == Intent::Run
            && self.reported_progress(pipeline, name, target).is_some_and(|it| it.fault.is_none())
    }

    pub async fn reach(
        &self,
        pipeline: &Pipeline,
        goal: Goal,
        chosen: impl Fn(&str) -> bool,
    ) -> Result<Outcome, Fault> {
        self.outcome(&pipeline.name, self.achieve(pipeline, goal, chosen).await?)
    }

    /// Asks the capture agent rather than reading its last report, which may be from before the command.
    async fn achieve(
        &self,
        pipeline: &Pipeline,
        goal: Goal,
        chosen: impl Fn(&str) -> bool,
    ) -> Result<Achievement, Fault> {
        let needed = match goal {
            // A wait outlasts an agent's restart.
            Goal::Loaded | Goal::CaughtUp => Vec::new(),
            _ => agents_for(pipeline, &chosen),
        };
        let targets = pipeline.active_targets().filter(|(name, _)| chosen(name));
        let targets: BTreeMap<_, _> = targets.map(|(name, target)| (name.clone(), target.generation)).collect();
        let still_wanted = |state: &State| {
            let now = state.unchanged(pipeline)?;
            let is_same = |(name, generation): (&String, &Generation)| {
                now.targets.get(name).is_some_and(|it| it.generation == *generation)
            };
            if targets.iter().all(is_same) { Ok(()) } else { Err(superseded(now)) }
        };
        let request = Request::Reach { pipeline: pipeline.name.clone(), targets: targets.clone(), goal };
        self.ask_while(&pipeline.captured_by, request, &needed, still_wanted).await
    }
}

impl State {
    pub fn pipeline(&self, name: &PipelineName) -> Result<&Pipeline, Fault> {
        self.pipelines.get(name.as_str()).ok_or_else(|| no_such_pipeline(name))
    }

    pub fn pipeline_mut(&mut self, name: &PipelineName) -> Result<&mut Pipeline, Fault> {
        self.pipelines.get_mut(name.as_str()).ok_or_else(|| no_such_pipeline(name))
    }

    /// The pipeline as it is now, unless another command has restarted or stopped it.
    fn unchanged(&self, pipeline: &Pipeline) -> Result<&Pipeline, Fault> {
        let now = self.pipeline(&pipeline.name)?;
        if now.generation == pipeline.generation { Ok(now) } else { Err(superseded(now)) }
    }

    fn check_target(&self, pipeline: &Pipeline, target: &Target) -> Result<(), Fault> {
        if let Some(apply) = &target.apply_on {
            self.working_agent(apply)?;
            self.require_verified(&pipeline.captured_by, apply)?;
        }
        self.require_connector(pipeline.agent_of(target), &target.connection.scheme, pipeline)
    }
}

/// The capture agent, and the agents of the `chosen` targets.
fn agents_for(pipeline: &Pipeline, chosen: impl Fn(&str) -> bool) -> Vec<&str> {
    let targets = pipeline.active_targets().filter(|(name, _)| chosen(name));
    [pipeline.captured_by.as_str()]
        .into_iter()
        .chain(targets.filter_map(|(_, target)| target.apply_on.as_deref()))
        .collect()
}

/// The pipelines' names, for a message. None if there are none.
pub fn names<'a>(pipelines: impl Iterator<Item = &'a Pipeline>) -> Option<String> {
    Some(pipelines.map(|pipeline| pipeline.name.as_str()).collect::<Vec<_>>().join(", ")).filter(|it| !it.is_empty())
}

fn superseded(now: &Pipeline) -> Fault {
    let name = &now.name;
    match now.intent {
        Intent::Pause => Fault::needs_operator("paused", format!("pipeline {name} is paused"))
            .with_advice(format!("Run `sqlflow pipeline start {name}`.")),
        Intent::Remove => Fault::needs_operator("delete-unfinished", format!("pipeline {name} is being deleted")),
        Intent::Run => Fault::transient(SUPERSEDED, format!("pipeline {name} was changed meanwhile"))
            .with_advice("See its status, and repeat this command if it is still wanted."),
    }
}

fn no_such_pipeline(name: &PipelineName) -> Fault {
    Fault::needs_operator("no-such-pipeline", format!("there is no pipeline named {name}"))
        .with_advice("`sqlflow pipeline list` shows the pipelines.")
}

fn no_such_target(pipeline: &PipelineName, target: &str) -> Fault {
    Fault::needs_operator("no-such-target", format!("pipeline {pipeline} has no target named {}", shown_name(target)))
        .with_advice(format!("`sqlflow pipeline status {pipeline}` shows its targets."))
}
