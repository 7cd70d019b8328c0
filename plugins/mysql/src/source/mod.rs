//! The source role. It makes nothing on the server, so there is nothing to release or to tear down.

mod alteration;
mod binlog;
mod cascades;
mod decoder;
mod definition;
mod discover;
mod failover;
mod load;
mod mark;
mod readiness;
mod revision;
mod scope;
mod snapshot;
mod spellings;
mod split;
mod statement;
mod stream;
mod values;

use std::time::Duration;

use sqlflow_sdk::*;

use crate::native::{self, NativeCatalog, NativeTable};
use crate::sql::literal;
use crate::wire::{Connection, Settings};
#[cfg(feature = "fuzz")]
pub use binlog::fuzz;
use binlog::{Log, Place, listing};
use load::ChunkReader;
use mark::Mark;
use revision::Cause;
use scope::Scope;
use stream::Stream;

pub struct MysqlSource {
    settings: Settings,
    connection: Connection,
    patterns: TablePatterns,
    mode: CaptureMode,
    readers: u32,
    chunk: Option<ChunkReader>,
    stream: Option<Stream>,
}

impl MysqlSource {
    pub fn open(context: SourceContext, settings: Settings) -> Result<Self> {
        let patterns = TablePatterns::of(&context)?;
        let SourceContext { capture_mode: mode, readers, .. } = context;
        let connection = Connection::open(&settings)?;
        Ok(Self { settings, connection, patterns, mode, readers, chunk: None, stream: None })
    }

    fn log(&mut self) -> Result<Log> {
        Log::open(&mut self.connection, &self.settings, self.mode)
    }

    fn first_snapshot(&mut self, catalog: &Catalog) -> Result<Snapshot> {
        let snapshot = self.new_snapshot()?;
        // A change since discovery is neither in the catalog nor in the log that follows the snapshot.
        let definitions = |catalog: &Catalog| {
            let tables = catalog.tables.iter().map(|table| (table.name.clone(), table.native.clone()));
            (catalog.native.clone(), tables.collect::<Vec<_>>())
        };
        if definitions(&self.discover()?) != definitions(catalog) {
            let message = "a table was created or altered while the source was being prepared";
            return Err(Fault::transient("schema-changed", message).advise("Start the pipeline again."));
        }
        Ok(snapshot)
    }

    /// After a failover, the mark is where this server's log goes on from `start`.
    fn resumed(&mut self, start: &Position) -> Result<(Log, Mark)> {
        let mut mark = Mark::of(start)?;
        if mark.source != mark::identity(&mut self.connection)? {
            mark =
                failover::relocate(&mut self.connection, |server| Log::open(server, &self.settings, self.mode), &mark)?;
        }
        let mut log = self.log()?;
        mark.resume(&mut self.connection, &mut log).map(|()| (log, mark))
    }
}

impl Source for MysqlSource {
    fn discover(&mut self) -> Result<Catalog> {
        let catalog = discover::catalog(&mut self.connection, &self.patterns, self.mode != CaptureMode::None)?;
        if catalog.tables.is_empty() && native::decode::<NativeCatalog>(&catalog.native)?.problems.is_empty() {
            let database: String = self.connection.value("SELECT database()")?;
            return Err(Fault::needs_operator(
                "no-such-table",
                format!("the database {database} has no table to replicate"),
            )
            .advise("Check the database in the source's URL, and that the user has SELECT on its tables."));
        }
        Ok(catalog)
    }

    fn log_folder(&mut self) -> Result<String> {
        readiness::require_log(&mut self.connection)?;
        let path: String = self.connection.value("SELECT @@log_bin_basename")?;
        Ok(path.rsplit_once(['/', '\\']).map_or("", |(folder, _)| folder).to_owned())
    }

    fn preview(&mut self, catalog: Catalog, _: Option<String>) -> Result<Plan> {
        if self.mode == CaptureMode::None {
            return readiness::check_reading(&mut self.connection, &catalog);
        }
        let plan = readiness::check(&mut self.connection, &catalog, self.mode)?;
        // A broker serves only a pipeline that exists.
        if plan.problems.is_empty() && (self.mode == CaptureMode::Log || log_files::is_granted()) {
            let newest = Place::start_of(listing::head(&mut self.connection)?.file);
            self.log()?.seek(&mut self.connection, newest)?;
        }
        Ok(plan)
    }

    fn sample_rows(&mut self, table: Table) -> Result<Sample> {
        load::sample(&mut self.connection, table)
    }

    fn prepare(&mut self, catalog: Catalog, _: String) -> Result<(Snapshot, Vec<String>)> {
        Ok((self.first_snapshot(&catalog)?, Vec::new()))
    }

