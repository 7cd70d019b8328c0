//! The commands for a control plane's agents and their standbys.

use bytesize::ByteSize;
use clap::Subcommand;
use sqlflow_control::api::admin::AgentInfo;
use sqlflow_control::status::Fault;

use super::output::{Details, show, table};
use super::remote::Remote;

#[derive(Subcommand)]
pub enum AgentsCommand {
    /// Print a token with which one agent or broker can join
    Token {
        /// How long the token can be used
        #[arg(long, default_value_t = 60)]
        valid_minutes: u32,
    },
    /// List the agents and brokers that have joined
    List,
    /// Show all that an agent reports
    Show {
        /// The agent's or the broker's name
        name: String,
    },
    /// Let an agent have work and secrets
    Approve {
        /// The agent's or the broker's name
        name: String,
    },
    /// Shut an agent out for good, and cut its connections
    Revoke {
        /// The agent's or the broker's name
        name: String,
    },
    /// Remove a pending or revoked agent, which frees its name
    Forget {
        /// The agent's or the broker's name
        name: String,
    },
}

#[derive(Subcommand)]
pub enum StandbyCommand {
    /// Make an agent another's standby, and give it the secrets and pairings that it will need
    Link {
        /// The agent that takes over
        standby: String,
        /// The agent that it takes over from
        primary: String,
    },
    /// End the link. The pipelines that the standby has taken over become its own
    Unlink {
        /// The agent that takes over
        standby: String,
    },
    /// Return the pipelines that the standby has taken over to its primary
    HandBack {
        /// The agent that takes over
        standby: String,
    },
}

pub async fn agents(remote: Remote<AgentsCommand>) -> anyhow::Result<()> {
    let (client, json) = remote.access.open()?;
    let verdict = |agent: &AgentInfo| vec![format!("{} {} is {}.", title(agent), agent.name, agent.approval)];
    match remote.command {
        AgentsCommand::Token { valid_minutes } => {
            show(json, &client.issue_join_token(u64::from(valid_minutes) * 60).await?, |issued| {
                vec![issued.token.clone()]
            })
        }
        AgentsCommand::List => show(json, &client.agents().await?, |agents| {
            let rows = agents.iter().map(|agent| {
                let AgentInfo { name, approval, state, facts, standby_for, .. } = agent;
                let (host, standby_for) =
                    (hosts(agent).next().unwrap_or_default(), standby_for.clone().unwrap_or_default());
                let role = title(agent).to_lowercase();
                [name.clone(), role, approval.to_string(), state.to_string(), facts.version.clone(), host, standby_for]
            });
            table(["NAME", "ROLE", "APPROVAL", "STATE", "VERSION", "HOST", "STANDBY FOR"], rows)
        }),
        AgentsCommand::Show { name } => show(json, &client.agent(&name).await?, details),
        AgentsCommand::Approve { name } => show(json, &client.approve(&name).await?, verdict),
        AgentsCommand::Revoke { name } => show(json, &client.revoke(&name).await?, verdict),
        AgentsCommand::Forget { name } => {
            show(json, &client.forget_agent(&name).await?, |()| vec![format!("Agent {name} is forgotten.")])
        }
    }
}

pub async fn standby(remote: Remote<StandbyCommand>) -> anyhow::Result<()> {
    let (client, json) = remote.access.open()?;
    match remote.command {
        StandbyCommand::Link { standby, primary } => {
            let link = client.link_standby(&standby, primary).await?;
            show(json, &link, |link| vec![format!("Agent {standby} is the standby of {}.", link.primary)])?;
            let advice = "The link stands. Mend that, and link again.";
            Fault::joined(link.problems).map_or(Ok(()), |fault| Err(fault.with_more_advice(advice).into()))
        }
        StandbyCommand::Unlink { standby } => show(json, &client.unlink_standby(&standby).await?, |_| {
            vec![format!("Agent {standby} is no standby any more.")]
        }),
        StandbyCommand::HandBack { standby } => show(json, &client.hand_back(&standby).await?, |pipelines| {
            let nothing = pipelines.is_empty().then(|| format!("Agent {standby} captures nothing."));
            pipelines.iter().map(|name| format!("Pipeline {name} is back on its own agent.")).chain(nothing).collect()
        }),
    }
}

fn title(agent: &AgentInfo) -> &'static str {
    if agent.facts.broker.is_some() { "Broker" } else { "Agent" }
}

fn hosts(agent: &AgentInfo) -> impl Iterator<Item = String> {
    agent.facts.host_names.iter().cloned().chain(agent.facts.addresses.iter().map(ToString::to_string))
}

fn details(agent: &AgentInfo) -> Vec<String> {
    let (AgentInfo { name, approval, state, facts, .. }, mut details) = (agent, Details::default());
    details.line(
        title(agent),
        [
            Some(name.clone()),
            Some(approval.to_string()),
            agent.standby_for.as_ref().map(|it| format!("standby for {it}")),
        ],
    );
    details
        .line("State", [Some(state.to_string()), agent.silent_seconds.map(|seconds| format!("heard {seconds} s ago"))]);
    details.one("Version", &facts.version);
    details.line("Hosts", hosts(agent).map(Some));
    if let Some(broker) = &facts.broker {
        details.one("Listens on", &broker.listen);
        details.line("Allows", broker.folders.iter().cloned().map(Some));
    } else {
        details.line("Plugins", facts.plugins.iter().map(|plugin| Some(format!("{} {}", plugin.name, plugin.version))));
        let free = agent.memory_free_bytes.map(|bytes| format!("{} free", ByteSize(bytes)));
        details.line("Memory", [Some(ByteSize(facts.memory_limit_bytes).to_string()), free]);
        details.one("Workers", facts.load_workers);
    }
    details.line("Relay key", [facts.relay_key.map(String::from)]);
    details.one("Certificate", format!("until {}", agent.certificate_expires_at));
    details.0
}
