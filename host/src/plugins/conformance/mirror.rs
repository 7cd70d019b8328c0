//! The suite's view through a source: a snapshot, kept up by the stream.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use sqlflow_batch::RowsReader;
use sqlflow_batch::typed::Change;
use sqlflow_control::status::{Fault, FaultClass};
use tokio::time::sleep;

use super::contents::{Contents, Lens};
use super::{Gauges, Tally, breach};
use crate::pipeline::{SourceDatabase, malformed, require_ready};
use crate::sandbox::model::{Catalog, ChangeBatch, Changes, Order, Position, Snapshot, TableId};
use crate::sandbox::{Role, Source};

const LINEAGE: &str = "c0f0c0f0c0f0c0f0c0f0c0f0c0f0c0f0";
const WAIT_MS: u32 = 20;
const PATIENCE: Duration = Duration::from_secs(60);

pub const CHUNKS_LESSON: &str = "Together, the chunks of `split` must hold each row of the snapshot exactly once: let each \
                                 range end just before the next begins, and read every chunk as of the snapshot. The \
                                 stream from its position must have exactly the changes that it lacks.";
pub const STREAM_LESSON: &str = "`open_stream` must give each transaction that follows `start`, and none that `start` \
                                 covers. A transaction has the same order at every reading, and a batch's `end` covers \
                                 all that came before it and nothing else.";

/// A change in the suite's own terms, with the order of its transaction.
pub type Seen = (u128, TableId, Change);

pub struct Mirror {
    pub database: SourceDatabase,
    pub catalog: Catalog,
    /// By the source's ids.
    lenses: BTreeMap<TableId, Lens>,
    holder: Option<(Source, Snapshot)>,
    loaded_at: BTreeMap<TableId, u128>,
    pub stream: Option<Source>,
    pub position: Position,
    pub contents: Contents,
    pub chunks: usize,
    /// The first row that the chunks gave twice.
    pub repeat: Option<Fault>,
}

/// What a stream gave.
#[derive(Default)]
pub struct Stretch {
    pub changes: Vec<Seen>,
    pub ends: Vec<Position>,
    pub tally: Tally,
}

impl Mirror {
    /// Takes the snapshot. With no `written`, it is of whatever tables there are.
    pub async fn prepare(database: SourceDatabase, written: Option<&Catalog>) -> Result<Mirror, Fault> {
        let mut source = database.open().await?.checked();
        let catalog = source.discover().await?;
        let mut lenses = BTreeMap::new();
        for table in written.unwrap_or(&catalog).tables.iter().filter(|table| !table.partitioned) {
            let is_it = |id, name: &str| if written.is_some() { name == table.name } else { id == table.id };
            let found = catalog.tables.iter().find(|it| is_it(it.id, &it.name));
            let lens = found.ok_or_else(|| format!("the source does not find the table {}", table.name));
            let lens = lens.and_then(|found| Lens::new(table, found)).map_err(|why| {
                breach(
                    why,
                    "`discover` must describe the tables that `prepare` has made, with their names and columns.",
                )
            })?;
            lenses.insert(lens.described.id, lens);
        }
        require_ready("source", &source.preview(&catalog, None).await?)?;
        let snapshot = match database.spec.copies_once() {
            true => source.new_snapshot().await?,
            false => source.prepare(&catalog, LINEAGE).await?.0,
        };
        let (position, holder) = (snapshot.position.clone(), Some((source, snapshot)));
        let (loaded_at, stream, contents, chunks, repeat) = Default::default();
        Ok(Mirror { database, catalog, lenses, holder, loaded_at, stream, position, contents, chunks, repeat })
    }

    pub async fn tear_down(database: &SourceDatabase) -> Result<(), Fault> {
        if database.spec.copies_once() {
            return Ok(());
        }
        patiently(async || database.open().await?.teardown(Some(LINEAGE)).await).await.map(drop)
    }

    /// Reads the snapshot, as a pipeline does, with another instance than the one that holds it.
    pub async fn load(&mut self, gauges: &mut Gauges) -> Result<BTreeMap<TableId, Tally>, Fault> {
        let (mut holder, snapshot) = self.holder.take().expect("a snapshot is read once");
        let (mut reader, mut tallies) = (self.database.open().await?.checked(), BTreeMap::new());
        for lens @ Lens { written, described, .. } in self.lenses.values() {
            let (chunks, tally) =
                (holder.split(described).await?, tallies.entry(written.id).or_insert(Tally::default()));
            if chunks.is_empty() {
                return Err(breach(format!("table {} has no chunks", written.name), "Even an empty table has one."));
            }
            for chunk in &chunks {
                let mut since = Instant::now();
                self.loaded_at.insert(written.id, reader.open_chunk(&snapshot, described, chunk).await?.key());
                while let Some(rows) = reader.next_rows().await? {
                    *tally = tally.plus(Tally {
                        rows: rows.count.into(),
                        bytes: rows.arrow.len() as u64,
                        time: since.elapsed(),
                    });
                    for row in RowsReader::decode(rows.arrow, &described.cell_types()).map_err(malformed)?.to_rows() {
                        let added = self.contents.apply(written, &lens.change(Change::Insert(row)));
                        if let Err(why) = added {
                            self.repeat.get_or_insert_with(|| breach(format!("in the chunks, {why}"), CHUNKS_LESSON));
                        }
                    }
                    since = Instant::now();
                }
            }
            self.chunks += chunks.len();
        }
        gauges.memory.push(("reading a load", reader.memory_bytes()));
        Ok(tallies)
    }

