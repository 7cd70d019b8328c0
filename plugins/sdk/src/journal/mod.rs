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

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::reader::JournalReader;
pub use self::writer::JournalWriter;
use crate::{Fault, Result, Table, TableId, folder};

const STATE_FILE: &str = "_sqlflow/state.json";
const FORMAT: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
struct State {
    format: u32,
    pipeline: Option<String>,
    epoch: u64,
    checkpoint: BTreeMap<String, String>,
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
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let Some(json) = folder::read(STATE_FILE, 0, u32::MAX)? else { return Ok(State::default()) };
        let damaged = |error| Fault::from(error).at(STATE_FILE).advise("Restore it, or load into an empty folder.");
        if serde_json::from_slice::<Versioned>(&json).map_err(damaged)?.format != FORMAT {
            return Err(Fault::needs_operator("checkpoint-too-new", format!("{STATE_FILE} has a later format"))
                .advise("Upgrade the connector."));
        }
        serde_json::from_slice(&json).map_err(damaged)
    }
}

fn file_name(commit: u64, extension: &str) -> String {
    format!("{commit:012}.{extension}")
}
