//! What is known of a plugin without running it: its manifest, its digest and who has signed that.

mod component;
mod form;
mod signing;

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::component::{INTERFACE_VERSION, MAX_COMPONENT_BYTES, check_component, too_large};
pub use self::form::{Form, Kind, Setting};
pub use self::signing::{Digest, PublicKey, Signature, SigningKey};
use crate::spec::{CaptureMode, check_name};
use crate::status::Fault;

/// The built-in connectors' manifests, so that they are known without compiling any. A test compares them with what
/// `sqlflow plugin inspect NAME --json` gives.
pub static BUILT_IN: LazyLock<Vec<Manifest>> =
    LazyLock::new(|| serde_json::from_str(include_str!("built_in.json")).expect("a list of manifests"));

const MAX_NAME_BYTES: usize = 40;
const MAX_SCHEMES: usize = 8;
const MAX_MANIFEST_BYTES: usize = 64 << 10;

/// What a connector says of itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Manifest {
    pub name: String,
    pub version: String,
    /// The version of `sqlflow:connector` that it was built for.
    pub interface: String,
    pub schemes: Vec<Scheme>,
    pub example_url: String,
    /// Best first. Empty for a connector that is no source.
    pub capture_modes: Vec<CaptureMode>,
    pub is_target: bool,
    /// A JSON Schema of its URLs' parameters. `writeOnly` marks a secret.
    pub settings_schema: serde_json::Value,
    pub capabilities: Vec<Capability>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Scheme {
    pub name: String,
    pub default_port: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Capability {
    Network,
    LogFiles,
    Sqlite,
    Folder,
}

display_as_serialized!(Capability);

/// One version of a plugin, as the control plane hands it out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Release {
    #[serde(flatten)]
    pub manifest: Manifest,
    pub digest: Digest,
    pub bytes: u64,
    pub signatures: Vec<Signature>,
}

impl Manifest {
    /// For messages.
    pub fn label(&self) -> String {
        format!("{} {}", self.name, self.version)
    }

    pub fn scheme(&self, name: &str) -> Option<&Scheme> {
        self.schemes.iter().find(|scheme| scheme.name == name)
    }

    pub fn asks_for(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }

    /// Checks the manifest of a plugin that is not built in.
    pub fn check(&self) -> Result<(), String> {
        if serde_json::to_vec(self).expect("plain data").len() > MAX_MANIFEST_BYTES {
            return Err("its description of itself takes over 64 KiB".to_owned());
        }
        check_plugin_name(&self.name)?;
        check_name(&self.version).map_err(|error| format!("its version must be written as a name: {error}"))?;
        if !(1..=MAX_SCHEMES).contains(&self.schemes.len()) {
            return Err(format!("it must have 1 to {MAX_SCHEMES} URL schemes"));
        }
        self.schemes.iter().try_for_each(|scheme| check_plugin_name(&scheme.name))?;
        if self.capture_modes.is_empty() && !self.is_target {
            return Err("it says that it is neither a source nor a target".to_owned());
        }
        Form::of(&self.settings_schema).map(drop)
    }
}

/// A name that passes also serves as a URL scheme, a package's name and a file's.
pub fn check_plugin_name(name: &str) -> Result<(), String> {
    let is_valid = name.len() <= MAX_NAME_BYTES
        && name.starts_with(|first: char| first.is_ascii_lowercase())
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    if !is_valid {
        return Err(format!(
            "a connector's name and its schemes are 1 to {MAX_NAME_BYTES} lower-case letters, digits or `-`, and start \
             with a letter"
        ));
    }
    // With its name, a plugin could pass its own SQL off as that dialect's. With its scheme, it would be handed its passwords.
    match BUILT_IN.iter().find(|owner| owner.scheme(name).is_some()) {
        Some(owner) => Err(format!("`{name}` belongs to the built-in {} connector", owner.name)),
        None => Ok(()),
    }
}

impl Capability {
    pub fn meaning(self) -> &'static str {
        match self {
            Capability::Network => "connect to the host and port in its URL",
            Capability::LogFiles => "read the log folders that a pipeline names",
            Capability::Sqlite => "read and write the SQLite file in its URL",
            Capability::Folder => "read the folder in its URL, and as a target write and delete there",
        }
    }
}

impl Release {
    /// `holder` names the agent whose keys they are.
    pub fn require_trust(&self, trusted: &[PublicKey], holder: &str) -> Result<(), Fault> {
        if self.signatures.iter().any(|it| trusted.contains(&it.key) && it.is_of(self.digest)) {
            return Ok(());
        }
        let label = self.manifest.label();
        let fault =
            Fault::needs_operator("untrusted-plugin", format!("no key that {holder} trusts has signed {label}"));
        Err(match self.signatures.iter().find(|it| it.is_of(self.digest)) {
            Some(Signature { key, .. }) => {
                fault.with_advice(format!("If you trust its signer, start that agent with --trust-key {key}"))
            }
            None => fault.with_advice("Its signature has been altered. Remove it, and publish it again."),
        })
    }
}

/// `name` is a file's, or a release's label.
pub fn bad_plugin(name: impl std::fmt::Display, why: impl std::fmt::Display) -> Fault {
    Fault::needs_operator("bad-plugin", format!("cannot load the plugin {name}: {why}"))
}
