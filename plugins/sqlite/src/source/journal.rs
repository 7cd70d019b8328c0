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

use sqlflow_sdk::{Fault, Result, TableId};

use super::triggers::{Event, Triggers};
use super::watched::Watched;
use crate::PREFIX;
use crate::database::{has, integer, run, text, texts};
use crate::sql::{identifier, list, literal};

/// Whatever renumbers the rows of a file would make 1 of this.
const WITNESS_ROWID: &str = "1000";
const LOAD_AGAIN: &str =
    "Load again: `sqlflow reset` (or `sqlflow pipeline delete`), then start with existing_rows = \"replace\".";

pub struct Setup {
    pub lineage: String,
    term: u64,
    kept_rowids: bool,
}

#[derive(Clone)]
pub struct Journal {
    pipeline: String,
    /// The table of the set-up, and the start of every other name. None of them needs quotes.
    pub name: String,
    /// The table of entries.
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

    /// Fails unless the file is the one that `lineage` was prepared in, with the row ids that `tables` depend on.
    pub fn require_setup(&self, lineage: &str, tables: &[Watched]) -> Result<Setup> {
        let (code, message) = match self.setup()? {
            None => ("journal-missing", "the file does not have this pipeline's change table"),
            Some(setup) if setup.lineage != lineage => {
                ("different-server", "this is not the file that the target was loaded from")
            }
            Some(setup) if !setup.kept_rowids && tables.iter().any(|watched| watched.table.key.is_empty()) => {
                ("journal-gap", "the file's rows were renumbered, by which those of a table without a key are known")
            }
            Some(setup) => return Ok(setup),
        };
        Err(Fault::needs_operator(code, message).advise(format!("Check the source's URL. {LOAD_AGAIN}")))
    }

    /// The number of the last entry.
    pub fn head(&self) -> Result<i64> {
        integer(&format!("SELECT max(seq) FROM {}", self.changes), &[])
    }

    /// The number of the first entry that has not been trimmed.
    pub fn tail(&self) -> Result<i64> {
        integer(&format!("SELECT min(seq) FROM {}", self.changes), &[])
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

    /// Keeps out the agents of earlier terms from now on.
    pub fn enter_term(&self, setup: &Setup, term: Option<u64>) -> Result<()> {
        match term {
            Some(term) if term < setup.term => {
                Err(Fault::needs_operator("fenced", "another agent has taken over this pipeline's source"))
            }
            Some(term) if term > setup.term => {
                run(&format!("UPDATE {} SET term = {term} WHERE term < {term}", self.name))
            }
            _ => Ok(()),
        }
    }

    /// The statements that make the journal, and the triggers of `tables`.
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

    /// The statements that make one table's triggers.
    pub fn watch(&self, watched @ Watched { table, name, .. }: &Watched) -> Vec<String> {
        // VACUUM renumbers the rows of a table that has no index at all. This one stays empty, and names no column
        // that someone might want to drop.
        let index = format!("CREATE INDEX {}_{}_rowids ON {name} ((0 + 0)) WHERE 0", self.name, table.id);
        let triggers = Event::ALL.map(|event| Triggers { journal: self, watched }.create(event));
        table.key.is_empty().then_some(index).into_iter().chain(triggers).collect()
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
        let (triggers, event) = (Triggers { journal: self, watched }, Event::BeforeDelete);
        let stored = texts::<1>("SELECT sql FROM sqlite_schema WHERE name = ?", &[text(&triggers.name(event))])?;
        Ok(stored.concat().concat() == triggers.create(event))
    }

    /// The statements that remove all that the pipeline has in the file.
    pub fn uninstall(&self) -> Result<Vec<String>> {
        let own = "SELECT upper(type), name FROM sqlite_schema WHERE name = ?1 OR name GLOB ?1 || '_*' ORDER BY type = 'table'";
        Ok(texts(own, &[text(&self.name)])?
            .iter()
            .map(|[kind, name]| format!("DROP {kind} {}", identifier(name)))
            .collect())
    }

    /// Whether the table has all that [`watch`](Self::watch) makes.
    pub fn is_watching(&self, watched: &Watched) -> Result<bool> {
        let own = "SELECT type FROM sqlite_schema WHERE name GLOB ?1 AND tbl_name = ?2";
        let found =
            texts::<1>(own, &[text(&format!("{}_{}_*", self.name, watched.table.id)), text(&watched.table.name)])?;
        Ok(found.len() == Event::ALL.len() + usize::from(watched.table.key.is_empty()))
    }
}

pub fn gap() -> Fault {
    Fault::needs_operator(
        "journal-gap",
        "the change table does not go on from the target's position, as when the file was restored",
    )
    .advise(LOAD_AGAIN)
}
