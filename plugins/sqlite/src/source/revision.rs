//! Follows a change of the schema, and brings the triggers in line.
//!
//! Triggers stay with a table that is renamed, and SQLite puts new names into them. So while they are as they would be
//! made for its first columns, they prove that those are the ones that they were. A table that has to be loaded again
//! gets a new id, by which its earlier entries are passed over.

use sqlflow_sdk::batch::loose::Cell;
use sqlflow_sdk::{Catalog, Fault, Position, Result, Revision, Succession, Table, TableId, TablePatterns, names};

use super::discover::{self, SCHEMA};
use super::journal::Journal;
use super::watched::Watched;
use crate::database::{Found, encode, page, query, run, text, texts, write_transaction};
use crate::schema::Definition;
use crate::types;

/// Whether the tables are as they were captured, with all their triggers.
pub fn is_current(tables: &[Watched], journal: &Journal, patterns: &TablePatterns) -> Result<bool> {
    let selected = discover::selected(patterns)?;
    for watched in tables {
        if !(selected.contains(&watched.table.name) && is_unchanged(watched, journal)?) {
            return Ok(false);
        }
    }
    Ok(selected.len() == tables.len())
}

pub fn is_unchanged(watched @ Watched { table, definition, .. }: &Watched, journal: &Journal) -> Result<bool> {
    let Some(now) = Definition::read(&table.name)? else { return Ok(false) };
    let is_known = |index| definition.indexes.contains(index);
    Ok(now.columns == definition.columns
        && now.key() == definition.key()
        && now.indexes.iter().filter(|index| index.is_unique).all(is_known)
        && journal.is_watching(watched)?)
}

pub fn revise(
    file: &str,
    known: &[Watched],
    journal: &Journal,
    patterns: &TablePatterns,
    position: Position,
) -> Result<Revision> {
    let patterns = patterns.after(known.iter().map(|watched| &watched.table));
    write_transaction(|| {
        let (fresh, watched) = (discover::catalog(file, &patterns, journal)?, journal.watched()?);
        let (mut tables, mut successions, mut dropped) = (Vec::new(), Vec::new(), Vec::new());
        for new in Watched::all(fresh.clone())? {
            let old = known.iter().find(|old| watched.get(&old.table.id) == Some(&new.table.name));
            if let Some(old) = old.filter(|old| old.table.name == new.table.name)
                && is_unchanged(old, journal)?
            {
                tables.push(old.table.clone());
                continue;
            }
            if let Some(problem) = new.problem(true) {
                return Err(Fault::needs_operator("source-not-ready", problem));
            }
            let (table, succession) = match old {
                Some(old) => succeed(old, new, journal)?,
                // Another target's stream has been here first, or else it is new.
                None if is_watched_as_it_is(&new, journal)? => (new.table.clone(), Succession::of_new(&new.table)),
                None => watch_anew(new, journal).map(|table| (table.clone(), Succession::of_new(&table)))?,
            };
            tables.push(table);
            successions.push(succession);
        }
        let is_followed =
            |id| tables.iter().any(|it| it.id == id) || successions.iter().any(|it| it.former == Some(id));
        for Watched { table, .. } in known.iter().filter(|old| !is_followed(old.table.id)) {
            match watched.get(&table.id) {
                None => dropped.push(table.id),
                Some(_) if tables.iter().any(|new| new.name == table.name) => journal.unwatch(table.id)?,
                Some(name) => {
                    patterns.require_still_chosen([SCHEMA, &table.name], [SCHEMA, name])?;
                    journal.unwatch(table.id)?;
                }
            }
        }
        Ok(Revision { catalog: Catalog { tables, ..fresh }, successions, dropped, position })
    })
}

fn is_watched_as_it_is(new: &Watched, journal: &Journal) -> Result<bool> {
    Ok(journal.is_watching(new)? && journal.has_triggers_for(new)?)
}

