//! The replication slot, and the checks that keep a stream from crossing a gap.

use std::time::Duration;

use serde::Deserialize;
use sqlflow_sdk::{Fault, Result, Snapshot};

use super::lsn::Lsn;
use super::server;
use crate::sql::literal;
use crate::wire::{Connection, malformed, sqlstate};

/// How many quarter seconds an earlier reader gets to let go of the slot.
const BUSY_SLOT_WAITS: u32 = 40;

const BLOCKER_INTERVAL: Duration = Duration::from_secs(2);

const BLOCKERS: &str = "
    SELECT CASE blocker WHEN 0 THEN 'a prepared transaction (see pg_prepared_xacts)'
           ELSE format('the open transaction of server process %s (role %s, database %s)', blocker, usename, datname) END
    FROM unnest(pg_blocking_pids($1::int)) blocker LEFT JOIN pg_stat_activity ON pid = blocker";

/// A session that waits to create a slot does not notice that its client has gone.
const END_CREATOR: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_replication_slots JOIN pg_stat_activity ON pid = active_pid
    WHERE slot_name = $1 AND confirmed_flush_lsn IS NULL AND usename = session_user";

const END_READER: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_replication_slots JOIN pg_stat_activity ON pid = active_pid
    WHERE slot_name = $1 AND usename = session_user";

const RELOAD: &str = "The changes in between are gone, so the target must be loaded again: run `sqlflow reset` \
                      (or `sqlflow pipeline delete`), then start with existing_rows = \"replace\".";

