//! The target's own tables, matched by name with the source's.

use std::collections::HashMap;

use serde::Deserialize;
use sqlflow_sdk::{Fault, Result, Table, TableId};

use super::guard;
use crate::columns::{self, CatalogColumn};
use crate::native::NativeTable;
use crate::sql::text_array;
use crate::wire::Connection;

#[derive(Deserialize)]
pub struct Existing {
    place: usize,
    pub oid: u32,
    kind: char,
    logged: bool,
    pub attached: bool,
    usage_grant: Option<String>,
    ownership_grant: Option<String>,
    row_security_grant: Option<String>,
    #[serde(skip)]
    pub shape: String,
    #[serde(skip)]
    pub columns: Vec<CatalogColumn>,
}

pub fn read(connection: &mut Connection, tables: &[Table]) -> Result<HashMap<TableId, Existing>> {
    let schemas = text_array(tables.iter().map(|table| &table.schema));
    let names = text_array(tables.iter().map(|table| &table.name));
    let found: Vec<Existing> = connection.query(include_str!("existing.sql"), &[&schemas, &names])?;
    // Before the columns, so that a change in between shows as one.
    let shapes = guard::shapes(connection, found.iter().map(|table| table.oid))?;
    let mut columns = columns::read(connection, found.iter().map(|table| table.oid))?;
    let complete = |(table, shape): (Existing, String)| {
        (tables[table.place].id, Existing { shape, columns: columns.remove(&table.oid).unwrap_or_default(), ..table })
    };
    Ok(found.into_iter().zip(shapes).map(complete).collect())
}

impl Existing {
    pub fn is_usable(&self) -> bool {
        matches!(self.kind, 'r' | 'p')
            && self.usage_grant.is_none()
            && self.ownership_grant.is_none()
            && self.row_security_grant.is_none()
    }

    /// Why the source's rows could not be written here exactly.
    pub fn problems(&self, table: &Table, native: &NativeTable) -> Vec<String> {
        let grants = [
            ("The role may not use a table's schema", &self.usage_grant),
            ("The role must own the tables that it fills, or be a member of their owner", &self.ownership_grant),
            ("Row-level security would keep rows from the role", &self.row_security_grant),
        ];
        let grants = grants.into_iter().filter_map(|(why, grant)| Some(format!("{why}. Run:\n{}", grant.as_ref()?)));
        let differences = self.differences(table, native).into_iter().map(|difference| {
            format!("On the target, {} {difference}. Make it as on the source, or drop it.", table.label())
        });
        grants.chain(differences).collect()
    }

    fn differences(&self, table: &Table, native: &NativeTable) -> Vec<String> {
        match (self.kind, table.partitioned) {
            ('r', false) if !self.logged => return vec!["is unlogged, so a crash would empty it".into()],
            ('r', false) | ('p', true) => {}
            ('r' | 'p', _) => return vec!["is partitioned differently".into()],
            _ => return vec!["is not a table".into()],
        }
        let wanted = native.columns.iter().filter_map(|wanted| {
            let name = &wanted.name;
            match self.columns.iter().find(|column| column.name == *name) {
                None => Some(format!("has no column {name}")),
                Some(column) if column.type_name != wanted.type_name => {
                    Some(format!("has column {name} as {} instead of {}", column.type_name, wanted.type_name))
                }
                Some(column) if column.generated.is_some() != wanted.generated.is_some() => {
                    Some(format!("differs in whether column {name} is generated"))
                }
                Some(_) => None,
            }
        });
        let unfilled = self.columns.iter().filter(|column| {
            let has_value = !column.not_null || column.default_sql.is_some() || column.identity.is_some();
            !has_value && native.columns.iter().all(|wanted| wanted.name != column.name)
        });
        wanted.chain(unfilled.map(|column| format!("has an extra column {} that needs a value", column.name))).collect()
    }
}

pub fn gone(table: &Table) -> Fault {
    Fault { message: format!("table {} is no longer on the target", table.label()), ..Fault::diverged() }
}
