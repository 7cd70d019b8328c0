//! Metrics and a health check, over plain HTTP.

use anyhow::Context;
use axum::routing::get;
use axum::{Json, Router};
use sqlflow_control::prometheus::MetricsPage;
use tokio::net::TcpListener;

pub async fn bind(listen: Option<&str>) -> anyhow::Result<Option<TcpListener>> {
    let Some(listen) = listen else { return Ok(None) };
    TcpListener::bind(listen).await.map(Some).with_context(|| format!("--metrics-listen {listen}"))
}

/// With no listener it never returns.
pub async fn serve(
    listener: Option<TcpListener>,
    metrics: impl Fn() -> MetricsPage + Clone + Send + Sync + 'static,
) -> std::io::Error {
    // It is well without the control plane too, and must not be restarted for that.
    let router = Router::new()
        .route("/healthz", get(async || Json("ok")))
        .route("/metrics", get(move || async move { metrics() }));
    if let Some(listener) = listener
        && let Err(error) = axum::serve(listener, router).await
    {
        return error;
    }
    std::future::pending().await
}
