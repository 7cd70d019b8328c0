//! Reads the rows of a chunk.

use sqlflow_sdk::batch::{BATCH_BYTES, RowsBuilder};
use sqlflow_sdk::{CaptureMode, Fault, Order, Result, Rows, Sample, Snapshot, Socket, Table};

use super::binlog::listing;
use super::snapshot::SAVEPOINT;
use super::{split, values};
use crate::columns::{self, CatalogColumn};
use crate::form::Form;
use crate::labels;
use crate::native::{self, NativeTable};
use crate::sql::{identifier, list};
use crate::wire::{BinaryRows, Connection, error_number};

const NO_SUCH_COLUMN: u16 = 1054;
const NO_SUCH_TABLE: u16 = 1146;
const TABLE_NEWER_THAN_SNAPSHOT: u16 = 1412;

pub struct ChunkReader {
    /// One of the snapshot's. A table that has no snapshots is read on the instance's own connection, under a lock.
    borrowed: Option<Connection>,
    /// None once it has ended.
    query: Option<Query>,
}

impl ChunkReader {
    /// Also returns the order as of which the rows are read.
    pub fn open(
        own: &mut Connection,
        snapshot: &Snapshot,
        table: Table,
        condition: &str,
        mode: CaptureMode,
    ) -> Result<(Self, Order)> {
        let (mut borrowed, order) =
            if mode == CaptureMode::None || native::decode::<NativeTable>(&table.native)?.is_transactional {
                (Some(Connection::over(Socket::borrow(&snapshot.handle)?, own.server)), snapshot.position.order)
            } else {
                own.run(&format!("LOCK TABLES {} READ", identifier(&table.name)))?;
                (None, listing::head(own)?.order())
            };
        let connection = borrowed.as_mut().unwrap_or(own);
        lock_unchanged(connection, &table).map_err(|fault| explain(fault, &table))?;
        let query =
            Query::start(connection, table.clone(), &format!("WHERE {condition}")).map_err(|it| explain(it, &table))?;
        Ok((Self { borrowed, query: Some(query) }, order))
    }

    pub fn next(&mut self, own: &mut Connection) -> Result<Option<Rows>> {
        let Some(query) = &mut self.query else { return Ok(None) };
        let (rows, has_more) = query.next(self.borrowed.as_mut().unwrap_or(own))?;
        if !has_more {
            self.query = None;
            match self.borrowed.take() {
                Some(mut connection) => {
                    connection.run(&format!("ROLLBACK TO {SAVEPOINT}"))?;
                    connection.packets.socket.give_back();
                }
                None => _ = own.run("UNLOCK TABLES")?,
            }
        }
        Ok(rows)
    }
}

/// A snapshot has the old rows, but the present definition.
fn lock_unchanged(connection: &mut Connection, table: &Table) -> Result<()> {
    connection.run(&format!("SELECT 1 FROM {} LIMIT 0", identifier(&table.name)))?;
    let now = columns::of_table(connection, &table.name)?;
    let is_same = |(_, old): (usize, &CatalogColumn)| {
        now.iter().any(|new| new.name == old.name && (new.form == old.form || labels::may_be_garbled(new)))
    };
    let is_unchanged = native::decode::<NativeTable>(&table.native)?.carried().all(is_same);
    if is_unchanged { Ok(()) } else { Err(Fault::changed_during_load(table)) }
}

pub fn is_from_schema_change(fault: &Fault) -> bool {
    matches!(error_number(fault), Some(NO_SUCH_TABLE | NO_SUCH_COLUMN | TABLE_NEWER_THAN_SNAPSHOT))
}

pub fn explain(fault: Fault, table: &Table) -> Fault {
    match error_number(&fault) {
        Some(TABLE_NEWER_THAN_SNAPSHOT) => Fault { code: "table-rewritten".into(), ..fault },
        _ if is_from_schema_change(&fault) => Fault::changed_during_load(table),
        _ => fault,
    }
}

/// The first rows, since the server has no cheap way to others.
pub fn sample(connection: &mut Connection, table: Table) -> Result<Sample> {
    let (limit, table_rows) = (split::rows_in(connection, &table, BATCH_BYTES as u64)?, table.estimated_rows);
    let mut query = Query::start(connection, table, &format!("LIMIT {limit}"))?;
    let (rows, mut has_more) = query.next(connection)?;
    while has_more {
        has_more = query.next(connection)?.1;
    }
    Ok(Sample { table_rows: table_rows.max(rows.as_ref().map_or(0, |rows| rows.count.into())), rows })
}

struct Query {
    table: Table,
    forms: Vec<Form>,
    rows: BinaryRows,
    builder: RowsBuilder,
}

impl Query {
    fn start(connection: &mut Connection, table: Table, clause: &str) -> Result<Self> {
        let native: NativeTable = native::decode(&table.native)?;
        let forms: Vec<_> = native.carried().map(|(_, column)| column.form_or_bytes().clone()).collect();
        let selected = table.columns.iter().zip(&forms).map(|(column, form)| match form {
            // By number, as in the log.
            Form::Enum(_) | Form::Set(_) => format!("cast({} AS unsigned)", identifier(&column.name)),
            _ => identifier(&column.name),
        });
        let sql = format!("SELECT {} FROM {} {clause}", list(selected), identifier(&table.name));
        let rows = BinaryRows::query(connection, &sql).map_err(|fault| fault.at(format!("table {}", table.name)))?;
        Ok(Self { builder: RowsBuilder::new(table.cell_types()), table, forms, rows })
    }

    /// Also returns whether there may be more.
    fn next(&mut self, connection: &mut Connection) -> Result<(Option<Rows>, bool)> {
        let mut bytes = 0;
        while bytes < BATCH_BYTES
            && let Some(row) = self.rows.next(connection)?
        {
            // A NULL takes a bit here, and up to sixteen bytes in a batch.
            bytes += row.len() + 4 * self.forms.len();
            let (columns, mut at) = (self.builder.add_row(), 0);
            let read = self.rows.cells(&row, |place, cell| {
                at = place;
                values::read_selected(&self.forms[place], cell, &mut columns[place])
            });
            read.map_err(|fault| fault.at(self.cell_label(&row, at)))?;
        }
        let count = self.builder.rows() as u32;
        let rows = if count > 0 { Some(Rows { count, arrow: self.builder.finish()? }) } else { None };
        Ok((rows, bytes >= BATCH_BYTES))
    }

    #[cold]
    fn cell_label(&self, row: &[u8], column: usize) -> String {
        let mut cells = vec![None; self.forms.len()];
        let gather = |place: usize, cell| {
            cells[place] = cell;
            Ok(())
        };
        self.rows.cells(row, gather).ok();
        let row = self.table.unread_row_label(|at, into| values::read_selected(&self.forms[at], cells[at], into).ok());
        format!("{row}, column {}", self.table.columns[column].name)
    }
}
