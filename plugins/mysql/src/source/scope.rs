//! The tables that the stream watches.

use std::borrow::Cow;

use foldhash::HashMap;
use sqlflow_sdk::{Catalog, Fault, Result, Table, TableId, TablePatterns};

use crate::form::Form;
use crate::native::{self, CascadingKey, NativeCatalog, NativeTable, STORE};
use crate::wire::Connection;

pub struct Scope {
    database: String,
    /// As under `lower_case_table_names`.
    ignores_case: bool,
    patterns: TablePatterns,
    by_name: HashMap<String, TableId>,
    pub tables: HashMap<TableId, Watched>,
    pub cascades: Vec<CascadingKey>,
}

pub struct Watched {
    pub id: TableId,
    pub name: String,
    pub native: NativeTable,
    /// None for a parent that is watched only for its cascades.
    pub table: Option<Table>,
    /// For each column that rows carry, its place in the log and its form.
    pub carried: Vec<(usize, Form)>,
}

impl Scope {
    pub fn new(connection: &mut Connection, catalog: Catalog, patterns: TablePatterns) -> Result<Self> {
        let [database, lower_case] = connection.row("SELECT database(), @@lower_case_table_names")?;
        let NativeCatalog { cascades, outside_parents, .. } = native::decode(&catalog.native)?;
        let (by_name, tables) = Default::default();
        let mut scope = Self { database, ignores_case: lower_case != "0", patterns, by_name, tables, cascades };
        outside_parents.into_iter().for_each(|(id, name, native)| scope.watch(id, name, native, None));
        for table in catalog.tables {
            scope.watch(table.id, table.name.clone(), native::decode(&table.native)?, Some(table));
        }
        Ok(scope)
    }

    fn watch(&mut self, id: TableId, name: String, native: NativeTable, table: Option<Table>) {
        let carried = native.carried().map(|(at, column)| (at, column.form.clone().unwrap_or(Form::Bytes))).collect();
        self.by_name.insert(self.folded(&name).into_owned(), id);
        self.tables.insert(id, Watched { id, name, native, table, carried });
    }

    fn folded<'a>(&self, name: &'a str) -> Cow<'a, str> {
        if self.ignores_case { name.to_lowercase().into() } else { name.into() }
    }

    pub fn is_database(&self, name: &str) -> bool {
        self.folded(name) == self.folded(&self.database)
    }

    pub fn find(&self, database: &str, table: &str) -> Option<&Watched> {
        self.by_name.get(&*self.folded(table)).filter(|_| self.is_database(database)).map(|id| &self.tables[id])
    }

    /// Whether `tables` would take a table of this name.
    pub fn selects(&self, database: &str, table: &str) -> bool {
        self.is_database(database) && table != STORE && self.patterns.matches(&self.database, table)
    }

    /// Whether a name that is not UTF-8 could be a watched one.
    pub fn has_foreign_names(&self) -> bool {
        !(self.database.is_ascii() && self.by_name.keys().all(|name| name.is_ascii()))
    }
}

pub fn schema_changed(what: impl std::fmt::Display) -> Fault {
    let fault = Fault::schema_changed(what);
    let advice =
        format!("{} A new table can instead be put in `exclude_tables`.", fault.advice.as_deref().unwrap_or_default());
    fault.advise(advice)
}