/// Slot names are shared by a server's databases and allow few characters, so a hash keeps them apart.
pub fn name(connection: &mut Connection, pipeline: &str) -> Result<String> {
    let sql = "
        SELECT concat('sqlflow_', left(regexp_replace(lower($1 COLLATE \"C\"), '[^a-z0-9]', '_', 'g'), 40), '_',
                      left(encode(sha256(convert_to(concat($1, '/', oid), 'UTF8')), 'hex'), 8))
        FROM pg_database WHERE datname = current_database()";
    Ok(connection.values::<String>(sql, &[pipeline])?.concat())
}

/// From version 17, a standby can keep a copy of the slot for when it is promoted.
pub fn create_command(connection: &Connection, name: &str) -> String {
    let options = if connection.major_version >= 17 { "(SNAPSHOT 'export', FAILOVER)" } else { "EXPORT_SNAPSHOT" };
    format!("CREATE_REPLICATION_SLOT {name} LOGICAL pgoutput {options}")
}

/// None if the server lets a slot hold any amount.
pub fn limit_bytes(connection: &mut Connection) -> Result<Option<u64>> {
    Ok(connection.run("SELECT pg_size_bytes(current_setting('max_slot_wal_keep_size'))")?.concat().parse().ok())
}

/// Only a new slot gives a snapshot whose place in the log is known exactly.
pub fn create_temporary_command(connection: &mut Connection) -> Result<String> {
    let process = connection.run("SELECT pg_backend_pid()")?.concat();
    Ok(format!("CREATE_REPLICATION_SLOT sqlflow_snapshot_{process} TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT"))
}

pub fn create(session: &mut Connection, connection: &mut Connection, command: &str) -> Result<Snapshot> {
    let (source, _) = server::identify(session, connection)?;
    let process = session.run("SELECT pg_backend_pid()")?.concat();
    let mut told = Vec::new();
    let cells = session.run_watched(command, BLOCKER_INTERVAL, || {
        let blockers: Vec<String> = connection.values(BLOCKERS, &[&process])?;
        for blocker in blockers.iter().filter(|blocker| !told.contains(*blocker)) {
            eprintln!("the snapshot has to wait for {blocker} to end");
        }
        told = blockers;
        Ok(())
    })?;
    let [_, start, handle, _] = &cells[..] else { return Err(malformed("the new slot")) };
    Ok(Snapshot { position: start.parse::<Lsn>()?.position(&source), handle: handle.clone() })
}

#[derive(Deserialize)]
struct State {
    confirmed: Option<String>,
    lost: bool,
    active_pid: Option<u32>,
}

fn state(connection: &mut Connection, name: &str) -> Result<Option<State>> {
    let sql = "SELECT confirmed_flush_lsn AS confirmed, wal_status IS NOT DISTINCT FROM 'lost' AS lost, active_pid
               FROM pg_replication_slots WHERE slot_name = $1";
    Ok(connection.query(sql, &[name])?.pop())
}

/// Whether the slot exists, and its creation has ended.
pub fn is_ready(connection: &mut Connection, name: &str) -> Result<bool> {
    Ok(state(connection, name)?.is_some_and(|state| state.confirmed.is_some()))
}

/// The server would start a stream from behind the slot's position at that position, with no error.
pub fn verify(connection: &mut Connection, name: &str, start: Lsn) -> Result<()> {
    let fault = match state(connection, name)? {
        Some(State { lost: true, .. }) => Fault::needs_operator(
            "slot-lost",
            format!("the server invalidated the replication slot {name}; see max_slot_wal_keep_size"),
        ),
        Some(State { confirmed: Some(confirmed), .. }) if confirmed.parse::<Lsn>()? <= start => return Ok(()),
        Some(State { confirmed: Some(confirmed), .. }) => Fault::needs_operator(
            "slot-ahead",
            format!("the replication slot {name} is at {confirmed}, ahead of the target's position {start}"),
        ),
        _ => Fault::needs_operator("slot-missing", format!("the replication slot {name} no longer exists")),
    };
    Err(fault.advise(RELOAD))
}

/// Where a slot stands in the log.
#[derive(Clone, Copy)]
pub struct Span {
    /// From where it decodes, and so retains the log.
    pub restart: Lsn,
    pub confirmed: Lsn,
    pub log_end: Lsn,
}

/// All zero for a slot that is gone or lost, which [`verify`] explains.
pub fn span(connection: &mut Connection, name: &str) -> Result<Span> {
    let cells = connection.run(&format!(
        "SELECT restart_lsn, confirmed_flush_lsn, pg_current_wal_flush_lsn() FROM pg_get_replication_slots()
         WHERE slot_name = {} AND num_nulls(restart_lsn, confirmed_flush_lsn) = 0",
        literal(name)
    ))?;
    let cell = |index: usize| cells.get(index).map_or(Ok(Lsn::default()), |cell| cell.parse());
    Ok(Span { restart: cell(0)?, confirmed: cell(1)?, log_end: cell(2)? })
}

/// Twice, since the restart point moves only over log that was confirmed before a call began.
pub fn advance_statements(name: &str, to: Lsn) -> String {
    format!("SELECT pg_replication_slot_advance({}, '{to}');", literal(name)).repeat(2)
}

/// Takes the slot from whoever reads it under the same role.
pub fn end_reader(connection: &mut Connection, name: &str) -> Result<()> {
    connection.values::<bool>(END_READER, &[name]).map(drop)
}

/// Makes a copy that lasts as long as `session`, and returns its name.
pub fn copy(session: &mut Connection, name: &str) -> Result<String> {
    let source = literal(name);
    let sql = format!(
        "SELECT slot_name FROM pg_copy_logical_replication_slot({source}, 'sqlflow_copy_' || pg_backend_pid(), true)"
    );
    Ok(session.run(&sql)?.concat())
}

pub fn start_replication(
    session: &mut Connection,
    connection: &mut Connection,
    (slot, publication): (&str, &str),
    start: Lsn,
    binary: bool,
) -> Result<()> {
    let options = format!("proto_version '1', publication_names '{publication}', binary '{binary}'");
    let started = session.start_copy(&format!("START_REPLICATION SLOT {slot} LOGICAL {start} ({options})"));
    // Checked again now that nobody else can move it; and a refusal is better explained by this.
    verify(connection, slot, start).and(started)
}

/// Returns the statements that it ran.
pub fn remove(connection: &mut Connection, name: &str) -> Result<Vec<String>> {
    connection.values::<bool>(END_CREATOR, &[name])?;
    if !wait_until_free(connection, name)? {
        return Ok(Vec::new());
    }
    let statement = format!("SELECT pg_drop_replication_slot({})", literal(name));
    match connection.run(&statement) {
        Err(fault) if sqlstate(&fault) != "42704" => Err(fault),
        _ => Ok(vec![statement]),
    }
}

/// The slots of this database's other pipelines.
pub fn others(connection: &mut Connection) -> Result<Vec<String>> {
    let sql = r"SELECT slot_name FROM pg_replication_slots
                WHERE database = current_database() AND slot_name LIKE 'sqlflow\_%' AND NOT temporary";
    connection.values(sql, &[])
}

/// Returns whether the slot exists.
pub fn wait_until_free(connection: &mut Connection, name: &str) -> Result<bool> {
    let mut waits = 0;
    loop {
        let state = state(connection, name)?;
        let Some(State { active_pid: Some(process), .. }) = state else { return Ok(state.is_some()) };
        if waits == BUSY_SLOT_WAITS {
            let message = format!("the replication slot {name} is being read by server process {process}");
            return Err(Fault::transient("slot-in-use", message).advise("Stop the other copy of this pipeline first."));
        }
        waits += 1;
        connection.run("SELECT pg_sleep(0.25)")?;
    }
}
