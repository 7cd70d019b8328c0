//! What a pipeline keeps in the source: a journal, and the triggers that write it.
//!
//! An entry does not say what a change did. It says how one row stood just *before* something may have changed it: its
//! values, or that it was absent. So a row as of any entry is what the next entry for it says, or else what the table has
//! now. That holds in whatever order triggers fire, and an entry too many is harmless. So a row that `REPLACE` may
//! remove with no delete trigger can be noted on suspicion, and a load needs no long transaction.
//!
//! A row's *identity* is its key, or else its row id. Checkpoints hold `seq` numbers, and the journal is stored:
//!
//! ```text
//! NAME_changes (seq, at, tbl, present, k0..., c0...)   the identity, then the columns that rows carry
//! NAME (pipeline, lineage, term)                       one row, whose own row id shows whether row ids were kept
//! ```

use std::collections::BTreeMap;

use sqlflow_sdk::{Catalog, Fault, Result, Table, TableId, native};

use crate::PREFIX;
use crate::database::{has, run, text, texts};
use crate::schema::{Definition, TableIndex, Term};
use crate::sql::{identifier, joined, list, literal};

/// A query has an entry and its row side by side, and SQLite allows 2,000 columns.
const MAX_COLUMNS: usize = 950;
const WITNESS_ROWID: &str = "1000";
const EVENTS: [&str; 4] = ["BEFORE INSERT", "BEFORE UPDATE", "BEFORE DELETE", "AFTER INSERT"];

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

pub struct Setup {
    pub lineage: String,
    pub term: u64,
    pub kept_rowids: bool,
}

#[derive(Clone)]
pub struct Journal {
    pipeline: String,
    name: String,
    /// The table of entries. It needs no quotes.
    pub changes: String,
}

impl Journal {
    pub fn of(pipeline: &str) -> Journal {
        let name = format!("{PREFIX}_{:08x}", crc32fast::hash(pipeline.as_bytes()));
        Journal { pipeline: pipeline.to_owned(), changes: format!("{name}_changes"), name }
    }

    pub fn setup(&self) -> Result<Option<Setup>> {
        let found = if has(&self.name)? {
            texts(&format!("SELECT lineage, term, rowid FROM {}", self.name), &[])?.pop()
        } else {
            None
        };
        Ok(found.map(|[lineage, term, rowid]| Setup {
            lineage,
            term: term.parse().unwrap_or(0),
            kept_rowids: rowid == WITNESS_ROWID,
        }))
    }

    pub fn require_free(&self, lineage: Option<&str>) -> Result<()> {
        match self.setup()? {
            Some(setup) if Some(&*setup.lineage) != lineage => Err(Fault::needs_operator(
                "name-in-use",
                format!("another pipeline named {} already reads this database", self.pipeline),
            )
            .advise("Give this one another name, or remove that one's triggers with `sqlflow reset`.")),
            _ => Ok(()),
        }
    }

    pub fn enter_term(&self, term: u64) -> String {
        format!("UPDATE {} SET term = {term} WHERE term < {term}", self.name)
    }

    pub fn install(&self, tables: &[Watched], lineage: &str) -> Vec<String> {
        let Journal { name, changes, pipeline } = self;
        let widest = |prefix: char, width: fn(&Watched) -> usize| {
            list((0..tables.iter().map(width).max().unwrap_or(1)).map(|at| format!("{prefix}{at}")))
        };
        let (identity, cells) = (widest('k', |it| it.identity.len()), widest('c', |it| it.table.columns.len()));
        let mut statements = vec![
            format!("CREATE TABLE {name} (pipeline TEXT, lineage TEXT, term INTEGER)"),
            format!("CREATE INDEX {name}_rowids ON {name} (term) WHERE 0"),
            format!(
                "INSERT INTO {name} (rowid, pipeline, lineage, term) VALUES ({WITNESS_ROWID}, {}, {}, 0)",
                literal(pipeline),
                literal(lineage)
            ),
            format!("CREATE TABLE {changes} (seq INTEGER PRIMARY KEY, at, tbl, present, {identity}, {cells})"),
            format!("CREATE INDEX {changes}_by_row ON {changes} (tbl, {identity})"),
            format!("INSERT INTO {changes} (at) VALUES (julianday('now'))"),
        ];
        statements.extend(tables.iter().flat_map(|watched| self.watch(watched)));
        statements
    }

