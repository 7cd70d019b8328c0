//! The commands for a control plane's pipelines.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::Subcommand;
use sqlflow_control::api::admin::{
    CutoverRequest, Deleted, Outcome, ReloadRequest, SkipRequest, VerifyRequest, WaitRequest,
};
use sqlflow_control::client::Client;
use sqlflow_control::spec::{ExistingRows, PipelineName, PipelineSpec, TargetSpec, check_name};
use sqlflow_control::status::Fault;
use tokio::time::{sleep, timeout};

use super::connections::DatabaseArguments;
use super::narrator::Narrator;
use super::output::{show, table};
use super::remote::{PageArguments, Remote};
use super::upkeep_options::{self, CutoverOptions, ReloadOptions, TargetChoice, VerifyOptions};
use super::verdict::show_verdict;
use super::{Until, reports};
use crate::pipeline::upkeep::ran_on_the_source;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Subcommand)]
pub enum PipelineCommand {
    /// Test the databases from their agents, and print the SQL that Prepare would run. Changes nothing
    Check {
        /// The pipeline file
        file: PathBuf,
    },
    /// Create and start a pipeline, or update it. Targets that the file lacks are removed
    Apply {
        /// The pipeline file
        file: PathBuf,
    },
    /// Start a pipeline that is paused or has failed
    Start {
        /// The pipeline's name
        name: PipelineName,
    },
    /// Stop capture and apply. The source retains its log meanwhile
    Pause {
        /// The pipeline's name
        name: PipelineName,
    },
    /// Load one more target, while the others go on
    AddTarget {
        /// The pipeline's name
        name: PipelineName,
        /// What to call it
        target: String,
        #[command(flatten)]
        database: DatabaseArguments,
        /// Its agent, over the relay [default: the capture agent]
        #[arg(long, value_name = "AGENT")]
        apply_on: Option<String>,
        /// What to do about a table that holds rows
        #[arg(long, default_value = "refuse", value_parser = ["refuse", "replace"])]
        existing_rows: String,
    },
    /// Stop feeding a target, and remove its checkpoint. Its tables stay
    RemoveTarget {
        /// The pipeline's name
        name: PipelineName,
        /// The target's name
        target: String,
        /// Forget it even if its agent or its database cannot be reached
        #[arg(long)]
        force: bool,
    },
    /// Remove a pipeline and what it made on the source. The targets' tables stay
    Delete {
        /// The pipeline's name
        name: PipelineName,
        /// Forget it even if an agent or a database cannot be reached
        #[arg(long)]
        force: bool,
    },
    /// Compare the targets with the source, while writes go on
    Verify {
        /// The pipeline's name
        name: PipelineName,
        #[command(flatten)]
        options: VerifyOptions,
    },
    /// Load tables again, while the others stream
    Reload {
        /// The pipeline's name
        name: PipelineName,
        #[command(flatten)]
        options: ReloadOptions,
    },
    /// Set aside the row that a target refuses, on record, and go on
    Skip {
        /// The pipeline's name
        name: PipelineName,
        #[command(flatten)]
        choice: TargetChoice,
    },
    /// Check that writes have stopped, catch up, then ready the targets to take over
    Cutover {
        /// The pipeline's name
        name: PipelineName,
        #[command(flatten)]
        options: CutoverOptions,
    },
    /// Wait for a pipeline, and fail if it does
    Wait {
        /// The pipeline's name
        name: PipelineName,
        /// What to wait for
        #[arg(long)]
        until: Until,
        /// Only for this one
        #[arg(long)]
        target: Option<String>,
        /// Give up after this long
        #[arg(long, value_name = "SECONDS")]
        timeout: Option<u64>,
    },
    /// Show a pipeline's state and figures
    Status {
        /// The pipeline's name
        name: PipelineName,
    },
    /// Show a pipeline's history
    Events {
        /// The pipeline's name
        name: PipelineName,
        #[command(flatten)]
        page: PageArguments,
    },
    /// List the pipelines
    List,
}

