//! Leads a comparison of the source's tables with the target's, and mends what differs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use sqlflow_batch::{ChangesBuilder, ColumnBuilder, Operation, RowsReader};
use sqlflow_control::status::{DifferenceKind, Fault, RowDifference, TableDifference};

use crate::pipeline::SourceDatabase;
use crate::pipeline::catalog::Families;
use crate::pipeline::compare::{Buckets, Choice, Listing, Part, RowHasher, Survey, Total};
use crate::pipeline::faults::{malformed, out_of_step, unknown_table};
use crate::pipeline::interruption::Interruption;
use crate::pipeline::mapping::Mapping;
use crate::pipeline::rpc::{Call, Caller};
use crate::pipeline::shaping::Censor;
use crate::sandbox::Source;
use crate::sandbox::model::{Catalog, Rows, Snapshot, Table, TableId};

const ROWS_PER_BUCKET: u64 = 16;
const MAX_BITS: u32 = 20;
/// Past this many, rows are no longer told apart within their buckets.
const MAX_LISTED_ROWS: u64 = 250_000;
const MAX_NAMED_ROWS: usize = 1000;

/// The tables that are compared, as both sides have them.
pub struct Subject<'a> {
    pub source: &'a SourceDatabase,
    pub catalog: &'a Catalog,
    pub mapping: Arc<Mapping>,
    /// The target's.
    pub tables: BTreeSet<TableId>,
    pub seed: u64,
}

pub struct Comparison<'a> {
    caller: &'a mut Caller,
    mapping: Arc<Mapping>,
    pub survey: Survey,
    /// The source's, and the target's.
    pub totals: BTreeMap<TableId, [Total; 2]>,
}

/// The rows that only one side has, the source's first.
struct Gap {
    only: [Listing; 2],
    /// The buckets that differ, if `only` covers just some of them.
    all_buckets: Option<Buckets>,
}

impl Subject<'_> {
    /// `holder` has the snapshot.
    pub async fn survey(&self, holder: &mut Source, snapshot: Snapshot, workers: usize) -> Result<Survey, Fault> {
        let (families, mapping, censor) =
            (Families::new(self.catalog), self.mapping.clone(), Censor::new(self.source, self.catalog)?);
        let mut parts = Vec::new();
        for (destination, feeders) in mapping.feeders().into_iter().filter(|(id, _)| self.tables.contains(id)) {
            let on_target = mapping.table(destination)?;
            for table in feeders.into_iter().filter_map(|id| families.table(id)) {
                let hasher =
                    RowHasher::new(on_target.clone(), &on_target.cell_types(), mapping.adopts(table.id), self.seed);
                let types = censor.cell_types(table.id).ok_or_else(|| unknown_table(table.id))?;
                parts.push(Part { table: table.clone(), chunks: holder.split(table).await?, types, hasher });
            }
        }
        let prepare = move |Part { table, types, hasher, .. }: &Part, rows: Rows| {
            let rows = censor.rows(table.id, rows)?;
            let mapped = mapping.adopts(table.id).then(|| mapping.rows(table.id, rows.clone())).transpose()?;
            let mapped = mapped.map(|rows| RowsReader::decode(rows.arrow, &hasher.table.cell_types())).transpose();
            Ok((RowsReader::decode(rows.arrow, types).map_err(malformed)?, mapped.map_err(malformed)?))
        };
        Ok(Survey::new(self.source.clone(), snapshot, parts, workers, Box::new(prepare)))
    }
}

impl<'a> Comparison<'a> {
    /// The target has taken its view.
    pub async fn new(caller: &'a mut Caller, subject: Subject<'_>, survey: Survey) -> Result<Self, Interruption> {
        let (own, other): (_, HashMap<TableId, Total>) = both(survey.totals(), caller.call(Call::Totals)).await?;
        let pair = |id: &TableId| Some((*id, [own.get(id).copied().unwrap_or_default(), *other.get(id)?]));
        let totals = subject.tables.iter().map(pair).collect::<Option<_>>().ok_or_else(out_of_step)?;
        Ok(Comparison { caller, mapping: subject.mapping, survey, totals })
    }

    pub fn differing(&self) -> Vec<TableId> {
        self.totals.iter().filter(|(_, [own, other])| own != other).map(|(id, _)| *id).collect()
    }

