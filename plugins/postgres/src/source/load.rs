//! Reads a table from a snapshot, in ranges of pages.

use std::mem;

use bytes::Buf;
use serde::Deserialize;
use sqlflow_sdk::batch::{BATCH_BYTES, RowsBuilder};
use sqlflow_sdk::{Fault, Result, Rows, Snapshot, Table};

use super::label::row_label;
use super::pgoutput::Cell;
use super::schema_changed;
use super::stamp::Stamp;
use crate::form::Form;
use crate::native::{self, NativeTable};
use crate::sql::{identifier, list, literal, table_name};
use crate::wire::{BINARY_HEADER, BINARY_TRAILER, Block, Connection, Copied, malformed, sqlstate};

const CHUNK_BYTES: u64 = 32 << 20;

/// Both are zero for a table that is gone, which reading it explains.
#[derive(Deserialize)]
pub struct Size {
    pub pages: u64,
    /// With the large values that lie outside the pages.
    pub bytes: u64,
}

pub fn size(connection: &mut Connection, table: &Table) -> Result<Size> {
    let sql = "SELECT coalesce(pg_relation_size($1::oid), 0) / current_setting('block_size')::int AS pages,
                      coalesce(pg_table_size($1::oid), 0) AS bytes";
    connection.query_one(sql, &[&table.id.to_string()])
}

/// A chunk is `FIRST..END` in pages. The last is open-ended.
pub fn split(connection: &mut Connection, table: &Table) -> Result<Vec<String>> {
    let Size { pages, bytes } = size(connection, table)?;
    let count = bytes.div_ceil(CHUNK_BYTES).clamp(1, pages.max(1));
    let edge = |index: u64| if index == count { String::new() } else { (pages * index / count).to_string() };
    Ok((0..count).map(|index| format!("{}..{}", edge(index), edge(index + 1))).collect())
}

pub struct ChunkReader {
    table: Table,
    forms: Vec<Form>,
    builder: RowsBuilder,
    block: Block,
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

        let (first, end) = chunk.split_once("..").ok_or_else(|| malformed(chunk))?;
        let tid = |page: &str| format!("{}::tid", literal(&format!("({page},0)")));
        let upper_bound = if end.is_empty() { String::new() } else { format!(" AND ctid < {}", tid(end)) };
        let from = format!("ONLY {} WHERE ctid >= {}{upper_bound}", table_name(&table), tid(first));
        Self::over(connection, table, &from)
    }

    /// `from` is all that follows the query's FROM.
    pub fn over(connection: &mut Connection, table: Table, from: &str) -> Result<Self> {
        let forms = native::decode::<NativeTable>(&table.native)?.forms();
        let cells = table.columns.iter().zip(&forms).map(|(column, form)| match identifier(&column.name) {
            name if form.has_binary() => name,
            // As pgoutput does, concat uses the type's output function; a cast may not. IS NULL looks inside a row.
            name => format!("CASE WHEN num_nonnulls({name}) = 1 THEN concat({name}) END"),
        });
        connection.start_copy(&format!("COPY (SELECT {} FROM {from}) TO STDOUT (FORMAT binary)", list(cells)))?;
        let (builder, block) = (RowsBuilder::new(table.cell_types()), Block::default());
        Ok(Self { builder, table, forms, block, header_read: false, ended: false })
    }

    pub fn next(&mut self, connection: &mut Connection) -> Result<Option<Rows>> {
        let mut bytes = 0;
        while !self.ended && bytes < BATCH_BYTES {
            if self.block.is_empty() {
                self.refill(connection).map_err(|fault| fault.at(format!("table {}", self.table.label())))?;
            }
            let mut block = mem::take(&mut self.block);
            while bytes < BATCH_BYTES
                && let Some(mut row) = block.next()
            {
                if !mem::replace(&mut self.header_read, true) {
                    row = row.strip_prefix(BINARY_HEADER).ok_or_else(|| malformed("the header of a COPY"))?;
                }
                if row != BINARY_TRAILER {
                    bytes += row.len();
                    self.add(row)?;
                }
            }
            if !block.is_empty() {
                self.block = block;
            }
        }
        match self.builder.rows() {
            0 => Ok(None),
            count => Ok(Some(Rows { count: count as u32, arrow: self.builder.finish()? })),
        }
    }

    fn refill(&mut self, connection: &mut Connection) -> Result<()> {
        match connection.read_copy(None)? {
            Copied::Block(block) => self.block = block,
            Copied::Nothing => {}
            Copied::End => self.ended = true,
        }
        if self.ended && connection.in_transaction() { connection.run("COMMIT").map(drop) } else { Ok(()) }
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

    #[cold]
    fn label(&self, row: &[u8]) -> String {
        let mut rest = &row[2..];
        let cells: Vec<_> = self.forms.iter().map(|_| next_cell(&mut rest).ok().flatten()).collect();
        row_label(&self.table, &self.forms, |index| cells[index].map_or(Cell::Null, Cell::Binary))
    }
}

#[inline(always)]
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
