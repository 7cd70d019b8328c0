//! The commands that need no control plane.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use clap::Args;
use sqlflow_control::api::agent::{Achievement, Goal};
use sqlflow_control::spec::{CaptureMode, DatabaseUrl, PipelineSpec};
use sqlflow_platform::stop_signal;
use tokio::time::sleep;

use super::local_port::{self, Question};
use super::narrator::Narrator;
use super::output::{print, remark};
use super::resources::ResourceArguments;
use super::upkeep_options::{self, CutoverOptions, ReloadOptions, TargetChoice, VerifyOptions};
use super::verdict::show_verdict;
use super::{Until, reports};
use crate::pipeline::{Capture, Mode, Route, Site, SourceDatabase, TargetDatabase, checkup, upkeep};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);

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
    /// With --from: how changes are read; `none` copies once [default: the connector's best]
    #[arg(long, value_name = "MODE", conflicts_with = "file", value_parser = ["log", "log-files", "trigger", "none"])]
    capture: Option<String>,
    /// For spools and secrets [default: ~/.local/state/sqlflow]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    resources: ResourceArguments,
}

impl PipelineArguments {
    async fn open(self) -> anyhow::Result<(SourceDatabase, Vec<TargetDatabase>)> {
        let mut spec = match (self.file, self.from.zip(self.to)) {
            (_, Some((from, to))) => {
                let url = |text: String| anyhow::Ok(text.parse::<DatabaseUrl>()?.anchored()?);
                PipelineSpec::between(url(from).context("--from")?, url(to).context("--to")?)
            }
            (file, None) => PipelineSpec::read(&file.expect("clap requires one or the other"))?,
        };
        spec.source.capture =
            spec.source.capture.or(self.capture.map(|mode| serde_json::from_value(mode.into())).transpose()?);
        anyhow::ensure!(
            spec.source.brokers.is_empty(),
            "brokers serve only the agents of a control plane; use `sqlflow pipeline apply`, or take `brokers` out to \
             read the log files on this machine"
        );
        let default_dir = || Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("sqlflow"));
        let state_dir =
            self.state_dir.or_else(default_dir).context("this user has no home folder; give --state-dir")?;
        let site = Site::open(self.resources.in_folder(state_dir, None)?).await?;
        require_pinned(&site, &spec.plugins)?;
        let source = site.connector_for(spec.source.url.scheme()).await?;
        let copies_only = source.manifest.capture_modes.first().filter(|best| **best == CaptureMode::None);
        spec.source.capture = spec.source.capture.or(copies_only.copied());
        let targets =
            spec.targets.into_iter().map(|target| TargetDatabase::new(site.clone(), spec.name.clone(), target));
        Ok((SourceDatabase::new(site.clone(), spec.name.clone(), spec.source), targets.collect()))
    }
}

fn require_pinned(site: &Site, pins: &BTreeMap<String, String>) -> anyhow::Result<()> {
    for (name, wanted) in pins {
        let given = site.sandbox.from_files.iter().find(|it| it.manifest.name == *name);
        let is_it = given.is_some_and(|it| it.manifest.version == *wanted || it.digest == wanted.parse().ok());
        anyhow::ensure!(
            is_it,
            "the pipeline file pins the plugin {name} at {wanted}; give that one with --plugin FILE"
        );
    }
    Ok(())
}

pub async fn run(arguments: PipelineArguments, until: Option<Until>) -> anyhow::Result<()> {
    let goal = until.map(|until| sqlflow_control::api::admin::Until::from(until).into());
    let (source, targets) = arguments.open().await?;
    let goal = goal.or(source.spec.copies_once().then_some(Goal::Loaded));
    drive(source, targets, Mode::Command, goal.map(|goal| Question { goal, target: None })).await.map(drop)
}

pub async fn verify(
    arguments: PipelineArguments,
    VerifyOptions { tables, repair, choice }: VerifyOptions,
    json: bool,
) -> anyhow::Result<()> {
    show_verdict(json, &ask(arguments, Goal::Verify { tables, repair }, choice).await?.verifications.into())
}

pub async fn reload(
    arguments: PipelineArguments,
    ReloadOptions { tables, choice }: ReloadOptions,
) -> anyhow::Result<()> {
    ask(arguments, Goal::Reload { tables }, choice).await?;
    Ok(print(upkeep_options::RELOADED)?)
}

