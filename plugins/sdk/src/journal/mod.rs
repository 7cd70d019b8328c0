//! A folder with one numbered file for each commit, in a format that the connector chooses.
//!
//! The first files each load a part of one table. They are a source's snapshot, and the rest are its stream.
//!
//! # Format 1
//!
//! `_sqlflow/state.json` has the checkpoint, the epoch, the tables and the count of commits. A file is written under
//! `_sqlflow/staged`. A commit replaces the state, which names that file, and then moves it to its number. Whoever next has
//! the lock does that if a crash has come between, so a numbered file is always whole and committed.

mod reader;
mod writer;

use serde::{Deserialize, Serialize};

pub use self::reader::JournalReader;
pub use self::writer::JournalWriter;
use crate::state_file::{self, Checkpoint};
use crate::{Fault, Result, Table, TableId};

const STATE_FILE: &str = "_sqlflow/state.json";
const FORMAT: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
struct State {
    format: u32,
    pipeline: Option<String>,
    #[serde(flatten)]
    checkpoint: Checkpoint,
    /// Random, so that no position is taken for one in another journal.
    id: String,
    tables: Vec<Table>,
    commits: u64,
    /// The table of each file in the snapshot.
    loaded: Vec<TableId>,
    /// Where the last commit's file was written.
    staged: Option<String>,
}

impl State {
    fn read() -> Result<State> {
        let damaged = |error| Fault::from(error).at(STATE_FILE).advise("Restore it, or load into an empty folder.");
        state_file::read(STATE_FILE, FORMAT, damaged)
    }
}

fn file_name(commit: u64, extension: &str) -> String {
    format!("{commit:012}.{extension}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_is_read_and_written_as_it_is_stored() {
        let stored = concat!(
            r#"{"format":1,"pipeline":"shop","epoch":2,"checkpoint":{"stage":"whole"},"#,
            r#""id":"f00d","tables":[],"commits":3,"loaded":[7],"staged":"_sqlflow/staged/a"}"#
        );
        assert_eq!(serde_json::to_string(&serde_json::from_str::<State>(stored).unwrap()).unwrap(), stored);
    }
}
