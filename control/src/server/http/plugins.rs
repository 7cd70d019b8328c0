//! The plugin store, and the versions that pipelines run.

use axum::Extension;
use utoipa_axum::router::UtoipaMethodRouterExt;
use utoipa_axum::routes;

use super::extract::{BodyLimit, Json, Path};
use super::{Reply, Routes, Shared};
use crate::api::admin::{ConnectorInfo, Outcome, PluginInfo, Publication, UpgradeRequest};
use crate::plugin::MAX_COMPONENT_BYTES;
use crate::spec::PipelineName;
use crate::status::Fault;

/// With room for the manifest.
const MAX_PUBLICATION_BYTES: usize = MAX_COMPONENT_BYTES as usize / 3 * 4 + (1 << 20);

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_connectors))
        .routes(routes!(list_plugins))
        .routes(routes!(publish_plugin, remove_plugin).layer(Extension(BodyLimit(MAX_PUBLICATION_BYTES))))
        .routes(routes!(approve_plugin))
        .routes(routes!(upgrade_plugin))
        .routes(routes!(roll_back_plugin))
}

/// List the connectors that a new pipeline can use, with their settings
#[utoipa::path(get, path = "/v1/connectors", responses((status = OK, body = Vec<ConnectorInfo>)))]
async fn list_connectors(plane: Shared) -> Reply<Vec<ConnectorInfo>> {
    Ok(Json(plane.store.state().connectors()))
}

/// List every version of every plugin
#[utoipa::path(get, path = "/v1/plugins", responses((status = OK, body = Vec<PluginInfo>)))]
async fn list_plugins(plane: Shared) -> Reply<Vec<PluginInfo>> {
    Ok(Json(plane.plugins()))
}

/// Store a signed component
///
/// No agent gets it before it is approved.
#[utoipa::path(put, path = "/v1/plugins/{name}/{version}", responses((status = OK, body = PluginInfo)))]
async fn publish_plugin(
    plane: Shared,
    Path((name, version)): Path<(String, String)>,
    Json(publication): Json<Publication>,
) -> Reply<PluginInfo> {
    if (&name, &version) != (&publication.manifest.name, &publication.manifest.version) {
        return Err(Fault::bad_request("the path and the manifest differ in the name or the version"));
    }
    plane.publish(publication).await.map(Json)
}

/// Remove a version that no pipeline runs
#[utoipa::path(delete, path = "/v1/plugins/{name}/{version}", responses((status = OK)))]
async fn remove_plugin(plane: Shared, Path((name, version)): Path<(String, String)>) -> Reply<()> {
    plane.remove_plugin(&name, &version).await.map(Json)
}

/// Let pipelines use a version, with the capabilities that it asks for
#[utoipa::path(post, path = "/v1/plugins/{name}/{version}/approve", responses((status = OK, body = PluginInfo)))]
async fn approve_plugin(plane: Shared, Path((name, version)): Path<(String, String)>) -> Reply<PluginInfo> {
    plane.approve_plugin(&name, &version).await.map(Json)
}

/// Have a pipeline run another version
///
/// One that fails to start is rolled back.
#[utoipa::path(put, path = "/v1/pipelines/{name}/plugins/{plugin}", responses((status = OK, body = Outcome)))]
async fn upgrade_plugin(
    plane: Shared,
    Path((name, plugin)): Path<(PipelineName, String)>,
    Json(request): Json<UpgradeRequest>,
) -> Reply<Outcome> {
    plane.upgrade(&name, &plugin, request.version).await.map(Json)
}

/// Have a pipeline run the version that it ran before
#[utoipa::path(post, path = "/v1/pipelines/{name}/plugins/{plugin}/rollback", responses((status = OK, body = Outcome)))]
async fn roll_back_plugin(plane: Shared, Path((name, plugin)): Path<(PipelineName, String)>) -> Reply<Outcome> {
    plane.roll_back(&name, &plugin).await.map(Json)
}
