//! One pipeline's files under the state folder.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sqlflow_control::spec::PipelineName;
use sqlflow_control::state_file;
use sqlflow_control::status::Fault;
use sqlflow_relay::spool::{Point, Room, Spool};
use tokio_util::task::TaskTracker;

use super::setback::{crashed, spool_fault};
use crate::sandbox::model::Catalog;

const ORIGIN_FILE: &str = "source.json";
const CLAIM_FILE: &str = "target.json";
const FILE_VERSION: u32 = 1;

#[derive(Clone, Copy)]
pub enum Side {
    Capture,
    Apply,
}

impl Side {
    /// If capture could fill a disk that both sides share, apply would have no room to take the backlog from it.
    fn spare_disk_bytes(self) -> u64 {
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

/// What capture needs in order to read the source, or to clean it, when the target cannot be asked.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub lineage: String,
    pub catalog: Catalog,
}

pub struct Folder {
    pipeline: PipelineName,
    records: PathBuf,
    spools: PathBuf,
    spool_quota_bytes: u64,
}

impl Folder {
    pub fn new(state_dir: &Path, pipeline: &PipelineName, spool_quota_bytes: u64) -> Folder {
        let [records, spools] = ["pipelines", "spool"].map(|kind| state_dir.join(kind).join(pipeline.as_str()));
        Folder { pipeline: pipeline.clone(), records, spools, spool_quota_bytes }
    }

    /// Keeps everyone else from running that side here until the file is dropped.
    pub fn lock(&self, side: Side) -> Result<File, Fault> {
        let file = (DirBuilder::new().recursive(true).mode(0o700).create(&self.records))
            .and_then(|()| File::create(self.records.join(format!("{}.lock", side.name()))))
            .map_err(|error| unusable(&self.records, error))?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::Error(error)) => Err(unusable(&self.records, error)),
            Err(TryLockError::WouldBlock) => {
                let message = format!("pipeline {} is running in another process", self.pipeline);
                Err(Fault::needs_operator("already-running", message).with_advice("Stop that one first."))
            }
        }
    }

    /// Opening reads and checks every segment, which takes a while for a large backlog.
    pub async fn open_spool(
        &self,
        side: Side,
        lineage: &str,
        start: Point,
        tasks: &TaskTracker,
    ) -> Result<Spool, Fault> {
        let (dir, lineage) = (self.spools.join(side.name()), lineage.to_owned());
        let room = Room::new(self.spool_quota_bytes, side.spare_disk_bytes());
        tasks
            .spawn_blocking(move || Spool::open(&dir, &lineage, &start, room))
            .await
            .map_err(crashed)?
            .map_err(spool_fault)
    }

    pub fn origin(&self) -> Result<Option<Origin>, Fault> {
        state_file::read(&self.records.join(ORIGIN_FILE), FILE_VERSION).map_err(state_fault)
    }

    pub fn save_origin(&self, origin: &Origin) -> Result<(), Fault> {
        state_file::write(&self.records.join(ORIGIN_FILE), FILE_VERSION, origin).map_err(state_fault)
    }

    /// Whether this folder's pipeline ever wrote to its target. If not, a checkpoint there belongs to a namesake.
    pub fn has_claimed(&self) -> bool {
        self.records.join(CLAIM_FILE).exists()
    }

    pub fn note_claim(&self) -> Result<(), Fault> {
        if self.has_claimed() {
            return Ok(());
        }
        state_file::write(&self.records.join(CLAIM_FILE), FILE_VERSION, &"claimed").map_err(state_fault)
    }

    pub fn remove(&self) -> Result<(), Fault> {
        let present = [&self.spools, &self.records].into_iter().filter(|dir| dir.exists());
        present.into_iter().try_for_each(|dir| fs::remove_dir_all(dir).map_err(|error| unusable(dir, error)))
    }
}

fn unusable(dir: &Path, error: io::Error) -> Fault {
    Fault::needs_operator("state-unusable", format!("cannot use the folder {}: {error}", dir.display()))
        .with_advice("Give --state-dir a folder that this user may write to.")
}

fn state_fault(error: anyhow::Error) -> Fault {
    Fault::needs_operator("state-unusable", format!("{error:#}"))
}
