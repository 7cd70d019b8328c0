//! Quoting. Every name and text that goes into SQL passes through here or travels as a parameter.

use std::fmt::Display;

pub use postgres_protocol::escape::escape_identifier as identifier;
use sqlflow_sdk::Table;

pub fn literal(text: &str) -> String {
    postgres_protocol::escape::escape_literal(text).trim_start().to_owned()
}

pub fn qualified(schema: &str, name: &str) -> String {
    format!("{}.{}", identifier(schema), identifier(name))
}

pub fn table_name(table: &Table) -> String {
    qualified(&table.schema, &table.name)
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// The text of an `oid[]` parameter.
pub fn oid_array(oids: impl IntoIterator<Item = u32>) -> String {
    format!("{{{}}}", list(oids))
}

/// The text of a `text[]` parameter.
pub fn text_array<'a>(texts: impl IntoIterator<Item = &'a String>) -> String {
    let quote = |text: &String| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    format!("{{{}}}", list(texts.into_iter().map(quote)))
}