    /// Follows the main stream to all that is committed now.
    pub async fn catch_up(&mut self) -> Result<Stretch, Fault> {
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => self.open_stream(&self.position, true).await?,
        };
        let head = stream.head().await?;
        let stretch = self.read(&mut stream, &self.position, head).await?;
        for (_, id, change) in stretch.changes.iter().filter(|(order, id, _)| *order > self.loaded_at[id]) {
            let table = self.lenses.values().map(|lens| &lens.written).find(|table| table.id == *id).expect("its own");
            self.contents.apply(table, change).map_err(|why| breach(format!("in the stream, {why}"), STREAM_LESSON))?;
        }
        self.position = stretch.ends.last().unwrap_or(&self.position).clone();
        self.stream = Some(stream);
        Ok(stretch)
    }

    pub async fn open_stream(&self, start: &Position, is_main: bool) -> Result<Source, Fault> {
        patiently(async || {
            let mut source = self.database.open().await?.checked();
            source.open_stream(&self.catalog, start, is_main).await.map(|()| source)
        })
        .await
    }

    pub async fn read(&self, stream: &mut Source, start: &Position, until: Order) -> Result<Stretch, Fault> {
        let (mut stretch, mut reached, mut moved_at) = (Stretch::default(), start.order.key(), Instant::now());
        while reached < until.key() {
            let since = Instant::now();
            let Some(batch) = stream.next_changes(WAIT_MS).await? else {
                if moved_at.elapsed() > PATIENCE {
                    return Err(breach(
                        format!(
                            "the stream gave nothing for {PATIENCE:?}, and has not reached the order that `head` gave"
                        ),
                        "When the log moves on with no change to the catalog's tables, send a heartbeat with the new `end`.",
                    ));
                }
                continue;
            };
            (stretch.tally.time, moved_at) = (stretch.tally.time + since.elapsed(), Instant::now());
            let (orders, end) = (batch.transactions.iter().map(|it| it.order.key()), batch.end.clone());
            let end_order = end.as_ref().map(|end| end.order.key());
            if orders.clone().any(|order| order <= reached)
                || ![reached].into_iter().chain(orders).chain(end_order).is_sorted()
            {
                let seen = "the stream gave a transaction that its start or an earlier `end` covers, or went backwards";
                return Err(breach(seen, STREAM_LESSON));
            }
            self.unpack(batch, &mut stretch)?;
            reached = end_order.unwrap_or(reached);
            stretch.ends.extend(end);
        }
        stretch.tally.rows = stretch.changes.len() as u64;
        Ok(stretch)
    }

    fn unpack(&self, ChangeBatch { transactions, changes, .. }: ChangeBatch, into: &mut Stretch) -> Result<(), Fault> {
        let orders: Vec<_> = transactions.iter().flat_map(|it| vec![it.order.key(); it.changes as usize]).collect();
        match changes {
            Changes::Rows(parts) => {
                let mut all = Vec::new();
                for (lens, rows) in parts.into_iter().filter_map(|it| Some((self.lenses.get(&it.table)?, it.rows))) {
                    into.tally.bytes += rows.arrow.len() as u64;
                    let read =
                        sqlflow_batch::Changes::decode(rows.arrow, &lens.described.cell_types()).map_err(malformed)?;
                    let identity = lens.described.identity();
                    all.extend(
                        read.to_changes(&identity).map(|(number, it)| (number, lens.written.id, lens.change(it))),
                    );
                }
                all.sort_by_key(|(number, ..)| *number);
                into.changes.extend(all.into_iter().map(|(number, id, change)| (orders[number as usize], id, change)));
            }
            Changes::Truncate(ids) => {
                let own = ids.iter().filter_map(|id| self.lenses.get(id));
                into.changes.extend(own.map(|lens| (transactions[0].order.key(), lens.written.id, Change::Truncate)));
            }
            Changes::Heartbeat | Changes::Restamp(_) => {}
            Changes::Cascade(_) | Changes::Define(_) | Changes::Reload(_) => {
                let seen = "the stream gave a cascade, a new table or a reload, though the suite caused none";
                return Err(breach(seen, "Send rows for plain inserts, updates and deletes."));
            }
        }
        Ok(())
    }
}

/// A server may not yet have noticed that an earlier instance is gone.
async fn patiently<T>(work: impl AsyncFn() -> Result<T, Fault>) -> Result<T, Fault> {
    for _ in 0..20 {
        match work().await {
            Err(fault) if fault.class == FaultClass::Transient => sleep(Duration::from_millis(500)).await,
            outcome => return outcome,
        }
    }
    work().await
}
