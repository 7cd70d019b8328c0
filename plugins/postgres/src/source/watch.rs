//! Compares the source's catalog with the captured one.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use sqlflow_sdk::{Catalog, Fault, Result, Table, TableId, TablePatterns};

use super::relations::{self, Relation};
use super::stamp::{self, Stamp, TableState};
use super::{discover, schema_changed};
use crate::form::Form;
use crate::native::{self, NativeCatalog, NativeTable};
use crate::sql::oid_array;
use crate::wire::Connection;

/// Prepare writes the publication and its members in one transaction, so any later edit of either shows.
const UNTOUCHED_MEMBERS: &str = "
    SELECT r.prrelid::int8 FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.xmin = p.xmin
    WHERE p.pubname = $1";

/// ATTACH PARTITION updates the catalog row of every column. One that is still as old as the system columns'
/// therefore proves CREATE TABLE ... PARTITION OF, and that the table had no rows that the log does not give us.
const BORN_PARTITIONS: &str = "
    SELECT DISTINCT a.attrelid::int8
    FROM pg_attribute a JOIN pg_attribute system ON system.attrelid = a.attrelid AND system.attnum = -1
    WHERE a.attrelid = ANY ($1::oid[]) AND a.attnum > 0 AND NOT a.attisdropped
      AND a.xmin = system.xmin AND a.cmin = system.cmin";

#[derive(Clone)]
pub struct Captured {
    pub table: Table,
    pub forms: Vec<Form>,
    pub stamp: Stamp,
    published: bool,
}

impl Captured {
    fn new(table: Table) -> Result<Self> {
        let native: NativeTable = native::decode(&table.native)?;
        Ok(Self { forms: native.forms(), published: native.published, stamp: native::decode(&table.stamp)?, table })
    }

    fn harmful_change(&self, now: &TableState) -> Option<String> {
        if (&now.schema, &now.name) != (&self.table.schema, &self.table.name) {
            return Some(format!("it was renamed to {}.{}", now.schema, now.name));
        }
        if !now.logged {
            return Some("it was made unlogged".into());
        }
        let carried: Vec<_> = self.stamp.carried().collect();
        let key: Vec<_> = self.table.key.iter().map(|place| carried[usize::from(*place)].number).collect();
        let key_holds = now.keys.iter().any(|index| index.columns == key && (index.identity || now.full_identity));
        let identified = self.table.partitioned || key_holds || (key.is_empty() && now.full_identity);
        let key_change = (!identified).then(|| match now.lacks_identity() {
            true => "it has lost its key or replica identity, so the source's own updates and deletes on it fail \
                     until it has one again or the pipeline is reset"
                .into(),
            false => "its key or replica identity changed".into(),
        });
        self.stamp.harmful_change(&now.stamp).or(key_change)
    }
}

/// Changes that can be followed.
#[derive(Default)]
pub struct Drift {
    pub stamps: Vec<(TableId, String)>,
    /// Each after its parent.
    pub new_partitions: Vec<Table>,
}

#[derive(Clone)]
pub struct Watch {
    publication: String,
    native: Rc<NativeCatalog>,
    tables: BTreeMap<TableId, Captured>,
}

impl Watch {
    pub fn new(catalog: Catalog, publication: &str) -> Result<Self> {
        let native = Rc::new(native::decode(&catalog.native)?);
        let mut watch = Self { publication: publication.into(), native, tables: BTreeMap::new() };
        catalog.tables.into_iter().try_for_each(|table| watch.add(table))?;
        Ok(watch)
    }

    pub fn add(&mut self, table: Table) -> Result<()> {
        self.tables.insert(table.id, Captured::new(table)?);
        Ok(())
    }

    pub fn get(&self, id: TableId) -> Option<&Captured> {
        self.tables.get(&id)
    }

    /// pgoutput sends either every value as text, or every value in binary.
    pub fn has_only_binary_forms(&self) -> bool {
        self.tables.values().flat_map(|table| &table.forms).all(|form| form.has_binary())
    }

