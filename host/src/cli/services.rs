//! The commands that run until they are stopped.

use std::net::ToSocketAddrs;
use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use sqlflow_control::client::Client;
use sqlflow_control::plugin::PublicKey;
use sqlflow_control::server::{CONTEXT_FILE, Server, Settings};
use sqlflow_control::spec::{DatabaseUrl, check_name};
use sqlflow_platform::stop_signal;
use sqlflow_relay::identity::is_server_name;
#[cfg(feature = "ui")]
use sqlflow_ui::pages;

use super::resources::ResourceArguments;
use crate::member::{Credentials, Membership};
use crate::{agent, broker};

#[derive(Args)]
pub struct ControlArguments {
    /// Where to serve HTTPS
    #[arg(long, value_name = "HOST:PORT")]
    listen: String,
    /// A name or address at which browsers reach it, for its certificate. May be repeated
    #[arg(long, value_name = "HOST", value_parser = host)]
    advertise: Vec<String>,
    /// For the control plane's database, and the admin.toml that commands log in with
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    /// A PostgreSQL database for the state, which several control planes can share [default: SQLite in --state-dir]
    #[arg(long, value_name = "URL", env = "SQLFLOW_STORE", hide_env_values = true)]
    store: Option<String>,
    /// The settings file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Args)]
pub struct MemberArguments {
    /// The control plane, as https://HOST:PORT; several are separated by commas
    #[arg(long, value_name = "URL", required = true)]
    control: Vec<String>,
    /// From `sqlflow agents token`; needed only the first time
    #[arg(long, value_name = "TOKEN", env = "SQLFLOW_JOIN", hide_env_values = true)]
    join: Option<String>,
    /// What pipeline files call it
    #[arg(long)]
    name: String,
    /// A name or address at which agents find it; may be repeated [default: the machine's own]
    #[arg(long, value_name = "HOST", value_parser = host)]
    advertise: Vec<String>,
    /// Where to serve /metrics and /healthz, over plain HTTP and to anyone
    #[arg(long, value_name = "HOST:PORT")]
    metrics_listen: Option<String>,
}

#[derive(Args)]
pub struct AgentArguments {
    #[command(flatten)]
    member: MemberArguments,
    /// For the agent's identity, spools and secrets
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    /// A folder whose files pipelines may name; may be repeated [default: only the secrets folder]
    #[arg(long, value_name = "DIR")]
    allow: Vec<PathBuf>,
    /// A key whose plugins it takes from the control plane, as `sqlflow plugin key` prints it; may be repeated
    #[arg(long = "trust-key", value_name = "KEY")]
    trusted_keys: Vec<PublicKey>,
    #[command(flatten)]
    resources: ResourceArguments,
}

#[derive(Args)]
pub struct BrokerArguments {
    #[command(flatten)]
    member: MemberArguments,
    /// For the broker's identity
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    /// Where agents connect
    #[arg(long, value_name = "HOST:PORT")]
    listen: String,
    /// The folders that it may read, and nothing outside them; may be repeated
    #[arg(long, value_name = "DIR", required = true, num_args = 1..)]
    allow: Vec<PathBuf>,
}

impl MemberArguments {
    fn parse(self) -> anyhow::Result<Membership> {
        let MemberArguments { control, join, name, advertise, metrics_listen } = self;
        check_name(&name).context("--name is not valid")?;
        Client::parse_addresses(&control.join(","))?;
        let join = join.map(|token| token.parse()).transpose()?;
        Ok(Membership {
            credentials: Credentials { control: control.join(","), name, join },
            advertised: advertise,
            metrics_listen,
        })
    }
}

pub trait ServiceArguments {
    /// Finds the mistakes that show without starting the service.
    fn check(self) -> anyhow::Result<()>;
}

impl ServiceArguments for AgentArguments {
    fn check(self) -> anyhow::Result<()> {
        self.member.parse().and(self.resources.in_folder(self.state_dir, None)).map(drop)
    }
}

impl ServiceArguments for BrokerArguments {
    fn check(self) -> anyhow::Result<()> {
        self.listen.to_socket_addrs().context("give --listen as HOST:PORT")?;
        self.member.parse().map(drop)
    }
}

impl ServiceArguments for ControlArguments {
    fn check(self) -> anyhow::Result<()> {
        self.listen.to_socket_addrs().context("give --listen as HOST:PORT")?;
        self.store.map(|url| url.parse::<DatabaseUrl>()).transpose().context("--store")?;
        Settings::read(self.config.as_deref()).map(drop)
    }
}

fn host(text: &str) -> Result<String, &'static str> {
    is_server_name(text).then(|| text.to_owned()).ok_or("give a host name or an IP address, with no port")
}

#[cfg(not(feature = "ui"))]
fn pages() -> axum::Router {
    let text = "This SQLFlow control plane is built without its web UI. /v1/openapi.json describes its API.\n";
    axum::Router::new().route("/", axum::routing::get(async move || text))
}

pub async fn control(arguments: ControlArguments) -> anyhow::Result<()> {
    let ControlArguments { listen, advertise, state_dir, store, config } = arguments;
    let stop = stop_signal()?;
    let store = store.map(|url| url.parse()).transpose().context("--store")?;
    let server = Server::bind(&listen, &advertise, &state_dir, store, Settings::read(config.as_deref())?).await?;
    let context = std::path::absolute(state_dir.join(CONTEXT_FILE))?;
    tracing::info!(
        "serving {}; browsers and commands sign in with the token in SQLFLOW_CONTEXT={}",
        server.address(),
        context.display()
    );
    server.serve(pages(), stop).await;
    Ok(())
}

pub async fn agent(arguments: AgentArguments) -> anyhow::Result<()> {
    let AgentArguments { member, state_dir, allow, trusted_keys, resources } = arguments;
    agent::run(member.parse()?, resources.in_folder(state_dir, Some(allow))?, trusted_keys, stop_signal()?).await
}

pub async fn broker(BrokerArguments { member, state_dir, listen, allow }: BrokerArguments) -> anyhow::Result<()> {
    let options = broker::Options { membership: member.parse()?, state_dir, listen, allowed_folders: allow };
    broker::run(options, stop_signal()?).await
}
