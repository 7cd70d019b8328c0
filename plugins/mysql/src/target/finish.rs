//! What follows a table's rows: indexes, statistics, foreign keys, and at cutover its counter.

use sqlflow_sdk::{Counter, FaultClass, Result, Table};

use super::existing::{self, Tables};
use super::{cannot_make, dialect};
use crate::native::{self, NativeTable, Piece};
use crate::sql::{identifier, is_same_name, list, literal};
use crate::wire::Connection;

fn lacks(present: &[String], piece: &Piece) -> bool {
    !present.iter().any(|name| is_same_name(name, &piece.name))
}

/// For the indexes that the table lacks, or would lack once it is made.
pub fn index_statements(connection: &mut Connection, table: &Table) -> Result<Vec<String>> {
    let NativeTable { indexes, body, .. } = native::decode(&table.native)?;
    let name = literal(&table.name);
    let own = format!("table_schema = database() AND table_name = {name}");
    let present = connection.column(&format!("SELECT index_name FROM information_schema.statistics WHERE {own}"))?;
    let exists = existing::exists(connection, &table.name)?;
    let missing = indexes.into_iter().filter(|index| {
        lacks(&present, index)
            && (exists || !body.contains(&index.sql))
            && dialect::can_have_index(connection, &index.sql)
    });
    // InnoDB builds a full-text index only by itself.
    let (alone, together): (Vec<_>, Vec<_>) =
        missing.map(|index| format!("ADD {}", index.sql)).partition(|sql| sql.starts_with("ADD FULLTEXT"));
    let additions = (!together.is_empty()).then(|| list(together)).into_iter().chain(alone);
    Ok(additions.map(|additions| format!("ALTER TABLE {} {additions}", identifier(&table.name))).collect())
}

pub fn build_indexes(connection: &mut Connection, table: &Table) -> Result<()> {
    let statements = index_statements(connection, table)?;
    statements.iter().try_for_each(|sql| connection.run(sql).map(drop).map_err(|fault| cannot_make(fault, table)))
}

pub fn analyze(connection: &mut Connection, table: &Table) -> Result<()> {
    connection.run(&format!("ANALYZE TABLE {}", identifier(&table.name))).map(drop)
}

pub fn foreign_key_statements(connection: &mut Connection, table: &Table) -> Result<Vec<String>> {
    let NativeTable { mut foreign_keys, .. } = native::decode(&table.native)?;
    if !foreign_keys.is_empty() {
        let present = connection.column(&format!(
            "SELECT constraint_name FROM information_schema.table_constraints
             WHERE table_schema = database() AND table_name = {} AND constraint_type = 'FOREIGN KEY'",
            literal(&table.name)
        ))?;
        foreign_keys.retain(|key| lacks(&present, key));
    }
    Ok(foreign_keys.iter().map(|key| format!("ALTER TABLE {} ADD {}", identifier(&table.name), key.sql)).collect())
}

/// They are not checked, so this takes no time. Returns a note for each that the server refuses.
pub fn add_foreign_keys<'t>(
    connection: &mut Connection,
    tables: impl Iterator<Item = &'t Table>,
) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    for table in tables {
        for sql in foreign_key_statements(connection, table)? {
            match connection.run(&sql) {
                Err(fault) if fault.class != FaultClass::Transient => {
                    notes.push(format!("A foreign key was left out: {}\n  {sql};", fault.message));
                }
                outcome => _ = outcome?,
            }
        }
    }
    Ok(notes)
}

pub fn advance_counters(connection: &mut Connection, tables: &Tables, counters: &[Counter]) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for Counter { owner, last_value, .. } in counters {
        let Some(table) = owner.as_ref().and_then(|(id, _)| tables.source(*id).ok()) else { continue };
        let next = i128::from(*last_value) + 1;
        let behind = connection.rows(&format!(
            "SELECT 1 FROM information_schema.tables WHERE table_schema = database() AND table_name = {}
             AND coalesce(auto_increment, 1) < {next}",
            literal(&table.name)
        ))?;
        if !behind.is_empty() {
            connection.run(&format!("ALTER TABLE {} AUTO_INCREMENT = {next}", identifier(&table.name)))?;
            lines.push(format!("Table {} now counts on from {next}.", table.name));
        }
    }
    Ok(lines)
}
