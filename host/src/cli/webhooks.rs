//! The commands for webhooks.

use anyhow::Context;
use bytesize::ByteSize;
use clap::Subcommand;
use sqlflow_control::api::admin::WebhookRequest;
use sqlflow_control::spec::parse_size;

use super::output::{show, table};
use super::remote::Remote;

const NEVER: &str = "none";

#[derive(Subcommand)]
pub enum WebhooksCommand {
    /// Add a webhook, or change the one of that name
    Add {
        /// What the webhook is called here
        name: String,
        /// Where its notices are posted
        url: String,
        /// The lag to tell of, or `none`
        #[arg(long, value_name = "TIME", default_value = "5m")]
        lag: String,
        /// The retained log to tell of, or `none`
        #[arg(long, value_name = "SIZE", default_value = "10GiB")]
        retained_log: String,
    },
    /// List the webhooks
    List,
    /// Send a test notice
    Test {
        /// What the webhook is called here
        name: String,
    },
    /// Remove a webhook
    Remove {
        /// What the webhook is called here
        name: String,
    },
}

pub async fn run(remote: Remote<WebhooksCommand>) -> anyhow::Result<()> {
    let (client, json) = remote.access.open()?;
    match remote.command {
        WebhooksCommand::Add { name, url, lag, retained_log } => {
            let lag = (lag != NEVER).then(|| humantime::parse_duration(&lag)).transpose().context("--lag")?;
            let retained_log_bytes =
                (retained_log != NEVER).then(|| parse_size(&retained_log)).transpose().context("--retained-log")?;
            let request = WebhookRequest { url, lag_seconds: lag.map(|lag| lag.as_secs()), retained_log_bytes };
            show(json, &client.set_webhook(&name, &request).await?, |it| {
                vec![format!("Webhook {name} tells {}.", it.origin)]
            })
        }
        WebhooksCommand::List => show(json, &client.webhooks().await?, |webhooks| {
            let rows = webhooks.iter().map(|it| {
                let lag = it.lag_seconds.map_or(NEVER.into(), |seconds| format!("{seconds} s"));
                let log = it.retained_log_bytes.map_or(NEVER.into(), |bytes| ByteSize(bytes).to_string());
                [it.name.clone(), it.origin.clone(), lag, log, it.trouble.clone().unwrap_or_default()]
            });
            table(["NAME", "TO", "LAG", "RETAINED LOG", "TROUBLE"], rows)
        }),
        WebhooksCommand::Test { name } => {
            show(json, &client.test_webhook(&name).await?, |()| vec![format!("Webhook {name} took the notice.")])
        }
        WebhooksCommand::Remove { name } => {
            show(json, &client.remove_webhook(&name).await?, |()| vec![format!("Webhook {name} is removed.")])
        }
    }
}
