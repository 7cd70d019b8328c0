//! The commands that run until they are stopped.

use std::path::PathBuf;

use clap::Args;
use sqlflow_control::server::{CONTEXT_FILE, Server};

use super::resources::ResourceArguments;
use super::stop_signal;
use crate::agent::{self, Credentials};

#[derive(Args)]
pub struct ControlArguments {
    /// Where to serve HTTPS
    #[arg(long, value_name = "HOST:PORT")]
    listen: String,
    /// For the control plane's database, and the admin.toml that commands log in with
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
}

#[derive(Args)]
pub struct AgentArguments {
    /// The control plane, as https://HOST:PORT
    #[arg(long, value_name = "URL")]
    control: String,
    /// From `sqlflow agents token`; needed only the first time
    #[arg(long, value_name = "TOKEN", env = "SQLFLOW_JOIN", hide_env_values = true)]
    join: Option<String>,
    /// What pipeline files call this agent
    #[arg(long)]
    name: String,
    /// For the agent's identity, spools and secrets
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    #[command(flatten)]
    resources: ResourceArguments,
}

pub async fn control(ControlArguments { listen, state_dir }: ControlArguments) -> anyhow::Result<()> {
    let stop = stop_signal()?;
    let server = Server::bind(&listen, &state_dir).await?;
    let context = std::path::absolute(state_dir.join(CONTEXT_FILE))?;
    tracing::info!("serving {}; commands log in with SQLFLOW_CONTEXT={}", server.address(), context.display());
    server.serve(stop).await;
    Ok(())
}

pub async fn agent(AgentArguments { control, join, name, state_dir, resources }: AgentArguments) -> anyhow::Result<()> {
    let join = join.map(|token| token.parse()).transpose()?;
    agent::run(Credentials { control, name, join }, resources.in_folder(state_dir)?, stop_signal()?).await
}
