//! Turns the events of committed transactions into changes.

use bytes::Bytes;
use foldhash::HashMap;
use sqlflow_sdk::batch::{ColumnBuilder, Operation};
use sqlflow_sdk::{Batcher, Changes, Fault, Result, Table, TableId};

use super::binlog::{Cell, Event, Kind, Layout, RELOAD_ADVICE, RowsEvent, TableMap};
use super::cascades::Cascades;
use super::mark::Mark;
use super::revision::Cause;
use super::scope::{Scope, Watched};
use super::statement::Effect;
use super::{statement, values};
use crate::form::Form;

#[derive(Default)]
pub struct Decoder {
    /// The log's numbers for the watched tables, in this transaction.
    mapped: HashMap<u64, TableId>,
    /// Each with the description that it was made from, which seldom changes.
    layouts: HashMap<TableId, (Bytes, Layout)>,
    /// Whether the open transaction may have rows in the batch.
    pub has_begun_rows: bool,
}

impl Decoder {
    pub fn end_transaction(&mut self) {
        self.mapped.clear();
        self.has_begun_rows = false;
    }

    /// Gives what calls for a revision, if the event does.
    pub fn take(&mut self, scope: &Scope, event: &Event, batcher: &mut Batcher<Mark>) -> Result<Option<Cause>> {
        match event.kind {
            Kind::TableMap => self.map(scope, &event.body),
            Kind::Rows(kind) => {
                let Some(id) = self.mapped.get(&RowsEvent::table_id(&event.body)?) else { return Ok(None) };
                let watched = &scope.tables[id];
                if kind.has_partial_json {
                    let message = format!("table {}: the log has only the changed parts of a JSON value", watched.name);
                    return Err(Fault::needs_operator("incomplete-change", message)
                        .advise(format!("Find the session that sets binlog_row_value_options. {RELOAD_ADVICE}")));
                }
                self.has_begun_rows = true;
                let rows = RowsEvent::parse(&event.body, kind)?;
                add_rows(scope, watched, &self.layouts[id].1, &rows, kind.operation, batcher).map(|()| None)
            }
            _ => match event.query()?.map(|query| statement::effect(scope, &query)).transpose()?.flatten() {
                Some(Effect::Empties(table)) => batcher.interject(Changes::Truncate(vec![table])).map(|()| None),
                Some(Effect::Defines(changes)) => Ok(Some(Cause::Statement(changes))),
                None => Ok(None),
            },
        }
    }

    fn map(&mut self, scope: &Scope, body: &Bytes) -> Result<Option<Cause>> {
        let map = TableMap::parse(body)?;
        let Some(watched) = scope.find(&map.database, &map.table).filter(|it| !scope.is_void(it)) else {
            return Ok(None);
        };
        if self.layouts.get(&watched.id).is_none_or(|(known, _)| known != body) {
            let Some(layout) = map.layout(&watched.native)? else { return Ok(Some(Cause::Misread(watched.id))) };
            self.layouts.insert(watched.id, (Bytes::copy_from_slice(body), layout));
        }
        self.mapped.insert(map.id, watched.id);
        Ok(None)
    }
}

fn add_rows(
    scope: &Scope,
    watched: &Watched,
    layout: &Layout,
    rows: &RowsEvent<'_>,
    operation: Operation,
    batcher: &mut Batcher<Mark>,
) -> Result<()> {
    let mut cascades = Cascades::of(scope, watched, operation, rows.has_unlogged_cascades);
    let (mut images, mut first, mut second) = (rows.images(), Vec::new(), Vec::new());
    while !images.0.is_empty() {
        let unread_bytes = images.0.len();
        rows.cut(layout, false, &mut images, &mut first)?;
        if operation == Operation::Update {
            rows.cut(layout, true, &mut images, &mut second)?;
        }
        cascades.add(&first, &second, batcher)?;
        let Some(table) = &watched.table else { continue };
        let keeps_key = || {
            let mut places = table.key.iter().map(|at| watched.carried[usize::from(*at)].0);
            !table.key.is_empty() && places.all(|at| first[at] == second[at] && first[at] != Cell::Absent)
        };
        batcher.add(table, unread_bytes - images.0.len(), |builder, number| {
            let mut add = |operation, cells: &[Cell<'_>]| {
                // A key is all that a target needs of the old row.
                let is_key_only = matches!(operation, Operation::Before | Operation::Delete) && !table.key.is_empty();
                builder.add(operation, number, |at, column| {
                    let (place, form) = &watched.carried[at];
                    if is_key_only && !table.key.contains(&(at as u16)) {
                        return Ok(false);
                    }
                    read(form, cells[*place], column).map_err(|fault| fault.at(cell_label(watched, table, cells, at)))
                })
            };
            match operation {
                Operation::Update if keeps_key() => add(operation, &second),
                Operation::Update => add(Operation::Before, &first).and_then(|()| add(operation, &second)),
                _ => add(operation, &first),
            }
        })?;
    }
    cascades.send(batcher)
}

/// Returns false for an absent cell.
#[inline(always)]
pub fn read(form: &Form, cell: Cell<'_>, column: &mut ColumnBuilder) -> Result<bool> {
    match cell {
        Cell::Absent => return Ok(false),
        Cell::Null => column.push_null(),
        Cell::Bytes(bytes) => values::read_logged(form, bytes, column)?,
    }
    Ok(true)
}

#[cold]
fn cell_label(watched: &Watched, table: &Table, cells: &[Cell<'_>], column: usize) -> String {
    let row = table.unread_row_label(|at, into| {
        let (place, form) = &watched.carried[at];
        read(form, cells[*place], into).ok()?.then_some(())
    });
    format!("{row}, column {}", table.columns[column].name)
}
