//! Reduces one table's ordered changes to their net effect, so that a target can apply them set-wise.
//!
//! A keyed row is followed through its key changes, so each update says which stored row it replaces. Applied as
//! deletes, then updates as one simultaneous step, then inserts, the result equals applying the changes in order.
//! A table without a key is a multiset: an insert and a delete of identical rows cancel.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use crate::batch::{Changes, Operation, Value};
use crate::{Fault, Result, Table};

/// A row as its latest change gives it, with absent cells taken from earlier changes.
#[derive(Clone)]
pub struct NetRow<'a> {
    latest: Image<'a>,
    /// By column, where `latest` is not whole.
    filled: Option<Box<[Option<Value<'a>>]>>,
}

/// One row of a batch.
#[derive(Clone, Copy)]
struct Image<'a> {
    changes: &'a Changes,
    row: usize,
}

impl<'a> NetRow<'a> {
    /// None for a cell that no change gave: the stored value stays.
    #[inline]
    pub fn get(&self, column: usize) -> Option<Value<'a>> {
        match &self.filled {
            Some(cells) => cells[column],
            None => self.latest.changes.get(self.latest.row, column),
        }
    }

    fn of(latest: Image<'a>) -> Self {
        Self { latest, filled: None }
    }

    fn over(latest: Image<'a>, earlier: [Option<&NetRow<'a>>; 2], width: usize) -> Self {
        let cell = |column| {
            latest.changes.get(latest.row, column).or_else(|| earlier.iter().flatten().find_map(|row| row.get(column)))
        };
        let partial = !latest.changes.is_whole(latest.row);
        Self { latest, filled: partial.then(|| (0..width).map(cell).collect()) }
    }
}

#[derive(Clone)]
pub struct Update<'a> {
    /// Holds the key under which the target has the row.
    pub stored: NetRow<'a>,
    pub new: NetRow<'a>,
}

#[derive(Default)]
pub struct NetChanges<'a> {
    /// Keys; or whole rows, each standing for one copy, in a table without a key.
    pub deletes: Vec<NetRow<'a>>,
    pub updates: Vec<Update<'a>>,
    pub inserts: Vec<NetRow<'a>>,
    /// Whether any update may have changed its key.
    pub keys_changed: bool,
}

/// Collects one table's changes until the target is ready to write them.
#[derive(Default)]
pub struct Fold {
    batches: Vec<Changes>,
}

impl Fold {
    pub fn push(&mut self, changes: Changes) {
        self.batches.push(changes);
    }

    pub fn net<'a>(&'a self, table: &Table) -> Result<NetChanges<'a>> {
        let mut reducer = Reducer::new(table);
        for changes in &self.batches {
            let mut before = None;
            for (row, operation) in changes.operations().iter().enumerate() {
                let image = Image { changes, row };
                match operation {
                    Operation::Before => before = Some(NetRow::of(image)),
                    Operation::Insert => reducer.add(None, NetRow::of(image))?,
                    Operation::Update => reducer.update(before.take(), image)?,
                    Operation::Delete => reducer.delete(NetRow::of(image))?,
                }
            }
        }
        reducer.finish()
    }
}

/// A row that the changes so far leave in the table.
struct Live<'a> {
    /// None for a row that the target does not have yet.
    stored: Option<NetRow<'a>>,
    new: NetRow<'a>,
    /// In a table without a key: the previous pending copy of the same row.
    twin: Option<usize>,
}

struct Reducer<'a, 't> {
    table: &'t Table,
    identity_columns: Vec<usize>,
    /// In order of first appearance, which keeps inserts in the source's order.
    rows: Vec<Option<Live<'a>>>,
    /// By identity, in `rows`.
    places: HashMap<Box<[u8]>, usize>,
    /// That of the row which was identified last.
    identity: Vec<u8>,
    net: NetChanges<'a>,
}

impl<'a, 't> Reducer<'a, 't> {
    fn new(table: &'t Table) -> Self {
        let (rows, places, identity, net) = Default::default();
        Self { table, identity_columns: table.identity(), rows, places, identity, net }
    }

    fn identify(&mut self, row: &NetRow<'a>) -> Result<()> {
        self.identity.clear();
        for column in &self.identity_columns {
            let value = row.get(*column).ok_or_else(|| incomplete(self.table, row, *column))?;
            value.write_identity(&mut self.identity);
        }
        Ok(())
    }

