//! An instance that may write in an epoch, which takes rows as the source gives them.

use sqlflow_control::status::Fault;

use crate::pipeline::checkpoint::Checkpoint;
use crate::pipeline::database::TargetDatabase;
use crate::pipeline::mapping::Mapping;
use crate::pipeline::shaping::Seal;
use crate::sandbox::model::{Catalog, Changes, Rows, TableId, Transaction};
use crate::sandbox::{Role, Target};

pub struct Writer {
    pub target: Target,
    pub mapping: Mapping,
}

impl TargetDatabase {
    pub async fn mapping(&self, target: &mut Target, catalog: &Catalog, seal: &Seal) -> Result<Mapping, Fault> {
        Mapping::new(target, &self.dialect().await?, &self.spec, catalog, seal).await
    }
}

impl Writer {
    pub async fn join(
        database: &TargetDatabase,
        mut target: Target,
        epoch: u64,
        checkpoint: &Checkpoint,
    ) -> Result<Writer, Fault> {
        let mapping = database.mapping(&mut target, &checkpoint.catalog(), &checkpoint.seal).await?;
        target.join(epoch, &mapping.catalog).await?;
        Ok(Writer { target, mapping })
    }

    pub async fn write_rows(&mut self, table: TableId, rows: Rows) -> Result<(), Fault> {
        self.target.write_rows(self.mapping.destination(table), &self.mapping.rows(table, rows)?).await
    }

    pub async fn apply(&mut self, transactions: &[Transaction], changes: Changes) -> Result<(), Fault> {
        self.target.apply(transactions, &self.mapping.changes(changes)?).await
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
