//! Values to and from the columns of a Parquet file.

use std::sync::Arc;

use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::column::writer::{ColumnWriter, ColumnWriterImpl};
use parquet::data_type::{ByteArray, DataType};
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::{Type, TypePtr};
use sqlflow_sdk::batch::{CellType, ColumnBuilder, Value};

pub fn schema(layout: &[(String, CellType)]) -> Result<TypePtr> {
    let field = |(name, cell_type): &(String, CellType)| {
        let (physical, logical) = match *cell_type {
            CellType::Boolean => (Physical::BOOLEAN, None),
            CellType::Int16 => (Physical::INT32, Some(LogicalType::integer(16, true))),
            CellType::Int32 => (Physical::INT32, None),
            CellType::Int64 => (Physical::INT64, None),
            CellType::UInt64 => (Physical::INT64, Some(LogicalType::integer(64, false))),
            CellType::Float32 => (Physical::FLOAT, None),
            CellType::Float64 => (Physical::DOUBLE, None),
            CellType::Decimal { precision, scale } => {
                let physical = if precision <= 18 { Physical::INT64 } else { Physical::FIXED_LEN_BYTE_ARRAY };
                (physical, Some(LogicalType::decimal(scale.into(), precision.into())))
            }
            CellType::Bytes => (Physical::BYTE_ARRAY, None),
            CellType::Date => (Physical::INT32, Some(LogicalType::Date)),
            CellType::Time => (Physical::INT64, Some(LogicalType::time(false, TimeUnit::MICROS))),
            CellType::Timestamp => (Physical::INT64, Some(LogicalType::timestamp(false, TimeUnit::MICROS))),
            CellType::TimestampUtc => (Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MICROS))),
            CellType::Uuid => (Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::Uuid)),
            CellType::Text => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        };
        let mut field = Type::primitive_type_builder(name, physical)
            .with_repetition(Repetition::OPTIONAL)
            .with_logical_type(logical);
        if let CellType::Decimal { precision, scale } = *cell_type {
            field = field.with_precision(precision.into()).with_scale(scale.into());
        }
        field.with_length(if physical == Physical::FIXED_LEN_BYTE_ARRAY { 16 } else { -1 }).build().map(Arc::new)
    };
    Type::group_type_builder("row").with_fields(layout.iter().map(field).collect::<Result<_>>()?).build().map(Arc::new)
}

pub fn write<'a>(writer: &mut ColumnWriter<'_>, values: impl Iterator<Item = Value<'a>>) -> Result<()> {
    match writer {
        ColumnWriter::BoolColumnWriter(writer) => {
            write_as(writer, values, |it| if let Value::Boolean(flag) = it { Some(flag) } else { None })
        }
        ColumnWriter::Int32ColumnWriter(writer) => write_as(writer, values, |value| integer(value)?.try_into().ok()),
        ColumnWriter::Int64ColumnWriter(writer) => write_as(writer, values, integer),
        ColumnWriter::FloatColumnWriter(writer) => {
            write_as(writer, values, |it| if let Value::Float32(n) = it { Some(n) } else { None })
        }
        ColumnWriter::DoubleColumnWriter(writer) => {
            write_as(writer, values, |it| if let Value::Float64(n) = it { Some(n) } else { None })
        }
        ColumnWriter::ByteArrayColumnWriter(writer) => write_as(writer, values, bytes),
        ColumnWriter::FixedLenByteArrayColumnWriter(writer) => {
            write_as(writer, values, |value| bytes(value).map(Into::into))
        }
        ColumnWriter::Int96ColumnWriter(_) => Err(other_type()),
    }
}

/// As a column of 64-bit integers holds it.
fn integer(value: Value<'_>) -> Option<i64> {
    match value {
        Value::Int(number) | Value::Time(number) | Value::Timestamp(number) | Value::TimestampUtc(number) => {
            Some(number)
        }
        Value::UInt(number) => Some(number.cast_signed()),
        Value::Date(days) => Some(days.into()),
        Value::Decimal { units, .. } => units.try_into().ok(),
        _ => None,
    }
}

