//! What a pipeline keeps in the folder beside its tables, and how files and checkpoint commit together.
//!
//! Files are written under `_sqlflow/`, where no reader looks. A commit replaces `_sqlflow/PIPELINE.json` in one step,
//! with the checkpoint and the list of files to move; then it moves them. Whoever next has the lock moves any that a
//! crash has left. A file is only ever moved once, since it is then no longer where the list has it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sqlflow_sdk::{Edit, Fault, Result, folder, native};

use crate::damaged;

const OWN_FOLDER: &str = "_sqlflow";
const FORMAT: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    format: u32,
    pub epoch: u64,
    pub checkpoint: BTreeMap<String, String>,
    /// By folder, the columns of its files.
    pub tables: BTreeMap<String, String>,
    /// The last numbers given to a change and to a file.
    pub sequence: i64,
    files: u64,
    /// These come first.
    pub removals: Vec<String>,
    moves: Vec<(String, String)>,
}

impl State {
    pub fn edit(&mut self, edits: &[Edit]) {
        for (key, value) in edits {
            match value {
                Some(value) => self.checkpoint.insert(key.clone(), value.clone()),
                None => self.checkpoint.remove(key),
            };
        }
    }

    /// Names sort in the order of their changes.
    pub fn publish(&mut self, staged: String, table_folder: &str) {
        self.files += 1;
        self.moves.push((staged, format!("{table_folder}/{:012}.parquet", self.files)));
    }

    /// So that no new file gets the name of one that is to be removed.
    pub fn remove(&mut self, path: String) {
        let number = path.rsplit('/').next().and_then(|name| name.strip_suffix(".parquet")?.parse().ok());
        self.files = self.files.max(number.unwrap_or(0));
        self.removals.push(path);
    }

    pub fn require_epoch(&self, epoch: u64) -> Result<()> {
        if self.epoch == epoch { Ok(()) } else { Err(Fault::fenced()) }
    }

    fn carry_out(&mut self) -> Result<()> {
        self.removals.drain(..).try_for_each(|path| folder::remove(&path))?;
        self.moves.drain(..).try_for_each(|(staged, path)| folder::rename(&staged, &path).map(drop))
    }
}

#[derive(Clone)]
pub struct Store {
    pub pipeline: String,
}

impl Store {
    pub fn path(&self) -> String {
        format!("{OWN_FOLDER}/{}.json", self.pipeline)
    }

    pub fn staging_folder(&self) -> String {
        format!("{OWN_FOLDER}/{}.staged", self.pipeline)
    }

    pub fn read(&self) -> Result<State> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let Some(bytes) = folder::read(&self.path(), 0, u32::MAX)? else { return Ok(State::default()) };
        let (json, unreadable) = (String::from_utf8_lossy(&bytes), |fault: Fault| damaged(&self.path(), fault.message));
        if native::decode::<Versioned>(&json).map_err(unreadable)?.format != FORMAT {
            return Err(Fault::needs_operator("checkpoint-too-new", format!("{} has a later format", self.path()))
                .advise("Upgrade SQLFlow here."));
        }
        native::decode(&json).map_err(unreadable)
    }

    pub fn commit<T>(&self, change: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        folder::locked(|| {
            let mut state = State { format: FORMAT, ..self.read()? };
            state.carry_out()?;
            let outcome = change(&mut state)?;
            folder::replace(&self.path(), native::encode(&state).as_bytes())?;
            state.carry_out().map(|()| outcome)
        })
    }

    /// Under the lock, and once a commit's moves are carried out.
    pub fn sweep(&self) -> Result<()> {
        let staging = self.staging_folder();
        folder::list_files(&staging)?.iter().try_for_each(|(name, _)| folder::remove(&format!("{staging}/{name}")))
    }

    pub fn others(&self) -> Result<Vec<Store>> {
        let names = folder::list_files(OWN_FOLDER)?
            .into_iter()
            .filter_map(|(name, _)| Some(name.strip_suffix(".json")?.to_owned()));
        Ok(names.filter(|name| *name != self.pipeline).map(|pipeline| Store { pipeline }).collect())
    }
}

/// With their sizes, and the oldest first.
pub fn published(table_folder: &str) -> Result<Vec<(String, u64)>> {
    let files = folder::list_files(table_folder)?.into_iter().filter(|(name, _)| name.ends_with(".parquet"));
    let mut files: Vec<_> = files.map(|(name, size)| (format!("{table_folder}/{name}"), size)).collect();
    files.sort();
    Ok(files)
}
