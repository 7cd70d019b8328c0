//! The target role.

mod alter;
mod design;
mod store;
mod table;
mod writer;

use std::rc::Rc;

use sqlflow_sdk::batch::loose::Cell;
use sqlflow_sdk::sqlite::Access;
use sqlflow_sdk::*;

use crate::PREFIX;
use crate::database::{has, integer, query, run, text, write_transaction};
use crate::schema::{Definition, TableIndex};
use crate::sql::{identifier, renamed_index};
use store::Store;
use table::TargetTable;
use writer::Writer;

/// The source has checked its foreign keys, and what they cascaded arrives as changes.
const SESSION: [&str; 5] = [
    "PRAGMA foreign_keys = OFF",
    "PRAGMA synchronous = FULL",
    "PRAGMA cache_size = -8192",
    "PRAGMA journal_size_limit = 67108864",
    "PRAGMA analysis_limit = 1000",
];

pub struct SqliteTarget {
    /// None until there is one, since only a claim makes it.
    file: Option<String>,
    store: Rc<Store>,
    writer: Option<Writer>,
}

impl SqliteTarget {
    pub fn open(TargetContext { pipeline, .. }: TargetContext) -> Result<Self> {
        Ok(Self { file: open(Access::Write)?, store: Rc::new(Store { pipeline }), writer: None })
    }

    fn writer(&mut self) -> &mut Writer {
        self.writer.as_mut().expect("the host joins an epoch first")
    }

    /// In a transaction of its own.
    fn write(&mut self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        self.writer().begin().and_then(|()| work()).and_then(|()| self.writer().commit(&[]))
    }

    fn indexes_lacking(&self, table: &Table) -> Result<Vec<TableIndex>> {
        let Definition { mut indexes, .. } = native::decode(&table.native)?;
        let present = if self.file.is_some() { Definition::read(&table.name)? } else { None };
        let is_there =
            |name: &str| present.iter().flat_map(|it| &it.indexes).any(|index| index.name.eq_ignore_ascii_case(name));
        indexes.retain(|index| !index.sql.is_empty() && !is_there(&index.name));
        Ok(indexes)
    }
}

/// A table that was renamed has kept its indexes' names.
fn under_a_free_name(index: &TableIndex) -> Result<String> {
    if !has(&index.name)? {
        return Ok(index.sql.clone());
    }
    Ok(renamed_index(&index.sql, &format!("{}_{:.8}", index.name, names::random())))
}

fn open(access: Access) -> Result<Option<String>> {
    let file = sqlite::open(access)?;
    SESSION.iter().filter(|_| file.is_some()).try_for_each(|sql| run(sql)).map(|()| file)
}

impl Target for SqliteTarget {
    fn adopt(&mut self, catalog: Catalog) -> Result<Catalog> {
        design::adopt(catalog, self.file.is_some())
    }

    fn design(&mut self, catalog: Catalog) -> Result<Option<Catalog>> {
        design::adopt(catalog, false).map(Some)
    }

    fn checkpoint(&mut self) -> Result<Vec<(String, String)>> {
        if self.file.is_some() { self.store.checkpoint() } else { Ok(Vec::new()) }
    }

    fn preview(&mut self, catalog: Catalog, replace_rows: bool) -> Result<Plan> {
        if self.file.as_ref() == Some(&catalog.native) {
            let problem = "The target is the source database itself. Correct the target's URL.";
            return Ok(Plan::with_problems([problem.to_owned()]));
        }
        let mut plan = Plan::with_problems([]);
        let (exists, mut filled) = (|name: &str| if self.file.is_some() { has(name) } else { Ok(false) }, Vec::new());
        if exists(PREFIX)? {
            plan.problems = self.store.rivals(&catalog.tables)?;
        } else {
            plan.statements.push(store::CREATE.into());
        }
        for table in &catalog.tables {
            if !exists(&table.name)? {
                plan.statements.push(native::decode::<Definition>(&table.native)?.sql);
                continue;
            }
            plan.problems.extend(TargetTable::read(table)?.err().unwrap_or_default());
            if integer(&format!("SELECT 1 FROM {} LIMIT 1", identifier(&table.name)), &[])? == 1 {
                filled.push(&table.name);
            }
        }
        if replace_rows {
            plan.statements.extend(filled.iter().map(|name| format!("DELETE FROM {}", identifier(name))));
        } else {
            plan.problems.extend(names::hold_rows(filled));
        }
        for table in &catalog.tables {
            for TableIndex { name, sql, .. } in self.indexes_lacking(table)? {
                plan.problems.extend(exists(&name)?.then(|| {
                    format!("The index {name} of {} is named like something else on the target. Drop that.", table.name)
                }));
                plan.statements.push(sql);
            }
        }
        Ok(plan)
    }