fn succeed(old: &Watched, new: Watched, journal: &Journal) -> Result<(Table, Succession)> {
    let (id, kept) = (old.table.id, old.table.columns.len());
    let mut first = new.clone();
    first.table.columns.truncate(kept);
    let is_current = journal.has_triggers_for(&new)?;
    let kinds = |it: &Watched| Vec::from_iter(it.table.columns.iter().map(|it| (it.native_type.clone(), it.nullable)));
    let unique =
        |it: &Watched| Vec::from_iter(it.definition.indexes.iter().filter(|it| it.is_unique).map(|it| it.terms.len()));
    let is_new_index =
        |name: &String| !name.starts_with("sqlite_") && old.definition.indexes.iter().all(|it| it.name != *name);
    let why = if !journal.is_watching(&new)? {
        Some("the pipeline's triggers on it were dropped")
    } else if kinds(&first) != kinds(old) || !(is_current || journal.has_triggers_for(&first)?) {
        Some("it has lost a column")
    } else if new.table.key != old.table.key
        || unique(&new).len() > unique(old).len()
        || new.definition.indexes.iter().any(|it| it.is_unique && is_new_index(&it.name))
    {
        // REPLACE may have removed rows along it, which no trigger has seen.
        Some("it has another key, or a new unique index")
    } else {
        None
    };
    if let Some(why) = why {
        let table = watch_anew(new, journal)?;
        return Ok((table.clone(), Succession::by_name(&old.table, &table).reloaded(why)));
    }
    let defaults = new.table.columns[kept..].iter().map(|column| default_of(&new, &column.name));
    let defaults = defaults.collect::<Result<Vec<_>>>()?;
    let default = |place: usize| defaults[place - kept].rows().next().map_or(Cell::Null, |row| row[0]);
    if !is_current {
        journal.widen(&new)?;
        // A row's next entry, or the table itself, then brings any other value that it has been given.
        for place in kept..new.table.columns.len() {
            let sql = format!("UPDATE {} SET c{place} = ? WHERE tbl = {id} AND present", journal.changes);
            page(&sql, &encode([default(place)]), 0)?;
        }
        rewatch(&new, id, journal)?;
    }
    let origins = (0..new.table.columns.len()).map(|place| (place < kept).then_some(place as u16)).collect();
    let succession = Succession { origins, ..Succession::by_name(&old.table, &new.table) }
        .filled(&new.table, |place, into| types::read(new.table.columns[place].logical_type, default(place), into))?;
    Ok((new.table, succession))
}

/// What an added column holds in older rows: its default, after the column's affinity.
fn default_of(Watched { table, definition, .. }: &Watched, column: &str) -> Result<Found> {
    let sql = "SELECT type, coalesce(dflt_value, 'NULL') FROM pragma_table_xinfo(?) WHERE name = ?";
    let [kind, default] = texts(sql, &[text(&table.name), text(column)])?.pop().unwrap_or_default();
    // The temporary table is not STRICT. So ANY stays ANY only if it already converts values in the source's table.
    let kind = types::declaration(&kind, !definition.is_strict());
    run(&format!("CREATE TEMP TABLE _sqlflow_default (value {kind} DEFAULT {})", parenthesised(&default)))?;
    let found = query("INSERT INTO _sqlflow_default DEFAULT VALUES", &[])
        .and_then(|_| query("SELECT value FROM _sqlflow_default", &[]));
    run("DROP TABLE _sqlflow_default").and(found)
}

/// The pragma gives an expression without its parentheses, and a bare or quoted word must not get any.
fn parenthesised(default: &str) -> String {
    if crate::sql::pieces(default).count() > 1 { format!("({default})") } else { default.to_owned() }
}

fn watch_anew(mut new: Watched, journal: &Journal) -> Result<Table> {
    let old_id = std::mem::replace(&mut new.table.id, crc32fast::hash(names::random().as_bytes()));
    journal.widen(&new)?;
    rewatch(&new, old_id, journal).map(|()| new.table)
}

fn rewatch(new: &Watched, old_id: TableId, journal: &Journal) -> Result<()> {
    journal.unwatch(old_id)?;
    journal.watch(new).iter().try_for_each(|sql| run(sql))
}
