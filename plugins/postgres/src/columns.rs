//! What a server's catalog says of columns, for the source and the target alike.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use sqlflow_sdk::Result;

use crate::form::Form;
use crate::sql::oid_array;
use crate::wire::Connection;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Generated {
    Stored,
    Virtual,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Identity {
    Always,
    ByDefault,
}

#[derive(Deserialize)]
pub struct CatalogColumn {
    table_oid: u32,
    pub number: i16,
    pub name: String,
    pub not_null: bool,
    pub not_null_name: Option<String>,
    pub type_name: String,
    pub base_oid: u32,
    base_modifier: i32,
    is_enum: bool,
    /// Without a length or a precision.
    pub base_name: String,
    /// Where the type's `=` lives, quoted.
    pub equality_schema: String,
    pub collation: Option<String>,
    pub generated: Option<Generated>,
    pub identity: Option<Identity>,
    pub default_oid: Option<u32>,
    /// The default, or the expression of a generated column.
    pub default_sql: Option<String>,
}

impl CatalogColumn {
    pub fn form(&self, money_digits: u8) -> Form {
        Form::of(self.base_oid, self.base_modifier, self.is_enum, money_digits)
    }
}

/// Each table's columns in order, by the table's OID.
pub fn read(
    connection: &mut Connection,
    tables: impl IntoIterator<Item = u32>,
) -> Result<HashMap<u32, Vec<CatalogColumn>>> {
    let mut by_table: HashMap<u32, Vec<_>> = HashMap::new();
    for column in connection.query::<CatalogColumn>(include_str!("columns.sql"), &[&oid_array(tables)])? {
        by_table.entry(column.table_oid).or_default().push(column);
    }
    Ok(by_table)
}
