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
    let PipelineStatus { state, fault, metrics, link_outage, .. } = status;
    Progress { state: *state, fault: fault.clone(), metrics: metrics.clone(), link_outage: link_outage.clone() }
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
    let PipelineStatus { name, state, fault, runs_on, source, link_outage, metrics, targets, .. } = status;
    let mut lines =
        vec![format!("Pipeline  {name}"), format!("State     {state}"), format!("Source    {source} on {runs_on}")];
    for target in targets {
        lines.push(format!("Target    {} on {}", target.url, target.apply_on.as_ref().unwrap_or(runs_on)));
    }
    let bytes = ByteSize;
    lines.extend([
        format!("Load      {} of {} tables, {} rows", metrics.tables_loaded, metrics.tables_total, metrics.rows_loaded),
        format!("Changes   {}", metrics.changes_applied),
        format!("Lag       {}", metrics.lag_seconds.map_or("not known".into(), |seconds| format!("{seconds:.2} s"))),
        format!("Wire      {} for {} of data", bytes(metrics.wire_bytes), bytes(metrics.payload_bytes)),
        format!("Spools    {} capture, {} apply", bytes(metrics.capture_spool_bytes), bytes(metrics.apply_spool_bytes)),
    ]);
    lines.extend(link_outage.iter().map(|why| format!("Link      down: {why}")));
    lines.extend(fault.iter().map(|fault| format!("Fault     {fault}")));
    lines
}
