//! Puts decoded changes into the batcher.

use sqlflow_sdk::batch::Operation;
use sqlflow_sdk::{Batcher, Boundary, Fault, Order, Position, Result};

use super::label::row_label;
use super::layout::{Layout, Origin};
use super::lsn::Lsn;
use super::pgoutput::{Cell, Tuple};
use super::watch::Captured;
use crate::wire::malformed;

pub struct Mark {
    pub source: String,
    pub lsn: Lsn,
}

impl Boundary for Mark {
    fn order(&self) -> Order {
        self.lsn.order()
    }

    fn position(&self) -> Position {
        self.lsn.position(&self.source)
    }
}

/// Adds one change: a row, after its old values if it has them.
pub fn add(
    batcher: &mut Batcher<Mark>,
    Captured { table, forms, .. }: &Captured,
    layout: &Layout,
    rows: &[(Operation, &Tuple<'_>)],
    bytes: usize,
) -> Result<()> {
    batcher.add(table, bytes, |builder, number| {
        for (operation, tuple) in rows {
            if tuple.cells.len() != layout.width {
                return Err(malformed(format!("a row of {} with another number of columns", table.label())));
            }
            let cell = |index: usize| match &layout.origins[index] {
                Origin::Sent(place) => tuple.cells[*place],
                Origin::Filled(Some(text)) if !tuple.key_only => Cell::Text(text.as_bytes()),
                Origin::Filled(_) => Cell::Null,
            };
            let locate = |fault: Fault, index: usize| {
                let row = row_label(table, forms, cell);
                fault.at(format!("{row}, column {}", table.columns[index].name))
            };
            builder.add(*operation, number, |index, column| {
                match cell(index) {
                    Cell::Unchanged => return Ok(false),
                    Cell::Null if tuple.key_only => return Ok(false),
                    Cell::Null => column.push_null(),
                    Cell::Text(text) => forms[index].read_text(text, column).map_err(|fault| locate(fault, index))?,
                    Cell::Binary(bytes) => {
                        forms[index].read_binary(bytes, column).map_err(|fault| locate(fault, index))?
                    }
                }
                Ok::<_, Fault>(true)
            })?;
        }
        Ok(())
    })
}
