//! The commands that need no control plane.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use bytesize::ByteSize;
use clap::Args;
use sqlflow_control::api::agent::Goal;
use sqlflow_control::spec::PipelineSpec;
use sqlflow_control::status::{PipelineState, Progress};
use tokio::time::sleep;

use super::output::{print, remark, statements};
use super::resources::ResourceArguments;
use super::{Until, stop_signal};
use crate::pipeline::upkeep::{self, Checkup};
use crate::pipeline::{Capture, Mode, Route, Site};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);
const LOAD_LINE_INTERVAL: Duration = Duration::from_secs(2);
const STREAM_LINE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct PipelineArguments {
    /// The pipeline file
    #[arg(required_unless_present_any = ["from", "to"], conflicts_with_all = ["from", "to"])]
    file: Option<PathBuf>,
    /// In place of a file: the source, all of whose tables are replicated
    #[arg(long, value_name = "URL", requires = "to")]
    from: Option<String>,
    /// In place of a file: the target
    #[arg(long, value_name = "URL", requires = "from")]
    to: Option<String>,
    /// For spools and secrets [default: ~/.local/state/sqlflow]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    resources: ResourceArguments,
}

impl PipelineArguments {
    async fn open(self) -> anyhow::Result<(Arc<Site>, PipelineSpec)> {
        let spec = match (self.file, self.from.zip(self.to)) {
            (_, Some((from, to))) => {
                PipelineSpec::between(from.parse().context("--from")?, to.parse().context("--to")?)
            }
            (file, None) => PipelineSpec::read(&file.expect("clap requires one or the other"))?,
        };
        let default_dir = || Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("sqlflow"));
        let state_dir =
            self.state_dir.or_else(default_dir).context("this user has no home folder; give --state-dir")?;
        Ok((Site::open(self.resources.in_folder(state_dir)?).await?, spec))
    }
}

pub async fn run(arguments: PipelineArguments, until: Option<Until>) -> anyhow::Result<()> {
    let goal = until.map(|until| match until {
        Until::Loaded => Goal::Loaded,
        Until::CaughtUp => Goal::CaughtUp,
    });
    drive(arguments, Mode::Command, goal).await.map(drop)
}

pub async fn cutover(arguments: PipelineArguments) -> anyhow::Result<()> {
    drive(arguments, Mode::Cutover, Some(Goal::Cutover)).await?.iter().try_for_each(print)?;
    Ok(print("The target has all that the source had committed, and is ready for writes.")?)
}

/// Runs the pipeline, showing its progress, until it reaches `goal`, fails or is told to stop.
async fn drive(arguments: PipelineArguments, mode: Mode, goal: Option<Goal>) -> anyhow::Result<Vec<String>> {
    let stop = stop_signal()?;
    let (site, PipelineSpec { name, source, target, .. }) = arguments.open().await?;
    let capture = Capture::start(site, name, source, Route::Local(target), mode);
    let mut narrator =
        Narrator { capture: &capture, notes_told: 0, told: Progress::default(), told_at: Instant::now() };
    let outcome = tokio::select! {
        Some(reached) = async { Some(capture.reach(goal?).await) } => Some(reached),
        fault = capture.failure(), if goal.is_none() => Some(Err(fault)),
        never = narrator.follow() => match never {},
        () = stop => None,
    };
    narrator.tell(Duration::ZERO);
    capture.stop().await;
    match outcome {
        Some(reached) => Ok(reached?),
        None if goal.is_none() => Ok(Vec::new()),
        // A script must not take this for the goal.
        None => bail!("stopped before the end; the same command resumes"),
    }
}

struct Narrator<'a> {
    capture: &'a Capture,
    notes_told: usize,
    told: Progress,
    told_at: Instant,
}

impl Narrator<'_> {
    async fn follow(&mut self) -> Infallible {
        loop {
            sleep(LOOK_INTERVAL).await;
            self.tell(if self.told.state == PipelineState::Loading {
                LOAD_LINE_INTERVAL
            } else {
                STREAM_LINE_INTERVAL
            });
        }
    }

    /// Prints new notes and a new state at once, and new figures when the last line is older than `interval`.
    fn tell(&mut self, interval: Duration) {
        let notes = self.capture.notes(self.notes_told);
        self.notes_told += notes.len();
        notes.iter().for_each(remark);

        let progress = self.capture.progress();
        // Faults are logged, or end the command.
        let is_under_way = matches!(progress.state, PipelineState::Loading | PipelineState::Streaming);
        let is_due = progress.state != self.told.state || self.told_at.elapsed() >= interval;
        if is_due && progress.to_string() != self.told.to_string() {
            if is_under_way {
                remark(&progress);
            }
            (self.told, self.told_at) = (progress, Instant::now());
        }
    }
}

pub async fn check(arguments: PipelineArguments) -> anyhow::Result<()> {
    let (site, spec) = arguments.open().await?;
    let checkup = upkeep::check(&site, &spec).await?;
    match &checkup {
        Checkup::Resumable { is_loaded } => {
            let stage = if *is_loaded { "is loaded" } else { "has begun to load" };
            print(format_args!("Pipeline {} {stage}, and can go on with no gap.", spec.name))?;
        }
        Checkup::New { tables, source, target, notes, estimate } => {
            for (side, url, plan) in [("source", &spec.source.url, source), ("target", &spec.target.url, target)] {
                print(format_args!("On the {side}, {url}, Prepare would run:"))?;
                statements(&plan.statements).try_for_each(print)?;
                print("")?;
            }
            source.notes.iter().chain(notes).chain(&target.notes).try_for_each(print)?;
            if let Some(estimate) = estimate {
                let [payload, wire] = [estimate.payload_bytes, estimate.wire_bytes].map(ByteSize);
                print(format_args!(
                    "The load is about {} rows: {payload} of data, or {wire} on the wire.",
                    estimate.rows
                ))?;
            }
            checkup.verdict()?;
            print(format_args!("Pipeline {} is ready. Tables to replicate: {tables}.", spec.name))?;
        }
    }
    Ok(())
}

pub async fn reset(arguments: PipelineArguments) -> anyhow::Result<()> {
    let (site, spec) = arguments.open().await?;
    let (ran, forgotten) = upkeep::reset(&site, &spec).await?;
    print(if ran.is_empty() { "The source holds nothing of this pipeline." } else { "Ran on the source:" })?;
    statements(&ran).try_for_each(print)?;
    forgotten.context("the source is clean, but the target keeps its checkpoint until a reset reaches it")?;
    Ok(print(format_args!("Pipeline {} is reset. The target keeps its tables and rows.", spec.name))?)
}
