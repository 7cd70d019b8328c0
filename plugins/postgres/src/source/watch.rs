//! Compares the source's catalog with the captured one.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::rc::Rc;

use sqlflow_sdk::{Catalog, Changes, Result, Table, TableId, TablePatterns};

use super::lsn::Lsn;
use super::relations::{self, Relation};
use super::stamp::{self, Stamp, TableState, Verdict};
use super::{discover, publication};
use crate::form::Form;
use crate::native::{self, NativeCatalog, NativeTable};
use crate::sql::oid_array;
use crate::wire::Connection;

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
    pub fn new(table: Table) -> Result<Self> {
        let native: NativeTable = native::decode(&table.native)?;
        Ok(Self { forms: native.forms(), published: native.published, stamp: native::decode(&table.stamp)?, table })
    }

    fn set_stamp(&mut self, stamp: Stamp) -> (TableId, String) {
        (self.table.stamp, self.stamp) = (native::encode(&stamp), stamp);
        (self.table.id, self.table.stamp.clone())
    }

    /// Whether its changes in the transaction that commits there are passed over, since a later snapshot has them.
    pub fn is_void_at(&self, commit_start: Lsn) -> bool {
        self.stamp.past.as_ref().is_some_and(|past| past.is_void && commit_start.0 < past.until)
    }

    pub fn key_numbers(&self) -> Vec<i16> {
        let carried: Vec<_> = self.stamp.carried().collect();
        self.table.key.iter().map(|place| carried[usize::from(*place)].number).collect()
    }

    fn compare(&self, now: &TableState) -> Verdict {
        let key = self.key_numbers();
        let key_holds = now.keys.iter().any(|index| index.columns == key && (index.identity || now.full_identity));
        let is_identified = self.table.partitioned || key_holds || (key.is_empty() && now.full_identity);
        match self.stamp.compare(&now.stamp) {
            reload @ Verdict::Reload(_) => reload,
            _ if !is_identified => Verdict::Reload("its key or replica identity changed".into()),
            _ if (&now.schema, &now.name) != (&self.table.schema, &self.table.name) => Verdict::Altered,
            verdict => verdict,
        }
    }
}

/// How the source's catalog differs from the captured one.
#[derive(Default)]
pub struct Drift {
    /// The new stamps of tables that changed harmlessly.
    pub stamps: Vec<(TableId, String)>,
    /// They start empty, and are published through their table. Each comes after its parent.
    pub new_partitions: Vec<Table>,
    pub changed: BTreeMap<TableId, Verdict>,
    /// Any other tables that are new to the selection.
    pub new: BTreeSet<TableId>,
    /// They exist, and are no longer selected.
    pub left: BTreeSet<TableId>,
    pub dropped: BTreeSet<TableId>,
    pub has_changed_types: bool,
}

impl Drift {
    /// Whether no more of the log may be read under the captured catalog.
    pub fn is_urgent(&self) -> bool {
        let is_altered = self.changed.values().any(|verdict| *verdict != Verdict::Narrowed);
        is_altered || self.has_changed_types || !(self.new.is_empty() && self.left.is_empty())
    }

    pub fn needs_load(&self, table: TableId) -> bool {
        self.new.contains(&table) || matches!(self.changed.get(&table), Some(Verdict::Reload(_)))
    }

    pub fn needs_revision(&self) -> bool {
        self.is_urgent() || !(self.changed.is_empty() && self.dropped.is_empty())
    }
}

#[derive(Clone)]
pub struct Watch {
    pub publication: String,
    pub native: Rc<NativeCatalog>,
    pub tables: BTreeMap<TableId, Captured>,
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

    /// Takes in a record of the stream that changes the catalog.
    pub fn follow(&mut self, changes: Changes) -> Result<()> {
        match changes {
            Changes::Define(table) => self.add(table),
            Changes::Restamp(stamps) => stamps.iter().try_for_each(|(id, stamp)| {
                let stamp = native::decode(stamp)?;
                self.tables.get_mut(id).map(|captured| captured.set_stamp(stamp));
                Ok(())
            }),
            _ => Ok(()),
        }
    }

    /// Drops each `past` that ends before `reached`, so that targets whose stamps are alike can share a reader again.
    /// Returns the new stamps.
    pub fn forget_pasts(&mut self, reached: Lsn) -> Vec<(TableId, String)> {
        let mut stamps = Vec::new();
        for captured in self.tables.values_mut() {
            if captured.stamp.past.take_if(|past| past.until < reached.0).is_some() {
                stamps.push(captured.set_stamp(captured.stamp.clone()));
            }
        }
        stamps
    }

