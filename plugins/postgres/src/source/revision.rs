//! From what has drifted to a revised catalog, with the publication brought in line.

use std::collections::{BTreeMap, BTreeSet};

use sqlflow_sdk::{Catalog, Fault, Position, Result, Revision, Succession, Table, TableId, TablePatterns};

use super::stamp::{self, Past, Stamp, Verdict};
use super::watch::{Captured, Drift, Watch, in_one_view};
use super::{discover, lsn, publication};
use crate::form::Form;
use crate::native::{self, NativeCatalog, NativeTable};
use crate::sql::oid_array;
use crate::wire::Connection;

/// What a table's older rows have in the columns that were added with a default.
const FILLS: &str = "
    SELECT json_build_array(attrelid::int8, attname, array_to_string(attmissingval, ''))
    FROM pg_attribute WHERE attrelid = ANY ($1::oid[]) AND atthasmissing AND NOT attisdropped";

/// Why the stream has stopped.
#[derive(Default)]
pub struct Occasion {
    /// The stream has passed all that was dropped.
    pub is_past_drops: bool,
    /// The log has this table in a way that the captured catalog cannot read, for this reason.
    pub misread: Option<(TableId, String)>,
    /// The log has a new partition of this table, which may take the place of one that was dropped.
    pub refilled: Option<TableId>,
}

/// The source's catalog, from one view.
struct Sight {
    drift: Drift,
    catalog: Catalog,
    fills: Vec<(TableId, String, String)>,
}

pub fn revise(
    connection: &mut Connection,
    watch: &Watch,
    patterns: &TablePatterns,
    occasion: &Occasion,
    position: Position,
) -> Result<Revision> {
    let patterns = patterns.after(watch.tables.values().map(|captured| &captured.table));
    let first = look(connection, watch, &patterns, occasion)?;
    require_followable(connection, watch, &patterns, &first)?;
    publish(connection, watch, &first)?;
    // What has changed once more meanwhile is not yet published, and so the next revision loads it again.
    let Sight { mut drift, catalog, fills } = look(connection, watch, &patterns, occasion)?;
    drift.changed.extend(first.drift.changed.into_iter().filter(|(_, verdict)| matches!(verdict, Verdict::Reload(_))));
    let until = lsn::insert_point(connection)?.0;

    let fresh: BTreeMap<_, _> = catalog.tables.iter().map(|table| (table.id, table)).collect();
    let head = |id| watch.ancestry(id).last().map(|captured| captured.table.id);
    // A drop waits for the rows before it, unless its family or its name is needed now.
    let urgent = drift.changed.iter().filter(|(id, it)| **it != Verdict::Narrowed || occasion.concerns(**id));
    let urgent: BTreeSet<_> = urgent.map(|(id, _)| *id).chain(occasion.refilled).filter_map(head).collect();
    let is_due = |id| occasion.is_past_drops || head(id).is_some_and(|head| urgent.contains(&head));
    let is_name_free = |old: &Table| fresh.values().all(|new| (&new.schema, &new.name) != (&old.schema, &old.name));

    let (mut tables, mut successions, mut dropped) = (Vec::new(), Vec::new(), Vec::new());
    for (id, old) in watch.tables.iter().filter(|(id, _)| !drift.left.contains(id)) {
        match (fresh.get(id), drift.changed.get(id)) {
            (None, _) if is_due(*id) || occasion.concerns(*id) || !is_name_free(&old.table) => dropped.push(*id),
            (Some(new), Some(verdict)) if is_due(*id) => {
                // Only partitions store rows, and so only they know what their table's older ones got.
                let fill = |name: &str| fills.iter().find(|(table, it, _)| it == name && head(*table) == head(*id));
                let (table, succession) =
                    succeed(old, (*new).clone(), verdict, until, |name| Some(fill(name)?.2.clone()))?;
                tables.push(table);
                successions.push(succession);
            }
            _ => tables.push(old.table.clone()),
        }
    }
    // A partition that starts empty is defined by the stream, unless something above it is loaded.
    for new in catalog.tables.iter().filter(|table| !watch.tables.contains_key(&table.id)) {
        if std::iter::successors(Some(new), |it| fresh.get(&it.parent?).copied()).any(|it| drift.needs_load(it.id)) {
            tables.push(with_past(new.clone(), void(until))?);
            successions.push(Succession::of_new(new));
        }
    }
    Ok(Revision { catalog: Catalog { tables, ..catalog }, successions, dropped, position })
}

impl Occasion {
    fn concerns(&self, table: TableId) -> bool {
        self.misread.as_ref().is_some_and(|(id, _)| *id == table)
    }
}

fn look(connection: &mut Connection, watch: &Watch, patterns: &TablePatterns, occasion: &Occasion) -> Result<Sight> {
    in_one_view(connection, |connection| {
        let mut drift = watch.clone().check_in_view(connection, patterns)?;
        let catalog = discover::catalog(connection, patterns, Some(&watch.publication))?;
        if let Some((id, why)) = occasion.misread.clone() {
            drift.changed.entry(id).or_insert(Verdict::Reload(why));
        }
        for new in &catalog.tables {
            let Some(old) = watch.get(new.id).filter(|_| !drift.needs_load(new.id)) else { continue };
            let why = hidden_change(watch, old, new, &catalog, &drift)?;
            drift.changed.extend(why.map(|why| (new.id, Verdict::Reload(why))));
        }
        let fills = connection.values(FILLS, &[&oid_array(drift.changed.keys().copied())])?;
        Ok(Sight { drift, catalog, fills })
    })
}

