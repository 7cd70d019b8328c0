//! Tables that come, go, change their names or change their partitions.

use std::collections::BTreeSet;

use super::{Planner, in_safe_order, name};
use crate::pipeline::catalog::Families;
use crate::pipeline::checkpoint::{Method, Pending, spare_name};
use crate::sandbox::model::{Alteration, Table, TableRenaming};

type Name = (String, String);

impl Planner<'_> {
    /// Returns the names that tables give up.
    pub(super) fn follow_tables(&mut self) -> BTreeSet<Name> {
        let pairs = self.pairs();
        let (olds, news): (BTreeSet<_>, BTreeSet<_>) = pairs.iter().map(|(old, new)| (old.id, new.id)).unzip();
        for old in self.was.mapping.catalog.tables.iter().filter(|old| !olds.contains(&old.id)) {
            let is_dropped = self.revision.dropped.contains(&old.id);
            let fate = if is_dropped { "was dropped" } else { "is no longer replicated" };
            self.notes.push(format!("table {} {fate}, and the target keeps its rows", old.label()));
            self.steps.extend(old.parent.filter(|parent| olds.contains(parent)).map(|_| Alteration::Detach(name(old))));
            self.remnants.tables.push((name(old), is_dropped || self.remnants.unsaved.contains(&old.id)));
        }
        let successor = |id| pairs.iter().find(|(old, _)| old.id == id).map(|(_, new)| new.id);
        self.remnants.columns = std::mem::take(&mut self.remnants.columns)
            .into_iter()
            .filter_map(|(id, it)| Some((successor(id)?, it)))
            .collect();
        for ids in [&mut self.remnants.unsaved, &mut self.remnants.unlinked, &mut self.remnants.redefined] {
            *ids = ids.iter().copied().filter_map(successor).collect();
        }

        let (mut renamings, mut with_indexes) = (Vec::new(), false);
        for (old, new) in &pairs {
            if old.parent.is_some_and(|parent| successor(parent) != new.parent) {
                self.steps.push(Alteration::Detach(name(old)));
            }
            let outline = |it: &Table| {
                (
                    Vec::from_iter(it.indexes.iter().map(|index| (index.unique, index.columns.len()))),
                    it.foreign_keys.len(),
                )
            };
            self.remnants.redefined.extend((outline(old) != outline(new)).then_some(new.id));
            if name(old) != name(new) {
                self.notes.push(format!("table {} is now {}", old.label(), new.label()));
                if let Some((taken, _)) = self.take_remnant(&name(new)) {
                    let spare = (taken.0.clone(), spare_name(&taken.1, "kept"));
                    self.notes.push(format!("the earlier {} is kept as {}", new.label(), spare.1));
                    self.steps.push(Alteration::RenameTable(TableRenaming {
                        old: taken,
                        new: spare,
                        with_indexes: true,
                    }));
                }
                // Indexes that the target has named itself would stand in the way of a later table's.
                with_indexes |= self.now.mapping.adopts(new.id);
                renamings.push((name(old), name(new)));
            }
        }
        let vacated = renamings.iter().map(|(old, _)| old.clone()).collect();
        let renamings =
            in_safe_order(renamings, is_same, |(schema, name)| (schema.clone(), spare_name(name, "moving")));
        self.steps.extend(
            renamings.into_iter().map(|(old, new)| Alteration::RenameTable(TableRenaming { old, new, with_indexes })),
        );

        for new in self.now.mapping.catalog.tables.clone().iter().filter(|new| !news.contains(&new.id)) {
            let pending = match self.take_remnant(&name(new)) {
                None => Pending::new(Method::Load, "it is new"),
                Some((_, has_last_copy)) => Pending {
                    is_reshaped: true,
                    kept: (has_last_copy && !new.partitioned).then(|| spare_name(&new.name, "kept")),
                    ..Pending::new(Method::Stage, "another table has taken its name")
                },
            };
            self.note_load(&new.label(), &pending);
            self.mark(new.id, pending);
        }
        vacated
    }

    pub(super) fn note_load(&mut self, label: &str, Pending { why, kept, .. }: &Pending) {
        let kept = kept.as_ref().map(|name| format!(", and its earlier rows are kept in {name}")).unwrap_or_default();
        self.notes.push(format!("table {label} is loaded, since {why}{kept}"));
    }

    fn take_remnant(&mut self, name: &Name) -> Option<(Name, bool)> {
        self.remnants.tables.extract_if(.., |(remnant, _)| remnant == name).last()
    }

    pub(super) fn follow_partitions(&mut self) {
        // Where partitions share a table, the rows of one cannot be told from the others'.
        let (was, now) = (self.was.mapping.feeders(), self.now.mapping.feeders());
        for (destination, feeders) in &now {
            let Some(before) = self.former(*destination).and_then(|id| was.get(&id)) else { continue };
            let staying =
                Vec::from_iter(feeders.iter().filter_map(|id| self.former(*id)).filter(|id| before.contains(id)));
            let has_left = |id| !staying.contains(id) && !self.revision.dropped.contains(id);
            let is_reloaded = |id| id != destination && self.successions.get(id).is_some_and(|it| it.reload.is_some());
            if !self.marks.contains_key(destination)
                && (staying.len() < feeders.len() || before.iter().any(has_left) || feeders.iter().any(is_reloaded))
            {
                let pending = Pending::new(Method::Level, "its partitions have changed");
                self.note_load(
                    &self.now.mapping.table(*destination).map(|it| it.label()).unwrap_or_default(),
                    &pending,
                );
                self.mark(*destination, pending);
            }
        }
        // A partition has its table's columns, so they change together.
        let catalog = self.now.mapping.catalog.clone();
        let families = Families::new(&catalog);
        for table in &catalog.tables {
            let reshaped =
                self.marks.get(&families.head(table).id).filter(|it| it.is_reshaped && table.parent.is_some());
            if let Some(head) = reshaped.filter(|_| !self.marks.get(&table.id).is_some_and(|it| it.is_reshaped)) {
                let kept = head.kept.as_ref().map(|_| spare_name(&table.name, "kept"));
                self.mark(table.id, Pending { kept, ..head.clone() });
            }
        }
    }
}

/// Some engines take no notice of case.
fn is_same(one: &Name, other: &Name) -> bool {
    one.0 == other.0 && one.1.to_lowercase() == other.1.to_lowercase()
}