    pub fn watch(&self, watched @ Watched { table, name, .. }: &Watched) -> Vec<String> {
        // VACUUM renumbers the rows of a table that has no index at all. This one stays empty, and names no column
        // that someone might want to drop.
        let index = format!("CREATE INDEX {}_{}_rowids ON {name} ((0 + 0)) WHERE 0", self.name, table.id);
        table
            .key
            .is_empty()
            .then_some(index)
            .into_iter()
            .chain(EVENTS.map(|event| self.trigger(watched, event)))
            .collect()
    }

    pub fn unwatch(&self, table: TableId) -> Result<()> {
        let own = "SELECT upper(type), name FROM sqlite_schema WHERE name GLOB ?";
        let found = texts(own, &[text(&format!("{}_{table}_*", self.name))])?;
        found.iter().try_for_each(|[kind, name]| run(&format!("DROP {kind} {}", identifier(name))))
    }

    /// Gives the entries room for a table's cells.
    pub fn widen(&self, watched: &Watched) -> Result<()> {
        let present = texts::<1>("SELECT name FROM pragma_table_xinfo(?)", &[text(&self.changes)])?.concat();
        let (identity, cells) = watched.in_entry("");
        let has_whole_index = identity.iter().all(|cell| present.contains(cell));
        for cell in identity.iter().chain(&cells).filter(|cell| !present.contains(cell)) {
            run(&format!("ALTER TABLE {} ADD {cell}", self.changes))?;
        }
        if !has_whole_index {
            run(&format!("DROP INDEX {}_by_row", self.changes))?;
            run(&format!("CREATE INDEX {0}_by_row ON {0} (tbl, {1})", self.changes, list(identity)))?;
        }
        Ok(())
    }

    /// By id, the present names of the tables that have triggers.
    pub fn watched(&self) -> Result<BTreeMap<TableId, String>> {
        let sql = "SELECT name, tbl_name FROM sqlite_schema WHERE name GLOB ?";
        let triggers = texts(sql, &[text(&format!("{}_*_before_delete", self.name))])?.into_iter();
        let id = |trigger: &str| trigger[self.name.len() + 1..].split('_').next()?.parse().ok();
        Ok(triggers.filter_map(|[trigger, table]| Some((id(&trigger)?, table))).collect())
    }

    /// Whether the table's entries are written as its triggers would write them now.
    pub fn has_triggers_for(&self, watched: &Watched) -> Result<bool> {
        let event = "BEFORE DELETE";
        let stored =
            texts::<1>("SELECT sql FROM sqlite_schema WHERE name = ?", &[text(&self.trigger_name(watched, event))])?;
        Ok(stored.concat().concat() == self.trigger(watched, event))
    }

    fn trigger_name(&self, watched: &Watched, event: &str) -> String {
        format!("{}_{}_{}", self.name, watched.table.id, event.to_lowercase().replace(' ', "_"))
    }

    pub fn uninstall(&self) -> Result<Vec<String>> {
        let own = "SELECT upper(type), name FROM sqlite_schema WHERE name = ?1 OR name GLOB ?1 || '_*' ORDER BY type = 'table'";
        Ok(texts(own, &[text(&self.name)])?
            .iter()
            .map(|[kind, name]| format!("DROP {kind} {}", identifier(name)))
            .collect())
    }

    pub fn is_watching(&self, watched: &Watched) -> Result<bool> {
        let own = "SELECT type FROM sqlite_schema WHERE name GLOB ?1 AND tbl_name = ?2";
        let found =
            texts::<1>(own, &[text(&format!("{}_{}_*", self.name, watched.table.id)), text(&watched.table.name)])?;
        Ok(found.len() == EVENTS.len() + usize::from(watched.table.key.is_empty()))
    }

