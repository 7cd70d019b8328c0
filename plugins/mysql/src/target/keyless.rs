//! Deletes from a table without a key, where a row is known only by all its values and may have copies.

use std::iter::once;

use foldhash::HashMap;
use sqlflow_sdk::batch::Value;
use sqlflow_sdk::{Fault, NetRow, Result};

use super::Session;
use super::encode::Field;
use super::existing::TargetTable;
use super::staging::{Computed, Staging, like};
use crate::form::Form;
use crate::sql::{joined, list};

pub fn delete(session: &mut Session, table: &TargetTable, rows: &[NetRow<'_>]) -> Result<()> {
    let width = table.cell_types.len();
    let wanted = distinct(rows, width);
    let fields = once(Field::number("n")).chain(like(table, 'k', 0..width));
    let staging = Staging::create(session, fields.collect(), ", digest bigint, KEY (digest), KEY (n)")?;
    let own_cell = |row: usize, column| wanted[row].0.get(column);
    let cell = |row, field: usize| field.checked_sub(1).map_or(Some(Value::Int(row as i64)), |at| own_cell(row, at));
    staging.fill(session, 1 + width, &Computed { table: &table.source, count: wanted.len(), cell, own_cell })?;

    // The digests let one scan of the table look each of its rows up.
    let stored: Vec<_> = table.carried().iter().map(|field| format!("t.{}", field.name)).collect();
    let staged: Vec<_> = (0..width).map(|place| format!("s.k{place}")).collect();
    session.write(&format!("UPDATE {} s SET digest = {}", staging.name, digest(&staged)))?;
    let cells = table.carried().iter().zip(&stored).zip(&staged);
    let is_same = joined(cells.map(|((field, stored), staged)| identical(field, stored, staged)), " AND ");
    let join =
        format!("{} t STRAIGHT_JOIN {} s ON s.digest = {} AND {is_same}", table.name, staging.name, digest(&stored));

    let found = session.connection.table(&format!("SELECT s.n, count(*) FROM {join} GROUP BY s.n"))?;
    let found: HashMap<usize, usize> =
        found.iter().filter_map(|[n, copies]| n.parse().ok().zip(copies.parse().ok())).collect();
    let mut partly_kept = Vec::new();
    for (number, (row, copies)) in wanted.iter().enumerate() {
        match found.get(&number).and_then(|stored| stored.checked_sub(*copies)) {
            None => return Err(Fault::diverged().at(table.source.row_label(|column| row.get(column)))),
            Some(0) => {}
            Some(_) => partly_kept.push(number),
        }
    }
    if partly_kept.len() < wanted.len() {
        session.write(&format!(
            "DELETE t FROM {join} WHERE s.n NOT IN ({})",
            list(partly_kept.iter().chain([&wanted.len()]))
        ))?;
    }
    // Only a plain DELETE takes a limit, and on MariaDB it takes no alias.
    let cells = table.carried().iter().zip(&staged);
    let is_same =
        joined(cells.map(|(it, staged)| identical(it, &format!("{}.{}", table.name, it.name), staged)), " AND ");
    for number in partly_kept {
        let is_wanted = format!("EXISTS (SELECT 1 FROM {} s WHERE s.n = {number} AND {is_same})", staging.name);
        session.write(&format!("DELETE FROM {} WHERE {is_wanted} LIMIT {}", table.name, wanted[number].1))?;
    }
    staging.remove(session)
}

/// Each with its count.
fn distinct<'r, 'v>(rows: &'r [NetRow<'v>], width: usize) -> Vec<(&'r NetRow<'v>, usize)> {
    let mut counted = HashMap::default();
    for row in rows {
        let mut identity = Vec::new();
        (0..width).filter_map(|column| row.get(column)).for_each(|value| value.write_identity(&mut identity));
        counted.entry(identity).or_insert((row, 0)).1 += 1;
    }
    counted.into_values().collect()
}

fn digest(cells: &[String]) -> String {
    format!("crc32(concat_ws(',', {}))", list(cells.iter().map(|cell| format!("crc32({cell})"))))
}

/// A collation calls different texts equal, and JSON different numbers.
fn identical(field: &Field, left: &str, right: &str) -> String {
    if field.column.charset.is_empty() && field.column.form != Some(Form::Json) {
        format!("{left} <=> {right}")
    } else {
        format!("cast({left} AS binary) <=> cast({right} AS binary)")
    }
}
