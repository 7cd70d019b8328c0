//! One table's rows and changes since the last commit, on their way into files.

use std::mem;

use foldhash::HashMap;
use sqlflow_sdk::batch::{CellType, Changes, Operation, RowsBuilder, RowsReader, Value};
use sqlflow_sdk::{Fault, Result, Table, Transaction};

use crate::design;
use crate::design::operation::{DELETE, INSERT, LOAD, TRUNCATE, UPDATE};
use crate::files::OpenFile;
use crate::lookup::{self, Wanted};

const GROUP_BYTES: u64 = 8 << 20;
/// The most of earlier rows that is read back at once to complete changes.
const LOOKUP_BYTES: usize = 32 << 20;

/// What all tables of one writer share.
pub struct Stage {
    /// A staged file's path is this and its number.
    pub prefix: String,
    pub files: u64,
    /// The size at which a file is closed.
    pub file_bytes: u64,
    /// The last `_sequence` given.
    pub sequence: i64,
}

impl Stage {
    /// What all tables together hold before a row group is written.
    pub fn group_bytes(&self) -> usize {
        GROUP_BYTES.min(self.file_bytes) as usize
    }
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
    ready_bytes: usize,
    arrived_bytes: usize,
}

impl History {
    pub fn new(table: Table) -> History {
        let (staged, open, ready, arrivals, ready_bytes, arrived_bytes) = Default::default();
        let (folder, layout) = (design::folder(&table), design::layout(&table));
        History { table, folder, layout, staged, open, ready, arrivals, ready_bytes, arrived_bytes }
    }

    pub fn held_bytes(&self) -> usize {
        self.ready_bytes + self.arrived_bytes
    }

    pub fn load(&mut self, arrow: Vec<u8>) -> Result<()> {
        let (rows, mut built) = (RowsReader::decode(arrow, &self.table.cell_types())?, self.builder());
        (0..rows.rows()).try_for_each(|row| add(&mut built, LOAD, 0, None, |column| rows.get(row, column)))?;
        self.finish(built)
    }

    /// `transactions` has one for each row.
    pub fn arrive(&mut self, changes: Changes, transactions: Vec<Transaction>, bytes: usize) {
        self.arrived_bytes += bytes + size_of_val(&transactions[..]);
        self.arrivals.push(Arrival { changes, transactions });
    }

    pub fn truncate(&mut self, stage: &mut Stage, transaction: &Transaction) -> Result<()> {
        self.complete(stage)?;
        let mut built = self.builder();
        stage.sequence += 1;
        add(&mut built, TRUNCATE, stage.sequence, Some(transaction), |_| Value::Null)?;
        self.finish(built)
    }

    /// Makes a whole row of each change. A log leaves out large values that stay the same, and readers expect them.
    pub fn complete(&mut self, stage: &mut Stage) -> Result<()> {
        let arrivals = mem::take(&mut self.arrivals);
        self.arrived_bytes = 0;
        let steps: Vec<_> = arrivals.iter().flat_map(steps).collect();
        let (mut rest, mut at_once) = (&steps[..], steps.len());
        while !rest.is_empty() {
            let (now, later) = rest.split_at(at_once.min(rest.len()));
            if self.try_complete(stage, now)? {
                rest = later;
            } else {
                at_once = now.len() / 2;
            }
        }
        Ok(())
    }

