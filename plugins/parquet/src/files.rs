//! Parquet files in the host's folder.

use std::io::{self, BufWriter, Read, Write};
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::reader::{ChunkReader, FileReader, Length, SerializedFileReader};
use parquet::file::statistics::Statistics;
use parquet::file::writer::SerializedFileWriter;
use sqlflow_sdk::batch::{CellType, RowsBuilder, RowsReader};
use sqlflow_sdk::{Fault, Result, Table, native};

use crate::{columns, damaged, design, folder};

pub struct OpenFile {
    path: String,
    writer: SerializedFileWriter<BufWriter<Appender>>,
}

struct Appender {
    path: String,
    /// Why the last write failed. The library would bury that in an error of its own.
    fault: Option<Fault>,
}

impl Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.fault = bytes.chunks(4 << 20).try_for_each(|piece| folder::append(&self.path, piece, false)).err();
        if self.fault.is_none() { Ok(bytes.len()) } else { Err(io::ErrorKind::Other.into()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl OpenFile {
    pub fn create(path: String, table: &Table) -> Result<OpenFile> {
        let key: Vec<_> = table.key.iter().map(|at| &table.columns[usize::from(*at)].name).collect();
        let about = vec![KeyValue::new("sqlflow.key".into(), native::encode(&key))];
        let properties =
            WriterProperties::builder().set_compression(Compression::SNAPPY).set_key_value_metadata(Some(about));
        let sink = BufWriter::with_capacity(256 << 10, Appender { path: path.clone(), fault: None });
        let writer = columns::schema(&design::layout(table))
            .and_then(|schema| SerializedFileWriter::new(sink, schema, Arc::new(properties.build())));
        Ok(OpenFile { writer: writer.map_err(|error| damaged(&path, error))?, path })
    }

    pub fn bytes(&self) -> u64 {
        self.writer.bytes_written() as u64
    }

    pub fn write_group(&mut self, parts: &[RowsReader]) -> Result<()> {
        let mut write = || {
            let (mut group, mut place) = (self.writer.next_row_group()?, 0);
            while let Some(mut column) = group.next_column()? {
                parts.iter().try_for_each(|part| {
                    columns::write(column.untyped(), (0..part.rows()).map(|row| part.get(row, place)))
                })?;
                column.close()?;
                place += 1;
            }
            group.close().map(drop)
        };
        write().map_err(|error| self.explain(error))
    }

    /// Makes it durable, and returns its path and its size.
    pub fn close(mut self) -> Result<(String, u64)> {
        self.writer.finish().and_then(|_| Ok(self.writer.flush()?)).map_err(|error| self.explain(error))?;
        folder::append(&self.path, &[], true)?;
        Ok((self.path.clone(), self.bytes()))
    }

    fn explain(&self, error: ParquetError) -> Fault {
        self.writer.inner().get_ref().fault.clone().unwrap_or_else(|| damaged(&self.path, error))
    }
}

pub struct StoredFile {
    path: String,
    reader: SerializedFileReader<Span>,
}

/// The rest of a file from `offset`.
#[derive(Clone)]
struct Span {
    path: String,
    offset: u64,
    size: u64,
}

impl Read for Span {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let bytes = folder::read(&self.path, self.offset, into.len().try_into().unwrap_or(u32::MAX))
            .map_err(|fault| io::Error::other(fault.message))?;
        let bytes = bytes.ok_or(io::ErrorKind::NotFound)?;
        into[..bytes.len()].copy_from_slice(&bytes);
        self.offset += bytes.len() as u64;
        Ok(bytes.len())
    }
}

impl Length for Span {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Span {
    type T = io::BufReader<Span>;

    fn get_read(&self, offset: u64) -> parquet::errors::Result<Self::T> {
        Ok(io::BufReader::new(Span { offset, ..self.clone() }))
    }

    fn get_bytes(&self, offset: u64, length: usize) -> parquet::errors::Result<Bytes> {
        let mut bytes = vec![0; length];
        Span { offset, ..self.clone() }.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

impl StoredFile {
    pub fn open(path: String, size: u64, layout: &[(String, CellType)]) -> Result<StoredFile> {
        let reader = SerializedFileReader::new(Span { path: path.clone(), offset: 0, size })
            .map_err(|error| damaged(&path, error))?;
        let names = reader.metadata().file_metadata().schema_descr().columns().iter().map(|column| column.name());
        if !names.eq(layout.iter().map(|(name, _)| name)) {
            return Err(damaged(&path, "it has other columns"));
        }
        Ok(StoredFile { path, reader })
    }

    pub fn groups(&self) -> usize {
        self.reader.num_row_groups()
    }

    /// The least and the greatest of a column of signed integers.
    pub fn range(&self, group: usize, column: usize) -> Option<(i64, i64)> {
        match self.reader.metadata().row_group(group).column(column).statistics()? {
            Statistics::Int32(known) => Some(((*known.min_opt()?).into(), (*known.max_opt()?).into())),
            Statistics::Int64(known) => Some((*known.min_opt()?, *known.max_opt()?)),
            _ => None,
        }
    }

    /// Each column is given by its place and its type.
    pub fn read(&self, group: usize, wanted: &[(usize, CellType)]) -> Result<RowsReader> {
        let types: Vec<_> = wanted.iter().map(|(_, cell_type)| *cell_type).collect();
        let mut builder = RowsBuilder::new(types.iter().copied());
        let mut read = || {
            let group = self.reader.get_row_group(group)?;
            let rows = group.metadata().num_rows() as usize;
            let mut columns = builder.add_rows(rows).iter_mut().zip(wanted);
            columns.try_for_each(|(into, (place, cell_type))| {
                columns::read(group.get_column_reader(*place)?, rows, *cell_type, into)
            })
        };
        read().map_err(|error| damaged(&self.path, error))?;
        Ok(RowsReader::decode(builder.finish()?, &types)?)
    }
}