pub async fn skip(arguments: PipelineArguments, choice: TargetChoice) -> anyhow::Result<()> {
    Ok(ask(arguments, Goal::Skip, choice).await?.notes.iter().try_for_each(print)?)
}

pub async fn cutover(
    arguments: PipelineArguments,
    CutoverOptions { force, choice }: CutoverOptions,
) -> anyhow::Result<()> {
    ask(arguments, Goal::Cutover { force }, choice).await?.notes.iter().try_for_each(print)?;
    Ok(print(upkeep_options::CUT_OVER)?)
}

/// Of the process that runs the pipeline. If there is none, this one runs it for as long as that takes.
async fn ask(
    arguments: PipelineArguments,
    goal: Goal,
    TargetChoice { target }: TargetChoice,
) -> anyhow::Result<Achievement> {
    let ((source, targets), question) = (arguments.open().await?, Question { goal, target });
    match local_port::ask(&source, &question).await? {
        Some(achievement) => Ok(achievement),
        None => drive(source, targets, Mode::Errand, Some(question)).await,
    }
}

/// Runs the pipeline, showing its progress, until it has answered `question`, fails or is told to stop.
async fn drive(
    source: SourceDatabase,
    targets: Vec<TargetDatabase>,
    mode: Mode,
    question: Option<Question>,
) -> anyhow::Result<Achievement> {
    let (stop, is_endless) = (stop_signal()?, question.is_none());
    let capture = Capture::new(source.clone(), mode, None);
    capture
        .retarget(|_| false, targets.into_iter().map(|it| (it.spec.name.clone(), Route::Local(it.spec))).collect())
        .await;
    let mut narrator = Narrator::default();
    let mut tell = |is_last| {
        capture.take_notes().iter().for_each(remark);
        narrator.tell(&capture.progress(), is_last);
    };
    let follow = async {
        loop {
            sleep(LOOK_INTERVAL).await;
            tell(false);
        }
    };
    let outcome = tokio::select! {
        Some(reached) = async { Some(question?.put_to(&capture).await) } => Some(reached.map_err(Into::into)),
        fault = capture.failure(), if is_endless => Some(Err(fault.into())),
        Err(error) = local_port::serve(&source, &capture) => Some(Err(error)),
        never = follow => never,
        () = stop => None,
    };
    let stop_again = stop_signal()?;
    tell(true);
    // Nothing is lost by not waiting, as after a crash.
    tokio::select! {
        () = capture.stop() => {}
        () = stop_again => {}
    }
    match outcome {
        Some(reached) => reached,
        None if is_endless => Ok(Achievement::default()),
        // A script must not take this for the goal.
        None => bail!("stopped before the end; the same command resumes"),
    }
}

pub async fn check(arguments: PipelineArguments) -> anyhow::Result<()> {
    let (source, targets) = arguments.open().await?;
    let checkup = checkup::check(&source, &targets).await?;
    reports::checkup(&source.pipeline, &checkup).iter().try_for_each(print)?;
    Ok(checkup.verdict()?)
}

pub async fn reset(arguments: PipelineArguments, only_target: Option<String>) -> anyhow::Result<()> {
    let (source, targets) = arguments.open().await?;
    if let Some(name) = only_target {
        let target =
            targets.iter().find(|target| target.spec.name == name).context("the pipeline has no such target")?;
        upkeep::reset_target(target).await?;
        return Ok(print(format_args!("Target {name} is reset. It keeps its tables and rows."))?);
    }
    let upkeep::Reset { ran, was_known, forgotten } = upkeep::reset(&source, &targets).await?;
    if ran.is_empty() && !was_known && forgotten.is_ok() {
        return Ok(print(format_args!(
            "Nothing was reset: no pipeline {} was found. One that ran with --from and --to is found only if they are \
             spelt as they were then.",
            source.pipeline
        ))?);
    }
    let nothing = ran.is_empty().then(|| "The source holds nothing of this pipeline.".to_owned());
    upkeep::ran_on_the_source(&ran).chain(nothing).try_for_each(print)?;
    forgotten.context("the source is clean, but a target keeps its checkpoint until a reset reaches it")?;
    Ok(print(format_args!("Pipeline {} is reset. Its targets keep their tables and rows.", source.pipeline))?)
}
