//! The target's side of a comparison: its own rows, read back from one snapshot by its connector's source half.

use std::collections::{BTreeMap, BTreeSet};

use sqlflow_batch::{ChangesBuilder, ColumnBuilder, Operation, Recast, RowsReader};
use sqlflow_control::status::Fault;

use super::epoch::Epoch;
use super::writer::{Scope, Writer};
use crate::pipeline::checkpoint::Checkpoint;
use crate::pipeline::compare::{Choice, Part, RowHasher, Scan, Survey};
use crate::pipeline::faults::malformed;
use crate::sandbox::Source;
use crate::sandbox::model::{Rows, Table, TableChanges, TableId};

pub struct View {
    pub survey: Survey,
    _holder: std::sync::Mutex<Source>,
}

impl View {
    pub async fn take(epoch: &Epoch, tables: BTreeSet<TableId>, seed: u64, workers: usize) -> Result<View, Fault> {
        let (database, checkpoint) = (&epoch.database, epoch.checkpoint(Checkpoint::clone));
        let mut target = database.open().await?;
        let mapping = database.present_mapping(&mut target, &checkpoint).await?;
        let mut writer = Writer::new(target, mapping);
        let mut wanted = writer.catalog_of(database, &checkpoint, &Scope::Loading(tables)).await?.tables;
        wanted.retain(|table| !table.partitioned);

        let database = database.as_source(&wanted);
        let mut holder = database.open().await.map_err(on_the_target)?;
        let present = holder.discover().await.map_err(on_the_target)?.tables;
        let snapshot = holder.new_snapshot().await.map_err(on_the_target)?;
        let (mut parts, mut places) = (Vec::new(), BTreeMap::new());
        for table in wanted {
            let found = find(&present, &table)?.clone();
            let own = places_in(&found, &table)?;
            let types = Vec::from_iter(own.iter().map(|place| found.columns[*place].logical_type.cell_type()));
            if !own.iter().copied().eq(0..found.columns.len()) {
                places.insert(table.id, own);
            }
            let (chunks, is_adopted) =
                (holder.split(&found).await.map_err(on_the_target)?, writer.mapping.adopts(table.id));
            parts.push(Part { table: found, chunks, hasher: RowHasher::new(table, &types, is_adopted, seed), types });
        }
        let prepare = move |part: &Part, rows: Rows| {
            let mut rows = RowsReader::decode(rows.arrow, &part.table.cell_types()).map_err(malformed)?;
            if let Some(places) = places.get(&part.hasher.table.id) {
                let chosen = rows.recast(places.iter().map(|from| Recast { from: *from, cells: None }).collect());
                rows = chosen.and_then(|arrow| RowsReader::decode(arrow, &part.types)).map_err(malformed)?;
            }
            Ok((rows, None))
        };
        Ok(View { survey: Survey::new(database, snapshot, parts, workers, Box::new(prepare)), _holder: holder.into() })
    }

    pub fn deletions(&self, table: TableId, choice: Choice) -> Deletions {
        Deletions { scan: self.survey.scan(|id| id == table && !choice.is_empty()), choice }
    }
}

pub struct Deletions {
    scan: Scan,
    choice: Choice,
}

impl Deletions {
    pub async fn next(&mut self) -> Result<Option<TableChanges>, Fault> {
        while let Some(seen) = self.scan.next().await? {
            let (hasher, chosen) = (&seen.part.hasher, self.choice.take(&seen.digests));
            let (mut changes, identity) = (ChangesBuilder::new(&hasher.table.cell_types()), hasher.table.identity());
            for (number, row) in chosen.iter().enumerate() {
                let cell = |column, into: &mut ColumnBuilder| match identity.contains(&column) {
                    true => hasher.push(&seen.rows, *row, column, into).map(|()| true),
                    false => Ok(false),
                };
                changes.add(Operation::Delete, number as u32, cell).map_err(malformed)?;
            }
            if !chosen.is_empty() {
                let rows = Rows { count: chosen.len() as u32, arrow: changes.finish().map_err(malformed)? };
                return Ok(Some(TableChanges { table: hasher.table.id, version: hasher.table.version, rows }));
            }
        }
        Ok(None)
    }
}

/// An engine without schemas has a name of its own for the one that there is.
fn find<'a>(present: &'a [Table], table: &Table) -> Result<&'a Table, Fault> {
    let namesakes = present.iter().filter(|it| it.name.eq_ignore_ascii_case(&table.name));
    namesakes.max_by_key(|it| (it.name == table.name, it.schema == table.schema)).ok_or_else(|| lacks(table.label()))
}

fn places_in(found: &Table, table: &Table) -> Result<Vec<usize>, Fault> {
    let place = |name: &str| {
        found.place(name).or_else(|| found.columns.iter().position(|it| it.name.eq_ignore_ascii_case(name)))
    };
    table
        .columns
        .iter()
        .map(|it| place(&it.name).ok_or_else(|| lacks(format!("{}.{}", table.label(), it.name))))
        .collect()
}

fn lacks(what: String) -> Fault {
    Fault::needs_operator("diverged", format!("the target no longer has {what}"))
        .with_advice("Make it again there, then use `verify --repair`.")
}

fn on_the_target(fault: Fault) -> Fault {
    Fault { message: format!("reading the target back: {}", fault.message.trim_start_matches("source: ")), ..fault }
}
