//! The source role.

mod discover;
mod journal;
mod load;
mod revision;
mod stream;
mod triggers;
mod watched;

use std::time::Duration;

use sqlflow_sdk::batch::loose::Cell;
use sqlflow_sdk::sqlite::Access;
use sqlflow_sdk::*;

use crate::database::{has, integer, run, schema_version, text, texts, write_transaction};
use crate::sql::identifier;
use journal::{Journal, gap};
use load::TableReader;
use stream::{Mark, Stream};
use watched::Watched;

/// What an entry is taken to weigh, since only a scan would tell.
const ENTRY_BYTES: u64 = 100;
const NOT_STREAMING: &str = "the host opens the stream first";

pub struct SqliteSource {
    file: String,
    journal: Journal,
    patterns: TablePatterns,
    term: Option<u64>,
    copies_once: bool,
    /// With the data version that the file must still have after each page, if no journal makes up for changes.
    reader: Option<(TableReader, Option<i64>)>,
    stream: Option<Stream>,
    /// The entry that the host waits for the stream to reach.
    awaited: Option<i64>,
}

impl SqliteSource {
    pub fn open(settings: SourceContext) -> Result<Self> {
        let (patterns, copies_once) = (TablePatterns::of(&settings)?, settings.capture_mode == CaptureMode::None);
        let file = sqlite::open(if copies_once { Access::Read } else { Access::Write })?.ok_or_else(|| {
            Fault::needs_operator("no-such-database", format!("there is no file {}", settings.endpoint.path))
                .advise("Correct the path in the URL.")
        })?;
        // A temporary file would hold values that are not yet masked.
        run("PRAGMA temp_store = MEMORY")?;
        // The first read, which fails if the file is no database.
        schema_version()?;
        let (journal, term) = (Journal::of(&settings.pipeline), settings.term);
        Ok(Self { file, journal, patterns, term, copies_once, reader: None, stream: None, awaited: None })
    }

    fn snapshot(&self, lineage: &str) -> Result<Snapshot> {
        let mark = Mark::last(&self.journal, lineage, "1")?.ok_or_else(gap)?;
        Ok(Snapshot { position: mark.position(), handle: String::new() })
    }

    fn verified(&self, catalog: Catalog, start: &Position) -> Result<(Vec<Watched>, Mark)> {
        let tables = Watched::all(catalog)?;
        self.journal.enter_term(&self.journal.require_setup(&start.source, &tables)?, self.term)?;
        let mark = Mark::last(&self.journal, &start.source, &format!("seq = {}", start.order.minor))?;
        let mark = mark.filter(|mark| mark.position() == *start).ok_or_else(gap)?;
        Ok((tables, mark))
    }
}

impl Source for SqliteSource {
    fn discover(&mut self) -> Result<Catalog> {
        let catalog = discover::catalog(&self.file, &self.patterns, &self.journal)?;
        if catalog.tables.is_empty() {
            return Err(Fault::needs_operator("no-such-table", "the database has no table to replicate")
                .advise("Check the path in the source's URL."));
        }
        Ok(catalog)
    }

    fn preview(&mut self, catalog: Catalog, lineage: Option<String>) -> Result<Plan> {
        let tables = Watched::all(catalog)?;
        let mut plan = Plan::with_problems(tables.iter().filter_map(|watched| watched.problem(!self.copies_once)));
        if !self.copies_once && plan.problems.is_empty() {
            self.journal.require_free(lineage.as_deref())?;
            plan.statements = self.journal.install(&tables, lineage.as_deref().unwrap_or("..."));
        }
        Ok(plan)
    }

    fn sample_rows(&mut self, table: Table) -> Result<Sample> {
        let table_rows = table.estimated_rows;
        Ok(Sample { rows: TableReader::new(Watched::new(table)?, None).next()?, table_rows })
    }

    fn prepare(&mut self, catalog: Catalog, lineage: String) -> Result<(Snapshot, Vec<String>)> {
        let tables = Watched::all(catalog)?;
        write_transaction(|| {
            self.journal.require_free(Some(&lineage))?;
            let statements = [self.journal.uninstall()?, self.journal.install(&tables, &lineage)].concat();
            statements.iter().try_for_each(|sql| run(sql))?;
            if !revision::is_current(&tables, &self.journal, &self.patterns)? {
                let message = "a table was created or altered while the source was being prepared";
                return Err(Fault::transient("schema-changed", message).advise("Start the pipeline again."));
            }
            // `sqlflow check` prints the triggers' bodies.
            let shorten =
                |sql: &String| sql.split_once(" BEGIN\n").map_or(sql.clone(), |(head, _)| format!("{head} ..."));
            Ok((self.snapshot(&lineage)?, statements.iter().map(shorten).collect()))
        })
    }

    fn join(&mut self, _: Catalog, lineage: String) -> Result<Option<Snapshot>> {
        if self.journal.setup()?.is_none_or(|setup| setup.lineage != lineage) {
            return Ok(None);
        }
        self.snapshot(&lineage).map(Some)
    }

    fn verify(&mut self, catalog: Catalog, start: Position) -> Result<()> {
        self.verified(catalog, &start).map(drop)
    }

