//! Someone may alter a target table or give it a trigger at any time. So each transaction locks the tables that it
//! writes, and first checks that they are still as the writer knows them.

use sqlflow_sdk::Result;

use super::Session;
use super::table::TargetTable;
use crate::sql::{list, literal, oid_array};
use crate::wire::Connection;

/// For each table in `$1`, its shape, and whether a trigger or a rule in one of the modes `$2` might fire on it.
const PREPARE: &str = "
    PREPARE shapes (regclass[], text) AS
    SELECT concat(wanted.oid::oid, (SELECT relpersistence FROM pg_class WHERE oid = wanted.oid),
                  ARRAY(SELECT (attnum, attname, atttypid, atttypmod, attgenerated) FROM pg_attribute
                        WHERE attrelid = wanted.oid AND attnum > 0 ORDER BY attnum)),
           EXISTS (SELECT FROM pg_trigger WHERE tgrelid = wanted.oid AND strpos($2, tgenabled) > 0)
               OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = wanted.oid AND strpos($2, ev_enabled) > 0)
    FROM unnest($1) WITH ORDINALITY wanted (oid, place) ORDER BY place";

/// A part of a large source transaction may break a deferrable key that the whole keeps.
pub const BEGIN: &str = "BEGIN; SET CONSTRAINTS ALL DEFERRED;";

pub struct Look {
    pub shape: String,
    pub may_fire: bool,
}

pub fn prepare(connection: &mut Connection) -> Result<()> {
    connection.run(PREPARE).map(drop)
}

/// Begins a transaction if there is none, locks the tables against changes of their definitions, and looks at them.
pub fn lock(session: &mut Session, tables: &[&TargetTable]) -> Result<Vec<Look>> {
    let begin = if session.connection.in_transaction() { "" } else { BEGIN };
    let locked = list(tables.iter().map(|table| format!("ONLY {}", table.name)));
    let names = list(tables.iter().map(|table| literal(&table.name)));
    let modes = literal(session.firing_modes());
    let sql =
        format!("{begin} LOCK {locked} IN ROW EXCLUSIVE MODE; EXECUTE shapes (ARRAY[{names}]::regclass[], {modes})");
    let cells = session.connection.run(&sql)?;
    Ok(cells
        .as_chunks()
        .0
        .iter()
        .map(|[shape, may_fire]| Look { shape: shape.clone(), may_fire: may_fire == "t" })
        .collect())
}

pub fn shapes(connection: &mut Connection, oids: impl Iterator<Item = u32>) -> Result<Vec<String>> {
    let oids = literal(&oid_array(oids));
    Ok(connection.run(&format!("EXECUTE shapes ({oids}, '')"))?.into_iter().step_by(2).collect())
}
