//! A table as it is right after a statement has changed its columns.

use sqlflow_sdk::batch::ColumnBuilder;
use sqlflow_sdk::{Fault, Index, Succession, Table};

use crate::columns::CatalogColumn;
use crate::native::{self, NativeTable, Piece};
use crate::source::alteration::{ColumnChange, Definition, Placement, widens};
use crate::source::scope::Watched;
use crate::sql::{identifier, is_same_name};
use crate::tokens::{Kind, replaced, tokens};

struct Slot<'a> {
    /// The place among the old table's columns, generated ones too.
    origin: Option<usize>,
    name: &'a str,
    definition: Option<&'a Definition>,
}

impl Slot<'_> {
    /// The column with its SQL. None if its values may have changed, or the `current` table does not bear it out.
    fn column(&self, was: &NativeTable, current: &NativeTable, is_behind: bool) -> Option<(CatalogColumn, String)> {
        let Some(definition) = self.definition else {
            let (column, sql) = self.origin.map(|at| (&was.columns[at], &was.body[at]))?;
            let sql = replaced(sql, [(tokens(sql).first()?.span.clone(), identifier(self.name))]);
            return Some((CatalogColumn { name: self.name.to_owned(), ..column.clone() }, sql));
        };
        let at = current.columns.iter().position(|column| column.is_named(self.name))?;
        let column = definition.column(&current.columns[at])?;
        // Outside strict mode, NOT NULL turns each NULL into a zero.
        let keeps_values = self.origin.map(|at| &was.columns[at]).is_none_or(|old| {
            widens(old, &column)
                && (definition.is_nullable || !old.is_nullable)
                && !(is_behind && definition.names_charset)
        });
        let sql = if column == current.columns[at] { current.body[at].clone() } else { column.definition() };
        keeps_values.then_some((column, sql))
    }
}

/// By the statement alone, where each column comes from. None if it names one that is not there.
pub fn origins(old: &Watched, changes: &[ColumnChange]) -> Option<Vec<(String, Option<String>)>> {
    let slots = slots(&old.native, changes)?.into_iter();
    Some(slots.map(|slot| (slot.name.to_owned(), slot.origin.map(|at| old.native.columns[at].name.clone()))).collect())
}

/// Every name in one statement is that of the table before it, but for the one after `AFTER`.
fn slots<'a>(old: &'a NativeTable, changes: &'a [ColumnChange]) -> Option<Vec<Slot<'a>>> {
    let kept =
        |(at, column): (usize, &'a CatalogColumn)| Slot { origin: Some(at), name: &column.name, definition: None };
    let mut slots = Vec::from_iter(old.columns.iter().enumerate().map(kept));
    for ColumnChange { old: former, new, definition, placement } in changes {
        let (mut place, mut origin) = (slots.len(), None);
        if let Some(former) = former {
            place = slots.iter().position(|slot| slot.origin.is_some_and(|at| old.columns[at].is_named(former)))?;
            origin = slots.remove(place).origin;
        }
        place = match placement {
            Placement::Unsaid => place,
            Placement::First => 0,
            Placement::After(other) => slots.iter().position(|slot| is_same_name(slot.name, other))? + 1,
        };
        new.iter().for_each(|name| slots.insert(place, Slot { origin, name, definition: definition.as_ref() }));
    }
    let is_repeated = |(at, slot): (usize, &Slot<'_>)| slots[..at].iter().any(|it| is_same_name(it.name, slot.name));
    (!slots.iter().enumerate().any(is_repeated)).then_some(slots)
}

/// `now` is the catalog's table. None unless the two together prove what the rows have become. `is_behind` says that the
/// old definition was itself read after this statement.
pub fn follow(
    watched: &Watched,
    changes: &[ColumnChange],
    now: &Table,
    is_behind: bool,
) -> Option<(Table, Succession)> {
    let (old, was, current) =
        (watched.table.as_ref()?, &watched.native, native::decode::<NativeTable>(&now.native).ok()?);
    let slots = slots(was, changes)?;
    let define = |slot: &Slot<'_>| slot.column(was, &current, is_behind);
    let (columns, body): (Vec<_>, Vec<_>) = slots.iter().map(define).collect::<Option<_>>()?;
    let carried =
        Vec::from_iter(slots.iter().zip(&columns).filter(|(_, column)| !column.is_generated).map(|(slot, _)| slot));
    let origin =
        |slot: &&Slot<'_>| watched.carried.iter().position(|(at, _)| Some(*at) == slot.origin).map(|at| at as u16);
    let origins = Vec::from_iter(carried.iter().map(origin));
    let place = |old: u16| origins.iter().position(|origin| *origin == Some(old));
    let key = old.key.iter().map(|at| place(*at).map(|place| place as u16)).collect::<Option<Vec<_>>>()?;

    let table = if columns == current.columns && key == now.key && was.key_index == current.key_index {
        now.clone()
    } else {
        let native = NativeTable { options: current.options, ..with_columns(was, columns, body) };
        let renamed = |names: &[String]| {
            names
                .iter()
                .map(|name| Some(carried[place(old.place(name)? as u16)?].name.to_owned()))
                .collect::<Option<Vec<_>>>()
        };
        let mut table = Table { key, native: native::encode(&native), columns: Vec::new(), ..old.clone() };
        for ((_, column), origin) in native.carried().zip(&origins) {
            // Discovery may have asked the server for more than the definition says.
            let before = origin
                .map(|at| &old.columns[usize::from(at)])
                .filter(|it| it.domain().collation == column.model().domain().collation);
            let mut model = column.model();
            model.domain.iter_mut().zip(before).for_each(|(domain, before)| domain.ignores = before.domain().ignores);
            table.columns.push(model);
        }
        table.indexes =
            old.indexes.iter().filter_map(|it| Some(Index { columns: renamed(&it.columns)?, ..it.clone() })).collect();
        table.foreign_keys.retain_mut(|key| renamed(&key.columns).map(|names| key.columns = names).is_some());
        table
    };
    let native: NativeTable = native::decode(&table.native).ok()?;
    let fill = |at: usize, into: &mut ColumnBuilder| {
        let filled =
            carried[at].definition.zip(native.carried().nth(at)).and_then(|(it, (_, column))| it.fill(column, into));
        filled.ok_or_else(Fault::unsupported_change)
    };
    let succession =
        Succession { origins: origins.clone(), ..Succession::by_name(old, &table) }.filled(&table, fill).ok()?;
    Some((table, succession))
}

/// `was` with these columns and their SQL, less the checks, indexes and foreign keys that name a column which is gone.
fn with_columns(was: &NativeTable, columns: Vec<CatalogColumn>, mut body: Vec<String>) -> NativeTable {
    let is_gone =
        |word: &str| was.columns.iter().any(|it| it.is_named(word)) && columns.iter().all(|it| !it.is_named(word));
    let still_holds = |sql: &String| !tokens(sql).iter().any(|word| word.kind == Kind::Name && is_gone(&word.text));
    body.extend(was.body[was.columns.len()..].iter().filter(|sql| still_holds(sql)).cloned());
    let pieces = |pieces: &[Piece]| Vec::from_iter(pieces.iter().filter(|it| still_holds(&it.sql)).cloned());
    let (indexes, foreign_keys) = (pieces(&was.indexes), pieces(&was.foreign_keys));
    NativeTable { columns, body, indexes, foreign_keys, ..was.clone() }
}
