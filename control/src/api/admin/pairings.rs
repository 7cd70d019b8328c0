//! Pairings of a capture agent with an apply agent.

use std::num::NonZeroU16;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::api::agent::{Dial, RelayKey};
use crate::spec::{PipelineName, Rate};
use crate::status::Fault;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct PairRequest {
    /// The relay host, which is dialed first.
    pub host: Option<String>,
    /// What the apply agent listens on. Left out, its present port or else the control plane's `Relay:ListenPort`.
    #[schema(value_type = Option<u16>)]
    pub port: Option<NonZeroU16>,
    /// What is dialed, where that is forwarded to `port`.
    #[schema(value_type = Option<u16>)]
    pub dial_port: Option<NonZeroU16>,
    /// Left out, the pairing keeps the cap that it has.
    pub bandwidth: Option<Bandwidth>,
    /// Only pins the keys, so that the firewall can be opened before a dial.
    pub skip_verify: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Bandwidth {
    Unlimited,
    Capped(Rate),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PairingState {
    NotPaired,
    AwaitingIdentity,
    Ready,
    Verifying,
    Verified,
    Failed,
}

display_as_serialized!(PairingState);

/// A way from a capture agent to an apply agent. Before they are paired, it is the one that would be tried.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PairingInfo {
    pub capture: String,
    pub apply: String,
    pub state: PairingState,
    /// Its code is the step that failed.
    pub failure: Option<Fault>,
    pub host: Option<String>,
    pub port: u16,
    pub dial_port: u16,
    /// The candidate that answered.
    pub endpoint: Option<String>,
    /// In order of preference.
    pub candidates: Vec<String>,
    /// How each fared in the last verification.
    pub dials: Vec<Dial>,
    pub firewall: FirewallRule,
    pub pins: Option<Pins>,
    /// Shared by the pairing's pipelines.
    pub bandwidth: Option<Rate>,
    pub pipelines: Vec<PipelineName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Pins {
    pub capture: RelayKey,
    pub apply: RelayKey,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct FirewallRule {
    /// TCP.
    pub port: u16,
    pub on_agent: String,
    pub on_host: String,
    pub from_agent: String,
    pub from_addresses: Vec<String>,
    pub text: String,
}
