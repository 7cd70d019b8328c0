//! A table as it is right after a statement has changed its columns.

use sqlflow_sdk::batch::ColumnBuilder;
use sqlflow_sdk::{Fault, Index, Succession, Table};

use crate::columns::CatalogColumn;
use crate::native::{self, NativeTable, Piece};
use crate::source::alteration::{ColumnChange, Definition, widens};
use crate::source::scope::Watched;
use crate::sql::identifier;
use crate::tokens::{Kind, replaced, tokens};

struct Slot<'a> {
    /// The place among the old table's columns, generated ones too.
    origin: Option<usize>,
    name: &'a str,
    definition: Option<&'a Definition>,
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
    for ColumnChange { old: former, new, definition, after } in changes {
        let (mut place, mut origin) = (slots.len(), None);
        if let Some(former) = former {
            place = slots.iter().position(|slot| slot.origin.is_some_and(|at| old.columns[at].is_named(former)))?;
            origin = slots.remove(place).origin;
        }
        place = match after {
            Some(Some(other)) => slots.iter().position(|slot| slot.name.to_lowercase() == other.to_lowercase())? + 1,
            Some(None) => 0,
            None => place,
        };
        new.iter().for_each(|name| slots.insert(place, Slot { origin, name, definition: definition.as_ref() }));
    }
    let is_repeated = |(at, slot): (usize, &Slot<'_>)| {
        slots[..at].iter().any(|it| it.name.to_lowercase() == slot.name.to_lowercase())
    };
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
    let (mut columns, mut body) = (Vec::new(), Vec::new());
    for Slot { origin, name, definition } in &slots {
        let (column, sql) = match definition {
            None => {
                let (column, sql) = origin.map(|at| (&was.columns[at], &was.body[at]))?;
                let sql = replaced(sql, [(tokens(sql).first()?.span.clone(), identifier(name))]);
                (CatalogColumn { name: name.to_string(), ..column.clone() }, sql)
            }
            Some(definition) => {
                let at = current.columns.iter().position(|column| column.is_named(name))?;
                let column = definition.column(&current.columns[at])?;
                // Outside strict mode, NOT NULL turns each NULL into a zero.
                let keeps_values = |old: &CatalogColumn| {
                    widens(old, &column)
                        && (definition.is_nullable || !old.is_nullable)
                        && !(is_behind && definition.names_charset)
                };
                origin.is_none_or(|at| keeps_values(&was.columns[at])).then_some(())?;
                let sql = if column == current.columns[at] { current.body[at].clone() } else { column.definition() };
                (column, sql)
            }
        };
        columns.push(column);
        body.push(sql);
    }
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
        let is_gone =
            |word: &str| was.columns.iter().any(|it| it.is_named(word)) && columns.iter().all(|it| !it.is_named(word));
        let still_holds = |sql: &String| !tokens(sql).iter().any(|word| word.kind == Kind::Name && is_gone(&word.text));
        body.extend(was.body[was.columns.len()..].iter().filter(|sql| still_holds(sql)).cloned());
        let pieces = |pieces: &[Piece]| Vec::from_iter(pieces.iter().filter(|it| still_holds(&it.sql)).cloned());
        let (indexes, foreign_keys, options) = (pieces(&was.indexes), pieces(&was.foreign_keys), current.options);
        let native = NativeTable { columns, body, indexes, foreign_keys, options, ..was.clone() };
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
