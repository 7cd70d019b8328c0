//! What a pipeline keeps in the folder beside its tables, and how files and checkpoint commit together.
//!
//! Files are written under `_sqlflow/`, where no reader looks. A commit replaces `_sqlflow/PIPELINE.json` in one step,
//! with the checkpoint and the list of files to move; then it moves them. Whoever next has the lock moves any that a
//! crash has left. A file is only ever moved once, since it is then no longer where the list has it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sqlflow_sdk::state_file::{self, Checkpoint};
use sqlflow_sdk::{Result, native};

use crate::{damaged, folder};

const OWN_FOLDER: &str = "_sqlflow";
const FORMAT: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    format: u32,
    #[serde(flatten)]
    pub checkpoint: Checkpoint,
    /// By folder, the columns of its files.
    pub tables: BTreeMap<String, String>,
    /// The last numbers given to a change and to a file.
    pub sequence: i64,
    files: u64,
    /// What the last commit does to the files. The removals come first.
    removals: Vec<String>,
    moves: Vec<(String, String)>,
}

impl State {
    /// Names sort in the order of their changes.
    pub fn publish(&mut self, staged: String, table_folder: &str) {
        self.files += 1;
        self.moves.push((staged, format!("{table_folder}/{:012}.parquet", self.files)));
    }

    /// New files are numbered past it, since the removal is done again after a crash.
    pub fn remove(&mut self, path: String) {
        let number = path.rsplit('/').next().and_then(|name| name.strip_suffix(".parquet")?.parse().ok());
        self.files = self.files.max(number.unwrap_or(0));
        self.removals.push(path);
    }

    fn carry_out(&mut self) -> Result<()> {
        self.removals.drain(..).try_for_each(|path| folder::remove(&path))?;
        self.moves.drain(..).try_for_each(|(staged, path)| folder::rename(&staged, &path).map(drop))
    }
}

/// One pipeline's part of `_sqlflow/`.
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
        state_file::read(&self.path(), FORMAT, |error| damaged(&self.path(), error))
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

    /// Removes what writers have left that were killed or fenced. Call it inside a commit, when no move is outstanding.
    pub fn sweep(&self) -> Result<()> {
        folder::clear(&self.staging_folder())
    }

    /// Those of the other pipelines that feed this folder.
    pub fn others(&self) -> Result<Vec<Store>> {
        let names = folder::list_files(OWN_FOLDER)?
            .into_iter()
            .filter_map(|(name, _)| Some(name.strip_suffix(".json")?.to_owned()));
        Ok(names.filter(|name| *name != self.pipeline).map(|pipeline| Store { pipeline }).collect())
    }
}

/// The paths and sizes of a table's files, the oldest first.
pub fn published(table_folder: &str) -> Result<Vec<(String, u64)>> {
    let files = folder::list_files(table_folder)?.into_iter().filter(|(name, _)| name.ends_with(".parquet"));
    let mut files: Vec<_> = files.map(|(name, size)| (format!("{table_folder}/{name}"), size)).collect();
    files.sort();
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_is_read_and_written_as_it_is_stored() {
        let stored = concat!(
            r#"{"format":1,"epoch":2,"checkpoint":{"stage":"whole"},"tables":{"t":"id INT64"},"sequence":9,"files":3,"#,
            r#""removals":["t/000000000002.parquet"],"moves":[["_sqlflow/shop.staged/a-1","t/000000000003.parquet"]]}"#
        );
        assert_eq!(native::encode(&native::decode::<State>(stored).unwrap()), stored);
    }
}
