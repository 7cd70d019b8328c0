//! The command line. Results go to standard output; progress, logs and the one error message go to standard error.

mod fleet;
mod local;
mod output;
mod pipelines;
mod resources;
mod services;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{Parser, Subcommand, ValueEnum};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

/// Loads a database and keeps it in step.
#[derive(Parser)]
#[command(name = "sqlflow", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Prepare, load, then stream until stopped. Run again, it resumes
    Run {
        #[command(flatten)]
        pipeline: local::PipelineArguments,
        /// End once this is reached
        #[arg(long)]
        until: Option<Until>,
    },
    /// Test both databases and print the SQL that Prepare would run. Changes nothing
    Check(local::PipelineArguments),
    /// Catch up, then ready the target to take over
    Cutover(local::PipelineArguments),
    /// Remove what the pipeline made on the source, and its state. The target's tables stay
    Reset(local::PipelineArguments),
    /// Run the control plane
    Control(services::ControlArguments),
    /// Run an agent
    Agent(services::AgentArguments),
    /// Admit and list a control plane's agents
    Agents(fleet::Remote<fleet::AgentsCommand>),
    /// Pair agents over the relay
    Relay(fleet::Remote<fleet::RelayCommand>),
    /// Run pipelines on a control plane's agents
    Pipeline(fleet::Remote<pipelines::PipelineCommand>),
}

#[derive(Clone, Copy, ValueEnum)]
enum Until {
    /// Every table has its rows and indexes
    Loaded,
    /// All that was committed when the command began is on the target
    CaughtUp,
}

pub fn main() -> ExitCode {
    let command = match Arguments::try_parse() {
        Ok(arguments) => arguments.command,
        Err(error) => without_secrets(error).exit(),
    };
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).with_env_var("SQLFLOW_LOG");
    let logs = tracing_subscriber::fmt().with_env_filter(filter.from_env_lossy()).with_target(false);
    logs.with_writer(io::stderr).with_ansi(io::stderr().is_terminal()).init();

    let outcome = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(dispatch(command));
        // Dropping it would wait for a name lookup that hangs.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::BrokenPipe) => {
            ExitCode::FAILURE
        }
        Err(error) => {
            output::remark(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// clap repeats the argument that it rejects, which may be a URL with a password, or a token.
fn without_secrets(mut error: clap::Error) -> clap::Error {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand] {
        if matches!(error.get(kind), Some(ContextValue::String(text)) if text.contains([':', '=']) || text.len() > 64) {
            error.insert(kind, ContextValue::String("***".into()));
            error.remove(ContextKind::Suggested);
        }
    }
    error
}

async fn dispatch(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Run { pipeline, until } => local::run(pipeline, until).await,
        Command::Check(pipeline) => local::check(pipeline).await,
        Command::Cutover(pipeline) => local::cutover(pipeline).await,
        Command::Reset(pipeline) => local::reset(pipeline).await,
        Command::Control(arguments) => services::control(arguments).await,
        Command::Agent(arguments) => services::agent(arguments).await,
        Command::Agents(remote) => fleet::agents(remote).await,
        Command::Relay(remote) => fleet::relay(remote).await,
        Command::Pipeline(remote) => pipelines::run(remote).await,
    }
}

/// Takes over Ctrl-C and SIGTERM at once, and returns the wait for either.
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
