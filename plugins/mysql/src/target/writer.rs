//! The open transaction: loaded rows, folded changes, and the commit that carries the checkpoint.

use std::collections::BTreeMap;
use std::mem;
use std::rc::Rc;

use sqlflow_sdk::batch::{self, RowsReader};
use sqlflow_sdk::{Cascade, Catalog, Changes, Edit, Fault, Fold, Result, Rows, TableChanges, TableId};

use super::bulk::{Destination, Portion, RowSet};
use super::deferred::{Bundle, Deferred};
use super::existing::{self, Tables, TargetTable};
use super::staging::Computed;
use super::{Session, apply, cascade, checkpoint};
use crate::sql::identifier;

/// Changes are folded until the commit, or until this much is held.
const FOLD_BYTES: usize = 6 << 20;

pub struct Writer {
    pub epoch: u64,
    pub tables: Tables,
    in_transaction: bool,
    folds: BTreeMap<TableId, Fold>,
    /// They reach no table that has a fold.
    deferred: Deferred,
    /// Of the folds and the deferred cascades together.
    folded_bytes: usize,
    /// Loaded rows that the server is working on while the next are made ready.
    unsettled: Option<(Rc<Loaded>, Portion)>,
}

struct Loaded {
    table: Rc<TargetTable>,
    rows: RowsReader,
}

impl Loaded {
    fn destination(&self) -> Destination<'_> {
        Destination { table: &self.table.name, fields: self.table.carried() }
    }

    fn rows(&self) -> impl RowSet<'_> {
        let cell = |row, column| Some(self.rows.get(row, column));
        Computed { table: &self.table.source, count: self.rows.rows(), cell, own_cell: cell }
    }
}

impl Writer {
    pub fn join(session: &mut Session, epoch: u64, catalog: Catalog) -> Result<Self> {
        checkpoint::mark_writer(session)?;
        checkpoint::require_epoch(session, epoch)?;
        let (in_transaction, folds, deferred, folded_bytes, unsettled) = Default::default();
        Ok(Self {
            epoch,
            tables: Tables::new(catalog.tables),
            in_transaction,
            folds,
            deferred,
            folded_bytes,
            unsettled,
        })
    }

    pub fn write_rows(&mut self, session: &mut Session, id: TableId, rows: Rows) -> Result<()> {
        let table = self.guard(session, id)?;
        let loaded = Rc::new(Loaded { rows: RowsReader::decode(rows.arrow, &table.cell_types)?, table });
        let mut unsent = 0..loaded.rows.rows();
        while !unsent.is_empty() {
            let mut portion = loaded.destination().encode(session, &loaded.rows(), unsent.clone())?;
            self.settle(session)?;
            loaded.destination().send(session, &mut portion)?;
            unsent.start = portion.rows.end;
            self.unsettled = Some((loaded.clone(), portion));
        }
        Ok(())
    }

    pub fn apply(&mut self, session: &mut Session, changes: Changes) -> Result<()> {
        match changes {
            Changes::Heartbeat | Changes::Restamp(_) => {}
            Changes::Rows(tables) => tables.into_iter().try_for_each(|changes| self.fold(session, changes))?,
            Changes::Truncate(tables) => tables.into_iter().try_for_each(|id| self.truncate(session, id))?,
            Changes::Cascade(cascade) => self.defer(session, cascade)?,
            Changes::Define(_) | Changes::Reload(_) => return Err(Fault::unsupported_change()),
        }
        if self.folded_bytes >= FOLD_BYTES { self.flush(session) } else { Ok(()) }
    }

    /// At once and for good. If the checkpoint does not follow, the host only empties them again.
    pub fn empty_for_load(&mut self, session: &mut Session, tables: &[TableId]) -> Result<()> {
        for id in tables {
            let name = &self.tables.source(*id)?.name;
            if existing::has_rows(&mut session.connection, name)? {
                checkpoint::require_epoch(session, self.epoch)?;
                session.connection.run(&format!("TRUNCATE {}", identifier(name)))?;
            }
        }
        Ok(())
    }

