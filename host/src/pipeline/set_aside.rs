//! Rows that an operator has set aside. Their changes are left out until their table is repaired or reloaded.

use serde::{Deserialize, Serialize};
use sqlflow_batch::{ChangesBuilder, Operation, RowsBuilder, RowsReader};
use sqlflow_control::status::Fault;
use sqlflow_control::time::Timestamp;

use super::faults::malformed;
use crate::sandbox::model::{Rows, Table, TableId};

/// Each costs every change to its table a comparison.
pub const MAX_ROWS_ASIDE: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SetAsideRow {
    /// As the target has it.
    pub table: TableId,
    /// The message of the fault, in which connectors and the host name a row alike.
    pub refusal: String,
    pub at: Timestamp,
}

pub fn names_row(message: &str) -> bool {
    message.contains(", row (")
}

pub fn names_row_of(message: &str, table: &Table) -> bool {
    from_label(message, table).is_some()
}

/// A message may go on to quote values, and those could look like a label too.
fn from_label<'a>(message: &'a str, table: &Table) -> Option<&'a str> {
    message.find(&format!("table {}, row (", table.label())).map(|start| &message[start..])
}

/// Takes one table's rows out of its batches.
pub struct RowFilter<'a> {
    table: &'a Table,
    /// Each from its row's label on.
    refusals: Vec<&'a str>,
}

impl<'a> RowFilter<'a> {
    pub fn new(rows_aside: &'a [SetAsideRow], table: &'a Table) -> RowFilter<'a> {
        RowFilter { table, refusals: rows_aside.iter().filter_map(|it| from_label(&it.refusal, table)).collect() }
    }

    fn catches(&self, text: impl Fn(usize) -> Option<String>) -> bool {
        let label = self.table.label_row(text);
        self.refusals.iter().any(|refusal| refusal.starts_with(&label))
    }

    pub fn rows(&self, rows: Rows) -> Result<Rows, Fault> {
        if self.refusals.is_empty() {
            return Ok(rows);
        }
        let types = self.table.cell_types();
        let (all, mut kept) = (RowsReader::decode(rows.arrow, &types).map_err(malformed)?, RowsBuilder::new(types));
        for row in (0..all.rows()).filter(|row| !self.catches(|column| Some(all.get(*row, column).to_string()))) {
            let mut cells = kept.add_row().iter_mut().enumerate();
            cells.try_for_each(|(column, into)| into.push_any(all.get(row, column))).map_err(malformed)?;
        }
        Ok(Rows { count: kept.rows() as u32, arrow: kept.finish().map_err(malformed)? })
    }

    pub fn changes(&self, rows: Rows) -> Result<Rows, Fault> {
        if self.refusals.is_empty() {
            return Ok(rows);
        }
        let types = self.table.cell_types();
        let (all, mut kept) =
            (sqlflow_batch::Changes::decode(rows.arrow, &types).map_err(malformed)?, ChangesBuilder::new(&types));
        let operations = Vec::from_iter(all.operations().iter().copied().enumerate());
        // An update goes with its old values.
        for change in operations.chunk_by(|(_, first), _| *first == Operation::Before) {
            if change.iter().any(|(row, _)| self.catches(|column| Some(all.get(*row, column)?.to_string()))) {
                continue;
            }
            for &(row, operation) in change {
                let cell = |column, into: &mut sqlflow_batch::ColumnBuilder| {
                    all.get(row, column).map_or(Ok(false), |it| into.push_any(it).map(|()| true))
                };
                kept.add(operation, all.number(row), cell).map_err(malformed)?;
            }
        }
        Ok(Rows { count: kept.rows() as u32, arrow: kept.finish().map_err(malformed)? })
    }
}
