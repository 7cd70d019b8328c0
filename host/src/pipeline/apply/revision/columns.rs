//! Columns that come, go, or change their names or types.

use std::collections::BTreeSet;

use sqlflow_control::status::Fault;

use super::{Planner, in_safe_order, name};
use crate::pipeline::catalog::Families;
use crate::pipeline::checkpoint::{Method, Pending, spare_name};
use crate::sandbox::model::{Alteration, Column, ColumnChanges, ColumnRenaming, Rows, Table};

/// How a table's columns came about.
struct Descent {
    /// For each, its place in the old table.
    origins: Vec<Option<usize>>,
    /// Why the values that the target has will not do.
    reload: Option<String>,
}

impl Planner<'_> {
    pub(super) fn follow_columns(&mut self) -> Result<(), Fault> {
        let catalog = self.now.mapping.catalog.clone();
        let families = Families::new(&catalog);
        let mut in_place = Vec::new();
        for (old, new) in self.pairs() {
            let Descent { origins, reload } = self.descent(&old, &new);
            let released = self.rename_columns(&old, &new, &origins);
            let is_alike =
                |place: usize| origins[place].is_some_and(|at| is_alike(&old.columns[at], &new.columns[place]));
            let has_same_columns = released.is_empty() && (0..origins.len()).all(is_alike);
            let has_same_key =
                old.key.iter().map(|at| Some(usize::from(*at))).eq(new.key.iter().map(|at| origins[usize::from(*at)]));
            let is_moved = old.parent != new.parent.and_then(|id| self.former(id)) && new.parent.is_some();
            let earlier = self.checkpoint.pending.get(&old.id).filter(|it| it.method != Method::Level);
            let is_revised = self.successions.contains_key(&new.id);
            let reload = reload
                .or_else(|| (!has_same_key).then(|| "its key has changed".to_owned()))
                .or_else(|| is_moved.then(|| "it has become a partition".to_owned()))
                .or_else(|| earlier.filter(|_| !has_same_columns).map(|it| it.why.clone()));
            if !released.is_empty() {
                self.remnants.unsaved.insert(new.id);
            }
            match reload {
                Some(why) => {
                    let is_reshaped = !(has_same_columns && has_same_key) || is_moved;
                    let kept = self.remnants.unsaved.remove(&new.id).then(|| spare_name(&new.name, "kept"));
                    let pending = Pending { is_reshaped, kept, ..Pending::new(Method::Stage, why) };
                    if !has_same_columns && new.parent.is_some() {
                        self.mark(families.head(&new).id, Pending { kept: None, ..pending.clone() });
                    }
                    if is_reshaped || !new.partitioned {
                        self.note_load(&new.label(), &pending);
                        self.mark(new.id, pending);
                    }
                }
                None if earlier.is_none() && (!has_same_columns || (is_revised && old.native != new.native)) => {
                    in_place.push((families.head(&new).id, self.changes(&old, &new, &origins, released)?));
                }
                None => {}
            }
        }
        in_place.retain(|(head, _)| !self.marks.get(head).is_some_and(|it| it.is_reshaped));
        self.steps.extend(in_place.into_iter().map(|(_, changes)| Alteration::ChangeColumns(changes)));
        Ok(())
    }

    fn descent(&self, old: &Table, new: &Table) -> Descent {
        let succession = self.successions.get(&new.id);
        let (mut origins, mut reload) = (Vec::new(), succession.and_then(|it| it.reload.clone()));
        for (origin, column) in self.now.shaped.origins[&new.id].iter().zip(&new.columns) {
            let on_source = succession.map_or(Some(origin.place), |it| it.origins[origin.place].map(usize::from));
            let place = on_source.and_then(|place| self.was.shaped.place(old.id, place));
            if on_source.is_some()
                && place.is_none_or(|place| self.was.shaped.origins[&old.id][place].mask != origin.mask)
            {
                reload.get_or_insert(format!("its column {} has another rule", column.name));
            }
            origins.push(place);
        }
        Descent { origins, reload }
    }

    /// Returns the names of the columns that are no longer written.
    fn rename_columns(&mut self, old: &Table, new: &Table, origins: &[Option<usize>]) -> Vec<String> {
        let is_same = |one: &String, other: &String| one.to_lowercase() == other.to_lowercase();
        let lost = old.columns.iter().enumerate().filter(|(place, _)| !origins.contains(&Some(*place)));
        let lost = Vec::from_iter(lost.map(|(_, column)| column.name.clone()));
        let mut remnants = self.remnants.columns.remove(&new.id).unwrap_or_default();
        let (mut renamings, mut released, mut kept) = (Vec::new(), Vec::new(), BTreeSet::new());
        let is_own = new.parent.is_none();
        remnants.extend(lost.iter().cloned());
        for name in remnants {
            let is_in_the_way = new.columns.iter().any(|column| is_same(&column.name, &name));
            let next = if is_in_the_way { spare_name(&name, "kept") } else { name.clone() };
            if lost.contains(&name) {
                self.notes.extend(is_own.then(|| {
                    format!("column {}.{name} is gone, and the target keeps its values in {next}", new.label())
                }));
                released.push(next.clone());
            } else if is_in_the_way && is_own {
                self.notes.push(format!("the earlier column {}.{name} is kept as {next}", new.label()));
            }
            renamings.extend(is_in_the_way.then(|| (name, next.clone())));
            kept.insert(next);
        }
        self.remnants.columns.extend((!kept.is_empty()).then_some((new.id, kept)));
        for (column, origin) in new.columns.iter().zip(origins) {
            match origin.map(|place| &old.columns[place].name) {
                Some(before) if *before == column.name => {}
                Some(before) => {
                    self.notes
                        .extend(is_own.then(|| format!("column {}.{before} is now {}", new.label(), column.name)));
                    renamings.push((before.clone(), column.name.clone()));
                }
                None => self.notes.extend(is_own.then(|| format!("column {}.{} is new", new.label(), column.name))),
            }
        }
        let renamings = in_safe_order(renamings, is_same, |name| spare_name(name, "moving"));
        self.steps.extend(
            renamings
                .into_iter()
                .map(|(old, to)| Alteration::RenameColumn(ColumnRenaming { table: name(new), old, new: to })),
        );
        released
    }

    fn changes(
        &mut self,
        old: &Table,
        new: &Table,
        origins: &[Option<usize>],
        released: Vec<String>,
    ) -> Result<ColumnChanges, Fault> {
        let present = self.present.table(old.id)?;
        let mut widened = Vec::new();
        for (place, at) in origins.iter().enumerate().filter_map(|(place, at)| Some((place, (*at)?))) {
            let (before, column) = (&old.columns[at], &new.columns[place]);
            // A type that the operator has chosen stays.
            if !is_alike(before, column) && present.columns[at].native_type.eq_ignore_ascii_case(&before.native_type) {
                let null = if column.nullable && !before.nullable { ", and takes NULL" } else { "" };
                self.notes.extend(
                    new.parent
                        .is_none()
                        .then(|| format!("column {}.{} is now {}{null}", new.label(), column.name, column.native_type)),
                );
                widened.push(place as u16);
            }
        }
        let fill = self.successions.get(&new.id).and_then(|it| it.fill.clone());
        let fill: Option<Rows> = fill.map(|row| self.now.mapping.fill(new.id, row)).transpose()?;
        Ok(ColumnChanges { table: new.id, fill, widened, released })
    }
}

/// Whether the old column holds all that the new one does.
fn is_alike(old: &Column, new: &Column) -> bool {
    (old.logical_type, &old.native_type) == (new.logical_type, &new.native_type) && (old.nullable || !new.nullable)
}
