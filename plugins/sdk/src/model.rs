//! Conveniences on the interface's records.

use std::net::IpAddr;

use crate::batch::{CellType, ColumnBuilder, RowsBuilder, RowsReader, Value};
use crate::{Digits, Endpoint, LogicalType, Table};

impl LogicalType {
    /// How batches hold values of this type.
    pub fn cell_type(self) -> CellType {
        match self {
            Self::Boolean => CellType::Boolean,
            Self::Int16 => CellType::Int16,
            Self::Int32 => CellType::Int32,
            Self::Int64 => CellType::Int64,
            Self::Uint64 => CellType::UInt64,
            Self::Float32 => CellType::Float32,
            Self::Float64 => CellType::Float64,
            Self::Decimal(Digits { precision, scale }) => CellType::Decimal { precision, scale },
            Self::Bytes => CellType::Bytes,
            Self::Date => CellType::Date,
            Self::Time => CellType::Time,
            Self::Timestamp => CellType::Timestamp,
            Self::TimestampUtc => CellType::TimestampUtc,
            Self::Uuid => CellType::Uuid,
            Self::Text | Self::BigDecimal | Self::Interval | Self::Json | Self::Other => CellType::Text,
        }
    }
}

impl Table {
    pub fn cell_types(&self) -> Vec<CellType> {
        self.columns.iter().map(|column| column.logical_type.cell_type()).collect()
    }

    /// The name for messages. It is not quoted, so it is not for SQL.
    pub fn label(&self) -> String {
        if self.schema.is_empty() { self.name.clone() } else { format!("{}.{}", self.schema, self.name) }
    }

    /// Names a row for messages by its key, or by all of its columns if the table has none.
    pub fn row_label<'a>(&self, cell: impl Fn(usize) -> Option<Value<'a>>) -> String {
        let cells = (0..self.columns.len()).filter(|index| self.identifies_by(*index)).filter_map(|index| {
            let text = cell(index)?.to_string();
            Some(format!("{} = {text:.80}", self.columns[index].name))
        });
        format!("table {}, row ({})", self.label(), cells.collect::<Vec<_>>().join(", "))
    }

    /// The same for a row that could not be read whole. `read` pushes one cell, or gives None if it cannot.
    #[cold]
    pub fn unread_row_label(&self, read: impl Fn(usize, &mut ColumnBuilder) -> Option<()>) -> String {
        let read_alone = |(index, cell_type): (usize, CellType)| {
            let mut builder = RowsBuilder::new([cell_type]);
            self.identifies_by(index).then(|| read(index, &mut builder.add_row()[0]))??;
            RowsReader::decode(builder.finish().ok()?, &[cell_type]).ok()
        };
        let cells: Vec<_> = self.cell_types().into_iter().enumerate().map(read_alone).collect();
        self.row_label(|index| cells[index].as_ref().map(|reader| reader.get(0, 0)))
    }

    fn identifies_by(&self, column: usize) -> bool {
        self.key.is_empty() || self.key.contains(&(column as u16))
    }
}

impl Endpoint {
    /// The last value given for a URL parameter.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.iter().rev().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// Any other host must get fully verified TLS unless the URL says otherwise.
    pub fn is_loopback(&self) -> bool {
        self.host.as_deref().is_some_and(|host| {
            host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
        })
    }
}
