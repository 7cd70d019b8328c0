//! Cuts a table into ranges of its key's first column.

use sqlflow_sdk::{Result, Table};

use crate::columns::CatalogColumn;
use crate::form::Form;
use crate::native::{self, NativeTable};
use crate::sql::{identifier, literal};
use crate::wire::Connection;

const CHUNK_BYTES: u64 = 32 << 20;
/// The server's figures for a table that has just grown can be far too small.
const MIN_ROW_BYTES: u64 = 128;
/// Keys that are spread wider than this over their rows may be bunched, so equal ranges would not do.
const MAX_SPREAD: i128 = 16;

/// About how many of the table's rows take `bytes`.
pub fn rows_in(connection: &mut Connection, table: &Table, bytes: u64) -> Result<u64> {
    let row_bytes: u64 = connection.value(&format!(
        "SELECT coalesce(max(avg_row_length), 0) FROM information_schema.tables
         WHERE table_schema = database() AND table_name = {}",
        literal(&table.name)
    ))?;
    Ok((bytes / row_bytes.max(MIN_ROW_BYTES)).max(1))
}

/// Conditions of which each row meets exactly one, whenever it was written.
pub fn conditions(connection: &mut Connection, table: &Table) -> Result<Vec<String>> {
    let native: NativeTable = native::decode(&table.native)?;
    let first = table.key.first().and_then(|place| native.carried().nth((*place).into()));
    let Some((_, column)) = first.filter(|_| native.is_transactional) else { return Ok(vec!["true".into()]) };
    let chunk_rows = rows_in(connection, table, CHUNK_BYTES)?;
    let cuts = if table.estimated_rows <= chunk_rows {
        Vec::new()
    } else if let Some(cuts) = even_cuts(connection, table, column, chunk_rows)? {
        cuts
    } else {
        counted_cuts(connection, table, column, chunk_rows)?
    };
    let name = identifier(&column.name);
    let lower = ["true".to_owned()].into_iter().chain(cuts.iter().map(|cut| format!("{name} >= {cut}")));
    let upper = cuts.iter().map(|cut| format!(" AND {name} < {cut}")).chain([String::new()]);
    Ok(lower.zip(upper).map(|(lower, upper)| lower + &upper).collect())
}

fn even_cuts(
    connection: &mut Connection,
    table: &Table,
    column: &CatalogColumn,
    rows: u64,
) -> Result<Option<Vec<String>>> {
    if !matches!(column.form, Some(Form::Integer { .. })) {
        return Ok(None);
    }
    let (name, from) = (identifier(&column.name), identifier(&table.name));
    let ends = connection.row(&format!("SELECT min({name}), max({name}) FROM {from}"))?;
    let [low, high] = ends.map(|end| end.parse::<i128>().unwrap_or(0));
    let (span, chunks) = (high - low, i128::from(table.estimated_rows.div_ceil(rows)));
    let is_dense = span <= MAX_SPREAD * i128::from(table.estimated_rows);
    Ok(is_dense.then(|| (1..chunks).map(|number| (low + span * number / chunks).to_string()).collect()))
}

/// Walks the key's index once.
fn counted_cuts(connection: &mut Connection, table: &Table, column: &CatalogColumn, rows: u64) -> Result<Vec<String>> {
    let (name, from) = (identifier(&column.name), identifier(&table.name));
    // The server spells each cut as a literal. The types left out compare with a literal in another order than they sort.
    let spelt = match column.form {
        Some(Form::Integer { .. } | Form::Decimal { .. }) => format!("concat({name})"),
        Some(Form::Date | Form::DateTime(_) | Form::Timestamp(_) | Form::Uuid) => format!("quote({name})"),
        Some(Form::Utf8 | Form::Latin1 | Form::Bytes | Form::FixedBytes(_)) => {
            let charset = if column.charset.is_empty() { "binary" } else { &column.charset };
            format!("concat({}, hex({name}), '''')", literal(&format!("_{charset} x'")))
        }
        _ => return Ok(Vec::new()),
    };
    let mut cuts = Vec::new();
    loop {
        let later = cuts.last().map(|cut| format!("WHERE {name} > {cut}")).unwrap_or_default();
        let row = format!("SELECT {name} FROM {from} {later} ORDER BY {name} LIMIT 1 OFFSET {rows}");
        match connection.column(&format!("SELECT {spelt} FROM ({row}) cut"))?.pop() {
            Some(cut) => cuts.push(cut),
            None => return Ok(cuts),
        }
    }
}
