//! Logging in, users, API tokens and the audit log.

use axum::Extension;
use axum::http::HeaderMap;
use utoipa_axum::routes;

use super::extract::{Json, Path, Query, bearer};
use super::guard::{Audit, require_current};
use super::{Peer, Reply, Routes, Shared};
use crate::api::admin::*;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(show_caller, log_out))
        .routes(routes!(change_password))
        .routes(routes!(list_users))
        .routes(routes!(set_user, remove_user))
        .routes(routes!(list_api_tokens))
        .routes(routes!(create_api_token, revoke_api_token))
        .routes(routes!(read_audit_log))
}

pub fn open_routes() -> Routes {
    Routes::new().routes(routes!(log_in))
}

/// Open a session of 12 hours
#[utoipa::path(post, path = "/v1/login", security(()), responses((status = OK, body = IssuedToken)))]
async fn log_in(plane: Shared, peer: Extension<Peer>, Json(login): Json<Login>) -> Reply<IssuedToken> {
    require_current(&plane).await?;
    // An unknown name may be a password that was typed in the wrong place.
    let is_known = plane.store.state().users.get(&login.user).is_some();
    let actor = if is_known { format!("user {}", login.user) } else { "an unknown user".to_owned() };
    let (audit, session) =
        (Audit::begin(&peer, actor, "POST /v1/login".to_owned()), plane.log_in(peer.address, login).await);
    // Those that are turned away unheard could fill the log.
    if !session.as_ref().is_err_and(|fault| fault.code == "too-many-logins") {
        audit.finish(&plane, session.as_ref().err()).await;
    }
    session.map(Json)
}

/// Say who this token stands for
#[utoipa::path(get, path = "/v1/session", responses((status = OK, body = Caller)))]
async fn show_caller(caller: Extension<Caller>) -> Reply<Caller> {
    Ok(Json(caller.0))
}

/// End this session
#[utoipa::path(delete, path = "/v1/session", responses((status = OK)))]
async fn log_out(plane: Shared, caller: Extension<Caller>, headers: HeaderMap) -> Reply<()> {
    plane.log_out(&caller, &bearer(&headers)).await.map(Json)
}

/// Change one's own password, which ends one's sessions
#[utoipa::path(post, path = "/v1/session/password", responses((status = OK)))]
async fn change_password(
    plane: Shared,
    peer: Extension<Peer>,
    caller: Extension<Caller>,
    Json(change): Json<PasswordChange>,
) -> Reply<()> {
    plane.change_password(peer.address, &caller, change).await.map(Json)
}

/// List the users
#[utoipa::path(get, path = "/v1/users", responses((status = OK, body = Vec<UserInfo>)))]
async fn list_users(plane: Shared) -> Reply<Vec<UserInfo>> {
    Ok(Json(plane.users()))
}

/// Add a user, or change a role or a password
#[utoipa::path(put, path = "/v1/users/{name}", responses((status = OK, body = UserInfo)))]
async fn set_user(plane: Shared, Path(name): Path<String>, Json(request): Json<UserRequest>) -> Reply<UserInfo> {
    plane.set_user(&name, request).await.map(Json)
}

/// Remove a user
#[utoipa::path(delete, path = "/v1/users/{name}", responses((status = OK)))]
async fn remove_user(plane: Shared, Path(name): Path<String>) -> Reply<()> {
    plane.remove_user(&name).await.map(Json)
}

/// List the API tokens
#[utoipa::path(get, path = "/v1/api-tokens", responses((status = OK, body = Vec<ApiTokenInfo>)))]
async fn list_api_tokens(plane: Shared) -> Reply<Vec<ApiTokenInfo>> {
    Ok(Json(plane.api_tokens()))
}

/// Make an API token
#[utoipa::path(put, path = "/v1/api-tokens/{name}", responses((status = OK, body = IssuedToken)))]
async fn create_api_token(
    plane: Shared,
    Path(name): Path<String>,
    Json(request): Json<ApiTokenRequest>,
) -> Reply<IssuedToken> {
    plane.create_api_token(&name, request).await.map(Json)
}

/// Revoke an API token
#[utoipa::path(delete, path = "/v1/api-tokens/{name}", responses((status = OK)))]
async fn revoke_api_token(plane: Shared, Path(name): Path<String>) -> Reply<()> {
    plane.revoke_api_token(&name).await.map(Json)
}

/// Read the audit log
#[utoipa::path(get, path = "/v1/audit", params(Page), responses((status = OK, body = Vec<AuditEntry>)))]
async fn read_audit_log(plane: Shared, Query(page): Query<Page>) -> Reply<Vec<AuditEntry>> {
    plane.store.audit_log(page).await.map(Json)
}
