//! What a server's catalog says of columns, for the source and the target alike.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use sqlflow_sdk::{Column, Domain, Oddity, Result};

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

    pub fn model(&self, money_digits: u8) -> Column {
        let form = self.form(money_digits);
        let (logical_type, domain) = (form.logical_type(), Some(domain(form, self.base_modifier)));
        Column {
            name: self.name.clone(),
            logical_type,
            native_type: self.type_name.clone(),
            nullable: !self.not_null,
            domain,
        }
    }
}

/// `modifier` is the server's, with -1 for none.
pub fn domain(form: Form, modifier: i32) -> Domain {
    let (size, seconds) = (u32::try_from(modifier - 4).ok(), u16::try_from(modifier).ok());
    match form {
        Form::Text => Domain { max_length: size, ..Domain::with(&[]) },
        Form::Float4 | Form::Float8 | Form::Numeric { .. } => Domain::with(&[Oddity::NotANumber]),
        Form::BigNumeric => {
            // The scale has eleven bits, and a sign.
            let digits = size.map(|size| ((size >> 16) as i32, (size << 21) as i32 >> 21));
            let (whole_digits, fraction_digits) =
                digits.map(|(all, scale)| ((all - scale).max(0) as u16, scale.max(0) as u16)).unzip();
            Domain { whole_digits, fraction_digits, ..Domain::with(&[Oddity::NotANumber]) }
        }
        Form::Date | Form::Timestamp | Form::Timestamptz => {
            Domain { fraction_digits: seconds, ..Domain::with(&[Oddity::InfiniteDate]) }
        }
        Form::Time => Domain { fraction_digits: seconds, ..Domain::with(&[Oddity::EndOfDay]) },
        _ => Domain::with(&[]),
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
