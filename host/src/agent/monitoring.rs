//! An agent's metrics and health check, over plain HTTP.

use std::sync::Arc;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use sqlflow_control::prometheus::MetricsPage;
use tokio::net::TcpListener;

use super::Agent;

pub async fn serve(agent: Arc<Agent>, listener: TcpListener) -> std::io::Result<()> {
    // It is well without the control plane too, and must not be restarted for that.
    let router = Router::new().route("/healthz", get(async || Json("ok"))).route("/metrics", get(metrics));
    axum::serve(listener, router.with_state(agent)).await
}

async fn metrics(agent: State<Arc<Agent>>) -> MetricsPage {
    let (mut page, board, memory) = (MetricsPage::new("agent"), agent.board.borrow(), &agent.site.memory);
    page.gauge("control_reachable", "1 while the control plane takes its reports", &[], board.reaches_control.into());
    page.gauge("memory_limit_bytes", "The most that it takes", &[], memory.limit_bytes as f64);
    page.gauge("memory_free_bytes", "What no pipeline has reserved", &[], memory.free_bytes() as f64);
    let applies: usize = board.pipelines.values().map(|work| work.applies.len()).sum();
    page.gauge("relayed_targets", "The targets that it applies for other agents", &[], applies as f64);
    for (pipeline, work) in board.pipelines.iter().filter(|(_, work)| work.capture.is_some()) {
        work.report()
            .targets
            .iter()
            .for_each(|(target, (_, progress))| page.target(pipeline.as_str(), target, progress));
    }
    page
}
