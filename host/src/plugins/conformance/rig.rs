//! The suite's hands: it writes as a pipeline does, keeps the model, and looks at what the database holds.

use std::collections::BTreeMap;
use std::time::Instant;

use sqlflow_batch::typed::{Cell, Change, Row};
use sqlflow_batch::{BATCH_BYTES, ChangesBuilder, RowsBuilder, RowsReader};
use sqlflow_control::status::Fault;

use super::contents::{Contents, Lens};
use super::mirror::Mirror;
use super::{Gauges, Rate, Tally, breach, fixtures};
use crate::pipeline::{Seal, SourceDatabase, TargetDatabase, Writer, malformed, require_ready};
use crate::sandbox::model::{Catalog, Changes, Edit, Order, Rows, Table, TableChanges, TableId, Transaction};

const FIT: &str = "the suite's own rows fit its tables";

pub type Step = (TableId, Change);

pub struct Rig {
    pub target: TargetDatabase,
    pub source: Option<SourceDatabase>,
    pub catalog: Catalog,
    pub mirror: Option<Mirror>,
    /// What has been committed.
    expected: Contents,
    pub epoch: u64,
    last_order: u64,
    pub gauges: Gauges,
}

impl Rig {
    pub fn new(target: TargetDatabase, source: Option<SourceDatabase>, prefix: &str) -> Rig {
        let (mirror, expected, epoch, last_order, gauges) = Default::default();
        Rig { target, source, catalog: fixtures::catalog(prefix), mirror, expected, epoch, last_order, gauges }
    }

    pub fn table(&self, id: TableId) -> &Table {
        self.catalog.tables.iter().find(|table| table.id == id).expect("one of the suite's")
    }

    pub async fn prepare(&mut self) -> Result<Writer, Fault> {
        let mut target = self.target.open().await?;
        if !target.checkpoint().await?.is_empty() {
            let lesson = "Keep the checkpoint and the epoch under the pipeline's name, which `open` is given.";
            return Err(breach("a new pipeline has a checkpoint", lesson));
        }
        let mapping = self.target.mapping(&mut target, &self.catalog, &Seal::default()).await?;
        let ready = require_ready("target", &target.preview(&mapping.catalog, false).await?);
        ready
            .map_err(|fault| fault.with_advice("Give --url an empty database, which may be thrown away afterwards."))?;
        self.epoch = target.claim(&[]).await?;
        target.prepare(&mapping.catalog).await?;
        target.prepare(&mapping.catalog).await?;
        self.writer().await
    }

    /// One more instance in the present epoch.
    pub async fn writer(&self) -> Result<Writer, Fault> {
        let mut target = self.target.open().await?;
        let mapping = self.target.mapping(&mut target, &self.catalog, &Seal::default()).await?;
        target.join(self.epoch, &mapping.catalog).await?;
        Ok(Writer::new(target, mapping))
    }

    /// Starts as a pipeline does after a crash, and gives the checkpoint.
    pub async fn take_over(&mut self) -> Result<BTreeMap<String, String>, Fault> {
        let mut target = self.target.open().await?;
        self.epoch = target.claim(&[]).await?;
        Ok(target.checkpoint().await?.into_iter().collect())
    }

    pub fn next_order(&mut self) -> u64 {
        self.last_order += 1;
        self.last_order
    }

    /// Adds to the model.
    pub fn expect(&mut self, steps: &[Step]) {
        for (id, change) in steps {
            let table = self.catalog.tables.iter().find(|table| table.id == *id).expect("one of the suite's");
            self.expected.apply(table, change).expect("the suite's own changes follow each other");
        }
    }

    /// Writes without a commit.
    pub async fn write_rows(&self, writer: &mut Writer, id: TableId, rows: &[Row]) -> Result<Tally, Fault> {
        let mut tally = Tally::default();
        for batch in batches(rows, |row| row.iter().map(Cell::bytes).sum(), |_| false) {
            let mut builder = RowsBuilder::new(self.table(id).cell_types());
            batch.iter().for_each(|row| builder.add_cells(row).expect(FIT));
            let rows = Rows { count: batch.len() as u32, arrow: builder.finish().expect(FIT) };
            let (bytes, since) = (rows.arrow.len() as u64, Instant::now());
            writer.write_rows(id, rows).await?;
            tally = tally.plus(Tally { rows: batch.len() as u64, bytes, time: since.elapsed() });
        }
        Ok(tally)
    }

    /// One chunk of a load, committed.
    pub async fn load(&mut self, writer: &mut Writer, id: TableId, rows: Vec<Row>) -> Result<Tally, Fault> {
        let (tally, order) = (self.write_rows(writer, id, &rows).await?, self.next_order());
        let tally = tally.plus(timed_commit(writer, order).await?);
        self.expect(&Vec::from_iter(rows.into_iter().map(|row| (id, Change::Insert(row)))));
        Ok(tally)
    }

