//! What all pipelines of one process share.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::available_parallelism;

use anyhow::Context;
use sqlflow_control::spec::PipelineName;

use super::folder::Folder;
use crate::sandbox::Sandbox;

const WORKERS_VARIABLE: &str = "SQLFLOW_LOAD_WORKERS";
pub const MAX_WORKERS: usize = 64;
/// More is seldom faster, and each worker holds a connection to the database.
const MAX_DEFAULT_WORKERS: usize = 8;

pub struct Site {
    state_dir: PathBuf,
    pub(super) sandbox: Sandbox,
    /// How many chunks are read or written, and how many indexes are built, at once.
    pub(super) workers: usize,
}

impl Site {
    /// Creates nothing in `state_dir`.
    pub async fn open(state_dir: &Path, plugins: &[PathBuf]) -> anyhow::Result<Arc<Site>> {
        let workers = load_workers()?;
        Ok(Arc::new(Site { state_dir: state_dir.to_owned(), sandbox: Sandbox::load(plugins).await?, workers }))
    }

    pub(super) fn folder(&self, pipeline: &PipelineName) -> Folder {
        Folder::new(&self.state_dir, pipeline)
    }

    pub(super) fn secret_file(&self, name: &str) -> PathBuf {
        self.state_dir.join("secrets").join(name)
    }
}

fn load_workers() -> anyhow::Result<usize> {
    let default = available_parallelism().map_or(1, usize::from).min(MAX_DEFAULT_WORKERS);
    let Some(text) = env::var_os(WORKERS_VARIABLE) else { return Ok(default) };
    let workers = text.to_str().and_then(|text| text.trim().parse().ok());
    workers.filter(|workers| (1..=MAX_WORKERS).contains(workers)).with_context(|| {
        format!(
            "{WORKERS_VARIABLE} is {text:?}; give a whole number from 1 to {MAX_WORKERS}, or unset it for the default, \
             which is {default} here (the processor count, at most {MAX_DEFAULT_WORKERS})"
        )
    })
}
