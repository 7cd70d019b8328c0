//! Columns as the information schema has them, on either side.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use sqlflow_sdk::Result;

use crate::form::Form;
use crate::sql::literal;
use crate::wire::Connection;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CatalogColumn {
    pub name: String,
    pub column_type: String,
    /// These two are empty for what is not text.
    pub charset: String,
    pub collation: String,
    /// None for a type that is not supported.
    pub form: Option<Form>,
    pub is_nullable: bool,
    pub is_generated: bool,
    pub is_auto_increment: bool,
    /// `ON UPDATE CURRENT_TIMESTAMP`.
    pub updates_itself: bool,
}

impl CatalogColumn {
    /// The type without its length and attributes.
    pub fn type_name(&self) -> &str {
        self.column_type.split(['(', ' ']).next().unwrap_or_default()
    }

    /// Column names ignore case.
    pub fn is_named(&self, name: &str) -> bool {
        self.name == name || self.name.to_lowercase() == name.to_lowercase()
    }
}

/// By table, in order: of one table, or else of the whole database.
pub fn read(connection: &mut Connection, table: Option<&str>) -> Result<HashMap<String, Vec<CatalogColumn>>> {
    let only = table.map(|name| format!("AND table_name = {}", literal(name))).unwrap_or_default();
    let sql = format!(
        "SELECT table_name, column_name, column_type, character_set_name, collation_name, is_nullable, lower(extra),
                length(generation_expression) > 0
         FROM information_schema.columns WHERE table_schema = database() {only} ORDER BY ordinal_position"
    );
    let mut tables = HashMap::<_, Vec<_>>::new();
    for [found, name, column_type, charset, collation, nullable, extra, generated] in connection.table(&sql)? {
        tables.entry(table.map_or(found, str::to_owned)).or_default().push(CatalogColumn {
            form: Form::of(&column_type, &charset),
            is_nullable: nullable == "YES",
            is_generated: generated == "1",
            is_auto_increment: extra.contains("auto_increment"),
            updates_itself: extra.contains("on update"),
            name,
            column_type,
            charset,
            collation,
        });
    }
    Ok(tables)
}