pub async fn run(remote: Remote<PipelineCommand>) -> anyhow::Result<()> {
    let (client, json) = remote.access.open()?;
    let outcome = match remote.command {
        PipelineCommand::Apply { file } => client.apply(&PipelineSpec::read(&file)?).await?,
        PipelineCommand::Start { name } => client.start(&name).await?,
        PipelineCommand::Pause { name } => client.pause(&name).await?,
        PipelineCommand::Verify { name, options: VerifyOptions { tables, repair, choice } } => {
            return show_verdict(
                json,
                &client.verify(&name, &VerifyRequest { target: choice.target, tables, repair }).await?,
            );
        }
        PipelineCommand::Reload { name, options: ReloadOptions { tables, choice } } => {
            let mut outcome = client.reload(&name, &ReloadRequest { target: choice.target, tables }).await?;
            outcome.notes.push(upkeep_options::RELOADED.to_owned());
            outcome
        }
        PipelineCommand::Skip { name, choice } => client.skip(&name, SkipRequest { target: choice.target }).await?,
        PipelineCommand::Cutover { name, options: CutoverOptions { force, choice } } => {
            let mut outcome = client.cutover(&name, CutoverRequest { target: choice.target, force }).await?;
            outcome.notes.push(upkeep_options::CUT_OVER.to_owned());
            outcome
        }
        PipelineCommand::AddTarget { name, target, database, apply_on, existing_rows } => {
            check_name(&target).context("the target's name is not valid")?;
            let (url, password_secret) = database.parse()?;
            let is_new = client.status(&name).await?.targets.iter().all(|present| present.name != target);
            let taken =
                Fault::needs_operator("name-taken", format!("pipeline {name} already has a target named {target}"));
            ensure!(is_new, taken.with_advice("`sqlflow pipeline apply` changes one."));
            let existing_rows = if existing_rows == "replace" { ExistingRows::Replace } else { ExistingRows::Refuse };
            client
                .set_target(
                    &name,
                    &TargetSpec { name: target, existing_rows, apply_on, password_secret, ..TargetSpec::at(url) },
                )
                .await?
        }
        PipelineCommand::RemoveTarget { name, target, force } => client.remove_target(&name, &target, force).await?,
        PipelineCommand::Wait { name, until, target, timeout: seconds } => {
            let limit = seconds.map_or(Duration::MAX, Duration::from_secs);
            let request = WaitRequest { until: until.into(), target };
            let Ok(outcome) = timeout(limit, wait(&client, &name, &request)).await else {
                let progress = client.status(&name).await?.progress;
                let message = format!("gave up after {} seconds; pipeline {name} is {progress}", limit.as_secs());
                bail!(Fault::transient("wait-timeout", message));
            };
            outcome?
        }
        PipelineCommand::Check { file } => {
            let spec = PipelineSpec::read(&file)?;
            let checkup = client.check(&spec).await?;
            show(json, &checkup, |checkup| reports::checkup(&spec.name, checkup))?;
            return Ok(checkup.verdict()?);
        }
        PipelineCommand::Delete { name, force } => return show(json, &client.delete(&name, force).await?, deletion),
        PipelineCommand::Status { name } => return show(json, &client.status(&name).await?, reports::status),
        PipelineCommand::Events { name, page } => {
            return show(json, &client.events(&name, page.into()).await?, |events| {
                let rows = events.iter().cloned().map(|it| {
                    [
                        it.at.to_string(),
                        it.kind.to_string(),
                        it.target.unwrap_or_default(),
                        it.message.replace('\n', " "),
                    ]
                });
                table(["TIME", "EVENT", "TARGET", "MESSAGE"], rows)
            });
        }
        PipelineCommand::List => {
            return show(json, &client.pipelines().await?, |all| {
                let rows = all.iter().map(|it| [it.name.to_string(), it.captured_by.clone(), it.progress.to_string()]);
                table(["NAME", "RUNS ON", "STATE"], rows)
            });
        }
    };
    show(json, &outcome, |Outcome { status, notes }| {
        let targets = status.targets.iter().filter(|_| status.targets.len() > 1);
        let targets = targets.map(|target| format!("  {}: {}", target.name, target.progress));
        let summary =
            if status.targets.len() > 1 { status.progress.state.to_string() } else { status.progress.to_string() };
        notes.iter().cloned().chain([format!("Pipeline {} is {summary}", status.name)]).chain(targets).collect()
    })
}

async fn wait(client: &Client, name: &PipelineName, request: &WaitRequest) -> Result<Outcome, Fault> {
    let mut narrator = Narrator::default();
    let follow = async {
        loop {
            sleep(LOOK_INTERVAL).await;
            let targets = client.status(name).await.into_iter().flat_map(|status| status.targets);
            let awaited = targets.filter(|it| request.target.as_ref().is_none_or(|wanted| *wanted == it.name));
            narrator.tell(&awaited.map(|it| (it.name, it.progress)).collect(), false);
        }
    };
    tokio::select! {
        outcome = client.wait(name, request) => outcome,
        never = follow => never,
    }
}

fn deletion(Deleted { name, notes, warnings }: &Deleted) -> Vec<String> {
    let warnings = warnings.iter().map(|fault| format!("Something may be left behind: {fault}"));
    ran_on_the_source(notes).chain(warnings).chain([format!("Pipeline {name} is deleted.")]).collect()
}
