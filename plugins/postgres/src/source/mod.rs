//! The source role.

mod batcher;
mod dependencies;
mod discover;
mod feed;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod label;
mod layout;
mod load;
mod lsn;
mod objects;
mod pgoutput;
mod publication;
mod readiness;
mod relations;
mod revision;
mod sample;
mod server;
mod slot;
mod stamp;
mod stream;
mod tracker;
mod watch;

use std::time::Duration;

use sqlflow_sdk::*;

use crate::wire::{Connection, Settings};
use feed::{Access, Feed};
use load::ChunkReader;
use lsn::Lsn;
use stream::Stream;
use tracker::Tracker;
use watch::Watch;

pub struct PostgresSource {
    settings: Settings,
    connection: Connection,
    patterns: TablePatterns,
    /// The name of both the publication and the slot.
    name: String,
    term: Option<u64>,
    copies_once: bool,
    /// An exported snapshot lasts while the session that made it stays idle.
    snapshot_holder: Option<Connection>,
    snapshot_handle: String,
    chunk: Option<ChunkReader>,
    stream: Option<Stream>,
}

impl PostgresSource {
    pub fn open(context: SourceContext, settings: Settings) -> Result<Self> {
        let patterns = TablePatterns::of(&context)?;
        let (pipeline, term, copies_once) = (context.pipeline, context.term, context.capture_mode == CaptureMode::None);
        let mut connection = Connection::open(&settings)?;
        let name = slot::name(&mut connection, &pipeline)?;
        Ok(Self {
            settings,
            connection,
            patterns,
            name,
            term,
            copies_once,
            snapshot_holder: None,
            snapshot_handle: String::new(),
            chunk: None,
            stream: None,
        })
    }

    fn hold_snapshot(&mut self, command: &str) -> Result<Snapshot> {
        let mut session = Connection::open_replication(&self.settings)?;
        let snapshot = slot::create(&mut session, &mut self.connection, command)?;
        (self.snapshot_holder, self.snapshot_handle) = (Some(session), snapshot.handle.clone());
        Ok(snapshot)
    }

    fn first_snapshot(&mut self, catalog: Catalog, command: &str) -> Result<Snapshot> {
        let snapshot = self.hold_snapshot(command)?;
        // Its rows from before the slot would be in neither load nor stream. Any other change is a revision.
        let drift = Watch::new(catalog, &self.name)?.check(&mut self.connection, &self.patterns)?;
        if let Some(table) = drift.new_partitions.first() {
            let message = format!("partition {} was created while the source was being prepared", table.label());
            return Err(Fault::transient("schema-changed", message).advise("Start the pipeline again."));
        }
        Ok(snapshot)
    }

    /// Checks the server and the slot. Returns the replication session that it used, and `start` as this server has it.
    fn verified(&mut self, start: &Position) -> Result<(Connection, Position)> {
        let mut session = Connection::open_replication(&self.settings)?;
        let start = server::verify(&mut session, &mut self.connection, start)?;
        // Before the slot is looked at, which the agent of a later term has moved.
        publication::enter_term(&mut self.connection, &self.name, self.term)?;
        slot::verify(&mut self.connection, &self.name, Lsn::of(&start))?;
        Ok((session, start))
    }
}

const NOT_STREAMING: &str = "the host opens the stream first";

impl Source for PostgresSource {
    fn discover(&mut self) -> Result<Catalog> {
        let publication = (!self.copies_once).then_some(&*self.name);
        let catalog =
            watch::in_one_view(&mut self.connection, |it| discover::catalog(it, &self.patterns, publication))?;
        if catalog.tables.is_empty() {
            return Err(Fault::needs_operator("no-such-table", "the database has no table that can be replicated")
                .advise("Check the database name in the source's URL."));
        }
        Ok(catalog)
    }

    fn preview(&mut self, catalog: Catalog, lineage: Option<String>) -> Result<Plan> {
        if self.copies_once {
            return readiness::check_reading(&mut self.connection, &catalog);
        }
        publication::require_free(&mut self.connection, &self.name, lineage.as_deref())?;
        let mut statements = publication::statements(&mut self.connection, &self.name, &catalog, lineage.as_deref())?;
        statements.push(slot::create_command(&self.connection, &self.name));
        let plan = readiness::check(&mut self.connection, &self.settings, &self.name, &catalog)?;
        Ok(Plan { statements, ..plan })
    }

    fn sample_rows(&mut self, table: Table) -> Result<Sample> {
        sample::read(&mut self.connection, table)
    }

    fn prepare(&mut self, catalog: Catalog, lineage: String) -> Result<(Snapshot, Vec<String>)> {
        publication::require_free(&mut self.connection, &self.name, Some(&lineage))?;
        let mut ran = self.teardown(Some(lineage.clone()))?;
        let statements = publication::statements(&mut self.connection, &self.name, &catalog, Some(&lineage))?;
        // The publication is committed first: a slot cannot decode a change that is older than it.
        publication::run_without_blocking_writers(&mut self.connection, &statements)?;
        ran.extend(statements);
        let command = slot::create_command(&self.connection, &self.name);
        ran.push(command.clone());
        match self.first_snapshot(catalog, &command) {
            Ok(snapshot) => Ok((snapshot, ran)),
            Err(fault) => {
                self.snapshot_holder = None;
                match self.teardown(Some(lineage)) {
                    Ok(_) => Err(fault),
                    Err(_) => {
                        Err(fault.advise("Start the pipeline again, or remove its publication with `sqlflow reset`."))
                    }
                }
            }
        }
    }

