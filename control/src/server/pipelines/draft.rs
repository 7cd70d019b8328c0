//! A pipeline as a command is about to store it. Drafting asks agents about its connections, and changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::api::admin::Side;
use crate::api::agent::{Generation, Intent, Request};
use crate::plugin::{Form, Release};
use crate::server::plane::Plane;
use crate::server::records::{Connection, LogFiles, Pipeline, PluginPin, Target};
use crate::server::store::State;
use crate::spec::{DatabaseUrl, PipelineName, SourceSpec, TargetSpec};
use crate::status::{Event, EventKind, Fault};
use crate::time::Timestamp;

pub struct Draft<'a> {
    pub plane: &'a Plane,
    /// As it was when the command began.
    pub state: &'a State,
    /// The pipeline in that state, if there is one.
    pub present: Option<&'a Pipeline>,
    pub pipeline: Pipeline,
    pub events: Vec<Event>,
}

impl<'a> Draft<'a> {
    /// Of the stored pipeline of this name, or else of a new one on `runs_on`.
    pub fn of(plane: &'a Plane, state: &'a State, name: &PipelineName, runs_on: &str) -> Draft<'a> {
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

    pub async fn set_source(&mut self, spec: &SourceSpec) -> Result<(), Fault> {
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

    /// `source` is the connection that `spec` has just been sealed into.
    async fn log_files(&self, spec: &SourceSpec, source: &Connection, is_changed: bool) -> Result<LogFiles, Fault> {
        let agent = &self.pipeline.captured_by;
        let asked = self.plane.log_folders(agent, spec, source.sealed[agent].clone()).await;
        // A source that is down must not keep its brokers or targets from being changed.
        let known = self.pipeline.log.as_ref().filter(|_| !is_changed).map(|log| log.folders.clone());
        let folders = asked.or_else(|fault| known.ok_or(fault))?;
        spec.brokers.iter().try_for_each(|broker| self.state.require_eligible(broker, &folders))?;
        Ok(LogFiles { folders, brokers: spec.brokers.clone() })
    }

    pub async fn set_target(&mut self, spec: &TargetSpec) -> Result<(), Fault> {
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

    /// Pins the plugin that serves `url`, so that a version that is published later changes nothing.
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

    /// Refuses a version that was asked for and serves none of the pipeline's databases.
    pub fn require_used(&self, wanted: &BTreeMap<String, String>) -> Result<(), Fault> {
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

    pub fn record(&mut self, target: Option<&str>, kind: EventKind, message: &str) {
        self.events.push(Event::now(&self.pipeline.name, target, kind, message));
    }
}
