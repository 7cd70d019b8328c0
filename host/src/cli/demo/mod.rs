//! A whole installation in a temporary folder, with a pipeline that has work to do.

mod shop;

use std::convert::Infallible;
use std::net::TcpListener;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context as _, bail, ensure};
use clap::Args;
use sqlflow_control::api::admin::{PairRequest, Until, WaitRequest};
use sqlflow_control::client::Client;
use sqlflow_control::context::Context;
use sqlflow_control::server::CONTEXT_FILE;
use sqlflow_control::spec::{PipelineName, PipelineSpec};
use sqlflow_control::status::PipelineState;
use sqlflow_platform::{hangup_signal, shield_from_ctrl_c, stop_signal};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use super::output::print;

const CAPTURE: &str = "near-source";
const APPLY: &str = "near-target";
/// The first start compiles the connectors.
const START_TIME: Duration = Duration::from_secs(180);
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
    let mut services = Services { dir: dir.path(), running: Vec::new() };
    let outcome = async {
        let (client, name) = tokio::select! {
            started = services.start(listen, &source, &target) => started?,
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
    for (_, child) in &mut services.running {
        child.kill().await.ok();
    }
    outcome
}

struct Services<'a> {
    dir: &'a Path,
    running: Vec<(&'static str, Child)>,
}

impl Services<'_> {
    async fn start(
        &mut self,
        listen: Option<String>,
        source: &Path,
        target: &Path,
    ) -> anyhow::Result<(Client, PipelineName)> {
        let listen = listen.map_or_else(|| free_port().map(|port| format!("127.0.0.1:{port}")), Ok)?;
        self.spawn("control", &["control", "--listen", &listen], None)?;
        let context_file = self.dir.join("control").join(CONTEXT_FILE);
        let context = self.until(async || Context::read(&context_file).ok()).await?;
        let client = context.client()?;
        for name in [CAPTURE, APPLY] {
            let token = self.until(async || client.issue_join_token(START_TIME.as_secs()).await.ok()).await?.token;
            self.spawn(
                name,
                &["agent", "--control", &context.address, "--name", name, "--advertise=127.0.0.1", "--allow=data"],
                Some(&token),
            )?;
            self.until(async || client.approve(name).await.ok()).await?;
        }
        client
            .pair(
                CAPTURE,
                APPLY,
                &PairRequest {
                    host: Some("127.0.0.1".into()),
                    port: Some(free_port()?.try_into()?),
                    ..PairRequest::default()
                },
            )
            .await?;

        let url = |path: &Path| {
            format!("sqlite:{}", path.display().to_string().replace('%', "%25").replace('?', "%3F")).parse()
        };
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

    fn spawn(&mut self, name: &'static str, arguments: &[&str], token: Option<&str>) -> anyhow::Result<()> {
        let mut command = std::process::Command::new(env::current_exe()?);
        command.args(arguments).args(["--state-dir", name]).current_dir(self.dir);
        // Settings that are meant for a real installation must not lead these to it.
        command.env_remove("SQLFLOW_STORE").env_remove("SQLFLOW_JOIN").envs(token.map(|token| ("SQLFLOW_JOIN", token)));
        // They are needed for the comparison.
        shield_from_ctrl_c(&mut command)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(fs::File::create(self.dir.join(format!("{name}.log")))?);
        self.running.push((name, Command::from(command).kill_on_drop(true).spawn()?));
        Ok(())
    }

    async fn until<T>(&mut self, attempt: impl AsyncFn() -> Option<T>) -> anyhow::Result<T> {
        let attempts = async {
            loop {
                if let Some(outcome) = attempt().await {
                    return Ok(outcome);
                }
                for (name, child) in &mut self.running {
                    let log = || fs::read_to_string(self.dir.join(format!("{name}.log"))).unwrap_or_default();
                    ensure!(
                        child.try_wait()?.is_none(),
                        "{name} has ended: {}",
                        log().trim().trim_start_matches("error: ")
                    );
                }
                sleep(Duration::from_millis(100)).await;
            }
        };
        timeout(START_TIME, attempts).await.context("the demo's processes did not start")?
    }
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
