//! One table's rows and changes since the last commit, on their way into files.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use sqlflow_sdk::batch::{CellType, Changes, Operation, RowsBuilder, RowsReader, Value};
use sqlflow_sdk::{Fault, Result, Table, Transaction};

use crate::design;
use crate::files::OpenFile;
use crate::lookup::{self, Wanted};

/// What all tables of one writer share.
pub struct Stage {
    /// Of the paths of this writer's files.
    pub prefix: String,
    pub files: u64,
    pub file_bytes: u64,
    pub sequence: i64,
}

/// Changes as they came, each with its transaction.
struct Arrival {
    changes: Changes,
    transactions: Vec<Transaction>,
}

pub struct History {
    pub table: Table,
    pub folder: String,
    pub layout: Vec<(String, CellType)>,
    /// From the oldest to the newest: whole files, the one being written, rows that are ready for it, and the rest.
    pub staged: Vec<(String, u64)>,
    open: Option<OpenFile>,
    pub ready: Vec<RowsReader>,
    arrivals: Vec<Arrival>,
    /// Of the last two.
    pub held_bytes: usize,
}

impl History {
    pub fn new(table: Table) -> History {
        let (staged, open, ready, arrivals, held_bytes) = Default::default();
        History {
            folder: design::folder(&table),
            layout: design::layout(&table),
            table,
            staged,
            open,
            ready,
            arrivals,
            held_bytes,
        }
    }

    pub fn load(&mut self, arrow: Vec<u8>) -> Result<()> {
        self.held_bytes += arrow.len();
        let (rows, mut built) = (RowsReader::decode(arrow, &self.table.cell_types())?, self.builder());
        (0..rows.rows()).try_for_each(|row| add(&mut built, "load", 0, None, |column| rows.get(row, column)))?;
        self.finish(built)
    }

    /// `transactions` has one for each row.
    pub fn arrive(&mut self, changes: Changes, transactions: Vec<Transaction>, bytes: usize) {
        self.held_bytes += bytes + size_of_val(&transactions[..]);
        self.arrivals.push(Arrival { changes, transactions });
    }

    pub fn truncate(&mut self, stage: &mut Stage, transaction: &Transaction) -> Result<()> {
        self.complete(stage)?;
        let mut built = self.builder();
        stage.sequence += 1;
        add(&mut built, "truncate", stage.sequence, Some(transaction), |_| Value::Null)?;
        self.finish(built)
    }

