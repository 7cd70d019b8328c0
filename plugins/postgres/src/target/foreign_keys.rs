//! Foreign keys that cannot be turned off wait in `_sqlflow.waiting_foreign_keys` until cutover.

use serde::Deserialize;
use sqlflow_sdk::Result;

use super::table::TargetTable;
use super::{Session, triggers};
use crate::sql::{identifier, list, literal, oid_array, text_array};
use crate::wire::{Connection, Parameter, sqlstate};

const FORGET: &str = "DELETE FROM _sqlflow.waiting_foreign_keys WHERE (on_table, name) = ($1, $2)";
const NOT_VALID: &str = " NOT VALID";

#[derive(Deserialize)]
struct ForeignKey {
    on_table: String,
    name: String,
    definition: String,
}

pub fn add_statement(table: &str, name: &str, definition: &str) -> String {
    format!("ALTER TABLE {table} ADD CONSTRAINT {} {definition}", identifier(name))
}

pub fn wait_statement(pipeline: &str, table: &str, name: &str, definition: &str) -> String {
    let values =
        format!("{}, {}::regclass::text, {}", literal(pipeline), literal(table), list([name, definition].map(literal)));
    format!("INSERT INTO _sqlflow.waiting_foreign_keys VALUES ({values}) ON CONFLICT DO NOTHING")
}

/// The definitions of a table's keys, present or waiting, whose names the source does not have.
pub fn targets_own(connection: &mut Connection, table: &TargetTable) -> Result<Vec<String>> {
    let sql = "
        SELECT pg_get_constraintdef(oid) FROM pg_constraint
        WHERE conrelid = $1::regclass AND contype = 'f' AND conname <> ALL ($2::text[])
        UNION SELECT definition FROM _sqlflow.waiting_foreign_keys
        WHERE on_table = $1::regclass::text AND name <> ALL ($2::text[])";
    connection.values(sql, &[&table.name, &text_array(table.native.foreign_keys.iter().map(|key| &key.name))])
}

/// The transactions that set aside the target's own keys from and to these tables, and a note that says so.
pub fn set_aside(
    session: &mut Session,
    tables: impl IntoIterator<Item = u32>,
) -> Result<(Vec<Vec<String>>, Option<String>)> {
    let sql = "
        SELECT conrelid::regclass::text AS on_table, conname AS name, pg_get_constraintdef(oid) AS definition
        FROM pg_constraint WHERE contype = 'f' AND conparentid = 0 AND ARRAY[conrelid, confrelid] && $1::oid[] ORDER BY 1, 2";
    let keys: Vec<ForeignKey> = session.connection.query(sql, &[&oid_array(tables)])?;
    let steps = keys.iter().map(|ForeignKey { on_table, name, definition }| {
        let drop = format!("ALTER TABLE {on_table} DROP CONSTRAINT {}", identifier(name));
        vec![wait_statement(&session.pipeline, on_table, name, definition), drop]
    });
    let steps = steps.collect();
    if keys.is_empty() {
        return Ok((steps, None));
    }
    let note = format!(
        "The target's foreign keys {} are dropped and wait for cutover, because the role may not turn them off. \
         To keep them, first run:\n{}",
        list(keys.iter().map(|key| &key.name)),
        triggers::replica_role_grant(&mut session.connection)?
    );
    Ok((steps, Some(note)))
}

/// Has the server itself put new names into the waiting keys, which are on their tables for as long as `rename` takes.
pub fn through_renaming(session: &mut Session, table: &str, rename: &[String]) -> Result<()> {
    let sql = "
        SELECT on_table, name, definition FROM _sqlflow.waiting_foreign_keys
        WHERE pipeline = $1 AND (on_table = to_regclass($2)::text OR strpos(definition, ' REFERENCES ' || to_regclass($2)::text || '(') > 0)";
    let (Session { connection, pipeline, .. }, mut added) = (session, Vec::new());
    for ForeignKey { on_table, name, definition } in connection.query(sql, &[pipeline, table])? {
        let is_valid = !definition.ends_with(NOT_VALID);
        let add = add_statement(&on_table, &name, &definition);
        // An older server has no unchecked keys on a partitioned table.
        for add in [is_valid.then(|| format!("{add}{NOT_VALID}")), Some(add)].into_iter().flatten() {
            if connection.attempt(|server| server.execute(&add, &[]))?.is_ok() {
                connection.execute(FORGET, &[Parameter::Text(&on_table), Parameter::Text(&name)])?;
                let oid = connection.values::<String>("SELECT $1::regclass::oid::text", &[&on_table])?.concat();
                added.push((oid, name, is_valid));
                break;
            }
        }
    }
    connection.atomically(rename)?;
    let sql = "
        SELECT conrelid::regclass::text AS on_table, conname AS name, pg_get_constraintdef(oid) AS definition
        FROM pg_constraint WHERE conrelid = $1::oid AND conname = $2";
    for (oid, name, is_valid) in added {
        for ForeignKey { on_table, name, definition } in connection.query(sql, &[&oid, &name])? {
            let definition = definition.strip_suffix(NOT_VALID).filter(|_| is_valid).unwrap_or(&definition);
            let drop = format!("ALTER TABLE {on_table} DROP CONSTRAINT {}", identifier(&name));
            connection.atomically(&[wait_statement(pipeline, &on_table, &name, definition), drop])?;
        }
    }
    Ok(())
}

/// A line for each key.
pub struct Additions {
    pub added: Vec<String>,
    pub troubles: Vec<String>,
}

/// Adds the pipeline's waiting keys.
pub fn add_waiting(Session { connection, pipeline, .. }: &mut Session) -> Result<Additions> {
    let sql = "SELECT on_table, name, definition FROM _sqlflow.waiting_foreign_keys WHERE pipeline = $1 ORDER BY 1, 2";
    let (mut added, mut troubles) = (Vec::new(), Vec::new());
    for ForeignKey { on_table, name, definition } in connection.query(sql, &[pipeline])? {
        let add = add_statement(&on_table, &name, &definition);
        connection.run("BEGIN")?;
        match connection.attempt(|server| server.execute(&add, &[]))? {
            Ok(_) => added.push(format!("Added foreign key {name} on {on_table}")),
            // The source holds such rows too, or the load was abandoned.
            Err(fault) if sqlstate(&fault) == "23503" => {
                connection.atomically(&[format!("{add} NOT VALID")])?;
                troubles.push(format!("Added foreign key {name} on {on_table} as NOT VALID: {}", fault.message));
            }
            // Someone has added it already, or dropped or altered one of its tables; or a load was abandoned before its keys.
            Err(fault) if matches!(sqlstate(&fault), "42710" | "42P01" | "3F000" | "42830" | "42703" | "42804") => {
                troubles.push(format!("Did not add foreign key {name} on {on_table}: {}", fault.message));
            }
            Err(fault) => return Err(fault.at(add)),
        }
        connection.execute(FORGET, &[Parameter::Text(&on_table), Parameter::Text(&name)])?;
        connection.run("COMMIT")?;
    }
    Ok(Additions { added, troubles })
}