    fn claim(&mut self, edits: Vec<Edit>) -> Result<u64> {
        if self.file.is_none() {
            self.file = open(Access::Create)?;
        }
        // So that readers and the writer do not wait for each other. A database that is in use keeps its mode.
        if integer("SELECT count(*) FROM sqlite_schema", &[])? == 0 {
            run("PRAGMA journal_mode = WAL")?;
        }
        write_transaction(|| {
            run(store::CREATE).and_then(|()| self.store.edit(&edits)).and_then(|()| self.store.raise_epoch())
        })
    }

    fn prepare(&mut self, catalog: Catalog) -> Result<()> {
        write_transaction(|| self.store.release().and_then(|()| alter::create(&self.store, &catalog.tables)))
    }

    fn join(&mut self, epoch: u64, catalog: Catalog) -> Result<()> {
        if self.file.is_none() {
            return Err(Fault::needs_operator("no-such-database", "the target's file is gone"));
        }
        self.writer = Some(Writer::join(self.store.clone(), epoch, catalog.tables)?);
        Ok(())
    }

    fn write_rows(&mut self, table: TableId, rows: Rows) -> Result<()> {
        self.writer().write_rows(table, rows)
    }

    fn apply(&mut self, _: Vec<Transaction>, changes: Changes) -> Result<()> {
        self.writer().apply(changes)
    }

    fn commit(&mut self, edits: Vec<Edit>) -> Result<()> {
        self.writer().commit(&edits)
    }

    fn rollback(&mut self) -> Result<()> {
        self.writer().rollback()
    }

    fn alter(&mut self, catalog: Catalog, alteration: Alteration) -> Result<()> {
        let store = self.store.clone();
        self.write(|| alter::alter(&store, &catalog, alteration))
    }

    /// There is one writer, so nothing is gained by naming them.
    fn missing_indexes(&mut self, _: TableId) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn build_index(&mut self, _: TableId, _: String) -> Result<()> {
        Ok(())
    }

    fn finish_table(&mut self, id: TableId) -> Result<()> {
        let table = self.writer().source(id)?.clone();
        self.writer().begin()?;
        let statements = self.indexes_lacking(&table)?.into_iter().map(|index| under_a_free_name(&index));
        let mut statements =
            statements.collect::<Result<Vec<_>>>()?.into_iter().chain([format!("ANALYZE {}", identifier(&table.name))]);
        self.write(|| statements.try_for_each(|sql| run(&sql)))
            .map_err(|fault| fault.at(format!("table {}", table.name)))
    }

    fn finish_load(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Without AUTOINCREMENT, a table counts on from its greatest row id anyway.
    fn cutover(&mut self, counters: Vec<Counter>) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        for Counter { owner, last_value, .. } in counters {
            let Some(name) = owner.and_then(|(id, _)| Some(self.writer().source(id).ok()?.name.clone())) else {
                continue;
            };
            if !Definition::read(&name)?.is_some_and(|it| it.has_autoincrement()) {
                continue;
            }
            self.write(|| {
                if integer("SELECT seq FROM sqlite_sequence WHERE name = ?", &[text(&name)])? < last_value {
                    query("DELETE FROM sqlite_sequence WHERE name = ?", &[text(&name)])?;
                    query("INSERT INTO sqlite_sequence VALUES (?, ?)", &[text(&name), Cell::Integer(last_value)])?;
                    lines.push(format!("Table {name} now counts on after {last_value}."));
                }
                Ok(())
            })?;
        }
        Ok(lines)
    }

    fn forget(&mut self) -> Result<()> {
        if self.file.is_some() && has(PREFIX)? { write_transaction(|| self.store.forget()) } else { Ok(()) }
    }
}
