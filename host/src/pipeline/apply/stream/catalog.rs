//! The changes in a stream that edit the checkpoint's tables instead of rows.

use sqlflow_control::status::Fault;

use super::{OVERTAKEN, Stream};
use crate::pipeline::checkpoint::{Checkpoint, Method, Pending, edit};
use crate::pipeline::faults::{SCHEMA_CHANGED, not_alterable};
use crate::sandbox::model::{Changes, Edit, Table, TableId};

impl Stream<'_> {
    /// They are committed with the rows.
    fn edit(&mut self, edits: Vec<Edit>) {
        let edited = &mut self.uncommitted.as_mut().expect("a record is being taken").edited;
        let (checkpoint, all) = edited.get_or_insert_with(|| (self.epoch.checkpoint(Checkpoint::clone), Vec::new()));
        checkpoint.update(&edits);
        all.extend(edits);
    }

    pub(super) fn restamp(&mut self, stamps: Vec<(TableId, String)>) {
        if self.is_live() {
            let restamp =
                |(id, stamp)| self.checkpoint(|it| Some(edit::table(&Table { stamp, ..it.tables.get(&id)?.clone() })));
            self.edit(stamps.into_iter().filter_map(restamp).collect());
        }
    }

    /// Takes up a new partition.
    pub(super) async fn define(&mut self, table: Table) -> Result<(), Fault> {
        let is_known =
            self.checkpoint(|it| it.tables.get(&table.id).is_some_and(|known| known.version >= table.version));
        if is_known || !self.is_live() {
            return Ok(());
        }
        self.wait_while_cut_over().await;
        self.edit(vec![edit::table(&table)]);
        let is_merged = table.parent.is_some_and(|id| self.writer.mapping.adopts(id));
        if let Some(parent) = self.checkpoint(|it| it.pending.get(&table.parent?).cloned()) {
            let own = if is_merged { parent } else { Pending::new(Method::Load, "it is new") };
            self.edit(vec![edit::pending(table.id, Some(&own))]);
        } else if !is_merged {
            return self.writer.apply(&[], Changes::Define(table)).await;
        }
        let (database, checkpoint) = (&self.epoch.database, self.checkpoint(Checkpoint::clone));
        let mapping = database.present_mapping(&mut database.open().await?, &checkpoint).await?;
        if is_merged && mapping.catalog.tables.len() != self.writer.mapping.catalog.tables.len() {
            let message = format!("the new partition {} has another key than its table", table.label());
            return Err(
                Fault::needs_operator(SCHEMA_CHANGED, message).with_advice("Reset the pipeline, and load it again.")
            );
        }
        self.writer.mapping = mapping.into();
        Ok(())
    }

    /// Makes tables pending.
    pub(super) async fn reload(&mut self, tables: &[TableId], method: Method, why: &str) -> Result<(), Fault> {
        let what = self
            .checkpoint(|it| Vec::from_iter(tables.iter().filter_map(|id| Some(it.tables.get(id)?.label()))))
            .join(", ");
        let what = format!("table {what} has to be loaded again: {why}");
        if !self.is_live() {
            return Err(Fault::transient(OVERTAKEN, what));
        }
        if !self.epoch.is_alterable {
            return Err(not_alterable(&what));
        }
        self.wait_while_cut_over().await;
        let marks = tables.iter().map(|id| (*id, Pending::new(method, why))).collect();
        self.edit(self.checkpoint(|it| it.defer(marks, |id| self.writer.mapping.destination(id))));
        Ok(())
    }
}