    fn join(&mut self, catalog: Catalog, _: String) -> Result<Option<Snapshot>> {
        self.first_snapshot(&catalog).map(Some)
    }

    fn verify(&mut self, _: Catalog, start: Position) -> Result<()> {
        let (mut log, mark) = self.resumed(&start)?;
        let files: Vec<_> =
            log.files(&mut self.connection)?.into_keys().filter(|file| *file >= mark.place.file).collect();
        match files.array_windows().find(|[file, next]| file + 1 != *next) {
            Some([file, _]) => Err(binlog::purged(format!("file {:06} is in no log folder", file + 1))),
            None => Ok(()),
        }
    }

    fn new_snapshot(&mut self) -> Result<Snapshot> {
        if self.mode == CaptureMode::None {
            let handle = snapshot::take_unplaced(&mut self.connection, &self.settings, self.readers)?;
            return Ok(Snapshot { position: Position::new("", 0), handle });
        }
        let mut log = self.log()?;
        let (handle, place, gtids) = snapshot::take(&mut self.connection, &self.settings, self.readers)?;
        let file_stamp = log.seek(&mut self.connection, place)?;
        let mark = Mark { source: mark::identity(&mut self.connection)?, place, file_stamp, gtids };
        Ok(Snapshot { position: mark.position(), handle })
    }

    fn split(&mut self, table: Table) -> Result<Vec<String>> {
        split::conditions(&mut self.connection, &table).map_err(|fault| load::explain(fault, &table))
    }

    fn open_chunk(&mut self, snapshot: Snapshot, table: Table, chunk: String) -> Result<Order> {
        let (reader, order) = ChunkReader::open(&mut self.connection, &snapshot, table, &chunk, self.mode)?;
        self.chunk = Some(reader);
        Ok(order)
    }

    fn next_rows(&mut self) -> Result<Option<Rows>> {
        self.chunk.as_mut().expect("the host opens a chunk first").next(&mut self.connection)
    }

    fn open_stream(&mut self, catalog: Catalog, start: Position, _: bool) -> Result<()> {
        let (log, mark) = self.resumed(&start)?;
        let scope = Scope::new(&mut self.connection, catalog, self.patterns.clone())?;
        let cause = match scope.has_same_patterns() {
            _ if mark.source != start.source => Some(Cause::Failover),
            false => Some(Cause::Patterns),
            true => None,
        };
        self.stream = Some(Stream::new(log, mark, scope, cause));
        Ok(())
    }

    fn next_changes(&mut self, wait: Duration) -> Result<Option<ChangeBatch>> {
        self.stream.as_mut().expect("the host opens the stream first").next(&mut self.connection, wait)
    }

    fn next_revision(&mut self) -> Result<Option<Revision>> {
        self.stream.as_ref().expect("the host opens the stream first").revision(&mut self.connection)
    }

    fn measure_log(&mut self, applied: Order) -> Result<Option<LogUsage>> {
        let files = listing::on_server(&mut self.connection)?;
        let after = |(file, size): (u32, u64)| {
            if u64::from(file) == applied.major { size.saturating_sub(applied.minor) } else { size }
        };
        let behind_bytes = files.into_iter().filter(|(file, _)| u64::from(*file) >= applied.major).map(after).sum();
        let has_backlog = self.stream.as_ref().is_some_and(Stream::has_backlog);
        let limit_seconds = Some(self.connection.value("SELECT @@binlog_expire_logs_seconds")?).filter(|it| *it > 0);
        Ok(Some(LogUsage { held_bytes: 0, behind_bytes, has_backlog, limit_bytes: None, limit_seconds }))
    }

    fn head(&mut self) -> Result<Order> {
        listing::head(&mut self.connection).map(Place::order)
    }

    fn counters(&mut self, catalog: Catalog) -> Result<Vec<Counter>> {
        let mut counters = Vec::new();
        for table in catalog.tables {
            let NativeTable { columns, .. } = native::decode(&table.native)?;
            let Some(column) = columns.into_iter().find(|column| column.is_auto_increment) else { continue };
            // Past that, the rows themselves have moved the target's counter.
            let last_value = self.connection.value(&format!(
                "SELECT least(greatest(coalesce(auto_increment, 1), 1) - 1, {}) FROM information_schema.tables
                 WHERE table_schema = database() AND table_name = {}",
                i64::MAX,
                literal(&table.name)
            ))?;
            let (schema, owner) = (String::new(), Some((table.id, column.name)));
            counters.push(Counter { schema, name: table.name, owner, last_value });
        }
        Ok(counters)
    }
}
