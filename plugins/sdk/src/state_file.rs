//! The JSON file in which a target for a [`folder`] keeps what a database would keep in a table.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Edit, Fault, Result, folder};

/// The host's checkpoint, with the epoch that guards it. Put it in the state with `#[serde(flatten)]`.
#[derive(Default, Serialize, Deserialize)]
pub struct Checkpoint {
    pub epoch: u64,
    #[serde(rename = "checkpoint")]
    pub entries: BTreeMap<String, String>,
}

impl Checkpoint {
    /// Returns the new epoch.
    pub fn claim(&mut self, edits: Vec<Edit>) -> u64 {
        self.edit(edits);
        self.epoch += 1;
        self.epoch
    }

    pub fn edit(&mut self, edits: Vec<Edit>) {
        for (key, value) in edits {
            match value {
                Some(value) => self.entries.insert(key, value),
                None => self.entries.remove(&key),
            };
        }
    }

    /// The epoch goes on, or a later claim could give an old writer its number again.
    pub fn forget(&mut self) {
        self.entries.clear();
        self.epoch += 1;
    }

    pub fn require_epoch(&self, epoch: u64) -> Result<()> {
        if self.epoch == epoch { Ok(()) } else { Err(Fault::fenced()) }
    }
}

/// The default if there is no such file. One whose field `format` has another number is refused before the rest is read.
pub fn read<T>(path: &str, format: u32, damaged: impl Fn(serde_json::Error) -> Fault) -> Result<T>
where
    T: DeserializeOwned + Default,
{
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let Some(json) = folder::read(path, 0, u32::MAX)? else { return Ok(T::default()) };
    if serde_json::from_slice::<Versioned>(&json).map_err(&damaged)?.format != format {
        return Err(Fault::needs_operator("checkpoint-too-new", format!("{path} has a later format"))
            .advise("Upgrade SQLFlow here, or the connector if it is not built in."));
    }
    serde_json::from_slice(&json).map_err(damaged)
}
