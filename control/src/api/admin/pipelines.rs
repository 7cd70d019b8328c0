//! A pipeline's status, and the commands that act on it.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::api::agent::Goal;
use crate::spec::PipelineName;
use crate::status::{Fault, Progress, Verification};
use crate::time::Timestamp;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PipelineStatus {
    pub name: PipelineName,
    /// The state of its worst target, with the figures of all.
    #[serde(flatten)]
    pub progress: Progress,
    pub runs_on: String,
    /// That agent, or after a takeover its standby.
    pub captured_by: String,
    pub standby: Option<StandbyStatus>,
    /// The URL without its password and parameters.
    pub source: String,
    /// Whether its capture mode is `log-files`, the one that can have brokers.
    #[serde(default)]
    #[schema(required)]
    pub reads_log_files: bool,
    /// The log broker in use.
    pub broker: Option<String>,
    /// The preferred broker, then its standbys.
    #[serde(default)]
    #[schema(required)]
    pub brokers: Vec<String>,
    /// Those from the control plane's store.
    #[serde(default)]
    #[schema(required)]
    pub plugins: Vec<super::PinStatus>,
    /// Why the last change of a plugin's version was undone, if it was.
    pub rolled_back: Option<Fault>,
    pub targets: Vec<TargetStatus>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct StandbyStatus {
    /// The one that would take over now.
    pub agent: String,
    /// Why it could not.
    pub obstacle: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TargetStatus {
    pub name: String,
    #[serde(flatten)]
    pub progress: Progress,
    pub apply_on: Option<String>,
    /// Without its password and parameters.
    pub url: String,
}

/// A pipeline's figures at one moment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Sample {
    pub at: Timestamp,
    pub rows_per_second: f32,
    pub lag_seconds: Option<f32>,
}

#[derive(Debug, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SamplesRequest {
    /// Only those that are later.
    pub after: Option<Timestamp>,
}

#[derive(Debug, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TablesRequest {
    /// Only those with this in `schema.name`, in any case.
    #[serde(default)]
    pub search: String,
}

/// A pipeline after a command, with the SQL that the command ran and what it left out.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Outcome {
    #[serde(flatten)]
    pub status: PipelineStatus,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Until {
    Loaded,
    CaughtUp,
}

impl From<Until> for Goal {
    fn from(until: Until) -> Goal {
        match until {
            Until::Loaded => Goal::Loaded,
            Until::CaughtUp => Goal::CaughtUp,
        }
    }
}

#[derive(Debug, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WaitRequest {
    #[param(inline)]
    pub until: Until,
    /// Left out, all of them.
    pub target: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct CutoverRequest {
    /// Left out, all of them.
    pub target: Option<String>,
    /// Go ahead though the source is written to, rows are set aside, or the last verify found differences.
    #[serde(default)]
    pub force: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct VerifyRequest {
    /// Left out, all of them.
    pub target: Option<String>,
    /// Patterns. Left out, all tables.
    pub tables: Vec<String>,
    /// Mend the rows that differ.
    pub repair: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Verified {
    pub is_equal: bool,
    pub targets: Vec<Verification>,
}

impl From<Vec<Verification>> for Verified {
    fn from(targets: Vec<Verification>) -> Verified {
        Verified { is_equal: targets.iter().all(Verification::is_equal), targets }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReloadRequest {
    /// Left out, all of them.
    pub target: Option<String>,
    /// Patterns.
    pub tables: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SkipRequest {
    /// Left out, each that has refused a row.
    pub target: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DeleteRequest {
    /// Forget it even if what it made cannot be removed.
    #[serde(default)]
    pub force: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Deleted {
    pub name: PipelineName,
    /// The SQL that ran.
    pub notes: Vec<String>,
    /// Why something may be left behind.
    pub warnings: Vec<Fault>,
}
