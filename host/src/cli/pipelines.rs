//! The commands for a control plane's pipelines.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::anyhow;
use bytesize::ByteSize;
use clap::Subcommand;
use sqlflow_control::api::admin::{self, Deleted, Outcome, PipelineStatus};
use sqlflow_control::spec::{PipelineName, PipelineSpec};
use sqlflow_control::status::Progress;
use tokio::time::timeout;

use super::Until;
use super::fleet::Remote;
use super::output::{show, statements, table};

#[derive(Subcommand)]
pub enum PipelineCommand {
    /// Create and start a pipeline, or update it
    Apply { file: PathBuf },
    /// Start a pipeline that is paused or has failed
    Start { name: PipelineName },
    /// Stop capture and apply. The source retains its log meanwhile
    Pause { name: PipelineName },
    /// Remove a pipeline and what it made on the source. The target's tables stay
    Delete {
        name: PipelineName,
        /// Forget it even if an agent or a database cannot be reached
        #[arg(long)]
        force: bool,
    },
    /// Catch up, then ready the target to take over
    Cutover { name: PipelineName },
    /// Wait for a pipeline, and fail if it does
    Wait {
        name: PipelineName,
        #[arg(long)]
        until: Until,
        /// Give up after this long
        #[arg(long, value_name = "SECONDS")]
        timeout: Option<u64>,
    },
    /// Show a pipeline's state and figures
    Status { name: PipelineName },
    /// List the pipelines
    List,
}

pub async fn run(remote: Remote<PipelineCommand>) -> anyhow::Result<()> {
    let (client, json) = (remote.client()?, remote.json);
    let outcome = match remote.command {
        PipelineCommand::Apply { file } => client.apply(&PipelineSpec::read(&file)?).await?,
        PipelineCommand::Start { name } => client.start(&name).await?,
        PipelineCommand::Pause { name } => client.pause(&name).await?,
        PipelineCommand::Cutover { name } => client.cutover(&name).await?,
        PipelineCommand::Wait { name, until, timeout: seconds } => {
            let until = match until {
                Until::Loaded => admin::Until::Loaded,
                Until::CaughtUp => admin::Until::CaughtUp,
            };
            let limit = seconds.map_or(Duration::MAX, Duration::from_secs);
            let overdue = |_| anyhow!("pipeline {name} is not there after {} seconds, and goes on", limit.as_secs());
            timeout(limit, client.wait(&name, until)).await.map_err(overdue)??
        }
        PipelineCommand::Delete { name, force } => return show(json, &client.delete(&name, force).await?, deletion),
        PipelineCommand::Status { name } => return show(json, &client.status(&name).await?, details),
        PipelineCommand::List => {
            return show(json, &client.pipelines().await?, |all| {
                let rows = all.iter().map(|it| [it.name.to_string(), it.runs_on.clone(), progress(it).to_string()]);
                table(["NAME", "RUNS ON", "STATE"], rows)
            });
        }
    };
    show(json, &outcome, |Outcome { status, notes }| {
        notes.iter().cloned().chain([format!("Pipeline {} is {}", status.name, progress(status))]).collect()
    })
}

fn progress(status: &PipelineStatus) -> Progress {
    let PipelineStatus { state, fault, metrics, link_outage, waiting, .. } = status;
    Progress {
        state: *state,
        fault: fault.clone(),
        metrics: metrics.clone(),
        link_outage: link_outage.clone(),
        waiting: waiting.clone(),
    }
}

fn deletion(Deleted { name, notes, warnings }: &Deleted) -> Vec<String> {
    let heading = (!notes.is_empty()).then(|| "Ran on the source:".to_owned());
    let warnings = warnings.iter().map(|fault| format!("Something may be left behind: {fault}"));
    heading
        .into_iter()
        .chain(statements(notes))
        .chain(warnings)
        .chain([format!("Pipeline {name} is deleted.")])
        .collect()
}

fn details(status: &PipelineStatus) -> Vec<String> {
    let PipelineStatus { name, state, fault, runs_on, source, link_outage, waiting, metrics, targets, .. } = status;
    let rate = |bytes: f64| format!("{}/s", ByteSize(bytes as u64));
    let mut lines = Vec::new();
    let mut line = |label: &str, parts: &[Option<String>]| {
        let known: Vec<_> = parts.iter().flatten().map(String::as_str).collect();
        lines.extend((!known.is_empty()).then(|| format!("{label:<12}{}", known.join(", "))));
    };
    line("Pipeline", &[Some(name.to_string())]);
    line("State", &[Some(state.to_string()), waiting.clone()]);
    let log = metrics.source_log_bytes.map(|bytes| format!("holding {} of log", ByteSize(bytes)));
    line("Source", &[Some(format!("{source} on {runs_on}")), log]);
    for target in targets {
        line("Target", &[Some(format!("{} on {}", target.url, target.apply_on.as_ref().unwrap_or(runs_on)))]);
    }
    let tables = format!("{} of {} tables, {} rows", metrics.tables_loaded, metrics.tables_total, metrics.rows_loaded);
    let estimate = metrics.load_seconds_left.map(|_| format!("about {} in all", metrics.rows_estimated));
    line("Load", &[Some(tables), estimate, metrics.load_seconds_left.map(|seconds| format!("{seconds:.0} s left"))]);
    line("Changes", &[Some(metrics.changes_applied.to_string())]);
    line("Speed", &[Some(format!("{:.0} rows/s", metrics.rows_per_second))]);
    let lag_bytes = metrics.lag_bytes.map(|bytes| format!("{} of log", ByteSize(bytes)));
    line("Lag", &[metrics.lag_seconds.map(|seconds| format!("{seconds:.2} s")), lag_bytes]);
    line("Bottleneck", &[metrics.bottleneck.map(|stage| stage.to_string())]);
    if let Some(level) = metrics.compression_level {
        let rates =
            format!("{} for {} of data", rate(metrics.wire_bytes_per_second), rate(metrics.payload_bytes_per_second));
        let ratio = metrics.compression_ratio.map(|ratio| format!("ratio {ratio:.1}"));
        let total = format!("{} in all", ByteSize(metrics.wire_bytes));
        line("Wire", &[Some(rates), ratio, Some(format!("zstd level {level}")), Some(total)]);
    }
    let [capture, apply] = [metrics.capture_spool_bytes, metrics.apply_spool_bytes].map(ByteSize);
    line("Spools", &[Some(format!("{capture} capture, {apply} apply"))]);
    line("Link", &[link_outage.as_ref().map(|why| format!("down: {why}"))]);
    line("Fault", &[fault.as_ref().map(ToString::to_string)]);
    lines
}
