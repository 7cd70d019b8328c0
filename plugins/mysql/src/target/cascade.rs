//! Does what the source's foreign keys did without logging it, level by level. The rows that each level reaches stay
//! on the server, however many they are.

use sqlflow_sdk::cascade::unknown_column;
use sqlflow_sdk::{Fault, ForeignKey, KeyAction, Result, TableId};

use super::Session;
use super::apply::in_table;
use super::deferred::{Bundle, Effect};
use super::existing::{Tables, TargetTable};
use super::staging::{Computed, Staging, like};
use crate::sql::list;

/// Twice the source's own limit.
const MAX_DEPTH: usize = 30;

/// The rows of `table` whose `columns` equal the staged `k0` and so on are deleted, or get `v0` and so on.
struct Level {
    table: TableId,
    columns: Vec<usize>,
    deletes: bool,
    staging: Staging,
}

pub fn apply(
    session: &mut Session,
    tables: &mut Tables,
    Bundle { table, columns, effect, parts, .. }: Bundle,
) -> Result<()> {
    let (table, width) = (tables.guard(&mut session.connection, table)?, columns.len());
    let level = Level::create(session, &table, columns, effect == Effect::Delete)?;
    let places: Vec<_> = parts.iter().flat_map(|part| (0..part.0.rows()).map(move |row| (part, row))).collect();
    let cell = |row: usize, field: usize| {
        let ((matches, replacements), row) = places[row];
        match field.checked_sub(width) {
            None => Some(matches.get(row, field)),
            Some(place) => replacements.as_ref().map(|replacements| replacements.get(row, place)),
        }
    };
    let rows = Computed { table: &table.source, count: places.len(), cell, own_cell: |_, _| None };
    level.staging.fill(session, 2 * width, &rows)?;
    level.apply(session, tables, 0)
}

impl Level {
    fn create(session: &mut Session, table: &TargetTable, columns: Vec<usize>, deletes: bool) -> Result<Self> {
        let fields = like(table, 'k', columns.iter().copied()).chain(like(table, 'v', columns.iter().copied()));
        let staging = Staging::create(session, fields.collect(), "")?;
        Ok(Self { table: table.source.id, columns, deletes, staging })
    }

    fn apply(self, session: &mut Session, tables: &mut Tables, depth: usize) -> Result<()> {
        let table = tables.guard(&mut session.connection, self.table)?;
        if depth > MAX_DEPTH {
            return Err(in_table(Fault::diverged(), &table));
        }
        let mut below = Vec::new();
        for (child, key) in tables.cascading_from(self.table).to_vec() {
            below.extend(self.reach(session, tables, &table, child, &key)?);
        }
        let join = self.staging.join(&table, self.columns.iter().copied());
        let assignments =
            self.columns.iter().enumerate().map(|(place, at)| format!("t.{} = s.v{place}", table.fields[*at].name));
        let assignments = list(assignments.chain(table.unstamped(&self.columns)));
        let sql =
            if self.deletes { format!("DELETE t FROM {join}") } else { format!("UPDATE {join} SET {assignments}") };
        session.write(&sql).map_err(|fault| in_table(fault, &table))?;
        self.staging.remove(session)?;
        below.into_iter().try_for_each(|level| level.apply(session, tables, depth + 1))
    }

    /// The next level along `key`, while this level's rows are still as they were.
    fn reach(
        &self,
        session: &mut Session,
        tables: &mut Tables,
        table: &TargetTable,
        child: TableId,
        key: &ForeignKey,
    ) -> Result<Option<Level>> {
        let Some(action) = (if self.deletes { key.unlogged_on_delete } else { key.unlogged_on_update }) else {
            return Ok(None);
        };
        let referenced = places(table, &key.referenced_columns)?;
        if !self.deletes && !referenced.iter().any(|column| self.columns.contains(column)) {
            return Ok(None);
        }
        let child = tables.guard(&mut session.connection, child)?;
        let next = Level::create(
            session,
            &child,
            places(&child, &key.columns)?,
            self.deletes && action == KeyAction::Cascade,
        )?;
        let old = |column: &usize| format!("t.{}", table.fields[*column].name);
        let new = |column: &usize| match self.columns.iter().position(|changed| changed == column) {
            _ if action == KeyAction::SetNull => "NULL".to_owned(),
            Some(place) => format!("s.v{place}"),
            None => old(column),
        };
        let (cells, join) = (
            list(referenced.iter().map(old).chain(referenced.iter().map(new))),
            self.staging.join(table, self.columns.iter().copied()),
        );
        match session.write(&format!("INSERT INTO {} SELECT {cells} FROM {join}", next.staging.name))? {
            0 => next.staging.remove(session).map(|()| None),
            _ => Ok(Some(next)),
        }
    }
}

fn places(table: &TargetTable, names: &[String]) -> Result<Vec<usize>> {
    let place = |name: &String| table.source.place(name);
    names.iter().map(|name| place(name).ok_or_else(unknown_column)).collect()
}
