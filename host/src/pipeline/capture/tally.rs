//! How far each table's load is. It is counted here, so that the link carries nothing for it.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use sqlflow_control::status::{TableProgress, TableState};

use crate::pipeline::checkpoint::Checkpoint;
use crate::pipeline::rpc::Chunks;
use crate::sandbox::model::{Table, TableId};

#[derive(Default)]
pub struct Tally(Mutex<BTreeMap<TableId, Count>>);

struct Count {
    progress: TableProgress,
    committed_chunks: usize,
}

impl Tally {
    /// Chunks that the last link left uncommitted no longer count.
    pub fn take_up(&self, checkpoint: &Checkpoint) {
        let mut counts = self.counts();
        let count = |table: &Table| {
            let mut count = Count::of(table, &checkpoint.chunks);
            if checkpoint.is_copied(table.id) {
                let earlier = counts.get(&table.id).filter(|it| it.progress.state == TableState::Loaded);
                count.progress.rows = count.progress.rows.or(earlier.and_then(|it| it.progress.rows));
                count.progress.state = TableState::Loaded;
            }
            (table.id, count)
        };
        *counts = checkpoint.leaves().map(count).collect();
    }

    pub fn begin(&self, table: &Table, chunks: &Chunks) {
        self.counts().insert(table.id, Count::of(table, chunks));
    }

    pub fn add_rows(&self, table: TableId, rows: u32) {
        self.counts().entry(table).and_modify(|Count { progress, .. }| {
            *progress.rows.get_or_insert(0) += u64::from(rows);
            progress.state = TableState::Loading;
        });
    }

    pub fn add_committed_chunk(&self, table: TableId, of: usize) {
        self.counts().entry(table).and_modify(|count| {
            count.committed_chunks += 1;
            if count.committed_chunks == of {
                count.progress.state = TableState::Loaded;
            }
        });
    }

    pub fn finish(&self, table: TableId) {
        self.counts().entry(table).and_modify(|count| count.progress.state = TableState::Loaded);
    }

    pub fn tables(&self) -> Vec<TableProgress> {
        self.counts().values().map(|count| count.progress.clone()).collect()
    }

    fn counts(&self) -> MutexGuard<'_, BTreeMap<TableId, Count>> {
        self.0.lock().expect("no panic under the lock")
    }
}

impl Count {
    fn of(table: &Table, chunks: &Chunks) -> Count {
        let chunks = chunks.get(&table.id);
        let progress = TableProgress {
            schema: table.schema.clone(),
            name: table.name.clone(),
            state: TableState::Waiting,
            rows: chunks.map(|chunks| chunks.values().map(|chunk| chunk.rows).sum()),
            estimated_rows: table.estimated_rows,
        };
        Count { progress, committed_chunks: chunks.map_or(0, BTreeMap::len) }
    }
}
