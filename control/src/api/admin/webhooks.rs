//! Webhooks and their notices.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::time::Timestamp;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct WebhookRequest {
    pub url: String,
    /// Left out, lag is not reported.
    pub lag_seconds: Option<u64>,
    /// Left out, retained log is not reported.
    pub retained_log_bytes: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct WebhookInfo {
    pub name: String,
    /// The rest of the URL is often a secret.
    pub origin: String,
    pub lag_seconds: Option<u64>,
    pub retained_log_bytes: Option<u64>,
    /// Why a notice is still waiting to be delivered.
    pub trouble: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum AlertKind {
    Failure,
    Lag,
    RetainedLog,
    Test,
}

display_as_serialized!(AlertKind);

/// What a webhook is sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Notice {
    pub kind: AlertKind,
    pub pipeline: Option<String>,
    /// False when the trouble begins, and true when it is over.
    pub is_resolved: bool,
    pub at: Timestamp,
    /// The fault's, for a failure.
    pub code: Option<String>,
    pub text: String,
}
