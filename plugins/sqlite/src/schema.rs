//! A table's definition, on either side. It is the table's `native`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sqlflow_sdk::Result;
use sqlflow_sdk::batch::loose::Cell;

use crate::database::{text, texts};
use crate::sql::{identifier, index_parts, pieces};

/// The column number that `index_xinfo` gives a term that is no column.
const EXPRESSION: &str = "-2";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub sql: String,
    /// Generated ones too.
    pub columns: Vec<TableColumn>,
    pub indexes: Vec<TableIndex>,
    /// A name for the row id. None if the table has none, or its columns hide every such name.
    pub rowid: Option<String>,
    /// The column that is the row id.
    pub rowid_column: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct TableColumn {
    pub name: String,
    pub declared: String,
    pub is_nullable: bool,
    pub has_default: bool,
    pub is_generated: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TableIndex {
    pub name: String,
    /// Its `CREATE INDEX`. Empty for one that a constraint of the table makes.
    pub sql: String,
    pub is_unique: bool,
    pub is_primary: bool,
    pub terms: Vec<Term>,
    pub condition: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Term {
    /// None for an expression.
    pub column: Option<String>,
    pub sql: String,
    pub collation: String,
}

impl Term {
    pub fn binary(column: &str) -> Term {
        Term { column: Some(column.into()), sql: identifier(column), collation: "BINARY".into() }
    }
}

/// What the schema table has of an ordinary table.
#[derive(PartialEq)]
pub struct Listing {
    sql: String,
    has_rowid: bool,
    index_sql: BTreeMap<String, String>,
}

impl Listing {
    /// By name in lower case, of one table or of all. Each call scans the whole schema, which has no index.
    pub fn read(only: Option<&str>) -> Result<BTreeMap<String, Listing>> {
        let only = [only.map_or(Cell::Null, text)];
        let kinds = "SELECT lower(name), wr FROM pragma_table_list(?) WHERE type = 'table' AND schema = 'main'";
        let blank = |[name, without_rowid]: [String; 2]| {
            (name, Listing { sql: String::new(), has_rowid: without_rowid == "0", index_sql: BTreeMap::new() })
        };
        let mut listings = BTreeMap::from_iter(texts(kinds, &only)?.into_iter().map(blank));
        let objects = "SELECT lower(tbl_name), type, name, sql FROM sqlite_schema
                       WHERE type IN ('table', 'index') AND (?1 IS NULL OR tbl_name = ?1 COLLATE NOCASE)";
        for [table, kind, name, sql] in texts(objects, &only)? {
            match listings.get_mut(&table) {
                Some(listing) if kind == "table" => listing.sql = sql,
                Some(listing) => drop(listing.index_sql.insert(name, sql)),
                None => {}
            }
        }
        listings.retain(|_, listing| !listing.sql.is_empty());
        Ok(listings)
    }
}

impl Definition {
    /// None if there is no ordinary table of that name.
    pub fn read(name: &str) -> Result<Option<Definition>> {
        Listing::read(Some(name))?.values().next().map(|listing| Definition::of(name, listing)).transpose()
    }

    pub fn of(name: &str, Listing { sql, has_rowid, index_sql }: &Listing) -> Result<Definition> {
        let described = texts(
            r#"SELECT name, type, "notnull", dflt_value IS NOT NULL, hidden, pk FROM pragma_table_xinfo(?)"#,
            &[text(name)],
        )?;
        let columns = described.iter().map(|[name, declared, not_null, has_default, hidden, _]| TableColumn {
            name: name.clone(),
            declared: declared.clone(),
            is_nullable: not_null == "0",
            has_default: has_default == "1",
            is_generated: hidden != "0",
        });
        let listing = r#"SELECT name, "unique", origin FROM pragma_index_list(?)
                         WHERE name NOT GLOB '_sqlflow*' ORDER BY origin <> 'pk', name"#;
        let index = |[name, unique, origin]: [String; 3]| {
            let sql = index_sql.get(&name).cloned().unwrap_or_default();
            Ok(TableIndex { is_unique: unique == "1", is_primary: origin == "pk", ..TableIndex::read(name, sql)? })
        };
        let indexes = texts(listing, &[text(name)])?.into_iter().map(index).collect::<Result<Vec<_>>>()?;
        let is_free = |alias: &&str| *has_rowid && described.iter().all(|[name, ..]| !name.eq_ignore_ascii_case(alias));
        // Any other primary key has an index.
        let rowid_column =
            described.iter().find(|[.., key]| key == "1").filter(|_| indexes.iter().all(|index| !index.is_primary));
        let rowid_column = rowid_column.map(|[name, ..]| name.clone());
        let rowid = rowid_column.clone().or(["rowid", "_rowid_", "oid"].into_iter().find(is_free).map(str::to_owned));
        Ok(Definition { sql: sql.clone(), columns: columns.collect(), indexes, rowid, rowid_column })
    }

    pub fn column(&self, name: &str) -> Option<&TableColumn> {
        self.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name))
    }

    pub fn is_strict(&self) -> bool {
        let pieces = Vec::from_iter(pieces(&self.sql));
        pieces.iter().rev().take_while(|piece| **piece != ")").any(|word| word.eq_ignore_ascii_case("STRICT"))
    }

    /// Whether it never uses a row id twice.
    pub fn has_autoincrement(&self) -> bool {
        pieces(&self.sql).any(|word| word.eq_ignore_ascii_case("AUTOINCREMENT"))
    }

    /// The columns that rows carry.
    pub fn carried(&self) -> impl Iterator<Item = &TableColumn> + Clone {
        self.columns.iter().filter(|column| !column.is_generated)
    }

    /// The index that is the table's key, unless that is its row id.
    pub fn key_index(&self) -> Option<&TableIndex> {
        let is_filled = |name: &String| self.column(name).is_some_and(|column| !column.is_nullable);
        let can_be_key = |index: &&TableIndex| {
            index.is_primary
                || (index.is_unique && self.plain_columns(index).is_some_and(|names| names.iter().all(is_filled)))
        };
        self.indexes.iter().find(can_be_key).filter(|_| self.rowid_column.is_none())
    }

    /// Empty for a table without a key.
    pub fn key(&self) -> Vec<Term> {
        self.key_index().map_or_else(
            || self.rowid_column.iter().map(|name| Term::binary(name)).collect(),
            |index| index.terms.clone(),
        )
    }

    /// The index's columns. None if it is partial, or has an expression or a generated column.
    pub fn plain_columns(&self, index: &TableIndex) -> Option<Vec<String>> {
        let name =
            |term: &Term| term.column.clone().filter(|name| self.column(name).is_some_and(|it| !it.is_generated));
        index.terms.iter().map(name).collect::<Option<_>>().filter(|_| index.condition.is_none())
    }
}

impl TableIndex {
    /// With its terms and its condition.
    fn read(name: String, sql: String) -> Result<TableIndex> {
        let (written, condition) = index_parts(&sql);
        let described =
            texts("SELECT cid, name, coll FROM pragma_index_xinfo(?) WHERE key ORDER BY seqno", &[text(&name)])?;
        let term = |(place, [number, column, collation]): (usize, [String; 3])| match written.get(place) {
            Some(expression) if number == EXPRESSION => {
                Term { column: None, sql: format!("({expression})"), collation }
            }
            _ => Term { collation, ..Term::binary(&column) },
        };
        let terms = described.into_iter().enumerate().map(term).collect();
        Ok(TableIndex { name, sql, terms, condition, ..TableIndex::default() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strict_counts_only_after_the_columns() {
        let is_strict = |sql: &str| Definition { sql: sql.into(), ..Definition::default() }.is_strict();
        assert!(is_strict("CREATE TABLE t (a ANY PRIMARY KEY) strict, WITHOUT ROWID"));
        assert!(!is_strict("CREATE TABLE strict (strict ANY) -- strict"));
    }
}
