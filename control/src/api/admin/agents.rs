//! Agents, their join tokens and their standbys.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::api::agent::Facts;
use crate::status::Fault;
use crate::time::Timestamp;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct JoinTokenRequest {
    pub valid_seconds: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct IssuedToken {
    /// It is shown only this once.
    pub token: String,
    pub expires_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Approval {
    Pending,
    Approved,
    Revoked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum AgentState {
    Online,
    /// It has been silent for 10 seconds.
    Stale,
    /// It has stopped, or been silent for 30 seconds.
    Offline,
}

display_as_serialized!(Approval, AgentState);

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AgentInfo {
    pub name: String,
    pub approval: Approval,
    pub state: AgentState,
    /// None if it has not reported since the control plane started.
    pub silent_seconds: Option<u64>,
    #[serde(flatten)]
    pub facts: Facts,
    /// What no pipeline has reserved.
    pub memory_free_bytes: Option<u64>,
    pub certificate_expires_at: Timestamp,
    pub standby_for: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StandbyRequest {
    pub primary: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct StandbyLink {
    pub standby: String,
    pub primary: String,
    /// What would keep a takeover from working. The link stands, and linking again tries these again.
    pub problems: Vec<Fault>,
}
