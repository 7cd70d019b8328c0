//! One change as one line.

use std::io::{BufRead, Write};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use sqlflow_sdk::rows::{Cell, Change, Row};
use sqlflow_sdk::{Fault, Result, Table, TableId};

/// A cell that is absent has no key.
type Object<Name> = IndexMap<Name, Cell>;

#[derive(Serialize, Deserialize)]
#[serde(bound(deserialize = "Name: Deserialize<'de> + Eq + std::hash::Hash"))]
struct Line<Name> {
    schema: Name,
    table: Name,
    op: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    old: Option<Object<Name>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    new: Option<Object<Name>>,
}

pub fn write(file: &mut impl Write, table: &Table, change: Change) -> Result<()> {
    let object = |row: Row| {
        let cells = table.columns.iter().map(|column| column.name.as_str()).zip(row);
        Some(cells.filter(|(_, cell)| *cell != Cell::Absent).collect())
    };
    let (op, old, new) = match change {
        Change::Insert(new) => ("insert", None, object(new)),
        Change::Update { old, new } => ("update", object(old), object(new)),
        Change::Delete(old) => ("delete", object(old), None),
        Change::Truncate => ("truncate", None, None),
    };
    serde_json::to_writer(&mut *file, &Line { schema: table.schema.as_str(), table: &table.name, op, old, new })?;
    Ok(file.write_all(b"\n")?)
}

/// The changes to `tables`. `name` is for messages.
pub fn read(file: impl BufRead, name: String, tables: Vec<Table>) -> impl Iterator<Item = Result<(TableId, Change)>> {
    (1..).zip(file.lines()).filter_map(move |(number, text)| {
        let change = text.map_err(Fault::from).and_then(|text| parse(&text, &tables));
        change.map_err(|fault| fault.at(format_args!("{name}, line {number}"))).transpose()
    })
}

fn parse(text: &str, tables: &[Table]) -> Result<Option<(TableId, Change)>> {
    let line: Line<String> = serde_json::from_str(text)?;
    let Some(table) = tables.iter().find(|it| it.name == line.table && it.schema == line.schema) else {
        return Ok(None);
    };
    let row = |mut object: Object<String>| {
        table.columns.iter().map(|column| object.swap_remove(&column.name).unwrap_or(Cell::Absent)).collect()
    };
    let change = match (line.op.as_str(), line.old.map(row), line.new.map(row)) {
        ("insert", None, Some(new)) => Change::Insert(new),
        ("update", Some(old), Some(new)) => Change::Update { old, new },
        ("delete", Some(old), None) => Change::Delete(old),
        ("truncate", None, None) => Change::Truncate,
        _ => return Err(Fault::needs_operator("bad-data", "`op` does not go with `old` and `new`")),
    };
    Ok(Some((table.id, change)))
}
