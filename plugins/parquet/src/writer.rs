//! The open transaction of a target that has joined an epoch.

use std::collections::BTreeMap;
use std::mem;
use std::rc::Rc;

use sqlflow_sdk::batch::RowsReader;
use sqlflow_sdk::cascade::Search;
use sqlflow_sdk::*;

use crate::design;
use crate::history::{History, Stage};
use crate::lookup::Wanted;
use crate::state::{State, Store, published};

/// What the changes of one step of a cascade count as, since they come decoded and with no size.
const CASCADE_BYTES: usize = 1024;

pub struct Writer {
    store: Store,
    epoch: u64,
    tables: Rc<[Table]>,
    stage: Stage,
    committed_sequence: i64,
    histories: BTreeMap<TableId, History>,
    /// The folders whose files the commit removes.
    emptied: Vec<String>,
}

impl Writer {
    pub fn new(store: Store, state: &State, tables: Vec<Table>, file_bytes: u64) -> Self {
        let prefix = format!("{}/{}-", store.staging_folder(), names::random());
        Self {
            store,
            epoch: state.checkpoint.epoch,
            tables: tables.into(),
            stage: Stage { prefix, files: 0, file_bytes, sequence: state.sequence },
            committed_sequence: state.sequence,
            histories: BTreeMap::new(),
            emptied: Vec::new(),
        }
    }

    pub fn load(&mut self, table: TableId, rows: Rows) -> Result<()> {
        self.history(table)?.0.load(rows.arrow)?;
        self.make_room()
    }

    pub fn apply(&mut self, transactions: &[Transaction], changes: Changes) -> Result<()> {
        match changes {
            Changes::Heartbeat | Changes::Restamp(_) => {}
            Changes::Rows(parts) => parts.into_iter().try_for_each(|part| self.arrive(transactions, part))?,
            Changes::Truncate(ids) => ids.into_iter().try_for_each(|id| self.truncate(id, transactions.first()))?,
            Changes::Cascade(cascade) => {
                let transaction = *transactions.first().ok_or_else(outside_transactions)?;
                cascade::follow(cascade, &self.tables.clone(), &mut Cascading { writer: self, transaction })?;
            }
            Changes::Define(_) | Changes::Reload(_) => return Err(Fault::unsupported_change()),
        }
        self.make_room()
    }

    pub fn commit(&mut self, edits: Vec<Edit>) -> Result<()> {
        let (mut histories, emptied) = (mem::take(&mut self.histories), mem::take(&mut self.emptied));
        if edits.is_empty() && histories.is_empty() && emptied.is_empty() {
            return self.store.read()?.checkpoint.require_epoch(self.epoch);
        }
        for history in histories.values_mut() {
            history.write_out(&mut self.stage)?;
            history.close_file()?;
        }
        self.committed_sequence = self.stage.sequence;
        self.store.commit(|state| {
            state.checkpoint.require_epoch(self.epoch)?;
            for folder in emptied {
                published(&folder)?.into_iter().for_each(|(path, _)| state.remove(path));
            }
            for History { staged, folder, .. } in histories.into_values() {
                staged.into_iter().for_each(|(path, _)| state.publish(path, &folder));
            }
            state.sequence = state.sequence.max(self.committed_sequence);
            state.checkpoint.edit(edits);
            Ok(())
        })
    }

    pub fn rollback(&mut self) -> Result<()> {
        self.stage.sequence = self.committed_sequence;
        self.emptied.clear();
        for mut history in mem::take(&mut self.histories).into_values() {
            history.close_file()?;
            history.staged.iter().try_for_each(|(path, _)| folder::remove(path))?;
        }
        Ok(())
    }

    /// Commits an empty file for a table that has none, so that readers find its columns.
    pub fn ensure_file(&mut self, table: TableId) -> Result<()> {
        if !published(&design::folder(find(&self.tables, table)?))?.is_empty() {
            return Ok(());
        }
        let (history, stage) = self.history(table)?;
        history.open_file(stage)?;
        self.commit(Vec::new())
    }

    pub fn committed_rows(&self, table: TableId) -> Result<Rows> {
        let table = find(&self.tables, table)?;
        let current = History::new(table.clone()).current(&Vec::from_iter(0..table.columns.len()), &Wanted::All)?;
        rows::encode(table, current.to_rows())
    }

    fn history(&mut self, id: TableId) -> Result<(&mut History, &mut Stage)> {
        let table = find(&self.tables, id)?;
        Ok((self.histories.entry(id).or_insert_with(|| History::new(table.clone())), &mut self.stage))
    }

    /// With no transaction it is the host's own, before a load, and leaves no history.
    fn truncate(&mut self, table: TableId, transaction: Option<&Transaction>) -> Result<()> {
        let Some(transaction) = transaction else {
            self.emptied.push(design::folder(find(&self.tables, table)?));
            return Ok(());
        };
        let (history, stage) = self.history(table)?;
        history.truncate(stage, transaction)
    }

    fn arrive(&mut self, transactions: &[Transaction], TableChanges { table, rows, .. }: TableChanges) -> Result<()> {
        let (bytes, (history, _)) = (rows.arrow.len(), self.history(table)?);
        let changes = batch::Changes::decode(rows.arrow, &history.table.cell_types())?;
        // For each transaction, the number of the first change that follows it.
        let ends = Vec::from_iter(transactions.iter().scan(0, |end, transaction| {
            *end += transaction.changes;
            Some(*end)
        }));
        let owner = |row| transactions.get(ends.partition_point(|end| *end <= changes.number(row))).copied();
        let owners = (0..changes.operations().len()).map(owner).collect::<Option<_>>();
        history.arrive(changes, owners.ok_or_else(outside_transactions)?, bytes);
        Ok(())
    }

    fn make_room(&mut self) -> Result<()> {
        while self.histories.values().map(History::held_bytes).sum::<usize>() >= self.stage.group_bytes() {
            let fullest = self.histories.values_mut().max_by_key(|history| history.held_bytes());
            fullest.expect("one holds something").write_out(&mut self.stage)?;
        }
        Ok(())
    }
}

struct Cascading<'a> {
    writer: &'a mut Writer,
    transaction: Transaction,
}

impl cascade::Rows for Cascading<'_> {
    fn find(&mut self, search: &Search<'_>) -> Result<RowsReader> {
        let (history, stage) = self.writer.history(search.table.id)?;
        history.complete(stage)?;
        history.current(&search.wanted, &Wanted::Matches(search))
    }

    fn change(&mut self, table: TableId, changes: batch::Changes) -> Result<()> {
        let transactions = vec![self.transaction; changes.operations().len()];
        self.writer.history(table)?.0.arrive(changes, transactions, CASCADE_BYTES);
        Ok(())
    }
}

fn find(tables: &[Table], id: TableId) -> Result<&Table> {
    tables.iter().find(|table| table.id == id).ok_or_else(|| Fault::unknown_table(id))
}

fn outside_transactions() -> Fault {
    Fault::needs_operator("malformed-batch", "a change belongs to no transaction")
}
