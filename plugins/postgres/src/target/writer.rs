//! The open transaction: loaded rows, folded changes, and the commit that carries the checkpoint.
//!
//! Folded changes go out as one pipeline under a savepoint, and the next ones are folded while the server works. If
//! anything about them fails, they are written again step by step, which either finds another way or names the row.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use sqlflow_sdk::batch::{self, RowsReader};
use sqlflow_sdk::{Catalog, Changes, Edit, Fault, FaultClass, Fold, Result, Rows, Table, TableChanges, TableId};

use super::apply::{self, Sink};
use super::copy::Copier;
use super::plan::Planner;
use super::table::TargetTable;
use super::{Session, checkpoint, finish, guard, triggers};
use crate::sql::list;
use crate::wire::{Pipeline, Sent, sqlstate};

/// Changes are folded until the commit, or until this much is held.
const FOLD_BYTES: usize = 6 << 20;
/// More than this holds a large value, of which a pipeline would be one more copy.
const MAX_PIPELINED_BYTES: usize = 2 * FOLD_BYTES;

type Folds = BTreeMap<TableId, Fold>;

pub struct Writer {
    pub epoch: u64,
    tables: BTreeMap<TableId, TargetTable>,
    /// Tables that the open transaction created.
    defined: Vec<TableId>,
    /// Tables that the open transaction has locked and checked.
    guarded: BTreeSet<TableId>,
    folds: Folds,
    folded_bytes: usize,
    pipeline: Pipeline,
    /// A pipeline that the server is working on, with the changes to write again should it fail.
    unsettled: Option<(Sent, Folds)>,
    copier: Copier,
}

impl Writer {
    pub fn join(session: &mut Session, epoch: u64, catalog: Catalog) -> Result<Self> {
        checkpoint::mark_writer(session)?;
        checkpoint::require_epoch(session, epoch)?;
        let tables = TargetTable::find_all(&mut session.connection, catalog.tables)?;
        let tables = tables.into_iter().map(|table| (table.source.id, table)).collect();
        let (defined, guarded, folds, folded_bytes, pipeline, unsettled, copier) = Default::default();
        Ok(Self { epoch, tables, defined, guarded, folds, folded_bytes, pipeline, unsettled, copier })
    }

    pub fn tables(&self) -> impl Iterator<Item = &TargetTable> {
        self.tables.values()
    }

    pub fn table(&self, id: TableId) -> Result<&TargetTable> {
        find(&self.tables, id)
    }

    pub fn write_rows(&mut self, session: &mut Session, id: TableId, rows: Rows) -> Result<()> {
        self.guard(session, &[id])?;
        let table = find(&self.tables, id)?;
        self.copier.load(&mut session.connection, table, &RowsReader::decode(rows.arrow, &table.cell_types)?)
    }

    pub fn apply(&mut self, session: &mut Session, changes: Changes) -> Result<()> {
        match changes {
            Changes::Heartbeat | Changes::Restamp(_) => Ok(()),
            Changes::Rows(tables) => {
                tables.into_iter().try_for_each(|changes| self.fold(changes))?;
                if self.folded_bytes >= FOLD_BYTES { self.flush(session) } else { Ok(()) }
            }
            Changes::Truncate(tables) => self.truncate(session, &tables),
            Changes::Define(table) if !self.tables.contains_key(&table.id) => self.define(session, table),
            Changes::Cascade(cascade) => super::cascade::follow(session, self, cascade),
            Changes::Define(_) | Changes::Reload(_) => Err(Fault::unsupported_change()),
        }
    }

    pub fn commit(&mut self, session: &mut Session, edits: &[Edit]) -> Result<()> {
        self.flush(session)?;
        self.settle(session)?;
        if edits.is_empty() && !session.connection.in_transaction() {
            return checkpoint::require_epoch(session, self.epoch);
        }
        begin(session)?;
        checkpoint::require_epoch(session, self.epoch)?;
        checkpoint::write(session, edits)?;
        session.connection.run("COMMIT")?;
        (self.defined, self.guarded) = Default::default();
        Ok(())
    }

    pub fn rollback(&mut self, session: &mut Session) -> Result<()> {
        self.settle(session)?;
        (self.guarded, self.folds, self.folded_bytes) = Default::default();
        self.defined.drain(..).for_each(|id| _ = self.tables.remove(&id));
        session.connection.run("ROLLBACK").map(drop)
    }

    pub fn push(&mut self, table: TableId, changes: batch::Changes) {
        self.folds.entry(table).or_default().push(changes);
    }

    /// So that a query sees every change to the table so far.
    pub fn write_out(&mut self, session: &mut Session, table: TableId) -> Result<()> {
        if self.folds.contains_key(&table) {
            self.flush(session)?;
        }
        self.guard(session, &[table]).and_then(|()| self.settle(session))
    }

    fn fold(&mut self, TableChanges { table, rows, .. }: TableChanges) -> Result<()> {
        self.folded_bytes += rows.arrow.len();
        let changes = batch::Changes::decode(rows.arrow, &self.table(table)?.cell_types)?;
        self.push(table, changes);
        Ok(())
    }

