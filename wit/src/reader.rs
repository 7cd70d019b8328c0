//! Reads values out of a batch.

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BinaryArray, LargeBinaryArray, RecordBatch, StringArray};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_ipc::reader::StreamDecoder;
use arrow_schema::DataType;

use crate::{BatchError, CellType, Value, loose};

/// A decoded batch. A value reads the same whether or not its column fell back to text.
pub struct RowsReader {
    columns: Vec<ColumnReader>,
    batch: RecordBatch,
}

impl RowsReader {
    pub fn decode(arrow: Vec<u8>, types: &[CellType]) -> Result<Self, BatchError> {
        let batch = decode(arrow)?;
        if batch.num_columns() != types.len() {
            return Err(BatchError::Malformed(format!("{} columns instead of {}", batch.num_columns(), types.len())));
        }
        let columns = batch.columns().iter().zip(types).map(|(array, cell_type)| ColumnReader::new(array, *cell_type));
        Ok(Self { columns: columns.collect::<Result<_, _>>()?, batch })
    }

    pub fn rows(&self) -> usize {
        self.batch.num_rows()
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    pub(crate) fn array(&self, column: usize) -> ArrayRef {
        self.batch.column(column).clone()
    }

    #[inline]
    pub fn get(&self, row: usize, column: usize) -> Value<'_> {
        self.columns[column].get(row)
    }

    pub fn raw(&self, column: usize) -> RawColumn<'_> {
        let ColumnReader { cell_type, nulls, cells } = &self.columns[column];
        let cells = match cells {
            Cells::Fixed(data) => RawCells::Fixed(data),
            Cells::Bytes(values) => RawCells::Variable { offsets: values.value_offsets(), data: values.value_data() },
            Cells::Text(texts) if *cell_type == CellType::Text => {
                RawCells::Variable { offsets: texts.value_offsets(), data: texts.value_data() }
            }
            Cells::Text(_) | Cells::Bits(_) | Cells::Loose(_) => RawCells::Other,
        };
        RawColumn { rows: self.rows(), cells, nulls: nulls.as_ref() }
    }
}

/// A column's own buffers, for a loop that is faster than [`RowsReader::get`].
pub struct RawColumn<'a> {
    pub rows: usize,
    pub cells: RawCells<'a>,
    nulls: Option<&'a NullBuffer>,
}

#[derive(Clone, Copy)]
pub enum RawCells<'a> {
    /// Little-endian, and exactly one for each row. That of a NULL may be anything.
    Fixed(&'a [u8]),
    /// Text or bytes, each from one offset to the next.
    Variable { offsets: &'a [i32], data: &'a [u8] },
    /// Booleans, or a column that fell back to text or to loose cells.
    Other,
}

impl RawColumn<'_> {
    #[inline(always)]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }
}

pub(crate) fn decode(arrow: Vec<u8>) -> Result<RecordBatch, BatchError> {
    let decode = move || {
        let (mut decoder, mut rest) = (StreamDecoder::new(), Buffer::from_vec(arrow));
        match (decoder.decode(&mut rest)?, decoder.decode(&mut rest)?) {
            (Some(batch), None) => decoder.finish().map(|()| batch).map_err(Into::into),
            _ => Err(BatchError::Malformed("the stream must hold exactly one record batch".into())),
        }
    };
    // Arrow asserts some of what it reads, such as that a buffer lies inside its message.
    std::panic::catch_unwind(decode).unwrap_or_else(|_| Err(BatchError::Malformed("it is not valid Arrow".into())))
}

pub(crate) struct ColumnReader {
    cell_type: CellType,
    nulls: Option<NullBuffer>,
    cells: Cells,
}

enum Cells {
    Bits(BooleanBuffer),
    Fixed(Buffer),
    Bytes(BinaryArray),
    Text(StringArray),
    Loose(LargeBinaryArray),
}

impl ColumnReader {
    pub(crate) fn new(array: &ArrayRef, cell_type: CellType) -> Result<Self, BatchError> {
        let cells = match array.data_type() {
            DataType::Utf8 if cell_type != CellType::Bytes => Cells::Text(array.as_string().clone()),
            DataType::LargeBinary
                if array.as_binary::<i64>().iter().flatten().all(|cell| loose::decode(cell_type, cell).is_some()) =>
            {
                Cells::Loose(array.as_binary().clone())
            }
            other if *other != cell_type.arrow() => {
                return Err(BatchError::Malformed(format!("a column of {other} where {cell_type:?} belongs")));
            }
            DataType::Boolean => Cells::Bits(array.as_boolean().values().clone()),
            DataType::Binary => Cells::Bytes(array.as_binary().clone()),
            fixed => {
                let width = fixed.primitive_width().unwrap_or(size_of::<uuid::Bytes>());
                Cells::Fixed(array.to_data().buffers()[0].slice_with_length(0, width * array.len()))
            }
        };
        Ok(Self { cell_type, nulls: array.nulls().cloned(), cells })
    }

    #[inline]
    pub(crate) fn get(&self, row: usize) -> Value<'_> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Value::Null;
        }
        match &self.cells {
            Cells::Fixed(data) => fixed(self.cell_type, data, row),
            Cells::Text(texts) if self.cell_type == CellType::Text => Value::Text(texts.value(row)),
            Cells::Text(texts) => Value::parse(self.cell_type, texts.value(row)),
            Cells::Bytes(values) => Value::Bytes(values.value(row)),
            Cells::Bits(bits) => Value::Boolean(bits.value(row)),
            Cells::Loose(cells) => loose::decode(self.cell_type, cells.value(row)).expect("it was checked"),
        }
    }
}

#[inline]
fn fixed(cell_type: CellType, data: &[u8], row: usize) -> Value<'static> {
    fn cell<const WIDTH: usize>(data: &[u8], row: usize) -> [u8; WIDTH] {
        data.as_chunks().0[row]
    }
    match cell_type {
        CellType::Int16 => Value::Int(i16::from_ne_bytes(cell(data, row)).into()),
        CellType::Int32 => Value::Int(i32::from_ne_bytes(cell(data, row)).into()),
        CellType::Int64 => Value::Int(i64::from_ne_bytes(cell(data, row))),
        CellType::UInt64 => Value::UInt(u64::from_ne_bytes(cell(data, row))),
        CellType::Float32 => Value::Float32(f32::from_ne_bytes(cell(data, row))),
        CellType::Float64 => Value::Float64(f64::from_ne_bytes(cell(data, row))),
        CellType::Decimal { scale, .. } => Value::Decimal { units: i128::from_ne_bytes(cell(data, row)), scale },
        CellType::Date => Value::Date(i32::from_ne_bytes(cell(data, row))),
        CellType::Time => Value::Time(i64::from_ne_bytes(cell(data, row))),
        CellType::Timestamp => Value::Timestamp(i64::from_ne_bytes(cell(data, row))),
        CellType::TimestampUtc => Value::TimestampUtc(i64::from_ne_bytes(cell(data, row))),
        CellType::Uuid => Value::Uuid(cell(data, row)),
        CellType::Boolean | CellType::Bytes | CellType::Text => unreachable!("not held at a fixed width"),
    }
}
