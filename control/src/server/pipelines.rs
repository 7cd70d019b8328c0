//! The pipeline commands. Each stores an intent under a new generation, and returns when agents confirm that one.

use super::plane::{Fleet, Plane};
use super::store::{Intent, Pipeline, Store};
use crate::api::admin::{Approval, Deleted, Outcome};
use crate::api::agent::{Activity, Generation, Goal, Request};
use crate::spec::{PipelineName, PipelineSpec};
use crate::status::{Fault, FaultClass};

impl Plane {
    pub async fn apply(&self, spec: PipelineSpec) -> Result<Outcome, Fault> {
        let runs_on = spec.runs_on.clone().ok_or_else(|| {
            Fault::needs_operator("bad-request", "the pipeline does not say which agent captures its source")
                .with_advice("Add runs_on = \"AGENT\" above [source]; `sqlflow agents list` shows the agents.")
        })?;
        let wanted =
            Pipeline { spec, runs_on, intent: Intent::Starting, generation: Generation::fresh(), has_started: false };
        self.fleet().check_placement(&wanted)?;
        self.until_online(&wanted.agents()).await?;
        let pipeline = self.edit(|fleet| {
            fleet.check_placement(&wanted)?;
            match fleet.store.pipeline(&wanted.spec.name)? {
                Some(present) if present.spec == wanted.spec && fleet.runs_well(&present) => Ok(present),
                present => {
                    let has_started = present.is_some_and(|present| present.has_started);
                    set_intent(&fleet.store, Pipeline { has_started, ..wanted }, Intent::Starting)
                }
            }
        })?;
        self.reach(&pipeline, Goal::Started).await
    }

    pub async fn start(&self, name: &PipelineName) -> Result<Outcome, Fault> {
        let pipeline = self.fleet().pipeline(name)?;
        self.until_online(&pipeline.agents()).await?;
        let pipeline = self.edit(|fleet| {
            let pipeline = fleet.pipeline(name)?;
            fleet.check_placement(&pipeline)?;
            if fleet.runs_well(&pipeline) { Ok(pipeline) } else { set_intent(&fleet.store, pipeline, Intent::Starting) }
        })?;
        self.reach(&pipeline, Goal::Started).await
    }

    pub async fn pause(&self, name: &PipelineName) -> Result<Outcome, Fault> {
        let pipeline = self.edit(|fleet| set_intent(&fleet.store, fleet.pipeline(name)?, Intent::Paused))?;
        for agent in pipeline.agents() {
            if self.fleet().agent(agent)?.approval != Approval::Revoked {
                self.until_done(agent, &pipeline).await.map_err(|fault| match fault.class {
                    FaultClass::Transient => {
                        fault.with_advice("The pause is recorded, and the agent obeys it when it is back.")
                    }
                    _ => fault,
                })?;
            }
        }
        Ok(Outcome { status: self.status(name)?, notes: Vec::new() })
    }

    /// For `wait` and `cutover`.
    pub async fn pursue(&self, name: &PipelineName, goal: Goal) -> Result<Outcome, Fault> {
        let pipeline = self.fleet().pipeline(name)?;
        if !pipeline.is_meant_to_run() {
            return Err(self.status(name)?.fault.filter(|fault| fault.class != FaultClass::Transient).unwrap_or_else(
                || {
                    Fault::needs_operator("paused", format!("pipeline {name} is paused"))
                        .with_advice(format!("Run `sqlflow pipeline start {name}`."))
                },
            ));
        }
        self.reach(&pipeline, goal).await
    }

    pub async fn delete(&self, name: &PipelineName, force: bool) -> Result<Deleted, Fault> {
        let offer_force = |fault: Fault| {
            let advice = fault.advice.as_ref().map(|advice| format!("{advice}\n")).unwrap_or_default();
            fault.with_advice(format!(
                "{advice}The pipeline is not deleted. If that database or agent is gone for good, repeat with --force."
            ))
        };
        let mut pipeline = self.fleet().pipeline(name)?;
        if !force {
            self.until_online(&pipeline.agents()).await.map_err(offer_force)?;
        }
        let mut deleted = Deleted { name: name.clone(), notes: Vec::new(), warnings: Vec::new() };
        let mut agents: Vec<_> = pipeline.agents().into_iter().map(str::to_owned).collect();
        // Both sides stop before either removes anything.
        for intent in [Intent::Paused, Intent::Removing] {
            pipeline = self.edit(|fleet| set_intent(&fleet.store, fleet.unchanged(&pipeline)?, intent))?;
            for agent in agents.clone() {
                match self.until_done(&agent, &pipeline).await {
                    Ok(Activity::Removed { notes, faults }) => {
                        deleted.notes.extend(notes);
                        deleted.warnings.extend(faults);
                    }
                    Ok(_) => {}
                    Err(fault) if force => {
                        deleted.warnings.push(fault);
                        agents.retain(|other| *other != agent);
                    }
                    Err(fault) => return Err(offer_force(fault)),
                }
            }
        }
        // One that never started has typically a wrong URL, which must not keep it from being deleted.
        if let Some((first, others)) = deleted.warnings.split_first().filter(|_| pipeline.has_started && !force) {
            let message = others.iter().fold(first.message.clone(), |all, other| format!("{all}; {}", other.message));
            return Err(offer_force(Fault { message, ..first.clone() }));
        }
        self.edit(|fleet| fleet.unchanged(&pipeline).and_then(|_| fleet.store.delete_pipeline(name)))?;
        tracing::info!("pipeline {name} is deleted");
        Ok(deleted)
    }

