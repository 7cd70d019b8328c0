//! Changing the version of a plugin under a pipeline.
//!
//! The agents first try the new version beside the running one. Then the pipeline starts again from its checkpoints, on
//! trial. The trial is stored, so that a failure is rolled back even if the command or its control plane is gone by then.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::api::admin::Outcome;
use crate::api::agent::{Goal, Intent, Request};
use crate::server::plane::Plane;
use crate::server::plugins::no_such_plugin;
use crate::server::records::{Pipeline, Swap, Trial};
use crate::server::store::State;
use crate::spec::{PipelineName, shown_name};
use crate::status::{Event, EventKind, Fault, PipelineState};
use crate::time::Timestamp;

/// Until a new version has run for this long, any fault rolls it back, and the command waits.
const SETTLING_TIME: Duration = Duration::from_secs(3);
/// Until it has run for this long, a fault that only the plugin can have caused does so.
const TRIAL_TIME: Duration = Duration::from_secs(300);

impl Plane {
    pub async fn upgrade(&self, name: &PipelineName, plugin: &str, version: Option<String>) -> Result<Outcome, Fault> {
        let state = self.store.state();
        let version = match version {
            Some(version) => version,
            None => {
                let latest = state.plugins.values().filter(|it| it.release.manifest.name == plugin);
                let latest =
                    latest.max_by_key(|it| it.published_at).ok_or_else(|| no_such_plugin(shown_name(plugin)))?;
                latest.release.manifest.version.clone()
            }
        };
        self.repin(name, [(plugin.to_owned(), version)].into()).await
    }

    pub async fn roll_back(&self, name: &PipelineName, plugin: &str) -> Result<Outcome, Fault> {
        let previous = self.store.state().pipeline(name)?.plugins.get(plugin).and_then(|pin| pin.previous);
        let previous = previous.ok_or_else(|| {
            let message = format!("pipeline {name} has run no other version of {}", shown_name(plugin));
            Fault::needs_operator("no-such-plugin", message).with_advice("`sqlflow plugin upgrade` takes any version.")
        })?;
        self.repin(name, [(plugin.to_owned(), previous.to_string())].into()).await
    }

    /// Puts the draft on trial if it has other versions than the `present` pipeline runs, and gives the events of that.
    pub(super) async fn begin_swap(&self, present: &Pipeline, draft: &mut Pipeline) -> Result<Vec<Event>, Fault> {
        let state = self.store.state();
        let (mut events, mut swapped, mut watched) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
        for release in state.releases_of(draft) {
            let (manifest, pin) = (&release.manifest, present.plugins.get(&release.manifest.name));
            let serves = |scheme: &str| manifest.scheme(scheme).is_some();
            if pin.is_some_and(|pin| pin.digest == release.digest)
                || !present.connections().any(|(.., it)| serves(&it.scheme))
            {
                continue;
            }
            self.require_not_loading(present)?;
            for (agent, side, connection) in draft.connections().filter(|(.., it)| serves(&it.scheme)) {
                let Some(sealed) = connection.sealed.get(agent) else { continue };
                let tried =
                    self.ask_about(agent, &connection.scheme, &draft.plugins, Request::Connect(side, sealed.clone()));
                let (): () = tried.await.map_err(|fault| {
                    let message = format!("{} fails on agent {agent}: {}", manifest.label(), fault.message);
                    Fault { message, ..fault }.with_more_advice("The pipeline is as it was.")
                })?;
            }
            let served =
                draft.active_targets().filter(|(_, it)| serves(&draft.source.scheme) || serves(&it.connection.scheme));
            watched.extend(served.map(|(name, _)| name.clone()));
            swapped.insert(manifest.name.clone());
            let earlier =
                pin.and_then(|pin| state.release(pin.digest)).map_or("the agents' own", |it| &it.manifest.version);
            let message = format!("{} ({:.19}) takes the place of {earlier}", manifest.label(), release.digest);
            events.push(Event::now(&draft.name, None, EventKind::PluginSwapped, message));
        }
        if !events.is_empty() {
            // A target that was unwell before says nothing about the new version, unless all were.
            let was_well =
                |name: &String| present.targets.get(name).is_some_and(|it| self.runs_well(present, name, it));
            let is_repair = present.intent == Intent::Run && !watched.iter().any(was_well);
            if watched.iter().any(was_well) {
                watched.retain(was_well);
            }
            // A version that never ran is none to go back to.
            let unproven = present.unsettled_trial();
            let earlier = unproven.map_or(&present.plugins, |trial| &trial.earlier).clone();
            swapped.extend(unproven.into_iter().flat_map(|trial| trial.swapped.clone()));
            draft.swap = Some(Swap::OnTrial(Trial { earlier, swapped, watched, is_repair, running_since: None }));
            draft.set_intent(draft.intent);
        }
        Ok(events)
    }