fn bytes(value: Value<'_>) -> Option<ByteArray> {
    match value {
        Value::Text(text) => Some(text.into()),
        Value::Bytes(bytes) => Some(bytes.into()),
        Value::Uuid(bytes) => Some(bytes[..].into()),
        Value::Decimal { units, .. } => Some(units.to_be_bytes()[..].into()),
        _ => None,
    }
}

fn write_as<'a, T: DataType>(
    writer: &mut ColumnWriterImpl<'_, T>,
    values: impl Iterator<Item = Value<'a>>,
    convert: impl Fn(Value<'a>) -> Option<T::T>,
) -> Result<()> {
    let (mut present, mut levels) = (Vec::new(), Vec::new());
    for value in values {
        let is_present = !matches!(value, Value::Null);
        levels.push(i16::from(is_present));
        if is_present {
            present.push(convert(value).ok_or_else(other_type)?);
        }
    }
    writer.write_batch(&present, Some(&levels), None).map(drop)
}

pub fn read(reader: ColumnReader, rows: usize, cell_type: CellType, into: &mut ColumnBuilder) -> Result<()> {
    let number = |number: i64| {
        Some(match cell_type {
            CellType::UInt64 => Value::UInt(number.cast_unsigned()),
            CellType::Decimal { scale, .. } => Value::Decimal { units: number.into(), scale },
            CellType::Date => Value::Date(number as i32),
            CellType::Time => Value::Time(number),
            CellType::Timestamp => Value::Timestamp(number),
            CellType::TimestampUtc => Value::TimestampUtc(number),
            _ => Value::Int(number),
        })
    };
    match reader {
        ColumnReader::BoolColumnReader(reader) => read_as(reader, rows, into, |flag| Some(Value::Boolean(*flag))),
        ColumnReader::Int32ColumnReader(reader) => read_as(reader, rows, into, |it| number((*it).into())),
        ColumnReader::Int64ColumnReader(reader) => read_as(reader, rows, into, |it| number(*it)),
        ColumnReader::FloatColumnReader(reader) => read_as(reader, rows, into, |it| Some(Value::Float32(*it))),
        ColumnReader::DoubleColumnReader(reader) => read_as(reader, rows, into, |it| Some(Value::Float64(*it))),
        ColumnReader::ByteArrayColumnReader(reader) => {
            read_as(reader, rows, into, |it| from_bytes(cell_type, it.data()))
        }
        ColumnReader::FixedLenByteArrayColumnReader(reader) => {
            read_as(reader, rows, into, |it| from_bytes(cell_type, it.data()))
        }
        ColumnReader::Int96ColumnReader(_) => Err(other_type()),
    }
}

fn from_bytes(cell_type: CellType, bytes: &[u8]) -> Option<Value<'_>> {
    Some(match cell_type {
        CellType::Text => Value::Text(str::from_utf8(bytes).ok()?),
        CellType::Uuid => Value::Uuid(bytes.try_into().ok()?),
        CellType::Decimal { scale, .. } => Value::Decimal { units: i128::from_be_bytes(bytes.try_into().ok()?), scale },
        _ => Value::Bytes(bytes),
    })
}

fn read_as<T: DataType>(
    mut reader: ColumnReaderImpl<T>,
    rows: usize,
    into: &mut ColumnBuilder,
    convert: impl Fn(&T::T) -> Option<Value<'_>>,
) -> Result<()> {
    let (mut present, mut levels) = (Vec::new(), Vec::new());
    reader.read_records(rows, Some(&mut levels), None, &mut present)?;
    let mut present = present.iter();
    levels.into_iter().try_for_each(|level| {
        let value = if level == 0 { Some(Value::Null) } else { present.next().and_then(&convert) };
        value.and_then(|value| into.push(value).ok()).ok_or_else(other_type)
    })
}

fn other_type() -> ParquetError {
    ParquetError::General("a value is not of its column's type".into())
}
