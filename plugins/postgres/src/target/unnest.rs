//! Sends a set of rows as array parameters, which a statement reads as the relation `s`. Unlike a staging table,
//! this needs no right and writes nothing to the catalog.

use std::io::Write;

use sqlflow_sdk::batch::Value;
use sqlflow_sdk::{NetRow, Result};

use super::table::TargetTable;
use crate::form::{Form, TEXT_OID, with_length};
use crate::sql::list;
use crate::wire::{Connection, Parameter};

const BOOL_OID: u32 = 16;

pub struct Unnest {
    rows: usize,
    /// Each with the name of its element type.
    arrays: Vec<(String, Vec<u8>)>,
}

impl Unnest {
    pub fn new(rows: usize) -> Self {
        Self { rows, arrays: Vec::new() }
    }

    /// Adds one column of the rows, NULL where absent. Returns the expression for it, which still needs a cast.
    pub fn column<'a>(&mut self, table: &TargetTable, index: usize, rows: &[&NetRow<'a>]) -> Result<String> {
        let column = &table.columns[index];
        let values =
            rows.iter().map(|row| table.adapt(index, row.get(index).unwrap_or(Value::Null), |cell| row.get(cell)));
        let values = values.collect::<Result<Vec<_>>>()?;
        let mut array = self.header(column.catalog.base_oid);
        // The binary forms of enums and of padded text belong to types whose arrays we would have to look up.
        if column.form != Form::Text
            && column.form.has_binary()
            && values.iter().all(|value| column.form.write_binary(*value, &mut array))
        {
            return Ok(self.add(&column.catalog.base_name, array));
        }
        array = self.header(TEXT_OID);
        for value in values {
            if !Form::Text.write_binary(value, &mut array) {
                with_length(&mut array, |out| write!(out, "{value}").expect("a Vec takes every write"));
            }
        }
        Ok(self.add("text", array))
    }

    pub fn flags(&mut self, flags: impl Iterator<Item = bool>) -> String {
        let mut array = self.header(BOOL_OID);
        flags.for_each(|flag| _ = Form::Bool.write_binary(Value::Boolean(flag), &mut array));
        self.add("bool", array)
    }

    /// The FROM item. Its column `place` numbers the rows from 1.
    pub fn relation(&self) -> String {
        if self.arrays.is_empty() {
            return format!("generate_series(1, {}) s (place)", self.rows);
        }
        let arrays = self.arrays.iter().enumerate().map(|(index, (element, _))| format!("${}::{element}[]", index + 1));
        let names = (0..self.arrays.len()).map(|index| format!("c{index}"));
        format!("unnest({}) WITH ORDINALITY s ({}, place)", list(arrays), list(names))
    }

    /// The same without `place`, and with its size hidden from the planner. That then looks each row up by its key, and
    /// never scans a whole table for each batch of a large transaction. The rows are not stored on the way, either.
    pub fn for_lookups(&self) -> String {
        let column = |(index, (element, _)): (usize, &(String, _))| {
            format!("unnest((SELECT ${}::{element}[])) AS c{index}", index + 1)
        };
        format!("(SELECT {}) s", list(self.arrays.iter().enumerate().map(column)))
    }

    pub fn execute(&self, connection: &mut Connection, sql: &str) -> Result<usize> {
        connection.execute(sql, &self.parameters()).map(|affected| affected as usize)
    }

    /// Runs a query for one `place`, and gives it as an index.
    pub fn find(&self, connection: &mut Connection, sql: &str) -> Result<Option<usize>> {
        Ok(connection.cells(sql, &self.parameters())?.concat().parse::<usize>().ok().map(|place| place - 1))
    }

    pub fn parameters(&self) -> Vec<Parameter<'_>> {
        self.arrays.iter().map(|(_, array)| Parameter::Binary(array)).collect()
    }

    /// One dimension, may hold NULLs, the element type, the length, and the lower bound.
    fn header(&self, element_oid: u32) -> Vec<u8> {
        [1, 1, element_oid, self.rows as u32, 1].map(u32::to_be_bytes).concat()
    }

    fn add(&mut self, element: &str, array: Vec<u8>) -> String {
        self.arrays.push((element.into(), array));
        format!("s.c{}", self.arrays.len() - 1)
    }
}
