//! Reads a table from a snapshot, in ranges of pages.

use bytes::Buf;
use serde::Deserialize;
use sqlflow_sdk::batch::{BATCH_BYTES, RowsBuilder, RowsReader};
use sqlflow_sdk::{Fault, Result, Rows, Snapshot, Table};

use super::schema_changed;
use super::stamp::Stamp;
use crate::form::Form;
use crate::native::{self, NativeTable};
use crate::sql::{identifier, list, literal, table_name};
use crate::wire::{Connection, malformed, sqlstate};

const CHUNK_BYTES: u64 = 32 << 20;
/// The signature, the flags and the length of an empty extension.
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const COPY_TRAILER: &[u8] = b"\xff\xff";

/// A chunk is `FIRST..END` in pages. The last is open-ended.
pub fn split(connection: &mut Connection, table: &Table) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Size {
        pages: Option<u64>,
        bytes: Option<u64>,
    }
    let sql = "SELECT pg_relation_size($1::oid) / current_setting('block_size')::int AS pages, pg_table_size($1::oid) AS bytes";
    let size: Size = connection.query_one(sql, &[&table.id.to_string()])?;
    let pages = size.pages.unwrap_or(0);
    let count = size.bytes.unwrap_or(0).div_ceil(CHUNK_BYTES).clamp(1, pages.max(1));
    let edge = |index: u64| if index == count { String::new() } else { (pages * index / count).to_string() };
    Ok((0..count).map(|index| format!("{}..{}", edge(index), edge(index + 1))).collect())
}

pub struct ChunkReader {
    table: Table,
    forms: Vec<Form>,
    builder: RowsBuilder,
    header_read: bool,
    ended: bool,
}

impl ChunkReader {
    pub fn open(connection: &mut Connection, snapshot: &Snapshot, table: Table, chunk: &str) -> Result<Self> {
        connection
            .run(&format!(
                "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT {};
                 SET LOCAL enable_seqscan = off; SET LOCAL max_parallel_workers_per_gather = 0",
                literal(&snapshot.handle)
            ))
            .map_err(|fault| {
                Fault::transient("snapshot-lost", format!("the load's snapshot is gone: {}", fault.message))
            })?;
        lock_unchanged(connection, &table)?;

        let forms = native::decode::<NativeTable>(&table.native)?.forms();
        let cells = table.columns.iter().zip(&forms).map(|(column, form)| match identifier(&column.name) {
            name if form.has_binary() => name,
            // As pgoutput does, concat uses the type's output function; a cast may not. IS NULL looks inside a row.
            name => format!("CASE WHEN num_nonnulls({name}) = 1 THEN concat({name}) END"),
        });
        let (first, end) = chunk.split_once("..").ok_or_else(|| malformed(chunk))?;
        let tid = |page: &str| format!("{}::tid", literal(&format!("({page},0)")));
        let upper_bound = if end.is_empty() { String::new() } else { format!(" AND ctid < {}", tid(end)) };
        let (cells, name, first) = (list(cells), table_name(&table), tid(first));
        connection.start_copy(&format!(
            "COPY (SELECT {cells} FROM ONLY {name} WHERE ctid >= {first}{upper_bound}) TO STDOUT (FORMAT binary)"
        ))?;
        Ok(Self { builder: RowsBuilder::new(table.cell_types()), table, forms, header_read: false, ended: false })
    }

    pub fn next(&mut self, connection: &mut Connection) -> Result<Option<Rows>> {
        let mut bytes = 0;
        while !self.ended && bytes < BATCH_BYTES {
            let message =
                connection.read_copy_row().map_err(|fault| fault.at(format!("table {}", self.table.label())))?;
            let Some(message) = message else {
                self.ended = true;
                connection.run("COMMIT")?;
                break;
            };
            let mut row = &message[..];
            if !std::mem::replace(&mut self.header_read, true) {
                row = row.strip_prefix(COPY_HEADER).ok_or_else(|| malformed("the header of a COPY"))?;
            }
            if row != COPY_TRAILER {
                bytes += row.len();
                self.add(row)?;
            }
        }
        match self.builder.rows() {
            0 => Ok(None),
            count => Ok(Some(Rows { count: count as u32, arrow: self.builder.finish()? })),
        }
    }

    fn add(&mut self, row: &[u8]) -> Result<()> {
        let mut rest = row;
        if rest.try_get_u16().ok().map(usize::from) != Some(self.forms.len()) {
            return Err(malformed("a row with another number of columns"));
        }
        for (index, (form, column)) in self.forms.iter().zip(self.builder.add_row()).enumerate() {
            match next_cell(&mut rest)? {
                None => column.push_null(),
                Some(cell) => {
                    if let Err(fault) = form.read_binary(cell, column) {
                        return Err(fault.at(format!(
                            "{}, column {}",
                            self.label(row),
                            self.table.columns[index].name
                        )));
                    }
                }
            }
        }
        Ok(())
    }

    /// Names a row that could not be read, from the cells that can.
    #[cold]
    fn label(&self, row: &[u8]) -> String {
        let mut rest = &row[2..];
        let cells = self.forms.iter().map(|form| {
            let cell = next_cell(&mut rest).ok()?.filter(|cell| cell.len() < 1 << 16)?;
            let types = [form.logical_type().cell_type()];
            let mut builder = RowsBuilder::new(types);
            form.read_binary(cell, &mut builder.add_row()[0]).ok()?;
            RowsReader::decode(builder.finish().ok()?, &types).ok()
        });
        let cells: Vec<_> = cells.collect();
        self.table.row_label(|index| cells[index].as_ref().map(|reader| reader.get(0, 0)))
    }
}

#[inline]
fn next_cell<'a>(rest: &mut &'a [u8]) -> Result<Option<&'a [u8]>> {
    let Ok(length) = usize::try_from(rest.try_get_i32().map_err(malformed)?) else { return Ok(None) };
    rest.split_off(..length).map(Some).ok_or_else(|| malformed("a row that ends early"))
}

/// Names and files are looked up as they are now, not as in the snapshot. A table that was rewritten since would
/// read as empty, with no error.
fn lock_unchanged(connection: &mut Connection, table: &Table) -> Result<()> {
    #[derive(Deserialize)]
    struct Comparison {
        same_table: bool,
        same_file: bool,
    }
    let changed = || schema_changed(&table.label(), "it or one of its columns was dropped or renamed during the load");
    let name = table_name(table);
    let columns = list(table.columns.iter().map(|column| identifier(&column.name)));
    match connection.run(&format!("SELECT {columns} FROM ONLY {name} LIMIT 0")) {
        Err(fault) if matches!(sqlstate(&fault), "42P01" | "42703" | "3F000") => return Err(changed()),
        locked => locked?,
    };
    let numbers = list(native::decode::<Stamp>(&table.stamp)?.carried().map(|column| column.number));
    let sql = "
        SELECT oid = $2::regclass AND NOT EXISTS (
                   SELECT FROM unnest($3::int2[]) number WHERE has_column_privilege(oid, number, 'SELECT') IS NULL) AS same_table,
               relfilenode IS NOT DISTINCT FROM pg_relation_filenode(oid) AS same_file
        FROM pg_class WHERE oid = $1::oid";
    match connection.query(sql, &[&table.id.to_string(), &name, &format!("{{{numbers}}}")])?.pop() {
        Some(Comparison { same_table: true, same_file: true }) => Ok(()),
        Some(Comparison { same_table: true, .. }) => Err(Fault::transient(
            "table-rewritten",
            format!("table {} was rewritten after the snapshot, and has to be loaded from a newer one", table.label()),
        )),
        _ => Err(changed()),
    }
}
