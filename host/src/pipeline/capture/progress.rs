//! From what is known of a pipeline to the figures that an operator sees.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use sqlflow_control::status::{Bottleneck, Metrics, PipelineState, Progress};
use sqlflow_relay::spool::Spool;

use super::monitor::{Monitor, Phase, View};
use crate::pipeline::messages::Standing;
use crate::pipeline::retention;

/// With less lag than this, nothing is holding the pipeline back.
const CAUGHT_UP_SECONDS: f64 = 1.0;

impl Monitor {
    pub fn progress(&self) -> Progress {
        let view = self.view();
        let failure = view.failure();
        let state = match view.phase {
            _ if failure.is_some() => PipelineState::Failed,
            Phase::Starting => PipelineState::Starting,
            Phase::UnderWay if view.standing.as_ref().is_none_or(|standing| standing.is_whole) => {
                PipelineState::Streaming
            }
            Phase::UnderWay => PipelineState::Loading,
            Phase::Finished => PipelineState::Finished,
            Phase::Restarting => PipelineState::Restarting,
            Phase::Failed => PipelineState::Failed,
        };
        let (fault, link_outage) = (failure.or_else(|| view.fault.clone()), view.link_outage.clone());
        let wait = view.restart_at.map(|at| at.saturating_duration_since(Instant::now()));
        Progress {
            state,
            fault,
            metrics: self.metrics(&view, state),
            link_outage,
            waiting: waiting(&view),
            next_restart_seconds: wait.map(|wait| wait.as_secs_f64().ceil() as u64),
            has_own_reader: view.has_own_reader,
            is_cut_over: view.is_cut_over || state == PipelineState::Finished,
            warnings: view.warnings(),
            loading_tables: view.standing.as_ref().map(|standing| standing.pending.clone()).unwrap_or_default(),
            last_verify: view.standing.as_ref().and_then(|standing| standing.verified.clone()),
        }
    }

    fn metrics(&self, view: &View, state: PipelineState) -> Metrics {
        let reported = |figure: fn(&Standing) -> u64| view.standing.as_ref().map_or(0, figure);
        let (rows_loaded, changes_applied) = (reported(|it| it.rows_loaded), reported(|it| it.applied.changes));
        let (payload_bytes, wire_bytes) = (self.traffic.payload_bytes(), self.traffic.wire_bytes());
        let [reading, sending] = [&self.reading_micros, &self.sending_micros].map(|it| it.load(Ordering::Relaxed));
        let counters = [rows_loaded + changes_applied, payload_bytes, wire_bytes, reading, sending];
        // Until the target has reported, its counters are not zero but unknown.
        let [rows_per_second, payload_bytes_per_second, wire_bytes_per_second, reading, sending] = match view.standing {
            Some(_) => self.rates.lock().expect("no panic under the lock").read(Instant::now(), counters),
            None => [0.0; 5],
        };

        let rows_estimated = reported(|it| it.rows_estimated);
        let is_copying =
            state == PipelineState::Loading && reported(|it| it.tables_loaded) < reported(|it| it.tables_total);
        let rows_left = rows_estimated.checked_sub(rows_loaded).filter(|_| is_copying && rows_per_second > 0.0);
        let is_whole = view.standing.as_ref().is_some_and(|standing| standing.is_whole);
        let lag_seconds = view.lag.seconds(SystemTime::now()).filter(|_| is_whole && view.is_reading);
        let is_target_busy = view.standing.as_ref().is_some_and(|standing| standing.is_busy);
        let is_link_short = view.link_outage.is_some() || self.traffic.is_saturated() || self.courier.is_saturated();
        let bottleneck = match state {
            PipelineState::Loading if is_link_short => Some(Bottleneck::Link),
            PipelineState::Loading if is_copying && rows_loaded == 0 && sending == 0.0 => None,
            PipelineState::Loading if is_copying && reading > sending => Some(Bottleneck::Source),
            PipelineState::Loading => Some(Bottleneck::Target),
            PipelineState::Streaming if lag_seconds.is_some_and(|lag| lag < CAUGHT_UP_SECONDS) => None,
            PipelineState::Streaming if is_target_busy && view.link_outage.is_none() => Some(Bottleneck::Target),
            PipelineState::Streaming if is_link_short => Some(Bottleneck::Link),
            PipelineState::Streaming => Some(Bottleneck::Source),
            _ => None,
        };
        Metrics {
            tables_total: reported(|it| it.tables_total),
            tables_loaded: reported(|it| it.tables_loaded),
            rows_estimated,
            rows_loaded,
            load_seconds_left: rows_left.map(|rows| rows as f64 / rows_per_second),
            changes_applied,
            rows_per_second,
            lag_seconds,
            lag_bytes: view.log.map(|log| log.behind_bytes),
            source_log_bytes: view.log.map(|log| log.held_bytes),
            payload_bytes,
            wire_bytes,
            payload_bytes_per_second,
            wire_bytes_per_second,
            compression_ratio: (wire_bytes_per_second > 0.0).then(|| payload_bytes_per_second / wire_bytes_per_second),
            compression_level: self.is_relayed.then(|| self.traffic.compression_level()),
            capture_spool_bytes: view.spool.as_ref().map_or(0, Spool::bytes),
            apply_spool_bytes: reported(|it| it.spool_bytes),
            bottleneck,
        }
    }
}

/// As in "1 row" and "2 rows".
impl Standing {
    pub fn describe_rows_aside(&self) -> Option<String> {
        match self.rows_aside {
            0 => None,
            1 => Some("1 row is set aside".to_owned()),
            rows => Some(format!("{rows} rows are set aside")),
        }
    }
}

fn waiting(view: &View) -> Option<String> {
    let apply = view.standing.as_ref().and_then(|standing| standing.shortage);
    let apply = apply.map(|shortage| format!("the apply spool {shortage}"));
    match view.spool.as_ref().and_then(Spool::shortage) {
        Some(shortage) => Some(format!("capture waits, since its spool {shortage}")),
        None => apply,
    }
}

impl View {
    pub fn log_warning(&self) -> Option<String> {
        let lag = self.lag.seconds(SystemTime::now()).map(Duration::from_secs_f64);
        retention::warning(&self.log?, lag)
    }

    fn warnings(&self) -> Vec<String> {
        let held = (!self.held_columns.is_empty()).then(|| {
            format!(
                "new columns are held back until `allow_columns`, `mask` or `drop_columns` names them: {}",
                self.held_columns.join(", ")
            )
        });
        let aside = self.standing.as_ref().and_then(Standing::describe_rows_aside);
        let aside = aside.map(|rows| format!("{rows}; `verify --repair` brings a row back once the target takes it"));
        let load = self
            .load_failure
            .as_ref()
            .filter(|_| self.has_pending_tables())
            .map(|why| format!("loading tables is tried again: {why}"));
        [self.log_warning(), load, held, aside].into_iter().flatten().collect()
    }
}