    fn trigger(&self, watched: &Watched, event: &str) -> String {
        let (old, new) = (watched.identity_of("OLD"), watched.identity_of("NEW"));
        let is_absent = |identity: &[String]| {
            format!("NOT EXISTS (SELECT 1 FROM {} t WHERE {})", watched.name, watched.is_row(identity))
        };
        let own = || self.note_present(watched, &format!("t WHERE {}", watched.is_row(&old)));
        let steps: Vec<_> = match event {
            "BEFORE DELETE" => vec![own()],
            "BEFORE UPDATE" => {
                let others = self.note_victims(watched, &|alias| {
                    format!(" AND ({}) IS NOT ({})", list(watched.identity_of(alias)), list(&old))
                });
                others.into_iter().chain([own(), self.note_absent(watched, &new, &is_absent(&new))]).collect()
            }
            "BEFORE INSERT" => {
                let coming = coming_identity(watched);
                let victims = self.note_victims(watched, &|_| String::new());
                victims.into_iter().chain([self.note_absent(watched, &coming, &is_absent(&coming))]).collect()
            }
            // For a row id that could not be foreseen.
            _ => {
                let last = format!("SELECT 1 FROM {0} e WHERE e.seq = (SELECT max(seq) FROM {0})", self.changes);
                vec![self.note_absent(
                    watched,
                    &new,
                    &format!("NOT EXISTS ({last} AND {})", watched.is_entry("e", &new)),
                )]
            }
        };
        let name = self.trigger_name(watched, event);
        format!("CREATE TRIGGER {name} {event} ON {} BEGIN\n    {};\n  END", watched.name, joined(steps, ";\n    "))
    }

    /// `rows` is an alias for the table, and a condition.
    fn note_present(&self, watched: &Watched, rows: &str) -> String {
        let names = watched
            .identity
            .iter()
            .map(|term| term.sql.clone())
            .chain(watched.table.columns.iter().map(|it| identifier(&it.name)));
        let ((identity, cells), id) = (watched.in_entry(""), watched.table.id);
        let into = format!("{} (at, tbl, present, {}, {})", self.changes, list(identity), list(cells));
        format!("INSERT INTO {into} SELECT julianday('now'), {id}, 1, {} FROM {} {rows}", list(names), watched.name)
    }

    fn note_absent(&self, watched: &Watched, identity: &[String], condition: &str) -> String {
        let into = format!("{} (at, tbl, present, {})", self.changes, list(watched.in_entry("").0));
        format!(
            "INSERT INTO {into} SELECT julianday('now'), {}, 0, {} WHERE {condition}",
            watched.table.id,
            list(identity)
        )
    }

    /// The rows that the new one may replace. `more` gives a further condition for the table's alias.
    fn note_victims(&self, watched: &Watched, more: &dyn Fn(&str) -> String) -> Vec<String> {
        let Watched { definition, name, .. } = watched;
        let rowid = definition
            .rowid
            .iter()
            .map(|rowid| TableIndex { terms: vec![Term::binary(rowid)], ..TableIndex::default() });
        let clash = |TableIndex { terms, condition, .. }: TableIndex| {
            let new_row = list(definition.columns.iter().map(|it| format!("NEW.{0} AS {0}", identifier(&it.name))));
            let same = terms.iter().map(|Term { column, sql, collation }| {
                let new = match column {
                    Some(_) => format!("NEW.{sql}"),
                    None => format!(
                        "(SELECT {sql} FROM (SELECT {new_row}) {name} WHERE {})",
                        condition.as_deref().unwrap_or("1")
                    ),
                };
                format!("{sql} = {new} COLLATE {}", identifier(collation))
            });
            // A partial index serves only a query with its very condition, which may name the table.
            let (same, alias) = (joined(same, " AND "), if condition.is_some() { name } else { "t" });
            let filter = condition.map(|condition| format!(" AND ({condition})")).unwrap_or_default();
            self.note_present(watched, &format!("{alias} WHERE {same}{filter}{}", more(alias)))
        };
        rowid.chain(definition.indexes.iter().filter(|index| index.is_unique).cloned()).map(clash).collect()
    }
}

/// A row id that is yet to be chosen reads as -1.
fn coming_identity(watched @ Watched { definition, name, table, .. }: &Watched) -> Vec<String> {
    let Some(rowid) = definition.rowid.as_deref().map(identifier).filter(|_| definition.key_index().is_none()) else {
        return watched.identity_of("NEW");
    };
    let mut last = format!("coalesce((SELECT max({rowid}) FROM {name}), 0)");
    if definition.counts_on() {
        last = format!(
            "max({last}, coalesce((SELECT seq FROM sqlite_sequence WHERE name = {}), 0))",
            literal(&table.name)
        );
    }
    vec![format!("(CASE NEW.{rowid} WHEN -1 THEN {last} + 1 ELSE NEW.{rowid} END)")]
}
