//! The triggers that write a table's entries to the [journal](super::journal).
//!
//! Their text is compared with what a file has stored, so a change to it would have tables loaded again.

use super::journal::Journal;
use super::watched::Watched;
use crate::schema::{TableIndex, Term};
use crate::sql::{identifier, joined, list, literal};

#[derive(Clone, Copy)]
pub enum Event {
    BeforeInsert,
    BeforeUpdate,
    BeforeDelete,
    AfterInsert,
}

impl Event {
    pub const ALL: [Event; 4] = [Event::BeforeInsert, Event::BeforeUpdate, Event::BeforeDelete, Event::AfterInsert];

    fn sql(self) -> &'static str {
        match self {
            Event::BeforeInsert => "BEFORE INSERT",
            Event::BeforeUpdate => "BEFORE UPDATE",
            Event::BeforeDelete => "BEFORE DELETE",
            Event::AfterInsert => "AFTER INSERT",
        }
    }
}

pub struct Triggers<'a> {
    pub journal: &'a Journal,
    pub watched: &'a Watched,
}

impl Triggers<'_> {
    pub fn name(&self, event: Event) -> String {
        format!("{}_{}_{}", self.journal.name, self.watched.table.id, event.sql().to_lowercase().replace(' ', "_"))
    }

    pub fn create(&self, event: Event) -> String {
        let (name, table, steps) = (self.name(event), &self.watched.name, joined(self.steps(event), ";\n    "));
        format!("CREATE TRIGGER {name} {} ON {table} BEGIN\n    {steps};\n  END", event.sql())
    }

    fn steps(&self, event: Event) -> Vec<String> {
        let Triggers { journal, watched } = self;
        let (old, new) = (watched.identity_of("OLD"), watched.identity_of("NEW"));
        let note_own = || self.note_present(&format!("t WHERE {}", watched.is_row(&old)));
        let note_if_absent = |identity: &[String]| {
            let is_absent = format!("NOT EXISTS (SELECT 1 FROM {} t WHERE {})", watched.name, watched.is_row(identity));
            self.note_absent(identity, &is_absent)
        };
        match event {
            Event::BeforeInsert => {
                [self.note_victims(|_| String::new()), vec![note_if_absent(&self.coming_identity())]].concat()
            }
            Event::BeforeUpdate => {
                let is_another =
                    |alias: &str| format!(" AND ({}) IS NOT ({})", list(watched.identity_of(alias)), list(&old));
                [self.note_victims(is_another), vec![note_own(), note_if_absent(&new)]].concat()
            }
            Event::BeforeDelete => vec![note_own()],
            // For a row id that could not be foreseen.
            Event::AfterInsert => {
                let last = format!("SELECT 1 FROM {0} e WHERE e.seq = (SELECT max(seq) FROM {0})", journal.changes);
                vec![self.note_absent(&new, &format!("NOT EXISTS ({last} AND {})", watched.is_entry("e", &new)))]
            }
        }
    }

    /// `rows` is an alias for the table, and a condition.
    fn note_present(&self, rows: &str) -> String {
        let Watched { table, name, identity, .. } = self.watched;
        let columns = table.columns.iter().map(|column| identifier(&column.name));
        let values = list(identity.iter().map(|term| term.sql.clone()).chain(columns));
        let (keys, cells) = self.watched.in_entry("");
        let into = format!("{} (at, tbl, present, {}, {})", self.journal.changes, list(keys), list(cells));
        format!("INSERT INTO {into} SELECT julianday('now'), {}, 1, {values} FROM {name} {rows}", table.id)
    }

    fn note_absent(&self, identity: &[String], condition: &str) -> String {
        let into = format!("{} (at, tbl, present, {})", self.journal.changes, list(self.watched.in_entry("").0));
        let id = self.watched.table.id;
        format!("INSERT INTO {into} SELECT julianday('now'), {id}, 0, {} WHERE {condition}", list(identity))
    }

    /// Notes the rows that the new one may replace. `more` gives a further condition for the table's alias.
    fn note_victims(&self, more: impl Fn(&str) -> String) -> Vec<String> {
        let Watched { definition, name, .. } = self.watched;
        let new_row = list(definition.columns.iter().map(|it| format!("NEW.{0} AS {0}", identifier(&it.name))));
        let clash = |terms: &[Term], condition: Option<&str>| {
            let same = terms.iter().map(|Term { column, sql, collation }| {
                let new = match column {
                    Some(_) => format!("NEW.{sql}"),
                    None => format!("(SELECT {sql} FROM (SELECT {new_row}) {name} WHERE {})", condition.unwrap_or("1")),
                };
                format!("{sql} = {new} COLLATE {}", identifier(collation))
            });
            // A partial index serves only a query with its very condition, which may name the table.
            let alias = if condition.is_some() { name } else { "t" };
            let filter = condition.map(|condition| format!(" AND ({condition})")).unwrap_or_default();
            self.note_present(&format!("{alias} WHERE {}{filter}{}", joined(same, " AND "), more(alias)))
        };
        let by_rowid = definition.rowid.iter().map(|rowid| clash(&[Term::binary(rowid)], None));
        let unique = definition.indexes.iter().filter(|index| index.is_unique);
        by_rowid.chain(unique.map(|TableIndex { terms, condition, .. }| clash(terms, condition.as_deref()))).collect()
    }

    /// The identity of a row that is about to be inserted. A row id that is yet to be chosen reads as -1.
    fn coming_identity(&self) -> Vec<String> {
        let Watched { definition, name, table, .. } = self.watched;
        let Some(rowid) = definition.rowid.as_deref().map(identifier).filter(|_| definition.key_index().is_none())
        else {
            return self.watched.identity_of("NEW");
        };
        let mut last = format!("coalesce((SELECT max({rowid}) FROM {name}), 0)");
        if definition.has_autoincrement() {
            let used = format!("SELECT seq FROM sqlite_sequence WHERE name = {}", literal(&table.name));
            last = format!("max({last}, coalesce(({used}), 0))");
        }
        vec![format!("(CASE NEW.{rowid} WHEN -1 THEN {last} + 1 ELSE NEW.{rowid} END)")]
    }
}

#[cfg(test)]
mod tests {
    use sqlflow_sdk::{Column, LogicalType, Table, native};

    use super::*;
    use crate::schema::Definition;

    #[test]
    fn the_trigger_that_files_are_compared_by_keeps_its_text() {
        let definition = Definition { rowid_column: Some("id".into()), ..Definition::default() };
        let table = Table::new(7, "item", vec![Column::new("id", LogicalType::Int64)]).keyed_by(&[0]);
        let watched = Watched::new(Table { native: native::encode(&definition), ..table }).unwrap();
        let stored = r#"CREATE TRIGGER _sqlflow_00000000_7_before_delete BEFORE DELETE ON "item" BEGIN
    INSERT INTO _sqlflow_00000000_changes (at, tbl, present, k0, c0) SELECT julianday('now'), 7, 1, "id", "id" FROM "item" t WHERE t."id" IS OLD."id" COLLATE BINARY;
  END"#;
        assert_eq!(Triggers { journal: &Journal::of(""), watched: &watched }.create(Event::BeforeDelete), stored);
    }
}
