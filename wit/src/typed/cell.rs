//! A value that owns its data, and its form in JSON.

use std::fmt;

use serde::{Deserialize, Serialize, Serializer};

use crate::{BatchError, CellType, ColumnBuilder, Value};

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
    pub(super) fn push_into(&self, column: &mut ColumnBuilder) -> Result<bool, BatchError> {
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
    use crate::{RowsBuilder, RowsReader};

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
