//! Tables that are loaded beside the stream, and what schema changes leave in the checkpoint.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Checkpoint, edit};
use crate::sandbox::model::{Alteration, Catalog, Edit, TableId};

/// The stream passes over the table's changes until it has been brought level.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub why: String,
    pub method: Method,
    /// The target's table still has an earlier definition, or none.
    pub is_reshaped: bool,
    pub lacks_indexes: bool,
    /// The name for a copy of its old rows.
    pub kept: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    /// Into the table itself.
    Load,
    /// Into a table beside it, which then gives it its rows.
    Stage,
    /// Only the rows that differ are sent.
    Level,
}

impl Pending {
    pub fn new(method: Method, why: impl Into<String>) -> Pending {
        Pending { why: why.into(), method, is_reshaped: false, lacks_indexes: method == Method::Load, kept: None }
    }

    /// In place of an `earlier` one. What that still had to do to the table is not forgotten.
    pub fn after(self, earlier: Option<&Pending>) -> Pending {
        let Some(earlier) = earlier else { return self };
        // A table that was to be loaded may not have been made yet.
        let is_reshaped =
            self.is_reshaped || earlier.is_reshaped || (earlier.method, self.method) == (Method::Load, Method::Stage);
        let method = if self.method == Method::Level {
            earlier.method
        } else if is_reshaped {
            Method::Stage
        } else {
            self.method
        };
        let (lacks_indexes, kept) = (self.lacks_indexes || earlier.lacks_indexes, earlier.kept.clone().or(self.kept));
        Pending { why: self.why, method, is_reshaped, lacks_indexes, kept }
    }
}

/// What the target still has of tables and columns that the source no longer has, by their names on the target.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Remnants {
    /// Each a schema and a name, with whether its rows are gone from the source.
    pub tables: Vec<((String, String), bool)>,
    pub columns: BTreeMap<TableId, BTreeSet<String>>,
    /// The tables in which such columns have values, which a reload would lose.
    pub unsaved: BTreeSet<TableId>,
    /// Tables whose foreign keys wait until none is pending.
    pub unlinked: BTreeSet<TableId>,
    /// Tables whose indexes or foreign keys have changed only on the source.
    pub redefined: BTreeSet<TableId>,
}

/// How a revision reaches the target. Not every database can alter a table in a transaction, so this is stored first, and
/// whoever has the target next goes on with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The tables that the steps name.
    pub catalog: Catalog,
    pub steps: Vec<Alteration>,
    /// They follow the last step.
    pub edits: Vec<Edit>,
    /// For the operator.
    pub notes: Vec<String>,
}

impl Checkpoint {
    /// Pairs of tables that are pending together or not at all: partitions that share a table on the target, and those
    /// through whose rows it follows a cascade further.
    pub fn links(&self, destination: impl Fn(TableId) -> TableId) -> Vec<[TableId; 2]> {
        let children: BTreeSet<_> = self.cascades().map(|[child, _]| child).collect();
        let merged = self.tables.keys().map(|id| [*id, destination(*id)]).filter(|[id, destination]| id != destination);
        self.cascades().filter(|[_, parent]| children.contains(parent)).chain(merged).collect()
    }

    /// Edits that make tables pending, and with them those that they are linked to.
    pub fn defer(&self, mut marks: BTreeMap<TableId, Pending>, destination: impl Fn(TableId) -> TableId) -> Vec<Edit> {
        let mut all: BTreeSet<_> = marks.keys().chain(self.pending.keys()).copied().collect();
        spread(&mut all, &self.links(&destination));
        // One table on the target has one way of getting its rows.
        let by_destination: BTreeMap<_, _> =
            self.pending.iter().chain(&marks).map(|(id, it)| (destination(*id), it.clone())).collect();
        for id in all {
            let linked = || Pending::new(Method::Level, "a cascade ties it to a table that is loaded");
            let pending = by_destination.get(&destination(id)).cloned().unwrap_or_else(linked);
            if self.pending.get(&id) != Some(&pending) {
                marks.insert(id, pending);
            }
        }
        let (mut edits, mut remnants) = (Vec::new(), self.remnants.clone());
        for (id, pending) in marks {
            let mut pending = pending.after(self.pending.get(&id));
            if pending.method == Method::Stage && remnants.unsaved.remove(&id) {
                pending.kept.get_or_insert_with(|| spare_name(&self.tables[&id].name, "kept"));
            }
            if self.pending.get(&id).is_none_or(|earlier| earlier.method != pending.method) {
                edits.extend(self.forget_chunks(id));
            }
            edits.push(edit::pending(id, Some(&pending)));
        }
        edits.extend((remnants != self.remnants).then(|| edit::remnants(&remnants)));
        edits
    }
}

/// Adds whatever `links` lead to.
pub fn spread(tables: &mut BTreeSet<TableId>, links: &[[TableId; 2]]) {
    while links.iter().fold(false, |has_grown, link @ [one, other]| {
        let is_open = tables.contains(one) != tables.contains(other);
        tables.extend(link.iter().filter(|_| is_open));
        has_grown || is_open
    }) {}
}

/// For what the target keeps of a table or a column that is in the way. It fits every engine's limit on names.
pub fn spare_name(name: &str, kind: &str) -> String {
    let date = humantime::format_rfc3339(std::time::SystemTime::now()).to_string()[..10].replace('-', "");
    format!("{}_{kind}_{date}_{:04x}", &name[..name.floor_char_boundary(30)], rand::random::<u16>())
}
