//! Finding things in a catalog.

use std::collections::{BTreeMap, BTreeSet};

use sqlflow_batch::{BatchError, NamePattern};
use sqlflow_control::status::Fault;

use crate::sandbox::model::{Catalog, ForeignKey, Table, TableId};

/// A table's family is the partitioned table at the top, with all the partitions below it. Any other table is its own.
pub struct Families<'a> {
    pub catalog: &'a Catalog,
    tables: BTreeMap<TableId, &'a Table>,
}

impl<'a> Families<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        Self { catalog, tables: catalog.tables.iter().map(|table| (table.id, table)).collect() }
    }

    pub fn table(&self, id: TableId) -> Option<&'a Table> {
        self.tables.get(&id).copied()
    }

    pub fn head(&self, table: &'a Table) -> &'a Table {
        let line = std::iter::successors(Some(table), |child| self.table(child.parent?));
        line.take(self.tables.len()).last().unwrap_or(table)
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
        let matching = all().filter(|(table, name)| pattern.matches(&[&table.schema, &table.name, name]));
        let found: BTreeSet<_> = matching.map(|(table, name)| (self.head(table).id, name)).collect();
        if found.is_empty() {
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

impl ForeignKey {
    /// Whether it changes rows without a trace in the log.
    pub fn cascades(&self) -> bool {
        self.unlogged_on_delete.or(self.unlogged_on_update).is_some()
    }
}

pub fn bad_rule(key: &str, pattern: &str, why: &str) -> Fault {
    Fault::needs_operator("bad-rule", format!("in `{key}`, `{pattern}` {why}"))
}

pub fn malformed(error: BatchError) -> Fault {
    Fault::needs_operator("malformed-batch", format!("source: {error}"))
}

pub fn unknown_table(id: TableId) -> Fault {
    malformed(BatchError::Malformed(format!("rows of an unknown table, {id}")))
}
