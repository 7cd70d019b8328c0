//! From a statement in the log to a revised catalog.
//!
//! The server's catalog is as it is now, and the statement as it was then. Where the two do not prove what a table's
//! rows became, it takes its present definition, what the log has of it so far is passed over, and it is loaded again.

mod columns;
mod keys;

use std::collections::{BTreeMap, BTreeSet};

use sqlflow_sdk::{Catalog, Fault, Position, Result, Revision, Succession, Table, TableId};

use super::alteration::ColumnChange;
use super::binlog::listing;
use super::discover;
use super::scope::{Past, Scope, Watched};
use super::statement::Change;
use crate::native::{self, NativeCatalog, NativeTable};
use crate::wire::Connection;

const LOOKS: usize = 5;

pub enum Cause {
    Statement(Vec<Change>),
    /// The log has this table with other columns, as after a change that was kept out of it.
    Misread(TableId),
    /// `tables` or `exclude_tables` is not what it was.
    Patterns,
    Failover,
}

/// What becomes of a watched table.
struct Fate<'a> {
    watched: &'a Watched,
    /// None once it has left the database.
    name: Option<String>,
    is_dropped: bool,
    columns: Option<&'a [ColumnChange]>,
    /// Why it must be loaded again, if it must.
    reload: Option<String>,
}

pub fn revise(connection: &mut Connection, scope: &Scope, cause: &Cause, position: Position) -> Result<Revision> {
    let (fresh, until) = look(connection, scope)?;
    let now = |name: &str| named(scope, &fresh, name);
    let (mut fates, mut arrivals) = fates(scope, cause, &fresh);
    let mut followed = follow_columns(scope, &fresh, &mut fates);
    let present: NativeCatalog = native::decode(&fresh.native)?;
    keys::spread_reloads(scope, &fresh, &present, &mut fates, &mut arrivals);

    let (mut tables, mut successions, mut dropped) = (Vec::new(), Vec::new(), Vec::new());
    let stamped = |table, is_void| Table { stamp: native::encode(&Past { until, is_void }), ..table };
    for old in &scope.catalog.tables {
        let Fate { watched, name, is_dropped, columns, reload } = &fates[&old.id];
        let Some(name) = name.as_ref().filter(|name| scope.selects(&scope.database, name)) else {
            match name {
                _ if *is_dropped => dropped.push(old.id),
                Some(name) if now(&old.name).is_none() => {
                    scope.patterns.require_still_chosen([&scope.database, &old.name], [&scope.database, name])?
                }
                _ => {}
            }
            continue;
        };
        let (table, succession) = match (reload, now(name), followed.remove(&old.id)) {
            // It has been renamed or dropped since, and comes under its new name when the stream gets there.
            (Some(_), None, _) => continue,
            (Some(why), Some(now), _) => {
                let mut succession = Succession::by_name(old, now).reloaded(why);
                for (new, former) in columns.and_then(|it| columns::origins(watched, it)).unwrap_or_default() {
                    if let Some(at) = now.place(&new) {
                        succession.origins[at] = former.and_then(|it| old.place(&it)).map(|at| at as u16);
                    }
                }
                (stamped(now.clone(), true), succession)
            }
            (None, _, Some((table, succession))) => (stamped(table, false), succession),
            (None, ..) if *name == old.name => {
                tables.push(old.clone());
                continue;
            }
            (None, ..) => (old.clone(), Succession::by_name(old, old)),
        };
        // Discovery gives a table its id by its name.
        let id = now(name).map_or(crc32fast::hash(name.as_bytes()), |now| now.id);
        successions.push(Succession { table: id, ..succession });
        tables.push(Table { id, name: name.clone(), ..table });
    }
    for now in arrivals.iter().filter_map(|name| now(name)) {
        if tables.iter().all(|table| table.id != now.id) {
            successions.push(Succession::of_new(now));
            tables.push(stamped(now.clone(), true));
        }
    }
    if !present.problems.is_empty() && successions.iter().any(|it| it.former.is_none() || it.reload.is_some()) {
        let message =
            format!("a table is new or has changed, and cannot be replicated:\n{}", present.problems.join("\n"));
        return Err(Fault::needs_operator("source-not-ready", message));
    }
    let native = keys::revised(scope, &fresh, present, &tables, &successions)?;
    let catalog = Catalog { tables, native: native::encode(&native), ..scope.catalog.clone() };
    Ok(Revision { catalog, successions, dropped, position })
}

fn named<'c>(scope: &Scope, catalog: &'c Catalog, name: &str) -> Option<&'c Table> {
    catalog.tables.iter().find(|table| scope.folded(&table.name) == scope.folded(name))
}

