//! Writes one table's net changes: its deletes, its updates and its inserts, each set-wise.

use std::iter::once;

use sqlflow_sdk::batch::Value;
use sqlflow_sdk::{Fault, NetChanges, NetRow, Result, Update};

use super::bulk::{Destination, REFUSALS};
use super::encode::Field;
use super::existing::TargetTable;
use super::staging::{Computed, Staging, like, matching};
use super::{REFUSED, Session, keyless, refused};
use crate::sql::list;
use crate::wire::error_number;

const DUPLICATE_KEY: u16 = 1062;

pub fn write(session: &mut Session, table: &TargetTable, net: &NetChanges<'_>) -> Result<()> {
    session.connection.run("SAVEPOINT whole")?;
    let fault = match write_sets(session, table, net) {
        Err(fault) if fault.code == REFUSED || error_number(&fault).is_some_and(|it| REFUSALS.contains(&it)) => fault,
        outcome => return outcome,
    };
    Err(net.blame(&table.source, fault, |part| {
        session.connection.run("ROLLBACK TO whole")?;
        Ok(write_sets(session, table, part).err())
    })?)
}

fn write_sets(session: &mut Session, table: &TargetTable, net: &NetChanges<'_>) -> Result<()> {
    if !net.deletes.is_empty() {
        let delete = if table.source.key.is_empty() { keyless::delete } else { delete };
        delete(session, table, &net.deletes).map_err(|fault| in_table(fault, table))?;
    }
    if !net.updates.is_empty() {
        update(session, table, &net.updates, net.keys_changed).map_err(|fault| in_table(fault, table))?;
    }
    let cell = |row: usize, column| net.inserts[row].get(column);
    let rows = Computed { table: &table.source, count: net.inserts.len(), cell, own_cell: cell };
    Destination { table: &table.name, fields: table.carried() }.write(session, &rows)
}

pub fn in_table(fault: Fault, table: &TargetTable) -> Fault {
    let place = format!("table {}", table.source.name);
    match error_number(&fault) {
        _ if fault.message.starts_with(&place) => fault,
        Some(DUPLICATE_KEY) => refused(&fault.message).at(place),
        _ => fault.at(place),
    }
}

/// Staged rows, each with its number as `n` and the key under which the target must have it.
struct Keyed<'a, 'v> {
    table: &'a TargetTable,
    stored: Vec<&'a NetRow<'v>>,
    staging: Staging,
}

impl<'a, 'v> Keyed<'a, 'v> {
    /// `more` gives the cells of the first `filled` of the `more_fields`.
    fn stage(
        session: &mut Session,
        table: &'a TargetTable,
        stored: Vec<&'a NetRow<'v>>,
        (more_fields, filled): (Vec<Field>, usize),
        more: impl Fn(usize, usize) -> Option<Value<'v>>,
    ) -> Result<Self> {
        let key = &table.source.key;
        let fields = once(Field::number("n")).chain(like(table, 'k', table.key())).chain(more_fields);
        let staging = Staging::create(session, fields.collect(), "")?;
        let own_cell = |row: usize, column| stored[row].get(column);
        let cell = |row, field: usize| match field.checked_sub(1) {
            None => Some(Value::Int(row as i64)),
            Some(place) if place < key.len() => own_cell(row, key[place].into()),
            Some(place) => more(row, place - key.len()),
        };
        staging.fill(
            session,
            1 + key.len() + filled,
            &Computed { table: &table.source, count: stored.len(), cell, own_cell },
        )?;
        Ok(Self { table, stored, staging })
    }

    fn join(&self) -> String {
        self.staging.join(self.table, self.table.key())
    }

    fn delete(&self, session: &mut Session) -> Result<()> {
        session.connection.run("SAVEPOINT before_delete")?;
        if session.write(&format!("DELETE t FROM {}", self.join()))? == self.stored.len() {
            return Ok(());
        }
        session.connection.run("ROLLBACK TO before_delete")?;
        Err(self.missing_row(session)?)
    }

