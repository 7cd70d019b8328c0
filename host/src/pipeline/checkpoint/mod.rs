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

mod pending;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sqlflow_control::status::{Fault, LastVerify};

pub use self::pending::{Method, Pending, Plan, Remnants, spare_name, spread};
use super::set_aside::SetAsideRow;
use super::shaping::Seal;
use crate::sandbox::model::{Catalog, Edit, Order, Position, Table, TableId};
use crate::sandbox::{Role, Target};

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
    outline: Catalog,
    pub tables: BTreeMap<TableId, Table>,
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
    pub fn read(entries: Vec<(String, String)>) -> Result<Checkpoint, Fault> {
        let has = |wanted: &str| entries.iter().find(|(key, _)| key == wanted).map(|(_, value)| value);
        if let Some(format) = has("format").filter(|format| **format != FORMAT.to_string()) {
            let message = format!("the target's checkpoint has format {format:.20}, and this SQLFlow reads {FORMAT}");
            return Err(Fault::needs_operator("checkpoint-too-new", message).with_advice("Upgrade SQLFlow here."));
        }
        let missing = ["stage", "applied", "lineage", "catalog"].into_iter().find(|key| has(key).is_none());
        let has_rows = has("stage").is_some() || has("applied").is_some();
        if let Some(key) = missing.filter(|_| has_rows) {
            return Err(damaged(key));
        }
        let nowhere = Position { source: String::new(), order: Order { major: 0, minor: 0 }, resume: Vec::new() };
        let mut checkpoint = Checkpoint {
            writer: None,
            target: None,
            term: None,
            lineage: None,
            stage: Stage::Preparing,
            applied: Applied { position: nowhere, changes: 0 },
            is_cut_over: false,
            seal: Seal::default(),
            outline: Catalog { dialect: String::new(), native: String::new(), tables: Vec::new(), notes: Vec::new() },
            tables: BTreeMap::new(),
            chunks: BTreeMap::new(),
            pending: BTreeMap::new(),
            remnants: Remnants::default(),
            rows_aside: Vec::new(),
            verified: None,
            plan: None,
            steps_done: 0,
            is_from_plugin: false,
        };
        for (key, value) in &entries {
            checkpoint.set(key, Some(value)).ok_or_else(|| damaged(key))?;
        }
        Ok(checkpoint)
    }

    pub async fn of(target: &mut Target) -> Result<Checkpoint, Fault> {
        let checkpoint =
            Checkpoint { is_from_plugin: target.is_plugin(), ..Checkpoint::read(target.checkpoint().await?)? };
        let mut tables = checkpoint.tables.values().filter(|_| checkpoint.is_from_plugin);
        tables
            .find(|table| !table.is_well_formed())
            .map_or(Ok(()), |table| Err(damaged(&format!("table/{}", table.id))))?;
        Ok(checkpoint)
    }

    /// Follows edits that the target has committed.
    pub fn update(&mut self, edits: &[Edit]) {
        for (key, value) in edits {
            self.set(key, value.as_deref()).expect("an edit made by this module");
        }
    }

    fn set(&mut self, key: &str, value: Option<&str>) -> Option<()> {
        fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Option<T> {
            serde_json::from_str(json).ok()
        }
        match (&key.split('/').collect::<Vec<_>>()[..], value) {
            (["format"], _) => {}
            (["writer"], Some(json)) => self.writer = parse(json)?,
            (["target"], Some(json)) => self.target = parse(json)?,
            (["term"], Some(json)) => self.term = parse(json)?,
            (["lineage"], Some(json)) => self.lineage = parse(json)?,
            (["stage"], Some(json)) => self.stage = parse(json)?,
            (["applied"], Some(json)) => self.applied = parse(json)?,
            (["cutover"], Some(json)) => self.is_cut_over = parse(json)?,
            (["seal"], json) => self.seal = json.map_or(Some(Seal::default()), parse)?,
            (["catalog"], Some(json)) => self.outline = parse(json)?,
            (["table", id], Some(json)) => drop(self.tables.insert(parse(id)?, parse(json)?)),
            (["table", id], None) => drop(self.tables.remove(&parse(id)?)),
            (["chunk", id, number], Some(json)) => {
                self.chunks.entry(parse(id)?).or_default().insert(parse(number)?, parse(json)?);
            }
            // A table's chunks are only ever removed all together.
            (["chunk", id, _], None) => drop(self.chunks.remove(&parse(id)?)),
            (["pending", id], Some(json)) => drop(self.pending.insert(parse(id)?, parse(json)?)),
            (["pending", id], None) => drop(self.pending.remove(&parse(id)?)),
            (["remnants"], Some(json)) => self.remnants = parse(json)?,
            (["aside"], Some(json)) => self.rows_aside = parse(json)?,
            (["verified"], Some(json)) => self.verified = parse(json)?,
            (["plan"], json) => self.plan = parse(json.unwrap_or("null"))?,
            (["steps-done"], json) => self.steps_done = parse(json.unwrap_or("0"))?,
            _ => return None,
        }
        Some(())
    }

    pub fn catalog(&self) -> Catalog {
        Catalog { tables: self.tables.values().cloned().collect(), ..self.outline.clone() }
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

    /// Whether the first load has all that it is to bring.
    pub fn is_all_copied(&self) -> bool {
        self.leaves().all(|table| self.is_copied(table.id) || self.pending.contains_key(&table.id))
    }

    /// The tables whose rows must go, since `pass` cannot finish them. A finished table goes too if it must have the same
    /// snapshot as one that gets a later one: where a cascade is followed through the target's own rows, where they
    /// share a table on the target as each group of `merged` does, and where no stream will bring them level.
    pub fn stale_tables(&self, pass: Option<u64>, mut merged: Vec<Vec<TableId>>) -> BTreeSet<TableId> {
        merged.extend(self.seal.copies_once.then(|| self.leaves().map(|table| table.id).collect()));
        let cascades = self
            .tables
            .values()
            .flat_map(|it| it.foreign_keys.iter().filter(|key| key.cascades()).map(|key| [it.id, key.references]));
        let links: Vec<_> = cascades.chain(merged.iter().flat_map(|group| group.array_windows().copied())).collect();
        let mut unfinished: BTreeSet<_> =
            self.leaves().map(|table| table.id).filter(|id| !self.is_copied(*id)).collect();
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
        let outline = Catalog { tables: Vec::new(), ..catalog.clone() };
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

pub mod edit {
    use super::*;

    pub fn claim(writer: &str, target: &str, term: Option<u64>) -> Vec<Edit> {
        let term = term.map(|term| set("term", &term));
        [set("format", &FORMAT), set("writer", &writer), set("target", &target)].into_iter().chain(term).collect()
    }

    pub fn stage(stage: Stage) -> Edit {
        set("stage", &stage)
    }

    pub fn applied(applied: &Applied) -> Edit {
        set("applied", applied)
    }

    pub fn cutover(is_cut_over: bool) -> Edit {
        set("cutover", &is_cut_over)
    }

    pub fn table(table: &Table) -> Edit {
        set(&format!("table/{}", table.id), table)
    }

    pub fn chunk(table: TableId, number: u32, chunk: &Chunk) -> Edit {
        set(&format!("chunk/{table}/{number}"), chunk)
    }

    pub fn pending(table: TableId, pending: Option<&Pending>) -> Edit {
        let key = format!("pending/{table}");
        pending.map_or((key.clone(), None), |pending| set(&key, pending))
    }

    pub fn remnants(remnants: &Remnants) -> Edit {
        set("remnants", remnants)
    }

    pub fn rows_aside(rows_aside: &[SetAsideRow]) -> Edit {
        set("aside", &rows_aside)
    }

    pub fn verified(verified: &LastVerify) -> Edit {
        set("verified", verified)
    }

    pub fn plan(plan: Option<&Plan>) -> Edit {
        plan.map_or(("plan".to_owned(), None), |plan| set("plan", plan))
    }

    pub fn steps_done(steps: usize) -> Edit {
        set("steps-done", &steps)
    }

    /// Of each key only the last, since a target need not keep them in order.
    pub fn net(edits: impl IntoIterator<Item = Edit>) -> Vec<Edit> {
        BTreeMap::from_iter(edits).into_iter().collect()
    }

    pub(super) fn set(key: &str, value: &impl Serialize) -> Edit {
        (key.to_owned(), Some(serde_json::to_string(value).expect("plain data")))
    }
}

fn damaged(key: &str) -> Fault {
    Fault::needs_operator(
        "checkpoint-damaged",
        format!("`{key:.100}` in the target's checkpoint is damaged or missing"),
    )
    .with_advice("Restore it, or run `sqlflow reset` and load again with existing_rows = \"replace\".")
}

#[cfg(test)]
mod tests;
