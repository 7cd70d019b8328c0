//! Writes rows with COPY: binary where every value has a binary form, and otherwise text.

use std::io::Write;

use sqlflow_sdk::batch::{RowsReader, Value};
use sqlflow_sdk::{NetRow, Result, TableId};

use super::apply::Sink;
use super::table::TargetTable;
use super::transpose;
use crate::wire::{BINARY_HEADER, Connection};

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Binary,
    Text,
}

impl Format {
    fn statement(self, table: &TargetTable) -> String {
        let columns = if table.columns.is_empty() { String::new() } else { format!("({})", table.column_list()) };
        let options = if self == Format::Binary { "(FORMAT binary)" } else { "" };
        format!("COPY {} {columns} FROM STDIN {options}", table.name)
    }

    fn header(self) -> &'static [u8] {
        if self == Format::Binary { BINARY_HEADER } else { &[] }
    }
}

#[derive(Default)]
pub struct Copier {
    open: Option<(TableId, Format, String)>,
    data: Vec<u8>,
}

impl Copier {
    /// Keeps one COPY going from batch to batch, so that the server writes one while the next is encoded.
    pub fn load(&mut self, connection: &mut Connection, table: &TargetTable, rows: &RowsReader) -> Result<()> {
        let forms: Vec<_> = table.columns.iter().map(|column| column.form).collect();
        let is_as_read = forms
            .iter()
            .zip(&table.cell_types)
            .all(|(form, held)| !form.adapts() && form.logical_type().cell_type() == *held);
        let format = match is_as_read && rows.rows() > 0 && transpose::binary_rows(&forms, rows, &mut self.data) {
            true => Format::Binary,
            false => self.encode(table, rows.rows(), |row, column| rows.get(row, column))?,
        };
        self.send(connection, table, format)
    }

    pub fn insert(&mut self, sink: &mut Sink<'_>, table: &TargetTable, rows: &[NetRow<'_>]) -> Result<()> {
        let format = self.encode(table, rows.len(), |row, column| rows[row].get(column).unwrap_or(Value::Null))?;
        match sink {
            Sink::Later(pipeline) => {
                pipeline.copy(&format.statement(table), &[format.header(), &self.data], rows.len())
            }
            Sink::Now(connection) => self.send(connection, table, format).and_then(|()| self.end(connection)),
        }
    }

    pub fn end(&mut self, connection: &mut Connection) -> Result<()> {
        let Some((_, _, label)) = self.open.take() else { return Ok(()) };
        connection.end_copy().map_err(|fault| fault.at(format!("table {label}")))
    }

    fn send(&mut self, connection: &mut Connection, table: &TargetTable, format: Format) -> Result<()> {
        if !self.open.as_ref().is_some_and(|(id, open, _)| (*id, *open) == (table.source.id, format)) {
            self.end(connection)?;
            connection.start_copy(&format.statement(table))?;
            self.open = Some((table.source.id, format, table.source.label()));
            connection.write_copy(format.header())?;
        }
        connection.write_copy(&self.data)
    }

    fn encode<'a>(
        &mut self,
        table: &TargetTable,
        rows: usize,
        cell: impl Fn(usize, usize) -> Value<'a>,
    ) -> Result<Format> {
        let adapted = |row, column: usize| table.adapt(column, cell(row, column), |column| Some(cell(row, column)));
        let is_binary = match table.columns.iter().any(|column| column.form.adapts()) {
            true => self.encode_binary(table, rows, adapted)?,
            false => self.encode_binary(table, rows, |row, column| Ok(cell(row, column)))?,
        };
        if is_binary { Ok(Format::Binary) } else { self.encode_text(table, rows, adapted).map(|()| Format::Text) }
    }

    /// False if some value can only be sent as text.
    fn encode_binary<'a>(
        &mut self,
        table: &TargetTable,
        rows: usize,
        cell: impl Fn(usize, usize) -> Result<Value<'a>>,
    ) -> Result<bool> {
        self.data.clear();
        for row in 0..rows {
            self.data.extend_from_slice(&(table.columns.len() as u16).to_be_bytes());
            for (index, column) in table.columns.iter().enumerate() {
                if !column.form.write_binary(cell(row, index)?, &mut self.data) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn encode_text<'a>(
        &mut self,
        table: &TargetTable,
        rows: usize,
        cell: impl Fn(usize, usize) -> Result<Value<'a>>,
    ) -> Result<()> {
        self.data.clear();
        for row in 0..rows {
            for index in 0..table.columns.len() {
                self.data.extend((index > 0).then_some(b'\t'));
                write_text(cell(row, index)?, &mut self.data);
            }
            self.data.push(b'\n');
        }
        Ok(())
    }
}

fn write_text(value: Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.extend_from_slice(b"\\N"),
        Value::Text(text) => {
            out.reserve(text.len());
            for byte in text.bytes() {
                match byte {
                    b'\\' => out.extend_from_slice(b"\\\\"),
                    b'\t' => out.extend_from_slice(b"\\t"),
                    b'\n' => out.extend_from_slice(b"\\n"),
                    b'\r' => out.extend_from_slice(b"\\r"),
                    _ => out.push(byte),
                }
            }
        }
        // Of the rest, only the text of bytes holds a character to escape: its leading backslash.
        _ => {
            if let Value::Bytes(bytes) = value {
                out.reserve(2 * bytes.len() + 4096);
                out.push(b'\\');
            }
            write!(out, "{value}").expect("a Vec takes every write");
        }
    }
}
