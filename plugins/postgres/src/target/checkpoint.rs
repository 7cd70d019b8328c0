//! The `_sqlflow` schema: each pipeline's epoch and checkpoint.

use sqlflow_sdk::{Edit, Fault, Result};

use super::{Session, ownership};
use crate::native;
use crate::sql::literal;
use crate::wire::{Connection, Parameter, malformed, sqlstate};

pub const CREATE_SCHEMA: &str = "CREATE SCHEMA _sqlflow";

const TABLES: [(&str, &str); 4] = [
    ("pipelines", "name text PRIMARY KEY, epoch bigint NOT NULL"),
    ("checkpoint", "pipeline text, key text, value text NOT NULL, PRIMARY KEY (pipeline, key)"),
    ("fed_tables", "fed regclass PRIMARY KEY, pipeline text NOT NULL"),
    (
        "waiting_foreign_keys",
        "pipeline text NOT NULL, on_table text, name text, definition text NOT NULL, PRIMARY KEY (on_table, name)",
    ),
];

const WRITE_EDITS: &str = "
    WITH edits AS (SELECT edit ->> 0 AS key, edit ->> 1 AS value FROM json_array_elements($2::json) edit),
    removed AS (DELETE FROM _sqlflow.checkpoint
                WHERE pipeline = $1 AND key = ANY (ARRAY(SELECT key FROM edits WHERE value IS NULL)))
    INSERT INTO _sqlflow.checkpoint SELECT $1, key, value FROM edits WHERE value IS NOT NULL
    ON CONFLICT (pipeline, key) DO UPDATE SET value = excluded.value";

/// Writers mark their sessions with a shared advisory lock. One that is frozen or cut off would hold its row locks
/// against us for hours, and it can no longer commit anyway.
const END_EARLIER_WRITERS: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND mode = 'ShareLock' AND database = datid AND datname = current_database()
      AND (classid, objid, objsubid) = (hashtext('sqlflow')::oid, hashtext($1)::oid, 2)
      AND usename = session_user AND pid <> pg_backend_pid()";

/// The statements that are needed before a checkpoint can be stored.
pub fn missing_store(connection: &mut Connection) -> Result<Vec<String>> {
    let present: Vec<String> =
        connection.values("SELECT tablename FROM pg_tables WHERE schemaname = '_sqlflow'", &[])?;
    let has_schema = connection.exists("SELECT FROM pg_namespace WHERE nspname = '_sqlflow'", &[])?;
    let missing = TABLES.iter().filter(|(name, _)| !present.iter().any(|it| it == name));
    let tables = missing.map(|(name, columns)| format!("CREATE TABLE _sqlflow.{name} ({columns})"));
    Ok((!has_schema).then(|| CREATE_SCHEMA.to_owned()).into_iter().chain(tables).collect())
}

pub fn has_table(connection: &mut Connection, name: &str) -> Result<bool> {
    connection.exists("SELECT FROM pg_tables WHERE schemaname = '_sqlflow' AND tablename = $1", &[name])
}

pub fn read(Session { connection, pipeline, .. }: &mut Session) -> Result<Vec<(String, String)>> {
    if !has_table(connection, "checkpoint")? {
        return Ok(Vec::new());
    }
    let sql = "SELECT ARRAY[key, value] FROM _sqlflow.checkpoint WHERE pipeline = $1";
    match connection.values(sql, &[pipeline]) {
        Err(fault) if sqlstate(&fault) == "42501" => {
            let role = connection.quoted_role()?;
            Err(fault.advise(format!(
                "Another role made the checkpoint's tables. Run:\nGRANT USAGE ON SCHEMA _sqlflow TO {role};\n\
                 GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA _sqlflow TO {role};"
            )))
        }
        entries => entries,
    }
}

pub fn claim(session: &mut Session, edits: &[Edit]) -> Result<u64> {
    raise_epoch(session, |session| write(session, edits))
}

/// Returns whether there was a store. The epoch stays, so that no earlier writer's can come round again.
pub fn forget(session: &mut Session) -> Result<bool> {
    if !has_table(&mut session.connection, "checkpoint")? {
        return Ok(false);
    }
    raise_epoch(session, |session| {
        let sql = "DELETE FROM _sqlflow.checkpoint WHERE pipeline = $1";
        session.connection.execute(sql, &[Parameter::Text(&session.pipeline)])?;
        ownership::release(session)
    })?;
    Ok(true)
}

fn raise_epoch(session: &mut Session, and: impl FnOnce(&mut Session) -> Result<()>) -> Result<u64> {
    let Session { connection, pipeline, .. } = session;
    // Two pipelines may be the first at once.
    connection.run("SELECT pg_advisory_lock(hashtext('sqlflow'), 0)")?;
    let statements = missing_store(connection)?;
    connection.atomically(&statements)?;
    connection.run("SELECT pg_advisory_unlock(hashtext('sqlflow'), 0)")?;
    connection.execute(END_EARLIER_WRITERS, &[Parameter::Text(pipeline)])?;
    let epoch = connection.run(&format!(
        "BEGIN; INSERT INTO _sqlflow.pipelines AS p VALUES ({}, 1)
         ON CONFLICT (name) DO UPDATE SET epoch = p.epoch + 1 RETURNING epoch",
        literal(pipeline)
    ))?;
    and(session)?;
    session.connection.run("COMMIT")?;
    epoch.concat().parse().map_err(malformed)
}

pub fn mark_writer(Session { connection, pipeline, .. }: &mut Session) -> Result<()> {
    let sql = "SELECT pg_advisory_lock_shared(hashtext('sqlflow'), hashtext($1))";
    connection.execute(sql, &[Parameter::Text(pipeline)]).map(drop)
}

/// In a transaction, the row stays locked, so no claim can come between this and the commit.
pub fn require_epoch(Session { connection, pipeline, .. }: &mut Session, epoch: u64) -> Result<()> {
    let lock = if connection.in_transaction() { " FOR SHARE" } else { "" };
    let current =
        connection.run(&format!("SELECT epoch FROM _sqlflow.pipelines WHERE name = {}{lock}", literal(pipeline)))?;
    if current == [epoch.to_string()] {
        return Ok(());
    }
    Err(Fault::fenced())
}

pub fn write(Session { connection, pipeline, .. }: &mut Session, edits: &[Edit]) -> Result<()> {
    connection.execute(WRITE_EDITS, &[Parameter::Text(pipeline), Parameter::Text(&native::encode(&edits))]).map(drop)
}
