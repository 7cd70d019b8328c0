//! Whether the server logs all that the stream needs, and the user may read it.

use std::collections::HashMap;

use sqlflow_sdk::{CaptureMode, Catalog, Fault, FaultClass, Plan, Result, Table};

use super::binlog::{ENCRYPTED_ADVICE, listing};
use crate::grants::Grants;
use crate::native::{self, NativeCatalog, NativeTable};
use crate::sql::{identifier, list};
use crate::wire::Connection;

const NO_LOG: &str = "The binary log is off. Put these lines under [mysqld] in the server's option file, and restart \
                      it:\nlog_bin = binlog\nbinlog_format = ROW";
const NEEDED: [(&str, &str); 3] =
    [("binlog_format", "ROW"), ("binlog_row_image", "FULL"), ("binlog_row_value_options", "")];

pub fn require_log(connection: &mut Connection) -> Result<()> {
    if listing::is_on(connection)? { Ok(()) } else { Err(Fault::needs_operator("source-not-ready", NO_LOG)) }
}

pub fn check(connection: &mut Connection, catalog: &Catalog, mode: CaptureMode) -> Result<Plan> {
    let NativeCatalog { mut problems, .. } = native::decode(&catalog.native)?;
    let variables: HashMap<_, _> = connection.table("SHOW GLOBAL VARIABLES")?.into_iter().map(Into::into).collect();
    let is_on = |name: &str| variables.get(name).is_some_and(|value: &String| value == "ON");
    problems.extend(wrong_settings(&variables, connection.server.is_mariadb));
    if mode == CaptureMode::LogFiles && (is_on("binlog_encryption") || is_on("encrypt_binlog")) {
        problems.push(format!("The log files are encrypted. {ENCRYPTED_ADVICE}"));
    }

    let (grants, mut on_server) = (Grants::read(connection)?, Vec::new());
    match is_on("log_bin").then(|| listing::status(connection)) {
        None => {
            problems.push(NO_LOG.into());
            // MariaDB lists it by another name.
            on_server.extend(grants.missing_on_server(&["BINLOG MONITOR"]).map(|_| "REPLICATION CLIENT"));
        }
        Some(Err(fault)) if fault.class == FaultClass::Denied => on_server.push("REPLICATION CLIENT"),
        Some(status) => {
            problems.extend(filtered_out(connection, &status?)?);
            if !(is_on("log_slave_updates") || is_on("log_replica_updates")) && is_replica(connection)? {
                problems.push(
                    "The server is a replica that does not log what it applies. Put this line under [mysqld] in its \
                     option file, and restart it:\nlog_slave_updates = ON"
                        .into(),
                );
            }
        }
    }
    on_server.extend((mode == CaptureMode::Log).then_some("REPLICATION SLAVE"));
    on_server.extend(["RELOAD", "PROCESS"].iter().filter(|_| !connection.server.is_mariadb));
    let mut missing = Vec::from_iter(grants.missing_on_server(&on_server));

    let mut notes = Vec::from_iter(expiry(&variables, mode));
    if grants.missing_on_database(&["TRIGGER"]).is_some() {
        notes.push(
            "No trigger or routine is copied. Without the TRIGGER and EXECUTE privileges, this user cannot list them."
                .into(),
        );
    }
    let mut locked = Vec::new();
    for table in &catalog.tables {
        missing.extend(if may_read(connection, table)? { None } else { grants.missing_on_database(&["SELECT"]) });
        locked.extend((!native::decode::<NativeTable>(&table.native)?.is_transactional).then_some(&table.name));
    }
    if !locked.is_empty() {
        missing.extend(grants.missing_on_database(&["LOCK TABLES"]));
        notes.push(format!(
            "These tables are not InnoDB, so writes to each wait while it is read: {}. They are InnoDB on the target.",
            list(locked)
        ));
    }
    missing.dedup();
    problems.extend((!missing.is_empty()).then(|| format!("The user lacks privileges. Run:\n{}", missing.join("\n"))));
    Ok(Plan { statements: Vec::new(), problems, notes })
}

/// For a copy with no stream.
pub fn check_reading(connection: &mut Connection, catalog: &Catalog) -> Result<Plan> {
    let NativeCatalog { mut problems, .. } = native::decode(&catalog.native)?;
    for table in &catalog.tables {
        if !may_read(connection, table)? {
            let grant = Grants::read(connection)?.missing_on_database(&["SELECT"]);
            problems.push(format!("The user may not read {}. Run:\n{}", table.name, grant.unwrap_or_default()));
        }
    }
    Ok(Plan::with_problems(problems))
}

fn may_read(connection: &mut Connection, table: &Table) -> Result<bool> {
    match connection.run(&format!("SELECT * FROM {} LIMIT 0", identifier(&table.name))) {
        Err(fault) if fault.class == FaultClass::Denied => Ok(false),
        outcome => outcome.map(|_| true),
    }
}

fn wrong_settings(variables: &HashMap<String, String>, is_mariadb: bool) -> impl Iterator<Item = String> {
    NEEDED.into_iter().filter_map(move |(name, needed)| {
        let value = variables.get(name).filter(|value| *value != needed)?;
        let (scope, lasting) = if is_mariadb { ("GLOBAL", ", put it in the option file too") } else { ("PERSIST", "") };
        Some(format!(
            "{name} is {value}. Run this{lasting}, and have the applications connect again:\n\
             SET {scope} {name} = '{needed}';"
        ))
    })
}

fn filtered_out(connection: &mut Connection, status: &listing::Status) -> Result<Option<String>> {
    let database: String = connection.value("SELECT database()")?;
    let lists = |names: &str| names.split(',').any(|name| name == database);
    let is_logged = if status.only_logged.is_empty() { !lists(&status.not_logged) } else { lists(&status.only_logged) };
    Ok((!is_logged).then(|| {
        format!(
            "The server does not log the database {database}. Take binlog_do_db and binlog_ignore_db out of its \
             option file, and restart it."
        )
    }))
}

fn is_replica(connection: &mut Connection) -> Result<bool> {
    if !connection.server.is_mariadb {
        return Ok(!connection.rows("SHOW REPLICA STATUS")?.is_empty());
    }
    Ok(connection.table("SHOW GLOBAL STATUS LIKE 'Slaves_running'")?.iter().any(|[_, count]| count != "0"))
}

fn expiry(variables: &HashMap<String, String>, mode: CaptureMode) -> Option<String> {
    let seconds: u64 = variables.get("binlog_expire_logs_seconds")?.parse().ok().filter(|seconds| *seconds > 0)?;
    let backup = if mode == CaptureMode::LogFiles { ", unless a log backup folder has it" } else { "" };
    Some(format!(
        "The server deletes its log after {:.1} hours, whoever still needs it. A longer load or outage means loading \
         again{backup}.",
        seconds as f64 / 3600.0
    ))
}
