//! What follows the rows: indexes, constraints and statistics.

use serde::Deserialize;
use sqlflow_sdk::Result;

use super::inventory::Inventory;
use super::table::TargetTable;
use super::writer::Writer;
use super::{Session, foreign_keys};
use crate::native::Addition;
use crate::wire::Connection;

/// The indexes and constraints that a table has.
#[derive(Default, Deserialize)]
pub struct Present {
    indexes: Vec<String>,
    constraints: Vec<String>,
    primary_key: bool,
}

impl Present {
    pub fn read(connection: &mut Connection, table: u32) -> Result<Self> {
        let sql = "
            SELECT ARRAY(SELECT relname FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = $1::oid) AS indexes,
                   ARRAY(SELECT conname FROM pg_constraint WHERE conrelid = $1::oid) AS constraints,
                   EXISTS (SELECT FROM pg_index WHERE indrelid = $1::oid AND indisprimary) AS primary_key";
        connection.query_one(sql, &[&table.to_string()])
    }

    pub fn has_constraint(&self, name: &str) -> bool {
        self.constraints.iter().any(|present| present == name)
    }

    fn lacks(&self, addition: &Addition) -> bool {
        !(self.has_constraint(&addition.name) && addition.add_constraint.is_some()
            || addition.primary && self.primary_key)
    }

    fn lacks_index(&self, addition: &Addition) -> bool {
        self.lacks(addition) && addition.create_index.is_some() && !self.indexes.contains(&addition.name)
    }

    pub fn missing_statements(&self, addition: &Addition) -> Vec<String> {
        let index = addition.create_index.iter().filter(|_| self.lacks_index(addition));
        index.chain(addition.add_constraint.iter().filter(|_| self.lacks(addition))).cloned().collect()
    }
}

/// The additions that the target has the functions and extensions for.
fn possible<'a>(connection: &mut Connection, table: &'a TargetTable) -> Result<Vec<&'a Addition>> {
    let (mut inventory, mut possible) = (Inventory::default(), Vec::new());
    for addition in &table.native.additions {
        if inventory.first_missing(connection, &addition.needs)?.is_none() {
            possible.push(addition);
        }
    }
    Ok(possible)
}

pub fn missing_indexes(connection: &mut Connection, table: &TargetTable) -> Result<Vec<String>> {
    let present = Present::read(connection, table.oid)?;
    let missing = possible(connection, table)?.into_iter().filter(|addition| present.lacks_index(addition));
    Ok(missing.map(|addition| addition.name.clone()).collect())
}

pub fn build_index(connection: &mut Connection, table: &TargetTable, name: &str) -> Result<()> {
    let addition = table.native.additions.iter().find(|addition| addition.name == name);
    connection.atomically(addition.and_then(|addition| addition.create_index.clone()).as_slice())
}

pub fn add_missing(connection: &mut Connection, table: &TargetTable) -> Result<()> {
    let present = Present::read(connection, table.oid)?;
    let additions = possible(connection, table)?;
    connection
        .atomically(&additions.iter().flat_map(|addition| present.missing_statements(addition)).collect::<Vec<_>>())
}

pub fn finish_table(connection: &mut Connection, table: &TargetTable) -> Result<()> {
    add_missing(connection, table)?;
    connection.run(&format!("ANALYZE {}", table.name)).map(drop)
}

pub fn finish_load(session: &mut Session, writer: &Writer) -> Result<Vec<String>> {
    let connection = &mut session.connection;
    let mut partitioned: Vec<_> = writer.tables().filter(|table| table.source.partitioned).collect();
    // From the bottom up, so that each level's indexes keep their own names.
    let ancestry =
        |table| std::iter::successors(Some(table), |child: &&TargetTable| writer.table(child.source.parent?).ok());
    partitioned.sort_by_key(|table| std::cmp::Reverse(ancestry(table).count()));
    for table in partitioned {
        if table.source.parent.is_some() { add_missing(connection, table) } else { finish_table(connection, table) }?;
    }
    for table in writer.tables().filter(|table| !table.native.foreign_keys.is_empty()) {
        let present = Present::read(connection, table.oid)?;
        let renamed = foreign_keys::targets_own(connection, table)?;
        let absent = (table.native.foreign_keys.iter())
            .filter(|key| !present.has_constraint(&key.name) && !renamed.contains(&key.definition));
        let waiting =
            absent.map(|key| foreign_keys::wait_statement(&session.pipeline, &table.name, &key.name, &key.definition));
        connection.atomically(&waiting.collect::<Vec<_>>())?;
    }
    if !session.replica_role {
        return Ok(Vec::new());
    }
    Ok(foreign_keys::add_waiting(session)?.troubles)
}
