//! The edits that change a checkpoint, one for each key.

use std::collections::BTreeMap;

use serde::Serialize;
use sqlflow_control::status::LastVerify;

use super::{Applied, Chunk, FORMAT, Pending, Plan, Remnants, Stage};
use crate::pipeline::set_aside::SetAsideRow;
use crate::sandbox::model::{Edit, Table, TableId};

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
