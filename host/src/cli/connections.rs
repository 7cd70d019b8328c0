//! The commands that try a database from an agent.

use anyhow::Context;
use clap::{Args, Subcommand};
use sqlflow_control::api::admin::{ConnectionRequest, Side};
use sqlflow_control::spec::{DatabaseUrl, SourceSpec};

use super::output::{show, table};
use super::remote::Remote;

#[derive(Args)]
pub struct DatabaseArguments {
    /// The database. `localhost` is the agent's machine
    url: String,
    /// A file in the agent's secrets folder that holds the password
    #[arg(long, value_name = "NAME")]
    password_secret: Option<String>,
}

impl DatabaseArguments {
    pub fn parse(self) -> anyhow::Result<(DatabaseUrl, Option<String>)> {
        Ok((self.url.parse().context("the URL is not valid")?, self.password_secret))
    }
}

#[derive(Subcommand)]
pub enum ConnectionCommand {
    /// Connect and log in
    Test {
        /// The agent that connects
        agent: String,
        #[command(flatten)]
        database: DatabaseArguments,
        /// Connect as to a target, and not as to a source
        #[arg(long)]
        target: bool,
    },
    /// List the tables that could be replicated
    Tables {
        /// The agent that connects
        agent: String,
        #[command(flatten)]
        database: DatabaseArguments,
        /// Only those that match; may be repeated
        #[arg(long = "table", value_name = "PATTERN")]
        tables: Vec<String>,
    },
}

pub async fn run(remote: Remote<ConnectionCommand>) -> anyhow::Result<()> {
    let (client, json) = remote.access.open()?;
    match remote.command {
        ConnectionCommand::Test { agent, database, target } => {
            let ((url, password_secret), side) = (database.parse()?, if target { Side::Target } else { Side::Source });
            let connected = client.test_connection(&agent, &ConnectionRequest { side, url, password_secret }).await?;
            show(json, &connected, |it| vec![format!("Agent {agent} connects to {}.", it.url)])
        }
        ConnectionCommand::Tables { agent, database, tables } => {
            let (url, password_secret) = database.parse()?;
            let tables =
                client.list_tables(&agent, &SourceSpec { tables, password_secret, ..SourceSpec::at(url) }).await?;
            show(json, &tables, |tables| {
                let rows = tables
                    .iter()
                    .map(|it| [it.schema.clone(), it.name.clone(), it.estimated_rows.to_string(), it.key.join(", ")]);
                table(["SCHEMA", "TABLE", "ROWS (ESTIMATED)", "KEY"], rows)
            })
        }
    }
}
