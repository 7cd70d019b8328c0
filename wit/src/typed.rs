//! Rows and changes that own their values, for those who would rather not touch a batch's columns.

use std::fmt;

use serde::{Deserialize, Serialize, Serializer};

use crate::{BatchError, CellType, Changes, ChangesBuilder, ColumnBuilder, Operation, RowsBuilder, RowsReader, Value};

/// One value. Decimals, dates, times and UUIDs are `Text`, in their [canonical form](Value), and any other may be given so.
///
/// As JSON it is the plain value, with bytes and floats that are not finite in their canonical text, and `{}` for `Absent`.
/// What is read from there goes back into its column exactly.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Cell {
    Null,
    Boolean(bool),
    Integer(i64),
    Unsigned(u64),
    #[serde(serialize_with = "float")]
    Float(f64),
    Text(String),
    #[serde(serialize_with = "bytes", skip_deserializing)]
    Bytes(Vec<u8>),
    /// In a change: unchanged among new values, and unknown among old ones.
    #[serde(serialize_with = "absent", deserialize_with = "empty_object")]
    Absent,
}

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

impl Cell {
    /// About what it takes in a batch.
    pub fn bytes(&self) -> usize {
        match self {
            Cell::Text(text) => text.len() + 4,
            Cell::Bytes(bytes) => bytes.len() + 4,
            _ => 8,
        }
    }

    /// Returns false, having added nothing, if it is absent.
    fn push_into(&self, column: &mut ColumnBuilder) -> Result<bool, BatchError> {
        let (cell_type, wrong) = (column.cell_type(), || BatchError::WrongType(column.cell_type()));
        let is_text = matches!(cell_type, CellType::Text | CellType::Bytes);
        match (self, cell_type) {
            (Cell::Absent, _) => return Ok(false),
            (Cell::Null, _) => column.push(Value::Null),
            (Cell::Boolean(flag), CellType::Boolean) => column.push(Value::Boolean(*flag)),
            (Cell::Integer(number), CellType::Int16 | CellType::Int32 | CellType::Int64) => {
                column.push(Value::Int(*number))
            }
            (Cell::Float(number), CellType::Float64) => column.push(Value::Float64(*number)),
            (Cell::Float(number), CellType::Float32) => {
                let narrow = number.to_string().parse().unwrap_or(f32::NAN);
                let is_exact = !number.is_finite() || [widen(narrow), narrow.into()].contains(number);
                column.push(is_exact.then_some(Value::Float32(narrow)).ok_or_else(wrong)?)
            }
            (Cell::Bytes(bytes), CellType::Bytes) => column.push(Value::Bytes(bytes)),
            (Cell::Text(text), _) => column.push_text(text),
            (Cell::Integer(_) | Cell::Unsigned(_), _) if !is_text => {
                let text = self.to_string();
                let is_exact = |value: &Value<'_>| match *value {
                    Value::Float32(number) => format!("{number:.0}") == text,
                    Value::Float64(number) => format!("{number:.0}") == text,
                    value => cell_type.holds(value),
                };
                column.push(Some(Value::parse(cell_type, &text)).filter(is_exact).ok_or_else(wrong)?)
            }
            _ => Err(wrong()),
        }
        .map(|()| true)
    }
}

/// With the same digits, so that 0.1 does not become 0.10000000149.
fn widen(number: f32) -> f64 {
    number.to_string().parse().unwrap_or(f64::NAN)
}

impl From<Value<'_>> for Cell {
    fn from(value: Value<'_>) -> Cell {
        match value {
            Value::Null => Cell::Null,
            Value::Boolean(flag) => Cell::Boolean(flag),
            Value::Int(number) => Cell::Integer(number),
            Value::UInt(number) => Cell::Unsigned(number),
            Value::Float32(number) => Cell::Float(widen(number)),
            Value::Float64(number) => Cell::Float(number),
            Value::Bytes(bytes) => Cell::Bytes(bytes.to_vec()),
            Value::Text(text) => Cell::Text(text.to_owned()),
            other => Cell::Text(other.to_string()),
        }
    }
}

