//! What a pipeline says of itself.

use std::fmt;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FaultClass {
    /// A restart may mend it.
    Transient,
    NeedsOperator,
    /// A connector reached for something that it was not granted.
    Denied,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub class: FaultClass,
    /// Stable, for scripts.
    pub code: String,
    pub message: String,
    pub advice: Option<String>,
}

impl Fault {
    pub fn transient(code: &str, message: impl fmt::Display) -> Fault {
        Fault { class: FaultClass::Transient, code: code.to_owned(), message: message.to_string(), advice: None }
    }

    pub fn needs_operator(code: &str, message: impl fmt::Display) -> Fault {
        Fault { class: FaultClass::NeedsOperator, ..Fault::transient(code, message) }
    }

    pub fn with_advice(self, advice: impl fmt::Display) -> Fault {
        Fault { advice: Some(advice.to_string()), ..self }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{}]", self.message, self.code)?;
        self.advice.iter().try_for_each(|advice| write!(f, "\n{advice}"))
    }
}

impl std::error::Error for Fault {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
    /// Only the figures that stay true while a pipeline does not run.
    pub fn at_rest(&self) -> Metrics {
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Bottleneck {
    Source,
    Link,
    Target,
}

impl fmt::Display for Bottleneck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub state: PipelineState,
    pub fault: Option<Fault>,
    pub metrics: Metrics,
    /// Why the link is down. This is no fault: capture goes on spooling.
    pub link_outage: Option<String>,
    /// Which spool has no room, and why. This is no fault either.
    pub waiting: Option<String>,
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
            write!(f, "; the link is down: {}", first_line(outage))?;
        }
        if let Some(fault) = &self.fault {
            write!(f, "; {} [{}]", first_line(&fault.message), fault.code)?;
        }
        Ok(())
    }
}

fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}
