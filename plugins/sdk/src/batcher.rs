//! Gathers a source's changes into batches.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use crate::batch::{BATCH_BYTES, ChangesBuilder};
use crate::{ChangeBatch, Changes, Fault, Order, Position, Result, Rows, Table, TableChanges, TableId, Transaction};

/// A source's own form of a position, which it moves at every commit.
pub trait Boundary {
    fn order(&self) -> Order;

    /// Called once for each batch.
    fn position(&self) -> Position;
}

/// For each transaction call [`begin`](Self::begin), [`add`](Self::add) and [`commit`](Self::commit). Call
/// [`seal`](Self::seal) when it is overfull or the log is quiet, and hand on what is ready.
pub struct Batcher<B> {
    /// The last transaction boundary read. Move it between transactions, and just before [`commit`](Self::commit).
    pub boundary: B,
    /// The boundary at which the last batch ended. None if it ended inside a transaction.
    sealed_at: Option<Order>,
    open: Option<Transaction>,
    transactions: Vec<Transaction>,
    tables: BTreeMap<(TableId, u32), ChangesBuilder>,
    changes: u32,
    bytes: usize,
    ready: VecDeque<ChangeBatch>,
}

impl<B: Boundary> Batcher<B> {
    pub fn new(boundary: B) -> Self {
        let (open, transactions, tables, changes, bytes, ready) = Default::default();
        Self { sealed_at: Some(boundary.order()), boundary, open, transactions, tables, changes, bytes, ready }
    }

    pub fn in_transaction(&self) -> bool {
        self.open.is_some()
    }

    /// When the oldest change that is not yet in a batch was committed.
    pub fn waiting_since(&self) -> Option<i64> {
        self.transactions.first().map(|transaction| transaction.committed_at)
    }

    /// When the last change of the next batch was committed.
    pub fn last_committed_at(&self) -> Option<i64> {
        Some(self.ready.front()?.transactions.last()?.committed_at)
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn take_ready(&mut self) -> Option<ChangeBatch> {
        self.ready.pop_front()
    }

    pub fn begin(&mut self, order: Order, committed_at: i64) -> Result<()> {
        match self.open.replace(Transaction { order, committed_at, changes: 0 }) {
            None => Ok(()),
            Some(_) => Err(Fault::transient("connection-lost", "the stream broke off inside a transaction")),
        }
    }

    /// For a log that does not mark where transactions end. What follows gets an order of its own, by which it is told
    /// from a replay, and yet the target cannot commit before [`commit`](Self::commit).
    pub fn step(&mut self, order: Order, committed_at: i64) {
        let earlier = self.open.replace(Transaction { order, committed_at, changes: 0 });
        self.transactions.extend(earlier.filter(|transaction| transaction.changes > 0));
    }

    pub fn commit(&mut self) -> Result<()> {
        self.transactions.extend(self.open.take().filter(|transaction| transaction.changes > 0));
        // The target cannot commit between the parts of a large transaction, so its last part goes at once.
        if self.bytes >= BATCH_BYTES || self.sealed_at.is_none() { self.seal() } else { Ok(()) }
    }

    /// Forgets the open transaction if nothing of it was added, so that those before it can still be sealed.
    pub fn abandon(&mut self) {
        self.open.take_if(|open| open.changes == 0 && self.sealed_at.is_some());
    }

    /// Adds one change that took `bytes` in the log. `fill` gets its number, and adds its row after any old values.
    #[inline]
    pub fn add(
        &mut self,
        table: &Table,
        bytes: usize,
        fill: impl FnOnce(&mut ChangesBuilder, u32) -> Result<()>,
    ) -> Result<()> {
        let outside = || Fault::needs_operator("protocol-error", "the log has a change outside any transaction");
        self.open.as_mut().ok_or_else(outside)?.changes += 1;
        let builder = self.tables.entry((table.id, table.version));
        fill(builder.or_insert_with(|| ChangesBuilder::new(&table.cell_types())), self.changes)?;
        self.changes += 1;
        // A NULL takes next to nothing in a log, and up to sixteen bytes in a batch.
        self.bytes += bytes + 4 * table.columns.len();
        Ok(())
    }

    /// The slack lets most batches end at a commit, where the target can commit too.
    pub fn is_overfull(&self) -> bool {
        self.bytes >= 2 * BATCH_BYTES
    }

    /// Adds a record of another kind, in order with the rows.
    pub fn interject(&mut self, changes: Changes) -> Result<()> {
        self.seal()?;
        let transactions = self.open.iter().map(|transaction| Transaction { changes: 1, ..*transaction }).collect();
        self.emit(transactions, changes);
        Ok(())
    }

    /// Makes a batch of the rows so far, or else a heartbeat if the position has moved.
    pub fn seal(&mut self) -> Result<()> {
        if let Some(open) = self.open.as_mut().filter(|open| open.changes > 0) {
            self.transactions.push(*open);
            open.changes = 0;
        }
        let tables = mem::take(&mut self.tables).into_iter().map(|((table, version), mut builder)| {
            Ok(TableChanges { table, version, rows: Rows { count: builder.rows() as u32, arrow: builder.finish()? } })
        });
        let tables = tables.collect::<Result<Vec<_>>>()?;
        (self.changes, self.bytes) = (0, 0);
        if !tables.is_empty() {
            let transactions = mem::take(&mut self.transactions);
            self.emit(transactions, Changes::Rows(tables));
        } else if self.open.is_none() && self.sealed_at != Some(self.boundary.order()) {
            self.emit(Vec::new(), Changes::Heartbeat);
        }
        Ok(())
    }

    fn emit(&mut self, transactions: Vec<Transaction>, changes: Changes) {
        self.sealed_at = self.open.is_none().then(|| self.boundary.order());
        let end = self.sealed_at.map(|_| self.boundary.position());
        self.ready.push_back(ChangeBatch { transactions, changes, end });
    }
}
