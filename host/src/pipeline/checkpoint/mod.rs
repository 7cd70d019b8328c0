//! What the target stores for the host, in the same transactions as the rows.
//!
//! # Format 1
//!
//! A map from these keys to JSON. A commit edits only the keys that it changes.
//!
//! | Key | Value |
//! | --- | --- |
//! | `format` | 1 |
//! | `writer` | A random name of the last process to claim the target |
//! | `target` | What the pipeline then called this target |
//! | `term` | The latest term of a capture agent that has claimed it |
//! | `lineage` | A random name that the source's set-up and the spools carry too |
//! | `stage` | A [`Stage`] |
//! | `applied` | An [`Applied`] |
//! | `cutover` | `true` once the target takes writes of its own |
//! | `catalog` | The source's catalog, without its tables |
//! | `seal` | The [`Seal`] of its rows, unless that is the default |
//! | `table/ID` | One of its tables |
//! | `chunk/ID/N` | A loaded [`Chunk`] of that table, until its load is whole |
//! | `pending/ID` | Why and how that table is [`Pending`] |
//! | `remnants` | The [`Remnants`] of what the source has dropped |
//! | `aside` | A list of [`SetAsideRow`] |
//! | `verified` | The last comparison |
//! | `plan`, `steps-done` | A [`Plan`] that is being carried out, and how far |

pub mod edit;
mod pending;
mod read;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sqlflow_control::status::LastVerify;

pub use self::pending::{Method, Pending, Plan, Remnants, spare_name, spread};
use super::set_aside::SetAsideRow;
use super::shaping::Seal;
use crate::sandbox::model::{Catalog, Edit, Order, Position, Table, TableId};

const FORMAT: u32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// The target may have its tables, but no row was written or removed.
    #[default]
    Preparing,
    Loading,
    /// Every table has its rows and indexes, though they may be from different snapshots.
    Indexed,
    /// The target is the source as it was at one position.
    Whole {
        rows_loaded: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    pub position: Position,
    pub changes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    /// Names the snapshot in which the table was cut. Chunks of two cuts never add up to a table.
    pub pass: u64,
    pub at: Order,
    /// How many chunks the table has.
    pub of: u32,
    pub rows: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub writer: Option<String>,
    pub target: Option<String>,
    pub term: Option<u64>,
    pub lineage: Option<String>,
    pub stage: Stage,
    /// Means nothing while the stage is `Preparing`.
    pub applied: Applied,
    pub is_cut_over: bool,
    pub seal: Seal,
    outline: Arc<Catalog>,
    /// Shared, since a checkpoint is copied often and its tables can take many megabytes.
    pub tables: Arc<BTreeMap<TableId, Table>>,
    pub chunks: BTreeMap<TableId, BTreeMap<u32, Chunk>>,
    pub pending: BTreeMap<TableId, Pending>,
    pub remnants: Remnants,
    pub rows_aside: Vec<SetAsideRow>,
    pub verified: Option<LastVerify>,
    #[serde(skip)]
    pub plan: Option<Box<Plan>>,
    pub steps_done: usize,
    /// It is not stored. A plugin could have made up all the rest.
    pub is_from_plugin: bool,
}

impl Checkpoint {
    pub fn catalog(&self) -> Catalog {
        self.outline.with_tables(self.tables.values().cloned().collect())
    }

    /// The tables that hold rows of their own.
    pub fn leaves(&self) -> impl Iterator<Item = &Table> {
        self.tables.values().filter(|table| !table.partitioned)
    }

    pub fn has_all_chunks(&self, table: TableId) -> bool {
        self.chunks.get(&table).is_some_and(|chunks| chunks.values().all(|chunk| chunk.of as usize == chunks.len()))
    }

    pub fn is_copied(&self, table: TableId) -> bool {
        !self.pending.contains_key(&table) && (self.stage > Stage::Loading || self.has_all_chunks(table))
    }

    pub fn uncopied_tables(&self) -> BTreeSet<TableId> {
        self.leaves().map(|table| table.id).filter(|id| !self.is_copied(*id)).collect()
    }

    /// The child and the parent of each foreign key whose cascades the log leaves out.
    fn cascades(&self) -> impl Iterator<Item = [TableId; 2]> {
        let keys = self.tables.values().flat_map(|table| table.foreign_keys.iter().map(|key| (table.id, key)));
        keys.filter(|(_, key)| key.cascades()).map(|(child, key)| [child, key.references])
    }

    /// Whether the first load has all that it is to bring.
    pub fn is_all_copied(&self) -> bool {
        self.leaves().all(|table| self.is_copied(table.id) || self.pending.contains_key(&table.id))
    }

    /// The tables whose rows must go, since `pass` cannot finish them. A finished table goes too if it must have the same
    /// snapshot as one that gets a later one: where a cascade is followed through the target's own rows, where they
    /// share a table on the target as each group of `merged` does, and where no stream will bring them level.
    pub fn stale_tables(&self, pass: Option<u64>, mut merged: Vec<Vec<TableId>>) -> BTreeSet<TableId> {
        merged.extend(self.seal.copies_once.then(|| self.leaves().map(|table| table.id).collect()));
        let links: Vec<_> =
            self.cascades().chain(merged.iter().flat_map(|group| group.array_windows().copied())).collect();
        let mut unfinished = self.uncopied_tables();
        spread(&mut unfinished, &links);
        let is_of_another =
            |id: &TableId| self.chunks.get(id).is_some_and(|it| it.values().any(|it| Some(it.pass) != pass));
        unfinished.into_iter().filter(is_of_another).collect()
    }

    /// Changes up to this order came with the table's load, or will.
    pub fn loaded_at(&self, table: TableId) -> u128 {
        if self.pending.contains_key(&table) {
            return u128::MAX;
        }
        self.chunks.get(&table).and_then(|chunks| chunks.values().next()).map_or(0, |chunk| chunk.at.key())
    }

    pub fn rows_loaded(&self) -> u64 {
        match self.stage {
            Stage::Whole { rows_loaded } => rows_loaded,
            _ => self.chunks.values().flat_map(BTreeMap::values).map(|chunk| chunk.rows).sum(),
        }
    }

    /// Edits that store `catalog` in place of any earlier one.
    pub fn replace_catalog(&self, lineage: &str, catalog: &Catalog, seal: &Seal) -> Vec<Edit> {
        let outline = catalog.with_tables(Vec::new());
        let mut edits: BTreeMap<_, _> = self.tables.keys().map(|id| (format!("table/{id}"), None)).collect();
        for table in &catalog.tables {
            let (key, value) = edit::table(table);
            if self.tables.get(&table.id) == Some(table) {
                edits.remove(&key)
            } else {
                edits.insert(key, value)
            };
        }
        edits.extend([edit::set("lineage", &lineage), edit::set("catalog", &outline)]);
        edits.extend([if *seal == Seal::default() { ("seal".to_owned(), None) } else { edit::set("seal", seal) }]);
        edits.into_iter().collect()
    }

    pub fn forget_chunks(&self, table: TableId) -> impl Iterator<Item = Edit> {
        let numbers = self.chunks.get(&table).into_iter().flat_map(BTreeMap::keys);
        numbers.map(move |number| (format!("chunk/{table}/{number}"), None))
    }
}

#[cfg(test)]
mod tests;