/// The tables whose changes of columns can be followed in place. The others' fate becomes a reload.
fn follow_columns(
    scope: &Scope,
    fresh: &Catalog,
    fates: &mut BTreeMap<TableId, Fate<'_>>,
) -> BTreeMap<TableId, (Table, Succession)> {
    let mut followed = BTreeMap::new();
    for (id, fate) in fates {
        let Some((changes, name)) = fate.columns.zip(fate.name.as_ref()) else { continue };
        let is_behind = fate.watched.past.is_some_and(|past| past.covers(scope.now));
        let namesake = named(scope, fresh, name);
        // If it has been renamed since, any table with its defaults shows what the server makes of the same definition.
        let stands_in = |it: &&Table| {
            namesake.is_none()
                && scope.catalog.tables.iter().all(|known| known.name != it.name)
                && native::decode::<NativeTable>(&it.native).is_ok_and(|it| it.options == fate.watched.native.options)
        };
        let mut witnesses = namesake.into_iter().chain(fresh.tables.iter().filter(stands_in));
        if let Some(altered) = witnesses.find_map(|now| columns::follow(fate.watched, changes, now, is_behind)) {
            followed.insert(*id, altered);
        } else {
            fate.reload.get_or_insert("its columns changed, and the log does not tell what its rows became".into());
        }
    }
    followed
}

/// The catalog, and a place in the log at which it was so. It is read until two readings agree.
fn look(connection: &mut Connection, scope: &Scope) -> Result<(Catalog, (u32, u64))> {
    let patterns = scope.patterns.after(&scope.catalog.tables);
    let definitions = |it: &Catalog| Vec::from_iter(it.tables.iter().map(|table| (table.id, table.native.clone())));
    let mut earlier = None;
    for _ in 0..LOOKS {
        let head = listing::head(connection)?;
        match discover::catalog(connection, &patterns, true) {
            Ok(catalog) if earlier == Some(definitions(&catalog)) => return Ok((catalog, (head.file, head.offset))),
            Ok(catalog) => earlier = Some(definitions(&catalog)),
            Err(fault) if super::load::is_from_schema_change(&fault) => earlier = None,
            Err(fault) => return Err(fault),
        }
    }
    Err(Fault::transient("source-busy", "the tables were altered again each time that they were looked at"))
}

/// Also gives the names under which other tables come into the database.
fn fates<'a>(scope: &'a Scope, cause: &'a Cause, fresh: &Catalog) -> (BTreeMap<TableId, Fate<'a>>, BTreeSet<String>) {
    let unchanged = |watched: &'a Watched| Fate {
        watched,
        name: Some(watched.name.clone()),
        is_dropped: false,
        columns: None,
        reload: None,
    };
    let mut fates: BTreeMap<_, _> = scope.tables.iter().map(|(id, watched)| (*id, unchanged(watched))).collect();
    let mut arrivals = BTreeSet::new();
    let mut reload =
        |id, why: &str| _ = fates.entry(id).and_modify(|fate: &mut Fate<'_>| fate.reload = Some(why.into()));
    let changes = match cause {
        Cause::Statement(changes) => &changes[..],
        Cause::Misread(id) => {
            reload(*id, "the log has it with other columns");
            &[]
        }
        Cause::Patterns => {
            let is_known = |it: &&Table| scope.catalog.tables.iter().any(|known| known.name == it.name);
            arrivals.extend(fresh.tables.iter().filter(|it| !is_known(it)).map(|table| table.name.clone()));
            &[]
        }
        Cause::Failover => {
            let stamped = scope.catalog.tables.iter().filter(|table| !table.stamp.is_empty());
            stamped.for_each(|table| reload(table.id, "it had changed just before the failover"));
            &[]
        }
    };
    for change in changes {
        match change {
            Change::Create(name) => drop(arrivals.insert(name.clone())),
            Change::Drop(id) => drop(fates.entry(*id).and_modify(|fate| (fate.name, fate.is_dropped) = (None, true))),
            Change::Columns(id, columns) => drop(fates.entry(*id).and_modify(|fate| fate.columns = Some(columns))),
            Change::Rewrite(id, why) => drop(fates.entry(*id).and_modify(|fate| fate.reload = Some(why.clone()))),
            Change::Rename(old, new) => {
                let is_named = |fate: &Fate<'_>, name: &Option<String>| {
                    name.is_some() && fate.name.as_ref().map(|it| scope.folded(it).into_owned()) == *name
                };
                // A table that is passed over has its name as of a later time.
                let is_taken = fates.values().any(|fate| scope.is_void(fate.watched) && is_named(fate, new));
                old.iter().for_each(|old| _ = arrivals.remove(old));
                match fates.values_mut().find(|fate| !scope.is_void(fate.watched) && is_named(fate, old)) {
                    Some(fate) => fate.name = new.clone().filter(|_| !is_taken),
                    None => arrivals.extend(new.clone()),
                }
            }
        }
    }
    (fates, arrivals)
}