    /// A restart would load the unfinished tables again.
    fn require_not_loading(&self, pipeline: &Pipeline) -> Result<(), Fault> {
        let name = &pipeline.name;
        if self.status(name)?.targets.iter().all(|target| target.progress.state != PipelineState::Loading) {
            return Ok(());
        }
        Err(Fault::needs_operator("still-loading", format!("pipeline {name} is loading, which a swap would interrupt"))
            .with_advice(format!("Run `sqlflow pipeline wait {name} --until loaded` first, or pause it.")))
    }

    /// Returns once the new version has settled, or the earlier one is back.
    pub(super) async fn await_swap(&self, pipeline: &Pipeline) -> Result<Outcome, Fault> {
        let verdict = |state: &State| {
            let now = state.pipeline(&pipeline.name)?;
            match &now.swap {
                Some(Swap::RolledBack(fault)) => Ok(Some(Err((now.clone(), fault.clone())))),
                Some(Swap::OnTrial(trial)) => {
                    state.unchanged(pipeline).map(|_| trial.has_run_for(SETTLING_TIME).then_some(Ok(())))
                }
                None => Ok(Some(Ok(()))),
            }
        };
        let Err((restored, fault)) = self.until(&pipeline.agents(), verdict).await? else {
            return Ok(Outcome { status: self.status(&pipeline.name)?, notes: Vec::new() });
        };
        Err(match self.reach(&restored, Goal::Started, |_| true).await {
            Ok(_) => fault.with_more_advice("The earlier version is running again."),
            Err(again) => fault.with_more_advice(format!("With the earlier version, this is left: {again}")),
        })
    }

    pub fn judge_trials(&self, state: &mut State) {
        let mut events = Vec::new();
        let is_on_trial = |it: &Pipeline| it.intent == Intent::Run && matches!(it.swap, Some(Swap::OnTrial(_)));
        state.pipelines.update(is_on_trial, |pipeline| events.extend(self.judge_trial(pipeline)));
        state.events.extend(events);
    }

    fn judge_trial(&self, pipeline: &mut Pipeline) -> Option<Event> {
        let Some(Swap::OnTrial(mut trial)) = pipeline.swap.clone() else { return None };
        let watched = pipeline.active_targets().filter(|(name, _)| trial.watched.contains(*name));
        let reports: Vec<_> = watched.map(|(name, target)| self.reported_progress(pipeline, name, target)).collect();
        let is_plugins_own = |fault: &Fault| fault.code.starts_with("plugin-") || fault.code == "malformed-batch";
        let counts = |fault: &&Fault| is_plugins_own(fault) || !trial.has_run_for(SETTLING_TIME);
        if trial.has_run_for(if trial.is_repair { SETTLING_TIME } else { TRIAL_TIME }) {
            pipeline.swap = None;
        } else if let Some(cause) = reports.iter().flatten().filter_map(|progress| progress.fault.as_ref()).find(counts)
        {
            let message = format!("the new version failed, and was rolled back: {} [{}]", cause.message, cause.code);
            let fault = Fault::needs_operator("plugin-rolled-back", &message);
            pipeline.plugins.retain(|name, _| !trial.swapped.contains(name));
            pipeline.plugins.extend(trial.earlier);
            pipeline.swap = Some(Swap::RolledBack(fault));
            pipeline.set_intent(Intent::Run);
            return Some(Event::now(&pipeline.name, None, EventKind::PluginRolledBack, message));
        } else if reports.iter().all(|it| it.as_ref().is_some_and(|it| it.state != PipelineState::Starting)) {
            trial.running_since.get_or_insert_with(Timestamp::now);
            pipeline.swap = Some(Swap::OnTrial(trial));
        }
        None
    }
}

impl Pipeline {
    pub(super) fn unsettled_trial(&self) -> Option<&Trial> {
        let Some(Swap::OnTrial(trial)) = &self.swap else { return None };
        Some(trial).filter(|trial| !trial.has_run_for(SETTLING_TIME))
    }
}

impl Trial {
    fn has_run_for(&self, time: Duration) -> bool {
        self.running_since.is_some_and(|since| (since + time).has_passed())
    }
}
