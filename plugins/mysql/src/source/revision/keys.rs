//! The cascading foreign keys of a revised catalog.

use std::collections::{BTreeMap, BTreeSet};

use sqlflow_sdk::{Catalog, Fault, Result, Succession, Table, TableId};

use super::Fate;
use crate::native::{self, CascadingKey, NativeCatalog, NativeTable};
use crate::source::scope::Scope;

/// While a parent's rows in the log are passed over, so are its cascades. Its children must be loaded too, and a table
/// that is loaded needs its parents as they are now.
pub fn spread_reloads(
    scope: &Scope,
    fresh: &Catalog,
    present: &NativeCatalog,
    fates: &mut BTreeMap<TableId, Fate<'_>>,
    arrivals: &mut BTreeSet<String>,
) {
    let name_now = |id: TableId| fresh.tables.iter().find(|table| table.id == id).map(|table| &table.name);
    loop {
        let by_name =
            |name: &String| fates.values().find(|it| it.watched.table.is_some() && it.name.as_ref() == Some(name));
        let is_loaded = |name: &String| by_name(name).map_or(arrivals.contains(name), |fate| fate.reload.is_some());
        let (mut children, mut parents) = (BTreeSet::new(), Vec::new());
        for key in &scope.cascades {
            let Some(parent) = fates.get(&key.parent).filter(|it| !it.is_dropped) else { continue };
            let is_selected = parent.name.as_ref().is_some_and(|name| scope.selects(&scope.database, name));
            let is_same = match &parent.watched.table {
                Some(_) => is_selected,
                None => parent.columns.is_none() && parent.name.as_ref() == Some(&parent.watched.name) && !is_selected,
            };
            children.extend((parent.reload.is_some() || !is_same).then_some(key.child));
        }
        for key in &present.cascades {
            let (parent, Some(child)) = (name_now(key.parent), name_now(key.child)) else { continue };
            let outside = present.outside_parents.iter().find(|(id, ..)| *id == key.parent);
            let known = scope.tables.get(&key.parent).zip(outside);
            let has_changed = known.is_some_and(|(known, (.., now))| known.native != *now)
                && present
                    .cascades
                    .iter()
                    .any(|it| it.parent == key.parent && name_now(it.child).is_some_and(is_loaded));
            if has_changed || parent.is_some_and(is_loaded) {
                children.extend(by_name(child).map(|fate| fate.watched.id));
            }
            parents.extend(
                parent.filter(|name| is_loaded(child) && by_name(name).is_none() && !arrivals.contains(*name)).cloned(),
            );
        }
        children.retain(|id| fates.get(id).is_some_and(|fate| fate.reload.is_none()));
        if children.is_empty() && parents.is_empty() {
            return;
        }
        arrivals.extend(parents);
        for (_, fate) in fates.iter_mut().filter(|(id, _)| children.contains(id)) {
            fate.reload = Some("a table that cascades to it has changed".into());
        }
    }
}

/// A table that is loaded has the keys of the `present` catalog, and any other keeps its own.
pub fn revised(
    scope: &Scope,
    fresh: &Catalog,
    present: NativeCatalog,
    tables: &[Table],
    successions: &[Succession],
) -> Result<NativeCatalog> {
    let old: NativeCatalog = native::decode(&scope.catalog.native)?;
    let table = |id: TableId| tables.iter().find(|table| table.id == id);
    let is_loaded = |id| successions.iter().any(|it| it.table == id && (it.former.is_none() || it.reload.is_some()));
    // The table that one of the old catalog has become, and where each of its columns went.
    let successor = |id: TableId| match successions.iter().find(|it| it.former == Some(id)) {
        Some(succession) => Some((table(succession.table)?, Some(&succession.origins))),
        None => table(id).filter(|_| successions.iter().all(|it| it.table != id)).map(|table| (table, None)),
    };
    let moved = |origins: Option<&Vec<Option<u16>>>, at: u16| {
        origins.map_or(Some(at.into()), |it| it.iter().position(|it| *it == Some(at)))
    };
    let in_log = |table: &Table, name: &str| {
        native::decode::<NativeTable>(&table.native).ok()?.columns.iter().position(|it| it.is_named(name))
    };
    let (mut cascades, mut outside_parents) = (Vec::new(), BTreeMap::new());
    let lost = |key: &CascadingKey| {
        Fault::schema_changed(format!("the columns of the foreign key {} changed too often to be followed", key.name))
    };

    for key in &old.cascades {
        let Some((child, origins)) = successor(key.child).filter(|(child, _)| !is_loaded(child.id)) else { continue };
        let child_columns =
            key.child_columns.iter().map(|at| moved(origins, *at).map(|at| at as u16)).collect::<Option<_>>();
        let mut key =
            CascadingKey { child: child.id, child_columns: child_columns.ok_or_else(|| lost(key))?, ..key.clone() };
        if let Some((parent, origins)) = successor(key.parent) {
            let carried = &scope.tables[&key.parent].carried;
            let follow = |at: &usize| {
                in_log(parent, &parent.columns[moved(origins, carried.iter().position(|it| it.0 == *at)? as u16)?].name)
            };
            (key.parent_columns, key.parent) =
                (key.parent_columns.iter().map(follow).collect::<Option<_>>().ok_or_else(|| lost(&key))?, parent.id);
        } else if let Some(parent) = old.outside_parents.iter().find(|(id, ..)| *id == key.parent) {
            outside_parents.insert(key.parent, parent.clone());
        } else {
            continue;
        }
        cascades.push(key);
    }
    for mut key in present.cascades.iter().filter(|key| is_loaded(key.child)).cloned() {
        if let Some((parent, now)) = table(key.parent).zip(fresh.tables.iter().find(|it| it.id == key.parent)) {
            let NativeTable { columns, .. } = native::decode(&now.native)?;
            let places = key.parent_columns.iter().map(|at| in_log(parent, &columns[*at].name));
            key.parent_columns = places.collect::<Option<_>>().ok_or_else(|| lost(&key))?;
        }
        outside_parents
            .extend(present.outside_parents.iter().filter(|it| it.0 == key.parent).map(|it| (it.0, it.clone())));
        cascades.push(key);
    }
    Ok(NativeCatalog {
        cascades,
        outside_parents: outside_parents.into_values().collect(),
        problems: Vec::new(),
        ..present
    })
}
