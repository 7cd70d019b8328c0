//! A temporary table with columns of a target table's own types, to join it with.

use sqlflow_sdk::batch::Value;
use sqlflow_sdk::{Result, Table};

use super::Session;
use super::bulk::{Destination, RowSet};
use super::encode::Field;
use super::existing::TargetTable;
use crate::sql::{joined, list};

pub struct Staging {
    pub name: String,
    fields: Vec<Field>,
}

impl Staging {
    /// `more` is the rest of its definition, each part after a comma.
    pub fn create(session: &mut Session, fields: Vec<Field>, more: &str) -> Result<Self> {
        session.staging_tables += 1;
        let name = format!("_sqlflow_{}", session.staging_tables);
        let declarations = fields.iter().map(|field| format!("{} {} NULL", field.name, field.column.full_type()));
        session
            .connection
            .run(&format!("CREATE TEMPORARY TABLE {name} ({}{more}) ENGINE=InnoDB", list(declarations)))?;
        Ok(Self { name, fields })
    }

    /// Writes rows that give its first `width` fields.
    pub fn fill<'v>(&self, session: &mut Session, width: usize, rows: &impl RowSet<'v>) -> Result<()> {
        Destination { table: &self.name, fields: &self.fields[..width] }.write(session, rows)
    }

    /// Itself as `s`, and `table` as `t`, where the `columns` of that equal `k0` and so on.
    pub fn join(&self, table: &TargetTable, columns: impl Iterator<Item = usize>) -> String {
        format!("{} s STRAIGHT_JOIN {} t ON {}", self.name, table.name, matching(table, columns))
    }

    pub fn remove(self, session: &mut Session) -> Result<()> {
        session.connection.run(&format!("DROP TEMPORARY TABLE {}", self.name)).map(drop)
    }
}

pub fn matching(table: &TargetTable, columns: impl Iterator<Item = usize>) -> String {
    joined(columns.enumerate().map(|(place, column)| format!("t.{} = s.k{place}", table.fields[column].name)), " AND ")
}

/// Fields like the `columns` of a table, named by `prefix` and their places.
pub fn like(table: &TargetTable, prefix: char, columns: impl Iterator<Item = usize>) -> impl Iterator<Item = Field> {
    columns.enumerate().map(move |(place, column)| table.fields[column].renamed(format!("{prefix}{place}")))
}

/// Rows that two functions give: one the cells to write, and one the table's own cells, to name a row by.
pub struct Computed<'t, Cell, Own> {
    pub table: &'t Table,
    pub count: usize,
    pub cell: Cell,
    pub own_cell: Own,
}

impl<'v, Cell, Own> RowSet<'v> for Computed<'_, Cell, Own>
where
    Cell: Fn(usize, usize) -> Option<Value<'v>>,
    Own: Fn(usize, usize) -> Option<Value<'v>>,
{
    fn count(&self) -> usize {
        self.count
    }

    #[inline(always)]
    fn cell(&self, row: usize, field: usize) -> Value<'v> {
        (self.cell)(row, field).unwrap_or(Value::Null)
    }

    fn label(&self, row: Option<usize>) -> String {
        match row {
            Some(row) => self.table.row_label(|column| (self.own_cell)(row, column)),
            None => format!("table {}", self.table.name),
        }
    }
}