/// Why a table has to be loaded again although its stamps do not show it.
fn hidden_change(
    watch: &Watch,
    old: &Captured,
    new: &Table,
    catalog: &Catalog,
    drift: &Drift,
) -> Result<Option<String>> {
    let is_altered = drift.changed.contains_key(&new.id);
    if !(is_altered || drift.has_changed_types) {
        return Ok(None);
    }
    let new = Captured::new(new.clone())?;
    if is_altered && !old.table.partitioned && old.key_numbers() != new.key_numbers() {
        return Ok(Some("its key changed".into()));
    }
    for (column, form) in new.stamp.carried().zip(&new.forms) {
        let before = old.stamp.carried().zip(&old.forms).find(|(it, _)| it.number == column.number);
        let keeps_values = before.is_none_or(|(was, was_form)| match (was_form, form) {
            (Form::Numeric { scale: old, .. }, Form::Numeric { scale, .. }) => old == scale,
            _ => was_form == form && (*form != Form::Opaque || was.type_oid == column.type_oid),
        });
        if !keeps_values {
            return Ok(Some(format!("its column {} has another type", column.name)));
        }
    }
    let (now, columns) =
        (native::decode::<NativeCatalog>(&catalog.native)?, native::decode::<NativeTable>(&new.table.native)?.columns);
    let mut needed = Vec::from_iter(columns.iter().flat_map(|column| &column.definition.needs));
    while let Some(need) = needed.pop() {
        let [was, is] =
            [&*watch.native, &now].map(|it| it.objects.iter().find(|it| it.address.description == need.description));
        let Some(is) = is else { continue };
        let shapes = was.and_then(|was| was.shape.as_ref()).zip(is.shape.as_ref());
        if shapes.is_some_and(|(was, is)| was != is && native::added_labels(was, is).is_none()) {
            return Ok(Some(format!("its {} was altered", need.description)));
        }
        needed.extend(&is.create.needs);
    }
    Ok(None)
}

fn require_followable(
    connection: &mut Connection,
    watch: &Watch,
    patterns: &TablePatterns,
    sight: &Sight,
) -> Result<()> {
    for (id, now) in stamp::read(connection, sight.drift.left.iter().copied())? {
        let old = &watch.tables[&id].table;
        if !now.logged && patterns.matches(&now.schema, &now.name) {
            return Err(Fault::schema_changed(format!("table {} was made unlogged", old.label()))
                .advise("Make it logged again, or add it to `exclude_tables`. Then start again."));
        }
        if sight.catalog.tables.iter().all(|new| (&new.schema, &new.name) != (&old.schema, &old.name)) {
            patterns.require_still_chosen([&old.schema, &old.name], [&now.schema, &now.name])?;
        }
    }
    Ok(())
}

fn publish(connection: &mut Connection, watch: &Watch, Sight { drift, catalog, .. }: &Sight) -> Result<()> {
    let loaded = Vec::from_iter(catalog.tables.iter().filter(|table| drift.needs_load(table.id)));
    let (mut added, mut removed) = (Vec::new(), Vec::from_iter(drift.left.iter().copied()));
    for table in &loaded {
        match native::decode::<NativeTable>(&table.native)?.published {
            true => added.push(*table),
            // Its future partitions would be published with no identity, and their updates would fail.
            false if table.partitioned => removed.push(table.id),
            false => {}
        }
    }
    let problems = super::readiness::of_tables(connection, &watch.publication, &loaded)?;
    if !problems.is_empty() {
        let message = format!("a table is new or has changed, and cannot be replicated:\n{}", problems.join("\n"));
        return Err(Fault::needs_operator("source-not-ready", message)
            .advise("Mend that, or add it to `exclude_tables`. Then start again."));
    }
    publication::amend(connection, &watch.publication, &added, &removed, &loaded)
}

/// The table that follows `old`, stamped with how to read the log before `until`. `fill` gives an added column's value.
fn succeed(
    old: &Captured,
    mut table: Table,
    verdict: &Verdict,
    until: u64,
    fill: impl Fn(&str) -> Option<String>,
) -> Result<(Table, Succession)> {
    let new = Captured::new(table.clone())?;
    let origin = |number| old.stamp.carried().position(|it| it.number == number).map(|place| place as u16);
    let origins = Vec::from_iter(new.stamp.carried().map(|column| origin(column.number)));
    let succession = Succession { origins, ..Succession::by_name(&old.table, &table) };
    if let Verdict::Reload(why) = verdict {
        return Ok((with_past(table, void(until))?, succession.reloaded(why)));
    }
    let mut past = old.stamp.past.clone().unwrap_or(Past { is_void: false, ..void(until) });
    // The log still has changes that it cannot read, so the table waits for a snapshot after these too.
    let was_void = past.is_void;
    past.until = until;
    past.names.extend(old.stamp.columns.iter().map(|column| (column.number, column.name.clone())));
    for ((column, stamped), origin) in table.columns.iter_mut().zip(new.stamp.carried()).zip(&succession.origins) {
        // The rows that are yet to come may be from before a NOT NULL.
        column.nullable |= match origin {
            Some(place) => old.table.columns[usize::from(*place)].nullable,
            None => past.fills.entry(stamped.number).or_insert(fill(&column.name)).is_none(),
        };
    }
    let succession = succession.filled(&table, |place, into| match fill(&table.columns[place].name) {
        Some(text) => new.forms[place].read_text(text.as_bytes(), into),
        None => {
            into.push_null();
            Ok(())
        }
    })?;
    let succession = if was_void { succession.reloaded("it was altered again") } else { succession };
    Ok((with_past(table, past)?, succession))
}

fn void(until: u64) -> Past {
    Past { until, is_void: true, names: Vec::new(), fills: BTreeMap::new() }
}

fn with_past(table: Table, past: Past) -> Result<Table> {
    let mut stamp: Stamp = native::decode(&table.stamp)?;
    stamp.past = Some(past);
    Ok(Table { stamp: native::encode(&stamp), ..table })
}
