//! Rows and changes that own their values, for those who would rather not touch a batch's columns.

mod cell;

use serde::{Deserialize, Serialize};

pub use self::cell::Cell;
use crate::{BatchError, Changes, ChangesBuilder, ColumnBuilder, Operation, RowsBuilder, RowsReader};

/// One cell for each of a table's columns.
pub type Row = Vec<Cell>;

/// Old values have at least the key, or every cell if the table has no key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    Insert(Row),
    Update {
        old: Row,
        new: Row,
    },
    Delete(Row),
    /// Of every row. It travels between batches, and never in one.
    Truncate,
}

impl Change {
    /// About what it takes in a batch.
    pub fn bytes(&self) -> usize {
        self.rows().flat_map(|(_, row)| row).map(Cell::bytes).sum()
    }

    /// Empty for a delete or a truncate.
    pub fn into_new_row(self) -> Row {
        if let Change::Insert(new) | Change::Update { new, .. } = self { new } else { Row::new() }
    }

    fn rows(&self) -> impl Iterator<Item = (Operation, &Row)> {
        let rows = match self {
            Change::Insert(new) => [None, Some((Operation::Insert, new))],
            Change::Update { old, new } => [Some((Operation::Before, old)), Some((Operation::Update, new))],
            Change::Delete(old) => [None, Some((Operation::Delete, old))],
            Change::Truncate => [None, None],
        };
        rows.into_iter().flatten()
    }
}

/// A cell that its column cannot take.
#[derive(Debug)]
pub struct Misplaced {
    /// The column's, unless the whole row is at fault.
    pub place: Option<usize>,
    pub error: BatchError,
}

impl From<BatchError> for Misplaced {
    fn from(error: BatchError) -> Self {
        Misplaced { place: None, error }
    }
}

fn require_width(row: &[Cell], width: usize) -> Result<(), BatchError> {
    if row.len() == width {
        Ok(())
    } else {
        Err(BatchError::Malformed(format!("a row of {} cells for {width} columns", row.len())))
    }
}

fn fill(row: &[Cell], place: usize, column: &mut ColumnBuilder, is_whole: bool) -> Result<bool, Misplaced> {
    match row[place].push_into(column) {
        Ok(false) if is_whole => Err(BatchError::Malformed("a cell of a new row is absent".into())),
        pushed => pushed,
    }
    .map_err(|error| Misplaced { place: Some(place), error })
}

impl RowsBuilder {
    /// After an error the builder is of no more use.
    pub fn add_cells(&mut self, row: &[Cell]) -> Result<(), Misplaced> {
        let columns = self.add_row();
        require_width(row, columns.len())?;
        columns.iter_mut().enumerate().try_for_each(|(place, column)| fill(row, place, column, true).map(drop))
    }
}

impl ChangesBuilder {
    /// After an error the builder is of no more use.
    pub fn add_change(&mut self, number: u32, change: &Change) -> Result<(), Misplaced> {
        change.rows().try_for_each(|(operation, row)| {
            require_width(row, self.width())?;
            self.add(operation, number, |place, column| fill(row, place, column, operation == Operation::Insert))
        })
    }
}

impl RowsReader {
    pub fn to_rows(&self) -> impl Iterator<Item = Row> {
        (0..self.rows()).map(|row| (0..self.width()).map(|column| self.get(row, column).into()).collect())
    }
}

impl Changes {
    /// Each with its number. `identity` has the places of the columns that tell which row is meant.
    pub fn to_changes(&self, identity: &[usize]) -> impl Iterator<Item = (u32, Change)> {
        let cells = |row, is_wanted: &dyn Fn(&usize) -> bool| {
            let cell = |column| self.get(row, column).filter(|_| is_wanted(&column)).map_or(Cell::Absent, Cell::from);
            (0..self.width).map(cell).collect()
        };
        let all = move |row| cells(row, &|_| true);
        self.operations().iter().enumerate().filter_map(move |(row, operation)| {
            let change = match operation {
                Operation::Before => return None,
                Operation::Insert => Change::Insert(all(row)),
                Operation::Delete => Change::Delete(all(row)),
                Operation::Update if self.operations()[..row].last() == Some(&Operation::Before) => {
                    Change::Update { old: all(row - 1), new: all(row) }
                }
                Operation::Update => Change::Update { old: cells(row, &|at| identity.contains(at)), new: all(row) },
            };
            Some((self.number(row), change))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::CellType;

    #[test]
    fn changes_come_back_with_their_absent_cells() {
        let row = |id, cell| vec![Cell::Integer(id), cell];
        let changes = [
            Change::Insert(row(1, Cell::Null)),
            Change::Update { old: row(1, Cell::Absent), new: row(2, Cell::Absent) },
            Change::Delete(row(2, Cell::Text("{}".into()))),
        ];
        let json = serde_json::to_string(&changes).unwrap();
        let types = [CellType::Int32, CellType::Text];
        let mut builder = ChangesBuilder::new(&types);
        (0..).zip(serde_json::from_str::<Vec<Change>>(&json).unwrap()).for_each(|(number, change)| {
            builder.add_change(number, &change).unwrap();
        });
        let read = Changes::decode(builder.finish().unwrap(), &types).unwrap();
        assert!(read.to_changes(&[0]).eq((0..).zip(changes)));
    }
}
