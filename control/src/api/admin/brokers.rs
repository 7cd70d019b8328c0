//! Log brokers, and whether they can serve a source.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{AgentState, FirewallRule};

/// Every log broker, as one source would find it.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct BrokerList {
    /// The source's log folder, and then its log backup folders.
    pub folders: Vec<String>,
    /// Starts a new broker that allows them.
    pub install_command: String,
    pub brokers: Vec<BrokerInfo>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct BrokerInfo {
    pub name: String,
    pub state: AgentState,
    /// It is approved and allows every folder. Whether the agent reaches it, and it the files, shows on first use.
    pub is_eligible: bool,
    pub reason: String,
    /// None if the source does not list it.
    pub role: Option<BrokerRole>,
    pub is_in_use: bool,
    /// Starts this broker with the source's folders beside those that it allows now.
    pub install_command: String,
    pub firewall: FirewallRule,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum BrokerRole {
    Preferred,
    Standby,
}

display_as_serialized!(BrokerRole);
