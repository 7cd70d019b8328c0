//! One pipeline's files under the state folder.
//!
//! ```text
//! pipelines/NAME/lineage.json              which set-up on the source is this pipeline's
//! pipelines/NAME/door.json                 how to reach the `sqlflow run` that has the folder
//! pipelines/NAME/targets/TARGET/origin.json
//! pipelines/NAME/targets/TARGET/splits.json  how the tables that are being loaded were cut
//! spool/NAME/TARGET/{capture,apply}/
//! ```

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sqlflow_control::spec::PipelineName;
use sqlflow_control::state_file;
use sqlflow_control::status::Fault;
use sqlflow_relay::spool::{Point, Room, Spool};
use tokio_util::task::TaskTracker;

use super::faults::{crashed, spool_fault};
use super::shaping::Seal;
use crate::sandbox::model::{Catalog, TableId};

const LINEAGE_FILE: &str = "lineage.json";
const ORIGIN_FILE: &str = "origin.json";
const SPLITS_FILE: &str = "splits.json";
const TARGETS_FOLDER: &str = "targets";
const FILE_VERSION: u32 = 1;

#[derive(Clone, Copy)]
pub enum Side {
    Capture,
    Apply,
}

impl Side {
    /// If capture could fill a disk that both sides share, apply would have no room to take the backlog from it.
    pub fn spare_disk_bytes(self) -> u64 {
        match self {
            Side::Capture => 128 << 20,
            Side::Apply => 32 << 20,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Side::Capture => "capture",
            Side::Apply => "apply",
        }
    }
}

/// What capture needs in order to read the source for a target that cannot be asked.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub lineage: String,
    pub catalog: Arc<Catalog>,
    #[serde(default)]
    pub seal: Seal,
}

/// A table's chunks. They stay on this side, since they go into the source's SQL, and may hold keys that are masked.
#[derive(Clone, Serialize, Deserialize)]
pub struct Split {
    pub pass: u64,
    pub chunks: Vec<String>,
}

#[derive(Clone)]
pub struct Folder {
    pipeline: PipelineName,
    records: PathBuf,
    spools: PathBuf,
    spool_quota_bytes: u64,
}

/// One target's part of it.
pub struct TargetFolder(Folder);

impl Folder {
    pub fn new(state_dir: &Path, pipeline: &PipelineName, spool_quota_bytes: u64) -> Folder {
        let [records, spools] = ["pipelines", "spool"].map(|kind| state_dir.join(kind).join(pipeline.as_str()));
        Folder { pipeline: pipeline.clone(), records, spools, spool_quota_bytes }
    }

    pub fn target(&self, name: &str) -> TargetFolder {
        let (records, spools) = (self.records.join(TARGETS_FOLDER).join(name), self.spools.join(name));
        TargetFolder(Folder { records, spools, ..self.clone() })
    }

    /// Keeps everyone else from capturing here until the file is dropped.
    pub fn lock(&self) -> Result<File, Fault> {
        self.create()?;
        let file = File::create(self.records.join("lock")).map_err(|error| unusable(&self.records, error))?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::Error(error)) => Err(unusable(&self.records, error)),
            Err(TryLockError::WouldBlock) => {
                let message = format!("pipeline {} is running in another process", self.pipeline);
                Err(Fault::needs_operator("already-running", message).with_advice("Stop that one first."))
            }
        }
    }

    pub fn lineage(&self) -> Result<Option<String>, Fault> {
        self.read(LINEAGE_FILE)
    }

    pub fn save_lineage(&self, lineage: &str) -> Result<(), Fault> {
        self.write(LINEAGE_FILE, &lineage)
    }

    /// Removes the files of every target but those to `keep`.
    pub fn sweep(&self, keep: impl Fn(&str) -> bool) -> Result<(), Fault> {
        let entries = fs::read_dir(self.records.join(TARGETS_FOLDER)).into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        names.filter(|name| !keep(name)).try_for_each(|name| self.target(&name).0.remove())
    }

    pub fn remove(&self) -> Result<(), Fault> {
        let mut present = [&self.spools, &self.records].into_iter().filter(|dir| dir.exists());
        present.try_for_each(|dir| fs::remove_dir_all(dir).map_err(|error| unusable(dir, error)))
    }

    fn create(&self) -> Result<(), Fault> {
        sqlflow_platform::create_private_dir(&self.records).map_err(|error| unusable(&self.records, error))
    }

    pub fn read<T: DeserializeOwned>(&self, file: &str) -> Result<Option<T>, Fault> {
        state_file::read(&self.records.join(file), FILE_VERSION).map_err(state_fault)
    }

    pub fn write(&self, file: &str, content: &impl Serialize) -> Result<(), Fault> {
        self.create()?;
        state_file::write(&self.records.join(file), FILE_VERSION, content).map_err(state_fault)
    }
}

impl TargetFolder {
    /// Keeps everyone else from applying here until the file is dropped.
    pub fn lock(&self) -> Result<File, Fault> {
        self.0.lock()
    }

    /// Opening reads and checks every segment, which takes a while for a large backlog.
    pub async fn open_spool(
        &self,
        side: Side,
        lineage: &str,
        start: Point,
        tasks: &TaskTracker,
    ) -> Result<Spool, Fault> {
        let (dir, lineage) = (self.0.spools.join(side.name()), lineage.to_owned());
        let room = Room::new(self.0.spool_quota_bytes, side.spare_disk_bytes());
        tasks
            .spawn_blocking(move || Spool::open(&dir, &lineage, &start, room))
            .await
            .map_err(crashed)?
            .map_err(spool_fault)
    }

    pub fn origin(&self) -> Result<Option<Origin>, Fault> {
        self.0.read(ORIGIN_FILE)
    }

    pub fn save_origin(&self, origin: &Origin) -> Result<(), Fault> {
        self.0.write(ORIGIN_FILE, origin)
    }

    pub fn splits(&self) -> Result<BTreeMap<TableId, Split>, Fault> {
        self.0.read(SPLITS_FILE).map(Option::unwrap_or_default)
    }

    pub fn save_splits(&self, splits: &BTreeMap<TableId, Split>) -> Result<(), Fault> {
        if splits.is_empty() && self.splits()?.is_empty() { Ok(()) } else { self.0.write(SPLITS_FILE, splits) }
    }
}

/// What is spooled under one catalog means nothing under the next.
pub fn spool_name(lineage: &str, seal: &Seal) -> String {
    match seal.history.revisions {
        0 => lineage.to_owned(),
        revisions => format!("{lineage}.{revisions}"),
    }
}

pub fn unusable(dir: &Path, error: io::Error) -> Fault {
    Fault::needs_operator("state-unusable", format!("cannot use the folder {}: {error}", dir.display()))
        .with_advice("Give --state-dir a folder that this user may write to.")
}

fn state_fault(error: anyhow::Error) -> Fault {
    Fault::needs_operator("state-unusable", format!("{error:#}"))
}