    /// Fails on any change that cannot be followed.
    pub fn check(&mut self, connection: &mut Connection, patterns: &TablePatterns) -> Result<Drift> {
        // One view for all the queries, or a change that lands between two of them would look like another.
        connection.run("BEGIN ISOLATION LEVEL REPEATABLE READ")?;
        let drift = self.check_in_one_view(connection, patterns);
        let end = connection.run("ROLLBACK");
        drift.and_then(|drift| end.map(|_| drift))
    }

    fn check_in_one_view(&mut self, connection: &mut Connection, patterns: &TablePatterns) -> Result<Drift> {
        let stamps = self.check_tables(connection, self.tables.keys().copied().collect())?;
        if let Some((object, _)) = native::reshaped_types(connection, &self.native.objects)?.first() {
            let table = object.used_by.as_deref().unwrap_or_default();
            return Err(schema_changed(table, format!("its {} was altered", object.address.description)));
        }
        let members: HashSet<u32> = connection.values(UNTOUCHED_MEMBERS, &[&self.publication])?.into_iter().collect();
        if let Some((_, lost)) = self.tables.iter().find(|(id, table)| table.published && !members.contains(id)) {
            let what = format!("it left the publication {}, or that was altered", self.publication);
            return Err(schema_changed(&lost.table.label(), what));
        }
        let mut selected = relations::select(connection, patterns)?;
        selected.retain(|relation| relation.logged);
        let selected_ids: HashSet<_> = selected.iter().map(|relation| relation.oid).collect();
        if let Some((_, dropped)) = self.tables.iter().find(|(id, _)| !selected_ids.contains(id)) {
            let message = format!("table {} is replicated, but `tables` no longer selects it", dropped.table.label());
            return Err(Fault::needs_operator("schema-changed", message)
                .advise("Select it again, or reset the pipeline and load the new selection."));
        }
        selected.retain(|relation| !self.tables.contains_key(&relation.oid));
        Ok(Drift { stamps, new_partitions: self.new_partitions(connection, &selected)? })
    }

    /// Fails if one of these tables changed harmfully, and returns the stamps that moved on.
    pub fn check_tables(&mut self, connection: &mut Connection, ids: Vec<TableId>) -> Result<Vec<(TableId, String)>> {
        let mut states = stamp::read(connection, ids.iter().copied())?;
        let mut stamps = Vec::new();
        for id in ids {
            let Some(captured) = self.tables.get_mut(&id) else { continue };
            let changed = |what: &str| schema_changed(&captured.table.label(), what);
            let now = states.remove(&id).ok_or_else(|| changed("it was dropped, or dropped and created again"))?;
            if let Some(what) = captured.harmful_change(&now) {
                return Err(changed(&what));
            }
            if captured.stamp != now.stamp {
                stamps.push((id, native::encode(&now.stamp)));
                captured.stamp = now.stamp;
            }
        }
        Ok(stamps)
    }

    fn new_partitions(&self, connection: &mut Connection, new: &[Relation]) -> Result<Vec<Table>> {
        if new.is_empty() {
            return Ok(Vec::new());
        }
        let born: Vec<u32> = connection.values(BORN_PARTITIONS, &[&oid_array(new.iter().map(|table| table.oid))])?;
        for relation in new {
            let changed = |what: &str| schema_changed(&relation.label(), what);
            match relation.parent {
                None => {
                    let fault = changed("it is new, and `tables` selects it");
                    let advice = fault.advice.clone().unwrap_or_default();
                    return Err(fault.advise(format!("To go on without it, put it in `exclude_tables`. {advice}")));
                }
                Some(parent) if !born.contains(&relation.oid) => {
                    let parent = self.get(parent).map_or("a new partition".into(), |parent| parent.table.label());
                    return Err(changed(&format!("it was attached to {parent}")));
                }
                Some(parent) if self.tables.contains_key(&parent) && !self.publishes_partitions_of(parent) => {
                    return Err(changed("it is a new partition of a table without a primary key"));
                }
                Some(_) => {}
            }
        }
        discover::partitions(connection, new)
    }

    fn publishes_partitions_of(&self, id: TableId) -> bool {
        std::iter::successors(self.get(id), |child| self.get(child.table.parent?)).any(|table| table.published)
    }
}
