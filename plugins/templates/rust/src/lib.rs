//! A source and a target for a folder. The journal stands where the client of a database would.

use std::io::{BufRead, Write};
use std::time::Duration;

use sqlflow_sdk::journal::{JournalReader, JournalWriter};
use sqlflow_sdk::rows::{Change, ChangeFeed, RowFeed};
use sqlflow_sdk::*;

pub struct Template;
export!(Template);

#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct Settings {
    /// For how many milliseconds a target gathers changes before it commits.
    gather_ms: Option<u32>,
}

impl Connector for Template {
    type Settings = Settings;

    fn describe() -> Descriptor {
        let descriptor = Descriptor::new("template", env!("CARGO_PKG_VERSION"));
        descriptor.source(&[CaptureMode::Log]).target().needs(Capability::Folder)
    }

    fn open_source(context: SourceContext, _: Settings) -> Result<Box<dyn Source>> {
        let (catalog, rows, changes) = Default::default();
        Ok(Box::new(Reader { journal: JournalReader::open(&context, "log")?, catalog, rows, changes }))
    }

    fn open_target(context: TargetContext, settings: Settings) -> Result<Box<dyn Target>> {
        Ok(Box::new(Writer { journal: JournalWriter::new(context, "log"), catalog: Catalog::default(), settings }))
    }
}

fn read_changes(file: impl BufRead) -> impl Iterator<Item = Result<(TableId, Change)>> {
    file.lines().map(|line| Ok(serde_json::from_str(&line?)?))
}

fn write_change(file: &mut impl Write, change: (TableId, Change)) -> Result<()> {
    Ok(writeln!(file, "{}", serde_json::to_string(&change)?)?)
}

struct Reader {
    journal: JournalReader,
    catalog: Catalog,
    rows: RowFeed,
    changes: ChangeFeed,
}

impl Source for Reader {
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
        let inserts = read_changes(self.journal.open_chunk(&snapshot, chunk)?);
        self.rows = RowFeed::new(table, inserts.map(|insert| Ok(insert?.1.into_new_row())));
        Ok(snapshot.position.order)
    }

    fn next_rows(&mut self) -> Result<Option<Rows>> {
        self.rows.next_batch()
    }

    fn open_stream(&mut self, catalog: Catalog, start: Position, _is_main: bool) -> Result<()> {
        tracing::debug!("streaming from commit {}", start.order.minor);
        self.catalog = catalog;
        self.journal.open_stream(&start)
    }

    fn next_changes(&mut self, wait: Duration) -> Result<Option<ChangeBatch>> {
        if self.changes.is_done() {
            let Some((end, file)) = self.journal.next_commit(wait)? else { return Ok(None) };
            self.changes = ChangeFeed::new(end, None, read_changes(file))?;
        }
        self.changes.next_batch(&self.catalog)
    }

    fn head(&mut self) -> Result<Order> {
        self.journal.head()
    }
}

struct Writer {
    journal: JournalWriter,
    catalog: Catalog,
    settings: Settings,
}

impl Target for Writer {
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
        self.journal.prepare(catalog.tables)
    }

    fn join(&mut self, epoch: u64, catalog: Catalog) -> Result<()> {
        self.catalog = catalog;
        self.journal.join(epoch, &self.catalog.tables)
    }

    fn write_rows(&mut self, table: TableId, batch: Rows) -> Result<()> {
        let mut rows = rows::decode(self.catalog.table(table)?, batch)?.into_iter();
        rows.try_for_each(|row| write_change(self.journal.for_rows(table), (table, Change::Insert(row))))
    }

    fn apply(&mut self, transactions: Vec<Transaction>, batch: Changes) -> Result<()> {
        let mut changes = rows::changes(&self.catalog, batch)?.into_iter();
        changes.try_for_each(|change| write_change(self.journal.for_changes(&transactions), change))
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
        Ok(self.settings.gather_ms.map(|interval_ms| Rhythm { interval_ms, bytes: 64 << 20 }))
    }
}