    pub fn get(&self, id: TableId) -> Option<&Captured> {
        self.tables.get(&id)
    }

    /// The table and those above it.
    pub fn ancestry(&self, id: TableId) -> impl Iterator<Item = &Captured> {
        std::iter::successors(self.get(id), |child| self.get(child.table.parent?))
    }

    /// pgoutput sends either every value as text, or every value in binary.
    pub fn has_only_binary_forms(&self) -> bool {
        self.tables.values().flat_map(|table| &table.forms).all(|form| form.has_binary())
    }

    pub fn uses_enums(&self) -> bool {
        self.native
            .objects
            .iter()
            .any(|it| it.used_by.is_some() && it.shape.as_ref().is_some_and(|it| it.starts_with('e')))
    }

    pub fn check(&mut self, connection: &mut Connection, patterns: &TablePatterns) -> Result<Drift> {
        in_one_view(connection, |connection| self.check_in_view(connection, patterns))
    }

    pub fn check_in_view(&mut self, connection: &mut Connection, patterns: &TablePatterns) -> Result<Drift> {
        let mut drift = self.check_tables(connection, self.tables.keys().copied().collect())?;
        drift.has_changed_types = !native::reshaped_types(connection, &self.native.objects)?.is_empty();
        let members = publication::members(connection, &self.publication)?;
        for id in self.tables.keys().filter(|id| !drift.dropped.contains(id)) {
            let is_member = |it: &Captured| {
                members.get(&it.table.id).is_some_and(|entry| entry.membership() == it.stamp.membership)
            };
            if self.ancestry(*id).any(|it| it.published && !is_member(it)) {
                drift.changed.insert(*id, Verdict::Reload("it had left the publication".into()));
            }
        }
        let mut selected = relations::select(connection, patterns)?;
        selected.retain(|relation| relation.logged);
        let selected_ids: HashSet<_> = selected.iter().map(|relation| relation.oid).collect();
        drift.left.extend(self.tables.keys().filter(|id| !selected_ids.contains(id) && !drift.dropped.contains(id)));
        selected.retain(|relation| !self.tables.contains_key(&relation.oid));
        let born = self.born_partitions(connection, &selected)?;
        drift.new.extend(selected.iter().map(|it| it.oid).filter(|oid| born.iter().all(|it| it.oid != *oid)));
        if !born.is_empty() {
            drift.new_partitions = discover::partitions(connection, &born)?;
        }
        Ok(drift)
    }

    /// Compares only these tables' own catalog entries, which is cheap.
    pub fn check_tables(&mut self, connection: &mut Connection, ids: Vec<TableId>) -> Result<Drift> {
        let (mut states, mut drift) = (stamp::read(connection, ids.iter().copied())?, Drift::default());
        for id in ids {
            let Some(captured) = self.tables.get_mut(&id) else { continue };
            let Some(now) = states.remove(&id) else {
                drift.dropped.insert(id);
                continue;
            };
            match (captured.compare(&now), captured.stamp.renewed(&now.stamp)) {
                (Verdict::Same, stamp) if stamp == captured.stamp => {}
                (Verdict::Same, stamp) => drift.stamps.push(captured.set_stamp(stamp)),
                (verdict, _) => drop(drift.changed.insert(id, verdict)),
            }
        }
        Ok(drift)
    }

    fn born_partitions(&self, connection: &mut Connection, new: &[Relation]) -> Result<Vec<Relation>> {
        if new.is_empty() {
            return Ok(Vec::new());
        }
        let empty: Vec<u32> = connection.values(BORN_PARTITIONS, &[&oid_array(new.iter().map(|table| table.oid))])?;
        let mut born = Vec::<Relation>::new();
        for relation in new.iter().filter(|relation| empty.contains(&relation.oid)) {
            let is_published = |id| self.ancestry(id).any(|it| it.published) || born.iter().any(|it| it.oid == id);
            if relation.parent.is_some_and(is_published) {
                born.push(relation.clone());
            }
        }
        Ok(born)
    }
}

/// Runs `look` in one snapshot. Otherwise a change that lands between two queries would look like another.
pub fn in_one_view<T>(connection: &mut Connection, look: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
    connection.run("BEGIN ISOLATION LEVEL REPEATABLE READ")?;
    let seen = look(connection);
    let end = connection.run("ROLLBACK");
    seen.and_then(|seen| end.map(|_| seen))
}
