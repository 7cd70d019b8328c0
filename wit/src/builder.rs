//! Builds a batch from values.

use std::mem;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, LargeBinaryArray, RecordBatch, RecordBatchOptions, make_array};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer, MutableBuffer, NullBufferBuilder, ToByteSlice};
use arrow_data::ArrayData;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{Field, Schema};

use crate::reader::ColumnReader;
use crate::{BatchError, CellType, MAX_VALUE_BYTES, MICROS_PER_DAY, Value, loose};

/// Builds a batch a cell at a time. Give every column one value for each row.
pub struct RowsBuilder {
    columns: Vec<ColumnBuilder>,
    rows: usize,
}

impl RowsBuilder {
    pub fn new(types: impl IntoIterator<Item = CellType>) -> Self {
        Self { columns: types.into_iter().map(ColumnBuilder::new).collect(), rows: 0 }
    }

    /// Begins a row.
    #[inline]
    pub fn add_row(&mut self) -> &mut [ColumnBuilder] {
        self.add_rows(1)
    }

    /// Begins several, to be filled a column at a time.
    #[inline]
    pub fn add_rows(&mut self, count: usize) -> &mut [ColumnBuilder] {
        self.rows += count;
        &mut self.columns
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    /// Encodes the rows and starts again empty.
    pub fn finish(&mut self) -> Result<Vec<u8>, BatchError> {
        let arrays = self.columns.iter_mut().map(ColumnBuilder::finish).collect::<Result<Vec<_>, _>>()?;
        encode_columns(arrays, mem::take(&mut self.rows))
    }
}

pub(crate) fn encode_columns(arrays: Vec<ArrayRef>, rows: usize) -> Result<Vec<u8>, BatchError> {
    // Names are in the catalog; repeating them would cost every small batch.
    let fields: Vec<_> = arrays.iter().map(|array| Field::new("", array.data_type().clone(), true)).collect();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    encode(&RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)?)
}

pub(crate) fn encode(batch: &RecordBatch) -> Result<Vec<u8>, BatchError> {
    let framing = 512 * (batch.num_columns() + 1) + batch.num_columns() * batch.num_rows() / 8;
    let data = batch.columns().iter().map(|array| array.to_data().get_slice_memory_size());
    let out = Vec::with_capacity(data.sum::<Result<usize, _>>()? + framing);
    let mut writer = StreamWriter::try_new(out, batch.schema_ref())?;
    writer.write(batch)?;
    Ok(writer.into_inner()?)
}

pub struct ColumnBuilder {
    declared: CellType,
    /// `declared`, or text once a value did not fit it.
    held_as: CellType,
    data: MutableBuffer,
    /// Where each value ends in `data`, for text and bytes only.
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
    /// Values of other types, each with its row, where `data` has a NULL.
    strays: Vec<(usize, Vec<u8>)>,
}

impl ColumnBuilder {
    pub fn new(cell_type: CellType) -> Self {
        let (data, nulls) = (MutableBuffer::new(0), NullBufferBuilder::new(0));
        Self { declared: cell_type, held_as: cell_type, data, offsets: vec![0], nulls, strays: Vec::new() }
    }

    pub fn cell_type(&self) -> CellType {
        self.declared
    }

    #[inline(always)]
    pub fn push(&mut self, value: Value<'_>) -> Result<(), BatchError> {
        match (self.held_as, value) {
            (_, Value::Null) => {
                self.push_null();
                Ok(())
            }
            (CellType::Boolean, Value::Boolean(flag)) => self.push_fixed(Some(u8::from(flag))),
            (CellType::Int16, Value::Int(n)) => self.push_fixed(i16::try_from(n).ok()),
            (CellType::Int32, Value::Int(n)) => self.push_fixed(i32::try_from(n).ok()),
            (CellType::Int64, Value::Int(n))
            | (CellType::Timestamp, Value::Timestamp(n))
            | (CellType::TimestampUtc, Value::TimestampUtc(n)) => self.push_fixed(Some(n)),
            (CellType::Time, Value::Time(n)) => self.push_fixed((0..MICROS_PER_DAY).contains(&n).then_some(n)),
            (CellType::UInt64, Value::UInt(n)) => self.push_fixed(Some(n)),
            (CellType::Float32, Value::Float32(n)) => self.push_fixed(Some(n)),
            (CellType::Float64, Value::Float64(n)) => self.push_fixed(Some(n)),
            (CellType::Decimal { scale, .. }, Value::Decimal { units, scale: given }) => {
                self.push_fixed((given == scale).then_some(units))
            }
            (CellType::Date, Value::Date(days)) => self.push_fixed(Some(days)),
            (CellType::Uuid, Value::Uuid(bytes)) => self.push_fixed(Some(i128::from_ne_bytes(bytes))),
            (CellType::Bytes, Value::Bytes(bytes)) => self.push_variable(bytes),
            (CellType::Text, Value::Text(text)) => self.push_variable(text.as_bytes()),
            _ => self.push_as_text(value),
        }
    }

