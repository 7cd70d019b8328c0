//! The target role.

use serde::Deserialize;
use sqlflow_sdk::journal::JournalWriter;
use sqlflow_sdk::rows::Change;
use sqlflow_sdk::*;

use crate::line;

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Settings {
    /// For how many seconds a target gathers changes in one file.
    #[schemars(range(max = 86_400))]
    file_seconds: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self { file_seconds: 10 }
    }
}

pub struct LineTarget {
    journal: JournalWriter,
    settings: Settings,
    catalog: Catalog,
}

impl LineTarget {
    pub fn new(journal: JournalWriter, settings: Settings) -> Self {
        Self { journal, settings, catalog: Catalog::default() }
    }
}

impl Target for LineTarget {
    fn checkpoint(&mut self) -> Result<Vec<(String, String)>> {
        self.journal.checkpoint()
    }

    fn preview(&mut self, _: Catalog, replace_rows: bool) -> Result<Plan> {
        self.journal.preview(replace_rows)
    }

    fn claim(&mut self, edits: Vec<Edit>) -> Result<u64> {
        self.journal.claim(edits)
    }

    fn prepare(&mut self, catalog: Catalog) -> Result<()> {
        tracing::debug!("starting a journal of {} tables", catalog.tables.len());
        self.journal.prepare(catalog.tables)
    }

    fn join(&mut self, epoch: u64, catalog: Catalog) -> Result<()> {
        self.catalog = catalog;
        self.journal.join(epoch, &self.catalog.tables)
    }

    fn write_rows(&mut self, id: TableId, batch: Rows) -> Result<()> {
        let (table, file) = (self.catalog.table(id)?, self.journal.for_rows(id));
        rows::decode(table, batch)?.into_iter().try_for_each(|row| line::write(file, table, Change::Insert(row)))
    }

    fn apply(&mut self, transactions: Vec<Transaction>, batch: Changes) -> Result<()> {
        let file = self.journal.for_changes(&transactions);
        let mut changes = rows::changes(&self.catalog, batch)?.into_iter();
        changes.try_for_each(|(id, change)| line::write(file, self.catalog.table(id)?, change))
    }

    fn commit(&mut self, edits: Vec<Edit>) -> Result<()> {
        self.journal.commit(edits)
    }

    fn rollback(&mut self) -> Result<()> {
        self.journal.rollback()
    }

    fn forget(&mut self) -> Result<()> {
        self.journal.forget()
    }

    fn commit_rhythm(&mut self) -> Result<Option<Rhythm>> {
        Ok(Some(Rhythm { interval_ms: self.settings.file_seconds * 1000, bytes: 64 << 20 }))
    }
}