    async fn gap(&mut self, table: TableId) -> Result<Gap, Interruption> {
        let rows = self.totals[&table].iter().map(|total| total.rows).max().unwrap_or(0);
        let bits = (rows / ROWS_PER_BUCKET).max(1).ilog2().min(MAX_BITS);
        let (own, other): (_, Vec<u64>) =
            both(self.survey.sums(table, bits), self.caller.call(Call::Sums { table, bits })).await?;
        let chosen =
            Vec::from_iter((0..1 << bits).filter(|bucket| own.get(*bucket as usize) != other.get(*bucket as usize)));
        let most = (MAX_LISTED_ROWS / (rows >> bits).max(1)).max(1) as usize;
        let buckets = Buckets { bits, chosen: chosen.iter().copied().take(most).collect() };
        let (mut own, mut other): (_, Listing) =
            both(self.survey.list(table, buckets.clone()), self.caller.call(Call::List { table, buckets })).await?;
        for (digest, count) in &mut own {
            if let Some(others) = other.get_mut(digest) {
                (*count, *others) = (count.saturating_sub(*others), others.saturating_sub(*count));
            }
        }
        let mut only = [own, other];
        only.iter_mut().for_each(|listing| listing.retain(|_, count| *count > 0));
        Ok(Gap { only, all_buckets: (chosen.len() > most).then_some(Buckets { bits, chosen }) })
    }

    pub async fn describe(&mut self, table: TableId) -> Result<TableDifference, Interruption> {
        let Gap { only: [own, mut other], all_buckets } = self.gap(table).await?;
        let own_keys = BTreeSet::from_iter(own.keys().map(|digest| digest.key));
        let changed = BTreeSet::from_iter(
            other.extract_if(|digest, _| own_keys.contains(&digest.key)).map(|(digest, _)| digest.key),
        );
        let count = |listing: &Listing| {
            listing.iter().filter(|(it, _)| !changed.contains(&it.key)).map(|(_, count)| u64::from(*count)).sum()
        };
        let (missing, extra) = (count(&own), count(&other));
        let some = |listing: Listing| {
            Choice::Rows(listing.into_keys().take(MAX_NAMED_ROWS).map(|digest| (digest, 1)).collect())
        };
        let (own, other): (_, Vec<(u64, String)>) =
            both(self.survey.names(table, some(own)), self.caller.call(Call::Name { table, choice: some(other) }))
                .await?;
        let kind = |hash| if changed.contains(&hash) { DifferenceKind::Changed } else { DifferenceKind::Missing };
        let mut rows = Vec::from_iter(own.into_iter().map(|(hash, key)| RowDifference { kind: kind(hash), key }));
        rows.extend(other.into_iter().map(|(_, key)| RowDifference { kind: DifferenceKind::Extra, key }));
        rows.sort_by(|one, other| (one.kind, one.key.len(), &one.key).cmp(&(other.kind, other.key.len(), &other.key)));
        rows.truncate(MAX_NAMED_ROWS);
        let ([source_rows, target_rows], has_more) =
            (self.totals[&table].map(|total| total.rows), all_buckets.is_some());
        let Table { schema, name, .. } = self.mapping.unmapped(table).map_or(self.mapping.table(table), Ok)?.clone();
        Ok(TableDifference {
            schema,
            name,
            source_rows,
            target_rows,
            missing,
            extra,
            changed: changed.len() as u64,
            has_more,
            rows,
        })
    }

    /// In one transaction of the target's. The table is pending, so nothing else writes to it.
    pub async fn mend(&mut self, table: TableId) -> Result<(), Interruption> {
        // A table with no snapshots differs from one read to the next, so it is sent whole, from the last.
        let Gap { only, all_buckets } = match self.survey.was_read_later(table) {
            true => Gap { only: Default::default(), all_buckets: Some(Buckets { bits: 0, chosen: vec![0] }) },
            false => self.gap(table).await?,
        };
        let [mut own, other] = only.map(|listing| all_buckets.clone().map_or(Choice::Rows(listing), Choice::Buckets));
        self.caller.call::<()>(Call::Delete { table, choice: other }).await?;
        let mut scan = self.survey.scan(|id| id == table && !own.is_empty());
        while let Some(seen) = scan.next().await? {
            let (chosen, mut changes) = (own.take(&seen.digests), ChangesBuilder::new(&seen.part.types));
            for (number, row) in chosen.iter().enumerate() {
                let cell = |column, into: &mut ColumnBuilder| into.push_any(seen.rows.get(*row, column)).map(|()| true);
                changes.add(Operation::Insert, number as u32, cell).map_err(malformed)?;
            }
            if !chosen.is_empty() {
                let rows = Rows { count: chosen.len() as u32, arrow: changes.finish().map_err(malformed)? };
                self.caller.0.send(Call::Insert { table: seen.part.table.id, rows }).await?;
            }
        }
        self.caller.call(Call::Commit).await
    }
}

/// The two sides read at the same time. The answer is always awaited, or the next question would get it.
async fn both<A, B>(
    own: impl Future<Output = Result<A, Fault>>,
    other: impl Future<Output = Result<B, Interruption>>,
) -> Result<(A, B), Interruption> {
    let (own, other) = tokio::join!(own, other);
    Ok((own?, other?))
}
