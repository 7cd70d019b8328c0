//! At cutover, brings the target's sequences up to the source's counters.

use sqlflow_sdk::{Counter, Result};

use super::writer::Writer;
use crate::sql::qualified;
use crate::wire::Connection;

/// The sequences of column $2 of table $1, or the one named $3 if the column owns none. After the source has renamed a
/// sequence, the column here may draw from one and own another.
const SEQUENCES: &str = "
    SELECT name FROM (
        SELECT coalesce(CASE WHEN $1 <> '' THEN pg_get_serial_sequence($1, $2) END::regclass, to_regclass($3))::text AS name
        UNION SELECT refobjid::regclass::text FROM pg_attribute
        JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        JOIN pg_depend ON (classid, objid) = ('pg_attrdef'::regclass, pg_attrdef.oid)
        JOIN pg_sequence ON (refclassid, refobjid) = ('pg_class'::regclass, seqrelid)
        WHERE attrelid = to_regclass(nullif($1, '')) AND attname = $2) found
    WHERE name IS NOT NULL ORDER BY 1";

/// A sequence never moves back, so that a repeated cutover cannot hand out a number twice.
pub fn advance_all(connection: &mut Connection, writer: &Writer, counters: &[Counter]) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for Counter { schema, name, owner, last_value } in counters {
        let (table, column) = match owner {
            Some((table, column)) => (&*writer.table(*table)?.name, &**column),
            None => ("", ""),
        };
        let sequences = connection.values::<String>(SEQUENCES, &[table, column, &qualified(schema, name)])?;
        if sequences.is_empty() {
            lines.push(format!("The target has no sequence {schema}.{name}; the source's is at {last_value}"));
        }
        for sequence in sequences {
            if advance(connection, &sequence, &last_value.to_string())? {
                lines.push(format!("Advanced sequence {sequence} to {last_value}"));
            }
        }
    }
    Ok(lines)
}

fn advance(connection: &mut Connection, sequence: &str, value: &str) -> Result<bool> {
    // The source has widened its own since.
    let is_narrow = "SELECT FROM pg_sequence WHERE seqrelid = $1::regclass AND $2::int8 > seqmax";
    if connection.exists(is_narrow, &[sequence, value])? {
        connection.run(&format!("ALTER SEQUENCE {sequence} AS bigint NO MAXVALUE"))?;
    }
    let advance = format!(
        "SELECT setval(seqrelid, $2::int8) FROM {sequence}, pg_sequence
         WHERE seqrelid = $1::regclass AND (seqincrement < 0 OR $2::int8 >= seqmin)
           AND (NOT is_called OR ($2::int8::numeric - last_value) * seqincrement > 0)"
    );
    Ok(!connection.values::<i64>(&advance, &[sequence, value])?.is_empty())
}
