//! The source role, for a folder that the target has written.

use std::time::Duration;

use sqlflow_sdk::journal::JournalReader;
use sqlflow_sdk::rows::{ChangeFeed, RowFeed};
use sqlflow_sdk::*;

use crate::line;

pub struct LineSource {
    journal: JournalReader,
    catalog: Catalog,
    rows: RowFeed,
    changes: ChangeFeed,
}

impl LineSource {
    pub fn new(journal: JournalReader) -> Self {
        let (catalog, rows, changes) = Default::default();
        Self { journal, catalog, rows, changes }
    }
}

impl Source for LineSource {
    fn discover(&mut self) -> Result<Catalog> {
        self.journal.discover()
    }

    fn new_snapshot(&mut self) -> Result<Snapshot> {
        self.journal.new_snapshot()
    }

    fn split(&mut self, table: Table) -> Result<Vec<String>> {
        Ok(self.journal.split(&table))
    }

    fn open_chunk(&mut self, snapshot: Snapshot, table: Table, chunk: String) -> Result<Order> {
        let inserts = line::read(self.journal.open_chunk(&snapshot, chunk.clone())?, chunk, vec![table.clone()]);
        self.rows = RowFeed::new(table, inserts.map(|insert| Ok(insert?.1.into_new_row())));
        Ok(snapshot.position.order)
    }

    fn next_rows(&mut self) -> Result<Option<Rows>> {
        self.rows.next_batch()
    }

    fn open_stream(&mut self, catalog: Catalog, start: Position, _is_main: bool) -> Result<()> {
        self.catalog = catalog;
        self.journal.open_stream(&start)
    }

    fn next_changes(&mut self, wait: Duration) -> Result<Option<ChangeBatch>> {
        if self.changes.is_done() {
            let Some((end, file)) = self.journal.next_commit(wait)? else { return Ok(None) };
            let name = format!("file {}", end.order.minor);
            self.changes = ChangeFeed::new(end, None, line::read(file, name, self.catalog.tables.clone()))?;
        }
        self.changes.next_batch(&self.catalog)
    }

    fn head(&mut self) -> Result<Order> {
        self.journal.head()
    }
}