    /// Adds a value that may be of another type than the column's, and that reads back as just that.
    #[inline]
    pub fn push_any(&mut self, value: Value<'_>) -> Result<(), BatchError> {
        if self.declared.holds(value) {
            return self.push(value);
        }
        let encoded = loose::encode(value);
        if encoded.len() > MAX_VALUE_BYTES {
            return Err(BatchError::ValueTooLarge(encoded.len()));
        }
        self.strays.push((self.nulls.len(), encoded));
        self.push_null();
        Ok(())
    }

    /// Adds a value given in canonical text.
    pub fn push_text(&mut self, text: &str) -> Result<(), BatchError> {
        if self.declared != CellType::Bytes {
            return self.push(Value::parse(self.declared, text));
        }
        let digits = text.strip_prefix("\\x").ok_or(BatchError::WrongType(CellType::Bytes))?;
        let mut bytes = vec![0; digits.len() / 2];
        hex::decode_to_slice(digits, &mut bytes).map_err(|_| BatchError::WrongType(CellType::Bytes))?;
        self.push_variable(&bytes)
    }

    pub fn push_null(&mut self) {
        match self.held_as {
            CellType::Text | CellType::Bytes => self.offsets.push(self.data.len() as i32),
            CellType::Boolean => self.data.extend_zeros(1),
            CellType::Int16 => self.data.extend_zeros(2),
            CellType::Int32 | CellType::Float32 | CellType::Date => self.data.extend_zeros(4),
            CellType::Decimal { .. } | CellType::Uuid => self.data.extend_zeros(16),
            _ => self.data.extend_zeros(8),
        }
        self.nulls.append_null();
    }

    #[inline(always)]
    fn push_fixed<T: ArrowNativeType + ToByteSlice>(&mut self, fitting: Option<T>) -> Result<(), BatchError> {
        let Some(value) = fitting else { return Err(BatchError::WrongType(self.declared)) };
        self.data.push(value);
        self.nulls.append_non_null();
        Ok(())
    }

    #[inline(always)]
    fn push_variable(&mut self, bytes: &[u8]) -> Result<(), BatchError> {
        if bytes.len() > MAX_VALUE_BYTES {
            return Err(BatchError::ValueTooLarge(bytes.len()));
        }
        self.data.extend_from_slice(bytes);
        self.offsets.push(self.data.len() as i32);
        self.nulls.append_non_null();
        Ok(())
    }

    #[cold]
    fn push_as_text(&mut self, value: Value<'_>) -> Result<(), BatchError> {
        if self.held_as == self.declared {
            if self.declared == CellType::Bytes || !matches!(value, Value::Text(_)) {
                return Err(BatchError::WrongType(self.declared));
            }
            let (strays, earlier) = (mem::take(&mut self.strays), self.finish()?);
            let reader = ColumnReader::new(&earlier, self.declared)?;
            (self.held_as, self.strays) = (CellType::Text, strays);
            (0..earlier.len()).try_for_each(|row| self.push(reader.get(row)))?;
        }
        self.push_variable(value.to_string().as_bytes())
    }

    pub(crate) fn finish(&mut self) -> Result<ArrayRef, BatchError> {
        let (mut strays, array) = (mem::take(&mut self.strays).into_iter().peekable(), self.finish_typed()?);
        if strays.peek().is_none() {
            return Ok(array);
        }
        let typed = ColumnReader::new(&array, self.declared)?;
        let cell = |row| strays.next_if(|(at, _)| *at == row).map_or_else(|| loose::encode(typed.get(row)), |it| it.1);
        Ok(Arc::new(LargeBinaryArray::from_iter_values((0..array.len()).map(cell))))
    }

    fn finish_typed(&mut self) -> Result<ArrayRef, BatchError> {
        let Self { held_as, data, offsets, mut nulls, .. } = mem::replace(self, Self::new(self.declared));
        let rows = nulls.len();
        let buffers = match held_as {
            CellType::Boolean => {
                let bits = BooleanBuffer::collect_bool(rows, |row| data[row] != 0);
                return Ok(Arc::new(BooleanArray::new(bits, nulls.finish())));
            }
            CellType::Text | CellType::Bytes => vec![Buffer::from_vec(offsets), data.into()],
            _ => vec![data.into()],
        };
        Ok(make_array(ArrayData::builder(held_as.arrow()).len(rows).buffers(buffers).nulls(nulls.finish()).build()?))
    }
}
