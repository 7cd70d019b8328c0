//! The whole plan for a target: what would run, and what stands in the way.

use std::collections::HashSet;

use sqlflow_sdk::names::hold_rows;
use sqlflow_sdk::{Catalog, Plan, Result};

use super::plan::Planner;
use super::{Session, checkpoint, finish, foreign_keys, ownership, triggers};
use crate::form::Form;
use crate::native::{self, NativeCatalog, NativeTable};
use crate::sql::table_name;
use crate::wire::Connection;

const DATABASE_GRANT: &str = "
    SELECT format(E'The role may not create schemas or extensions. Run:\\nGRANT CREATE ON DATABASE %I TO %I;',
                  current_database(), current_user)
    WHERE NOT has_database_privilege(current_database(), 'CREATE')";

pub fn preview(session: &mut Session, catalog: &Catalog, replace_rows: bool) -> Result<Plan> {
    let mut planner = Planner::for_catalog(session, catalog)?;
    let native: NativeCatalog = native::decode(&catalog.native)?;
    if let Some(problem) = wrong_database(&mut session.connection, &native)? {
        return Ok(Plan::with_problems([problem.to_owned()]));
    }
    let firing = triggers::firing(session, planner.existing.values().map(|table| table.oid), false)?;
    planner.problems.extend(firing);
    planner.problems.extend(ownership::problems(session, catalog)?);

    let connection = &mut session.connection;
    let store = checkpoint::missing_store(connection)?;
    if store.first().is_some_and(|first| first == checkpoint::CREATE_SCHEMA) {
        planner.needs_create_on_database = true;
    } else if !store.is_empty() {
        planner.schema(connection, "_sqlflow")?;
    }
    planner.problems.extend(different_values(connection, catalog, &native)?);
    existing_rows(connection, &mut planner, catalog, replace_rows)?;
    let later = later_statements(session, &mut planner, catalog)?;
    if planner.needs_create_on_database {
        planner.problems.extend(session.connection.values(DATABASE_GRANT, &[])?);
    }

    let Planner { steps, mut problems, notes, .. } = planner;
    let mut seen = HashSet::new();
    problems.retain(|problem| seen.insert(problem.clone()));
    Ok(Plan { statements: [store, steps.concat(), later].concat(), problems, notes })
}

fn wrong_database(connection: &mut Connection, native: &NativeCatalog) -> Result<Option<&'static str>> {
    if connection.values::<String>(native::DATABASE_INSTANCE_SQL, &[])?.concat() == native.database_instance {
        return Ok(Some("The target is the source database itself. Correct the target's URL."));
    }
    let read_only = connection.exists("SELECT WHERE current_setting('transaction_read_only')::bool", &[])?;
    Ok(read_only.then_some("The target is a standby, or is set to be read-only. Connect to one that takes writes."))
}

/// Where the same text would mean another value on the target.
fn different_values(connection: &mut Connection, catalog: &Catalog, native: &NativeCatalog) -> Result<Vec<String>> {
    let reshaped =
        native::reshaped_types(connection, &native.objects)?.into_iter().filter(|(_, shape)| shape.is_some());
    let mut problems: Vec<_> = reshaped
        .map(|(object, _)| {
            format!(
                "The target's {} differs from the source's, which is: {};",
                object.address.description, object.create.sql
            )
        })
        .collect();
    if connection.money_digits == native.money_digits {
        return Ok(problems);
    }
    // A plain money column is rescaled, but inside an array or a composite the stored integer travels as it is.
    let holds_money = |text: &str| text.split(|letter: char| !letter.is_alphanumeric()).any(|word| word == "money");
    let in_types = native
        .objects
        .iter()
        .any(|object| object.used_by.is_some() && object.shape.as_deref().is_some_and(holds_money));
    for table in &catalog.tables {
        let NativeTable { columns, .. } = native::decode(&table.native)?;
        let nested = columns.iter().find(|column| {
            column.form == Form::Opaque
                && (holds_money(&column.type_name) || in_types && !column.definition.needs.is_empty())
        });
        problems.extend(nested.map(|column| {
            format!(
                "Column {}.{} may hold money, which has {} fraction digits on the source and {} on the target. \
                 Give the target database the source's lc_monetary.",
                table.label(),
                column.name,
                native.money_digits,
                connection.money_digits
            )
        }));
    }
    Ok(problems)
}

fn existing_rows(
    connection: &mut Connection,
    planner: &mut Planner,
    catalog: &Catalog,
    replace_rows: bool,
) -> Result<()> {
    let mut filled = Vec::new();
    for table in catalog.tables.iter().filter(|table| !table.partitioned) {
        let usable = planner.existing.get(&table.id).is_some_and(|existing| existing.is_usable());
        if usable && connection.exists(&format!("SELECT FROM ONLY {}", table_name(table)), &[])? {
            filled.push(table);
        }
    }
    if replace_rows {
        planner.steps.push(filled.iter().map(|table| format!("TRUNCATE ONLY {}", table_name(table))).collect());
    } else {
        planner.problems.extend(hold_rows(filled.iter().map(|table| table.label())));
    }
    Ok(())
}

/// What runs after the load.
fn later_statements(session: &mut Session, planner: &mut Planner, catalog: &Catalog) -> Result<Vec<String>> {
    let connection = &mut session.connection;
    let (mut statements, mut keys) = (Vec::new(), Vec::new());
    for table in &catalog.tables {
        let native: NativeTable = native::decode(&table.native)?;
        let present = match planner.existing.get(&table.id) {
            Some(existing) => finish::Present::read(connection, existing.oid)?,
            None => finish::Present::default(),
        };
        for addition in &native.additions {
            let missing = present.missing_statements(addition);
            if !missing.is_empty()
                && planner
                    .can_make(connection, &addition.needs, || format!("{} on {}", addition.name, table.label()))?
            {
                planner.schema(connection, &table.schema)?;
                statements.extend(missing);
            }
        }
        let absent = native.foreign_keys.iter().filter(|key| !present.has_constraint(&key.name));
        keys.extend(absent.map(|key| foreign_keys::add_statement(&table_name(table), &key.name, &key.definition)));
    }
    if session.replica_role {
        statements.extend(keys);
    } else if !keys.is_empty() {
        planner.notes.push(format!(
            "Foreign keys wait for cutover, because the role may not turn them off. To have them now, first run:\n{}",
            triggers::replica_role_grant(connection)?
        ));
    }
    Ok(statements)
}