    pub fn commit(&mut self, session: &mut Session, edits: &[Edit]) -> Result<()> {
        self.settle(session)?;
        self.flush(session)?;
        if edits.is_empty() && !self.in_transaction {
            return checkpoint::require_epoch(session, self.epoch);
        }
        self.begin(session)?;
        checkpoint::require_epoch(session, self.epoch)?;
        checkpoint::write(session, edits)?;
        self.end(session, "COMMIT")
    }

    pub fn rollback(&mut self, session: &mut Session) -> Result<()> {
        self.settle(session)?;
        (self.folds, self.deferred, self.folded_bytes) = Default::default();
        self.end(session, "ROLLBACK")
    }

    fn fold(&mut self, session: &mut Session, TableChanges { table, rows, .. }: TableChanges) -> Result<()> {
        if self.deferred.reaches(table) {
            self.write_cascades(session)?;
        }
        self.folded_bytes += rows.arrow.len();
        let changes = batch::Changes::decode(rows.arrow, &self.tables.source(table)?.cell_types())?;
        self.folds.entry(table).or_default().push(changes);
        Ok(())
    }

    /// TRUNCATE would commit what came before it, without the checkpoint.
    fn truncate(&mut self, session: &mut Session, id: TableId) -> Result<()> {
        self.write_cascades(session)?;
        self.folds.remove(&id);
        let table = self.guard(session, id)?;
        session.write(&format!("DELETE FROM {}", table.name)).map(drop)
    }

    fn defer(&mut self, session: &mut Session, cascade: Cascade) -> Result<()> {
        self.folded_bytes += 2 * cascade.matches.arrow.len();
        let bundle = Bundle::decode(&self.tables, cascade)?;
        if !self.deferred.has_room_for(&bundle) {
            self.write_cascades(session)?;
        }
        self.write_folds(session, |table| bundle.reach.contains(&table))?;
        self.deferred.add(bundle);
        Ok(())
    }

    fn flush(&mut self, session: &mut Session) -> Result<()> {
        self.folded_bytes = 0;
        self.write_cascades(session).and_then(|()| self.write_folds(session, |_| true))
    }

    /// With foreign keys off and no triggers, tables are independent, so their order does not matter.
    fn write_folds(&mut self, session: &mut Session, chosen: impl Fn(TableId) -> bool) -> Result<()> {
        for (id, fold) in self.folds.extract_if(.., |id, _| chosen(*id)).collect::<Vec<_>>() {
            let table = self.guard(session, id)?;
            apply::write(session, &table, &fold.net(&table.source)?)?;
        }
        Ok(())
    }

    fn write_cascades(&mut self, session: &mut Session) -> Result<()> {
        for bundle in self.deferred.take() {
            self.begin(session)?;
            cascade::apply(session, &mut self.tables, bundle)?;
        }
        Ok(())
    }

    fn settle(&mut self, session: &mut Session) -> Result<()> {
        let Some((loaded, portion)) = self.unsettled.take() else { return Ok(()) };
        loaded.destination().settle(session, &portion, &loaded.rows())
    }

    fn guard(&mut self, session: &mut Session, id: TableId) -> Result<Rc<TargetTable>> {
        if !self.tables.is_guarded(id) {
            self.settle(session).and_then(|()| self.begin(session))?;
        }
        self.tables.guard(&mut session.connection, id)
    }

    fn begin(&mut self, session: &mut Session) -> Result<()> {
        if mem::replace(&mut self.in_transaction, true) { Ok(()) } else { session.connection.run("BEGIN").map(drop) }
    }

    fn end(&mut self, session: &mut Session, statement: &str) -> Result<()> {
        self.in_transaction = false;
        self.tables.end_transaction();
        session.connection.run(statement).map(drop)
    }
}
