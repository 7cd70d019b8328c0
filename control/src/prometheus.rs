//! The page of metrics that agents and the control plane serve.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};

use crate::status::{PipelineState, Progress};

type Labels = Vec<(&'static str, String)>;
type Families<M> = HashMap<&'static str, Family<Labels, M>>;

/// Label values are not escaped, so they must be checked names.
pub struct MetricsPage {
    registry: Registry,
    gauges: Families<Gauge<f64, AtomicU64>>,
    counters: Families<Counter>,
}

impl MetricsPage {
    pub fn new(role: &str) -> MetricsPage {
        let mut page = MetricsPage {
            registry: Registry::with_prefix("sqlflow"),
            gauges: HashMap::new(),
            counters: HashMap::new(),
        };
        page.gauge("build_info", "What runs here", &[("role", role), ("version", env!("CARGO_PKG_VERSION"))], 1.0);
        page
    }

    pub fn gauge(&mut self, name: &'static str, help: &str, labels: &[(&'static str, &str)], value: f64) {
        family(&mut self.registry, &mut self.gauges, name, help).get_or_create(&owned(labels)).set(value);
    }

    pub fn counter(&mut self, name: &'static str, help: &str, labels: &[(&'static str, &str)], value: u64) {
        family(&mut self.registry, &mut self.counters, name, help).get_or_create(&owned(labels)).inc_by(value);
    }

    pub fn control_reachable(&mut self, is_reachable: bool) {
        self.gauge("control_reachable", "1 while the control plane takes its reports", &[], is_reachable.into());
    }

    pub fn target(&mut self, pipeline: &str, target: &str, progress: &Progress) {
        use PipelineState::*;
        let (labels, metrics) = ([("pipeline", pipeline), ("target", target)], &progress.metrics);
        for state in [Starting, Loading, Streaming, Paused, Restarting, Failed, Finished] {
            let labels = [labels[0], labels[1], ("state", &*state.to_string())];
            self.gauge("target_state", "1 for the state that it is in", &labels, (state == progress.state).into());
        }
        let figure = |count: u64| Some(count as f64);
        let gauges = [
            ("link_down", "1 during an outage of the link", Some(progress.link_outage.is_some().into())),
            ("lag_seconds", "The age of the oldest change that the target may lack", metrics.lag_seconds),
            ("lag_bytes", "The source's log past the target's position", metrics.lag_bytes.and_then(figure)),
            ("source_log_bytes", "The log that the source holds", metrics.source_log_bytes.and_then(figure)),
            ("tables", "Tables to load", figure(metrics.tables_total)),
            ("tables_loaded", "Tables that are loaded", figure(metrics.tables_loaded)),
            ("rows_loaded", "Rows that are loaded", figure(metrics.rows_loaded)),
            ("capture_spool_bytes", "What waits on the capture agent's disk", figure(metrics.capture_spool_bytes)),
            ("apply_spool_bytes", "What waits on the apply agent's disk", figure(metrics.apply_spool_bytes)),
        ];
        for (name, help, value) in gauges {
            value.into_iter().for_each(|value| self.gauge(name, help, &labels, value));
        }
        // Before the target has reported, a zero would look like a counter's reset.
        if metrics.tables_total > 0 {
            self.counter("changes_applied", "Row changes since the load", &labels, metrics.changes_applied);
        }
        self.counter("payload_bytes", "What was sent, before compression", &labels, metrics.payload_bytes);
        self.counter("wire_bytes", "What was sent, on the socket", &labels, metrics.wire_bytes);
    }
}

fn family<'a, M: Default>(
    registry: &mut Registry,
    families: &'a mut Families<M>,
    name: &'static str,
    help: &str,
) -> &'a Family<Labels, M>
where
    Family<Labels, M>: Metric,
{
    families.entry(name).or_insert_with(|| {
        let family = Family::default();
        registry.register(name, help, family.clone());
        family
    })
}

fn owned(labels: &[(&'static str, &str)]) -> Labels {
    labels.iter().map(|(name, value)| (*name, (*value).to_owned())).collect()
}

impl IntoResponse for MetricsPage {
    fn into_response(self) -> Response {
        let mut text = String::new();
        encode(&mut text, &self.registry).expect("a string takes any text");
        ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response()
    }
}
