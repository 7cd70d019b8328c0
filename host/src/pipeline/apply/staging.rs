//! The tables that take a reload's rows, while the old ones stay readable.

use sqlflow_batch::STAGED_PREFIX;
use sqlflow_control::status::Fault;
use twox_hash::XxHash3_64;

use crate::pipeline::database::TargetDatabase;
use crate::pipeline::faults::not_alterable;
use crate::sandbox::Target;
use crate::sandbox::model::{Alteration, Catalog, Table};

impl TargetDatabase {
    pub fn staged_name(&self, table: &Table) -> String {
        format!("{STAGED_PREFIX}{:08x}_{}", XxHash3_64::oneshot(self.pipeline.as_str().as_bytes()) as u32, table.id)
    }

    pub fn staging_removal(&self, table: &Table) -> Alteration {
        Alteration::Remove((table.schema.clone(), self.staged_name(table)))
    }

    /// Each has the id, the columns and the key of its table, and nothing else.
    pub async fn staging_tables(
        &self,
        target: &mut Target,
        catalog: &Catalog,
        tables: &[&Table],
    ) -> Result<Vec<Table>, Fault> {
        let bare = |table: &&Table| {
            let mut columns = table.columns.clone();
            columns.iter_mut().filter_map(|column| column.domain.as_mut()).for_each(|domain| domain.is_counted = false);
            Table {
                schema: table.schema.clone(),
                key: table.key.clone(),
                version: table.version,
                ..Table::new(table.id, &self.staged_name(table), columns)
            }
        };
        let tables = Vec::from_iter(tables.iter().filter(|table| !table.partitioned).map(bare));
        if tables.is_empty() {
            return Ok(tables);
        }
        let wanted =
            Catalog { dialect: catalog.dialect.clone(), native: catalog.native.clone(), tables, notes: Vec::new() };
        Ok(target.design(&wanted).await?.ok_or_else(|| not_alterable("a table has to be loaded again"))?.tables)
    }
}
