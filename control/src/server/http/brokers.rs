//! Log brokers. They are approved and revoked as agents are.

use axum::http::{HeaderMap, header};
use utoipa_axum::routes;

use super::extract::{Json, Path};
use super::{Reply, Routes, Shared};
use crate::api::admin::{BrokerList, Outcome};
use crate::spec::{PipelineName, SourceSpec};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_pipelines_brokers))
        .routes(routes!(list_sources_brokers))
        .routes(routes!(link_broker, unlink_broker))
}

/// List the brokers, with whether each can serve this pipeline
#[utoipa::path(get, path = "/v1/pipelines/{name}/brokers", responses((status = OK, body = BrokerList)))]
async fn list_pipelines_brokers(
    plane: Shared,
    Path((name,)): Path<(PipelineName,)>,
    headers: HeaderMap,
) -> Reply<BrokerList> {
    plane.brokers_of(&name, &own_address(&headers)).map(Json)
}

/// List the brokers, with whether each could serve a source that this agent captures
#[utoipa::path(post, path = "/v1/agents/{name}/list-brokers", responses((status = OK, body = BrokerList)))]
async fn list_sources_brokers(
    plane: Shared,
    Path(name): Path<String>,
    headers: HeaderMap,
    Json(source): Json<SourceSpec>,
) -> Reply<BrokerList> {
    plane.brokers_for(&name, source, &own_address(&headers)).await.map(Json)
}

/// Add a standby broker
///
/// The broker in use stays in use.
#[utoipa::path(put, path = "/v1/pipelines/{name}/brokers/{broker}", responses((status = OK, body = Outcome)))]
async fn link_broker(plane: Shared, Path((name, broker)): Path<(PipelineName, String)>) -> Reply<Outcome> {
    plane.link_broker(&name, &broker).await.map(Json)
}

/// Take a broker off this pipeline's list
///
/// If it was in use, another is chosen at once.
#[utoipa::path(delete, path = "/v1/pipelines/{name}/brokers/{broker}", responses((status = OK, body = Outcome)))]
async fn unlink_broker(plane: Shared, Path((name, broker)): Path<(PipelineName, String)>) -> Reply<Outcome> {
    plane.unlink_broker(&name, &broker).await.map(Json)
}

fn own_address(headers: &HeaderMap) -> String {
    format!("https://{}", headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or("HOST:PORT"))
}
