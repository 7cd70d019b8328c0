//! What a pipeline is asked to do: the pipeline file, and the same in JSON.

mod file;
mod name;
mod rules;
mod size;
mod source;
#[cfg(test)]
mod tests;
mod url;

use std::collections::BTreeMap;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

pub use self::file::SpecError;
pub(crate) use self::file::without_values;
pub use self::name::{NameError, PipelineName, check_name, check_user_name, shown_name};
pub use self::rules::{Mask, Retype, Shaping, Unfit};
pub use self::size::{Rate, SizeError, parse_size};
pub use self::source::{CaptureMode, MAX_BROKERS, SourceSpec, plain_folder};
pub use self::url::{DatabaseUrl, UrlError, objection_to_path};
use crate::status::Fault;

pub const MAX_TARGETS: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PipelineSpec {
    pub name: PipelineName,
    /// The capture agent.
    #[serde(default, deserialize_with = "optional_name")]
    pub runs_on: Option<String>,
    pub source: SourceSpec,
    #[serde(deserialize_with = "targets")]
    pub targets: Vec<TargetSpec>,
    /// By plugin, the version or the digest to run. One that is left out stays as it is, or else is the latest.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "pins")]
    pub plugins: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a target with a `url`")]
pub struct TargetSpec {
    #[serde(default = "default_target_name", deserialize_with = "name")]
    pub name: String,
    pub url: DatabaseUrl,
    #[serde(default)]
    pub existing_rows: ExistingRows,
    /// The apply agent; with none, the capture agent applies.
    #[serde(default, deserialize_with = "optional_name")]
    pub apply_on: Option<String>,
    #[serde(default, deserialize_with = "secret_name")]
    pub password_secret: Option<String>,
    /// By column pattern, what to do with a value that does not fit. With no rule, the pipeline stops.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unfit: BTreeMap<String, Unfit>,
    /// By column pattern, the type to give it in place of its own.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub types: BTreeMap<String, Retype>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ExistingRows {
    #[default]
    Refuse,
    Replace,
}

impl PipelineSpec {
    /// Every table of `source` to `target`. The same two databases give the same name, so a second run resumes.
    pub fn between(source: DatabaseUrl, target: DatabaseUrl) -> PipelineSpec {
        let digest = Sha256::digest(format!("{}\n{}", source.location(), target.location()));
        PipelineSpec {
            name: PipelineName(format!("run-{}", hex::encode(&digest[..6]))),
            runs_on: None,
            source: SourceSpec::at(source),
            targets: vec![TargetSpec::at(target)],
            plugins: BTreeMap::new(),
        }
    }

    pub fn capture_agent(&self) -> Result<&str, Fault> {
        self.runs_on.as_deref().ok_or_else(|| {
            Fault::bad_request("the pipeline does not say which agent captures its source")
                .with_advice("Add runs_on = \"AGENT\" above [source]; `sqlflow agents list` shows the agents.")
        })
    }
}

impl TargetSpec {
    pub fn at(url: DatabaseUrl) -> TargetSpec {
        let (name, existing_rows) = (default_target_name(), ExistingRows::Refuse);
        let (apply_on, password_secret, unfit, types) = Default::default();
        TargetSpec { name, url, existing_rows, apply_on, password_secret, unfit, types }
    }
}

pub fn check_secret_name(name: &str) -> Result<(), String> {
    check_name(name)
        .map_err(|error| format!("a secret is given as the plain name of a file in the secrets folder: {error}"))
}

fn default_target_name() -> String {
    "target".to_owned()
}

fn name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let name = String::deserialize(deserializer)?;
    check_name(&name).map(|()| name).map_err(D::Error::custom)
}

fn optional_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let name = Option::<String>::deserialize(deserializer)?;
    name.as_deref().map_or(Ok(()), check_name).map(|()| name).map_err(D::Error::custom)
}

fn secret_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let name = Option::<String>::deserialize(deserializer)?;
    name.as_deref().map_or(Ok(()), check_secret_name).map(|()| name).map_err(D::Error::custom)
}

fn pins<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, String>, D::Error> {
    let pins = BTreeMap::<String, String>::deserialize(deserializer)?;
    for (name, version) in &pins {
        crate::plugin::check_plugin_name(name).map_err(D::Error::custom)?;
        if check_name(version).is_err() && version.parse::<crate::plugin::Digest>().is_err() {
            return Err(D::Error::custom(format!(
                "give the plugin {name} a version, or a whole digest with `sha256:`"
            )));
        }
    }
    Ok(pins)
}

fn targets<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<TargetSpec>, D::Error> {
    let targets = Vec::<TargetSpec>::deserialize(deserializer)?;
    if !(1..=MAX_TARGETS).contains(&targets.len()) {
        return Err(D::Error::custom(format!(
            "a pipeline has 1 to {MAX_TARGETS} targets, and this has {}",
            targets.len()
        )));
    }
    for (index, one) in targets.iter().enumerate() {
        for other in &targets[..index] {
            if other.name == one.name {
                return Err(D::Error::custom(format!("two targets are named {}; give each its own `name`", one.name)));
            }
            if (other.url.location(), &other.apply_on) == (one.url.location(), &one.apply_on) {
                return Err(D::Error::custom(format!("targets {} and {} are the same database", other.name, one.name)));
            }
        }
    }
    Ok(targets)
}
