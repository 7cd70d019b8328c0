//! A whole installation in a temporary folder, with a pipeline that has work to do.

mod services;
mod shop;

use std::convert::Infallible;
use std::net::TcpListener;
use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context as _, bail};
use clap::Args;
use sqlflow_control::api::admin::{PairRequest, Until, WaitRequest};
use sqlflow_control::client::Client;
use sqlflow_control::context::Context;
use sqlflow_control::server::CONTEXT_FILE;
use sqlflow_control::spec::{DatabaseUrl, PipelineName, PipelineSpec};
use sqlflow_control::status::PipelineState;
use sqlflow_platform::{hangup_signal, stop_signal};
use tokio::time::sleep;

use self::services::{START_TIME, Services};
use super::output::print;

const CAPTURE: &str = "near-source";
const APPLY: &str = "near-target";
const REPORT_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct DemoArguments {
    /// Stop by itself after this long [default: at Ctrl-C]
    #[arg(long)]
    seconds: Option<u64>,
    /// Where the control plane serves [default: a free port on loopback]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
}

pub async fn run(DemoArguments { seconds, listen }: DemoArguments) -> anyhow::Result<()> {
    // The processes that it starts would outlast a closed terminal.
    let (stop, hangup) = (stop_signal()?, hangup_signal()?);
    let mut stop = std::pin::pin!(async move {
        tokio::select! {
            () = stop => {}
            () = hangup => {}
        }
    });
    let dir = tempfile::Builder::new().prefix("sqlflow-demo-").tempdir().context("cannot make a temporary folder")?;
    let (source, target) = (dir.path().join("data/shop.db"), dir.path().join("data/copy.db"));
    fs::create_dir(dir.path().join("data"))?;
    print("Starting a control plane and two agents, and relaying one SQLite file to another while it is written to.")?;
    let writer = shop::Writer::start(&source)?;
    let mut services = Services::in_folder(dir.path());
    let outcome = async {
        let (client, name) = tokio::select! {
            started = start(&mut services, listen, &source, &target) => started?,
            () = &mut stop => return Ok(()),
        };
        tokio::select! {
            Err(error) = report(&client, &name) => return Err(error),
            () = sleep(seconds.map_or(Duration::MAX, Duration::from_secs)) => {}
            () = &mut stop => {}
        }
        print("Stopping the writer, and waiting for the copy to catch up.")?;
        writer.stop()?;
        client.wait(&name, &WaitRequest { until: Until::CaughtUp, target: None }).await?;
        let rows = shop::compare(&source, &target)?;
        Ok(print(format_args!("Every table is equal in both files, with {rows} rows in all. Cleaning up."))?)
    };
    let outcome = outcome.await;
    services.kill().await;
    outcome
}

async fn start(
    services: &mut Services<'_>,
    listen: Option<String>,
    source: &Path,
    target: &Path,
) -> anyhow::Result<(Client, PipelineName)> {
    let listen = listen.map_or_else(|| free_port().map(|port| format!("127.0.0.1:{port}")), Ok)?;
    services.spawn("control", &["control", "--listen", &listen], None)?;
    let context_file = services.dir.join("control").join(CONTEXT_FILE);
    let context = services.until(async || Context::read(&context_file).ok()).await?;
    let client = context.client()?;
    for name in [CAPTURE, APPLY] {
        let token = services.until(async || client.issue_join_token(START_TIME.as_secs()).await.ok()).await?.token;
        services.spawn(
            name,
            &["agent", "--control", &context.address, "--name", name, "--advertise=127.0.0.1", "--allow=data"],
            Some(&token),
        )?;
        services.until(async || client.approve(name).await.ok()).await?;
    }
    let (host, port) = (Some("127.0.0.1".into()), Some(free_port()?.try_into()?));
    client.pair(CAPTURE, APPLY, &PairRequest { host, port, ..PairRequest::default() }).await?;

    let url = |path: &Path| DatabaseUrl::of_path("sqlite", path);
    let mut spec = PipelineSpec {
        name: "demo".parse()?,
        runs_on: Some(CAPTURE.into()),
        ..PipelineSpec::between(url(source)?, url(target)?)
    };
    spec.targets[0].apply_on = Some(APPLY.into());
    client.apply(&spec).await?;
    print(format_args!(
        "\nOpen {}/#/sign-in/{}\nIts certificate is its own, so a browser will ask. Or, in another terminal:\n  export SQLFLOW_CONTEXT={}\n  \
             {} pipeline status demo\nThe source is {}, and its copy {}.\nCtrl-C stops the demo.\n",
        context.address,
        context.token.0,
        context_file.display(),
        env::current_exe()?.display(),
        source.display(),
        target.display()
    ))?;
    Ok((client, spec.name))
}

fn free_port() -> std::io::Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

async fn report(client: &Client, name: &PipelineName) -> anyhow::Result<Infallible> {
    loop {
        let progress = client.status(name).await?.progress;
        match progress.fault {
            Some(fault) if progress.state == PipelineState::Failed => bail!(fault),
            _ => print(progress)?,
        }
        sleep(REPORT_INTERVAL).await;
    }
}
