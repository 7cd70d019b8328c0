//! Finding things in a catalog.

use std::collections::{BTreeMap, BTreeSet};

use sqlflow_batch::NamePattern;
use sqlflow_control::status::Fault;

use super::faults::bad_rule;
use super::shaping::History;
use crate::sandbox::model::{Catalog, ForeignKey, Table, TableId};

/// A table's family is the partitioned table at the top, with all the partitions below it. Any other table is its own.
pub struct Families<'a> {
    pub catalog: &'a Catalog,
    tables: BTreeMap<TableId, &'a Table>,
    history: Option<&'a History>,
}

impl<'a> Families<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        Self { catalog, tables: catalog.tables.iter().map(|table| (table.id, table)).collect(), history: None }
    }

    /// Where patterns also match the names that things once had.
    pub fn with(catalog: &'a Catalog, history: &'a History) -> Self {
        Self { history: Some(history).filter(|it| it.revisions > 0), ..Self::new(catalog) }
    }

    /// As [`columns`](Self::columns), with no check.
    pub fn matching(&self, text: &str) -> BTreeSet<(TableId, &'a str)> {
        let Some(pattern) = NamePattern::parse(text) else { return BTreeSet::new() };
        let mut found = BTreeSet::new();
        for table in &self.catalog.tables {
            let head = self.head(table).id;
            let earlier = self.history.iter().flat_map(|it| it.names(head)).map(|(schema, name)| (schema, name));
            for (schema, name) in earlier.chain([(&table.schema, &table.name)]) {
                let is_named = |column: &&'a String| {
                    let earlier = self.history.iter().flat_map(|it| it.column_names(head, column));
                    earlier.chain([*column]).any(|spelling| pattern.matches(&[schema, name, spelling]))
                };
                found.extend(
                    table.columns.iter().map(|column| &column.name).filter(is_named).map(|it| (head, it.as_str())),
                );
            }
        }
        found
    }

    /// The tables with rows that an operator's patterns name, themselves or through a table above them. None name all.
    pub fn chosen(&self, patterns: &[String]) -> Result<BTreeSet<TableId>, Fault> {
        let leaves = || self.catalog.tables.iter().filter(|table| !table.partitioned);
        let mut chosen = BTreeSet::from_iter(leaves().filter(|_| patterns.is_empty()).map(|table| table.id));
        for text in patterns {
            let pattern = NamePattern::parse(text).filter(|pattern| pattern.parts() <= 2);
            let is_named = |table: &Table| pattern.as_ref().is_some_and(|it| it.matches(&[&table.schema, &table.name]));
            let named = Vec::from_iter(leaves().filter(|leaf| self.line(leaf).any(is_named)).map(|table| table.id));
            if named.is_empty() {
                return Err(Fault::needs_operator(
                    "no-such-table",
                    format!("`{text}` matches no table that is replicated"),
                )
                .with_advice(
                    "Name it as the source does, as table or schema.table. Names are matched with their case.",
                ));
            }
            chosen.extend(named);
        }
        Ok(chosen)
    }

    pub fn table(&self, id: TableId) -> Option<&'a Table> {
        self.tables.get(&id).copied()
    }

    pub fn head(&self, table: &'a Table) -> &'a Table {
        self.line(table).last().unwrap_or(table)
    }

    /// The table itself, and each one above it.
    pub fn line(&self, table: &'a Table) -> impl Iterator<Item = &'a Table> {
        std::iter::successors(Some(table), |child| self.table(child.parent?)).take(self.tables.len())
    }

    /// The columns that a pattern of the pipeline file's `key` names, each by its family and its name. A rule must hold
    /// for all of a family, and one that names nothing is likely to be misspelt.
    pub fn columns(&self, key: &str, text: &str) -> Result<BTreeSet<(TableId, &'a str)>, Fault> {
        let pattern =
            NamePattern::parse(text).filter(|pattern| (2..=3).contains(&pattern.parts())).ok_or_else(|| {
                bad_rule(key, text, "is not a column")
                    .with_advice("Write table.column or schema.table.column; `*.email` is in any table.")
            })?;
        let all = || {
            self.catalog.tables.iter().flat_map(|table| table.columns.iter().map(move |column| (table, &*column.name)))
        };
        let found = self.matching(text);
        if found.is_empty() && !self.history.is_some_and(|history| history.remembers(&pattern, self)) {
            let mut names = all().map(|(table, name)| NamePattern::exactly(&[&table.schema, &table.name, name]));
            let advice = match names.find(|name| name.to_lowercase().ends_with(&text.to_lowercase())) {
                Some(similar) => format!("Did you mean {similar}? Names are matched with their case."),
                None => "Name it as the source does. A generated column is never read, and takes no rule.".to_owned(),
            };
            return Err(bad_rule(key, text, "matches no column that is replicated").with_advice(advice));
        }
        Ok(found)
    }

    /// Each column's rule. A pattern with fewer wildcards goes before one with more.
    pub fn rules<'r, R: PartialEq>(
        &self,
        key: &str,
        rules: &'r BTreeMap<String, R>,
    ) -> Result<BTreeMap<(TableId, &'a str), &'r R>, Fault> {
        let mut chosen = BTreeMap::new();
        let mut ranked: Vec<_> =
            rules.iter().map(|(text, rule)| (NamePattern::parse(text).map(|it| it.wildcards()), text, rule)).collect();
        ranked.sort_by_key(|(wildcards, ..)| *wildcards);
        for (wildcards, text, rule) in ranked {
            for column in self.columns(key, text)? {
                let (rank, other, earlier) = *chosen.entry(column).or_insert((wildcards, text, rule));
                if rank == wildcards && earlier != rule {
                    return Err(bad_rule(
                        key,
                        text,
                        &format!("and `{other}` give the column {} different rules", column.1),
                    ));
                }
            }
        }
        Ok(chosen.into_iter().map(|(column, (_, _, rule))| (column, rule)).collect())
    }

    /// The columns on either end of a foreign key whose cascades the log leaves out.
    pub fn cascading_columns(&self) -> BTreeSet<(TableId, usize)> {
        let keys = self.catalog.tables.iter().flat_map(|table| table.foreign_keys.iter().map(move |key| (table, key)));
        let ends = keys.filter(|(_, key)| key.cascades()).flat_map(|(table, key)| {
            [Some((table, &key.columns)), self.table(key.references).zip(Some(&key.referenced_columns))]
        });
        let places = |(table, names): (&'a Table, &'a Vec<String>)| {
            names.iter().filter_map(|name| Some((table.id, table.place(name)?)))
        };
        ends.flatten().flat_map(places).collect()
    }
}

impl Catalog {
    /// The same, but for its tables.
    pub fn with_tables(&self, tables: Vec<Table>) -> Catalog {
        Catalog { dialect: self.dialect.clone(), native: self.native.clone(), tables, notes: self.notes.clone() }
    }
}

impl ForeignKey {
    /// Whether it changes rows without a trace in the log.
    pub fn cascades(&self) -> bool {
        self.unlogged_on_delete.or(self.unlogged_on_update).is_some()
    }
}

/// Without the foreign keys that lead out of it.
pub fn subset(catalog: &Catalog, is_kept: impl Fn(TableId) -> bool) -> Catalog {
    let mut tables = Vec::from_iter(catalog.tables.iter().filter(|table| is_kept(table.id)).cloned());
    tables.iter_mut().for_each(|table| table.foreign_keys.retain(|key| is_kept(key.references)));
    catalog.with_tables(tables)
}