    /// With triggers and foreign keys off, tables are independent, so their order does not matter.
    fn flush(&mut self, session: &mut Session) -> Result<()> {
        if self.folds.is_empty() {
            return Ok(());
        }
        let (folds, bytes) = (mem::take(&mut self.folds), mem::take(&mut self.folded_bytes));
        self.guard(session, &folds.keys().copied().collect::<Vec<_>>())?;
        if bytes > MAX_PIPELINED_BYTES {
            self.settle(session)?;
            return write(&self.tables, &folds, &mut self.copier, &mut Sink::Now(&mut session.connection));
        }
        self.pipeline.clear();
        self.pipeline.execute("SAVEPOINT pipelined", &[], 0)?;
        write(&self.tables, &folds, &mut self.copier, &mut Sink::Later(&mut self.pipeline))?;
        self.settle(session)?;
        self.unsettled = Some((self.pipeline.send(&mut session.connection)?, folds));
        Ok(())
    }

    /// Waits for whatever the server is still working on.
    fn settle(&mut self, session: &mut Session) -> Result<()> {
        let connection = &mut session.connection;
        self.copier.end(connection)?;
        let Some((sent, folds)) = self.unsettled.take() else { return Ok(()) };
        match sent.settle(connection) {
            Ok(true) => connection.run("RELEASE pipelined").map(drop),
            Err(fault) if fault.class == FaultClass::Transient => Err(fault),
            _ => {
                connection.run("ROLLBACK TO pipelined; RELEASE pipelined")?;
                write(&self.tables, &folds, &mut self.copier, &mut Sink::Now(connection))
            }
        }
    }

    fn guard(&mut self, session: &mut Session, ids: &[TableId]) -> Result<()> {
        let new: Vec<_> = ids.iter().filter(|id| self.guarded.insert(**id)).collect();
        if new.is_empty() {
            return Ok(());
        }
        self.settle(session)?;
        let tables = new.into_iter().map(|id| find(&self.tables, *id)).collect::<Result<Vec<_>>>()?;
        let looks = guard::lock(session, &tables)?;
        let looks = || tables.iter().zip(&looks);
        let altered: Vec<_> =
            looks().filter(|(table, now)| table.shape != now.shape).map(|(it, _)| it.source.clone()).collect();
        let may_fire: Vec<_> = looks().filter(|(_, now)| now.may_fire).map(|(table, _)| table.source.id).collect();
        if !altered.is_empty() {
            let found = TargetTable::find_all(&mut session.connection, altered)?;
            self.tables.extend(found.into_iter().map(|table| (table.source.id, table)));
        }
        if may_fire.is_empty() {
            return Ok(());
        }
        Fault::unless_ready(&triggers::firing(session, may_fire.iter().map(|id| self.tables[id].oid), true)?)
    }

    fn truncate(&mut self, session: &mut Session, ids: &[TableId]) -> Result<()> {
        ids.iter().for_each(|id| _ = self.folds.remove(id));
        self.guard(session, ids)?;
        self.settle(session)?;
        let connection = &mut session.connection;
        let mut names = Vec::new();
        for id in ids {
            // Truncating an empty table would still hold an exclusive lock and make new files.
            let name = format!("ONLY {}", self.table(*id)?.name);
            names.extend(connection.exists(&format!("SELECT FROM {name}"), &[])?.then_some(name));
        }
        if names.is_empty() {
            return Ok(());
        }
        match connection.attempt(|server| server.run(&format!("TRUNCATE {}", list(&names))))? {
            // Refused for a table that another's foreign key points to, or that has deferred checks pending.
            Err(fault) if matches!(sqlstate(&fault), "0A000" | "55006") => {
                connection.atomically(&names.iter().map(|name| format!("DELETE FROM {name}")).collect::<Vec<_>>())
            }
            outcome => outcome.map(drop),
        }
    }

    fn define(&mut self, session: &mut Session, table: Table) -> Result<()> {
        self.flush(session)?;
        self.settle(session)?;
        begin(session)?;
        let planner = Planner::for_table(&mut session.connection, &table)?;
        planner.run(session)?;
        let connection = &mut session.connection;
        let parent = table.parent.map(|parent| self.table(parent)).transpose()?;
        let attachment = planner.attachment(&table, parent.map(|parent| &parent.source))?;
        for table in TargetTable::find_all(connection, vec![table])? {
            if connection.exists(&format!("SELECT FROM ONLY {}", table.name), &[])? {
                let problem = format!(
                    "Table {} is new on the source, but holds rows on the target. Empty it.",
                    table.source.label()
                );
                return Fault::unless_ready(&[problem]);
            }
            finish::add_missing(connection, &table)?;
            self.defined.push(table.source.id);
            self.tables.insert(table.source.id, table);
        }
        connection.atomically(attachment.as_slice())
    }
}

fn write(
    tables: &BTreeMap<TableId, TargetTable>,
    folds: &Folds,
    copier: &mut Copier,
    sink: &mut Sink<'_>,
) -> Result<()> {
    folds.iter().try_for_each(|(id, fold)| {
        let table = find(tables, *id)?;
        apply::write(sink, copier, table, &fold.net(&table.source)?)
    })
}

fn find(tables: &BTreeMap<TableId, TargetTable>, id: TableId) -> Result<&TargetTable> {
    tables.get(&id).ok_or_else(|| Fault::unknown_table(id))
}

fn begin(session: &mut Session) -> Result<()> {
    if !session.connection.in_transaction() {
        session.connection.run(guard::BEGIN)?;
    }
    Ok(())
}
