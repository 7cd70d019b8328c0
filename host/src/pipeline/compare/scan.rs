//! Reads tables from one snapshot, several chunks at a time, and hashes their rows.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use sqlflow_batch::{CellType, RowsReader};
use sqlflow_control::status::Fault;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::{Digest, RowHasher};
use crate::pipeline::SourceDatabase;
use crate::pipeline::faults::crashed;
use crate::pipeline::pool::Pool;
use crate::sandbox::Source;
use crate::sandbox::model::{Rows, Snapshot, Table, TableId};

/// A table as its database has it, which is all or a part of one on the target.
pub struct Part {
    pub table: Table,
    pub chunks: Vec<String>,
    /// Those of its rows as they are prepared.
    pub types: Vec<CellType>,
    pub hasher: RowHasher,
}

/// Decodes a batch. It also gives the rows as the target would get them, unless those are the same.
pub type Prepare = dyn Fn(&Part, Rows) -> Result<(RowsReader, Option<RowsReader>), Fault> + Send + Sync;

pub struct Seen {
    pub part: Arc<Part>,
    pub rows: RowsReader,
    mapped: Option<RowsReader>,
    pub digests: Vec<Digest>,
}

impl Seen {
    pub fn as_on_target(&self) -> &RowsReader {
        self.mapped.as_ref().unwrap_or(&self.rows)
    }
}

pub struct Survey {
    parts: Vec<Arc<Part>>,
    workers: usize,
    shared: Arc<Shared>,
}

/// Chunks, each by its part and its number.
type Queue = Mutex<VecDeque<(Arc<Part>, usize)>>;

struct Shared {
    database: SourceDatabase,
    snapshot: Snapshot,
    readers: Arc<Pool<Source>>,
    prepare: Box<Prepare>,
    /// The parts that were read as of a later order than the snapshot's, with the last such order.
    later: Mutex<BTreeMap<TableId, u128>>,
}

impl Survey {
    /// The caller keeps the instance that holds the snapshot.
    pub fn new(
        database: SourceDatabase,
        snapshot: Snapshot,
        parts: Vec<Part>,
        workers: usize,
        prepare: Box<Prepare>,
    ) -> Survey {
        let shared = Shared { database, snapshot, readers: Pool::new(workers), prepare, later: Mutex::default() };
        Survey { parts: parts.into_iter().map(Arc::new).collect(), workers, shared: shared.into() }
    }

    pub fn tables(&self) -> impl Iterator<Item = TableId> {
        self.parts.iter().map(|part| part.hasher.table.id)
    }

    pub fn was_read_later(&self, table: TableId) -> bool {
        let later = self.later_orders();
        self.parts.iter().any(|part| part.hasher.table.id == table && later.contains_key(&part.table.id))
    }

    pub fn later_orders(&self) -> BTreeMap<TableId, u128> {
        self.shared.later.lock().expect("no panic under the lock").clone()
    }

    pub fn scan(&self, is_wanted: impl Fn(TableId) -> bool) -> Scan {
        let parts = self.parts.iter().filter(|part| is_wanted(part.hasher.table.id));
        let chunks: VecDeque<_> =
            parts.flat_map(|part| (0..part.chunks.len()).map(|number| (part.clone(), number))).collect();
        let (workers, (sender, batches), mut tasks) =
            (self.workers.min(chunks.len()), mpsc::channel(1), JoinSet::new());
        let chunks = Arc::new(Mutex::new(chunks));
        for _ in 0..workers {
            tasks.spawn(self.shared.clone().read(chunks.clone(), sender.clone()).in_current_span());
        }
        Scan { batches, tasks }
    }
}

impl Shared {
    async fn read(self: Arc<Self>, chunks: Arc<Queue>, batches: mpsc::Sender<Seen>) -> Result<(), Fault> {
        let mut turn = self.readers.turn().await;
        let mut reader = self.readers.take(&mut turn, self.database.open()).await?;
        let next_chunk = || chunks.lock().expect("no panic under the lock").pop_front();
        while let Some((part, number)) = next_chunk() {
            let at = reader.open_chunk(&self.snapshot, &part.table, &part.chunks[number]).await?;
            if at != self.snapshot.position.order {
                self.later.lock().expect("no panic under the lock").insert(part.table.id, at.key());
            }
            while let Some(rows) = reader.next_rows().await? {
                let (rows, mapped) = (self.prepare)(&part, rows)?;
                let digests = part.hasher.digests(mapped.as_ref().unwrap_or(&rows));
                batches.send(Seen { part: part.clone(), rows, mapped, digests }).await.ok();
            }
        }
        self.readers.put_back(reader, turn);
        Ok(())
    }
}

pub struct Scan {
    batches: mpsc::Receiver<Seen>,
    tasks: JoinSet<Result<(), Fault>>,
}

impl Scan {
    pub async fn next(&mut self) -> Result<Option<Seen>, Fault> {
        loop {
            tokio::select! {
                Some(ended) = self.tasks.join_next() => ended.map_err(crashed)??,
                Some(seen) = self.batches.recv() => return Ok(Some(seen)),
                else => return Ok(None),
            }
        }
    }
}
