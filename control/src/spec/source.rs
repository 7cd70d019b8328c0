//! A pipeline's source.

use std::collections::BTreeMap;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::ToSchema;

use super::rules::new_names;
use super::{DatabaseUrl, Mask, Rate, Shaping, check_name, secret_name};

/// The preferred one and two standbys.
pub const MAX_BROKERS: usize = 3;
const MAX_BACKUP_FOLDERS: usize = 16;
const MAX_FOLDER_BYTES: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields, expecting = "a source with a `url`")]
pub struct SourceSpec {
    pub url: DatabaseUrl,
    pub capture: Option<CaptureMode>,
    /// Patterns; none means every table.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "patterns")]
    pub tables: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exclude_tables: Vec<String>,
    /// Patterns of columns that never leave the capture agent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drop_columns: Vec<String>,
    /// By column pattern, what leaves in place of its values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub mask: BTreeMap<String, Mask>,
    /// Patterns of new columns that may leave as they are, though their table has hidden ones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_columns: Vec<String>,
    /// A file in the secrets folder, with the key of hashed columns. Without it, the pipeline gets a random one.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "secret_name")]
    pub mask_secret: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "new_names")]
    pub rename_schemas: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "new_names")]
    pub rename_tables: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "new_names")]
    pub rename_columns: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "secret_name")]
    pub password_secret: Option<String>,
    /// A cap on how fast the load reads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load_rate: Option<Rate>,
    /// The preferred log broker, then its standbys. With none, the capture agent reads the files itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "brokers")]
    pub brokers: Vec<String>,
    /// Where their reader finds the log files, if not at the path that the server names.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "folder")]
    pub log_folder: Option<String>,
    /// Where to look for a file that the server has purged.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "folders")]
    pub log_backup_folders: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CaptureMode {
    Log,
    LogFiles,
    Trigger,
    None,
}

display_as_serialized!(CaptureMode);

impl SourceSpec {
    pub fn at(url: DatabaseUrl) -> SourceSpec {
        SourceSpec { url, ..SourceSpec::default() }
    }

    pub fn shaping(&self) -> Shaping {
        let SourceSpec { drop_columns, mask, rename_schemas, rename_tables, rename_columns, .. } = self.clone();
        Shaping { drop_columns, mask, rename_schemas, rename_tables, rename_columns }
    }

    pub fn copies_once(&self) -> bool {
        self.capture == Some(CaptureMode::None)
    }

    pub fn reads_log_files(&self) -> bool {
        self.capture == Some(CaptureMode::LogFiles)
    }
}

impl Serialize for SourceSpec {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        SourceSpec::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for SourceSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spec = SourceSpec::deserialize(deserializer)?;
        let given = [
            ("brokers", !spec.brokers.is_empty()),
            ("log_folder", spec.log_folder.is_some()),
            ("log_backup_folders", !spec.log_backup_folders.is_empty()),
        ];
        match given.into_iter().find(|(_, is_given)| *is_given && !spec.reads_log_files()) {
            Some((key, _)) => Err(D::Error::custom(format!("`{key}` needs capture = \"log-files\""))),
            None => Ok(spec),
        }
    }
}

/// Gives it without repeated or final slashes, so that folders can be compared as they are written.
pub fn plain_folder(path: &str) -> Result<String, &'static str> {
    let parts: Vec<_> = path.split('/').filter(|part| !["", "."].contains(part)).collect();
    if !path.starts_with('/') || parts.contains(&"..") || path.contains('\0') || path.len() > MAX_FOLDER_BYTES {
        return Err("give a log folder's whole path, from / and without `..` or `~`");
    }
    Ok(format!("/{}", parts.join("/")))
}

fn folder<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Option::<String>::deserialize(deserializer)?.map(|path| plain_folder(&path)).transpose().map_err(D::Error::custom)
}

fn folders<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let paths = Vec::<String>::deserialize(deserializer)?;
    if paths.len() > MAX_BACKUP_FOLDERS {
        return Err(D::Error::custom(format!("a source has at most {MAX_BACKUP_FOLDERS} log backup folders")));
    }
    paths.iter().map(|path| plain_folder(path).map_err(D::Error::custom)).collect()
}

fn brokers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let names = Vec::<String>::deserialize(deserializer)?;
    if names.len() > MAX_BROKERS {
        return Err(D::Error::custom("`brokers` has the preferred one and at most two standbys"));
    }
    for (place, name) in names.iter().enumerate() {
        check_name(name).map_err(D::Error::custom)?;
        if names[..place].contains(name) {
            return Err(D::Error::custom(format!("`brokers` names {name} twice")));
        }
    }
    Ok(names)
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
