//! Reads tables from one snapshot, several chunks at a time.
//!
//! A worker sends a *strand*: chunks of one table, in order, on one lane. Workers take a table each while there are
//! enough, and only then share one. Rows that keep their order make the target's index builds about twice as fast.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use sqlflow_control::status::Fault;
use sqlflow_relay::link::Link;
use sqlflow_relay::pace::Pace;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::monitor::Monitor;
use crate::pipeline::checkpoint::Chunk;
use crate::pipeline::database::SourceDatabase;
use crate::pipeline::faults::crashed;
use crate::pipeline::folder::Split;
use crate::pipeline::interruption::Interruption;
use crate::pipeline::messages::{self, ChunkPart, Committed, Inbox, LOAD_LANES, Outbox};
use crate::pipeline::needs::MIN_CHUNKS_RECEIVED;
use crate::pipeline::pool::{Pool, Turn};
use crate::pipeline::rpc::Chunks;
use crate::pipeline::shaping::Censor;
use crate::sandbox::Source;
use crate::sandbox::model::{Catalog, Snapshot, Table, TableId};

/// The most of one strand that can wait in the apply agent's memory: its lane's credit.
const LANE_KIB: usize = 4 << 10;
/// For each of its writers, how much of finished strands may wait there.
const UNCOMMITTED_KIB: usize = 2 * LANE_KIB;
/// What even a small one costs on either side, for its lane's zstd state.
const MIN_STRAND_KIB: usize = 512;

type Lane = (Outbox<ChunkPart>, Inbox<Committed>);

/// One snapshot, with its tables cut into chunks. While it is kept, a load resumes chunk by chunk.
pub struct Pass {
    pub id: u64,
    pub snapshot: Snapshot,
    /// The largest first, so that their indexes are built while the others load.
    tables: Vec<(Table, Split)>,
    /// No chunk is begun after this, so that the source can clean up its old rows.
    deadline: Option<Instant>,
    /// The tables that were read as of a later order than the snapshot's.
    later: Mutex<BTreeMap<TableId, u128>>,
    /// Reading failed, perhaps because the snapshot is gone.
    is_spoiled: AtomicBool,
    /// The snapshot lives as long as this instance.
    pub holder: tokio::sync::Mutex<Source>,
}

impl Pass {
    /// Cuts the tables that are not yet in `splits`, and adds them.
    pub async fn new(
        mut holder: Source,
        snapshot: Snapshot,
        tables: Vec<Table>,
        splits: &mut BTreeMap<TableId, Split>,
        max_age: Option<Duration>,
    ) -> Result<Arc<Pass>, Fault> {
        let (id, mut cut) = (rand::random(), Vec::new());
        for table in tables.into_iter().filter(|table| !table.partitioned) {
            let split = match splits.get(&table.id) {
                Some(split) => split.clone(),
                None => Split { pass: id, chunks: holder.split(&table).await? },
            };
            if split.chunks.is_empty() {
                return Err(Fault::needs_operator(
                    "malformed-batch",
                    format!("source: table {} has no chunks", table.name),
                ));
            }
            splits.extend((split.chunks.len() > 1).then(|| (table.id, split.clone())));
            cut.push((table, split));
        }
        cut.sort_by_key(|(table, split)| Reverse((split.chunks.len(), table.estimated_rows)));
        let (deadline, (later, is_spoiled)) =
            (max_age.and_then(|age| Instant::now().checked_add(age)), Default::default());
        Ok(Arc::new(Pass { id, snapshot, tables: cut, deadline, later, is_spoiled, holder: holder.into() }))
    }

    pub fn later_order(&self, table: TableId) -> Option<u128> {
        self.later.lock().expect("no panic under the lock").get(&table).copied()
    }

    pub fn is_spoiled(&self) -> bool {
        self.is_spoiled.load(Ordering::Relaxed)
    }
}

#[derive(Clone, Copy)]
pub struct Concurrency {
    pub readers: usize,
    pub writers: usize,
    /// One chunk at a time on both sides, for values that are too large for more.
    pub is_serial: bool,
}

pub struct Load {
    database: SourceDatabase,
    censor: Censor,
    monitor: Arc<Monitor>,
    pass: Arc<Pass>,
    /// For each table of the pass, the numbers of the chunks that no strand has taken.
    waiting: Mutex<Vec<VecDeque<u32>>>,
    readers: Arc<Pool<Source>>,
    uncommitted: Semaphore,
    pace: Pace,
    is_serial: bool,
    has_begun: AtomicBool,
}

impl Load {
    /// Of the chunks that are not `loaded`.
    pub fn new(
        database: SourceDatabase,
        monitor: Arc<Monitor>,
        pass: Arc<Pass>,
        catalog: &Catalog,
        loaded: &Chunks,
        concurrency: Concurrency,
    ) -> Result<Load, Fault> {
        let censor = Censor::new(&database, catalog)?;
        let waiting = pass.tables.iter().map(|(table, split)| {
            let is_missing = |number: &u32| loaded.get(&table.id).is_none_or(|it| !it.contains_key(number));
            (0..split.chunks.len() as u32).filter(is_missing).collect()
        });
        let waiting = Mutex::new(waiting.collect());
        let Concurrency { readers, writers, is_serial } = concurrency;
        let readers = Pool::new(if is_serial { 1 } else { readers.min(writers.max(MIN_CHUNKS_RECEIVED)) });
        let (uncommitted, pace) = (Semaphore::new(writers * UNCOMMITTED_KIB), Pace::default());
        pace.set(database.spec.load_rate.map(|rate| rate.bytes_per_second));
        Ok(Load {
            database,
            censor,
            monitor,
            pass,
            waiting,
            readers,
            uncommitted,
            pace,
            is_serial,
            has_begun: false.into(),
        })
    }

