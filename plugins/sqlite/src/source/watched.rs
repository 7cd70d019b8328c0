//! A replicated table, and the pieces of SQL that name its rows and their entries in the journal.

use sqlflow_sdk::{Catalog, Result, Table, native};

use crate::schema::{Definition, Term};
use crate::sql::{identifier, joined};

/// A query has an entry and its row side by side, and SQLite allows 2,000 columns.
const MAX_COLUMNS: usize = 950;

#[derive(Clone)]
pub struct Watched {
    pub table: Table,
    pub definition: Definition,
    /// Quoted.
    pub name: String,
    /// Empty if the table has neither a key nor a name for its row id.
    pub identity: Vec<Term>,
}

impl Watched {
    pub fn new(table: Table) -> Result<Watched> {
        let definition: Definition = native::decode(&table.native)?;
        let mut identity = definition.key();
        identity.extend(definition.rowid.as_deref().filter(|_| table.key.is_empty()).map(Term::binary));
        Ok(Watched { name: identifier(&table.name), table, definition, identity })
    }

    pub fn all(catalog: Catalog) -> Result<Vec<Watched>> {
        catalog.tables.into_iter().map(Watched::new).collect()
    }

    /// Why it cannot be read.
    pub fn problem(&self, is_streamed: bool) -> Option<String> {
        let hides_rowid = self.identity.is_empty().then_some("has no key, and its columns hide its row id");
        let is_wide = self.table.columns.len() + self.identity.len() > MAX_COLUMNS && is_streamed;
        let why = hides_rowid.or(is_wide.then_some("has over 950 columns, which is too many for its triggers"))?;
        Some(format!("Table {} {why}. Put it in `exclude_tables`.", self.table.name))
    }

    pub fn identity_of(&self, alias: &str) -> Vec<String> {
        self.identity.iter().map(|term| format!("{alias}.{}", term.sql)).collect()
    }

    pub fn columns_of(&self, alias: &str) -> Vec<String> {
        self.table.columns.iter().map(|column| format!("{alias}.{}", identifier(&column.name))).collect()
    }

    /// The identity and the columns of the entry `alias`.
    pub fn in_entry(&self, alias: &str) -> (Vec<String>, Vec<String>) {
        let cells = |kind, count| (0..count).map(|place| format!("{alias}{kind}{place}")).collect();
        (cells('k', self.identity.len()), cells('c', self.table.columns.len()))
    }

    /// That the row `t` has exactly this identity. The first comparison lets the key's index serve.
    pub fn is_row(&self, identity: &[String]) -> String {
        let same = self.identity.iter().zip(identity).map(|(Term { sql, collation, .. }, value)| {
            let loosely =
                (collation != "BINARY").then(|| format!("t.{sql} IS {value} COLLATE {} AND ", identifier(collation)));
            format!("{}t.{sql} IS {value} COLLATE BINARY", loosely.unwrap_or_default())
        });
        joined(same, " AND ")
    }

    /// That the entry `alias` is for this identity. The `+` keeps a column's affinity from hiding the journal's index.
    pub fn is_entry(&self, alias: &str, identity: &[String]) -> String {
        let same = identity.iter().enumerate().map(|(place, value)| format!("{alias}.k{place} IS +{value}"));
        format!("{alias}.tbl = {} AND {}", self.table.id, joined(same, " AND "))
    }
}
