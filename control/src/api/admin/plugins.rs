//! The plugin store, and the versions that pipelines run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::plugin::{Digest, Manifest, Release, Setting, Signature};
use crate::spec::PipelineName;
use crate::time::Timestamp;

/// What a new pipeline can use: one that is built in, approved in the store, or given to an agent as a file.
#[derive(Serialize, ToSchema)]
pub struct ConnectorInfo {
    #[serde(flatten)]
    pub manifest: Manifest,
    /// From its schema.
    pub settings: Vec<Setting>,
    /// By approved agent, why that one cannot run it.
    pub obstacles: BTreeMap<String, String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PluginInfo {
    #[serde(flatten)]
    pub release: Release,
    pub is_approved: bool,
    pub published_at: Timestamp,
    pub used_by: Vec<PipelineName>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Publication {
    /// As `sqlflow plugin inspect --json` gives it. Agents refuse a component that describes itself otherwise.
    pub manifest: Manifest,
    pub signature: Signature,
    /// In Base64.
    pub component: String,
}

/// The version of a plugin that a pipeline runs.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PinStatus {
    pub name: String,
    pub version: String,
    pub digest: Digest,
    /// What a rollback would bring back.
    pub previous_version: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UpgradeRequest {
    /// Or a digest. Left out, the one that was published last.
    pub version: Option<String>,
}