/// Its canonical text.
impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Cell::Null => Value::Null,
            Cell::Absent => Value::Text("(absent)"),
            Cell::Boolean(flag) => Value::Boolean(*flag),
            Cell::Integer(number) => Value::Int(*number),
            Cell::Unsigned(number) => Value::UInt(*number),
            Cell::Float(number) => Value::Float64(*number),
            Cell::Text(text) => Value::Text(text),
            Cell::Bytes(bytes) => Value::Bytes(bytes),
        }
        .fmt(f)
    }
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

/// A cell that its column cannot take, with the column's place if the row has the right length.
#[derive(Debug)]
pub struct Misplaced(pub Option<usize>, pub BatchError);

impl From<BatchError> for Misplaced {
    fn from(error: BatchError) -> Self {
        Misplaced(None, error)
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
    .map_err(|error| Misplaced(Some(place), error))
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

fn float<S: Serializer>(number: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    if number.is_finite() {
        serializer.serialize_f64(*number)
    } else {
        serializer.collect_str(&Value::Float64(*number))
    }
}

fn bytes<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&Value::Bytes(bytes))
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Empty {}

fn absent<S: Serializer>(serializer: S) -> Result<S::Ok, S::Error> {
    Empty {}.serialize(serializer)
}

fn empty_object<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<(), D::Error> {
    Empty::deserialize(deserializer).map(drop)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn identity(value: Value<'_>) -> Vec<u8> {
        let mut identity = Vec::new();
        value.write_identity(&mut identity);
        identity
    }

    fn stored(cell_type: CellType, cell: Cell) -> Option<Vec<u8>> {
        let mut builder = RowsBuilder::new([cell_type]);
        builder.add_cells(&[cell]).ok()?;
        Some(identity(RowsReader::decode(builder.finish().unwrap(), &[cell_type]).unwrap().get(0, 0)))
    }

    #[test]
    fn a_cell_that_its_column_would_change_is_refused() {
        for (cell_type, cell) in [
            (CellType::Int16, Cell::Integer(40_000)),
            (CellType::UInt64, Cell::Integer(-1)),
            (CellType::Int64, Cell::Unsigned(u64::MAX)),
            (CellType::Float32, Cell::Float(0.123_456_789_012)),
            (CellType::Float32, Cell::Float(1e300)),
            (CellType::Float64, Cell::Integer(i64::MAX)),
            (CellType::Text, Cell::Integer(5)),
            (CellType::Date, Cell::Integer(5)),
            (CellType::Bytes, Cell::Text("plain".into())),
            (CellType::Int32, Cell::Absent),
        ] {
            assert_eq!(stored(cell_type, cell.clone()), None, "{cell:?} in {cell_type:?}");
        }
    }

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

    proptest! {
        #[test]
        fn a_value_survives_as_json(narrow: u32, wide: u64, bytes: Vec<u8>, text: String, days: i32, micros: i64) {
            let (narrow, wide_float) = (f32::from_bits(narrow), f64::from_bits(wide));
            let decimal = CellType::Decimal { precision: 38, scale: 4 };
            for (cell_type, value) in [
                (CellType::Float32, Value::Float32(if narrow.is_nan() { f32::NAN } else { narrow })),
                (CellType::Float64, Value::Float64(if wide_float.is_nan() { f64::NAN } else { wide_float })),
                (CellType::Float32, Value::Float32(f32::NEG_INFINITY)),
                (CellType::Float64, Value::Float64(-0.0)),
                (CellType::UInt64, Value::UInt(wide)),
                (CellType::Int64, Value::Int(micros)),
                (CellType::Bytes, Value::Bytes(&bytes)),
                (CellType::Text, Value::Text(&text)),
                (CellType::Date, Value::Date(days)),
                (CellType::TimestampUtc, Value::TimestampUtc(micros)),
                (decimal, Value::Decimal { units: micros.into(), scale: 4 }),
            ] {
                let json = serde_json::to_string(&Cell::from(value)).unwrap();
                prop_assert_eq!(stored(cell_type, serde_json::from_str(&json).unwrap()), Some(identity(value)), "{}", json);
            }
        }
    }
}
