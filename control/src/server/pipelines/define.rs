//! Creating a pipeline and changing its connections. Only what has changed is restarted.
//!
//! A command drafts the pipeline, asking agents as it goes, and stores the draft if nobody has come between.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{agents_for, superseded};
use crate::api::admin::{Outcome, Side};
use crate::api::agent::{Generation, Goal, Intent, Request};
use crate::plugin::{Form, Release};
use crate::server::plane::Plane;
use crate::server::records::{Connection, Departure, LogFiles, Pipeline, PluginPin, Target};
use crate::server::store::State;
use crate::spec::{DatabaseUrl, MAX_TARGETS, PipelineName, PipelineSpec, SourceSpec, TargetSpec};
use crate::status::{Event, EventKind, Fault};
use crate::time::Timestamp;

struct Draft<'a> {
    plane: &'a Plane,
    state: &'a State,
    present: Option<&'a Pipeline>,
    pipeline: Pipeline,
    events: Vec<Event>,
}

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
        let dropped = |name: &String| spec.targets.iter().all(|target| target.name != *name);
        let mut dropped: BTreeMap<_, _> = draft.pipeline.targets.extract_if(.., |name, _| dropped(name)).collect();
        draft.set_source(&spec.source).await?;
        for target in &spec.targets {
            draft.set_target(target).await?;
            let new = draft.pipeline.targets[&target.name].clone();
            for (old_name, _) in dropped.extract_if(.., |_, old| is_same_database(old, &new)) {
                draft.record(
                    Some(&target.name),
                    EventKind::Changed,
                    &format!("it is the target that was named {old_name}"),
                );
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

impl<'a> Draft<'a> {
    fn of(plane: &'a Plane, state: &'a State, name: &PipelineName, runs_on: &str) -> Draft<'a> {
        let present = state.pipelines.get(name.as_str());
        let pipeline = present.cloned().unwrap_or_else(|| Pipeline {
            name: name.clone(),
            runs_on: runs_on.to_owned(),
            captured_by: runs_on.to_owned(),
            term: Timestamp::now().unix_millis,
            intent: Intent::Run,
            generation: Generation::fresh(),
            lineage: None,
            source: Connection::default(),
            targets: BTreeMap::new(),
            all_agents: BTreeSet::new(),
            log: None,
            mask_secret: None,
            plugins: BTreeMap::new(),
            swap: None,
        });
        let events = present
            .is_none()
            .then(|| Event::now(name, None, EventKind::Created, format!("created on agent {runs_on}")));
        Draft { plane, state, present, pipeline, events: events.into_iter().collect() }
    }

    async fn set_source(&mut self, spec: &SourceSpec) -> Result<(), Fault> {
        // The brokers are kept apart, since they change without a restart.
        let sealed = SourceSpec { brokers: Vec::new(), ..spec.clone() };
        self.pin_connector(None, &spec.url)?;
        let (source, is_changed) =
            self.connect(Side::Source, None, &spec.url, &sealed, Some(&self.pipeline.source)).await?;
        let log = if spec.reads_log_files() { Some(self.log_files(spec, &source, is_changed).await?) } else { None };
        self.events.extend(self.pipeline.set_log_files(log).filter(|_| self.present.is_some()));
        if is_changed && self.present.is_some() {
            self.pipeline.set_intent(self.pipeline.intent);
            self.record(
                None,
                EventKind::Changed,
                &format!("the source is now {} on agent {}", source.url, self.pipeline.captured_by),
            );
        }
        if spec.shaping().hashes() && spec.mask_secret.is_none() {
            self.pipeline.mask_secret.get_or_insert_with(|| hex::encode(rand::random::<[u8; 32]>()));
        }
        self.pipeline.source = source;
        Ok(())
    }

    async fn log_files(&self, spec: &SourceSpec, source: &Connection, is_changed: bool) -> Result<LogFiles, Fault> {
        let agent = &self.pipeline.captured_by;
        let asked = self.plane.log_folders(agent, spec, source.sealed[agent].clone()).await;
        // A source that is down must not keep its brokers or targets from being changed.
        let known = self.pipeline.log.as_ref().filter(|_| !is_changed).map(|log| log.folders.clone());
        let folders = asked.or_else(|fault| known.ok_or(fault))?;
        spec.brokers.iter().try_for_each(|broker| self.state.require_eligible(broker, &folders))?;
        Ok(LogFiles { folders, brokers: spec.brokers.clone() })
    }

    async fn set_target(&mut self, spec: &TargetSpec) -> Result<(), Fault> {
        let apply_on = spec.apply_on.clone().filter(|agent| *agent != self.pipeline.runs_on);
        let present = self.pipeline.targets.get(&spec.name).filter(|target| target.departure.is_none()).cloned();
        let unmoved = present.as_ref().filter(|target| target.apply_on == apply_on).map(|target| &target.connection);
        if let Some(apply) = apply_on.as_ref().filter(|_| unmoved.is_none()) {
            self.state.working_agent(apply)?;
            self.state.require_verified(&self.pipeline.captured_by, apply)?;
        }
        self.pin_connector(apply_on.as_deref(), &spec.url).map_err(|it| it.of_target(&spec.name))?;
        let (connection, is_changed) = self
            .connect(Side::Target, apply_on.as_deref(), &spec.url, spec, unmoved)
            .await
            .map_err(|it| it.of_target(&spec.name))?;
        let generation = present.as_ref().filter(|_| !is_changed).map_or_else(Generation::fresh, |it| it.generation);
        let has_started = present.as_ref().is_some_and(|target| target.has_started);
        let target = Target { connection, apply_on, generation, has_started, departure: None };
        if is_changed && self.present.is_some() {
            let kind = if present.is_some() { EventKind::Changed } else { EventKind::TargetAdded };
            self.record(Some(&spec.name), kind, &format!("{} on agent {}", spec.url, self.pipeline.agent_of(&target)));
        }
        self.pipeline.targets.insert(spec.name.clone(), target);
        Ok(())
    }

    /// So that a version that is published later changes nothing.
    fn pin_connector(&mut self, apply_on: Option<&str>, url: &DatabaseUrl) -> Result<(), Fault> {
        let agent = self.state.approved_agent(apply_on.unwrap_or(&self.pipeline.captured_by))?;
        if let Some(Release { manifest, digest, .. }) =
            self.state.connector_on(&agent.name, url.scheme(), &self.pipeline.plugins)?
        {
            Form::of(&manifest.settings_schema).map_err(Fault::bad_request)?.read(url.parameters())?;
            self.pipeline.plugins.entry(manifest.name.clone()).or_insert(PluginPin { digest: *digest, previous: None });
        }
        Ok(())
    }

    fn require_used(&self, wanted: &BTreeMap<String, String>) -> Result<(), Fault> {
        let is_used = |name: &&String| self.state.releases_of(&self.pipeline).any(|it| it.manifest.name == **name);
        let Some(name) = wanted.keys().find(|name| !is_used(name)) else { return Ok(()) };
        Err(Fault::bad_request(format!("that version of the plugin {name} serves none of the pipeline's URLs")))
    }

    /// Seals `spec` for the agents that may use it, and says whether it differs from `present`. Only its agent can tell.
    async fn connect(
        &self,
        side: Side,
        apply_on: Option<&str>,
        url: &DatabaseUrl,
        spec: &impl Serialize,
        present: Option<&Connection>,
    ) -> Result<(Connection, bool), Fault> {
        let agent = self.state.approved_agent(apply_on.unwrap_or(&self.pipeline.captured_by))?;
        let mut sealed = agent.sealing_key.seal(spec);
        let mut is_changed = true;
        if let Some(old) = present.and_then(|present| present.sealed.get(&agent.name))
            && self.plane.ask(&agent.name, Request::Compare(old.clone(), sealed.clone())).await?
        {
            (sealed, is_changed) = (old.clone(), false);
        }
        // A mistake must neither stop a pipeline that works, nor make its source keep log for a target that never will.
        if is_changed && self.present.is_some_and(|present| present.targets.values().any(|target| target.has_started)) {
            let request = Request::Connect(side, sealed.clone());
            let tested = self.plane.ask_about::<()>(&agent.name, url.scheme(), &self.pipeline.plugins, request).await;
            tested.map_err(|fault| fault.with_more_advice("The pipeline is as it was."))?;
        }
        let partner = self.state.partner(&self.pipeline).filter(|_| apply_on.is_none());
        let copies = partner.map(|partner| (partner.name.clone(), partner.sealing_key.seal(spec)));
        let sealed = copies.into_iter().chain([(agent.name.clone(), sealed)]).collect();
        Ok((
            Connection { url: url.to_string(), scheme: url.scheme().to_owned(), location: url.location(), sealed },
            is_changed,
        ))
    }

    fn record(&mut self, target: Option<&str>, kind: EventKind, message: &str) {
        self.events.push(Event::now(&self.pipeline.name, target, kind, message));
    }

    async fn carry_out(self) -> Result<Outcome, Fault> {
        let Draft { plane, state, present, mut pipeline, mut events } = self;
        check_targets(&pipeline, present)?;
        let used: Vec<_> = state.releases_of(&pipeline).map(|release| release.digest).collect();
        pipeline.plugins.retain(|_, pin| used.contains(&pin.digest));
        let swaps = match present {
            Some(present) => plane.begin_swap(present, &mut pipeline).await?,
            None => Vec::new(),
        };
        let notes = swaps.iter().map(|swap| format!("The plugin {}.", swap.message)).collect();
        events.extend(swaps);
        let agents: Vec<_> = pipeline.agents().into_iter().map(str::to_owned).collect();
        pipeline.all_agents.extend(agents);
        let generation_of =
            |pipeline: &Pipeline, name: &str| pipeline.targets.get(name).map(|target| target.generation);
        let is_restarted =
            |name: &str| present.is_none_or(|it| generation_of(it, name) != generation_of(&pipeline, name));
        let is_idle = !pipeline.active_targets().any(|(name, _)| is_restarted(name));
        plane.until_online(&agents_for(&pipeline, is_restarted)).await?;

        let store = |state: &mut State| {
            let now = state.pipelines.get(pipeline.name.as_str());
            let generations = |it: &Pipeline| {
                (it.generation, it.targets.values().map(|it| it.generation).collect::<Vec<_>>(), it.log.clone())
            };
            if now.map(generations) != present.map(generations) || pipeline.intent == Intent::Remove {
                return Err(superseded(&Pipeline {
                    intent: now.map_or(Intent::Run, |it| it.intent),
                    ..pipeline.clone()
                }));
            }
            let lineage = now.and_then(|now| now.lineage.clone());
            let mut restarted = pipeline.active_targets().filter(|(name, _)| is_restarted(name));
            restarted.try_for_each(|(_, target)| state.check_target(&pipeline, target))?;
            pipeline
                .plugins
                .iter()
                .try_for_each(|(name, pin)| state.plugin(name, &pin.digest.to_string()).map(drop))?;
            state.events.clone_from(&events);
            state.pipelines.insert(pipeline.name.as_str(), Pipeline { lineage, ..pipeline.clone() });
            Ok(())
        };
        plane.store.edit(store).await?;
        if pipeline.intent != Intent::Run || is_idle {
            return Ok(Outcome { status: plane.status(&pipeline.name)?, notes });
        }
        if pipeline.unsettled_trial().is_some() {
            return plane.await_swap(&pipeline).await.map(|outcome| Outcome { notes, ..outcome });
        }
        plane.reach(&pipeline, Goal::Started, is_restarted).await.map_err(|fault| {
            fault.with_more_advice("The change is stored. Mend the cause and start the pipeline, or undo the change.")
        })
    }
}

fn check_targets(pipeline: &Pipeline, present: Option<&Pipeline>) -> Result<(), Fault> {
    if pipeline.active_targets().count() > MAX_TARGETS {
        return Err(Fault::bad_request(format!("a pipeline has at most {MAX_TARGETS} targets")));
    }
    for (name, one) in pipeline.active_targets() {
        let twin_in = |pipeline: &Pipeline| {
            let mut others = pipeline.active_targets().filter(|(other, _)| *other != name);
            others.find(|(_, other)| is_same_database(one, other)).map(|(other, _)| other.clone())
        };
        if let Some(other) = twin_in(pipeline) {
            return Err(Fault::needs_operator(
                "same-target",
                format!("targets {name} and {other} are the same database"),
            ));
        }
        // Its checkpoint would name a target that still runs.
        if let Some(other) =
            present.and_then(twin_in).filter(|other| pipeline.active_targets().any(|(it, _)| it == other))
        {
            let message = format!("target {name} would get the database of {other}, while that name stays in use");
            return Err(
                Fault::needs_operator("same-target", message).with_advice(format!("First give {other} a new name."))
            );
        }
    }
    Ok(())
}

/// A local address names another database on each agent.
fn is_same_database(one: &Target, other: &Target) -> bool {
    let location = &one.connection.location;
    let is_local = [":", "localhost:", "127.", "::1:"].iter().any(|start| location.starts_with(start));
    *location == other.connection.location && (one.apply_on == other.apply_on || !is_local)
}
