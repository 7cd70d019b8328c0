//! What a pipeline says of itself.

mod event;
mod fault;
mod metrics;
mod tables;
mod verification;

use std::fmt;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize, Serializer};
use utoipa::ToSchema;

pub use self::event::{Event, EventKind};
pub use self::fault::{Fault, FaultClass};
pub use self::metrics::{Bottleneck, Metrics};
pub use self::tables::{TableList, TableProgress, TableState};
pub use self::verification::{DifferenceKind, LastVerify, RowDifference, TableDifference, Verification};

const MAX_LINE_CHARS: usize = 200;
/// A list of tables crosses from the capture agent each time, whose link may be thin.
const TABLES_SHOWN: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum PipelineState {
    #[default]
    Starting,
    Loading,
    Streaming,
    Paused,
    Restarting,
    Failed,
    Finished,
}

display_as_serialized!(PipelineState);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Progress {
    pub state: PipelineState,
    pub fault: Option<Fault>,
    pub metrics: Metrics,
    /// Why the link is down. This is no fault: capture goes on spooling.
    pub link_outage: Option<String>,
    /// Which spool has no room, and why. This is no fault either.
    pub waiting: Option<String>,
    pub next_restart_seconds: Option<u64>,
    /// The source's log is read once more for a target that is too far from the others.
    pub has_own_reader: bool,
    /// What needs an operator's eye, though the pipeline goes on.
    #[serde(default)]
    pub warnings: Vec<String>,
    /// The tables that are being loaded beside the stream, each with the reason. Only the first 100 are sent.
    #[serde(default, serialize_with = "first_tables")]
    pub loading_tables: Vec<String>,
    #[serde(default)]
    pub last_verify: Option<LastVerify>,
    /// The target has been readied for writes of its own.
    #[serde(default)]
    pub is_cut_over: bool,
}

fn first_tables<S: Serializer>(tables: &[String], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(tables.iter().take(TABLES_SHOWN))
}

impl Progress {
    /// For a target that is not known to run. Keeps only what stays true of it meanwhile.
    pub(crate) fn at_rest(self, state: PipelineState, fault: Option<Fault>) -> Progress {
        let Progress { metrics, last_verify, is_cut_over, .. } = self;
        Progress { state, fault, metrics: metrics.at_rest(), last_verify, is_cut_over, ..Progress::default() }
    }

    /// A pipeline is as well as its worst target. Counts and rates add up, and of lags it has the largest.
    pub fn of_pipeline(targets: &[(&str, &Progress)]) -> Progress {
        use PipelineState::*;
        let rank = |state| {
            [Finished, Paused, Streaming, Loading, Starting, Restarting, Failed].iter().position(|it| *it == state)
        };
        let Some((name, worst)) = targets.iter().rev().max_by_key(|(_, it)| (rank(it.state), it.fault.is_some()))
        else {
            return Progress::default();
        };
        let about =
            |name: &str, text: &str| if targets.len() > 1 { format!("target {name}: {text}") } else { text.into() };
        let first = |text: fn(&Progress) -> &Option<String>| {
            targets.iter().find_map(|(name, progress)| Some(about(name, text(progress).as_ref()?)))
        };
        let all = |texts: fn(&Progress) -> &Vec<String>| {
            targets.iter().flat_map(|(name, progress)| texts(progress).iter().map(|text| about(name, text))).collect()
        };
        Progress {
            warnings: all(|it| &it.warnings),
            loading_tables: all(|it| &it.loading_tables),
            fault: worst.fault.clone().map(|fault| Fault { message: about(name, &fault.message), ..fault }),
            metrics: targets.iter().map(|(_, it)| it.metrics.clone()).reduce(Metrics::with).unwrap_or_default(),
            link_outage: first(|it| &it.link_outage),
            waiting: first(|it| &it.waiting),
            is_cut_over: targets.iter().all(|(_, it)| it.is_cut_over),
            has_own_reader: targets.iter().any(|(_, it)| it.has_own_reader),
            ..(*worst).clone()
        }
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let metrics = &self.metrics;
        write!(f, "{}", self.state)?;
        match self.state {
            PipelineState::Loading => {
                write!(
                    f,
                    ": {} of {} tables, {} rows",
                    metrics.tables_loaded, metrics.tables_total, metrics.rows_loaded
                )?;
                if metrics.rows_estimated > metrics.rows_loaded {
                    write!(f, " of about {}", metrics.rows_estimated)?;
                }
                if let Some(seconds) = metrics.load_seconds_left {
                    write!(f, ", {seconds:.0} s left")?;
                }
            }
            PipelineState::Streaming => {
                write!(f, ": {} changes applied", metrics.changes_applied)?;
                if let Some(lag) = metrics.lag_seconds {
                    write!(f, ", lag {lag:.2} s")?;
                }
                if !self.loading_tables.is_empty() {
                    let loading = metrics.tables_total.saturating_sub(metrics.tables_loaded);
                    write!(f, ", loading {} of {} tables", loading, metrics.tables_total)?;
                }
            }
            PipelineState::Finished => write!(f, ": {} tables, {} rows", metrics.tables_loaded, metrics.rows_loaded)?,
            _ => {}
        }
        if metrics.wire_bytes > 0 {
            write!(f, ", {} on the wire for {}", ByteSize(metrics.wire_bytes), ByteSize(metrics.payload_bytes))?;
        }
        if let Some(bottleneck) = metrics.bottleneck {
            write!(f, ", limited by the {bottleneck}")?;
        }
        if let Some(waiting) = &self.waiting {
            write!(f, "; {waiting}")?;
        }
        if let Some(outage) = &self.link_outage {
            write!(f, "; the link is down: {}", one_line(outage))?;
        }
        if let Some(fault) = &self.fault {
            write!(f, "; {} [{}]", one_line(&fault.message), fault.code)?;
        }
        self.next_restart_seconds.iter().try_for_each(|seconds| write!(f, "; next try in {seconds} s"))
    }
}

fn one_line(text: &str) -> String {
    let line = text.replace('\n', " ");
    if line.chars().count() > MAX_LINE_CHARS { format!("{line:.MAX_LINE_CHARS$}...") } else { line }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn streaming() -> Progress {
        let metrics = Metrics { tables_total: 5000, tables_loaded: 2000, lag_seconds: Some(1.0), ..Metrics::default() };
        let loading_tables = vec!["t: reloaded".to_owned(); 3000];
        Progress { state: PipelineState::Streaming, metrics, loading_tables, is_cut_over: true, ..Progress::default() }
    }

    #[test]
    fn a_paused_target_stays_cut_over() {
        let paused = streaming().at_rest(PipelineState::Paused, None);
        assert_eq!((paused.is_cut_over, paused.metrics.tables_loaded, paused.metrics.lag_seconds), (true, 2000, None));
    }

    #[test]
    fn only_the_first_loading_tables_are_sent_and_all_are_counted() {
        let received: Progress = serde_json::from_value(serde_json::to_value(streaming()).unwrap()).unwrap();
        assert_eq!(received.loading_tables.len(), TABLES_SHOWN);
        assert!(received.to_string().contains("loading 3000 of 5000 tables"), "{received}");
    }
}
