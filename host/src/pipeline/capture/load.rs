//! Reads tables from one snapshot, several chunks at a time, and sends each chunk on a lane of its own.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use sqlflow_control::status::Fault;
use sqlflow_relay::link::Link;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::pipeline::checkpoint::{Checkpoint, Chunk};
use crate::pipeline::database::SourceDatabase;
use crate::pipeline::messages::{self, ChunkPart, Committed, Inbox, LOAD_LANES, Outbox};
use crate::pipeline::pool::{Pool, Turn};
use crate::pipeline::setback::{Setback, crashed};
use crate::sandbox::Source;
use crate::sandbox::model::{Snapshot, Table};

/// The most of one chunk that can wait in the apply agent's memory: its lane's credit.
const LANE_KIB: usize = 4 << 10;
/// For each worker, how much of finished chunks may wait there.
const UNCOMMITTED_KIB: usize = 2 * LANE_KIB;

type Lane = (Outbox<ChunkPart>, Inbox<Committed>);

/// One snapshot, with its tables cut into chunks. While it is kept, a load resumes chunk by chunk.
pub struct Pass {
    pub id: u64,
    snapshot: Snapshot,
    /// The largest first, so that their indexes are built while the others load.
    tables: Vec<(Table, Vec<String>)>,
    /// Reading failed, perhaps because the snapshot is gone.
    is_spoiled: AtomicBool,
    /// The snapshot lives as long as this instance.
    _holder: Mutex<Source>,
}

impl Pass {
    pub async fn new(mut holder: Source, snapshot: Snapshot, tables: Vec<Table>) -> Result<Arc<Pass>, Fault> {
        let mut cut = Vec::new();
        for table in tables.into_iter().filter(|table| !table.partitioned) {
            let chunks = holder.split(&table).await?;
            if chunks.is_empty() {
                return Err(Fault::needs_operator(
                    "malformed-batch",
                    format!("source: table {} has no chunks", table.name),
                ));
            }
            cut.push((table, chunks));
        }
        cut.sort_by_key(|(table, chunks)| Reverse((chunks.len(), table.estimated_rows)));
        Ok(Arc::new(Pass {
            id: rand::random(),
            snapshot,
            tables: cut,
            is_spoiled: false.into(),
            _holder: holder.into(),
        }))
    }

    pub fn is_spoiled(&self) -> bool {
        self.is_spoiled.load(Ordering::Relaxed)
    }
}

/// Returns once the target has committed every chunk that `checkpoint` lacks.
pub async fn send(
    database: &SourceDatabase,
    pass: &Arc<Pass>,
    checkpoint: &Checkpoint,
    link: &Link,
) -> Result<(), Setback> {
    let workers = database.site.workers;
    let uncommitted = Semaphore::new(workers * UNCOMMITTED_KIB);
    let load =
        Arc::new(Load { database: database.clone(), pass: pass.clone(), readers: Pool::new(workers), uncommitted });
    let (mut unused_lanes, mut free_lanes) = (LOAD_LANES, Vec::new());
    let mut sending = JoinSet::<Result<Lane, Setback>>::new();

    for (place, (table, chunks)) in pass.tables.iter().enumerate().filter(|(_, (it, _))| !checkpoint.is_copied(it.id)) {
        let is_loaded = |number: &u32| checkpoint.chunks.get(&table.id).is_some_and(|it| it.contains_key(number));
        for number in (0..chunks.len() as u32).filter(|number| !is_loaded(number)) {
            let turn = loop {
                let has_lane = !(free_lanes.is_empty() && unused_lanes.is_empty());
                tokio::select! {
                    biased;
                    Some(sent) = sending.join_next() => free_lanes.push(sent.map_err(crashed)??),
                    turn = load.readers.turn(), if has_lane => break turn,
                }
            };
            // A lane that was used before comes first, since each holds a compressor's memory.
            let lane = free_lanes.pop().or_else(|| unused_lanes.next().map(|id| messages::lane(link, id)));
            sending.spawn(load.clone().send_chunk(turn, lane.expect("one is free"), place, number).in_current_span());
        }
    }
    while let Some(sent) = sending.join_next().await {
        sent.map_err(crashed)??;
    }
    Ok(())
}

struct Load {
    database: SourceDatabase,
    pass: Arc<Pass>,
    readers: Arc<Pool<Source>>,
    uncommitted: Semaphore,
}

impl Load {
    async fn send_chunk(
        self: Arc<Self>,
        turn: Turn,
        mut lane: Lane,
        place: usize,
        number: u32,
    ) -> Result<Lane, Setback> {
        let Pass { id, snapshot, tables, is_spoiled, .. } = &*self.pass;
        let spoil = |_: &Fault| is_spoiled.store(true, Ordering::Relaxed);
        let (table, chunks) = &tables[place];
        let (parts, answers) = &mut lane;

        let mut reader = self.readers.take(&turn, self.database.open()).await?;
        reader.open_chunk(snapshot, table, &chunks[number as usize]).await.inspect_err(spoil)?;
        let chunk = Chunk { pass: *id, at: snapshot.position.order, of: chunks.len() as u32, rows: 0 };
        parts.send(ChunkPart::Start { table: table.id, number, chunk }).await?;
        let mut bytes = 0;
        while let Some(rows) = reader.next_rows().await.inspect_err(spoil)? {
            bytes += rows.arrow.len();
            parts.send_rows(rows).await?;
        }
        parts.send(ChunkPart::End).await?;

        let _waiting = self.uncommitted.acquire_many((bytes >> 10).min(LANE_KIB) as u32).await;
        self.readers.put_back(reader, turn);
        answers.recv().await?;
        Ok(lane)
    }
}
