//! The options of every command that runs connectors.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use clap::Args;
use sqlflow_control::spec::parse_size;

use crate::memory::{MIB, MIN_LIMIT_BYTES};
use crate::pipeline::{Resources, Waits};

const MIN_SPOOL_QUOTA_BYTES: u64 = 8 * MIB;

#[derive(Args)]
pub struct ResourceArguments {
    /// The most memory that the process takes; at least 512MiB [default: 80% of the machine's or its cgroup's]
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<String>,
    /// The most disk that each spool takes; at least 8MiB
    #[arg(long, value_name = "SIZE", default_value = "20GiB")]
    spool_quota: String,
    /// A connector to add; may be repeated
    #[arg(long = "plugin", value_name = "FILE.wasm")]
    plugins: Vec<PathBuf>,
    /// The five waits before a restart
    #[arg(long, value_name = "WAITS", default_value = Waits::DEFAULT)]
    restart_waits: Waits,
    /// How long a load begins chunks in one snapshot, before it takes another
    #[arg(long, value_name = "TIME", default_value = "15m")]
    snapshot_age: humantime::Duration,
}

impl ResourceArguments {
    pub fn in_folder(self, state_dir: PathBuf, allowed_folders: Option<Vec<PathBuf>>) -> anyhow::Result<Resources> {
        let memory_limit = self.memory_limit.map(|text| at_least("--memory-limit", &text, MIN_LIMIT_BYTES));
        let spool_quota_bytes = at_least("--spool-quota", &self.spool_quota, MIN_SPOOL_QUOTA_BYTES)?;
        Ok(Resources {
            state_dir,
            plugins: self.plugins,
            memory_limit_bytes: memory_limit.transpose()?,
            spool_quota_bytes,
            restart_waits: self.restart_waits,
            snapshot_age: self.snapshot_age.into(),
            allowed_folders,
        })
    }
}

fn at_least(option: &'static str, text: &str, min_bytes: u64) -> anyhow::Result<u64> {
    let bytes = parse_size(text).context(option)?;
    ensure!(
        bytes >= min_bytes,
        "{option} must be at least {} MiB, and {text} comes to {}",
        min_bytes / MIB,
        ByteSize(bytes)
    );
    Ok(bytes)
}
