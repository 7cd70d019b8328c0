//! The demo's child processes.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, ensure};
use sqlflow_platform::shield_from_ctrl_c;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

/// The first start compiles the connectors.
pub const START_TIME: Duration = Duration::from_secs(180);

pub struct Services<'a> {
    pub dir: &'a Path,
    running: Vec<(&'static str, Child)>,
}

impl<'a> Services<'a> {
    pub fn in_folder(dir: &'a Path) -> Self {
        Services { dir, running: Vec::new() }
    }

    pub async fn kill(self) {
        for (_, mut child) in self.running {
            child.kill().await.ok();
        }
    }

    /// `name` is that of its state folder and its log.
    pub fn spawn(&mut self, name: &'static str, arguments: &[&str], token: Option<&str>) -> anyhow::Result<()> {
        let mut command = std::process::Command::new(env::current_exe()?);
        command.args(arguments).args(["--state-dir", name]).current_dir(self.dir);
        // Settings that are meant for a real installation must not lead these to it.
        command.env_remove("SQLFLOW_STORE").env_remove("SQLFLOW_JOIN").envs(token.map(|token| ("SQLFLOW_JOIN", token)));
        // The copy still has to catch up after Ctrl-C.
        shield_from_ctrl_c(&mut command)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(fs::File::create(self.dir.join(format!("{name}.log")))?);
        self.running.push((name, Command::from(command).kill_on_drop(true).spawn()?));
        Ok(())
    }

    /// Repeats `attempt` until it gives something, or a service has ended.
    pub async fn until<T>(&mut self, attempt: impl AsyncFn() -> Option<T>) -> anyhow::Result<T> {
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
