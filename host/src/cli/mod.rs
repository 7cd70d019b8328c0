//! The command line. Results go to standard output; progress, logs and the one error message go to standard error.

mod access;
mod agents;
mod brokers;
mod connections;
mod demo;
mod doctor;
mod install;
mod local;
mod local_port;
mod logs;
mod manual;
mod narrator;
mod output;
mod pipelines;
mod plugins;
mod relay;
mod remote;
mod reports;
mod resources;
mod services;
mod upkeep_options;
mod verdict;
mod webhooks;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{FromArgMatches, Parser, Subcommand, ValueEnum};
use sqlflow_control::api::admin;
use sqlflow_platform::stop_signal;

use self::logs::LogFormat;
use self::remote::Remote;

/// Loads a database and keeps it in step.
#[derive(Parser)]
#[command(name = "sqlflow", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// How logs are written
    #[arg(long, global = true, env = logs::LOG_FORMAT_VARIABLE, default_value = "text", display_order = 1000)]
    log_format: LogFormat,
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
    /// Compare the target with the source, while writes go on
    Verify {
        #[command(flatten)]
        pipeline: local::PipelineArguments,
        #[command(flatten)]
        options: upkeep_options::VerifyOptions,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Load tables again, while the others stream
    Reload {
        #[command(flatten)]
        pipeline: local::PipelineArguments,
        #[command(flatten)]
        options: upkeep_options::ReloadOptions,
    },
    /// Set aside the row that the target refuses, on record
    Skip {
        #[command(flatten)]
        pipeline: local::PipelineArguments,
        #[command(flatten)]
        choice: upkeep_options::TargetChoice,
    },
    /// Check that writes have stopped, catch up, then ready the target to take over
    Cutover {
        #[command(flatten)]
        pipeline: local::PipelineArguments,
        #[command(flatten)]
        options: upkeep_options::CutoverOptions,
    },
    /// Remove what the pipeline made on the source, and its state. The target's tables stay
    Reset {
        #[command(flatten)]
        pipeline: local::PipelineArguments,
        /// Only remove this target's checkpoint, so that it is loaded again
        #[arg(long)]
        target: Option<String>,
    },
    /// Try it out: a control plane, two agents and a live relayed pipeline, with no database server
    Demo(demo::DemoArguments),
    /// Run the control plane
    Control(services::ControlArguments),
    /// Run an agent
    Agent(services::AgentArguments),
    /// Run a log broker, which serves a database's log files to agents
    Broker(services::BrokerArguments),
    /// Run an agent, a broker or the control plane as a systemd service
    Install(install::InstallArguments),
    /// Remove such a service. Its state stays
    Uninstall(install::UninstallArguments),
    /// Check this agent's ways to the control plane, the relay and its brokers, and its disk
    Doctor(doctor::DoctorArguments),
    /// Admit and list a control plane's agents and brokers
    Agents(Remote<agents::AgentsCommand>),
    /// Choose a pipeline's log brokers
    Brokers(Remote<brokers::BrokersCommand>),
    /// Have one agent take over another's capture when that is gone
    Standby(Remote<agents::StandbyCommand>),
    /// Pair agents over the relay
    Relay(Remote<relay::RelayCommand>),
    /// Try a database from the agent that would connect to it
    Connection(Remote<connections::ConnectionCommand>),
    /// Run pipelines on a control plane's agents
    Pipeline(Remote<pipelines::PipelineCommand>),
    /// Write, test and hand out connectors
    Plugin(Remote<plugins::PluginCommand>),
    /// Have a URL told of failures, lag and retained log
    Webhooks(Remote<webhooks::WebhooksCommand>),
    /// Log in to a control plane with a password
    Login(access::LoginArguments),
    /// End the session of a context
    Logout(remote::Access),
    /// Manage who can log in
    Users(Remote<access::UsersCommand>),
    /// Manage API tokens
    Tokens(Remote<access::TokensCommand>),
    /// Show who has changed what
    Audit(access::AuditArguments),
    /// Print the OpenAPI document of the control plane's API
    Openapi,
    /// Print a shell's completions
    Completions {
        /// The shell that is to read them
        shell: clap_complete::Shell,
    },
    /// Write the man pages into a folder
    #[command(hide = true)]
    ManPages { folder: PathBuf },
}