    fn join(&mut self, catalog: Catalog, lineage: String) -> Result<Option<Snapshot>> {
        let is_published =
            publication::record(&mut self.connection, &self.name)?.is_some_and(|it| it.lineage == lineage);
        if !(is_published && slot::is_ready(&mut self.connection, &self.name)?) {
            return Ok(None);
        }
        let command = slot::create_temporary_command(&mut self.connection)?;
        self.first_snapshot(catalog, &command).map(Some)
    }

    fn verify(&mut self, _: Catalog, start: Position) -> Result<()> {
        self.verified(&start).map(drop)
    }

    fn new_snapshot(&mut self) -> Result<Snapshot> {
        if self.copies_once {
            let session = self.snapshot_holder.insert(Connection::open(&self.settings)?);
            let handle =
                session.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT pg_export_snapshot()")?.concat();
            self.snapshot_handle.clone_from(&handle);
            return Ok(Snapshot { position: Lsn(0).position(""), handle });
        }
        let command = slot::create_temporary_command(&mut self.connection)?;
        self.hold_snapshot(&command)
    }

    fn split(&mut self, table: Table) -> Result<Vec<String>> {
        load::split(&mut self.connection, &self.snapshot_handle, &table)
    }

    fn open_chunk(&mut self, snapshot: Snapshot, table: Table, chunk: String) -> Result<Order> {
        self.chunk = Some(ChunkReader::open(&mut self.connection, &snapshot, table, &chunk)?);
        Ok(snapshot.position.order)
    }

    fn next_rows(&mut self) -> Result<Option<Rows>> {
        self.chunk.as_mut().expect("the host opens a chunk first").next(&mut self.connection)
    }

    fn open_stream(&mut self, catalog: Catalog, start: Position, is_main: bool) -> Result<()> {
        let ((session, here), watch) = (self.verified(&start)?, Watch::new(catalog, &self.name)?);
        let (binary, access) = (watch.has_only_binary_forms(), Access { is_main, term: self.term });
        let feed =
            Feed::open(&self.settings, session, &mut self.connection, &self.name, access, Lsn::of(&start), binary)?;
        let tracker = Tracker::new(watch, self.patterns.clone(), here.clone());
        self.stream = Some(Stream::new(feed, tracker, here));
        Ok(())
    }

    fn next_revision(&mut self) -> Result<Option<Revision>> {
        self.stream.as_mut().expect(NOT_STREAMING).revision(&mut self.connection)
    }

    fn keep_alive(&mut self) -> Result<()> {
        self.stream.as_mut().expect(NOT_STREAMING).send_status_if_due()
    }

    fn measure_log(&mut self, applied: Order) -> Result<Option<LogUsage>> {
        let span = slot::span(&mut self.connection, &self.name)?;
        let has_backlog = self.stream.as_ref().is_some_and(Stream::has_backlog);
        let since = |place: u64| span.log_end.0.saturating_sub(place);
        let (held_bytes, behind_bytes) = (since(span.restart.0), since(applied.minor));
        let limit_bytes = slot::limit_bytes(&mut self.connection)?;
        Ok(Some(LogUsage { held_bytes, behind_bytes, has_backlog, limit_bytes, limit_seconds: None }))
    }

    fn next_changes(&mut self, wait: Duration) -> Result<Option<ChangeBatch>> {
        self.stream.as_mut().expect(NOT_STREAMING).next(&mut self.connection, wait)
    }

    fn release(&mut self, through: Position) -> Result<()> {
        self.stream.as_mut().expect(NOT_STREAMING).release(Lsn::of(&through))
    }

    fn head(&mut self) -> Result<Order> {
        self.stream.as_mut().expect(NOT_STREAMING).head(&mut self.connection).map(Lsn::order)
    }

    fn counters(&mut self, catalog: Catalog) -> Result<Vec<Counter>> {
        objects::counters(&mut self.connection, &catalog)
    }

    fn teardown(&mut self, lineage: Option<String>) -> Result<Vec<String>> {
        let record = publication::record(&mut self.connection, &self.name)?;
        if record.as_ref().zip(lineage.as_ref()).is_some_and(|(record, lineage)| record.lineage != *lineage) {
            return Ok(Vec::new());
        }
        Access { is_main: true, term: self.term }.assert(&mut self.connection, &self.name)?;
        let mut ran = slot::remove(&mut self.connection, &self.name)?;
        if let Some(record) = record {
            let statements = publication::undo_statements(&mut self.connection, &self.name, &record)?;
            publication::run_without_blocking_writers(&mut self.connection, &statements)?;
            ran.extend(statements);
        }
        if ran.is_empty() && lineage.is_none() {
            for other in slot::others(&mut self.connection)? {
                eprintln!(
                    "the slot {other} is another pipeline's and stays; resetting that needs its name, or its \
                     --from and --to spelt as they were"
                );
            }
        }
        Ok(ran)
    }
}
