//! The plugin store. It never runs a component: agents compare the manifest that was approved with the component's own.

use base64::prelude::*;

use super::plane::Plane;
use super::records::Plugin;
use super::store::State;
use crate::api::admin::{PluginInfo, Publication};
use crate::api::agent::PieceRequest;
use crate::plugin::{Digest, Manifest, Release, check_component};
use crate::spec::shown_name;
use crate::status::Fault;
use crate::time::Timestamp;

const MAX_RELEASES: usize = 1000;
const MAX_SIGNATURES: usize = 16;

impl Plane {
    /// Publishing the same component again adds the signature.
    pub async fn publish(
        &self,
        Publication { manifest, signature, component }: Publication,
    ) -> Result<PluginInfo, Fault> {
        let refusal = |why: String| Fault::needs_operator("bad-plugin", format!("the plugin is refused: {why}"));
        let component = BASE64_STANDARD.decode(component).map_err(|_| refusal("it is not in Base64".into()))?;
        let (interface, digest) = (check_component(&component).map_err(refusal)?, Digest::of(&component));
        if !signature.is_of(digest) {
            return Err(refusal("its signature is not that of these bytes, so one of them was altered".into()));
        }
        let manifest = Manifest { interface, ..manifest };
        manifest.check().map_err(refusal)?;
        let release = Release { manifest, digest, bytes: component.len() as u64, signatures: Vec::new() };
        self.store.state().require_room_for(&release)?;
        self.store.put_component(digest, &component).await?;
        let store = |state: &mut State| {
            state.require_room_for(&release)?;
            let new = || Plugin { release: release.clone(), is_approved: false, published_at: Timestamp::now() };
            let mut plugin = state.plugins.get(&digest.to_string()).cloned().unwrap_or_else(new);
            let signatures = &mut plugin.release.signatures;
            signatures.retain(|other| other.key != signature.key);
            signatures.push(signature.clone());
            if signatures.len() > MAX_SIGNATURES {
                return Err(refusal(format!("it already has {MAX_SIGNATURES} signatures")));
            }
            state.plugins.insert(digest, plugin.clone());
            Ok(state.describe_plugin(&plugin))
        };
        self.store.edit(store).await
    }

    pub fn plugins(&self) -> Vec<PluginInfo> {
        let state = self.store.state();
        let mut all: Vec<_> = state.plugins.values().map(|plugin| state.describe_plugin(plugin)).collect();
        all.sort_by_key(|it| (it.release.manifest.name.clone(), it.published_at));
        all
    }

    pub async fn approve_plugin(&self, name: &str, version: &str) -> Result<PluginInfo, Fault> {
        let approve = |state: &mut State| {
            let plugin = Plugin { is_approved: true, ..state.plugin(name, version)?.clone() };
            state.plugins.insert(plugin.release.digest, plugin.clone());
            Ok(state.describe_plugin(&plugin))
        };
        self.store.edit(approve).await
    }

    pub async fn remove_plugin(&self, name: &str, version: &str) -> Result<(), Fault> {
        let remove = |state: &mut State| {
            let release = &state.plugin(name, version)?.release;
            if let Some(users) = super::pipelines::names(state.pipelines.values().filter(|it| state.needs(it, release)))
            {
                let message = format!("{} is in use by {users}", release.manifest.label());
                return Err(Fault::needs_operator("plugin-in-use", message).with_advice(
                    "Upgrade or delete those pipelines first. After an upgrade it is kept for five minutes, for a rollback.",
                ));
            }
            let digest = release.digest.to_string();
            state.plugins.remove(&digest);
            Ok(())
        };
        self.store.edit(remove).await
    }

    pub async fn piece(&self, agent: &str, PieceRequest { digest, place }: PieceRequest) -> Result<String, Fault> {
        self.store.sync().await?;
        let state = self.store.state();
        let is_approved = state.plugins.get(&digest.to_string()).is_some_and(|plugin| plugin.is_approved);
        if !is_approved {
            return Err(Fault::needs_operator(
                "no-such-plugin",
                format!("no plugin {digest} is approved for this agent"),
            ));
        }
        state.non_broker(agent)?;
        self.store.piece(digest, place).await
    }
}

impl State {
    /// `version` may be a digest.
    pub fn plugin(&self, name: &str, version: &str) -> Result<&Plugin, Fault> {
        let is_meant = |Plugin { release, .. }: &&Plugin| {
            release.manifest.name == name
                && (release.manifest.version == version || version.parse() == Ok(release.digest))
        };
        let shown = if version.parse::<Digest>().is_ok() { version } else { shown_name(version) };
        self.plugins.values().find(is_meant).ok_or_else(|| no_such_plugin(&format!("{} {shown}", shown_name(name))))
    }

    /// The approved one that was published last. If none is approved, the last of all.
    pub fn latest_plugin(&self, is_wanted: impl Fn(&Manifest) -> bool) -> Option<&Plugin> {
        let wanted = self.plugins.values().filter(|plugin| is_wanted(&plugin.release.manifest));
        wanted.max_by_key(|plugin| (plugin.is_approved, plugin.published_at))
    }

    pub fn release(&self, digest: Digest) -> Option<&Release> {
        self.plugins.get(&digest.to_string()).map(|plugin| &plugin.release)
    }

    fn describe_plugin(&self, Plugin { release, is_approved, published_at }: &Plugin) -> PluginInfo {
        let users = self.pipelines.values().filter(|it| self.releases_of(it).any(|it| it.digest == release.digest));
        let used_by = users.map(|pipeline| pipeline.name.clone()).collect();
        PluginInfo { release: release.clone(), is_approved: *is_approved, published_at: *published_at, used_by }
    }

    fn require_room_for(&self, Release { manifest, digest, .. }: &Release) -> Result<(), Fault> {
        let taken = |message: String, advice| Err(Fault::needs_operator("name-taken", message).with_advice(advice));
        for Plugin { release: other, .. } in self.plugins.values() {
            let (label, known) = (other.manifest.label(), &other.manifest);
            if other.digest == *digest && known != manifest {
                return taken(format!("this component is {label}, with another manifest"), "Remove that one first.");
            }
            if other.digest != *digest && label == manifest.label() {
                return taken(
                    format!("{label} is already published, with other bytes"),
                    "Give this one a new version.",
                );
            }
            if let Some(scheme) = manifest.schemes.iter().find(|it| known.scheme(&it.name).is_some())
                && known.name != manifest.name
            {
                return taken(format!("{label} already serves the scheme `{}`", scheme.name), "Choose another scheme.");
            }
        }
        if self.plugins.values().count() >= MAX_RELEASES && self.release(*digest).is_none() {
            let message = format!("the store holds {MAX_RELEASES} versions of plugins; remove some");
            return Err(Fault::needs_operator("too-large", message));
        }
        Ok(())
    }
}

impl Plugin {
    pub fn approved(&self) -> Result<&Release, Fault> {
        let label = self.release.manifest.label();
        self.is_approved.then_some(&self.release).ok_or_else(|| {
            Fault::needs_operator("plugin-not-approved", format!("the plugin {label} is not approved")).with_advice(
                format!(
                    "`sqlflow plugin list` shows what it asks for, and `sqlflow plugin approve {label}` allows that."
                ),
            )
        })
    }
}

pub fn no_such_plugin(label: &str) -> Fault {
    Fault::needs_operator("no-such-plugin", format!("the store has no plugin {label}"))
        .with_advice("`sqlflow plugin list` shows what it has.")
}
