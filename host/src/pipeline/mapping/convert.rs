//! Batches in the source's types, as batches in the target's.

use std::collections::BTreeMap;

use sqlflow_batch::{CellType, ChangesBuilder, ColumnBuilder, RawCells, Recast, RowsReader, Value};
use sqlflow_control::status::Fault;

use super::fit::Misfit;
use super::{ColumnRoute, Mapping, TableRoute};
use crate::pipeline::faults::{malformed, unknown_table};
use crate::sandbox::model::{Cascade, Changes, Counter, Oddity, Rows, Table, TableChanges, TableId};

impl Mapping {
    pub fn rows(&self, table: TableId, rows: Rows) -> Result<Rows, Fault> {
        self.convert(table, rows, |_| true)
    }

    /// A row of which only the cells that are not NULL count.
    pub fn fill(&self, table: TableId, row: Rows) -> Result<Rows, Fault> {
        self.convert(table, row, |value| *value != Value::Null)
    }

    fn convert(
        &self,
        table: TableId,
        Rows { count, arrow }: Rows,
        counts: impl Fn(&Value<'_>) -> bool,
    ) -> Result<Rows, Fault> {
        let Some(route) = self.routes.get(&table) else { return Ok(Rows { count, arrow }) };
        let rows = RowsReader::decode(arrow, &route.source.cell_types()).map_err(malformed)?;
        let columns = route.recast(&rows, |row, column| Some(rows.get(row, column)).filter(&counts))?;
        Ok(Rows { count, arrow: rows.recast(columns).map_err(malformed)? })
    }

    /// A partition among `tables` whose rows share a table on the target with those of another that is not.
    pub fn partly_truncated(&self, tables: &[TableId]) -> Option<&Table> {
        let stays = |(id, route): (&TableId, &TableRoute), destination| {
            route.destination == destination && !route.source.partitioned && !tables.contains(id)
        };
        let mut routes = tables.iter().filter_map(|id| self.routes.get(id)).filter(|route| !route.source.partitioned);
        routes.find(|route| self.routes.iter().any(|other| stays(other, route.destination))).map(|route| &route.source)
    }

    pub fn changes(&self, changes: Changes) -> Result<Changes, Fault> {
        Ok(match changes {
            _ if self.routes.is_empty() => changes,
            Changes::Rows(tables) => Changes::Rows(self.changed_rows(tables)?),
            Changes::Truncate(tables) => Changes::Truncate(self.truncated(&tables)),
            Changes::Cascade(cascade) => Changes::Cascade(self.cascade(cascade)?),
            other => other,
        })
    }

    pub fn counters(&self, counters: Vec<Counter>) -> Vec<Counter> {
        let follow = |counter: Counter| {
            let Some((route, name)) = counter.owner.as_ref().and_then(|(id, name)| Some((self.routes.get(id)?, name)))
            else {
                return Some(counter);
            };
            let column = route.columns.iter().find(|column| column.pair.source.name == *name)?;
            Some(Counter { owner: Some((route.destination, column.pair.target.name.clone())), ..counter })
        };
        counters.into_iter().filter_map(follow).collect()
    }

    fn changed_rows(&self, tables: Vec<TableChanges>) -> Result<Vec<TableChanges>, Fault> {
        let mut by_destination = BTreeMap::<_, Vec<_>>::new();
        for TableChanges { table, version, mut rows } in tables {
            if let Some(route) = self.routes.get(&table) {
                let changes =
                    sqlflow_batch::Changes::decode(rows.arrow, &route.source.cell_types()).map_err(malformed)?;
                rows.arrow = changes
                    .recast(route.recast(changes.cells(), |row, column| changes.get(row, column))?)
                    .map_err(malformed)?;
            }
            let table = self.destination(table);
            by_destination.entry((table, version)).or_default().push(rows);
        }
        let joined = by_destination.into_iter().map(|((table, version), mut parts)| {
            let rows = match (parts.len(), self.routes.get(&table)) {
                (1, _) => parts.remove(0),
                (_, None) => return Err(unknown_table(table)),
                (_, Some(route)) => merge(parts, &route.target_types()).map_err(malformed)?,
            };
            Ok(TableChanges { table, version, rows })
        });
        joined.collect()
    }

    fn truncated(&self, tables: &[TableId]) -> Vec<TableId> {
        let emptied = self.feeders().into_iter().filter(|(_, feeders)| feeders.iter().any(|id| tables.contains(id)));
        emptied.map(|(destination, _)| destination).collect()
    }

    fn cascade(&self, mut cascade: Cascade) -> Result<Cascade, Fault> {
        let Some(route) = self.routes.get(&cascade.table) else { return Ok(cascade) };
        let columns = cascade
            .columns
            .iter()
            .map(|at| route.columns.get(usize::from(*at)).ok_or_else(|| unknown_table(cascade.table)));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        let types: Vec<_> = columns.iter().map(|column| column.pair.source.logical_type.cell_type()).collect();
        for rows in [&mut cascade.matches].into_iter().chain(&mut cascade.replacements) {
            let cells = RowsReader::decode(std::mem::take(&mut rows.arrow), &types).map_err(malformed)?;
            // A parent's NULL matches nothing, whether or not the child's column could hold it.
            let recast = |(from, column): (usize, &&ColumnRoute)| {
                let cell = |row| Some(cells.get(row, from)).filter(|value| *value != Value::Null);
                column.recast(&cells, from, cell, |_| format!("a cascade into table {}", route.source.label()))
            };
            rows.arrow =
                cells.recast(columns.iter().enumerate().map(recast).collect::<Result<_, _>>()?).map_err(malformed)?;
        }
        Ok(cascade)
    }
}

impl TableRoute {
    fn target_types(&self) -> Vec<CellType> {
        self.columns.iter().map(|column| column.pair.target.logical_type.cell_type()).collect()
    }

