//! Agents and their standbys.

use utoipa_axum::routes;

use super::extract::{Json, Path};
use super::{Reply, Routes, Shared};
use crate::api::admin::*;
use crate::spec::{PipelineName, SourceSpec};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(issue_join_token))
        .routes(routes!(list_agents))
        .routes(routes!(show_agent, forget_agent))
        .routes(routes!(approve_agent))
        .routes(routes!(revoke_agent))
        .routes(routes!(link_standby, unlink_standby))
        .routes(routes!(hand_back))
        .routes(routes!(test_connection))
        .routes(routes!(list_tables))
}

/// Make a token with which one agent can join
#[utoipa::path(post, path = "/v1/join-tokens", responses((status = OK, body = IssuedToken)))]
async fn issue_join_token(plane: Shared, Json(request): Json<JoinTokenRequest>) -> Reply<IssuedToken> {
    plane.issue_join_token(request.valid_seconds).await.map(Json)
}

/// List the agents
#[utoipa::path(get, path = "/v1/agents", responses((status = OK, body = Vec<AgentInfo>)))]
async fn list_agents(plane: Shared) -> Reply<Vec<AgentInfo>> {
    Ok(Json(plane.describe_agents()))
}

/// Show an agent
#[utoipa::path(get, path = "/v1/agents/{name}", responses((status = OK, body = AgentInfo)))]
async fn show_agent(plane: Shared, Path(name): Path<String>) -> Reply<AgentInfo> {
    plane.describe_agent(&name).map(Json)
}

/// Forget a pending or revoked agent, which frees its name
#[utoipa::path(delete, path = "/v1/agents/{name}", responses((status = OK)))]
async fn forget_agent(plane: Shared, Path(name): Path<String>) -> Reply<()> {
    plane.forget_agent(&name).await.map(Json)
}

/// Let an agent have work and secrets
#[utoipa::path(post, path = "/v1/agents/{name}/approve", responses((status = OK, body = AgentInfo)))]
async fn approve_agent(plane: Shared, Path(name): Path<String>) -> Reply<AgentInfo> {
    plane.approve(&name).await.map(Json)
}

/// Shut an agent out, and cut its connections
#[utoipa::path(post, path = "/v1/agents/{name}/revoke", responses((status = OK, body = AgentInfo)))]
async fn revoke_agent(plane: Shared, Path(name): Path<String>) -> Reply<AgentInfo> {
    plane.revoke(&name).await.map(Json)
}

/// Make an agent another's standby
#[utoipa::path(put, path = "/v1/agents/{name}/standby", responses((status = OK, body = StandbyLink)))]
async fn link_standby(
    plane: Shared,
    Path(name): Path<String>,
    Json(request): Json<StandbyRequest>,
) -> Reply<StandbyLink> {
    plane.link_standby(&name, &request.primary).await.map(Json)
}

/// End a standby link
///
/// The pipelines that it has taken over become its own.
#[utoipa::path(delete, path = "/v1/agents/{name}/standby", responses((status = OK, body = AgentInfo)))]
async fn unlink_standby(plane: Shared, Path(name): Path<String>) -> Reply<AgentInfo> {
    plane.unlink_standby(&name).await.map(Json)
}

/// Return what a standby has taken over to its primary
#[utoipa::path(post, path = "/v1/agents/{name}/standby/hand-back", responses((status = OK, body = Vec<PipelineName>)))]
async fn hand_back(plane: Shared, Path(name): Path<String>) -> Reply<Vec<PipelineName>> {
    plane.hand_back(&name).await.map(Json)
}

/// Connect to a database from this agent
#[utoipa::path(post, path = "/v1/agents/{name}/test-connection", responses((status = OK, body = Connected)))]
async fn test_connection(
    plane: Shared,
    Path(name): Path<String>,
    Json(request): Json<ConnectionRequest>,
) -> Reply<Connected> {
    plane.test_connection(&name, request).await.map(Json)
}

/// List a source's tables from this agent
#[utoipa::path(post, path = "/v1/agents/{name}/list-tables", responses((status = OK, body = Vec<TableInfo>)))]
async fn list_tables(plane: Shared, Path(name): Path<String>, Json(source): Json<SourceSpec>) -> Reply<Vec<TableInfo>> {
    plane.list_tables(&name, source).await.map(Json)
}
