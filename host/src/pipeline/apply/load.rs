//! Writes the chunks that arrive. Each is one transaction, which also records it in the checkpoint.

use std::convert::Infallible;
use std::sync::Arc;

use sqlflow_relay::link::Link;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::tenure::Tenure;
use super::writer::{Scope, Writer};
use crate::pipeline::checkpoint::{Checkpoint, Chunk, Stage, edit};
use crate::pipeline::messages::{self, ChunkPart, Committed, Inbox, LOAD_LANES, Outbox};
use crate::pipeline::needs;
use crate::pipeline::pool::Pool;
use crate::pipeline::setback::{Setback, crashed, out_of_step};
use crate::sandbox::model::TableId;

/// A transaction can hold only so many locks.
pub const TABLES_EMPTIED_AT_ONCE: usize = 50;

/// Returns when no more chunks are needed, and so closes the writers' connections.
pub async fn receive_first(tenure: &Arc<Tenure>, link: &Link) -> Result<(), Setback> {
    if tenure.checkpoint(Checkpoint::is_all_copied) {
        return Ok(());
    }
    let mut ledger = tenure.ledger.subscribe();
    tokio::select! {
        failure = receive(tenure, link, Scope::Live, tenure.workers) => failure.map(drop),
        _ = ledger.wait_for(|ledger| ledger.checkpoint.stage > Stage::Loading) => Ok(()),
    }
}

/// Only once for each link.
pub async fn receive(tenure: &Arc<Tenure>, link: &Link, scope: Scope, workers: usize) -> Result<Infallible, Setback> {
    let (writers, scope, mut lanes) = (Pool::new(workers), Arc::new(scope), JoinSet::new());
    for id in LOAD_LANES {
        let (answers, parts) = messages::lane::<_, ChunkPart>(link, id);
        let parts = parts.up_to(needs::max_batch_bytes(&tenure.database.memory));
        lanes.spawn(serve_lane(tenure.clone(), writers.clone(), scope.clone(), (answers, parts)).in_current_span());
    }
    lanes.join_next().await.expect("there are lanes").map_err(crashed)?
}

async fn serve_lane(
    tenure: Arc<Tenure>,
    writers: Arc<Pool<Writer>>,
    scope: Arc<Scope>,
    (mut answers, mut parts): (Outbox<Committed>, Inbox<ChunkPart>),
) -> Result<Infallible, Setback> {
    loop {
        let ChunkPart::Start { table, number, mut chunk } = parts.recv().await? else {
            return Err(out_of_step().into());
        };
        if !tenure.checkpoint(|checkpoint| is_needed(checkpoint, table, number, &chunk)) {
            return Err(out_of_step().into());
        }
        let mut turn = writers.turn().await;
        let mut writer = writers.take(&mut turn, tenure.join(&scope)).await?;
        while let Some(rows) = parts.recv_rows().await? {
            let count = u64::from(rows.count);
            writer.write_rows(table, rows).await?;
            chunk.rows += count;
            tenure.ledger.send_modify(|ledger| ledger.rows_loaded += count);
        }
        tenure.commit(&mut writer, &[edit::chunk(table, number, &chunk)]).await?;
        writers.put_back(writer, turn);
        answers.send(Committed).await?;
    }
}

/// Any other chunk would write some rows twice.
fn is_needed(checkpoint: &Checkpoint, table: TableId, number: u32, chunk: &Chunk) -> bool {
    let mut others = checkpoint.chunks.get(&table).into_iter().flatten();
    !checkpoint.is_copied(table)
        && others.all(|(other_number, other)| *other_number != number && other.pass == chunk.pass)
}