    fn new_snapshot(&mut self) -> Result<Snapshot> {
        if !self.copies_once {
            return self.snapshot(&self.journal.setup()?.ok_or_else(gap)?.lineage);
        }
        // In rollback mode a long transaction would hold up every writer, so a write is noticed instead.
        if texts("PRAGMA journal_mode", &[])? == [["wal".to_owned()]] {
            run("BEGIN")?;
            // A transaction takes its snapshot at its first read.
            run("SELECT 1 FROM sqlite_schema LIMIT 1")?;
        }
        let version = integer("PRAGMA data_version", &[])?;
        Ok(Snapshot { position: Position::new("", version as u64), handle: sqlite::share() })
    }

    fn split(&mut self, table: Table) -> Result<Vec<String>> {
        // One connection has a copy's snapshot, so nothing would be gained.
        if self.copies_once { Ok(vec![String::new()]) } else { load::split(&Watched::new(table)?) }
    }

    fn open_chunk(&mut self, Snapshot { position, handle }: Snapshot, table: Table, chunk: String) -> Result<Order> {
        let (watched, start) = (Watched::new(table)?, position.order.minor as i64);
        self.reader = Some(if !self.copies_once {
            (TableReader::new(watched, Some((self.journal.clone(), start))).within(&chunk)?, None)
        } else if sqlite::join(&handle) {
            (TableReader::new(watched, None), Some(start))
        } else {
            return Err(Fault::transient("snapshot-lost", "the connection that held the snapshot is gone"));
        });
        Ok(position.order)
    }

    fn next_rows(&mut self) -> Result<Option<Rows>> {
        let (reader, version) = self.reader.as_mut().expect("the host opens a chunk first");
        let rows = reader.next()?;
        if version.is_none() || *version == Some(integer("PRAGMA data_version", &[])?) {
            return Ok(rows);
        }
        Err(Fault::needs_operator("source-busy", "the database was written to during the copy").advise(
            "In rollback mode, a consistent copy would hold up its writers. Stop them, or run `PRAGMA journal_mode = WAL` on \
             it, or use capture = \"trigger\".",
        ))
    }

    fn open_stream(&mut self, catalog: Catalog, start: Position, is_main: bool) -> Result<()> {
        let (tables, mark) = self.verified(catalog, &start)?;
        self.stream = Some(Stream::new(self.journal.clone(), tables, mark, is_main));
        Ok(())
    }

    fn next_changes(&mut self, wait: Duration) -> Result<Option<ChangeBatch>> {
        self.stream.as_mut().expect(NOT_STREAMING).next(&self.patterns, wait)
    }

    fn next_revision(&mut self) -> Result<Option<Revision>> {
        let stream = self.stream.as_ref().expect(NOT_STREAMING);
        let revise = |(tables, position)| revision::revise(&self.file, tables, &self.journal, &self.patterns, position);
        stream.outdated().map(revise).transpose()
    }

    fn measure_log(&mut self, applied: Order) -> Result<Option<LogUsage>> {
        let (first, last) = (self.journal.tail()? as u64, self.journal.head()? as u64);
        let has_backlog = self.stream.as_ref().is_some_and(Stream::has_backlog);
        let since = |seq| last.saturating_sub(seq) * ENTRY_BYTES;
        let (held_bytes, behind_bytes) = (since(first), since(applied.minor));
        Ok(Some(LogUsage { held_bytes, behind_bytes, has_backlog, limit_bytes: None, limit_seconds: None }))
    }

    fn release(&mut self, through: Position) -> Result<()> {
        let seq = through.order.minor as i64;
        // A command that waited for this may be about to end, so trimming cannot be put off.
        let is_awaited = self.awaited.take_if(|awaited| seq >= *awaited).is_some();
        self.stream.as_mut().expect(NOT_STREAMING).release(seq, is_awaited)
    }

    fn head(&mut self) -> Result<Order> {
        Ok(stream::order(*self.awaited.insert(self.journal.head()?)))
    }

    fn counters(&mut self, catalog: Catalog) -> Result<Vec<Counter>> {
        let (mut counters, has_sequences) = (Vec::new(), has("sqlite_sequence")?);
        for Watched { table, definition, name, .. } in Watched::all(catalog)? {
            let Some(column) = definition.rowid_column else { continue };
            let used = if has_sequences {
                integer("SELECT seq FROM sqlite_sequence WHERE name = ?", &[text(&table.name)])?
            } else {
                0
            };
            let last_value = integer(
                &format!("SELECT max(coalesce(max({}), 0), ?) FROM {name}", identifier(&column)),
                &[Cell::Integer(used)],
            )?;
            counters.push(Counter {
                schema: String::new(),
                name: table.name,
                owner: Some((table.id, column)),
                last_value,
            });
        }
        Ok(counters)
    }

    fn teardown(&mut self, lineage: Option<String>) -> Result<Vec<String>> {
        let setup = self.journal.setup()?;
        if self.journal.uninstall()?.is_empty()
            || setup.as_ref().zip(lineage).is_some_and(|(setup, lineage)| setup.lineage != lineage)
        {
            return Ok(Vec::new());
        }
        sqlite::open(Access::Write)?;
        write_transaction(|| {
            setup.as_ref().map_or(Ok(()), |setup| self.journal.enter_term(setup, self.term))?;
            let statements = self.journal.uninstall()?;
            statements.iter().try_for_each(|sql| run(sql)).map(|()| statements)
        })
    }
}
