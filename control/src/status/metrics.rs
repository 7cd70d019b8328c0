//! The figures of a target, or of a whole pipeline.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Metrics {
    pub tables_total: u64,
    pub tables_loaded: u64,
    pub rows_estimated: u64,
    pub rows_loaded: u64,
    pub load_seconds_left: Option<f64>,
    pub changes_applied: u64,
    pub rows_per_second: f64,
    pub lag_seconds: Option<f64>,
    pub lag_bytes: Option<u64>,
    pub source_log_bytes: Option<u64>,
    pub payload_bytes: u64,
    pub wire_bytes: u64,
    pub payload_bytes_per_second: f64,
    pub wire_bytes_per_second: f64,
    pub compression_ratio: Option<f64>,
    pub compression_level: Option<i32>,
    pub capture_spool_bytes: u64,
    pub apply_spool_bytes: u64,
    /// None when the pipeline is caught up, or does not run.
    pub bottleneck: Option<Bottleneck>,
}

impl Metrics {
    /// The figures of two targets together.
    pub(super) fn with(self, other: Metrics) -> Metrics {
        let larger = |one: Option<f64>, other: Option<f64>| one.into_iter().chain(other).reduce(f64::max);
        let payload_bytes_per_second = self.payload_bytes_per_second + other.payload_bytes_per_second;
        let wire_bytes_per_second = self.wire_bytes_per_second + other.wire_bytes_per_second;
        Metrics {
            tables_total: self.tables_total + other.tables_total,
            tables_loaded: self.tables_loaded + other.tables_loaded,
            rows_estimated: self.rows_estimated.saturating_add(other.rows_estimated),
            rows_loaded: self.rows_loaded + other.rows_loaded,
            load_seconds_left: larger(self.load_seconds_left, other.load_seconds_left),
            changes_applied: self.changes_applied + other.changes_applied,
            rows_per_second: self.rows_per_second + other.rows_per_second,
            lag_seconds: larger(self.lag_seconds, other.lag_seconds),
            lag_bytes: self.lag_bytes.max(other.lag_bytes),
            source_log_bytes: self.source_log_bytes.max(other.source_log_bytes),
            payload_bytes: self.payload_bytes + other.payload_bytes,
            wire_bytes: self.wire_bytes + other.wire_bytes,
            payload_bytes_per_second,
            wire_bytes_per_second,
            compression_ratio: (wire_bytes_per_second > 0.0).then(|| payload_bytes_per_second / wire_bytes_per_second),
            compression_level: self.compression_level.max(other.compression_level),
            capture_spool_bytes: self.capture_spool_bytes + other.capture_spool_bytes,
            apply_spool_bytes: self.apply_spool_bytes + other.apply_spool_bytes,
            bottleneck: self.bottleneck.or(other.bottleneck),
        }
    }

    /// Only the figures that stay true while a pipeline does not run.
    pub(super) fn at_rest(&self) -> Metrics {
        let Metrics { tables_total, tables_loaded, rows_estimated, rows_loaded, changes_applied, .. } = *self;
        let Metrics { payload_bytes, wire_bytes, capture_spool_bytes, apply_spool_bytes, .. } = *self;
        Metrics {
            tables_total,
            tables_loaded,
            rows_estimated,
            rows_loaded,
            changes_applied,
            payload_bytes,
            wire_bytes,
            capture_spool_bytes,
            apply_spool_bytes,
            ..Metrics::default()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Bottleneck {
    Source,
    Link,
    Target,
}

display_as_serialized!(Bottleneck);
