//! Webhooks, metrics and health.

use utoipa_axum::routes;

use super::extract::{Json, Path};
use super::guard::{require_store, unavailable};
use super::{Reply, Routes, Shared};
use crate::api::admin::{AgentState, WebhookInfo, WebhookRequest};
use crate::prometheus::MetricsPage;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(read_metrics))
        .routes(routes!(list_webhooks))
        .routes(routes!(set_webhook, remove_webhook))
        .routes(routes!(test_webhook))
}

pub fn open_routes() -> Routes {
    Routes::new().routes(routes!(check_health)).routes(routes!(read_openapi))
}

/// List the webhooks
#[utoipa::path(get, path = "/v1/webhooks", responses((status = OK, body = Vec<WebhookInfo>)))]
async fn list_webhooks(plane: Shared) -> Reply<Vec<WebhookInfo>> {
    Ok(Json(plane.webhooks()))
}

/// Add or change a webhook, which is sent a `Notice` when trouble begins and ends
#[utoipa::path(put, path = "/v1/webhooks/{name}", responses((status = OK, body = WebhookInfo)))]
async fn set_webhook(
    plane: Shared,
    Path(name): Path<String>,
    Json(request): Json<WebhookRequest>,
) -> Reply<WebhookInfo> {
    plane.set_webhook(&name, request).await.map(Json)
}

/// Remove a webhook
#[utoipa::path(delete, path = "/v1/webhooks/{name}", responses((status = OK)))]
async fn remove_webhook(plane: Shared, Path(name): Path<String>) -> Reply<()> {
    plane.remove_webhook(&name).await.map(Json)
}

/// Send a webhook a test notice
#[utoipa::path(post, path = "/v1/webhooks/{name}/test", responses((status = OK)))]
async fn test_webhook(plane: Shared, Path(name): Path<String>) -> Reply<()> {
    plane.test_webhook(&name).await.map(Json)
}

/// Answer 200 while this control plane can use its store
#[utoipa::path(get, path = "/healthz", security(()), responses((status = OK, body = String)))]
async fn check_health(plane: Shared) -> Reply<String> {
    require_store(&plane)?;
    plane.store.ping().await.map(|()| Json("ok".to_owned())).map_err(unavailable)
}

/// This document
#[utoipa::path(get, path = "/v1/openapi.json", security(()), responses((status = OK, body = Object)))]
async fn read_openapi() -> Reply<utoipa::openapi::OpenApi> {
    Ok(Json(super::openapi()))
}

/// Prometheus metrics of all agents and pipelines
#[utoipa::path(get, path = "/metrics", responses((status = OK, body = String, content_type = "application/openmetrics-text")))]
async fn read_metrics(plane: Shared) -> MetricsPage {
    let mut page = MetricsPage::new("control");
    for agent in plane.describe_agents() {
        let approval = agent.approval.to_string();
        let labels = [("agent", agent.name.as_str()), ("approval", &approval)];
        page.gauge("agent_online", "1 while it reports", &labels, (agent.state == AgentState::Online).into());
    }
    for pipeline in plane.statuses() {
        pipeline.targets.iter().for_each(|target| page.target(pipeline.name.as_str(), &target.name, &target.progress));
    }
    page
}
