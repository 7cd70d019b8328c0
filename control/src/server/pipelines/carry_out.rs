//! Carrying out a draft: checking it as a whole, storing it, and waiting for what that restarts.

use super::draft::Draft;
use super::{agents_for, superseded};
use crate::api::admin::Outcome;
use crate::api::agent::{Goal, Intent};
use crate::server::records::Pipeline;
use crate::server::store::State;
use crate::spec::MAX_TARGETS;
use crate::status::Fault;

impl Draft<'_> {
    pub async fn carry_out(mut self) -> Result<Outcome, Fault> {
        self.check_targets()?;
        let notes = self.settle_plugins().await?;
        let agents: Vec<_> = self.pipeline.agents().into_iter().map(str::to_owned).collect();
        self.pipeline.all_agents.extend(agents);

        let (plane, pipeline, restarts) = (self.plane, &self.pipeline, |target: &str| self.restarts(target));
        plane.until_online(&agents_for(pipeline, restarts)).await?;
        plane.store.edit(|state| self.store(state)).await?;
        if pipeline.intent != Intent::Run || !pipeline.active_targets().any(|(name, _)| restarts(name)) {
            return Ok(Outcome { status: plane.status(&pipeline.name)?, notes });
        }
        if pipeline.unsettled_trial().is_some() {
            return plane.await_swap(pipeline).await.map(|outcome| Outcome { notes, ..outcome });
        }
        plane.reach(pipeline, Goal::Started, restarts).await.map_err(|fault| {
            fault.with_more_advice("The change is stored. Mend the cause and start the pipeline, or undo the change.")
        })
    }

    fn check_targets(&self) -> Result<(), Fault> {
        let targets = || self.pipeline.active_targets();
        if targets().count() > MAX_TARGETS {
            return Err(Fault::bad_request(format!("a pipeline has at most {MAX_TARGETS} targets")));
        }
        for (name, target) in targets() {
            let twin_in = |pipeline: &Pipeline| {
                let mut others = pipeline.active_targets().filter(|(other, _)| *other != name);
                others.find(|(_, other)| target.has_database_of(other)).map(|(other, _)| other.clone())
            };
            if let Some(other) = twin_in(&self.pipeline) {
                let message = format!("targets {name} and {other} are the same database");
                return Err(Fault::needs_operator("same-target", message));
            }
            // Its checkpoint would name a target that still runs.
            if let Some(other) = self.present.and_then(twin_in).filter(|other| targets().any(|(it, _)| it == other)) {
                let message = format!("target {name} would get the database of {other}, while that name stays in use");
                let advice = format!("First give {other} a new name.");
                return Err(Fault::needs_operator("same-target", message).with_advice(advice));
            }
        }
        Ok(())
    }

    /// Drops the pins that nothing uses, and puts changed versions on trial. Gives a note on each of those.
    async fn settle_plugins(&mut self) -> Result<Vec<String>, Fault> {
        let used: Vec<_> = self.state.releases_of(&self.pipeline).map(|release| release.digest).collect();
        self.pipeline.plugins.retain(|_, pin| used.contains(&pin.digest));
        let Some(present) = self.present else { return Ok(Vec::new()) };
        let swaps = self.plane.begin_swap(present, &mut self.pipeline).await?;
        let notes = swaps.iter().map(|swap| format!("The plugin {}.", swap.message)).collect();
        self.events.extend(swaps);
        Ok(notes)
    }

    fn restarts(&self, target: &str) -> bool {
        let generation_in = |pipeline: &Pipeline| pipeline.targets.get(target).map(|target| target.generation);
        self.present.is_none_or(|present| generation_in(present) != generation_in(&self.pipeline))
    }

    /// Fails if another command has changed the pipeline, or taken away what it needs, since the draft was begun.
    fn store(&self, state: &mut State) -> Result<(), Fault> {
        let (pipeline, stored) = (&self.pipeline, state.pipelines.get(self.pipeline.name.as_str()));
        // Brokers change without a new generation.
        let version = |it: &Pipeline| {
            (it.generation, it.targets.values().map(|it| it.generation).collect::<Vec<_>>(), it.log.clone())
        };
        if stored.map(version) != self.present.map(version) || pipeline.intent == Intent::Remove {
            let intent = stored.map_or(Intent::Run, |it| it.intent);
            return Err(superseded(&Pipeline { intent, ..pipeline.clone() }));
        }
        for (_, target) in pipeline.active_targets().filter(|(name, _)| self.restarts(name)) {
            state.check_target(pipeline, target)?;
        }
        for (name, pin) in &pipeline.plugins {
            state.plugin(name, &pin.digest.to_string())?;
        }
        // The capture agent may have reported it meanwhile.
        let lineage = stored.and_then(|it| it.lineage.clone());
        state.events.clone_from(&self.events);
        state.pipelines.insert(pipeline.name.as_str(), Pipeline { lineage, ..pipeline.clone() });
        Ok(())
    }
}
