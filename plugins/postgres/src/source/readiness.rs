//! Whether the server's settings and the role's rights allow replication.

use sqlflow_sdk::{Catalog, Plan, Result, Table};

use super::stamp;
use crate::columns::Generated;
use crate::native::{self, NativeCatalog, NativeTable};
use crate::sql::{identifier, oid_array, text_array};
use crate::wire::{Connection, Settings, sqlstate};

const UNREADABLE_SEQUENCES: &str = "
    SELECT format(E'Cutover will need to read a sequence. Before it, run:\\nGRANT SELECT ON SEQUENCE %s TO %I;',
                  c.oid::regclass, current_user)
    FROM unnest($1::text[], $2::text[]) wanted (schema, name)
    JOIN pg_namespace n ON n.nspname = wanted.schema JOIN pg_class c ON (c.relnamespace, c.relname) = (n.oid, wanted.name)
    WHERE NOT has_table_privilege(c.oid, 'SELECT')";

const UNREADABLE_TABLES: &str = "
    SELECT DISTINCT CASE
        WHEN NOT has_schema_privilege(relnamespace, 'USAGE') THEN
            format(E'The role may not use schema %s. Run:\\nGRANT USAGE ON SCHEMA %1$s TO %I;', relnamespace::regnamespace, current_user)
        WHEN NOT has_table_privilege(oid, 'SELECT') THEN
            format(E'The role may not read %s. Run:\\nGRANT SELECT ON %1$s TO %I;', oid::regclass, current_user)
        WHEN row_security_active(oid) THEN
            format(E'Row-level security would hide rows of %s. Run:\\nALTER ROLE %I BYPASSRLS;', oid::regclass, current_user)
        ELSE '' END
    FROM pg_class WHERE oid = ANY ($1::oid[]) AND relkind = 'r' ORDER BY 1";

/// For a copy with no stream.
pub fn check_reading(connection: &mut Connection, catalog: &Catalog) -> Result<Plan> {
    let problems =
        connection.values::<String>(UNREADABLE_TABLES, &[&oid_array(catalog.tables.iter().map(|table| table.id))])?;
    let problems = problems.into_iter().filter(|problem| !problem.is_empty()).collect();
    Ok(Plan { statements: Vec::new(), problems, notes: unreadable_sequences(connection, catalog)? })
}

/// Gives the problems and the notes of a plan.
pub fn check(connection: &mut Connection, settings: &Settings, slot: &str, catalog: &Catalog) -> Result<Plan> {
    let mut problems = of_tables(connection, slot, &Vec::from_iter(&catalog.tables))?;

    // Managed services grant replication in ways of their own, so trying is the only sure test.
    match Connection::open_replication(settings) {
        Ok(_) => {}
        Err(fault) if sqlstate(&fault) == "42501" => problems.push(format!(
            "The role may not replicate. Run this, or grant your service's replication role, such as rds_replication:\n\
             ALTER ROLE {} REPLICATION;",
            identifier(&settings.user)
        )),
        Err(fault) => problems.push(format!("A replication connection fails: {}", fault.message)),
    }

    Ok(Plan { statements: Vec::new(), problems, notes: unreadable_sequences(connection, catalog)? })
}

/// What keeps these tables from being published and read.
pub fn of_tables(connection: &mut Connection, slot: &str, tables: &[&Table]) -> Result<Vec<String>> {
    let oids = tables.iter().map(|table| table.id);
    let mut problems: Vec<String> =
        connection.values(include_str!("readiness.sql"), &[&oid_array(oids.clone()), slot])?;
    let states = stamp::read(connection, oids)?;
    for table in tables.iter().filter(|table| !table.partitioned) {
        let native: NativeTable = native::decode(&table.native)?;
        let needs_full = states.get(&table.id).is_some_and(|state| state.full_identity || state.lacks_identity());
        if needs_full && native.columns.iter().any(|column| column.generated == Some(Generated::Virtual)) {
            problems.push(format!(
                "Table {} has a virtual generated column, so its updates would fail under a full replica identity. \
                 Give it a primary key as its identity, or leave it out of `tables`.",
                table.label()
            ));
        }
    }
    Ok(problems)
}

fn unreadable_sequences(connection: &mut Connection, catalog: &Catalog) -> Result<Vec<String>> {
    let NativeCatalog { sequences, .. } = native::decode(&catalog.native)?;
    let schemas = text_array(sequences.iter().map(|sequence| &sequence.schema));
    let names = text_array(sequences.iter().map(|sequence| &sequence.name));
    connection.values(UNREADABLE_SEQUENCES, &[&schemas, &names])
}
