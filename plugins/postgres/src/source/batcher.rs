//! Gathers decoded changes into batches.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use sqlflow_sdk::batch::{BATCH_BYTES, ChangesBuilder, Operation};
use sqlflow_sdk::{ChangeBatch, Changes, Fault, Position, Result, Rows, TableChanges, TableId, Transaction};

use super::label::row_label;
use super::pgoutput::{Cell, Tuple};
use super::slot::Lsn;
use super::watch::Captured;
use crate::wire::malformed;

/// Where a table's columns are in its tuples, which may hold generated columns too.
pub struct Layout {
    pub places: Vec<usize>,
    pub width: usize,
}

pub struct Batcher {
    source: String,
    /// The last transaction boundary read.
    position: Lsn,
    /// The last one handed over, unless a batch has stopped short of one since.
    sealed_at: Option<Lsn>,
    open: Option<Transaction>,
    transactions: Vec<Transaction>,
    tables: BTreeMap<(TableId, u32), ChangesBuilder>,
    changes: u32,
    bytes: usize,
    ready: VecDeque<ChangeBatch>,
}

impl Batcher {
    pub fn new(start: Position) -> Self {
        let position = Lsn::of(&start);
        let (open, transactions, tables, changes, bytes, ready) = Default::default();
        Self {
            source: start.source,
            position,
            sealed_at: Some(position),
            open,
            transactions,
            tables,
            changes,
            bytes,
            ready,
        }
    }

    pub fn position(&self) -> Lsn {
        self.position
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

    pub fn take_ready(&mut self) -> Option<ChangeBatch> {
        self.ready.pop_front()
    }

    pub fn begin(&mut self, commit_start: Lsn, committed_at: i64) -> Result<()> {
        // One past the start of its commit record is the first position that covers it.
        match self.open.replace(Transaction { order: Lsn(commit_start.0 + 1).order(), committed_at, changes: 0 }) {
            None => Ok(()),
            Some(_) => Err(Fault::transient("connection-lost", "the stream broke off inside a transaction")),
        }
    }

    pub fn commit(&mut self, end: Lsn) -> Result<()> {
        self.transactions.extend(self.open.take().filter(|transaction| transaction.changes > 0));
        self.advance(end);
        // The target cannot commit between the parts of a large transaction, so its last part goes at once.
        if self.bytes >= BATCH_BYTES || self.sealed_at.is_none() { self.seal() } else { Ok(()) }
    }

    pub fn advance(&mut self, to: Lsn) {
        if self.open.is_none() {
            self.position = self.position.max(to);
        }
    }

    /// Adds one change: a row, after its old values if it has them.
    pub fn add(
        &mut self,
        table: &Captured,
        layout: &Layout,
        rows: &[(Operation, &Tuple<'_>)],
        bytes: usize,
    ) -> Result<()> {
        self.open.as_mut().ok_or_else(|| malformed("a change outside a transaction"))?.changes += 1;
        let Captured { table, forms, .. } = table;
        let builder =
            self.tables.entry((table.id, table.version)).or_insert_with(|| ChangesBuilder::new(&table.cell_types()));
        for (operation, tuple) in rows {
            if tuple.cells.len() != layout.width {
                return Err(malformed(format!("a row of {} with another number of columns", table.label())));
            }
            let cell = |index: usize| tuple.cells[layout.places[index]];
            let locate = |fault: Fault, index: usize| {
                let row = row_label(table, forms, cell);
                fault.at(format!("{row}, column {}", table.columns[index].name))
            };
            builder.add(*operation, self.changes, |index, column| {
                match cell(index) {
                    Cell::Unchanged => return Ok(false),
                    Cell::Null if tuple.key_only => return Ok(false),
                    Cell::Null => column.push_null(),
                    Cell::Text(text) => forms[index].read_text(text, column).map_err(|fault| locate(fault, index))?,
                    Cell::Binary(bytes) => {
                        forms[index].read_binary(bytes, column).map_err(|fault| locate(fault, index))?
                    }
                }
                Ok::<_, Fault>(true)
            })?;
        }
        self.changes += 1;
        // A NULL takes one byte in the stream and up to sixteen in a batch.
        self.bytes += bytes + 4 * layout.width;
        Ok(())
    }

    /// The slack lets most batches end at a commit, where the target can commit too.
    pub fn is_overfull(&self) -> bool {
        self.bytes >= 2 * BATCH_BYTES
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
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
        } else if self.open.is_none() && self.sealed_at != Some(self.position) {
            self.emit(Vec::new(), Changes::Heartbeat);
        }
        Ok(())
    }

    fn emit(&mut self, transactions: Vec<Transaction>, changes: Changes) {
        self.sealed_at = self.open.is_none().then_some(self.position);
        let end = self.sealed_at.map(|end| end.position(&self.source));
        self.ready.push_back(ChangeBatch { transactions, changes, end });
    }
}
