//! Makes ordinary changes of a [`Cascade`], for a target that can look its own rows up.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::batch::{CellType, Changes, ChangesBuilder, Operation, RowsBuilder, RowsReader, Value};
use crate::{Cascade, Fault, ForeignKey, KeyAction, Result, Table, TableId};

/// The most rows that one search for rows to delete gives.
const ROWS_AT_ONCE: usize = 100_000;

/// The target's tables, as its open transaction has them.
pub trait Rows {
    /// The rows that may match, as they are after every change so far. It may give others too.
    fn find(&mut self, search: &Search<'_>) -> Result<RowsReader>;

    fn change(&mut self, table: TableId, changes: Changes) -> Result<()>;
}

/// For the rows of `table` whose `columns` equal a row of `matches`.
pub struct Search<'a> {
    pub table: &'a Table,
    pub columns: &'a [usize],
    /// With one column for each of `columns`.
    pub matches: &'a RowsReader,
    /// The columns to give, in this order. They begin with `columns`.
    pub wanted: Vec<usize>,
    /// Where it is set, a search may stop after so many rows, all of which must match.
    pub limit: Option<usize>,
    /// By identity, the rows of `matches`.
    places: HashMap<Vec<u8>, usize>,
}

impl Search<'_> {
    /// Whether this one of `columns` has only one spelling for each value.
    pub fn is_exact(&self, place: usize) -> bool {
        self.table.columns[self.columns[place]].is_compared_exactly()
    }

    /// For a column that is not exact: what each ASCII text that matches is in lower case, without its trailing spaces.
    pub fn lowered(&self, row: usize, place: usize) -> String {
        let common = self.table.columns[self.columns[place]].common_spelling(&self.matches.get(row, place).to_string());
        common.trim_end_matches(' ').to_lowercase()
    }

    /// For the rows that are found, to be given to [`finish`](Self::finish).
    pub fn builder(&self) -> RowsBuilder {
        RowsBuilder::new(cell_types(self.table, &self.wanted))
    }

    pub fn finish(&self, mut found: RowsBuilder) -> Result<RowsReader> {
        Ok(RowsReader::decode(found.finish()?, &cell_types(self.table, &self.wanted))?)
    }

    /// The row of `matches` that these values of `columns` equal.
    pub fn matching<'v>(&self, cell: impl Fn(usize) -> Value<'v>) -> Option<usize> {
        self.places.get(&self.identity(cell)?).copied()
    }

    fn identity<'v>(&self, cell: impl Fn(usize) -> Value<'v>) -> Option<Vec<u8>> {
        let mut identity = Vec::new();
        for place in 0..self.columns.len() {
            match cell(place) {
                Value::Null => return None,
                Value::Text(text) if !self.is_exact(place) => {
                    Value::Text(&self.table.columns[self.columns[place]].common_spelling(text))
                        .write_identity(&mut identity);
                }
                value => value.write_identity(&mut identity),
            }
        }
        Some(identity)
    }
}

/// The rows of `table` whose `columns` equal a row of `matches` get that row of `replacements`, or are deleted.
struct Level<'a> {
    table: &'a Table,
    columns: Vec<usize>,
    matches: RowsReader,
    replacements: Option<RowsReader>,
}

/// Goes through every level that it reaches among `tables`, the nearest first.
pub fn follow(cascade: Cascade, tables: &[Table], rows: &mut impl Rows) -> Result<()> {
    let table = tables.iter().find(|it| it.id == cascade.table).ok_or_else(|| Fault::unknown_table(cascade.table))?;
    let columns = cascade.columns.iter().map(|at| Some(usize::from(*at)).filter(|at| *at < table.columns.len()));
    let columns = columns.collect::<Option<_>>().ok_or_else(unknown_column)?;
    let mut levels =
        VecDeque::from([Level::new(table, columns, cascade.matches.arrow, cascade.replacements.map(|it| it.arrow))?]);
    while let Some(level) = levels.pop_front() {
        while level.apply(tables, rows, &mut levels)? {}
    }
    Ok(())
}

impl<'a> Level<'a> {
    fn new(table: &'a Table, columns: Vec<usize>, matches: Vec<u8>, replacements: Option<Vec<u8>>) -> Result<Self> {
        let types = cell_types(table, &columns);
        let replacements = replacements.map(|arrow| RowsReader::decode(arrow, &types)).transpose()?;
        Ok(Self { table, columns, matches: RowsReader::decode(matches, &types)?, replacements })
    }

    /// Changes the rows that one search finds, and queues the levels below. Returns whether there may be more rows.
    fn apply(&self, tables: &'a [Table], rows: &mut impl Rows, levels: &mut VecDeque<Level<'a>>) -> Result<bool> {
        let children = self.children(tables)?;
        let search = self.search(children.iter().flat_map(|child| &child.referenced));
        let found = Found { level: self, search: &search, rows: rows.find(&search)? };
        let hits = found.hits();
        if hits.is_empty() {
            return Ok(false);
        }
        rows.change(self.table.id, found.changes(&hits)?)?;
        for child in children {
            levels.push_back(found.level_below(&hits, child)?);
        }
        Ok(search.limit.is_some_and(|limit| found.rows.rows() >= limit))
    }

