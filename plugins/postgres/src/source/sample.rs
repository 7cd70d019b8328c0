//! Some rows from all over a table, read with no snapshot and no slot.

use sqlflow_sdk::batch::BATCH_BYTES;
use sqlflow_sdk::{Result, Sample, Table};

use super::load::{self, ChunkReader};
use crate::sql::table_name;
use crate::wire::Connection;

/// About a megabyte.
const SAMPLED_PAGES: f64 = 128.0;

pub fn read(connection: &mut Connection, table: Table) -> Result<Sample> {
    let size = load::size(connection, &table)?;
    let share = (SAMPLED_PAGES / size.pages as f64).min(1.0);
    let pages = format!("ONLY {} TABLESAMPLE SYSTEM ({}) REPEATABLE (0)", table_name(&table), share * 100.0);
    let sampled_rows: f64 = connection.values::<f64>(&format!("SELECT count(*) FROM {pages}"), &[])?.iter().sum();
    let table_rows = sampled_rows / share;

    // Large values lie outside the pages, so few rows may be a megabyte already.
    let limit = (2.0 * BATCH_BYTES as f64 * table_rows / size.bytes.max(1) as f64).max(1.0) as u64;
    let mut reader = ChunkReader::over(connection, table, &format!("{pages} LIMIT {limit}"))?;
    let rows = reader.next(connection)?;
    while reader.next(connection)?.is_some() {}
    Ok(Sample { rows, table_rows: table_rows as u64 })
}
