//! Signing, and the control plane's store.

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use sqlflow_control::api::admin::{Outcome, PinStatus, PluginInfo};
use sqlflow_control::plugin::{Digest, Release, SigningKey};

use super::describe;
use crate::cli::output::{remark, show, table};
use crate::cli::remote::Access;
use crate::memory::Budget;
use crate::sandbox::{Sandbox, read_component};

#[derive(Args)]
pub struct KeyArguments {
    /// An Ed25519 key in PEM [default: ~/.config/sqlflow/plugin-key.pem, which is made on first use]
    #[arg(long, value_name = "FILE", env = "SQLFLOW_PLUGIN_KEY")]
    key: Option<PathBuf>,
}

impl KeyArguments {
    fn open(&self) -> anyhow::Result<SigningKey> {
        let own = || Some(dirs::config_dir()?.join("sqlflow/plugin-key.pem"));
        let path = self.key.clone().or_else(own).context("this user has no home folder; give --key")?;
        if self.key.is_some() || path.exists() {
            return SigningKey::read(&path);
        }
        SigningKey::create(&path).inspect(|_| remark(format_args!("Made the signing key {}.", path.display())))
    }
}

pub fn key(key: &KeyArguments, json: bool) -> anyhow::Result<()> {
    show(json, &key.open()?.public(), |public| vec![public.to_string()])
}

pub async fn publish(access: &Access, file: &Path, key: &KeyArguments) -> anyhow::Result<()> {
    let ((client, json), component) = (access.open()?, read_component(file)?);
    let sandbox = Sandbox::open(&[], Budget::new(None)?).await?;
    let manifest = sandbox.load(&file.display().to_string(), component.clone()).await?.manifest.clone();
    let signature = key.open()?.sign(Digest::of(&component));
    show(json, &client.publish(manifest, signature, &component).await?, details)
}

pub async fn approve(access: &Access, name: &str, version: &str) -> anyhow::Result<()> {
    let (client, json) = access.open()?;
    show(json, &client.approve_plugin(name, version).await?, details)
}

pub async fn remove(access: &Access, name: &str, version: &str) -> anyhow::Result<()> {
    let (client, json) = access.open()?;
    show(json, &client.remove_plugin(name, version).await?, |()| vec![format!("{name} {version} is removed.")])
}

pub async fn list(access: &Access) -> anyhow::Result<()> {
    let (client, json) = access.open()?;
    let row = |PluginInfo { release: Release { manifest, digest, signatures, .. }, is_approved, used_by, .. }: &PluginInfo| {
        [
            manifest.name.clone(),
            manifest.version.clone(),
            format!("{digest:.19}"),
            joined(signatures.iter().map(|signature| format!("{:.20}", signature.key))),
            joined(&manifest.capabilities),
            if *is_approved { "approved" } else { "pending" }.to_owned(),
            joined(used_by),
        ]
    };
    let heads = ["NAME", "VERSION", "DIGEST", "SIGNED BY", "ASKS FOR", "STATE", "USED BY"];
    show(json, &client.plugins().await?, |all| table(heads, all.iter().map(row)))
}

pub fn show_swap(access: &Access, plugin: &str, outcome: &Outcome) -> anyhow::Result<()> {
    show(access.json, outcome, |Outcome { status, notes }| {
        let pins = status.plugins.iter().filter(|pin| pin.name == plugin);
        let runs = |pin: &PinStatus| {
            format!("Pipeline {} runs {plugin} {}, and is {}", status.name, pin.version, status.progress)
        };
        notes.iter().cloned().chain(pins.map(runs)).collect()
    })
}

fn details(PluginInfo { release, is_approved, .. }: &PluginInfo) -> Vec<String> {
    let mut details = describe::manifest(&release.manifest, Some(release.digest));
    details.line("Signed by", release.signatures.iter().map(|signature| Some(signature.key.to_string())));
    let pending = format!("pending; `sqlflow plugin approve {}` lets pipelines use it", release.manifest.label());
    details.one("State", if *is_approved { "approved" } else { &pending });
    details.0
}

fn joined(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