    fn missing_row(&self, session: &mut Session) -> Result<Fault> {
        let copies =
            format!("SELECT count(*) FROM {} t WHERE {}", self.table.name, matching(self.table, self.table.key()));
        let found = session
            .connection
            .column(&format!("SELECT n FROM {} s WHERE ({copies}) <> 1 LIMIT 1", self.staging.name))?;
        let row = found.concat().parse().ok().and_then(|number: usize| self.stored.get(number));
        Ok(Fault::diverged().at(self.table.source.row_label(|column| row?.get(column))))
    }
}

fn delete(session: &mut Session, table: &TargetTable, rows: &[NetRow<'_>]) -> Result<()> {
    let keyed = Keyed::stage(session, table, rows.iter().collect(), (Vec::new(), 0), |_, _| None)?;
    keyed.delete(session).and_then(|()| keyed.staging.remove(session))
}

/// The new values are staged as `v0` and so on. Rows that give the same columns have the same `shape`.
fn update(session: &mut Session, table: &TargetTable, updates: &[Update<'_>], keys_changed: bool) -> Result<()> {
    let (width, mut shapes) = (table.cell_types.len(), Vec::<Vec<usize>>::new());
    let mut shape_of = |update: &Update<'_>| {
        let given = (0..width).filter(|column| update.new.get(*column).is_some());
        shapes.iter().position(|shape| given.clone().eq(shape.iter().copied())).unwrap_or_else(|| {
            shapes.push(given.collect());
            shapes.len() - 1
        })
    };
    let row_shapes: Vec<_> = updates.iter().map(&mut shape_of).collect();
    let fields = once(Field::number("shape")).chain(like(table, 'v', 0..table.fields.len())).collect();
    let cell = |row: usize, field: usize| match field.checked_sub(1) {
        None => Some(Value::Int(row_shapes[row] as i64)),
        Some(column) => updates[row].new.get(column),
    };
    let keyed = Keyed::stage(session, table, updates.iter().map(|it| &it.stored).collect(), (fields, 1 + width), cell)?;
    // The server checks uniqueness row by row.
    match (!keys_changed).then(|| update_in_place(session, &keyed, &shapes)) {
        Some(Err(fault)) if error_number(&fault) == Some(DUPLICATE_KEY) => replace(session, &keyed, &shapes)?,
        Some(outcome) => outcome?,
        None => replace(session, &keyed, &shapes)?,
    }
    keyed.staging.remove(session)
}

fn update_in_place(session: &mut Session, keyed: &Keyed<'_, '_>, shapes: &[Vec<usize>]) -> Result<()> {
    let (table, mut matched) = (keyed.table, 0);
    for (number, given) in shapes.iter().enumerate() {
        let mut assigned: Vec<_> =
            given.iter().copied().filter(|column| !table.key().any(|key| key == *column)).collect();
        // A row with nothing else must still be there.
        assigned.extend(table.key().take(usize::from(assigned.is_empty())));
        let assignments = assigned.iter().map(|column| format!("t.{} = s.v{column}", table.fields[*column].name));
        let assignments = list(assignments.chain(table.unstamped(&assigned)));
        matched += session.write(&format!("UPDATE {} SET {assignments} WHERE s.shape = {number}", keyed.join()))?;
    }
    if matched == keyed.stored.len() { Ok(()) } else { Err(keyed.missing_row(session)?) }
}

/// Takes all the rows out before it puts any back, so keys and unique values can trade places.
fn replace(session: &mut Session, keyed: &Keyed<'_, '_>, shapes: &[Vec<usize>]) -> Result<()> {
    let TargetTable { name, fields, .. } = keyed.table;
    for (number, given) in shapes.iter().enumerate().filter(|(_, given)| given.len() < fields.len()) {
        let kept = (0..fields.len()).filter(|column| !given.contains(column));
        let assignments = list(kept.map(|column| format!("s.v{column} = t.{}", fields[column].name)));
        session.write(&format!("UPDATE {} SET {assignments} WHERE s.shape = {number}", keyed.join()))?;
    }
    keyed.delete(session)?;
    let (columns, values) =
        (list(fields.iter().map(|it| &it.name)), list((0..fields.len()).map(|at| format!("v{at}"))));
    session.write(&format!("INSERT INTO {name} ({columns}) SELECT {values} FROM {}", keyed.staging.name)).map(drop)
}
