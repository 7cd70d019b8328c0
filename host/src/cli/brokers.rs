//! The commands for a pipeline's log brokers.

use std::path::PathBuf;

use clap::Subcommand;
use sqlflow_control::api::admin::{BrokerList, Outcome};
use sqlflow_control::spec::{PipelineName, PipelineSpec};

use super::output::{show, table};
use super::remote::Remote;

#[derive(Subcommand)]
pub enum BrokersCommand {
    /// List the brokers, with whether each can serve this pipeline
    List {
        /// The pipeline's name
        pipeline: PipelineName,
    },
    /// The same for a pipeline file
    Check {
        /// The pipeline file
        file: PathBuf,
    },
    /// Add a standby to a pipeline's brokers. The one in use stays in use
    Link {
        /// The pipeline's name
        pipeline: PipelineName,
        /// The broker's name
        broker: String,
    },
    /// Take a broker off a pipeline's list. It keeps its approval and its other pipelines
    Unlink {
        /// The pipeline's name
        pipeline: PipelineName,
        /// The broker's name
        broker: String,
    },
}

pub async fn run(remote: Remote<BrokersCommand>) -> anyhow::Result<()> {
    let (client, json) = remote.access.open()?;
    let listed = |Outcome { status, .. }: &Outcome| {
        vec![format!("Pipeline {} has the brokers {}.", status.name, status.brokers.join(", "))]
    };
    match remote.command {
        BrokersCommand::List { pipeline } => show(json, &client.brokers_of(&pipeline).await?, describe),
        BrokersCommand::Check { file } => {
            let spec = PipelineSpec::read(&file)?;
            show(json, &client.brokers_for(spec.capture_agent()?, &spec.source).await?, describe)
        }
        BrokersCommand::Link { pipeline, broker } => show(json, &client.link_broker(&pipeline, &broker).await?, listed),
        BrokersCommand::Unlink { pipeline, broker } => {
            show(json, &client.unlink_broker(&pipeline, &broker).await?, listed)
        }
    }
}

fn describe(BrokerList { folders, install_command, brokers }: &BrokerList) -> Vec<String> {
    let mut lines = vec![format!("The source's log is in {}.", folders.join(", ")), String::new()];
    let rows = brokers.iter().map(|broker| {
        let role = broker.role.map(|role| format!("{role}{}", if broker.is_in_use { ", in use" } else { "" }));
        let verdict = format!("{}: {}", if broker.is_eligible { "yes" } else { "no" }, broker.reason);
        [broker.name.clone(), broker.state.to_string(), role.unwrap_or_default(), verdict]
    });
    lines.extend(table(["NAME", "STATE", "ROLE", "ELIGIBLE"], rows));
    for broker in brokers {
        lines.extend([String::new(), broker.firewall.text.clone()]);
        if !broker.is_eligible {
            lines.push(format!("Run {} as: {}", broker.name, broker.install_command));
        }
    }
    lines.extend([
        String::new(),
        "A new broker, with a token from `sqlflow agents token`:".into(),
        format!("  {install_command}"),
    ]);
    lines
}
