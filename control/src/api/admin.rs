//! What operators send and get back. No reply holds a password.

use std::fmt;
use std::num::NonZeroU16;

use serde::{Deserialize, Serialize};

use crate::spec::{PipelineName, Rate};
use crate::status::{Fault, Metrics, PipelineState};

#[derive(Debug, Serialize, Deserialize)]
pub struct TokenRequest {
    pub valid_seconds: u64,
}

#[derive(Serialize, Deserialize)]
pub struct IssuedToken {
    pub token: String,
    pub expires_at_unix_seconds: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Approval {
    Pending,
    Approved,
    Revoked,
}

impl fmt::Display for Approval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct AgentInfo {
    pub name: String,
    pub approval: Approval,
    pub online: bool,
    /// As the agent gave it when it joined.
    pub host_name: String,
    pub fingerprint: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PairRequest {
    pub capture: String,
    pub apply: String,
    pub host: Option<String>,
    pub port: Option<NonZeroU16>,
    pub dial_port: Option<NonZeroU16>,
    /// Left out, the pairing keeps the cap that it has.
    pub bandwidth: Option<Bandwidth>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Bandwidth {
    Unlimited,
    Capped(Rate),
}

/// A way from a capture agent to an apply agent, proved by a dial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pairing {
    pub capture: String,
    pub apply: String,
    /// The operator's `--host`.
    pub host: Option<String>,
    pub port: u16,
    /// The host that answered.
    pub dial_host: String,
    pub dial_port: u16,
    /// Shared by the pairing's pipelines.
    pub bandwidth: Option<Rate>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PairingInfo {
    #[serde(flatten)]
    pub pairing: Pairing,
    pub state: PairingState,
    pub pipelines: Vec<PipelineName>,
}

/// A pairing that fails is not kept.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PairingState {
    Verified,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PipelineStatus {
    pub name: PipelineName,
    pub state: PipelineState,
    pub fault: Option<Fault>,
    pub runs_on: String,
    /// The URL without its password and parameters.
    pub source: String,
    /// The log broker in use.
    pub broker: Option<String>,
    pub link_outage: Option<String>,
    pub waiting: Option<String>,
    pub metrics: Metrics,
    pub targets: Vec<TargetStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TargetStatus {
    pub name: String,
    pub state: PipelineState,
    pub fault: Option<Fault>,
    pub apply_on: Option<String>,
    /// Without its password and parameters.
    pub url: String,
    pub metrics: Metrics,
}

/// A pipeline after a command, with the SQL that the command ran and what it left out.
#[derive(Debug, Serialize, Deserialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub status: PipelineStatus,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Until {
    Loaded,
    CaughtUp,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WaitRequest {
    pub until: Until,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DeleteRequest {
    /// Forget the pipeline even if what it made cannot be removed.
    pub force: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Deleted {
    pub name: PipelineName,
    /// The SQL that ran.
    pub notes: Vec<String>,
    /// Why something may be left behind.
    pub warnings: Vec<Fault>,
}
