//! Replaces tables' rows with staged ones. The tables themselves stay, and so do the grants, views and foreign keys that
//! name them.

use sqlflow_sdk::{Catalog, Fault, Refill, Result, Table};

use super::existing::{self, Existing};
use super::plan::Planner;
use super::{Session, alter, foreign_keys};
use crate::native::{self, NativeTable};
use crate::sql::{identifier, list, qualified, table_name, text_array};
use crate::wire::Connection;

/// Drops a primary key that is not on the columns in `$2`.
const OTHER_KEY: &str = "
    SELECT format('DROP CONSTRAINT %I', conname) FROM pg_constraint
    WHERE conrelid = $1::regclass AND contype = 'p' AND coninhcount = 0
      AND ARRAY(SELECT attname::text FROM unnest(conkey) WITH ORDINALITY key (number, place)
                JOIN pg_attribute ON attrelid = conrelid AND attnum = number ORDER BY place) <> $2::text[]";

/// Works in the open transaction. If `is_reshaped`, the tables also become as the catalog has them.
pub fn refill(session: &mut Session, catalog: &Catalog, refills: &[Refill], is_reshaped: bool) -> Result<()> {
    let connection = &mut session.connection;
    let existing = existing::read(connection, &catalog.tables)?;
    // TRUNCATE would shut readers out, as only a change of columns must. It is refused where a foreign key points.
    for Refill { table, kept, .. } in refills.iter().filter(|refill| existing.contains_key(&refill.table)) {
        let table = catalog.table(*table)?;
        let keep = kept.iter().map(|name| {
            format!("CREATE TABLE IF NOT EXISTS {} AS TABLE ONLY {}", qualified(&table.schema, name), table_name(table))
        });
        connection.atomically(&Vec::from_iter(keep.chain([format!("DELETE FROM ONLY {}", table_name(table))])))?;
    }
    let mut parents_first = Vec::from_iter(catalog.tables.iter().filter(|_| is_reshaped));
    parents_first.sort_by_key(|it| std::iter::successors(it.parent, |id| catalog.table(*id).ok()?.parent).count());
    for table in parents_first {
        let Some(present) = existing::read(&mut session.connection, std::slice::from_ref(table))?.remove(&table.id)
        else {
            continue;
        };
        let actions = reshape(&mut session.connection, table, &present)?;
        if !actions.is_empty() {
            // They would be checked against the empty table. They come back when the load is finished.
            let (keys, _) = foreign_keys::set_aside(session, [present.oid])?;
            let actions = actions.iter().map(|action| format!("ALTER TABLE {} {action}", table_name(table)));
            session.connection.atomically(&Vec::from_iter(keys.concat().into_iter().chain(actions)))?;
        }
    }
    // It makes and attaches the partitions that came meanwhile, and checks the rest.
    Planner::for_catalog(session, catalog)?.run(session)?;
    let connection = &mut session.connection;
    for Refill { table, staged, .. } in refills {
        let table = catalog.table(*table)?;
        let columns = list(table.columns.iter().map(|column| identifier(&column.name)));
        let (into, from) = (table_name(table), qualified(&table.schema, staged));
        connection
            .execute(
                &format!("INSERT INTO {into} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM {from}"),
                &[],
            )
            .map_err(|fault| fault.at(format!("table {}", table.label())))?;
    }
    Ok(())
}

/// The actions that make an empty table as `table` is. It keeps the columns that only it has.
fn reshape(connection: &mut Connection, table: &Table, present: &Existing) -> Result<Vec<String>> {
    let NativeTable { columns, additions, .. } = native::decode(&table.native)?;
    let key = text_array(table.key.iter().map(|place| &table.columns[usize::from(*place)].name));
    // A primary key that is not the table's key stays, if the source has it too.
    let has_own_primary = additions.iter().any(|it| it.primary) && table.key.is_empty();
    let mut actions =
        if has_own_primary { Vec::new() } else { connection.values(OTHER_KEY, &[&table_name(table), &key])? };
    let mut planner = Planner::default();
    for column in &columns {
        let (name, old) = (identifier(&column.name), present.columns.iter().find(|old| old.name == column.name));
        let is_nullable = table.place(&column.name).is_some_and(|place| table.columns[place].nullable);
        match old {
            Some(old) if old.generated.is_none() && column.generated.is_none() => {
                if old.type_name != column.type_name {
                    actions.extend(alter::convert(connection, old, column)?);
                }
                actions.extend((old.not_null && is_nullable).then(|| format!("ALTER {name} DROP NOT NULL")));
            }
            Some(old)
                if old.type_name == column.type_name
                    && old.default_sql.as_ref() == column.expression.as_ref().map(|it| &it.sql) => {}
            _ => {
                actions.splice(..0, old.map(|_| format!("DROP {name}")));
                actions.push(format!("ADD {}", planner.column(connection, table, column)?));
            }
        }
    }
    let extra = present.columns.iter().filter(|old| columns.iter().all(|column| column.name != old.name));
    actions.extend(
        extra
            .filter(|old| old.not_null && old.default_sql.is_none() && old.identity.is_none())
            .flat_map(alter::release),
    );
    Fault::unless_ready(&planner.problems).map(|()| actions)
}
