//! From the entries that a target stores to a [`Checkpoint`].

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use sqlflow_control::status::Fault;

use super::{Applied, Checkpoint, FORMAT, Remnants, Stage};
use crate::pipeline::shaping::Seal;
use crate::sandbox::model::{Catalog, Edit, Order, Position};
use crate::sandbox::{Role, Target};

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
            outline: Catalog { dialect: String::new(), native: String::new(), tables: Vec::new(), notes: Vec::new() }
                .into(),
            tables: Arc::default(),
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
        if checkpoint.is_from_plugin
            && let Some(table) = checkpoint.tables.values().find(|table| !table.is_well_formed())
        {
            return Err(damaged(&format!("table/{}", table.id)));
        }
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
            (["table", id], Some(json)) => drop(Arc::make_mut(&mut self.tables).insert(parse(id)?, parse(json)?)),
            (["table", id], None) => drop(Arc::make_mut(&mut self.tables).remove(&parse(id)?)),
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
}

fn damaged(key: &str) -> Fault {
    Fault::needs_operator(
        "checkpoint-damaged",
        format!("`{key:.100}` in the target's checkpoint is damaged or missing"),
    )
    .with_advice("Restore it, or run `sqlflow reset` and load again with existing_rows = \"replace\".")
}
