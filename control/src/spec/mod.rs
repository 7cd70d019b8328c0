//! What a pipeline is asked to do: the pipeline file, and the same in JSON.

mod file;
mod name;
mod size;
#[cfg(test)]
mod tests;
mod url;

use std::fmt;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest, Sha256};

pub use self::file::SpecError;
pub(crate) use self::file::without_values;
pub use self::name::{NameError, PipelineName, check_name};
pub use self::size::{Rate, SizeError, parse_size};
pub use self::url::{DatabaseUrl, UrlError};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PipelineSpec {
    pub name: PipelineName,
    /// The capture agent.
    #[serde(default, deserialize_with = "optional_name")]
    pub runs_on: Option<String>,
    pub source: SourceSpec,
    #[serde(rename = "targets", serialize_with = "as_list", deserialize_with = "only_target")]
    pub target: TargetSpec,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [source] section with a `url`")]
pub struct SourceSpec {
    pub url: DatabaseUrl,
    pub capture: Option<CaptureMode>,
    /// Patterns; none means every table.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "patterns")]
    pub tables: Vec<String>,
    #[serde(default, deserialize_with = "secret_name")]
    pub password_secret: Option<String>,
    /// A cap on how fast the load reads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load_rate: Option<Rate>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[target]] section with a `url`")]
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CaptureMode {
    Log,
    LogFiles,
    Trigger,
    None,
}

impl fmt::Display for CaptureMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ExistingRows {
    #[default]
    Refuse,
    Replace,
}

impl PipelineSpec {
    /// Every table of `source` to `target`. The same two databases give the same name, so a second run resumes.
    pub fn between(source: DatabaseUrl, target: DatabaseUrl) -> PipelineSpec {
        let digest = Sha256::digest(format!("{}\n{}", location(&source), location(&target)));
        PipelineSpec {
            name: PipelineName(format!("run-{}", hex::encode(&digest[..6]))),
            runs_on: None,
            source: SourceSpec {
                url: source,
                capture: None,
                tables: Vec::new(),
                password_secret: None,
                load_rate: None,
            },
            target: TargetSpec {
                name: default_target_name(),
                url: target,
                existing_rows: ExistingRows::Refuse,
                apply_on: None,
                password_secret: None,
            },
        }
    }
}

/// Which database a URL names, whoever logs in to it.
fn location(url: &DatabaseUrl) -> String {
    let mut location = format!("{}:{}{}", url.host().unwrap_or_default(), url.port().unwrap_or_default(), url.path());
    for (name, value) in url.parameters() {
        if ["host", "port", "dbname"].contains(&name.as_str()) {
            location += &format!("&{name}={value}");
        }
    }
    location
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
    optional_name(deserializer).map_err(|_| {
        D::Error::custom(format!("`password_secret` is the plain name of a file in the secrets folder: {NameError}"))
    })
}

fn patterns<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let patterns = Vec::<String>::deserialize(deserializer)?;
    if patterns.is_empty() || patterns.iter().any(String::is_empty) {
        return Err(D::Error::custom(
            "`tables` or a pattern in it is empty; name tables, or leave the key out for all",
        ));
    }
    Ok(patterns)
}

fn only_target<'de, D: Deserializer<'de>>(deserializer: D) -> Result<TargetSpec, D::Error> {
    match <[TargetSpec; 1]>::try_from(Vec::deserialize(deserializer)?) {
        Ok([target]) => Ok(target),
        Err(targets) => Err(D::Error::custom(format!(
            "a pipeline has exactly one [[target]], and this has {}; make one pipeline for each target",
            targets.len()
        ))),
    }
}

fn as_list<T: Serialize, S: Serializer>(item: &T, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq([item])
}