    fn search<'s>(&self, referenced: impl Iterator<Item = &'s usize>) -> Search<'_> {
        let mut wanted = self.columns.clone();
        for column in self.table.identity().into_iter().chain(referenced.copied()) {
            wanted.extend((!wanted.contains(&column)).then_some(column));
        }
        let (table, columns, matches) = (self.table, &self.columns[..], &self.matches);
        let mut search = Search { table, columns, matches, wanted, limit: None, places: HashMap::default() };
        let identities = (0..matches.rows()).filter_map(|row| Some((search.identity(|at| matches.get(row, at))?, row)));
        search.places = identities.collect();
        let is_exact = (0..columns.len()).all(|place| search.is_exact(place));
        Search { limit: (is_exact && self.replacements.is_none()).then_some(ROWS_AT_ONCE), ..search }
    }

    /// The foreign keys along which this level's changes go on.
    fn children(&self, tables: &'a [Table]) -> Result<Vec<Child<'a>>> {
        let places = |table: &Table, names: &[String]| {
            names.iter().map(|name| table.place(name).ok_or_else(unknown_column)).collect::<Result<Vec<_>>>()
        };
        let mut children = Vec::new();
        for table in tables {
            for key in table.foreign_keys.iter().filter(|key| key.references == self.table.id) {
                let ForeignKey { unlogged_on_delete, unlogged_on_update, .. } = *key;
                let Some(action) = (if self.replacements.is_some() { unlogged_on_update } else { unlogged_on_delete })
                else {
                    continue;
                };
                let referenced = places(self.table, &key.referenced_columns)?;
                if self.replacements.is_none() || referenced.iter().any(|column| self.columns.contains(column)) {
                    children.push(Child { table, columns: places(table, &key.columns)?, referenced, action });
                }
            }
        }
        Ok(children)
    }
}

struct Child<'a> {
    table: &'a Table,
    columns: Vec<usize>,
    /// In the parent.
    referenced: Vec<usize>,
    action: KeyAction,
}

/// What one search of a level has given.
struct Found<'a> {
    level: &'a Level<'a>,
    search: &'a Search<'a>,
    rows: RowsReader,
}

/// A row that was found, and the row of `matches` that it equals.
#[derive(Clone, Copy)]
struct Hit {
    row: usize,
    matched: usize,
}

impl Found<'_> {
    /// Without the rows that already have their new values, so that a cycle of foreign keys comes to an end.
    fn hits(&self) -> Vec<Hit> {
        let hit = |row| Some(Hit { row, matched: self.search.matching(|place| self.rows.get(row, place))? });
        let is_changed =
            |hit: &Hit| self.level.columns.iter().any(|at| self.after(*hit, *at) != self.before(*hit, *at));
        (0..self.rows.rows()).filter_map(hit).filter(is_changed).collect()
    }

    /// None for a column that the search did not ask for.
    fn before(&self, hit: Hit, column: usize) -> Option<Value<'_>> {
        self.search.wanted.iter().position(|at| *at == column).map(|place| self.rows.get(hit.row, place))
    }

    fn after(&self, hit: Hit, column: usize) -> Option<Value<'_>> {
        match self.level.columns.iter().position(|at| *at == column) {
            Some(place) => self.level.replacements.as_ref().map(|replacements| replacements.get(hit.matched, place)),
            None => self.before(hit, column),
        }
    }

    fn changes(&self, hits: &[Hit]) -> Result<Changes> {
        let types = self.level.table.cell_types();
        let mut changes = ChangesBuilder::new(&types);
        let deletes = self.level.replacements.is_none();
        let operations: &[_] = if deletes { &[Operation::Delete] } else { &[Operation::Before, Operation::Update] };
        for hit in hits {
            for operation in operations {
                let cell = if *operation == Operation::Update { Self::after } else { Self::before };
                changes.add(*operation, 0, |column, into| {
                    cell(self, *hit, column).map_or(Ok(false), |value| into.push_any(value).map(|()| true))
                })?;
            }
        }
        Ok(Changes::decode(changes.finish()?, &types)?)
    }

    fn level_below<'t>(&self, hits: &[Hit], child: Child<'t>) -> Result<Level<'t>> {
        let Child { table, columns, referenced, action } = child;
        let types = cell_types(table, &columns);
        let replacements = match action {
            KeyAction::SetNull => Some(gather(&types, hits, |_, _| None)?),
            KeyAction::Cascade if self.level.replacements.is_none() => None,
            KeyAction::Cascade => Some(gather(&types, hits, |hit, place| self.after(hit, referenced[place]))?),
        };
        let matches = gather(&types, hits, |hit, place| self.before(hit, referenced[place]))?;
        Level::new(table, columns, matches, replacements)
    }
}

/// A batch with a row for each hit.
fn gather<'v>(types: &[CellType], hits: &[Hit], cell: impl Fn(Hit, usize) -> Option<Value<'v>>) -> Result<Vec<u8>> {
    let mut builder = RowsBuilder::new(types.iter().copied());
    for hit in hits {
        for (place, into) in builder.add_row().iter_mut().enumerate() {
            into.push_any(cell(*hit, place).unwrap_or(Value::Null))?;
        }
    }
    Ok(builder.finish()?)
}

fn cell_types(table: &Table, columns: &[usize]) -> Vec<CellType> {
    columns.iter().map(|at| table.columns[*at].logical_type.cell_type()).collect()
}

pub fn unknown_column() -> Fault {
    Fault::needs_operator("malformed-batch", "a cascade along a column that the table lacks")
}

#[cfg(test)]
mod tests;