    /// False, with nothing done, if the steps need several earlier rows that are too large together.
    fn try_complete(&mut self, stage: &mut Stage, steps: &[Step<'_>]) -> Result<bool> {
        let (identity, width) = (self.table.identity(), self.table.columns.len());
        let key_of = |cells: &[Value<'_>]| lookup::identity(identity.iter().map(|at| cells[*at]));
        let partial = steps.iter().filter(|step| step.is_partial(width));
        let keys: Vec<_> = partial.map(|step| step.old_cells(identity.iter().copied())).collect();

        // The rows that partial changes need, each as the steps so far have left it.
        let stored;
        let mut needed: HashMap<_, _> = keys.iter().map(|key| (lookup::identity(key.iter().copied()), None)).collect();
        if !needed.is_empty() {
            let max_bytes = if needed.len() > 1 { LOOKUP_BYTES } else { usize::MAX };
            match self.current_within(max_bytes, &Vec::from_iter(0..width), &Wanted::keys(&keys))? {
                Some(rows) => stored = rows,
                None => return Ok(false),
            }
            let rows = (0..stored.rows()).map(|row| Vec::from_iter((0..width).map(|at| stored.get(row, at))));
            needed.extend(rows.map(|cells| (key_of(&cells), Some(cells))));
        }

        let (mut built, mut bytes) = (self.builder(), 0);
        for step in steps {
            // Whole rows can be far larger than the changes that were counted.
            if bytes >= stage.group_bytes() {
                self.finish(mem::replace(&mut built, self.builder()))?;
                self.write_ready(stage)?;
                bytes = 0;
            }
            let mut put = |operation, cells: &[Value<'_>]| {
                bytes += cells.iter().copied().map(lookup::bytes_of).sum::<usize>();
                stage.sequence += 1;
                add(&mut built, operation, stage.sequence, Some(step.transaction), |column| cells[column])
            };
            let old = step.old_cells(0..width);
            if step.operation == Operation::Delete {
                put(DELETE, &old)?;
                continue;
            }
            let old_key = key_of(&old);
            let earlier = needed.get(&old_key).and_then(Option::as_ref);
            let new: Option<Vec<_>> = (0..width).map(|at| step.after(at).or_else(|| Some(earlier?[at]))).collect();
            let new = new.ok_or_else(|| Fault::diverged().at(self.table.row_label(|at| step.before(at))))?;
            let new_key = key_of(&new);
            match step.operation {
                Operation::Update if new_key == old_key => put(UPDATE, &new)?,
                Operation::Update => put(DELETE, &old).and_then(|()| put(INSERT, &new))?,
                _ => put(INSERT, &new)?,
            }
            if let Some(latest) = needed.get_mut(&new_key) {
                *latest = Some(new);
            }
        }
        self.finish(built).map(|()| true)
    }

    /// Writes all that is held.
    pub fn write_out(&mut self, stage: &mut Stage) -> Result<()> {
        self.complete(stage)?;
        self.write_ready(stage)
    }

    fn write_ready(&mut self, stage: &mut Stage) -> Result<()> {
        let ready = mem::take(&mut self.ready);
        self.ready_bytes = 0;
        if ready.is_empty() {
            return Ok(());
        }
        let file = self.open_file(stage)?;
        file.write_group(&ready)?;
        if file.bytes() >= stage.file_bytes { self.close_file() } else { Ok(()) }
    }

    pub fn open_file(&mut self, stage: &mut Stage) -> Result<&mut OpenFile> {
        let file = match self.open.take() {
            Some(file) => file,
            None => {
                stage.files += 1;
                OpenFile::create(format!("{}{}", stage.prefix, stage.files), &self.table)?
            }
        };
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
        let arrow = built.finish()?;
        self.ready_bytes += arrow.len();
        self.ready.push(RowsReader::decode(arrow, &types)?);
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

    /// With NULL for those that are absent.
    fn old_cells(&self, columns: impl Iterator<Item = usize>) -> Vec<Value<'a>> {
        columns.map(|column| self.before(column).unwrap_or(Value::Null)).collect()
    }

    /// Whether it leaves a row of which it does not give every cell.
    fn is_partial(&self, width: usize) -> bool {
        self.operation != Operation::Delete && (0..width).any(|column| self.after(column).is_none())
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

/// Adds one row of a file: the table's cells, and then [`design::ADDED_COLUMNS`].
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

#[cfg(test)]
mod tests;
