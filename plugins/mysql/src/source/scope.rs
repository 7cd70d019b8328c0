//! The tables that the stream watches.

use std::borrow::Cow;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use sqlflow_sdk::{Catalog, Result, Table, TableId, TablePatterns};

use super::binlog::Place;
use crate::form::Form;
use crate::native::{self, CascadingKey, NativeCatalog, NativeTable, STORE};
use crate::wire::Connection;

pub struct Scope {
    pub database: String,
    /// As under `lower_case_table_names`.
    ignores_case: bool,
    pub patterns: TablePatterns,
    pub catalog: Catalog,
    /// Where the transaction that is being read ends.
    pub now: Place,
    /// The spelling of the patterns that chose the catalog.
    chosen_by: String,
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
    pub past: Option<Past>,
}

/// A table's stamp, while the stream is behind the moment at which its definition was read.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Past {
    /// The file and the offset.
    pub until: (u32, u64),
    /// Until then the table's rows and statements in the log are passed over, since it is loaded from a later snapshot.
    pub is_void: bool,
}

impl Past {
    pub fn covers(&self, place: Place) -> bool {
        (place.file, place.offset) <= self.until
    }
}

impl Scope {
    pub fn new(connection: &mut Connection, catalog: Catalog, patterns: TablePatterns) -> Result<Self> {
        let [database, lower_case] = connection.row("SELECT database(), @@lower_case_table_names")?;
        let NativeCatalog { cascades, outside_parents, patterns: chosen_by, .. } = native::decode(&catalog.native)?;
        let (ignores_case, own) = (lower_case != "0", catalog.tables.clone());
        let (now, by_name, tables) = Default::default();
        let mut scope = Self { database, ignores_case, patterns, catalog, now, chosen_by, by_name, tables, cascades };
        outside_parents.into_iter().try_for_each(|(id, name, native)| scope.watch(id, name, native, None))?;
        for table in own {
            scope.watch(table.id, table.name.clone(), native::decode(&table.native)?, Some(table))?;
        }
        Ok(scope)
    }

    fn watch(&mut self, id: TableId, name: String, native: NativeTable, table: Option<Table>) -> Result<()> {
        let carried = native.carried().map(|(at, column)| (at, column.form_or_bytes().clone())).collect();
        let past = table.as_ref().filter(|it| !it.stamp.is_empty()).map(|it| native::decode(&it.stamp)).transpose()?;
        self.by_name.insert(self.folded(&name).into_owned(), id);
        self.tables.insert(id, Watched { id, name, native, table, carried, past });
        Ok(())
    }

    pub fn has_same_patterns(&self) -> bool {
        self.chosen_by == self.patterns.spelling()
    }

    /// Whether what the log now has of the table is passed over. So is an outside parent with only such children.
    pub fn is_void(&self, watched: &Watched) -> bool {
        if watched.table.is_some() {
            return watched.past.is_some_and(|past| past.is_void && past.covers(self.now));
        }
        let children = self.cascades.iter().filter(|key| key.parent == watched.id);
        children.filter_map(|key| self.tables.get(&key.child)).all(|child| child.table.is_some() && self.is_void(child))
    }

    /// Clears the stamps that the stream has passed, so that targets can share a reader again.
    pub fn take_passed(&mut self, place: Place) -> Vec<(TableId, String)> {
        let mut passed = Vec::new();
        for table in self.catalog.tables.iter_mut().filter(|table| !table.stamp.is_empty()) {
            if self.tables[&table.id].past.is_some_and(|past| !past.covers(place)) {
                table.stamp.clear();
                passed.push((table.id, String::new()));
            }
        }
        passed
    }

    pub fn folded<'a>(&self, name: &'a str) -> Cow<'a, str> {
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
    pub fn has_non_ascii_names(&self) -> bool {
        !(self.database.is_ascii() && self.by_name.keys().all(|name| name.is_ascii()))
    }
}
