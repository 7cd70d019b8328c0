//! The true labels of an `ENUM` or a `SET`. The server's catalog shows `?` for each letter that needs four bytes, as
//! emoji do, and its log holds only the labels' numbers.

use sqlflow_sdk::Result;

use crate::columns::CatalogColumn;
use crate::form::Form;
use crate::sql::{identifier, list, literal};
use crate::tokens::{Kind, replaced, tokens};
use crate::wire::Connection;

pub fn may_be_garbled(column: &CatalogColumn) -> bool {
    let is_wide = ["utf8mb4", "utf16", "utf16le", "utf32", "gb18030", "binary"].contains(&&*column.charset);
    is_wide && matches!(column.form, Some(Form::Enum(_) | Form::Set(_))) && column.column_type.contains('?')
}

pub fn mend_garbled(connection: &mut Connection, table: &str, columns: &mut [CatalogColumn]) -> Result<()> {
    columns.iter_mut().filter(|column| may_be_garbled(column)).try_for_each(|column| mend(connection, table, column))
}

/// Has the server spell each label, in a temporary table with that column.
pub fn mend(connection: &mut Connection, table: &str, column: &mut CatalogColumn) -> Result<()> {
    let is_set = matches!(column.form, Some(Form::Set(_)));
    let Some(Form::Enum(labels) | Form::Set(labels)) = &mut column.form else { return Ok(()) };
    let numbers = (0..labels.len()).map(|place| format!("({})", if is_set { 1 << place } else { place as u64 + 1 }));
    let (name, table) = (identifier(&column.name), identifier(table));
    connection.run(&format!("CREATE TEMPORARY TABLE _sqlflow_labels SELECT {name} FROM {table} LIMIT 0"))?;
    connection.run(&format!("INSERT INTO _sqlflow_labels ({name}) VALUES {}", list(numbers)))?;
    let spelt = format!("SELECT convert({name} USING utf8mb4) FROM _sqlflow_labels ORDER BY cast({name} AS unsigned)");
    *labels = connection.column(&spelt)?;
    column.column_type =
        format!("{}({})", if is_set { "set" } else { "enum" }, list(labels.iter().map(|it| literal(it))));
    connection.run("DROP TEMPORARY TABLE _sqlflow_labels").map(drop)
}

/// The column's definition with the true labels, also in its default.
pub fn in_definition(definition: &str, column: &CatalogColumn) -> String {
    let Some(Form::Enum(labels) | Form::Set(labels)) = &column.form else { return definition.to_owned() };
    let words = tokens(definition);
    let texts: Vec<_> = words.iter().filter(|word| word.kind == Kind::Text).collect();
    let edits = texts.iter().enumerate().filter_map(|(place, text)| {
        let garbled_alike = || labels.get(texts.iter().position(|label| label.text == text.text)?);
        Some((text.span.clone(), literal(labels.get(place).or_else(garbled_alike)?)))
    });
    replaced(definition, edits)
}
