//! What tables hold, in a form in which two engines' spellings of one value are equal.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use sqlflow_batch::Value;
use sqlflow_batch::typed::{Cell, Change, Row};

use crate::pipeline::Pair;
use crate::sandbox::model::{LogicalType, Table, TableId};

/// A longer value is kept as its hash.
const KEPT_BYTES: usize = 120;

/// By table and identity. A table with no key may have a row several times.
#[derive(Default)]
pub struct Contents(BTreeMap<TableId, HashMap<String, Vec<Row>>>);

impl Contents {
    /// The error says why the change cannot follow those before it.
    pub fn apply(&mut self, table: &Table, change: &Change) -> Result<(), String> {
        let (rows, identity) = (self.0.entry(table.id).or_default(), table.identity());
        let key = |row: &Row| format!("{:?}", Vec::from_iter(identity.iter().map(|place| &row[*place])));
        let mut take = |old: &Row| {
            let old = compact(table, old);
            let taken = rows.get_mut(&key(&old)).and_then(Vec::pop);
            taken.ok_or_else(|| format!("{} is changed, but is not there", label(table, &old)))
        };
        let new = match change {
            Change::Truncate => {
                rows.clear();
                return Ok(());
            }
            Change::Delete(old) => return take(old).map(drop),
            Change::Insert(new) => compact(table, new),
            Change::Update { old, new } => {
                let cells = compact(table, new).into_iter().zip(take(old)?);
                cells.map(|(new, old)| if new == Cell::Absent { old } else { new }).collect()
            }
        };
        let copies = rows.entry(key(&new)).or_default();
        if !copies.is_empty() && !table.key.is_empty() {
            return Err(format!("{} comes twice", label(table, &new)));
        }
        copies.push(new);
        Ok(())
    }

    /// The first way in which `found` is not this.
    pub fn difference(&self, found: &Contents, table: &Table) -> Option<String> {
        let (none, no_copies) = (HashMap::new(), Vec::new());
        let [wanted, found] = [self, found].map(|contents| contents.0.get(&table.id).unwrap_or(&none));
        let copies = |key| [wanted, found].map(|rows| rows.get(key).unwrap_or(&no_copies));
        let key = wanted.keys().chain(found.keys()).filter(|key| copies(*key)[0] != copies(*key)[1]).min()?;
        Some(match copies(key).map(Vec::as_slice) {
            [[row, ..], []] => format!("{} is missing", label(table, row)),
            [[], [row, ..]] => format!("{} is there, and should not be", label(table, row)),
            [[wanted], [found]] => {
                let place = (0..wanted.len()).find(|place| wanted[*place] != found[*place])?;
                let (column, [was, is]) = (&table.columns[place], [wanted, found].map(|row| shown(&row[place])));
                format!("{}: {} was written as {was} and came back as {is}", label(table, wanted), column.name)
            }
            [wanted, found] => {
                format!("{} is there {} times, not {}", label(table, &wanted[0]), found.len(), wanted.len())
            }
        })
    }
}

fn compact(table: &Table, row: &Row) -> Row {
    let compact = |(place, cell): (usize, &Cell)| match (cell, cell.to_string()) {
        (Cell::Null | Cell::Absent, _) => cell.clone(),
        // An engine may pad one to its own scale.
        (_, text) if table.columns[place].logical_type == LogicalType::BigDecimal && text.contains('.') => {
            Cell::Text(text.trim_end_matches('0').trim_end_matches('.').to_owned())
        }
        (_, text) if text.len() > KEPT_BYTES => {
            let mut hasher = DefaultHasher::new();
            text.hash(&mut hasher);
            Cell::Text(format!("{text:.20}... ({} bytes with hash {:x})", text.len(), hasher.finish()))
        }
        (_, text) => Cell::Text(text),
    };
    row.iter().enumerate().map(compact).collect()
}

fn shown(cell: &Cell) -> String {
    if let Cell::Text(text) = cell { format!("{text:?}") } else { cell.to_string() }
}

fn label(table: &Table, row: &Row) -> String {
    table.label_row(|place| Some(row[place].to_string()))
}

/// Turns the rows of a table as a connector describes it back into those that the suite wrote.
pub struct Lens {
    pub written: Table,
    pub described: Table,
    /// For each written column, its place in the described table and the way back, unless its type is the same.
    columns: Vec<(usize, Option<Pair>)>,
}

impl Lens {
    pub fn new(written: &Table, described: &Table) -> Result<Lens, String> {
        let columns = written.columns.iter().map(|column| {
            let place = described.place(&column.name);
            let place = place.ok_or_else(|| format!("table {} lacks the column {}", described.label(), column.name))?;
            let own = &described.columns[place];
            let way_back = || Pair::new(own, column, false, None, None, false);
            Ok((place, (own.logical_type != column.logical_type).then(way_back)))
        });
        Ok(Lens {
            columns: columns.collect::<Result<_, String>>()?,
            written: written.clone(),
            described: described.clone(),
        })
    }

    pub fn change(&self, change: Change) -> Change {
        match change {
            Change::Insert(new) => Change::Insert(self.row(new)),
            Change::Update { old, new } => Change::Update { old: self.row(old), new: self.row(new) },
            Change::Delete(old) => Change::Delete(self.row(old)),
            Change::Truncate => Change::Truncate,
        }
    }

    fn row(&self, mut row: Row) -> Row {
        let cell = |(place, way_back): &(usize, Option<Pair>)| {
            let cell = std::mem::replace(&mut row[*place], Cell::Absent);
            way_back.as_ref().and_then(|pair| fitted(pair, &cell)).unwrap_or(cell)
        };
        self.columns.iter().map(cell).collect()
    }
}

/// None if the pair's target does not hold the cell exactly.
fn fitted(pair: &Pair, cell: &Cell) -> Option<Cell> {
    let value = match cell {
        Cell::Absent => return None,
        Cell::Null => Value::Null,
        Cell::Boolean(flag) => Value::Boolean(*flag),
        Cell::Integer(number) => Value::Int(*number),
        Cell::Unsigned(number) => Value::UInt(*number),
        Cell::Float(number) => Value::Float64(*number),
        Cell::Bytes(bytes) => Value::Bytes(bytes),
        Cell::Text(text) => Value::parse(pair.source.logical_type.cell_type(), text),
    };
    pair.fit(value, false, &mut String::new()).ok().map(Cell::from)
}
