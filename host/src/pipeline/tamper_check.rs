//! The catalog in a checkpoint tells the source what to read. So one that a plugin has kept must be shown to be the
//! source's own, or the plugin could ask for a table that is excluded, or for a masked column under another name.

use std::collections::BTreeMap;

use sqlflow_control::status::Fault;

use super::SourceDatabase;
use super::checkpoint::Checkpoint;
use super::folder::Origin;
use crate::sandbox::model::Table;

/// `known` is what capture has stored of this target, which has passed here before.
pub async fn require_untampered(
    source: &SourceDatabase,
    known: Option<&Origin>,
    checkpoint: &Checkpoint,
) -> Result<(), Fault> {
    let history = &checkpoint.seal.history;
    let is_rewritten =
        |origin: &Origin| origin.seal.history.revisions >= history.revisions && origin.seal.history != *history;
    if checkpoint.is_from_plugin
        && known.filter(|it| Some(&it.lineage) == checkpoint.lineage.as_ref()).is_some_and(is_rewritten)
    {
        return Err(altered("the target's checkpoint has another history of schema changes than capture has".into()));
    }
    let mut unknown = Vec::from_iter(checkpoint.tables.values().filter(|_| checkpoint.is_from_plugin));
    drop_those_in(known.map_or(&[], |origin| &origin.catalog.tables), &mut unknown);
    if !unknown.is_empty() {
        drop_those_in(&source.open().await?.discover().await?.tables, &mut unknown);
    }
    let Some(table) = unknown.first() else { return Ok(()) };
    Err(altered(format!(
        "the target's checkpoint has a table {:.200} that the source does not offer like that",
        table.label()
    )))
}

fn altered(message: String) -> Fault {
    Fault::denied("checkpoint-altered", message).with_advice(
        "If the table has changed on the source, reset the pipeline and load again. Otherwise the target's connector has \
         altered the checkpoint.",
    )
}

/// Stamps and estimates change harmlessly, and so do indexes and foreign keys.
fn drop_those_in(genuine: &[Table], tables: &mut Vec<&Table>) {
    fn essence(it: &Table) -> impl PartialEq {
        (&it.schema, &it.name, &it.columns, &it.key, it.parent, it.partitioned, &it.native)
    }
    let genuine: BTreeMap<_, _> = genuine.iter().map(|table| (table.id, table)).collect();
    tables.retain(|table| genuine.get(&table.id).is_none_or(|own| essence(own) != essence(table)));
}
