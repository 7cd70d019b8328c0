//! Writes the chunks that arrive. Each is one transaction, which also records it in the checkpoint.

use std::convert::Infallible;
use std::sync::Arc;

use sqlflow_relay::link::Link;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::epoch::Epoch;
use super::writer::{Scope, Writer};
use crate::pipeline::checkpoint::{Checkpoint, Chunk, Stage, edit};
use crate::pipeline::faults::{crashed, out_of_step};
use crate::pipeline::interruption::Interruption;
use crate::pipeline::messages::{self, ChunkPart, Committed, Inbox, LOAD_LANES, Outbox};
use crate::pipeline::needs;
use crate::pipeline::pool::Pool;
use crate::sandbox::model::TableId;

/// A transaction can hold only so many locks.
pub const TABLES_EMPTIED_AT_ONCE: usize = 50;

/// Returns when no more chunks are needed, and so closes the writers' connections.
pub async fn receive_first(epoch: &Arc<Epoch>, link: &Link) -> Result<(), Interruption> {
    if epoch.checkpoint(Checkpoint::is_all_copied) {
        return Ok(());
    }
    let mut state = epoch.state.subscribe();
    tokio::select! {
        failure = receive(epoch, link, Scope::Live, epoch.workers) => failure.map(drop),
        _ = state.wait_for(|state| state.checkpoint.stage > Stage::Loading) => Ok(()),
    }
}

/// Only once for each link.
pub async fn receive(
    epoch: &Arc<Epoch>,
    link: &Link,
    scope: Scope,
    workers: usize,
) -> Result<Infallible, Interruption> {
    let (writers, scope, mut lanes) = (Pool::new(workers), Arc::new(scope), JoinSet::new());
    for id in LOAD_LANES {
        let (answers, parts) = messages::lane::<_, ChunkPart>(link, id);
        let parts = parts.up_to(needs::max_batch_bytes(&epoch.database.memory));
        lanes.spawn(serve_lane(epoch.clone(), writers.clone(), scope.clone(), (answers, parts)).in_current_span());
    }
    lanes.join_next().await.expect("there are lanes").map_err(crashed)?
}

async fn serve_lane(
    epoch: Arc<Epoch>,
    writers: Arc<Pool<Writer>>,
    scope: Arc<Scope>,
    (mut answers, mut parts): (Outbox<Committed>, Inbox<ChunkPart>),
) -> Result<Infallible, Interruption> {
    loop {
        let ChunkPart::Start { table, number, mut chunk } = parts.recv().await? else {
            return Err(out_of_step().into());
        };
        if !epoch.checkpoint(|checkpoint| is_needed(checkpoint, table, number, &chunk)) {
            return Err(out_of_step().into());
        }
        let mut turn = writers.turn().await;
        let mut writer = writers.take(&mut turn, epoch.join(&scope)).await?;
        while let Some(rows) = parts.recv_rows().await? {
            let count = u64::from(rows.count);
            writer.write_rows(table, rows).await?;
            chunk.rows += count;
            epoch.state.send_modify(|state| state.rows_loaded += count);
        }
        epoch.commit(&mut writer, &[edit::chunk(table, number, &chunk)]).await?;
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
