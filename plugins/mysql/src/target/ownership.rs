//! Which pipeline feeds which table. A second one would write each change again.

use std::collections::BTreeMap;

use sqlflow_sdk::{Catalog, Fault, Result};

use super::{Session, checkpoint, existing};
use crate::sql::{list, literal};
use crate::wire::Connection;

/// The tables of `catalog` that another pipeline has, each with that pipeline.
fn taken(Session { connection, pipeline, .. }: &mut Session, catalog: &Catalog) -> Result<Vec<[String; 2]>> {
    if !checkpoint::has_store(connection)? {
        return Ok(Vec::new());
    }
    let mut fed = connection.table("SELECT name, value FROM _sqlflow WHERE kind = 'table'")?;
    fed.retain(|[name, owner]| owner != pipeline && catalog.tables.iter().any(|table| table.name == *name));
    Ok(fed)
}

/// A table that has been dropped is free.
pub fn problems(session: &mut Session, catalog: &Catalog) -> Result<Vec<String>> {
    let mut fed = Vec::new();
    for entry in taken(session, catalog)? {
        fed.extend(existing::exists(&mut session.connection, &entry[0])?.then_some(entry));
    }
    Ok(describe(fed))
}

/// Checks once more, since two pipelines may be starting at once.
pub fn take(session: &mut Session, catalog: &Catalog) -> Result<()> {
    for [name, _] in taken(session, catalog)? {
        if !existing::exists(&mut session.connection, &name)? {
            free(&mut session.connection, &name)?;
        }
    }
    if catalog.tables.is_empty() {
        return Ok(());
    }
    let owner = literal(&session.pipeline);
    let entries = catalog.tables.iter().map(|table| format!("('table', '', {}, {owner})", literal(&table.name)));
    session.connection.run(&format!("INSERT IGNORE INTO _sqlflow VALUES {}", list(entries)))?;
    Fault::unless_ready(&describe(taken(session, catalog)?))
}

pub fn rename(connection: &mut Connection, old: &str, new: &str) -> Result<()> {
    let (old, new) = (literal(old), literal(new));
    connection.run(&format!("UPDATE IGNORE _sqlflow SET name = {new} WHERE kind = 'table' AND name = {old}")).map(drop)
}

pub fn free(connection: &mut Connection, table: &str) -> Result<()> {
    connection.run(&format!("DELETE FROM _sqlflow WHERE kind = 'table' AND name = {}", literal(table))).map(drop)
}

/// Frees all of the pipeline's tables.
pub fn release(Session { connection, pipeline, .. }: &mut Session) -> Result<()> {
    connection.run(&removal(pipeline)).map(drop)
}

fn removal(pipeline: &str) -> String {
    format!("DELETE FROM _sqlflow WHERE kind = 'table' AND value = {}", literal(pipeline))
}

fn describe(fed: Vec<[String; 2]>) -> Vec<String> {
    let mut by_owner = BTreeMap::<_, Vec<_>>::new();
    fed.into_iter().for_each(|[name, owner]| by_owner.entry(owner).or_default().push(name));
    let problem = |(owner, names): (String, _)| {
        let (names, removal) = (list(names), removal(&owner));
        format!(
            "Pipeline {owner} already feeds these tables: {names}. Reset or delete it first. If it is gone for good, run:\n{removal};"
        )
    };
    by_owner.into_iter().map(problem).collect()
}