#[derive(Clone, Copy, ValueEnum)]
enum Until {
    /// Every table has its rows and indexes
    Loaded,
    /// All that was committed when the command began is on the target
    CaughtUp,
}

impl From<Until> for admin::Until {
    fn from(until: Until) -> admin::Until {
        match until {
            Until::Loaded => admin::Until::Loaded,
            Until::CaughtUp => admin::Until::CaughtUp,
        }
    }
}

pub fn main() -> ExitCode {
    let Arguments { command, log_format } = manual::command()
        .try_get_matches()
        .and_then(|it| Arguments::from_arg_matches(&it))
        .unwrap_or_else(|error| without_secrets(error).exit());
    logs::start(log_format);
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
        Err(error) if log_format == LogFormat::Json => {
            tracing::error!("{error:#}");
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
            let was = error.insert(kind, ContextValue::String("***".into()));
            error.remove(ContextKind::Suggested);
            if error.kind() == ErrorKind::UnknownArgument && was.is_some_and(|it| it.to_string().contains("://")) {
                let tip = "a URL goes after an option, such as --from or --to";
                error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
            }
        }
    }
    error
}

/// For a command that may wait long for a control plane. Dropping it takes its bars off the screen.
async fn unless_stopped(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let stop = stop_signal()?;
    tokio::select! {
        outcome = command => outcome,
        () = stop => anyhow::bail!("stopped waiting; pipelines go on, and what the control plane has stored stays in force"),
    }
}

async fn dispatch(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Run { pipeline, until } => local::run(pipeline, until).await,
        Command::Check(pipeline) => local::check(pipeline).await,
        Command::Verify { pipeline, options, json } => local::verify(pipeline, options, json).await,
        Command::Reload { pipeline, options } => local::reload(pipeline, options).await,
        Command::Skip { pipeline, choice } => local::skip(pipeline, choice).await,
        Command::Cutover { pipeline, options } => local::cutover(pipeline, options).await,
        Command::Reset { pipeline, target } => local::reset(pipeline, target).await,
        Command::Demo(arguments) => demo::run(arguments).await,
        Command::Control(arguments) => services::control(arguments).await,
        Command::Agent(arguments) => services::agent(arguments).await,
        Command::Broker(arguments) => services::broker(arguments).await,
        Command::Install(arguments) => install::install(arguments),
        Command::Uninstall(arguments) => install::uninstall(arguments),
        Command::Doctor(arguments) => doctor::run(arguments).await,
        Command::Completions { shell } => Ok(manual::print_completions(shell)?),
        Command::ManPages { folder } => manual::write_man_pages(&folder),
        Command::Brokers(remote) => brokers::run(remote).await,
        Command::Agents(remote) => agents::agents(remote).await,
        Command::Standby(remote) => unless_stopped(agents::standby(remote)).await,
        Command::Relay(remote) => unless_stopped(relay::run(remote)).await,
        Command::Connection(remote) => connections::run(remote).await,
        Command::Webhooks(remote) => webhooks::run(remote).await,
        Command::Login(arguments) => access::log_in(arguments).await,
        Command::Logout(arguments) => access::log_out(arguments).await,
        Command::Users(remote) => access::users(remote).await,
        Command::Tokens(remote) => access::tokens(remote).await,
        Command::Audit(arguments) => access::audit(arguments).await,
        Command::Openapi => output::show(true, &sqlflow_control::server::openapi(), |_| Vec::new()),
        Command::Pipeline(remote) => unless_stopped(pipelines::run(remote)).await,
        Command::Plugin(remote) => plugins::run(remote).await,
    }
}
