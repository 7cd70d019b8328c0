//! What a pipeline says of itself.

mod event;
mod fault;
mod metrics;
mod tables;
mod verification;

use std::fmt;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::event::{Event, EventKind};
pub use self::fault::{Fault, FaultClass};
pub use self::metrics::{Bottleneck, Metrics};
pub use self::tables::{TableList, TableProgress, TableState};
pub use self::verification::{DifferenceKind, LastVerify, RowDifference, TableDifference, Verification};

const MAX_LINE_CHARS: usize = 200;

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

impl fmt::Display for PipelineState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Starting => "starting",
            Self::Loading => "loading",
            Self::Streaming => "streaming",
            Self::Paused => "paused",
            Self::Restarting => "restarting",
            Self::Failed => "failed",
            Self::Finished => "finished",
        })
    }
}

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
    /// The tables that are being loaded beside the stream, each with the reason.
    #[serde(default)]
    pub loading_tables: Vec<String>,
    #[serde(default)]
    pub last_verify: Option<LastVerify>,
    /// The target has been readied for writes of its own.
    #[serde(default)]
    pub is_cut_over: bool,
}

impl Progress {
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
                    write!(f, ", loading {} of {} tables", self.loading_tables.len(), metrics.tables_total)?;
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
