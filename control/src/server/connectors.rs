//! The connectors that a new pipeline can choose from.

use std::collections::BTreeSet;

use super::records::{Agent, PluginPins};
use super::store::State;
use crate::api::admin::ConnectorInfo;
use crate::plugin::{BUILT_IN, Form, Manifest};

impl State {
    pub fn connectors(&self) -> Vec<ConnectorInfo> {
        let agents = Vec::from_iter(self.agents.values().filter(|agent| self.non_broker(&agent.name).is_ok()));
        let mut approved = Vec::from_iter(self.plugins.values().filter(|plugin| plugin.is_approved));
        approved.sort_by_key(|plugin| std::cmp::Reverse(plugin.published_at));
        let from_files = agents.iter().flat_map(|agent| &agent.facts.plugins).filter_map(|it| it.manifest.as_ref());
        let plugins = approved.iter().map(|it| &it.release.manifest).chain(from_files.filter(|it| it.check().is_ok()));

        let describe = |manifest: &Manifest| {
            let scheme = &manifest.schemes.first()?.name;
            let obstacle = |agent: &&Agent| {
                Some((agent.name.clone(), self.connector_on(&agent.name, scheme, &PluginPins::new()).err()?.message))
            };
            let Form(settings) = Form::of(&manifest.settings_schema).ok()?;
            let obstacles = agents.iter().filter_map(obstacle).collect();
            Some(ConnectorInfo { manifest: manifest.clone(), settings, obstacles })
        };
        let mut seen = BTreeSet::new();
        BUILT_IN.iter().chain(plugins).filter(|manifest| seen.insert(&manifest.name)).filter_map(describe).collect()
    }
}
