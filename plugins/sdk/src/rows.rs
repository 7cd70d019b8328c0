//! Rows and changes one at a time, over the batches in which they cross.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::batch::typed::Misplaced;
pub use crate::batch::typed::{Cell, Change, Row};
use crate::batch::{self, BATCH_BYTES, RowsBuilder, RowsReader};
use crate::{Batcher, Boundary, Catalog, ChangeBatch, Changes, Fault, Order, Position, Result, Rows, Table, TableId};

type Items<T> = Box<dyn Iterator<Item = Result<T>>>;

/// For [`Target::write_rows`](crate::Target::write_rows).
pub fn decode(table: &Table, rows: Rows) -> Result<Vec<Row>> {
    Ok(RowsReader::decode(rows.arrow, &table.cell_types())?.to_rows().collect())
}

/// All in one batch.
pub fn encode(table: &Table, rows: impl IntoIterator<Item = Row>) -> Result<Rows> {
    let mut builder = RowsBuilder::new(table.cell_types());
    rows.into_iter().try_for_each(|row| builder.add_cells(&row)).map_err(|it| misplaced(table, it))?;
    Ok(Rows { count: builder.rows() as u32, arrow: builder.finish()? })
}

/// For [`Target::apply`](crate::Target::apply): each change with its table, in the source's order.
///
/// A cascade is a fault here. A target that can look its rows up gives it to [`cascade::follow`](crate::cascade::follow).
pub fn changes(catalog: &Catalog, changes: Changes) -> Result<Vec<(TableId, Change)>> {
    match changes {
        Changes::Heartbeat | Changes::Restamp(_) => Ok(Vec::new()),
        Changes::Truncate(tables) => Ok(tables.into_iter().map(|id| (id, Change::Truncate)).collect()),
        Changes::Rows(parts) => {
            let mut all = Vec::new();
            for part in parts {
                let table = catalog.table(part.table)?;
                let decoded = batch::Changes::decode(part.rows.arrow, &table.cell_types())?;
                all.extend(decoded.to_changes(&table.identity()).map(|(number, change)| (number, (table.id, change))));
            }
            all.sort_by_key(|(number, _)| *number);
            Ok(all.into_iter().map(|(_, change)| change).collect())
        }
        Changes::Cascade(cascade) => Err(no_cascades(catalog.table(cascade.table)?)),
        Changes::Define(_) | Changes::Reload(_) => Err(Fault::unsupported_change()),
    }
}

pub(crate) fn no_cascades(table: &Table) -> Fault {
    let why = "has a foreign key whose cascades the source does not log, and this target cannot work them out";
    Fault::needs_operator("unsupported-change", format!("table {} {why}", table.label()))
        .advise("Put the table in `exclude_tables`, or choose another target.")
}

fn misplaced(table: &Table, cell: Misplaced) -> Fault {
    Fault::needs_operator("bad-value", table.explain(cell))
}

/// Makes batches of a chunk's rows, for [`Source::next_rows`](crate::Source::next_rows). The default has none.
#[derive(Default)]
pub struct RowFeed(Option<(Table, Items<Row>)>);

impl RowFeed {
    pub fn new(table: Table, rows: impl Iterator<Item = Result<Row>> + 'static) -> Self {
        Self(Some((table, Box::new(rows.fuse()))))
    }

    pub fn next_batch(&mut self) -> Result<Option<Rows>> {
        let Some((table, rest)) = &mut self.0 else { return Ok(None) };
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES
            && let Some(row) = rest.next().transpose()?
        {
            bytes += 1 + row.iter().map(Cell::bytes).sum::<usize>();
            rows.push(row);
        }
        (!rows.is_empty()).then(|| encode(table, rows)).transpose()
    }
}

/// Makes batches of one transaction of any size, for [`Source::next_changes`](crate::Source::next_changes). It leaves out
/// the tables that are not in the catalog. The default has none.
#[derive(Default)]
pub struct ChangeFeed {
    batcher: Option<Batcher<Position>>,
    /// Until the transaction is committed: its end, and the changes that are yet to be read.
    open: Option<(Position, Items<(TableId, Change)>)>,
}

impl ChangeFeed {
    /// `end` follows the transaction, and has its order. Lag is reckoned from `committed_at`, or else from now.
    pub fn new(
        end: Position,
        committed_at: Option<SystemTime>,
        changes: impl Iterator<Item = Result<(TableId, Change)>> + 'static,
    ) -> Result<Self> {
        let committed_at = committed_at.unwrap_or_else(SystemTime::now);
        let mut batcher = Batcher::new(Position { order: 0.into(), ..end.clone() });
        batcher.begin(end.order, committed_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64)?;
        Ok(Self { batcher: Some(batcher), open: Some((end, Box::new(changes))) })
    }

    pub fn is_done(&self) -> bool {
        self.open.is_none() && !self.batcher.as_ref().is_some_and(Batcher::has_ready)
    }

    pub fn next_batch(&mut self, catalog: &Catalog) -> Result<Option<ChangeBatch>> {
        let Some(batcher) = &mut self.batcher else { return Ok(None) };
        while !batcher.has_ready()
            && let Some((_, rest)) = &mut self.open
        {
            if let Some((id, change)) = rest.next().transpose()? {
                catalog.table(id).map_or(Ok(()), |table| batcher.push(table, &change))?;
            } else if let Some((end, _)) = self.open.take() {
                batcher.boundary = end;
                batcher.commit().and_then(|()| batcher.seal())?;
            }
        }
        Ok(batcher.take_ready())
    }
}

impl<B: Boundary> Batcher<B> {
    /// Adds a change to the open transaction, and makes a batch once there is enough for one.
    pub fn push(&mut self, table: &Table, change: &Change) -> Result<()> {
        if *change == Change::Truncate {
            return self.interject(Changes::Truncate(vec![table.id]));
        }
        self.add(table, change.bytes(), |builder, number| {
            builder.add_change(number, change).map_err(|it| misplaced(table, it))
        })?;
        if self.is_overfull() { self.seal() } else { Ok(()) }
    }
}

impl Boundary for Position {
    fn order(&self) -> Order {
        self.order
    }

    fn position(&self) -> Position {
        self.clone()
    }
}
