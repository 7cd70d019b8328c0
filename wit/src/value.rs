//! The types of cells, and their values.

use arrow_schema::{DataType, TimeUnit};

/// How a column's values are held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CellType {
    Boolean,
    Int16,
    Int32,
    Int64,
    UInt64,
    Float32,
    Float64,
    Decimal { precision: u8, scale: u8 },
    Bytes,
    Date,
    Time,
    Timestamp,
    TimestampUtc,
    Uuid,
    Text,
}

impl CellType {
    /// Whether the value is NULL or of this very type.
    #[inline]
    pub fn holds(self, value: Value<'_>) -> bool {
        matches!(
            (self, value),
            (_, Value::Null)
                | (Self::Boolean, Value::Boolean(_))
                | (Self::Int16 | Self::Int32 | Self::Int64, Value::Int(_))
                | (Self::UInt64, Value::UInt(_))
                | (Self::Float32, Value::Float32(_))
                | (Self::Float64, Value::Float64(_))
                | (Self::Decimal { .. }, Value::Decimal { .. })
                | (Self::Bytes, Value::Bytes(_))
                | (Self::Date, Value::Date(_))
                | (Self::Time, Value::Time(_))
                | (Self::Timestamp, Value::Timestamp(_))
                | (Self::TimestampUtc, Value::TimestampUtc(_))
                | (Self::Uuid, Value::Uuid(_))
                | (Self::Text, Value::Text(_))
        )
    }

    pub(crate) fn arrow(self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Int16 => DataType::Int16,
            Self::Int32 => DataType::Int32,
            Self::Int64 => DataType::Int64,
            Self::UInt64 => DataType::UInt64,
            Self::Float32 => DataType::Float32,
            Self::Float64 => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(precision, scale.cast_signed()),
            Self::Bytes => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::TimestampUtc => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Uuid => DataType::FixedSizeBinary(16),
            Self::Text => DataType::Utf8,
        }
    }
}

/// One cell. `Display` gives its canonical text, which is ISO 8601 with a space and a `BC` suffix for times,
/// and `\x` with hex digits for bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Boolean(bool),
    Int(i64),
    UInt(u64),
    Float32(f32),
    Float64(f64),
    /// `units` × 10^-`scale`.
    Decimal {
        units: i128,
        scale: u8,
    },
    Bytes(&'a [u8]),
    /// Days since 1970.
    Date(i32),
    /// Microseconds since midnight, less than a day.
    Time(i64),
    /// Microseconds since 1970, in no zone.
    Timestamp(i64),
    /// Microseconds since 1970 UTC.
    TimestampUtc(i64),
    Uuid([u8; 16]),
    /// Text; or, in a column of another type, the source's spelling of a value that the type cannot hold.
    Text(&'a str),
}

impl Value<'_> {
    /// Appends bytes that are equal exactly when the values are identical, so that `-0` is not `0` and NaN is NaN.
    pub fn write_identity(&self, out: &mut Vec<u8>) {
        let mut put = |tag: u8, bytes: &[u8]| {
            out.push(tag);
            out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
            out.extend_from_slice(bytes);
        };
        // Only the values that one column can mix need tags of their own. The rest are of the column's type, and share 2.
        match *self {
            Self::Null => put(0, &[]),
            Self::Text(text) => put(1, text.as_bytes()),
            Self::Boolean(flag) => put(2, &[flag.into()]),
            Self::Int(n) => put(5, &n.to_le_bytes()),
            Self::Time(n) | Self::Timestamp(n) | Self::TimestampUtc(n) => put(2, &n.to_le_bytes()),
            Self::UInt(n) => put(2, &n.to_le_bytes()),
            Self::Float32(n) => put(2, &n.to_le_bytes()),
            Self::Float64(n) => put(3, &n.to_le_bytes()),
            Self::Decimal { units, .. } => put(2, &units.to_le_bytes()),
            Self::Bytes(bytes) => put(4, bytes),
            Self::Date(days) => put(2, &days.to_le_bytes()),
            Self::Uuid(bytes) => put(2, &bytes),
        }
    }
}
