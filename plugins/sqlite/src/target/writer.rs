//! The open transaction. SQLite has one writer at a time, so instances take turns.

use std::collections::BTreeMap;
use std::rc::Rc;

use sqlflow_sdk::batch::{self, RowsReader};
use sqlflow_sdk::cascade::{self, Search};
use sqlflow_sdk::{Changes, Edit, Fault, Fold, Result, Rows, Table, TableChanges, TableId};

use super::store::Store;
use super::table::TargetTable;
use crate::database::{BUSY, run, schema_version};

/// Changes are folded until the commit, or until this much is held.
const FOLD_BYTES: usize = 6 << 20;

pub struct Writer {
    store: Rc<Store>,
    epoch: u64,
    sources: Rc<[Table]>,
    /// As of `schema_version`.
    known: BTreeMap<TableId, Rc<TargetTable>>,
    schema_version: i64,
    in_transaction: bool,
    folds: BTreeMap<TableId, Fold>,
    folded_bytes: usize,
}

impl Writer {
    pub fn join(store: Rc<Store>, epoch: u64, sources: Vec<Table>) -> Result<Writer> {
        store.require_epoch(epoch)?;
        let (known, schema_version, in_transaction, folds, folded_bytes) = Default::default();
        Ok(Writer { store, epoch, sources: sources.into(), known, schema_version, in_transaction, folds, folded_bytes })
    }

    pub fn source(&self, id: TableId) -> Result<&Table> {
        self.sources.iter().find(|table| table.id == id).ok_or_else(|| Fault::unknown_table(id))
    }

    pub fn write_rows(&mut self, id: TableId, rows: Rows) -> Result<()> {
        let table = self.table(id)?;
        let rows = RowsReader::decode(rows.arrow, &table.source.cell_types())?;
        table.insert(rows.rows(), |row, column| Some(rows.get(row, column)))
    }

    pub fn apply(&mut self, changes: Changes) -> Result<()> {
        match changes {
            Changes::Heartbeat | Changes::Restamp(_) => {}
            Changes::Rows(tables) => {
                for TableChanges { table, rows, .. } in tables {
                    self.folded_bytes += rows.arrow.len();
                    let changes = batch::Changes::decode(rows.arrow, &self.source(table)?.cell_types())?;
                    self.folds.entry(table).or_default().push(changes);
                }
            }
            Changes::Truncate(tables) => {
                for id in tables {
                    self.folds.remove(&id);
                    self.table(id)?.empty()?;
                }
            }
            Changes::Cascade(cascade) => cascade::follow(cascade, &self.sources.clone(), self)?,
            Changes::Define(_) | Changes::Reload(_) => return Err(Fault::unsupported_change()),
        }
        if self.folded_bytes >= FOLD_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn commit(&mut self, edits: &[Edit]) -> Result<()> {
        self.flush()?;
        if edits.is_empty() && !self.in_transaction {
            return self.store.require_epoch(self.epoch);
        }
        self.begin()?;
        self.store.edit(edits)?;
        self.end("COMMIT")
    }

    pub fn rollback(&mut self) -> Result<()> {
        (self.folds, self.folded_bytes) = Default::default();
        self.end("ROLLBACK")
    }

    /// Another instance may have the file for as long as a whole table takes.
    pub fn begin(&mut self) -> Result<()> {
        while !self.in_transaction {
            match run("BEGIN IMMEDIATE") {
                Err(fault) if fault.code == BUSY => eprintln!("waiting for the lock on the target's file"),
                Err(fault) => return Err(fault),
                Ok(()) => {
                    self.in_transaction = true;
                    self.store.require_epoch(self.epoch)?;
                    let version = schema_version()?;
                    if std::mem::replace(&mut self.schema_version, version) != version {
                        self.known.clear();
                    }
                }
            }
        }
        Ok(())
    }

    fn end(&mut self, how: &str) -> Result<()> {
        if std::mem::take(&mut self.in_transaction) { run(how) } else { Ok(()) }
    }

    fn table(&mut self, id: TableId) -> Result<Rc<TargetTable>> {
        self.begin()?;
        if !self.known.contains_key(&id) {
            match TargetTable::read(self.source(id)?)? {
                Ok(table) => drop(self.known.insert(id, Rc::new(table))),
                Err(problems) => Fault::unless_ready(&problems)?,
            }
        }
        Ok(self.known[&id].clone())
    }

    /// With foreign keys off and no triggers, tables are independent, so their order does not matter.
    fn flush(&mut self) -> Result<()> {
        self.folded_bytes = 0;
        self.folds.keys().copied().collect::<Vec<_>>().into_iter().try_for_each(|id| self.write_out(id).map(drop))
    }

    fn write_out(&mut self, id: TableId) -> Result<Rc<TargetTable>> {
        let table = self.table(id)?;
        self.folds.remove(&id).map_or(Ok(()), |fold| table.write(&fold.net(&table.source)?)).map(|()| table)
    }
}

impl cascade::Rows for Writer {
    fn find(&mut self, search: &Search<'_>) -> Result<RowsReader> {
        self.write_out(search.table.id)?.find(search)
    }

    fn change(&mut self, table: TableId, changes: batch::Changes) -> Result<()> {
        self.folds.entry(table).or_default().push(changes);
        Ok(())
    }
}
