//! Reads a table from a snapshot, in ranges of pages.

use std::mem;

use bytes::Buf;
use serde::{Deserialize, Serialize};
use sqlflow_sdk::batch::{BATCH_BYTES, RowsBuilder};
use sqlflow_sdk::{Fault, Result, Rows, Snapshot, Table};

use super::label::row_label;
use super::pgoutput::Cell;
use super::stamp::Stamp;
use crate::form::Form;
use crate::native::{self, NativeTable};
use crate::sql::{identifier, list, literal, oid_array, table_name, text_array};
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

#[derive(Serialize, Deserialize)]
struct Chunk {
    first_page: u64,
    /// None for the last.
    end_page: Option<u64>,
    /// None for a table's only chunk.
    cut: Option<Cut>,
}

/// An update moves a row to another page, where a later snapshot would give it once more. So those read only the rows
/// that are older than the snapshot in which the table was cut.
#[derive(Clone, Serialize, Deserialize)]
struct Cut {
    snapshot: String,
    /// Every transaction before this one had ended by then.
    horizon: u32,
    filenode: u32,
}

pub fn split(connection: &mut Connection, snapshot: &str, table: &Table) -> Result<Vec<String>> {
    let Size { pages, bytes } = size(connection, table)?;
    let (count, mut cut) = (bytes.div_ceil(CHUNK_BYTES).clamp(1, pages.max(1)), None::<Cut>);
    if count > 1 {
        let sql = "SELECT $1 AS snapshot, pg_snapshot_xmin(pg_current_snapshot())::xid::text::int8 AS horizon,
                          relfilenode::int8 AS filenode FROM pg_class WHERE oid = $2::oid";
        enter(connection, snapshot)?;
        cut = connection.query(sql, &[snapshot, &table.id.to_string()])?.pop();
        connection.run("ROLLBACK")?;
    }
    let chunk = |index: u64| Chunk {
        first_page: pages * index / count,
        end_page: (index + 1 < count).then_some(pages * (index + 1) / count),
        cut: cut.clone(),
    };
    Ok((0..count).map(|index| native::encode(&chunk(index))).collect())
}

fn enter(connection: &mut Connection, snapshot: &str) -> Result<()> {
    let begin = format!(
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT {};
         SET LOCAL enable_seqscan = off; SET LOCAL max_parallel_workers_per_gather = 0",
        literal(snapshot)
    );
    let lost =
        |fault: Fault| Fault::transient("snapshot-lost", format!("the load's snapshot is gone: {}", fault.message));
    connection.run(&begin).map(drop).map_err(lost)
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
        let Chunk { first_page, end_page, cut } = native::decode(chunk)?;
        enter(connection, &snapshot.handle)?;
        lock_unchanged(connection, &table, cut.as_ref().map(|cut| cut.filenode))?;
        let mut from = format!("ONLY {} WHERE ctid >= '({first_page},0)'", table_name(&table));
        from.extend(end_page.map(|page| format!(" AND ctid < '({page},0)'")));
        let earlier = cut.filter(|cut| cut.snapshot != snapshot.handle);
        from.extend(earlier.map(|Cut { horizon, .. }| format!(" AND age(xmin) > age('{horizon}'::xid)")));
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
fn lock_unchanged(connection: &mut Connection, table: &Table, cut_file: Option<u32>) -> Result<()> {
    let (name, columns) = (table_name(table), list(table.columns.iter().map(|column| identifier(&column.name))));
    match connection.run(&format!("SELECT {columns} FROM ONLY {name} LIMIT 0")) {
        Err(fault) if matches!(sqlstate(&fault), "42P01" | "42703" | "3F000") => {
            return Err(Fault::changed_during_load(table));
        }
        locked => locked?,
    };
    let stamp: Stamp = native::decode(&table.stamp)?;
    let [numbers, names, types] = [
        format!("{{{}}}", list(stamp.carried().map(|column| column.number))),
        text_array(stamp.carried().map(|column| &column.name)),
        oid_array(stamp.carried().map(|column| column.type_oid)),
    ];
    // These functions see the catalog as it is now.
    let sql = "
        SELECT oid = $2::regclass AND NOT EXISTS (
                   SELECT FROM unnest($3::int2[], $4::text[], $5::oid[]) wanted (number, name, type)
                   LEFT JOIN pg_attribute a ON attrelid = c.oid AND attnum = number
                   WHERE atttypid IS DISTINCT FROM type OR has_column_privilege(c.oid, number, 'SELECT') IS NULL
                      OR (pg_identify_object_as_address(c.tableoid, c.oid, number)).object_names[3] <> name) AS same_table,
               relfilenode::int8 AS file_then, pg_relation_filenode(oid)::int8 AS file_now
        FROM pg_class c WHERE oid = $1::oid";
    #[derive(Deserialize)]
    struct Comparison {
        same_table: bool,
        file_then: u32,
        file_now: Option<u32>,
    }
    match connection.query::<Comparison>(sql, &[&table.id.to_string(), &name, &numbers, &names, &types])?.pop() {
        Some(it) if it.same_table && [it.file_now, cut_file.or(it.file_now)] == [Some(it.file_then); 2] => Ok(()),
        Some(it) if it.same_table => Err(Fault::transient(
            "table-rewritten",
            format!("table {} was rewritten after the snapshot, and has to be loaded from a newer one", table.label()),
        )),
        _ => Err(Fault::changed_during_load(table)),
    }
}
