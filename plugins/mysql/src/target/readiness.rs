//! The whole plan for a target: what would run, and what stands in the way.

use std::collections::HashSet;

use sqlflow_sdk::names::hold_rows;
use sqlflow_sdk::{Catalog, Plan, Result};

use super::dialect::{Dialect, can_have_index};
use super::existing::{self, TargetTable};
use super::{Session, checkpoint, finish, ownership};
use crate::grants::Grants;
use crate::native::{self, NativeCatalog, NativeTable};
use crate::sql::identifier;
use crate::wire::Connection;

/// `TRIGGER` is only for seeing whether a table has any.
const PRIVILEGES: [&str; 11] = [
    "SELECT",
    "INSERT",
    "UPDATE",
    "DELETE",
    "CREATE",
    "ALTER",
    "INDEX",
    "DROP",
    "REFERENCES",
    "CREATE TEMPORARY TABLES",
    "TRIGGER",
];

pub fn preview(session: &mut Session, catalog: &Catalog, replace_rows: bool) -> Result<Plan> {
    let native = native::decode(&catalog.native)?;
    if let Some(problem) = unusable(&mut session.connection, catalog, &native)? {
        return Ok(Plan::with_problems([problem]));
    }
    let mut plan = Plan::with_problems(ownership::problems(session, catalog)?);
    let connection = &mut session.connection;
    plan.statements.extend((!checkpoint::has_store(connection)?).then(|| checkpoint::CREATE_STORE.to_owned()));
    let (mut dialect, mut filled) = (Dialect::new(connection, &native), Vec::new());
    for table in &catalog.tables {
        if !existing::exists(connection, &table.name)? {
            plan.statements.push(dialect.create_table(connection, table)?);
            continue;
        }
        plan.problems.extend(TargetTable::read(connection, table)?.err().unwrap_or_default());
        plan.problems.extend(existing::trigger_problem(connection, &table.name)?);
        filled.extend(existing::has_rows(connection, &table.name)?.then_some(&table.name));
    }
    if replace_rows {
        plan.statements.extend(filled.iter().map(|name| format!("TRUNCATE {}", identifier(name))));
    } else {
        plan.problems.extend(hold_rows(filled));
    }
    for later in [finish::index_statements, finish::foreign_key_statements] {
        catalog.tables.iter().try_for_each(|table| later(connection, table).map(|sql| plan.statements.extend(sql)))?;
    }
    plan.notes.extend(dialect.notes());
    for table in &catalog.tables {
        let NativeTable { indexes, .. } = native::decode(&table.native)?;
        let left_out = indexes.into_iter().filter(|index| !can_have_index(connection, &index.sql));
        plan.notes.extend(
            left_out.map(|it| format!("The index {} of {} is on an expression, and is left out.", it.name, table.name)),
        );
    }
    if !session.loads_files {
        plan.notes.push("The load is faster with local_infile = ON on the target.".into());
    }
    Ok(plan)
}

fn unusable(connection: &mut Connection, catalog: &Catalog, native: &NativeCatalog) -> Result<Option<String>> {
    if native::database_instance(connection)? == native.database_instance {
        return Ok(Some("The target is the source database itself. Correct the target's URL.".into()));
    }
    let [read_only, logs_statements, ignores_case] = connection
        .row("SELECT @@read_only, @@log_bin AND @@binlog_format = 'STATEMENT', @@lower_case_table_names > 0")?
        .map(|flag| flag != "0" && flag != "OFF");
    let mut names = HashSet::new();
    let twin = catalog.tables.iter().find(|table| ignores_case && !names.insert(table.name.to_lowercase()));
    Ok(if read_only {
        Some("The target is a replica, or is set to be read-only. Connect to one that takes writes.".into())
    } else if logs_statements {
        Some(
            "The target logs statements, which cannot describe these writes. Run:\nSET GLOBAL binlog_format = 'ROW';"
                .into(),
        )
    } else if let Some(twin) = twin {
        Some(format!(
            "The target ignores the case of names, so {} and another table would be one. Leave one out.",
            twin.name
        ))
    } else {
        Grants::read(connection)?
            .missing_on_database(&PRIVILEGES)
            .map(|grant| format!("The user lacks privileges. Run:\n{grant}"))
    })
}
