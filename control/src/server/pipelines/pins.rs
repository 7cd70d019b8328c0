//! Which connector an agent uses for a database: its own, or a version from the store that the pipeline has pinned.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use crate::api::admin::PinStatus;
use crate::api::agent::Request;
use crate::plugin::Release;
use crate::server::plane::Plane;
use crate::server::records::{Pipeline, PluginPin, PluginPins, Swap};
use crate::server::store::State;
use crate::status::Fault;

impl Plane {
    /// Asks `agent` about a database of this scheme, and names the plugin to use if that is not the agent's own.
    pub async fn ask_about<T: DeserializeOwned>(
        &self,
        agent: &str,
        scheme: &str,
        pins: &PluginPins,
        request: Request,
    ) -> Result<T, Fault> {
        let request = match self.store.state().connector_on(agent, scheme, pins)? {
            Some(release) => Request::Using(Box::new(release.clone()), Box::new(request)),
            None => request,
        };
        self.ask(agent, request).await
    }
}

impl State {
    /// The plugin that `agent` uses for `scheme`, or None for one of its own. With no pin, it is the latest that is approved.
    pub fn connector_on(&self, agent: &str, scheme: &str, pins: &PluginPins) -> Result<Option<&Release>, Fault> {
        let facts = &self.non_broker(agent)?.facts;
        let own: Vec<_> = facts.plugins.iter().flat_map(|plugin| &plugin.schemes).map(String::as_str).collect();
        let unknown = || {
            let message = format!("agent {agent} has no connector for URLs that start with `{scheme}:`");
            let advice = format!("Its own schemes are {}. `sqlflow plugin publish` adds a connector.", own.join(", "));
            Fault::needs_operator("unknown-scheme", message).with_advice(advice)
        };
        let release = match self.pinned(pins).find(|release| release.manifest.scheme(scheme).is_some()) {
            Some(pinned) => pinned,
            None if own.contains(&scheme) => return Ok(None),
            None => {
                let latest = self.latest_plugin(|it| it.scheme(scheme).is_some() && !pins.contains_key(&it.name));
                latest.ok_or_else(unknown)?.approved()?
            }
        };
        release.require_trust(&facts.trusted_keys, &format!("agent {agent}")).map(|()| Some(release))
    }

    /// Checks that `agent` has a connector for `scheme` among its own or the pins of `pipeline`.
    pub fn require_connector(&self, agent: &str, scheme: &str, pipeline: &Pipeline) -> Result<(), Fault> {
        match self.connector_on(agent, scheme, &pipeline.plugins)?.map(|release| &release.manifest.name) {
            Some(name) if !pipeline.plugins.contains_key(name) => {
                let message = format!("agent {agent} lacks the connector {name}, and the pipeline has pinned none");
                let advice = format!("Run `sqlflow plugin upgrade {} {name}`.", pipeline.name);
                Err(Fault::needs_operator("unknown-scheme", message).with_advice(advice))
            }
            _ => Ok(()),
        }
    }

    /// `pins`, with the versions that a pipeline file or a command asks for.
    pub fn repinned(&self, pins: &PluginPins, wanted: &BTreeMap<String, String>) -> Result<PluginPins, Fault> {
        let mut pins = pins.clone();
        for (name, version) in wanted {
            let digest = self.plugin(name, version)?.approved()?.digest;
            let pin = pins.entry(name.clone()).or_insert(PluginPin { digest, previous: None });
            if pin.digest != digest {
                *pin = PluginPin { digest, previous: Some(pin.digest) };
            }
        }
        Ok(pins)
    }

    /// The pinned releases that serve any of the pipeline's databases.
    pub fn releases_of<'a>(&'a self, pipeline: &Pipeline) -> impl Iterator<Item = &'a Release> {
        let is_used =
            |it: &&Release| pipeline.connections().any(|(.., used)| it.manifest.scheme(&used.scheme).is_some());
        self.pinned(&pipeline.plugins).filter(is_used)
    }

    /// Whether the pipeline runs `release`, or may yet be rolled back to it.
    pub fn needs(&self, pipeline: &Pipeline, release: &Release) -> bool {
        let is_it = |other: &Release| other.digest == release.digest;
        self.releases_of(pipeline).any(is_it)
            || matches!(&pipeline.swap, Some(Swap::OnTrial(trial)) if self.pinned(&trial.earlier).any(is_it))
    }

    pub fn describe_pins(&self, pipeline: &Pipeline) -> Vec<PinStatus> {
        let describe = |Release { manifest, digest, .. }: &Release| {
            let previous = pipeline.plugins[&manifest.name].previous.and_then(|digest| self.release(digest));
            let previous_version = previous.map(|release| release.manifest.version.clone());
            PinStatus {
                name: manifest.name.clone(),
                version: manifest.version.clone(),
                digest: *digest,
                previous_version,
            }
        };
        self.releases_of(pipeline).map(describe).collect()
    }

    fn pinned<'a>(&'a self, pins: &PluginPins) -> impl Iterator<Item = &'a Release> {
        pins.values().filter_map(|pin| self.release(pin.digest))
    }
}
