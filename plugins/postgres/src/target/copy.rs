//! Writes rows with COPY: binary where every value has a binary form, and otherwise text.

use std::io::Write;

use sqlflow_sdk::batch::Value;
use sqlflow_sdk::{Result, TableId};

use super::existing::TargetTable;
use crate::wire::{BINARY_HEADER, Connection};

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Binary,
    Text,
}

/// Keeps one COPY going from batch to batch, so that the server writes one while the next is encoded.
#[derive(Default)]
pub struct Copier {
    open: Option<(TableId, Format, String)>,
    data: Vec<u8>,
}

impl Copier {
    pub fn write<'a>(
        &mut self,
        connection: &mut Connection,
        table: &TargetTable,
        rows: usize,
        cell: impl Fn(usize, usize) -> Value<'a>,
    ) -> Result<()> {
        let adapted = |row, column: usize| table.adapt(column, cell(row, column), |column| Some(cell(row, column)));
        let format = if self.encode_binary(table, rows, adapted)? { Format::Binary } else { Format::Text };
        if format == Format::Text {
            self.encode_text(table, rows, adapted)?;
        }
        if !self.open.as_ref().is_some_and(|(id, open, _)| (*id, *open) == (table.source.id, format)) {
            self.end(connection)?;
            self.start(connection, table, format)?;
        }
        connection.write_copy(&self.data)
    }

    pub fn end(&mut self, connection: &mut Connection) -> Result<()> {
        let Some((_, _, label)) = self.open.take() else { return Ok(()) };
        connection.end_copy().map_err(|fault| fault.at(format!("table {label}")))
    }

    fn start(&mut self, connection: &mut Connection, table: &TargetTable, format: Format) -> Result<()> {
        let columns = if table.columns.is_empty() { String::new() } else { format!("({})", table.column_list()) };
        let options = if format == Format::Binary { "(FORMAT binary)" } else { "" };
        connection.start_copy(&format!("COPY {} {columns} FROM STDIN {options}", table.name))?;
        self.open = Some((table.source.id, format, table.source.label()));
        if format == Format::Binary { connection.write_copy(BINARY_HEADER) } else { Ok(()) }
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
