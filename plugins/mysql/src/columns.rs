//! Columns as the information schema has them, on either side.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use sqlflow_sdk::{Column, Domain, Ignored, Result};

use crate::form::Form;
use crate::sql::{identifier, is_same_name, literal};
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

fn ignored_by(collation: &str) -> Option<Ignored> {
    let (character_set, rules) = collation.split_once('_')?;
    // A language's own collation keeps some accented letters apart.
    let knows_no_language = ["general_", "unicode_", "0900_ai_", "uca1400_ai_", "uca1400_nopad_ai_"];
    let ignored = Ignored {
        letter_case: rules.ends_with("_ci"),
        accents: character_set.starts_with("utf8") && knows_no_language.iter().any(|start| rules.starts_with(start)),
        trailing_spaces: !rules.contains("0900") && !rules.contains("nopad"),
        spellings: None,
    };
    (ignored.letter_case || ignored.accents || ignored.trailing_spaces).then_some(ignored)
}

impl CatalogColumn {
    /// The type without its length and attributes.
    pub fn type_name(&self) -> &str {
        self.column_type.split(['(', ' ']).next().unwrap_or_default()
    }

    pub fn is_text_or_blob(&self) -> bool {
        self.type_name().ends_with("text") || self.type_name().ends_with("blob")
    }

    /// Discovery reports a type that is not supported as a problem, so its values are never read.
    pub fn form_or_bytes(&self) -> &Form {
        self.form.as_ref().unwrap_or(&Form::Bytes)
    }

    pub fn model(&self) -> Column {
        let form = self.form_or_bytes();
        let length = self.column_type.split(['(', ')']).nth(1).and_then(|length| length.parse().ok());
        // Text that travels as bytes may have several for each character.
        let is_sized = match self.type_name() {
            "char" | "varchar" => *form != Form::Bytes,
            name => name.ends_with("binary"),
        };
        let domain = Domain {
            max_length: length.filter(|_| is_sized).or(form.domain().max_length),
            collation: Some(self.collation.clone()).filter(|collation| !collation.is_empty()),
            ignores: ignored_by(&self.collation).filter(|_| matches!(form, Form::Utf8 | Form::Latin1)),
            is_counted: self.is_auto_increment,
            ..form.domain()
        };
        let (name, native_type) = (self.name.clone(), self.column_type.clone());
        Column {
            name,
            logical_type: form.logical_type(),
            native_type,
            nullable: self.is_nullable,
            domain: Some(domain),
        }
    }

    /// With its character set and collation.
    pub fn full_type(&self) -> String {
        match &*self.collation {
            "" => self.column_type.clone(),
            collation => format!("{} CHARACTER SET {} COLLATE {collation}", self.column_type, self.charset),
        }
    }

    /// With no default.
    pub fn definition(&self) -> String {
        let null = if self.is_nullable { "NULL" } else { "NOT NULL" };
        let counter = if self.is_auto_increment { " AUTO_INCREMENT" } else { "" };
        format!("{} {} {null}{counter}", identifier(&self.name), self.full_type())
    }

    pub fn is_named(&self, name: &str) -> bool {
        is_same_name(&self.name, name)
    }
}

/// In order. None are given for a table that is not there.
pub fn of_table(connection: &mut Connection, table: &str) -> Result<Vec<CatalogColumn>> {
    Ok(read(connection, &format!("AND table_name = {}", literal(table)))?.into_values().flatten().collect())
}

pub fn of_database(connection: &mut Connection) -> Result<HashMap<String, Vec<CatalogColumn>>> {
    read(connection, "")
}

fn read(connection: &mut Connection, only: &str) -> Result<HashMap<String, Vec<CatalogColumn>>> {
    let sql = format!(
        "SELECT table_name, column_name, column_type, character_set_name, collation_name, is_nullable, lower(extra),
                length(generation_expression) > 0
         FROM information_schema.columns WHERE table_schema = database() {only} ORDER BY ordinal_position"
    );
    let mut tables = HashMap::<_, Vec<_>>::new();
    for [table, name, column_type, charset, collation, nullable, extra, generated] in connection.table(&sql)? {
        tables.entry(table).or_default().push(CatalogColumn {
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
