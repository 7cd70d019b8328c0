//! Users, sessions, API tokens and the audit log.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::time::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Admin,
    ReadOnly,
}

display_as_serialized!(Role);

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Login {
    pub user: String,
    pub password: String,
}

/// A new user needs both. For a present one, what is left out stays.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UserRequest {
    pub role: Option<Role>,
    pub password: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PasswordChange {
    pub old_password: String,
    pub new_password: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct UserInfo {
    pub name: String,
    pub role: Role,
}

/// Who a token stands for.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Caller {
    /// Of the user, or else of the API token.
    pub name: String,
    pub is_user: bool,
    pub role: Role,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ApiTokenRequest {
    pub role: Role,
    /// Left out, it lasts until it is revoked.
    pub valid_seconds: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ApiTokenInfo {
    pub name: String,
    pub role: Role,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    pub at: Timestamp,
    /// As in `user ada`, `token deploy` or `agent near-source`.
    pub actor: String,
    pub address: String,
    /// The method and the path. No body is recorded.
    pub action: String,
    /// `ok` or a fault's code. None while the request runs, or if it was cut off.
    pub outcome: Option<String>,
}

/// The latest entries of a history, oldest first.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Page {
    /// 100 by default, and at most 10,000.
    pub limit: Option<u32>,
    pub before: Option<Timestamp>,
}
