//! Makes ordinary changes of a [`Cascade`], for a target that can look its own rows up.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::batch::{CellType, Changes, ChangesBuilder, Operation, RowsBuilder, RowsReader, Value};
use crate::{Cascade, Fault, ForeignKey, KeyAction, Result, Table, TableId};

/// The most rows that one search for rows to delete gives.
const ROWS_AT_ONCE: usize = 100_000;

pub trait Rows {
    /// The rows that may match, as they are after every change so far. It may give others too.
    fn find(&mut self, search: &Search<'_>) -> Result<RowsReader>;

    fn change(&mut self, table: TableId, changes: Changes) -> Result<()>;
}

pub struct Search<'a> {
    pub table: &'a Table,
    pub columns: &'a [usize],
    /// With one column for each of `columns`.
    pub matches: &'a RowsReader,
    /// The columns to give, in this order. They begin with `columns`.
    pub wanted: Vec<usize>,
    /// Where it is set, a search may stop after so many rows, all of which must match.
    pub limit: Option<usize>,
    places: HashMap<Vec<u8>, usize>,
}

impl Search<'_> {
    /// Whether this one of `columns` has only one spelling for each value.
    pub fn is_exact(&self, place: usize) -> bool {
        self.table.columns[self.columns[place]].is_compared_exactly()
    }

    /// Where it has several: what each ASCII text that matches is in lower case, without its trailing spaces.
    pub fn lowered(&self, row: usize, place: usize) -> String {
        let common = self.table.columns[self.columns[place]].common_spelling(&self.matches.get(row, place).to_string());
        common.trim_end_matches(' ').to_lowercase()
    }

    pub fn builder(&self) -> RowsBuilder {
        RowsBuilder::new(self.wanted.iter().map(|at| self.table.columns[*at].logical_type.cell_type()))
    }

    pub fn finish(&self, mut found: RowsBuilder) -> Result<RowsReader> {
        let types: Vec<_> = self.wanted.iter().map(|at| self.table.columns[*at].logical_type.cell_type()).collect();
        Ok(RowsReader::decode(found.finish()?, &types)?)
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
        let types: Vec<_> = columns.iter().map(|at| table.columns[*at].logical_type.cell_type()).collect();
        let replacements = replacements.map(|arrow| RowsReader::decode(arrow, &types)).transpose()?;
        Ok(Self { table, columns, matches: RowsReader::decode(matches, &types)?, replacements })
    }

    /// Returns whether there may be more rows.
    fn apply(&self, tables: &'a [Table], rows: &mut impl Rows, levels: &mut VecDeque<Level<'a>>) -> Result<bool> {
        let children = self.children(tables)?;
        let search = self.search(children.iter().flat_map(|child| &child.referenced));
        let found = rows.find(&search)?;
        let old = |row, column| search.wanted.iter().position(|at| *at == column).map(|place| found.get(row, place));
        let new = |(row, matched), column| match self.columns.iter().position(|at| *at == column) {
            Some(place) => self.replacements.as_ref().map(|replacements| replacements.get(matched, place)),
            None => old(row, column),
        };
        let hits = (0..found.rows()).filter_map(|row| Some((row, search.matching(|place| found.get(row, place))?)));
        let is_changed = |hit: &(usize, usize)| self.columns.iter().any(|at| new(*hit, *at) != old(hit.0, *at));
        let hits: Vec<_> = hits.filter(is_changed).collect();
        if hits.is_empty() {
            return Ok(false);
        }

        let types = self.table.cell_types();
        let mut changes = ChangesBuilder::new(&types);
        let mut add = |operation, hit: (usize, usize)| {
            changes.add(operation, 0, |column, into| {
                let cell = if operation == Operation::Update { new(hit, column) } else { old(hit.0, column) };
                cell.map_or(Ok(false), |value| into.push_any(value).map(|()| true))
            })
        };
        let operations: &[_] =
            if self.replacements.is_some() { &[Operation::Before, Operation::Update] } else { &[Operation::Delete] };
        hits.iter().try_for_each(|hit| operations.iter().try_for_each(|operation| add(*operation, *hit)))?;
        rows.change(self.table.id, Changes::decode(changes.finish()?, &types)?)?;

        for Child { table, columns, referenced, action } in children {
            let types: Vec<_> = columns.iter().map(|at| table.columns[*at].logical_type.cell_type()).collect();
            let replacements = match action {
                KeyAction::SetNull => Some(gather(&types, &hits, |_, _| None)?),
                KeyAction::Cascade if self.replacements.is_none() => None,
                KeyAction::Cascade => Some(gather(&types, &hits, |hit, place| new(hit, referenced[place]))?),
            };
            let matches = gather(&types, &hits, |hit, place| old(hit.0, referenced[place]))?;
            levels.push_back(Level::new(table, columns, matches, replacements)?);
        }
        Ok(search.limit.is_some_and(|limit| found.rows() >= limit))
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

fn gather<'v, Hit: Copy>(
    types: &[CellType],
    hits: &[Hit],
    cell: impl Fn(Hit, usize) -> Option<Value<'v>>,
) -> Result<Vec<u8>> {
    let mut builder = RowsBuilder::new(types.iter().copied());
    for hit in hits {
        builder
            .add_row()
            .iter_mut()
            .enumerate()
            .try_for_each(|(place, into)| into.push_any(cell(*hit, place).unwrap_or(Value::Null)))?;
    }
    Ok(builder.finish()?)
}

struct Child<'a> {
    table: &'a Table,
    columns: Vec<usize>,
    /// In the parent.
    referenced: Vec<usize>,
    action: KeyAction,
}

pub fn unknown_column() -> Fault {
    Fault::needs_operator("malformed-batch", "a cascade along a column that the table lacks")
}
