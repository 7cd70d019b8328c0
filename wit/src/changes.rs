//! A batch of changes: rows, with three more columns that say what happened to each.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;

use crate::{BatchError, CellType, ColumnBuilder, RowsBuilder, RowsReader, Value, builder, reader};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Insert = 0,
    /// The old values of the update in the next row. Without them, the update kept its key.
    Before = 1,
    Update = 2,
    Delete = 3,
}

/// The operation, the change's number in its batch, and the bitmap of absent cells.
const TRAILING_TYPES: [CellType; 3] = [CellType::Int16, CellType::Int32, CellType::Bytes];

/// Builds one table's changes. After the table's columns come the [`Operation`]; the change's number, which
/// orders it among all tables of the batch; and a bitmap, lowest bit first, of the cells that are absent.
/// An absent cell is unchanged in an update, and unknown in old values. It is neither NULL nor a value.
pub struct ChangesBuilder {
    rows: RowsBuilder,
    absent: Vec<u8>,
}

impl ChangesBuilder {
    pub fn new(types: &[CellType]) -> Self {
        let rows = RowsBuilder::new(types.iter().copied().chain(TRAILING_TYPES));
        Self { rows, absent: vec![0; types.len().div_ceil(8)] }
    }

    /// Adds a row. `fill` is called for each column, and either pushes a value or returns false for an absent one.
    pub fn add<E: From<BatchError>>(
        &mut self,
        operation: Operation,
        number: u32,
        mut fill: impl FnMut(usize, &mut ColumnBuilder) -> Result<bool, E>,
    ) -> Result<(), E> {
        let [columns @ .., operations, numbers, bitmaps] = self.rows.add_row() else { unreachable!("made in new") };
        self.absent.fill(0);
        for (index, column) in columns.iter_mut().enumerate() {
            if !fill(index, column)? {
                column.push_null();
                self.absent[index / 8] |= 1 << (index % 8);
            }
        }
        let whole = self.absent.iter().all(|bits| *bits == 0);
        operations.push(Value::Int(operation as i64))?;
        numbers.push(Value::Int(number.into()))?;
        Ok(bitmaps.push(if whole { Value::Null } else { Value::Bytes(&self.absent) })?)
    }

    pub fn rows(&self) -> usize {
        self.rows.rows()
    }

    pub(crate) fn width(&self) -> usize {
        self.rows.width() - TRAILING_TYPES.len()
    }

    /// Encodes the changes and starts again empty.
    pub fn finish(&mut self) -> Result<Vec<u8>, BatchError> {
        self.rows.finish()
    }
}

/// One table's decoded changes, in order.
pub struct Changes {
    rows: RowsReader,
    operations: Vec<Operation>,
    pub(crate) width: usize,
}

impl Changes {
    pub fn decode(arrow: Vec<u8>, types: &[CellType]) -> Result<Self, BatchError> {
        let rows = RowsReader::decode(arrow, &[types, &TRAILING_TYPES].concat())?;
        let operations = (0..rows.rows()).map(|row| match rows.get(row, types.len()) {
            Value::Int(0) => Ok(Operation::Insert),
            Value::Int(1) if row + 1 < rows.rows() && rows.get(row + 1, types.len()) == Value::Int(2) => {
                Ok(Operation::Before)
            }
            Value::Int(2) => Ok(Operation::Update),
            Value::Int(3) => Ok(Operation::Delete),
            other => Err(BatchError::Malformed(format!("operation {other} in row {row}"))),
        });
        Ok(Self { operations: operations.collect::<Result<_, _>>()?, rows, width: types.len() })
    }

    /// One for each row.
    pub fn operations(&self) -> &[Operation] {
        &self.operations
    }

    /// Its place among the changes of all tables in its batch.
    pub fn number(&self, row: usize) -> u32 {
        if let Value::Int(number) = self.rows.get(row, self.width + 1) { number as u32 } else { 0 }
    }

    /// The plain rows, in which an absent cell reads as NULL.
    pub fn cells(&self) -> &RowsReader {
        &self.rows
    }

    /// Whether no cell of the row is absent.
    #[inline]
    pub fn is_whole(&self, row: usize) -> bool {
        matches!(self.rows.get(row, self.width + 2), Value::Null)
    }

    /// None for an absent cell.
    #[inline]
    pub fn get(&self, row: usize, column: usize) -> Option<Value<'_>> {
        let value = self.rows.get(row, column);
        let absent = matches!(value, Value::Null)
            && matches!(self.rows.get(row, self.width + 2), Value::Bytes(bitmap)
                if bitmap.get(column / 8).is_some_and(|bits| bits >> (column % 8) & 1 == 1));
        (!absent).then_some(value)
    }
}

/// The changes whose numbers are in `wanted`, with their row count.
pub fn keep_changes(arrow: Vec<u8>, wanted: Range<u32>) -> Result<(Vec<u8>, usize), BatchError> {
    let batch = reader::decode(arrow)?;
    let numbers = batch.columns().iter().nth_back(1).and_then(|column| column.as_primitive_opt::<Int32Type>());
    let numbers = numbers.ok_or_else(|| BatchError::Malformed("no column of change numbers".into()))?;
    let row_of = |bound: u32| numbers.values().partition_point(|number| i64::from(*number) < i64::from(bound));
    let (first, end) = (row_of(wanted.start), row_of(wanted.end));
    let kept = end.saturating_sub(first);
    Ok((builder::encode(&batch.slice(first, kept))?, kept))
}
