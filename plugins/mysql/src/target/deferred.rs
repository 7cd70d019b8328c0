//! Cascades that wait for more of their kind, for as long as nothing else touches the tables that they can reach.

use std::collections::BTreeSet;

use sqlflow_sdk::batch::{RowsReader, Value};
use sqlflow_sdk::cascade::unknown_column;
use sqlflow_sdk::{Cascade, Result, TableId};

use super::existing::Tables;

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Delete,
    SetNull,
    /// Two of these may depend on each other's order.
    Replace,
}

/// Cascades along one foreign key, to be applied as one.
pub struct Bundle {
    pub table: TableId,
    pub columns: Vec<usize>,
    pub effect: Effect,
    /// The values to match, and their replacements.
    pub parts: Vec<(RowsReader, Option<RowsReader>)>,
    pub reach: BTreeSet<TableId>,
}

impl Bundle {
    pub fn decode(tables: &Tables, Cascade { table, columns, matches, replacements }: Cascade) -> Result<Self> {
        let (all_types, columns) =
            (tables.source(table)?.cell_types(), Vec::from_iter(columns.into_iter().map(usize::from)));
        let types = columns.iter().map(|at| all_types.get(*at).copied().ok_or_else(unknown_column));
        let types = types.collect::<Result<Vec<_>>>()?;
        let replacements = replacements.map(|rows| RowsReader::decode(rows.arrow, &types)).transpose()?;
        let is_null =
            |rows: &RowsReader| (0..rows.rows()).all(|row| (0..types.len()).all(|at| rows.get(row, at) == Value::Null));
        let effect = match &replacements {
            None => Effect::Delete,
            Some(rows) if is_null(rows) => Effect::SetNull,
            Some(_) => Effect::Replace,
        };
        let parts = vec![(RowsReader::decode(matches.arrow, &types)?, replacements)];
        Ok(Self { table, columns, effect, parts, reach: reach(tables, table) })
    }

    fn takes(&self, other: &Bundle) -> bool {
        (self.table, &self.columns, self.effect) == (other.table, &other.columns, other.effect)
            && self.effect != Effect::Replace
    }
}

/// No two of them reach the same table, so their order does not matter.
#[derive(Default)]
pub struct Deferred(Vec<Bundle>);

impl Deferred {
    pub fn reaches(&self, table: TableId) -> bool {
        self.0.iter().any(|bundle| bundle.reach.contains(&table))
    }

    pub fn has_room_for(&self, new: &Bundle) -> bool {
        self.0.iter().all(|bundle| bundle.takes(new) || bundle.reach.is_disjoint(&new.reach))
    }

    pub fn add(&mut self, new: Bundle) {
        match self.0.iter_mut().find(|bundle| bundle.takes(&new)) {
            Some(bundle) => bundle.parts.extend(new.parts),
            None => self.0.push(new),
        }
    }

    pub fn take(&mut self) -> Vec<Bundle> {
        std::mem::take(&mut self.0)
    }
}

fn reach(tables: &Tables, first: TableId) -> BTreeSet<TableId> {
    let (mut reached, mut unvisited) = (BTreeSet::from([first]), vec![first]);
    while let Some(parent) = unvisited.pop() {
        unvisited.extend(
            tables.cascading_from(parent).iter().map(|(child, _)| *child).filter(|child| reached.insert(*child)),
        );
    }
    reached
}
