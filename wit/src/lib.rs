//! The rows that cross the connector interface, for both sides of it.
//!
//! A batch is an Arrow IPC stream of one record batch, with one column for each of the table's. A column has the
//! Arrow type of its [`CellType`]. If it holds a value that this type cannot (`NaN` in a decimal, a date of
//! `infinity`), the whole column is UTF-8 in that batch, with the other values in their [canonical text](Value).
//! If it holds a value of another type, as SQLite's may, the whole column is `LargeBinary` with [`loose`] cells.
//!
//! A batch of changes has three more columns at the end; see [`ChangesBuilder`].

mod builder;
mod calendar;
mod changes;
pub mod loose;
mod model;
mod names;
mod pack;
mod reader;
mod recast;
mod text;
pub mod typed;
mod value;

pub use builder::{ColumnBuilder, RowsBuilder};
pub use calendar::{MICROS_PER_DAY, TimestampText, calendar_date, days_since_1970};
pub use changes::{Changes, ChangesBuilder, Operation, keep_changes};
pub use model::{key_text, respelled, without_accents};
pub use names::NamePattern;
pub use pack::{pack, unpack};
pub use reader::{RawCells, RawColumn, RowsReader};
pub use recast::Recast;
pub use value::{CellType, Value};

/// A batch is sent once it holds about this much.
pub const BATCH_BYTES: usize = 1 << 20;

/// Begins the names of the tables in which the host gathers the rows of a reload.
pub const STAGED_PREFIX: &str = "sqlflow_staged_";

/// The largest single value.
pub const MAX_VALUE_BYTES: usize = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum BatchError {
    #[error("the value has {0} bytes, over the limit of 256 MiB")]
    ValueTooLarge(usize),
    #[error("the value does not belong in a column of type {0:?}")]
    WrongType(CellType),
    #[error("malformed batch: {0}")]
    Malformed(String),
}

impl From<arrow_schema::ArrowError> for BatchError {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::Malformed(error.to_string())
    }
}

#[cfg(test)]
mod tests;
