//! An instance that may write in an epoch, which takes rows as the source gives them.

use std::collections::BTreeSet;
use std::sync::Arc;

use sqlflow_control::status::Fault;

use crate::pipeline::catalog::subset;
use crate::pipeline::checkpoint::{Checkpoint, Method};
use crate::pipeline::database::TargetDatabase;
use crate::pipeline::mapping::Mapping;
use crate::pipeline::set_aside::{RowFilter, SetAsideRow};
use crate::pipeline::shaping::Seal;
use crate::sandbox::model::{Catalog, Changes, Rows, Table, TableId, Transaction};
use crate::sandbox::{Role, Target};

pub struct Writer {
    pub target: Target,
    /// Of all tables, whatever the scope.
    pub mapping: Arc<Mapping>,
    rows_aside: Vec<SetAsideRow>,
}

/// The tables that a writer may write to. Pending ones may not be on the target yet, or not in their present shape.
#[derive(Clone)]
pub enum Scope {
    Live,
    Only(BTreeSet<TableId>),
    /// With their staging tables in their place, where they have one.
    Loading(BTreeSet<TableId>),
}

impl Scope {
    /// Enough to alter tables and to commit.
    pub const NONE: Scope = Scope::Only(BTreeSet::new());
}

impl TargetDatabase {
    pub async fn mapping(&self, target: &mut Target, catalog: &Catalog, seal: &Seal) -> Result<Mapping, Fault> {
        Mapping::new(target, &self.dialect().await?, &self.spec, (catalog, seal), |_| false).await
    }

    pub async fn present_mapping(&self, target: &mut Target, checkpoint: &Checkpoint) -> Result<Mapping, Fault> {
        let is_reshaped = |id| checkpoint.pending.get(&id).is_some_and(|pending| pending.is_reshaped);
        Mapping::new(target, &self.dialect().await?, &self.spec, (&checkpoint.catalog(), &checkpoint.seal), is_reshaped)
            .await
    }
}

impl Writer {
    pub fn new(target: Target, mapping: Mapping) -> Writer {
        Writer { target, mapping: Arc::new(mapping), rows_aside: Vec::new() }
    }

    pub async fn join(
        database: &TargetDatabase,
        mut target: Target,
        epoch: u64,
        checkpoint: &Checkpoint,
        scope: &Scope,
    ) -> Result<Writer, Fault> {
        let mapping = database.present_mapping(&mut target, checkpoint).await?;
        Writer::join_with(Arc::new(mapping), database, target, epoch, checkpoint, scope).await
    }

    pub async fn join_with(
        mapping: Arc<Mapping>,
        database: &TargetDatabase,
        target: Target,
        epoch: u64,
        checkpoint: &Checkpoint,
        scope: &Scope,
    ) -> Result<Writer, Fault> {
        let mut writer = Writer { target, mapping, rows_aside: checkpoint.rows_aside.clone() };
        let catalog = writer.catalog_of(database, checkpoint, scope).await?;
        writer.target.join(epoch, &catalog).await.map(|()| writer)
    }

    pub async fn catalog_of(
        &mut self,
        database: &TargetDatabase,
        checkpoint: &Checkpoint,
        scope: &Scope,
    ) -> Result<Catalog, Fault> {
        let all = &self.mapping.catalog;
        let is_staged = |id| checkpoint.pending.get(&id).is_some_and(|pending| pending.method == Method::Stage);
        match scope {
            Scope::Live => Ok(subset(all, |id| !checkpoint.pending.contains_key(&id))),
            Scope::Only(tables) => Ok(subset(all, |id| tables.contains(&id))),
            Scope::Loading(tables) => {
                let mut catalog = subset(all, |id| tables.contains(&id) && !is_staged(id));
                let staged = Vec::from_iter(all.tables.iter().filter(|it| tables.contains(&it.id) && is_staged(it.id)));
                catalog.tables.extend(database.staging_tables(&mut self.target, all, &staged).await?);
                Ok(catalog)
            }
        }
    }

    pub async fn write_rows(&mut self, table: TableId, mut rows: Rows) -> Result<(), Fault> {
        let destination = self.mapping.destination(table);
        if let Some(row_filter) = self.row_filter(self.mapping.unmapped(table)) {
            rows = row_filter.rows(rows)?;
        }
        rows = self.mapping.rows(table, rows)?;
        if let Some(row_filter) = self.row_filter(self.mapping.table(destination).ok()) {
            rows = row_filter.rows(rows)?;
        }
        self.target.write_rows(destination, &rows).await
    }

    /// A row may have been refused on either side of the mapping, and so under either name.
    pub async fn apply(&mut self, transactions: &[Transaction], mut changes: Changes) -> Result<(), Fault> {
        self.leave_out_rows_aside(&mut changes, |id| self.mapping.unmapped(id))?;
        changes = self.mapping.changes(changes)?;
        self.leave_out_rows_aside(&mut changes, |id| self.mapping.table(id).ok())?;
        self.target.apply(transactions, &changes).await
    }

    fn leave_out_rows_aside<'a>(
        &'a self,
        changes: &mut Changes,
        table: impl Fn(TableId) -> Option<&'a Table>,
    ) -> Result<(), Fault> {
        let Changes::Rows(parts) = changes else { return Ok(()) };
        for part in parts.iter_mut().filter(|_| !self.rows_aside.is_empty()) {
            if let Some(row_filter) = self.row_filter(table(part.table)) {
                part.rows =
                    row_filter.changes(Rows { count: part.rows.count, arrow: std::mem::take(&mut part.rows.arrow) })?;
            }
        }
        parts.retain(|part| part.rows.count > 0);
        Ok(())
    }

    fn row_filter<'a>(&'a self, table: Option<&'a Table>) -> Option<RowFilter<'a>> {
        Some(RowFilter::new(&self.rows_aside, table?))
    }
}

impl Role for Writer {
    fn memory_bytes(&self) -> u64 {
        self.target.memory_bytes()
    }

    fn is_plugin(&self) -> bool {
        self.target.is_plugin()
    }
}