    /// Makes a whole row of each change. A log leaves out large values that stay the same, and readers expect them.
    pub fn complete(&mut self, stage: &mut Stage) -> Result<()> {
        let arrivals = std::mem::take(&mut self.arrivals);
        if arrivals.is_empty() {
            return Ok(());
        }
        let (identity, width) = (self.table.identity(), self.table.columns.len());
        let steps: Vec<_> = arrivals.iter().flat_map(steps).collect();
        let mut latest = HashMap::<_, Option<Vec<Value<'_>>>>::default();
        let incomplete = steps
            .iter()
            .filter(|step| step.operation != Operation::Delete && (0..width).any(|at| step.after(at).is_none()));
        let keys: Vec<Vec<_>> = incomplete
            .map(|step| identity.iter().map(|at| step.before(*at).unwrap_or(Value::Null)).collect())
            .collect();
        latest.extend(keys.iter().map(|key| (lookup::identity(key.iter().copied()), None)));
        let stored = if keys.is_empty() {
            None
        } else {
            Some(self.current(&(0..width).collect::<Vec<_>>(), &Wanted::keys(&keys))?)
        };
        for (stored, row) in stored.iter().flat_map(|stored| (0..stored.rows()).map(move |row| (stored, row))) {
            latest.insert(
                lookup::identity(identity.iter().map(|at| stored.get(row, *at))),
                Some((0..width).map(|at| stored.get(row, at)).collect()),
            );
        }

        let mut built = self.builder();
        for step in &steps {
            let mut put = |operation, cells: &[Value<'_>]| {
                stage.sequence += 1;
                add(&mut built, operation, stage.sequence, Some(step.transaction), |column| cells[column])
            };
            let key_of = |cells: &[Value<'_>]| lookup::identity(identity.iter().map(|at| cells[*at]));
            let old: Vec<_> = (0..width).map(|at| step.before(at).unwrap_or(Value::Null)).collect();
            if step.operation == Operation::Delete {
                put("delete", &old)?;
                continue;
            }
            let (old_key, lost) = (key_of(&old), || Fault::diverged().at(self.table.row_label(|at| step.before(at))));
            let earlier = latest.get(&old_key).and_then(Option::as_ref);
            let new = (0..width)
                .map(|at| step.after(at).or_else(|| Some(earlier?[at])))
                .collect::<Option<Vec<_>>>()
                .ok_or_else(lost)?;
            let new_key = key_of(&new);
            match step.operation {
                Operation::Update if new_key == old_key => put("update", &new)?,
                Operation::Update => put("delete", &old).and_then(|()| put("insert", &new))?,
                _ => put("insert", &new)?,
            }
            if let Entry::Occupied(mut known) = latest.entry(new_key) {
                known.insert(Some(new));
            }
        }
        self.finish(built)
    }

    /// Writes what is held as one row group.
    pub fn write_out(&mut self, stage: &mut Stage) -> Result<()> {
        self.complete(stage)?;
        let ready = std::mem::take(&mut self.ready);
        self.held_bytes = 0;
        if ready.is_empty() {
            return Ok(());
        }
        let file = self.open_file(stage)?;
        file.write_group(&ready)?;
        if file.bytes() >= stage.file_bytes { self.close_file() } else { Ok(()) }
    }

    pub fn open_file(&mut self, stage: &mut Stage) -> Result<&mut OpenFile> {
        stage.files += u64::from(self.open.is_none());
        let file = self
            .open
            .take()
            .map_or_else(|| OpenFile::create(format!("{}{}", stage.prefix, stage.files), &self.table), Ok)?;
        Ok(self.open.insert(file))
    }

    pub fn close_file(&mut self) -> Result<()> {
        self.staged.extend(self.open.take().map(OpenFile::close).transpose()?);
        Ok(())
    }

    fn builder(&self) -> RowsBuilder {
        RowsBuilder::new(self.layout.iter().map(|(_, cell_type)| *cell_type))
    }

    fn finish(&mut self, mut built: RowsBuilder) -> Result<()> {
        let types: Vec<_> = self.layout.iter().map(|(_, cell_type)| *cell_type).collect();
        self.ready.push(RowsReader::decode(built.finish()?, &types)?);
        Ok(())
    }
}

/// One change.
struct Step<'a> {
    changes: &'a Changes,
    operation: Operation,
    row: usize,
    /// The row of its old values, which is `row` itself if it has none.
    old_row: usize,
    transaction: &'a Transaction,
}

impl<'a> Step<'a> {
    fn before(&self, column: usize) -> Option<Value<'a>> {
        self.changes.get(self.old_row, column)
    }

    fn after(&self, column: usize) -> Option<Value<'a>> {
        self.changes.get(self.row, column).or_else(|| self.before(column))
    }
}

fn steps(Arrival { changes, transactions }: &Arrival) -> impl Iterator<Item = Step<'_>> {
    let operations = changes.operations();
    operations.iter().enumerate().filter(|(_, operation)| **operation != Operation::Before).map(
        move |(row, operation)| {
            let old_row = row.checked_sub(1).filter(|above| operations[*above] == Operation::Before).unwrap_or(row);
            Step { changes, operation: *operation, row, old_row, transaction: &transactions[row] }
        },
    )
}

fn add<'v>(
    built: &mut RowsBuilder,
    operation: &str,
    sequence: i64,
    transaction: Option<&Transaction>,
    cell: impl Fn(usize) -> Value<'v>,
) -> Result<()> {
    let [own @ .., operations, sequences, positions, times] = built.add_row() else {
        unreachable!("the layout has them")
    };
    own.iter_mut().enumerate().try_for_each(|(column, into)| into.push(cell(column)))?;
    let position = transaction.map(|it| format!("{:016X}/{:016X}", it.order.major, it.order.minor));
    operations.push(Value::Text(operation))?;
    sequences.push(Value::Int(sequence))?;
    positions.push(position.as_deref().map_or(Value::Null, Value::Text))?;
    Ok(times.push(transaction.map_or(Value::Null, |it| Value::TimestampUtc(it.committed_at)))?)
}
