//! Hashes rows in the types of the target's table, however they were read.

use serde::{Deserialize, Serialize};
use sqlflow_batch::{BatchError, CellType, ColumnBuilder, RowsReader, Value};
use twox_hash::XxHash3_64;

use crate::sandbox::model::{LogicalType, Table};

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digest {
    pub key: u64,
    pub row: u64,
}

impl Digest {
    pub fn bucket(self, bits: u32) -> u32 {
        self.key.checked_shr(u64::BITS - bits).unwrap_or(0) as u32
    }
}

pub struct RowHasher {
    /// As the target has it.
    pub table: Table,
    /// For each column: its type there, and whether values may come in another.
    columns: Vec<(CellType, bool)>,
    /// The target has types of its own choosing, which may spell a value in their own way.
    is_adopted: bool,
    /// Differs each time, so that no two rows can collide for good.
    seed: u64,
}

impl RowHasher {
    /// For rows that are read as `types`.
    pub fn new(table: Table, types: &[CellType], is_adopted: bool, seed: u64) -> RowHasher {
        let columns =
            table.cell_types().into_iter().zip(types).map(|(wanted, read)| (wanted, is_adopted || wanted != *read));
        RowHasher { columns: columns.collect(), table, is_adopted, seed }
    }

    pub fn digests(&self, rows: &RowsReader) -> Vec<Digest> {
        let key = Vec::from_iter(self.table.key.iter().map(|place| usize::from(*place)));
        let rest = Vec::from_iter((0..self.columns.len()).filter(|place| !key.contains(place)));
        let (mut bytes, mut scratch) = (Vec::new(), String::new());
        let digest = |row| {
            bytes.clear();
            key.iter().for_each(|column| self.write(rows, row, *column, &mut scratch, &mut bytes));
            let key_bytes = bytes.len();
            rest.iter().for_each(|column| self.write(rows, row, *column, &mut scratch, &mut bytes));
            let hash = |bytes: &[u8]| XxHash3_64::oneshot_with_seed(self.seed, bytes);
            let row = hash(&bytes);
            Digest { key: if key.is_empty() { row } else { hash(&bytes[..key_bytes]) }, row }
        };
        (0..rows.rows()).map(digest).collect()
    }

    /// As in `id = 7`.
    pub fn key_text(&self, rows: &RowsReader, row: usize) -> String {
        let cell = |at: usize| {
            format!("{} = {:.80}", self.table.columns[at].name, self.cell(rows, row, at, &mut String::new()))
        };
        Vec::from_iter(self.table.identity().into_iter().map(cell)).join(", ")
    }

    /// The cell by which the target finds the row again.
    pub fn push(
        &self,
        rows: &RowsReader,
        row: usize,
        column: usize,
        into: &mut ColumnBuilder,
    ) -> Result<(), BatchError> {
        into.push_any(self.cell(rows, row, column, &mut String::new()))
    }

    #[inline]
    fn cell<'a>(&self, rows: &'a RowsReader, row: usize, column: usize, scratch: &'a mut String) -> Value<'a> {
        let (value, (wanted, may_differ)) = (rows.get(row, column), self.columns[column]);
        if may_differ { as_type(value, wanted, scratch) } else { value }
    }

    #[inline]
    fn write(&self, rows: &RowsReader, row: usize, column: usize, scratch: &mut String, out: &mut Vec<u8>) {
        match (self.cell(rows, row, column, scratch), self.table.columns[column].logical_type) {
            (Value::Text(digits), LogicalType::BigDecimal | LogicalType::Time | LogicalType::Timestamp)
                if self.is_adopted && digits.contains('.') =>
            {
                Value::Text(digits.trim_end_matches('0').trim_end_matches('.')).write_identity(out);
            }
            (Value::Text(json), LogicalType::Json)
                if self.is_adopted
                    && let Ok(mut parsed) = serde_json::from_str::<serde_json::Value>(json) =>
            {
                parsed.sort_all_objects();
                Value::Text(&parsed.to_string()).write_identity(out);
            }
            (value, _) => value.write_identity(out),
        }
    }
}

/// A value stays as it is unless the type holds it exactly.
fn as_type<'a>(value: Value<'a>, wanted: CellType, scratch: &'a mut String) -> Value<'a> {
    match (value, wanted) {
        (Value::Decimal { units, scale: had }, CellType::Decimal { scale, .. }) if had != scale => {
            let step = 10_i128.pow(had.abs_diff(scale).into());
            let rescaled =
                if had < scale { units.checked_mul(step) } else { (units % step == 0).then(|| units / step) };
            rescaled.map_or(value, |units| Value::Decimal { units, scale })
        }
        _ if wanted.holds(value) => value,
        (Value::Text(_), CellType::Bytes) | (Value::Bytes(_), _) => value,
        (Value::Int(flag @ (0 | 1)), CellType::Boolean) => Value::Boolean(flag == 1),
        (Value::Float64(wide), CellType::Float32) if f64::from(wide as f32) == wide => Value::Float32(wide as f32),
        (Value::Float64(_), CellType::Float32) => value,
        (Value::Float32(narrow), CellType::Float64) => Value::Float64(narrow.into()),
        (Value::Timestamp(micros), CellType::TimestampUtc) => Value::TimestampUtc(micros),
        _ => {
            *scratch = value.to_string();
            if wanted == CellType::TimestampUtc {
                *scratch = scratch.replacen("+00:00", "+00", 1);
            }
            Value::parse(wanted, scratch)
        }
    }
}
