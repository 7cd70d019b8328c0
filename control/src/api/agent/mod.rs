//! What agents and the control plane say to each other. An agent long-polls for [`Orders`] and posts [`Report`]s.

mod orders;
mod report;
mod requests;

use std::net::Ipv4Addr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sqlflow_relay::identity::{BadFingerprint, Fingerprint};
use utoipa::ToSchema;

pub use self::orders::*;
pub use self::report::*;
pub use self::requests::*;
use crate::plugin::{Digest, Manifest, PublicKey};
use crate::sealing::SealingKey;

/// Rises when an older control plane would misread what an agent sends. A control plane serves agents of earlier ones.
pub const PROTOCOL: u32 = 1;
pub const PROTOCOL_HEADER: &str = "sqlflow-protocol";
/// How long a poll is held when the orders do not change.
pub const POLL_TIME: Duration = Duration::from_secs(25);
pub const DEFAULT_BROKER_PORT: u16 = 7421;
/// The code with which a revoked agent is turned away.
pub const REVOKED: &str = "agent-revoked";
/// The code with which an agent is told to renew its certificate before anything else.
pub const CERTIFICATE_EXPIRED: &str = "certificate-expired";

/// Sent with a join token as the bearer. It may be repeated until its certificate has been used.
#[derive(Debug, Serialize, Deserialize)]
pub struct Join {
    pub name: String,
    pub certificate_request: String,
    pub sealing_key: SealingKey,
    pub facts: Facts,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Facts {
    pub version: String,
    pub host_names: Vec<String>,
    #[schema(value_type = Vec<String>)]
    pub addresses: Vec<Ipv4Addr>,
    /// Those that it has without the control plane.
    pub plugins: Vec<Plugin>,
    /// Whose plugins it takes from the control plane.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trusted_keys: Vec<PublicKey>,
    pub memory_limit_bytes: u64,
    pub load_workers: u32,
    /// It is made when the agent is first paired.
    pub relay_key: Option<RelayKey>,
    /// None for an agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub broker: Option<BrokerFacts>,
}

impl Facts {
    /// Its names and then its addresses, without those that would lead `dialer` to itself.
    pub fn hosts_for(&self, dialer: &Facts) -> impl Iterator<Item = String> {
        let is_one_machine = self.host_names == dialer.host_names && self.addresses == dialer.addresses;
        let has_only_loopback = self.addresses.iter().all(|address| address.is_loopback());
        let addresses =
            self.addresses.iter().filter(move |it| !it.is_loopback() || is_one_machine || has_only_loopback);
        self.host_names.iter().cloned().chain(addresses.map(ToString::to_string))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct BrokerFacts {
    /// The address that it has bound.
    pub listen: String,
    pub port: u16,
    pub state_dir: String,
    /// Those that it allows.
    pub folders: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Plugin {
    pub name: String,
    pub version: String,
    pub schemes: Vec<String>,
    /// Of one from a file, which the control plane knows from nowhere else.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manifest: Option<Manifest>,
}

/// Asks for a piece of a component, which comes in Base64.
#[derive(Debug, Serialize, Deserialize)]
pub struct PieceRequest {
    pub digest: Digest,
    /// From 0.
    pub place: u32,
}

/// The SHA-256 of a public key.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String", into = "String")]
#[schema(value_type = String)]
pub struct RelayKey(pub Fingerprint);

impl TryFrom<String> for RelayKey {
    type Error = BadFingerprint;

    fn try_from(text: String) -> Result<RelayKey, BadFingerprint> {
        text.parse().map(RelayKey)
    }
}

impl From<RelayKey> for String {
    fn from(key: RelayKey) -> String {
        key.0.to_string()
    }
}