    /// The batches of one transaction.
    pub fn encode(&self, order: u64, steps: &[Step]) -> impl Iterator<Item = ([Transaction; 1], Changes)> {
        let encode = move |batch: &[Step]| {
            let order = Order { major: 0, minor: order };
            let transactions =
                [Transaction { order, committed_at: 1_700_000_000_000_000, changes: batch.len() as u32 }];
            if let [(id, Change::Truncate)] = batch {
                return (transactions, Changes::Truncate(vec![*id]));
            }
            let mut builders = BTreeMap::new();
            for (number, (id, change)) in (0..).zip(batch) {
                let builder = builders.entry(*id).or_insert_with(|| ChangesBuilder::new(&self.table(*id).cell_types()));
                builder.add_change(number, change).expect(FIT);
            }
            let part = |(table, mut builder): (TableId, ChangesBuilder)| {
                let rows = Rows { count: builder.rows() as u32, arrow: builder.finish().expect(FIT) };
                TableChanges { table, version: 1, rows }
            };
            (transactions, Changes::Rows(builders.into_iter().map(part).collect()))
        };
        batches(steps, |(_, change)| change.bytes(), |(_, change)| *change == Change::Truncate).map(encode)
    }

    /// Applies without a commit.
    pub async fn apply(&self, writer: &mut Writer, order: u64, steps: &[Step]) -> Result<Tally, Fault> {
        let bytes = steps.iter().map(|(_, change)| change.bytes() as u64).sum();
        let mut tally = Tally { rows: steps.len() as u64, bytes, ..Tally::default() };
        for (transactions, changes) in self.encode(order, steps) {
            let since = Instant::now();
            writer.apply(&transactions, changes).await?;
            tally.time += since.elapsed();
        }
        Ok(tally)
    }

    /// One transaction, committed.
    pub async fn change(&mut self, writer: &mut Writer, steps: &[Step]) -> Result<Tally, Fault> {
        let order = self.next_order();
        let tally = self.apply(writer, order, steps).await?.plus(timed_commit(writer, order).await?);
        self.expect(steps);
        Ok(tally)
    }

    /// The source's stream, if it has one.
    pub fn streaming(&mut self) -> Option<&mut Mirror> {
        self.mirror.as_mut().filter(|mirror| !mirror.database.spec.copies_once())
    }

    /// Fails unless these tables hold what the model does. `when` begins the message.
    pub async fn require_equal(&mut self, tables: &[TableId], when: &str, lesson: &str) -> Result<(), Fault> {
        let read_afresh = match (self.source.clone(), self.streaming()) {
            (_, Some(mirror)) => mirror.catch_up().await.map(|_| None)?,
            (Some(mut source), None) => {
                source.spec.tables = tables.iter().map(|id| self.table(*id).name.clone()).collect();
                let wanted = Catalog {
                    tables: tables.iter().map(|id| self.table(*id).clone()).collect(),
                    ..self.catalog.clone()
                };
                let mut mirror = Mirror::prepare(source, Some(&wanted)).await?;
                mirror.load(&mut self.gauges).await.map(|_| Some(mirror.contents))?
            }
            (None, None) => Some(self.read_back(tables).await?),
        };
        let found =
            read_afresh.as_ref().or(self.mirror.as_ref().map(|mirror| &mirror.contents)).expect("one or the other");
        match tables.iter().find_map(|id| self.expected.difference(found, self.table(*id))) {
            Some(difference) => Err(breach(format!("{when}, {difference}"), lesson)),
            None => Ok(()),
        }
    }

    /// It leaves the tables, since no connector can be asked to drop one.
    pub async fn clear_away(mut self) -> Result<Vec<Rate>, Fault> {
        if let Some(database) = self.mirror.take().map(|mirror| mirror.database) {
            Mirror::tear_down(&database).await?;
        }
        if self.epoch > 0 {
            self.target.open().await?.forget().await?;
        }
        Ok(self.gauges.rates)
    }

    async fn read_back(&self, tables: &[TableId]) -> Result<Contents, Fault> {
        let (mut writer, mut found) = (self.writer().await?, Contents::default());
        for id in tables {
            let rows = writer.target.read_back(*id).await?.ok_or_else(|| {
                let lesson = "Implement `read_back`, or give --partner the URL by which a source reads this database.";
                breach("the connector is no source, and cannot tell what it holds", lesson)
            })?;
            let adopted = writer.mapping.catalog.tables.iter().find(|table| table.id == *id).expect("it was adopted");
            let lens =
                Lens::new(self.table(*id), adopted).map_err(|why| breach(why, "`adopt` must keep the names."))?;
            for row in RowsReader::decode(rows.arrow, &adopted.cell_types()).map_err(malformed)?.to_rows() {
                let added = found.apply(&lens.written, &lens.change(Change::Insert(row)));
                added.map_err(|why| breach(why, "A keyed table holds each key once, whatever its history."))?;
            }
        }
        Ok(found)
    }
}

/// As the host records how far it has come.
pub fn applied(order: u64) -> Edit {
    ("applied".to_owned(), Some(order.to_string()))
}

async fn timed_commit(writer: &mut Writer, order: u64) -> Result<Tally, Fault> {
    let since = Instant::now();
    writer.target.commit(&[applied(order)]).await.map(|()| Tally { time: since.elapsed(), ..Tally::default() })
}

fn batches<T>(items: &[T], bytes: fn(&T) -> usize, goes_alone: fn(&T) -> bool) -> impl Iterator<Item = &[T]> {
    let mut filled = 0;
    items.chunk_by(move |one, next| {
        filled = Some(filled + bytes(one)).filter(|sum| *sum < BATCH_BYTES).unwrap_or(0);
        filled > 0 && !goes_alone(one) && !goes_alone(next)
    })
}
