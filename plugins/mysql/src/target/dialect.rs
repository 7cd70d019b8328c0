//! A source's definitions in this server's words. MySQL and MariaDB differ in collations, and in a few types.

use std::collections::BTreeMap;

use sqlflow_sdk::{Result, Table};

use crate::columns::CatalogColumn;
use crate::form::Form;
use crate::native::{self, NativeCatalog, NativeTable};
use crate::sql::{identifier, joined};
use crate::tokens::{Kind, after, following, parenthesised, replaced, skip, tokens};
use crate::wire::{Connection, error_number};

const UNKNOWN_COLLATION: u16 = 1273;

pub struct Dialect {
    is_mariadb_to_mysql: bool,
    /// For each of the source's collations, the one to use here.
    collations: BTreeMap<String, String>,
}

impl Dialect {
    pub fn new(connection: &Connection, source: &NativeCatalog) -> Self {
        Self { is_mariadb_to_mysql: source.is_mariadb && !connection.server.is_mariadb, collations: BTreeMap::new() }
    }

    pub fn create_table(&mut self, connection: &mut Connection, table: &Table) -> Result<String> {
        let native: NativeTable = native::decode(&table.native)?;
        let (name, body) = (identifier(&table.name), joined(self.body(connection, &native), ",\n    "));
        self.with_own_collations(connection, &format!("CREATE TABLE {name} (\n    {body}\n  ) {}", native.options))
    }

    /// The items inside the parentheses of a `CREATE TABLE`, the columns first.
    pub fn body(&self, connection: &Connection, NativeTable { columns, body, .. }: &NativeTable) -> Vec<String> {
        let mut body = body.clone();
        for (place, item) in body.iter_mut().enumerate().filter(|_| self.is_mariadb_to_mysql) {
            *item = columns.get(place).map_or_else(|| unnamed_check(item), |column| column_for_mysql(item, column));
        }
        // MariaDB skips what is marked as being for a recent MySQL.
        for item in body.iter_mut().filter(|_| connection.server.is_mariadb) {
            let hidden = tokens(item)
                .into_iter()
                .filter(|word| word.is("INVISIBLE") && item[..word.span.start].ends_with("/*!80023 "));
            *item = replaced(
                item,
                hidden.map(|word| (word.span.start - 6..word.span.start, " ".to_owned())).collect::<Vec<_>>(),
            );
        }
        body
    }

    pub fn with_own_collations(&mut self, connection: &mut Connection, sql: &str) -> Result<String> {
        let (words, mut edits) = (tokens(sql), Vec::new());
        for place in (0..words.len()).filter(|place| words[*place].is("COLLATE")) {
            if let Some(name) = skip(&words[place + 1..], &["="]).first().filter(|name| name.kind == Kind::Word) {
                edits.push((name.span.clone(), self.collation(connection, &name.text)?));
            }
        }
        Ok(replaced(sql, edits))
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        let changed = self.collations.iter().filter(|(source, target)| source != target);
        changed.map(|(source, target)| format!("The target has no collation {source}, and uses {target}."))
    }

    /// The same, or else the nearest that the server has.
    fn collation(&mut self, connection: &mut Connection, name: &str) -> Result<String> {
        if let Some(known) = self.collations.get(name) {
            return Ok(known.clone());
        }
        let charset = name.split('_').next().unwrap_or_default();
        let endings: &[&str] = match (
            name.contains("_0900") || name.contains("_nopad"),
            name.ends_with("_ci") && !name.contains("_as_"),
        ) {
            (true, true) => &["uca1400_nopad_ai_ci", "0900_ai_ci", "unicode_520_nopad_ci", "bin"],
            (false, true) => &["unicode_520_ci", "unicode_ci", "bin"],
            (true, false) => &["nopad_bin", "0900_bin", "bin"],
            (false, false) => &["bin"],
        };
        for candidate in [name.to_owned()].into_iter().chain(endings.iter().map(|end| format!("{charset}_{end}"))) {
            match connection.run(&format!(
                "DO convert('' USING {}) COLLATE {}",
                identifier(charset),
                identifier(&candidate)
            )) {
                Err(fault) if error_number(&fault) == Some(UNKNOWN_COLLATION) => {}
                outcome => return outcome.map(|_| self.collations.entry(name.to_owned()).or_insert(candidate).clone()),
            }
        }
        Ok(name.to_owned())
    }
}

/// MariaDB has no indexes on expressions.
pub fn can_have_index(connection: &Connection, index: &str) -> bool {
    let words = tokens(index);
    let parts = parenthesised(&words).map_or(&[][..], |(parts, _)| parts);
    !connection.server.is_mariadb || (after(parts, "(").is_none() && following(parts, ", (").is_none())
}

fn column_for_mysql(definition: &str, column: &CatalogColumn) -> String {
    let words = tokens(definition);
    let text_type = match column.form {
        Some(Form::Uuid) => Some("char(36) CHARACTER SET ascii"),
        Some(Form::Inet4 | Form::Inet6) => Some("varchar(45) CHARACTER SET ascii"),
        _ => None,
    };
    // MySQL wants parentheses around a call, and around any default of a long type.
    let expression = following(&words, "DEFAULT").and_then(|default| match default {
        [call, open, ..] if open.is("(") && call.kind == Kind::Word && !call.is("current_timestamp") => {
            Some(call.span.start..default[default.len() - parenthesised(default)?.1.len() - 1].span.end)
        }
        [text, ..] if text.kind == Kind::Text && column.is_text_or_blob() => Some(text.span.clone()),
        _ => None,
    });
    let retyped = text_type.map(|text_type| (words[1].span.clone(), text_type.to_owned()));
    replaced(
        definition,
        retyped.into_iter().chain(expression.map(|span| (span.clone(), format!("({})", &definition[span])))),
    )
}

/// MariaDB gives the checks of all tables the same names, which MySQL would refuse.
fn unnamed_check(item: &str) -> String {
    match &tokens(item)[..] {
        [constraint, name, check, ..] if constraint.is("CONSTRAINT") && name.text.starts_with("CONSTRAINT_") => {
            item[check.span.start..].to_owned()
        }
        _ => item.to_owned(),
    }
}
