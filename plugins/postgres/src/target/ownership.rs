//! Which pipeline feeds which table. A second one would write each change again.

use sqlflow_sdk::{Catalog, Fault, Result};

use super::{Session, checkpoint};
use crate::sql::{table_name, text_array};
use crate::wire::Parameter;

/// A table that was dropped and made again is another table, and is free.
const FED_BY_OTHERS: &str = "
    SELECT format(E'Pipeline %s already feeds these tables: %s. Reset or delete it first. If it is gone for good, run:\\n\
                  DELETE FROM _sqlflow.fed_tables WHERE pipeline = %L;',
                  pipeline, string_agg(fed::text, ', ' ORDER BY fed::text), pipeline)
    FROM _sqlflow.fed_tables JOIN pg_class c ON c.oid = fed JOIN pg_namespace n ON n.oid = relnamespace
    WHERE pipeline <> $1 AND (nspname, relname) IN (SELECT * FROM unnest($2::text[], $3::text[]))
    GROUP BY pipeline";

const RELEASE: &str =
    "DELETE FROM _sqlflow.fed_tables WHERE pipeline = $1 OR fed::oid NOT IN (SELECT oid FROM pg_class)";
const TAKE: &str = "INSERT INTO _sqlflow.fed_tables SELECT unnest($2::text[])::regclass, $1 ON CONFLICT DO NOTHING";

pub fn problems(Session { connection, pipeline, .. }: &mut Session, catalog: &Catalog) -> Result<Vec<String>> {
    if !checkpoint::has_table(connection, "fed_tables")? {
        return Ok(Vec::new());
    }
    let schemas = text_array(catalog.tables.iter().map(|table| &table.schema));
    connection.values(FED_BY_OTHERS, &[pipeline, &schemas, &text_array(catalog.tables.iter().map(|table| &table.name))])
}

/// Checks once more, since two pipelines may be starting at once.
pub fn take(session: &mut Session, catalog: &Catalog) -> Result<()> {
    let names: Vec<_> = catalog.tables.iter().map(table_name).collect();
    session.connection.execute(TAKE, &[Parameter::Text(&session.pipeline), Parameter::Text(&text_array(&names))])?;
    Fault::unless_ready(&problems(session, catalog)?)
}

pub fn release(Session { connection, pipeline, .. }: &mut Session) -> Result<()> {
    connection.execute(RELEASE, &[Parameter::Text(pipeline)]).map(drop)
}
