//! What all pipelines of one process share.

use std::env;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread::available_parallelism;
use std::time::Duration;

use anyhow::Context;
use sqlflow_control::plugin::check_plugin_name;
use sqlflow_control::spec::PipelineName;
use sqlflow_control::status::Fault;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::folder::{Folder, unusable};
use super::journal::Journal;
use super::restarts::Waits;
use crate::file_access::FileAccess;
use crate::memory::Budget;
use crate::plugins::Pinned;
use crate::sandbox::{Connector, Sandbox};

const SECRETS_FOLDER: &str = "secrets";
const WORKERS_VARIABLE: &str = "SQLFLOW_LOAD_WORKERS";
pub const MAX_WORKERS: usize = 64;
/// More is seldom faster, and each worker holds a connection to the database.
const MAX_DEFAULT_WORKERS: usize = 8;
const TRIM_INTERVAL: Duration = Duration::from_secs(5);

pub struct Resources {
    pub state_dir: PathBuf,
    pub plugins: Vec<PathBuf>,
    pub memory_limit_bytes: Option<u64>,
    /// For each spool.
    pub spool_quota_bytes: u64,
    pub restart_waits: Waits,
    pub snapshot_age: Duration,
    /// Where pipelines may name files, besides the secrets folder. None is anywhere.
    pub allowed_folders: Option<Vec<PathBuf>>,
}

pub struct Site {
    resources: Arc<Resources>,
    pub sandbox: Arc<Sandbox>,
    /// These alone are not shared with a fork.
    pinned: Mutex<Vec<Pinned>>,
    pub memory: Arc<Budget>,
    pub workers: Workers,
    pub journal: Arc<Journal>,
    pub(super) files: Arc<FileAccess>,
    _trimmer: Arc<AbortOnDropHandle<()>>,
}

/// How many chunks are read or written, and how many indexes are built, at once.
#[derive(Clone, Copy)]
pub struct Workers {
    pub count: usize,
    pub is_chosen: bool,
}

impl Site {
    /// Creates nothing in the state folder.
    pub async fn open(resources: Resources) -> anyhow::Result<Arc<Site>> {
        let (workers, memory) = (load_workers()?, Budget::new(resources.memory_limit_bytes)?);
        let sandbox = Arc::new(Sandbox::open(&resources.plugins, memory.clone()).await?);
        let _trimmer = Arc::new(AbortOnDropHandle::new(tokio::spawn(async {
            loop {
                sqlflow_platform::return_freed_memory();
                sleep(TRIM_INTERVAL).await;
            }
        })));
        let files = Arc::new(match &resources.allowed_folders {
            Some(folders) => FileAccess::within(&resources.state_dir, SECRETS_FOLDER, folders)?,
            None => FileAccess::Anywhere,
        });
        let (resources, pinned, journal) = (Arc::new(resources), Mutex::default(), Arc::default());
        Ok(Arc::new(Site { resources, sandbox, pinned, memory, workers, journal, files, _trimmer }))
    }

    /// The same site for one pipeline, which may pin plugins of its own.
    pub fn fork(&self) -> Arc<Site> {
        Arc::new(Site {
            resources: self.resources.clone(),
            sandbox: self.sandbox.clone(),
            pinned: Mutex::default(),
            memory: self.memory.clone(),
            workers: self.workers,
            journal: self.journal.clone(),
            files: self.files.clone(),
            _trimmer: self._trimmer.clone(),
        })
    }

    pub fn pin(&self, plugins: impl IntoIterator<Item = Pinned>) {
        *self.pinned.lock().expect("no panic under the lock") = plugins.into_iter().collect();
    }

    /// A pinned plugin goes before one from a file, and none before a connector that is built in.
    pub async fn connector_for(&self, scheme: &str) -> Result<Arc<Connector>, Fault> {
        let serves = |it: &&Pinned| it.release.manifest.scheme(scheme).is_some() && check_plugin_name(scheme).is_ok();
        let pinned = self.pinned.lock().expect("no panic under the lock").iter().find(serves).cloned();
        match pinned {
            Some(pinned) => pinned.connector(&self.sandbox).await,
            None => self.sandbox.connector_for(scheme).await,
        }
    }

    pub(super) fn restart_waits(&self) -> Waits {
        self.resources.restart_waits
    }

    pub(super) fn snapshot_age(&self) -> Duration {
        self.resources.snapshot_age
    }

    pub fn folder(&self, pipeline: &PipelineName) -> Folder {
        Folder::new(&self.resources.state_dir, pipeline, self.resources.spool_quota_bytes)
    }

    /// Makes a random one, unless there is one of that name.
    pub(super) fn make_secret(&self, name: &str) -> Result<(), Fault> {
        let (folder, path) = (self.resources.state_dir.join(SECRETS_FOLDER), self.secret_file(name));
        let make = || {
            sqlflow_platform::create_private_dir(&folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            file.write_all(hex::encode(rand::random::<[u8; 32]>()).as_bytes())?;
            file.as_file().sync_all()?;
            file.persist_noclobber(&path)?;
            File::open(&folder)?.sync_all()
        };
        match if path.exists() { Ok(()) } else { make() } {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(unusable(&folder, error)),
            _ => Ok(()),
        }
    }

    pub(super) fn secret_file(&self, name: &str) -> PathBuf {
        self.resources.state_dir.join(SECRETS_FOLDER).join(name)
    }
}

fn load_workers() -> anyhow::Result<Workers> {
    let default = available_parallelism().map_or(1, usize::from).min(MAX_DEFAULT_WORKERS);
    let Some(text) = env::var_os(WORKERS_VARIABLE) else { return Ok(Workers { count: default, is_chosen: false }) };
    let count = text.to_str().and_then(|text| text.trim().parse().ok());
    let count = count.filter(|count| (1..=MAX_WORKERS).contains(count)).with_context(|| {
        format!(
            "{WORKERS_VARIABLE} is {text:?}; give a whole number from 1 to {MAX_WORKERS}, or unset it for the default, \
             which is {default} here (the processor count, at most {MAX_DEFAULT_WORKERS})"
        )
    })?;
    Ok(Workers { count, is_chosen: true })
}
