//! From the tables that leave the source to those of one target.
//!
//! Each side describes its columns in the terms of the batch model, and this compares the two descriptions. It knows no
//! engine. A table that keeps its own definition, between databases of one dialect, is passed on unread.

mod convert;
mod draft;
mod fit;
mod number;
mod report;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sqlflow_control::spec::{Mask, TargetSpec};
use sqlflow_control::status::Fault;

use self::draft::Draft;
pub use self::fit::Pair;
use super::faults::{out_of_step, unknown_table};
use super::shaping::Seal;
use crate::sandbox::Target;
use crate::sandbox::model::{Catalog, Table, TableId};

pub struct Mapping {
    /// As the target has it.
    pub catalog: Catalog,
    /// By the source's table, for those that the target has adopted.
    routes: BTreeMap<TableId, TableRoute>,
    /// What the target is not asked to make.
    pub notes: Vec<String>,
}

struct TableRoute {
    /// As it leaves the source, but under the names that it has there, which rules use.
    source: Table,
    /// The partitions of a table go into one.
    destination: TableId,
    destination_label: String,
    /// In the destination's order.
    columns: Vec<ColumnRoute>,
}

struct ColumnRoute {
    /// The place in `source`.
    from: usize,
    pair: Pair,
    /// How a rule in the pipeline file would name the column.
    pattern: String,
    mask: Option<Mask>,
}

/// What the capture side needs in order to map rows as the apply side does.
#[derive(Serialize, Deserialize)]
pub struct Blueprint {
    dialect: String,
    /// `types` and `unfit`, as JSON.
    rules: String,
    /// None if the target adopts no table.
    adopted: Option<Catalog>,
}

impl Mapping {
    /// The tables that are `anew` are designed as if the target did not have them, where it can tell.
    pub async fn new(
        target: &mut Target,
        dialect: &str,
        spec: &TargetSpec,
        (catalog, seal): (&Catalog, &Seal),
        anew: impl Fn(TableId) -> bool,
    ) -> Result<Mapping, Fault> {
        let draft = Draft::new(catalog, seal, &spec.types, &spec.unfit)?;
        let (wanted, destinations) = draft.wanted(dialect)?;
        if destinations.is_empty() {
            return draft.finish(dialect, (wanted, destinations), None);
        }
        let mut adopted = target.adopt(&wanted).await?;
        if wanted.tables.iter().any(|table| anew(table.id))
            && let Some(designed) = target.design(&wanted).await?
        {
            let tables = adopted.tables.iter_mut().zip(designed.tables);
            tables.filter(|(table, _)| anew(table.id)).for_each(|(table, designed)| *table = designed);
        }
        draft.finish(dialect, (wanted, destinations), Some(adopted))
    }

    pub fn blueprint(&self, dialect: String, spec: &TargetSpec) -> Blueprint {
        let plain = |table: &Table| Table { native: String::new(), stamp: String::new(), ..table.clone() };
        let adopted = || Catalog {
            native: String::new(),
            ..self.catalog.with_tables(self.catalog.tables.iter().map(plain).collect())
        };
        let rules = serde_json::to_string(&(&spec.types, &spec.unfit)).expect("plain data");
        Blueprint { dialect, rules, adopted: (!self.routes.is_empty()).then(adopted) }
    }

    pub fn from_blueprint(
        Blueprint { dialect, rules, adopted }: Blueprint,
        catalog: &Catalog,
        seal: &Seal,
    ) -> Result<Mapping, Fault> {
        let (types, unfit) = serde_json::from_str(&rules).map_err(|_| out_of_step())?;
        let draft = Draft::new(catalog, seal, &types, &unfit)?;
        draft.finish(&dialect, draft.wanted(&dialect)?, adopted)
    }

    /// A table as the target has it.
    pub fn table(&self, id: TableId) -> Result<&Table, Fault> {
        self.catalog.tables.iter().find(|table| table.id == id).ok_or_else(|| unknown_table(id))
    }

    /// A table that the target has adopted, as its rows leave the source.
    pub fn unmapped(&self, id: TableId) -> Option<&Table> {
        self.routes.get(&id).map(|route| &route.source)
    }

    pub fn adopts(&self, table: TableId) -> bool {
        self.routes.contains_key(&table)
    }

    pub fn destination(&self, table: TableId) -> TableId {
        self.routes.get(&table).map_or(table, |route| route.destination)
    }

    /// The source's tables that hold rows, by the target's table that takes them.
    pub fn feeders(&self) -> BTreeMap<TableId, Vec<TableId>> {
        let leaves = self.catalog.tables.iter().filter(|table| !table.partitioned);
        let mut feeders: BTreeMap<_, _> =
            leaves.map(|it| (it.id, Vec::from_iter((!self.adopts(it.id)).then_some(it.id)))).collect();
        for (id, route) in self.routes.iter().filter(|(_, route)| !route.source.partitioned) {
            feeders.entry(route.destination).or_default().push(*id);
        }
        feeders
    }
}
