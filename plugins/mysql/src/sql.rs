//! Names and text as SQL.

use std::fmt::Display;

pub fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Every session's `sql_mode` is pinned, so a backslash always escapes.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', "''").replace('\0', r"\0"))
}

/// The names of columns, indexes and constraints ignore case.
pub fn is_same_name(one: &str, other: &str) -> bool {
    one == other || one.to_lowercase() == other.to_lowercase()
}

pub fn list(items: impl IntoIterator<Item: Display>) -> String {
    joined(items, ", ")
}

pub fn joined(items: impl IntoIterator<Item: Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}
