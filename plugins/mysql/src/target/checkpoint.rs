//! The `_sqlflow` table: each pipeline's epoch and checkpoint, and which tables it feeds.

use sqlflow_sdk::{Edit, Fault, Result};

use super::{Session, existing, ownership};
use crate::native::STORE;
use crate::sql::{list, literal};
use crate::wire::Connection;

pub const CREATE_STORE: &str = "CREATE TABLE IF NOT EXISTS _sqlflow (kind varbinary(16), pipeline varbinary(255), \
                                name varbinary(255), value longblob NOT NULL, PRIMARY KEY (kind, pipeline, name)) \
                                ENGINE=InnoDB";
const EDITS_AT_ONCE: usize = 100;

pub fn has_store(connection: &mut Connection) -> Result<bool> {
    existing::exists(connection, STORE)
}

/// The condition for a pipeline's entries of one kind.
fn own(kind: &str, pipeline: &str) -> String {
    format!("kind = '{kind}' AND pipeline = {}", literal(pipeline))
}

pub fn read(Session { connection, pipeline, .. }: &mut Session) -> Result<Vec<(String, String)>> {
    if !has_store(connection)? {
        return Ok(Vec::new());
    }
    let entries =
        connection.table(&format!("SELECT name, value FROM _sqlflow WHERE {}", own("checkpoint", pipeline)))?;
    Ok(entries.into_iter().map(Into::into).collect())
}

pub fn claim(session: &mut Session, edits: &[Edit]) -> Result<u64> {
    if !has_store(&mut session.connection)? {
        session.connection.run(CREATE_STORE)?;
    }
    raise_epoch(session, |session| write(session, edits))
}

/// The epoch stays, so that no earlier writer's can come round again.
pub fn forget(session: &mut Session) -> Result<()> {
    if !has_store(&mut session.connection)? {
        return Ok(());
    }
    let remove = |session: &mut Session| {
        session.connection.run(&format!("DELETE FROM _sqlflow WHERE {}", own("checkpoint", &session.pipeline)))?;
        ownership::release(session)
    };
    raise_epoch(session, remove).map(drop)
}

/// `more` runs in the same transaction.
fn raise_epoch(session: &mut Session, more: impl FnOnce(&mut Session) -> Result<()>) -> Result<u64> {
    end_earlier_writers(session)?;
    session.connection.run("BEGIN")?;
    session.connection.run(&format!(
        "INSERT INTO _sqlflow VALUES ('epoch', {}, '', 1) ON DUPLICATE KEY UPDATE value = cast(value AS unsigned) + 1",
        literal(&session.pipeline)
    ))?;
    let epoch = current_epoch(session)?;
    more(session)?;
    session.connection.run("COMMIT").map(|_| epoch)
}

/// The name of the lock by which the writer with connection `id` is known.
fn writer_mark(pipeline: &str, id: &str) -> String {
    format!("concat('sqlflow ', left(sha2(concat(database(), '/', {}), 256), 32), ' ', {id})", literal(pipeline))
}

pub fn mark_writer(Session { connection, pipeline, .. }: &mut Session) -> Result<()> {
    connection.run(&format!("DO get_lock({}, 0)", writer_mark(pipeline, "connection_id()"))).map(drop)
}

/// A writer that is frozen or cut off would hold its row locks for hours, and it can no longer commit anyway.
fn end_earlier_writers(Session { connection, pipeline, .. }: &mut Session) -> Result<()> {
    let others = connection.others()?.into_iter().map(|other| format!(" UNION ALL SELECT {}", other.id));
    let (others, mark) = (String::from_iter(others), writer_mark(pipeline, "id"));
    let writers = format!("SELECT id FROM (SELECT 0 AS id{others}) others WHERE is_used_lock({mark}) = id");
    for id in connection.column(&writers)? {
        // It may have gone by now, or be another user's.
        connection.run(&format!("KILL {id}")).ok();
    }
    Ok(())
}

/// In a transaction, the row stays locked, so no claim can come between this and the commit.
fn current_epoch(Session { connection, pipeline, .. }: &mut Session) -> Result<u64> {
    let epochs = connection
        .column(&format!("SELECT value FROM _sqlflow WHERE {} LOCK IN SHARE MODE", own("epoch", pipeline)))?;
    Ok(epochs.concat().parse().unwrap_or(0))
}

pub fn require_epoch(session: &mut Session, epoch: u64) -> Result<()> {
    if current_epoch(session)? == epoch {
        return Ok(());
    }
    Err(Fault::fenced())
}

pub fn write(Session { connection, pipeline, .. }: &mut Session, edits: &[Edit]) -> Result<()> {
    for edits in edits.chunks(EDITS_AT_ONCE) {
        let removed = list(edits.iter().filter(|(_, value)| value.is_none()).map(|(key, _)| literal(key)));
        if !removed.is_empty() {
            connection
                .run(&format!("DELETE FROM _sqlflow WHERE {} AND name IN ({removed})", own("checkpoint", pipeline)))?;
        }
        let entry = |(key, value): &Edit| {
            Some(format!("('checkpoint', {})", list([pipeline, key, value.as_ref()?].map(|it| literal(it)))))
        };
        let entries = list(edits.iter().filter_map(entry));
        if !entries.is_empty() {
            // REPLACE would lock the gaps, and so make the writers of different chunks wait for each other.
            connection
                .run(&format!("INSERT INTO _sqlflow VALUES {entries} ON DUPLICATE KEY UPDATE value = values(value)"))?;
        }
    }
    Ok(())
}