    /// Waits until `agent` has carried out a pause or a removal.
    pub async fn until_done(&self, agent: &str, pipeline: &Pipeline) -> Result<Activity, Fault> {
        self.until(&[agent], |fleet| Ok(fleet.activity(agent, &fleet.unchanged(pipeline)?).cloned())).await
    }

    /// Asks the capture agent rather than reading its last report, which may be from before the command.
    async fn reach(&self, pipeline: &Pipeline, goal: Goal) -> Result<Outcome, Fault> {
        let name = &pipeline.spec.name;
        let needed = match goal {
            Goal::Started | Goal::Cutover => pipeline.agents(),
            // A wait outlasts an agent's restart.
            Goal::Loaded | Goal::CaughtUp => Vec::new(),
        };
        let request = Request::Reach { pipeline: name.clone(), generation: pipeline.generation, goal };
        let notes = self.ask(&pipeline.runs_on, request, &needed, |fleet| fleet.unchanged(pipeline).map(drop)).await?;
        Ok(Outcome { status: self.status(name)?, notes })
    }
}

pub fn set_intent(store: &Store, pipeline: Pipeline, intent: Intent) -> Result<Pipeline, Fault> {
    let pipeline = Pipeline { intent, generation: Generation::fresh(), ..pipeline };
    store.save_pipeline(&pipeline)?;
    tracing::info!("pipeline {} is to be {}", pipeline.spec.name, participle(intent));
    Ok(pipeline)
}

fn participle(intent: Intent) -> &'static str {
    match intent {
        Intent::Starting | Intent::Running => "started",
        Intent::Paused => "paused",
        Intent::Removing => "deleted",
    }
}

impl Fleet {
    pub fn pipeline(&self, name: &PipelineName) -> Result<Pipeline, Fault> {
        self.store.pipeline(name)?.ok_or_else(|| {
            Fault::needs_operator("no-such-pipeline", format!("there is no pipeline named {name}"))
                .with_advice("`sqlflow pipeline list` shows the pipelines.")
        })
    }

    /// The pipeline as it is now, unless another command has come between.
    fn unchanged(&self, pipeline: &Pipeline) -> Result<Pipeline, Fault> {
        let name = &pipeline.spec.name;
        let now = self.pipeline(name)?;
        if now.generation == pipeline.generation {
            return Ok(now);
        }
        let code = if now.intent == Intent::Paused { "paused" } else { "superseded" };
        Err(Fault::needs_operator(code, format!("pipeline {name} was {} by another command", participle(now.intent))))
    }

    /// Whether starting it again would only interrupt it.
    fn runs_well(&self, pipeline: &Pipeline) -> bool {
        let progress = self.progress(pipeline);
        pipeline.is_meant_to_run() && progress.is_some_and(|progress| progress.fault.is_none())
    }

    fn check_placement(&self, wanted: &Pipeline) -> Result<(), Fault> {
        let name = &wanted.spec.name;
        if let Some(present) = self.store.pipeline(name)?.filter(|present| present.agents() != wanted.agents()) {
            let agents = present.agents().join(" and ");
            let message =
                format!("pipeline {name} keeps its state on {agents}, so `runs_on` and `apply_on` cannot change");
            return Err(Fault::needs_operator("cannot-move", message)
                .with_advice(format!("To move it, run `sqlflow pipeline delete {name}` and apply the file again.")));
        }
        wanted.agents().into_iter().try_for_each(|agent| self.approved_agent(agent).map(drop))?;
        wanted.relayed_to().map_or(Ok(()), |apply| self.verified_pairing(&wanted.runs_on, apply).map(drop))
    }
}