    /// `cell` gives None for one that is absent.
    fn recast<'a>(
        &self,
        rows: &RowsReader,
        cell: impl Fn(usize, usize) -> Option<Value<'a>>,
    ) -> Result<Vec<Recast>, Fault> {
        let label = |row| self.source.label_row(|column| Some(cell(row, column)?.to_string()));
        self.columns
            .iter()
            .map(|column| column.recast(rows, column.from, |row| cell(row, column.from), label))
            .collect()
    }
}

impl ColumnRoute {
    fn recast<'a>(
        &self,
        rows: &RowsReader,
        from: usize,
        cell: impl Fn(usize) -> Option<Value<'a>>,
        label: impl Fn(usize) -> String,
    ) -> Result<Recast, Fault> {
        if self.fits_unread(rows, from) {
            return Ok(Recast { from, cells: None });
        }
        let (mut cells, mut scratch) =
            (ColumnBuilder::new(self.pair.target.logical_type.cell_type()), Default::default());
        for row in 0..rows.rows() {
            let Some(value) = cell(row) else {
                cells.push_null();
                continue;
            };
            let mapped = self.pair.map(value, &mut scratch).map_err(|misfit| self.misfit(label(row), value, misfit))?;
            cells
                .push_any(mapped)
                .map_err(|error| Fault::needs_operator("value-too-large", format!("{}: {error}", label(row))))?;
        }
        Ok(Recast { from, cells: Some(cells) })
    }

    /// Most risks show in how a batch holds the column, with no look at each value.
    fn fits_unread(&self, rows: &RowsReader, from: usize) -> bool {
        let (pair, raw) = (&self.pair, rows.raw(from));
        let is_ruled_out = |risk: &Misfit| match (risk, raw.cells) {
            (Misfit::Odd(Oddity::Nul), RawCells::Variable { data, .. }) => !data.contains(&0),
            (
                Misfit::Odd(Oddity::InfiniteDate | Oddity::ZeroDate | Oddity::EndOfDay | Oddity::Duration),
                RawCells::Fixed(_),
            ) => true,
            _ => false,
        };
        // A column that has fallen back to text may hold what no domain describes.
        let is_plain = !matches!(raw.cells, RawCells::Other) || pair.is_same_type;
        pair.source.logical_type == pair.target.logical_type && is_plain && pair.risks().iter().all(is_ruled_out)
    }
}

/// A row that moves between partitions is deleted from one before it is inserted into another.
fn merge(parts: Vec<Rows>, types: &[CellType]) -> Result<Rows, sqlflow_batch::BatchError> {
    let parts = parts
        .into_iter()
        .map(|rows| sqlflow_batch::Changes::decode(rows.arrow, types))
        .collect::<Result<Vec<_>, _>>()?;
    let mut rows: Vec<_> =
        parts.iter().flat_map(|part| (0..part.operations().len()).map(move |row| (part, row))).collect();
    rows.sort_by_key(|(part, row)| part.number(*row));
    let mut merged = ChangesBuilder::new(types);
    for (part, row) in rows {
        merged.add(part.operations()[row], part.number(row), |column, into| {
            part.get(row, column).map_or(Ok(false), |value| into.push_any(value).map(|()| true))
        })?;
    }
    Ok(Rows { count: merged.rows() as u32, arrow: merged.finish()? })
}
