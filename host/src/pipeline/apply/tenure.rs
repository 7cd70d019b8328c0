//! What all writers of one epoch share.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use sqlflow_control::status::Fault;
use sqlflow_relay::spool::Spool;
use tokio::sync::watch;

use super::writer::Writer;
use crate::pipeline::checkpoint::{Checkpoint, Stage};
use crate::pipeline::database::TargetDatabase;
use crate::pipeline::messages::Standing;
use crate::sandbox::model::Edit;

const BUSY_AFTER: Duration = Duration::from_millis(500);

pub struct Tenure {
    pub database: TargetDatabase,
    pub epoch: u64,
    /// For chunks, and as many again for indexes.
    pub workers: usize,
    pub spool: Spool,
    /// When the applier last found its spool empty, unless it is waiting now.
    busy_since: Mutex<Option<Instant>>,
    pub ledger: watch::Sender<Ledger>,
}

pub struct Ledger {
    /// As the target has committed it.
    pub checkpoint: Checkpoint,
    /// With those of unfinished chunks.
    pub rows_loaded: u64,
    pub last_committed_at: Option<i64>,
    pub has_waiting_change: bool,
    /// The order that someone waits for.
    pub awaited: u128,
    /// For the operator, and not yet sent.
    pub notes: Vec<String>,
}

impl Tenure {
    pub fn new(database: TargetDatabase, epoch: u64, workers: usize, spool: Spool, checkpoint: Checkpoint) -> Tenure {
        let rows_loaded = checkpoint.rows_loaded();
        let ledger = watch::Sender::new(Ledger {
            checkpoint,
            rows_loaded,
            last_committed_at: None,
            has_waiting_change: false,
            awaited: 0,
            notes: Vec::new(),
        });
        Tenure { database, epoch, workers, spool, busy_since: Mutex::default(), ledger }
    }

    pub fn checkpoint<T>(&self, read: impl FnOnce(&Checkpoint) -> T) -> T {
        read(&self.ledger.borrow().checkpoint)
    }

    /// Another instance that may write in this epoch.
    pub async fn join(&self) -> Result<Writer, Fault> {
        Writer::join(&self.database, self.database.open().await?, self.epoch, &self.checkpoint(Checkpoint::clone)).await
    }

    pub async fn commit(&self, writer: &mut Writer, edits: &[Edit]) -> Result<(), Fault> {
        writer.target.commit(edits).await?;
        self.ledger.send_modify(|ledger| ledger.checkpoint.update(edits));
        Ok(())
    }

    pub fn note_busy(&self, is_busy: bool) {
        *self.busy_since.lock().expect("no panic under the lock") = is_busy.then(Instant::now);
    }

    pub fn standing(&self) -> Standing {
        let (spool_bytes, busy_since) = (self.spool.bytes(), *self.busy_since.lock().expect("no panic under the lock"));
        let Ledger { checkpoint, rows_loaded, last_committed_at, has_waiting_change, .. } = &*self.ledger.borrow();
        Standing {
            applied: checkpoint.applied.clone(),
            is_whole: matches!(checkpoint.stage, Stage::Whole { .. }),
            is_held: *has_waiting_change && checkpoint.is_cut_over,
            last_committed_at: *last_committed_at,
            tables_total: checkpoint.leaves().count() as u64,
            tables_loaded: checkpoint.leaves().filter(|table| checkpoint.is_copied(table.id)).count() as u64,
            rows_estimated: checkpoint.leaves().map(|table| table.estimated_rows).fold(0, u64::saturating_add),
            rows_loaded: *rows_loaded,
            rows_committed: checkpoint.rows_loaded(),
            spool_bytes,
            shortage: self.spool.shortage(),
            is_busy: busy_since.is_some_and(|since| since.elapsed() > BUSY_AFTER),
        }
    }
}
