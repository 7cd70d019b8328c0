//! Converts between typed rows and batches, for a connector that has no Arrow library.

use std::collections::HashMap;

use sqlflow_batch::typed::{self, Change as Typed};
use sqlflow_batch::{ChangesBuilder, RowsBuilder, RowsReader};
use sqlflow_control::status::Fault;

use super::bindings::sqlflow::connector::batches::{Cell, Change, Host, Row};
use super::instance::Guest;
use super::limits::Violation;
use super::model::{Rows, Table, TableId};
use super::network::Answer;
use super::validation;

/// A NULL takes one bit in a batch, and thirty-two bytes as a cell.
const MAX_CELLS: usize = 2_000_000;

/// The batches that an empty `arrow` stands for during the running call. None for a connector that has Arrow itself.
pub struct Shown(Option<HashMap<TableId, Vec<u8>>>);

impl Shown {
    pub fn new(is_needed: bool) -> Shown {
        Shown(is_needed.then(HashMap::new))
    }

    pub fn keep(&mut self, table: TableId, rows: &Rows) {
        self.0.iter_mut().for_each(|batches| drop(batches.insert(table, rows.arrow.clone())));
    }

    pub fn fill(&self, table: TableId, rows: &mut Rows) {
        if let Some(kept) = self.0.as_ref().and_then(|batches| batches.get(&table)).filter(|_| rows.arrow.is_empty()) {
            rows.arrow.clone_from(kept);
        }
    }

    pub fn clear(&mut self) {
        self.0.iter_mut().for_each(HashMap::clear);
    }
}

impl Guest {
    fn encode(
        &mut self,
        table: &Table,
        rows: usize,
        work: impl FnOnce() -> Result<Rows, typed::Misplaced>,
    ) -> Answer<Rows> {
        let answer = convert(table, rows, work)?.inspect(|rows| self.shown.keep(table.id, rows));
        let kept_bytes: usize = self.shown.0.iter().flat_map(HashMap::values).map(Vec::len).sum();
        if kept_bytes > self.usage.bulk_bytes() { Err(Violation::Crossing.into()) } else { Ok(answer) }
    }
}

impl Host for Guest {
    async fn encode_rows(&mut self, table: Table, rows: Vec<Row>) -> Answer<Rows> {
        self.encode(&table, rows.len(), || {
            let mut builder = RowsBuilder::new(table.cell_types());
            rows.into_iter().try_for_each(|row| builder.add_cells(&from_guest(row)))?;
            Ok(Rows { count: builder.rows() as u32, arrow: builder.finish()? })
        })
    }

    async fn decode_rows(&mut self, table: Table, mut rows: Rows) -> Answer<Vec<Row>> {
        self.shown.fill(table.id, &mut rows);
        let count = rows.count as usize;
        convert(&table, count, || {
            let decoded = RowsReader::decode(rows.arrow, &table.cell_types())?;
            require_count(count, decoded.rows()).map(|()| decoded.to_rows().map(to_guest).collect())
        })
    }

    async fn encode_changes(&mut self, table: Table, changes: Vec<Change>) -> Answer<Rows> {
        self.encode(&table, changes.len(), || {
            let mut builder = ChangesBuilder::new(&table.cell_types());
            for Change { number, old, new } in changes {
                let change = match (old.map(from_guest), new.map(from_guest)) {
                    (None, Some(new)) => Typed::Insert(new),
                    (Some(old), Some(new)) => Typed::Update { old, new },
                    (Some(old), None) => Typed::Delete(old),
                    (None, None) => return Err(malformed("a change has neither old nor new values")),
                };
                builder.add_change(number, &change)?;
            }
            Ok(Rows { count: builder.rows() as u32, arrow: builder.finish()? })
        })
    }

    async fn decode_changes(&mut self, table: Table, mut rows: Rows) -> Answer<Vec<Change>> {
        self.shown.fill(table.id, &mut rows);
        let count = rows.count as usize;
        convert(&table, count, || {
            let decoded = sqlflow_batch::Changes::decode(rows.arrow, &table.cell_types())?;
            require_count(count, decoded.operations().len())?;
            let change = |(number, change)| {
                let (old, new) = match change {
                    Typed::Insert(new) => (None, Some(new)),
                    Typed::Update { old, new } => (Some(old), Some(new)),
                    Typed::Delete(old) => (Some(old), None),
                    Typed::Truncate => unreachable!("no batch holds one"),
                };
                Change { number, old: old.map(to_guest), new: new.map(to_guest) }
            };
            Ok(decoded.to_changes(&table.identity()).map(change).collect())
        })
    }
}

fn convert<T>(table: &Table, rows: usize, work: impl FnOnce() -> Result<T, typed::Misplaced>) -> Answer<T> {
    let outcome = if let Err(why) = validation::table(table) {
        Err(validation::refusal("batches", why))
    } else if rows.saturating_mul(table.columns.len().max(1)) > MAX_CELLS {
        Err(Fault::needs_operator("too-large", format!("a batch for {} has over {MAX_CELLS} cells", table.label())))
    } else {
        work().map_err(|cell| Fault::needs_operator("bad-value", table.explain(cell)))
    };
    Ok(outcome.map_err(Into::into))
}

fn require_count(stated: usize, found: usize) -> Result<(), typed::Misplaced> {
    if stated == found { Ok(()) } else { Err(malformed("its count is not that of its rows")) }
}

fn malformed(why: &str) -> typed::Misplaced {
    sqlflow_batch::BatchError::Malformed(why.to_owned()).into()
}

/// Both sides name their cells alike.
macro_rules! recast_row {
    ($row:expr, $from:ty, $to:ty) => {{
        type From = $from;
        type To = $to;
        let recast = |cell| match cell {
            From::Null => To::Null,
            From::Absent => To::Absent,
            From::Boolean(flag) => To::Boolean(flag),
            From::Integer(number) => To::Integer(number),
            From::Unsigned(number) => To::Unsigned(number),
            From::Float(number) => To::Float(number),
            From::Bytes(bytes) => To::Bytes(bytes),
            From::Text(text) => To::Text(text),
        };
        $row.into_iter().map(recast).collect()
    }};
}

fn from_guest(row: Row) -> typed::Row {
    recast_row!(row, Cell, typed::Cell)
}

fn to_guest(row: typed::Row) -> Row {
    recast_row!(row, typed::Cell, Cell)
}
