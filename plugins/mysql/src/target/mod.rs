//! The target role.

mod alter;
mod apply;
mod bulk;
mod cascade;
mod checkpoint;
mod deferred;
mod design;
mod dialect;
mod encode;
mod existing;
mod finish;
mod fit;
mod keyless;
mod ownership;
mod readiness;
mod staging;
mod writer;

use sqlflow_sdk::*;

use crate::columns;
use crate::wire::{Connection, Settings};
use writer::Writer;

const REFUSED: &str = "row-refused";

/// The source has checked its foreign keys, and what they cascaded arrives as changes. Writers of different chunks
/// must not lock the gaps between their rows.
const SESSION: [&str; 2] = [
    "SET foreign_key_checks = 0, unique_checks = 1, explicit_defaults_for_timestamp = 1, innodb_lock_wait_timeout = 86400",
    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
];

/// One connection, and what every part of the target needs to know about it.
pub struct Session {
    connection: Connection,
    pipeline: String,
    /// Whether the server takes `LOAD DATA LOCAL`.
    loads_files: bool,
    max_statement_bytes: usize,
    staging_tables: u32,
}

impl Session {
    /// Runs a statement that writes rows, and returns how many. Any warning means that a value was changed.
    fn write(&mut self, sql: &str) -> Result<usize> {
        let done = self.connection.run(sql)?;
        if done.warnings > 0 {
            return Err(refused(&self.warnings()?.first().cloned().unwrap_or_default()));
        }
        Ok(done.affected_rows as usize)
    }

    fn warnings(&mut self) -> Result<Vec<String>> {
        Ok(self.connection.table("SHOW WARNINGS")?.into_iter().map(|[_, _, message]| message).collect())
    }
}

pub struct MysqlTarget {
    session: Session,
    writer: Option<Writer>,
}

impl MysqlTarget {
    pub fn open(pipeline: String, settings: &Settings) -> Result<Self> {
        let mut connection = Connection::open(settings)?;
        SESSION.iter().try_for_each(|sql| connection.run(sql).map(drop))?;
        let loads_files = connection.value::<u8>("SELECT @@local_infile")? == 1;
        let max_statement_bytes = connection.value::<usize>("SELECT @@max_allowed_packet")? - 64;
        let session = Session { connection, pipeline, loads_files, max_statement_bytes, staging_tables: 0 };
        Ok(Self { session, writer: None })
    }

    fn joined(&mut self) -> (&mut Session, &mut Writer) {
        (&mut self.session, self.writer.as_mut().expect("the host joins an epoch first"))
    }
}

impl Target for MysqlTarget {
    fn adopt(&mut self, catalog: Catalog) -> Result<Catalog> {
        let existing = columns::of_database(&mut self.session.connection)?;
        design::adopt(&mut self.session.connection, catalog, existing)
    }

    fn design(&mut self, catalog: Catalog) -> Result<Option<Catalog>> {
        design::adopt(&mut self.session.connection, catalog, Default::default()).map(Some)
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
        ownership::release(&mut self.session)?;
        alter::create(&mut self.session, &catalog)
    }

    fn join(&mut self, epoch: u64, catalog: Catalog) -> Result<()> {
        self.writer = Some(Writer::join(&mut self.session, epoch, catalog)?);
        Ok(())
    }

    fn write_rows(&mut self, table: TableId, rows: Rows) -> Result<()> {
        let (session, writer) = self.joined();
        writer.write_rows(session, table, rows)
    }

    fn apply(&mut self, transactions: Vec<Transaction>, changes: Changes) -> Result<()> {
        let (session, writer) = self.joined();
        match changes {
            Changes::Truncate(tables) if transactions.is_empty() => writer.empty_for_load(session, &tables),
            changes => writer.apply(session, changes),
        }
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

    /// As one, since the server builds several in one pass and alters a table for one session at a time.
    fn missing_indexes(&mut self, _: TableId) -> Result<Vec<String>> {
        Ok(vec!["all".into()])
    }

    fn build_index(&mut self, table: TableId, _: String) -> Result<()> {
        let (session, writer) = self.joined();
        finish::build_indexes(&mut session.connection, writer.tables.source(table)?)
    }

    fn finish_table(&mut self, table: TableId) -> Result<()> {
        let (session, writer) = self.joined();
        finish::analyze(&mut session.connection, writer.tables.source(table)?)
    }

    fn finish_load(&mut self) -> Result<Vec<String>> {
        let (session, writer) = self.joined();
        finish::add_foreign_keys(&mut session.connection, writer.tables.sources())
    }

    fn cutover(&mut self, counters: Vec<Counter>) -> Result<Vec<String>> {
        let (session, writer) = self.joined();
        finish::advance_counters(&mut session.connection, &writer.tables, &counters)
    }

    fn forget(&mut self) -> Result<()> {
        checkpoint::forget(&mut self.session)
    }
}

fn cannot_make(fault: Fault, table: &Table) -> Fault {
    let advice = "If this server cannot take the source's definition, make the table or the index yourself, under the \
                  same name, and start again. `sqlflow check` prints the statements.";
    Fault { advice: fault.advice.or(Some(advice.into())), ..fault }.at(format!("table {}", table.name))
}

fn refused(warning: &str) -> Fault {
    Fault::needs_operator(REFUSED, format!("the target cannot take it as it is: {warning}")).advise(
        "The target has a narrower column or a constraint that the source does not, or a row that something else \
         wrote. Mend that on the target, and start again.",
    )
}