    /// Returns once the target has committed every chunk that was begun, with the tables that the deadline has cut short.
    pub async fn send(self, link: &Link) -> Result<Vec<TableId>, Interruption> {
        let load = Arc::new(self);
        let (mut unused_lanes, mut free_lanes) = (LOAD_LANES, Vec::new());
        let mut untouched = 0..load.pass.tables.len();
        let mut strands = JoinSet::<Result<Lane, Interruption>>::new();
        loop {
            let has_lane = !(free_lanes.is_empty() && unused_lanes.is_empty());
            let turn = tokio::select! {
                biased;
                Some(sent) = strands.join_next() => {
                    free_lanes.push(sent.map_err(crashed)??);
                    continue;
                }
                turn = load.readers.turn(), if has_lane => turn,
            };
            let next = {
                let waiting = load.waiting();
                let has_chunks = |place: &usize| !waiting[*place].is_empty();
                let fullest = || (0..waiting.len()).filter(has_chunks).max_by_key(|place| waiting[*place].len());
                untouched.find(has_chunks).or_else(fullest)
            };
            let Some(place) = next.filter(|_| !load.is_over()) else { break };
            // A lane that was used before comes first, since each holds a compressor's memory.
            let lane = free_lanes.pop().or_else(|| unused_lanes.next().map(|id| messages::lane(link, id)));
            strands.spawn(load.clone().send_strand(turn, lane.expect("one is free"), place).in_current_span());
        }
        while let Some(sent) = strands.join_next().await {
            sent.map_err(crashed)??;
        }
        let waiting = load.waiting();
        let unfinished = load.pass.tables.iter().zip(&*waiting).filter(|(_, chunks)| !chunks.is_empty());
        Ok(unfinished.map(|((table, _), _)| table.id).collect())
    }

    /// Every pass gets somewhere, however short its time.
    fn is_over(&self) -> bool {
        self.has_begun.load(Ordering::Relaxed) && self.pass.deadline.is_some_and(|deadline| Instant::now() > deadline)
    }

    async fn send_strand(self: Arc<Self>, mut turn: Turn, mut lane: Lane, place: usize) -> Result<Lane, Interruption> {
        let (parts, answers) = &mut lane;
        let mut reader = self.readers.take(&mut turn, self.database.open()).await?;
        let (mut unanswered, mut bytes, (table, split)) = (0, 0, &self.pass.tables[place]);
        let count = |_: Committed| self.monitor.tally.add_committed_chunk(table.id, split.chunks.len());
        let next_chunk = || if self.is_over() { None } else { self.waiting()[place].pop_front() };
        while let Some(number) = next_chunk() {
            bytes += self.send_chunk(&mut reader, parts, place, number).await?;
            unanswered += 1;
            // Unread answers would use up the lane's credit in the end.
            if unanswered > 2 {
                count(answers.recv().await?);
                unanswered -= 1;
            }
        }

        let waiting_since = Instant::now();
        let _waiting = self.uncommitted.acquire_many((bytes >> 10).clamp(MIN_STRAND_KIB, LANE_KIB) as u32).await;
        self.monitor.count_waits(Duration::ZERO, waiting_since.elapsed());
        let turn = self.readers.put_back(reader, turn);
        let _turn = self.is_serial.then_some(turn);
        for _ in 0..unanswered {
            count(answers.recv().await?);
        }
        Ok(lane)
    }

    /// Returns its size.
    async fn send_chunk(
        &self,
        reader: &mut Source,
        parts: &mut Outbox<ChunkPart>,
        place: usize,
        number: u32,
    ) -> Result<usize, Interruption> {
        self.has_begun.store(true, Ordering::Relaxed);
        let Pass { snapshot, tables, is_spoiled, later, .. } = &*self.pass;
        let spoil = |_: &Fault| is_spoiled.store(true, Ordering::Relaxed);
        let (table, Split { pass, chunks }) = &tables[place];

        let mut reading_since = Instant::now();
        let at = reader.open_chunk(snapshot, table, &chunks[number as usize]).await.inspect_err(spoil)?;
        if at != snapshot.position.order {
            later.lock().expect("no panic under the lock").insert(table.id, at.key());
        }
        let chunk = Chunk { pass: *pass, at, of: chunks.len() as u32, rows: 0 };
        parts.send(ChunkPart::Start { table: table.id, number, chunk }).await?;
        self.monitor.tally.add_rows(table.id, 0);
        let mut bytes = 0;
        while let Some(rows) = reader.next_rows().await.inspect_err(spoil)? {
            let rows = self.censor.rows(table.id, rows)?;
            bytes += rows.arrow.len();
            self.monitor.tally.add_rows(table.id, rows.count);
            self.pace.spend(rows.arrow.len()).await;
            let sending_since = Instant::now();
            parts.send_rows(rows, self.monitor.is_relayed).await?;
            self.monitor.count_waits(sending_since - reading_since, sending_since.elapsed());
            reading_since = Instant::now();
        }
        parts.send(ChunkPart::End).await.map(|()| bytes)
    }

    fn waiting(&self) -> MutexGuard<'_, Vec<VecDeque<u32>>> {
        self.waiting.lock().expect("no panic under the lock")
    }
}
