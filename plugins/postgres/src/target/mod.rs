//! The target role.

mod alter;
mod apply;
mod cascade;
mod checkpoint;
mod copy;
mod design;
mod existing;
mod finish;
mod foreign_keys;
mod guard;
mod inventory;
mod ownership;
mod plan;
mod readiness;
mod refill;
mod sequences;
mod table;
mod transpose;
mod triggers;
mod unnest;
mod writer;

use sqlflow_sdk::*;

use crate::wire::{Connection, Settings};
use writer::Writer;

/// The host already builds several indexes at once, so only a large table repays parallel workers of its own.
const PARALLEL_BUILD_FROM: (&str, &str) = ("min_parallel_table_scan_size", "512MB");

/// One connection, and what every part of the target needs to know about it.
pub struct Session {
    connection: Connection,
    pipeline: String,
    /// Whether ordinary triggers and foreign keys are turned off, which needs a grant.
    replica_role: bool,
}

impl Session {
    /// The modes in which a trigger or a rule fires for this session.
    fn firing_modes(&self) -> &'static str {
        if self.replica_role { "AR" } else { "AO" }
    }
}

pub struct PostgresTarget {
    session: Session,
    writer: Option<Writer>,
}

impl PostgresTarget {
    pub fn open(pipeline: String, settings: &Settings) -> Result<Self> {
        let mut connection = Connection::open(settings)?;
        let replica_role = connection.attempt(|server| server.run("SET session_replication_role = replica"))?.is_ok();
        connection.set_unless_configured(PARALLEL_BUILD_FROM)?;
        guard::prepare(&mut connection)?;
        Ok(Self { session: Session { connection, pipeline, replica_role }, writer: None })
    }

    fn joined(&mut self) -> (&mut Session, &mut Writer) {
        (&mut self.session, self.writer.as_mut().expect("the host joins an epoch first"))
    }
}

impl Target for PostgresTarget {
    fn adopt(&mut self, catalog: Catalog) -> Result<Catalog> {
        let catalog = design::with_schemas(catalog);
        let existing = existing::read(&mut self.session.connection, &catalog.tables)?;
        design::adopt(catalog, &existing, self.session.connection.money_digits)
    }

    fn design(&mut self, catalog: Catalog) -> Result<Option<Catalog>> {
        design::adopt(design::with_schemas(catalog), &Default::default(), self.session.connection.money_digits)
            .map(Some)
    }

    fn checkpoint(&mut self) -> Result<Vec<(String, String)>> {
        checkpoint::read(&mut self.session)
    }

    fn preview(&mut self, catalog: Catalog, replace_rows: bool) -> Result<Plan> {
        readiness::preview(&mut self.session, &catalog, replace_rows)
    }

    fn claim(&mut self, edits: Vec<Edit>) -> Result<u64> {
        checkpoint::claim(&mut self.session, &edits)
    }

    fn prepare(&mut self, catalog: Catalog) -> Result<()> {
        plan::Planner::for_catalog(&mut self.session, &catalog)?.run(&mut self.session)?;
        ownership::release(&mut self.session)?;
        ownership::take(&mut self.session, &catalog)
    }

    fn join(&mut self, epoch: u64, catalog: Catalog) -> Result<()> {
        self.writer = Some(Writer::join(&mut self.session, epoch, catalog)?);
        Ok(())
    }

    fn write_rows(&mut self, table: TableId, rows: Rows) -> Result<()> {
        let (session, writer) = self.joined();
        writer.write_rows(session, table, rows)
    }

    fn apply(&mut self, _: Vec<Transaction>, changes: Changes) -> Result<()> {
        let (session, writer) = self.joined();
        writer.apply(session, changes)
    }

    fn commit(&mut self, edits: Vec<Edit>) -> Result<()> {
        let (session, writer) = self.joined();
        writer.commit(session, &edits)
    }

    fn rollback(&mut self) -> Result<()> {
        let (session, writer) = self.joined();
        writer.rollback(session)
    }

    fn alter(&mut self, catalog: Catalog, alteration: Alteration) -> Result<()> {
        let (session, writer) = self.joined();
        alter::alter(session, writer.epoch, catalog, alteration)
    }

    fn missing_indexes(&mut self, table: TableId) -> Result<Vec<String>> {
        let (session, writer) = self.joined();
        finish::missing_indexes(&mut session.connection, writer.table(table)?)
    }

    fn build_index(&mut self, table: TableId, index: String) -> Result<()> {
        let (session, writer) = self.joined();
        finish::build_index(&mut session.connection, writer.table(table)?, &index)
    }

    fn finish_table(&mut self, table: TableId) -> Result<()> {
        let (session, writer) = self.joined();
        finish::finish_table(&mut session.connection, writer.table(table)?)
    }

    fn finish_load(&mut self) -> Result<Vec<String>> {
        let (session, writer) = self.joined();
        finish::finish_load(session, writer)
    }

    fn cutover(&mut self, counters: Vec<Counter>) -> Result<Vec<String>> {
        let (session, writer) = self.joined();
        let mut lines = sequences::advance_all(&mut session.connection, writer, &counters)?;
        let keys = foreign_keys::add_waiting(session)?;
        lines.extend(keys.added.into_iter().chain(keys.troubles));
        Ok(lines)
    }

    fn forget(&mut self) -> Result<()> {
        if checkpoint::forget(&mut self.session)? {
            let keys = foreign_keys::add_waiting(&mut self.session)?;
            keys.added.iter().chain(&keys.troubles).for_each(|line| eprintln!("{line}"));
        }
        Ok(())
    }
}