    fn add(&mut self, stored: Option<NetRow<'a>>, new: NetRow<'a>) -> Result<()> {
        self.identify(&new)?;
        let twin = match self.places.entry(self.identity[..].into()) {
            Entry::Vacant(place) => {
                place.insert(self.rows.len());
                None
            }
            Entry::Occupied(mut place) if self.table.key.is_empty() => Some(place.insert(self.rows.len())),
            Entry::Occupied(_) => {
                let row = self.table.row_label(|column| new.get(column));
                return Err(Fault::needs_operator("duplicate-key", "the source gave two rows this key").at(row));
            }
        };
        self.rows.push(Some(Live { stored, new, twin }));
        Ok(())
    }

    /// Removes and returns the pending row that `old` identifies.
    fn take(&mut self, old: &NetRow<'a>) -> Result<Option<Live<'a>>> {
        self.identify(old)?;
        let Some((identity, place)) = self.places.remove_entry(&self.identity[..]) else { return Ok(None) };
        let live = self.rows[place].take();
        if let Some(twin) = live.as_ref().and_then(|live| live.twin) {
            self.places.insert(identity, twin);
        }
        Ok(live)
    }

    fn delete(&mut self, old: NetRow<'a>) -> Result<()> {
        let stored = self.take(&old)?.map_or(Some(old), |live| live.stored);
        self.net.deletes.extend(stored);
        Ok(())
    }

    fn update(&mut self, before: Option<NetRow<'a>>, after: Image<'a>) -> Result<()> {
        let width = self.table.columns.len();
        if self.table.key.is_empty() {
            let before = before.ok_or_else(|| incomplete(self.table, &NetRow::of(after), 0))?;
            let new = NetRow::over(after, [Some(&before), None], width);
            self.delete(before)?;
            return self.add(None, new);
        }
        let has_old_key = before.is_some();
        let old = before.unwrap_or(NetRow::of(after));
        let pending = self.take(&old)?;
        let new = NetRow::over(after, [Some(&old), pending.as_ref().map(|live| &live.new)], width);
        let old_identity = has_old_key.then(|| self.identity.clone());
        self.add(pending.map_or(Some(old), |live| live.stored), new)?;
        self.net.keys_changed |= old_identity.is_some_and(|old| old != self.identity);
        Ok(())
    }

    fn finish(mut self) -> Result<NetChanges<'a>> {
        for Live { stored, new, .. } in self.rows.into_iter().flatten() {
            if let Some(stored) = stored {
                self.net.updates.push(Update { stored, new });
                continue;
            }
            if !new.latest.changes.is_whole(new.latest.row)
                && let Some(column) = (0..self.table.columns.len()).find(|column| new.get(*column).is_none())
            {
                return Err(incomplete(self.table, &new, column));
            }
            self.net.inserts.push(new);
        }
        if let Some(&column) = self.table.key.first() {
            self.net.deletes.sort_by_cached_key(|row| rank(row.get(column.into())));
            self.net.updates.sort_by_cached_key(|update| rank(update.stored.get(column.into())));
        }
        Ok(self.net)
    }
}

/// Roughly a value's place in an index. Looking rows up in that order spares the target most cache misses.
fn rank(value: Option<Value<'_>>) -> u64 {
    let prefix = |bytes: &[u8]| u64::from_be_bytes(std::array::from_fn(|place| bytes.get(place).copied().unwrap_or(0)));
    match value {
        Some(Value::Int(n) | Value::Timestamp(n) | Value::TimestampUtc(n)) => n as u64 ^ 1 << 63,
        Some(Value::UInt(n)) => n,
        Some(Value::Uuid(bytes)) => prefix(&bytes),
        Some(Value::Text(text)) => prefix(text.as_bytes()),
        Some(Value::Bytes(bytes)) => prefix(bytes),
        _ => 0,
    }
}

fn incomplete(table: &Table, row: &NetRow<'_>, column: usize) -> Fault {
    let name = table.columns.get(column).map_or("", |column| &column.name);
    Fault::needs_operator("incomplete-change", format!("the source's log does not give the value of column {name}"))
        .at(table.row_label(|column| row.get(column)))
}

#[cfg(test)]
mod tests;
