//! An author's loop.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use clap::Args;
use serde_json::json;
use sqlflow_control::plugin::BUILT_IN;
use sqlflow_control::spec::DatabaseUrl;

use super::describe;
use crate::cli::output::{print, show, table};
use crate::memory::Budget;
use crate::pipeline::{Resources, Site, Waits};
use crate::plugins::conformance::{self, Finding, Rate, Subject, Verdict};
use crate::plugins::project::{self, Language};
use crate::sandbox::{Connector, Sandbox, read_component};

#[derive(Args)]
pub struct TestArguments {
    /// A component, a project's folder to build first, or the name of a built-in connector
    #[arg(default_value = ".")]
    plugin: PathBuf,
    /// An empty database that can be thrown away [default: a temporary file or folder, if the connector takes one]
    #[arg(long)]
    url: Option<String>,
    /// The same database, for a built-in connector to take the role that this one lacks
    #[arg(long, value_name = "URL")]
    partner: Option<String>,
    /// Test the capture mode `log-files`, on this folder
    #[arg(long, value_name = "DIR")]
    log_folder: Option<String>,
}

pub fn new(folder: &Path, language: Language) -> anyhow::Result<()> {
    project::create(folder, language)?;
    Ok(print(format_args!("Made {}. In that folder, run `sqlflow plugin test`.", folder.display()))?)
}

pub async fn build(folder: &Path, json: bool) -> anyhow::Result<()> {
    let file = project::build(folder)?;
    let connector = load(&file).await?;
    let built = json!({"file": file, "digest": connector.digest, "manifest": connector.manifest});
    show(json, &built, |_| vec![format!("Built {} as {}.", connector.manifest.label(), file.display())])
}

pub async fn inspect(plugin: &Path, json: bool) -> anyhow::Result<()> {
    let connector = load(plugin).await?;
    let found = json!({"digest": connector.digest, "manifest": connector.manifest});
    show(json, &found, |_| describe::manifest(&connector.manifest, connector.digest).0)
}

async fn load(plugin: &Path) -> anyhow::Result<Arc<Connector>> {
    let sandbox = Sandbox::open(&[], Budget::new(None)?).await?;
    Ok(match built_in(plugin) {
        Some(name) => sandbox.connector_for(name).await?,
        None => sandbox.load(&plugin.display().to_string(), read_component(plugin)?).await?,
    })
}

fn built_in(plugin: &Path) -> Option<&'static str> {
    BUILT_IN.iter().map(|it| it.name.as_str()).find(|name| plugin.as_os_str() == *name)
}

pub async fn test(TestArguments { plugin, url, partner, log_folder }: TestArguments, json: bool) -> anyhow::Result<()> {
    let file = match built_in(&plugin) {
        Some(_) => None,
        None if plugin.is_dir() => Some(project::build(&plugin)?),
        None => Some(plugin.clone()),
    };
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let site = Site::open(Resources {
        state_dir: scratch.path().join("state"),
        plugins: file.into_iter().collect(),
        memory_limit_bytes: None,
        spool_quota_bytes: 0,
        snapshot_age: std::time::Duration::MAX,
        restart_waits: Waits::DEFAULT.parse().expect("the default is valid"),
        allowed_folders: None,
    });
    let site = site.await?;
    let connector = match built_in(&plugin) {
        Some(name) => site.connector_for(name).await?,
        None => site.sandbox.from_files[0].clone(),
    };
    let (manifest, scheme) = (&connector.manifest, &connector.manifest.schemes[0].name);
    let url: DatabaseUrl = match url {
        Some(url) => url.parse().context("--url")?,
        None if connector.uses_path() && manifest.is_target => {
            DatabaseUrl::of_path(scheme, &scratch.path().join("database"))?
        }
        None => bail!("give --url a database to test on, as in {}", manifest.example_url),
    };
    ensure!(manifest.scheme(url.scheme()).is_some(), "--url must start with `{scheme}:`, to reach this connector");
    let subject =
        Subject { url, partner: partner.map(|url| url.parse()).transpose().context("--partner")?, log_folder };

    let mut findings = Vec::new();
    let tell = |finding| {
        if !json {
            print(line(&finding)).ok();
        }
        findings.push(finding);
    };
    let rates = conformance::run(site, subject, tell).await;
    let measured = rates.as_deref().unwrap_or_default();
    let failure = findings.iter().find_map(|Finding { check, verdict }| match verdict {
        Verdict::Failed(fault) => Some((check, fault.clone())),
        _ => None,
    });
    show(json, &json!({"checks": findings, "throughput": measured}), |_| match failure {
        Some(_) => Vec::new(),
        None => summary(&manifest.label(), &findings, measured),
    })?;
    match failure {
        Some((check, fault)) => Err(fault).context(format!("it fails \"{}\"", check.promise())),
        None => Ok(rates.map(drop)?),
    }
}

fn line(Finding { check, verdict }: &Finding) -> String {
    match verdict {
        Verdict::Passed(detail) => format!("ok       {} ({detail})", check.promise()),
        Verdict::Skipped(why) => format!("skipped  {}: {why}", check.promise()),
        Verdict::Failed(_) => format!("FAILED   {}", check.promise()),
    }
}

fn summary(label: &str, findings: &[Finding], rates: &[Rate]) -> Vec<String> {
    let row =
        |it: &Rate| [it.work.to_owned(), it.rows_per_second.to_string(), ByteSize(it.bytes_per_second).to_string()];
    let passed = findings.iter().filter(|finding| matches!(finding.verdict, Verdict::Passed(_))).count();
    let tally = format!("{label} passes {passed} checks, and {} are skipped.", findings.len() - passed);
    let rates = table(["ONE INSTANCE", "ROWS/S", "BYTES/S"], rates.iter().map(row));
    [vec![String::new()], rates, vec![String::new(), tally]].concat()
}
