//! What every command for a control plane takes.

use std::path::PathBuf;

use anyhow::Context as _;
use clap::{Args, Subcommand};
use sqlflow_control::api::admin::Page;
use sqlflow_control::client::Client;
use sqlflow_control::context::Context;
use sqlflow_control::time::Timestamp;

#[derive(Args)]
pub struct Access {
    /// The file that names the control plane and logs in to it, such as its admin.toml
    #[arg(long, global = true, value_name = "FILE", env = "SQLFLOW_CONTEXT", display_order = 900)]
    context: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true, display_order = 900)]
    pub json: bool,
}

impl Access {
    pub fn context(&self) -> anyhow::Result<Context> {
        let missing = "set SQLFLOW_CONTEXT to the admin.toml in the control plane's state folder";
        Context::read(self.context.as_ref().context(missing)?)
    }

    /// Also says whether JSON is wanted.
    pub fn open(&self) -> anyhow::Result<(Client, bool)> {
        Ok((self.context()?.client()?, self.json))
    }
}

#[derive(Args)]
pub struct Remote<C: Subcommand> {
    #[command(flatten)]
    pub access: Access,
    #[command(subcommand)]
    pub command: C,
}

#[derive(Args)]
pub struct PageArguments {
    /// How many of the latest entries to show [default: 100]
    #[arg(long)]
    limit: Option<u32>,
    /// Only those before this time, as in 2027-01-31T12:00:00Z
    #[arg(long, value_name = "TIME")]
    before: Option<humantime::Timestamp>,
}

impl From<PageArguments> for Page {
    fn from(PageArguments { limit, before }: PageArguments) -> Page {
        Page { limit, before: before.map(|time| Timestamp::from(*time)) }
    }
}
