//! The commands for a control plane's agents and pairings.

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context as _;
use clap::{Args, Subcommand};
use sqlflow_control::api::admin::{AgentInfo, Bandwidth, PairRequest, Pairing, PairingInfo};
use sqlflow_control::client::Client;
use sqlflow_control::context::Context;
use sqlflow_control::spec::SizeError;

use super::output::{show, table};

#[derive(Args)]
pub struct Remote<C: Subcommand> {
    /// The file that names the control plane and logs in to it, such as its admin.toml
    #[arg(long, global = true, value_name = "FILE", env = "SQLFLOW_CONTEXT")]
    context: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: C,
}

impl<C: Subcommand> Remote<C> {
    pub fn client(&self) -> anyhow::Result<Client> {
        let missing = "set SQLFLOW_CONTEXT to the admin.toml in the control plane's state folder";
        Context::read(self.context.as_ref().context(missing)?)?.client()
    }
}

#[derive(Subcommand)]
pub enum AgentsCommand {
    /// Print a token with which one agent can join
    Token {
        /// How long the token can be used
        #[arg(long, default_value_t = 60)]
        valid_minutes: u32,
    },
    /// List the agents that have joined
    List,
    /// Let an agent have work and secrets
    Approve { name: String },
    /// Shut an agent out for good
    Revoke { name: String },
}

#[derive(Subcommand)]
pub enum RelayCommand {
    /// Pin two agents to each other, and prove that the first can dial the second
    Pair {
        capture: String,
        apply: String,
        /// The name or address at which the capture agent finds the apply agent [default: those that it reports]
        #[arg(long)]
        host: Option<String>,
        /// The port that the apply agent listens on [default: its present one, or 7420]
        #[arg(long)]
        port: Option<NonZeroU16>,
        /// The port to dial, where that is forwarded to --port
        #[arg(long)]
        dial_port: Option<NonZeroU16>,
        /// A cap that the pairing's pipelines share, such as 50Mbit/s, or `none` [default: the present one, or none]
        #[arg(long, value_name = "RATE", value_parser = bandwidth)]
        bandwidth: Option<Bandwidth>,
    },
    /// List the pairings
    List,
}

fn bandwidth(text: &str) -> Result<Bandwidth, SizeError> {
    if text == "none" { Ok(Bandwidth::Unlimited) } else { text.parse().map(Bandwidth::Capped) }
}

pub async fn agents(remote: Remote<AgentsCommand>) -> anyhow::Result<()> {
    let (client, json) = (remote.client()?, remote.json);
    let verdict = |agent: &AgentInfo| vec![format!("Agent {} is {}.", agent.name, agent.approval)];
    match remote.command {
        AgentsCommand::Token { valid_minutes } => {
            let issued = client.issue_token(Duration::from_mins(valid_minutes.into())).await?;
            show(json, &issued, |issued| vec![issued.token.clone()])
        }
        AgentsCommand::List => show(json, &client.agents().await?, |agents| {
            let rows = agents.iter().map(|AgentInfo { name, approval, online, host_name, fingerprint }| {
                let online = if *online { "yes" } else { "no" };
                [name.clone(), approval.to_string(), online.into(), host_name.clone(), fingerprint.clone()]
            });
            table(["NAME", "APPROVAL", "ONLINE", "HOST", "KEY"], rows)
        }),
        AgentsCommand::Approve { name } => show(json, &client.approve(&name).await?, verdict),
        AgentsCommand::Revoke { name } => show(json, &client.revoke(&name).await?, verdict),
    }
}

pub async fn relay(remote: Remote<RelayCommand>) -> anyhow::Result<()> {
    let (client, json) = (remote.client()?, remote.json);
    match remote.command {
        RelayCommand::Pair { capture, apply, host, port, dial_port, bandwidth } => {
            show(json, &client.pair(&PairRequest { capture, apply, host, port, dial_port, bandwidth }).await?, |info| {
                let Pairing { capture, apply, dial_host, dial_port, bandwidth, .. } = &info.pairing;
                let cap = bandwidth.map_or(String::new(), |rate| format!(", at up to {rate}"));
                vec![format!("Verified: {capture} reaches {apply} at {dial_host} port {dial_port}{cap}.")]
            })
        }
        RelayCommand::List => show(json, &client.pairings().await?, |pairings| {
            let rows = pairings.iter().map(|PairingInfo { pairing, pipelines, .. }| {
                let Pairing { capture, apply, dial_host, dial_port, bandwidth, .. } = pairing.clone();
                let pipelines: Vec<_> = pipelines.iter().map(|name| name.as_str()).collect();
                [
                    capture,
                    apply,
                    dial_host,
                    dial_port.to_string(),
                    bandwidth.map_or("none".into(), |rate| rate.to_string()),
                    pipelines.join(", "),
                ]
            });
            table(["CAPTURE", "APPLY", "HOST", "PORT", "CAP", "PIPELINES"], rows)
        }),
    }
}
