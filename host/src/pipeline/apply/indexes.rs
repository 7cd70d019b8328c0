//! Builds each table's indexes as soon as its rows are in, while other tables are still on their way.

use std::collections::BTreeSet;
use std::sync::Arc;

use sqlflow_control::status::Fault;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::epoch::Epoch;
use super::writer::{Scope, Writer};
use crate::pipeline::checkpoint::{Stage, edit};
use crate::pipeline::faults::crashed;
use crate::pipeline::pool::Pool;
use crate::sandbox::model::TableId;

/// Returns once every table that is not pending is copied and indexed, and `writer` has recorded it.
pub async fn build_all(epoch: &Arc<Epoch>, writer: &mut Writer) -> Result<(), Fault> {
    if epoch.checkpoint(|checkpoint| checkpoint.stage > Stage::Loading) {
        return Ok(());
    }
    let builders = Builders::new(epoch, Scope::Live, epoch.workers);
    let mut state = epoch.state.subscribe();
    let mut waiting = writer.mapping.feeders();
    epoch.checkpoint(|checkpoint| waiting.retain(|id, _| !checkpoint.pending.contains_key(id)));
    let mut tables = JoinSet::new();
    while !(waiting.is_empty() && tables.is_empty()) {
        epoch.checkpoint(|checkpoint| {
            for (table, _) in waiting.extract_if(.., |_, feeders| feeders.iter().all(|id| checkpoint.is_copied(*id))) {
                tables.spawn(builders.clone().finish_table(table).in_current_span());
            }
        });
        tokio::select! {
            Some(finished) = tables.join_next() => finished.map_err(crashed)??,
            _ = state.changed() => {}
        }
    }
    epoch.commit(writer, &[edit::stage(Stage::Indexed)]).await
}

pub async fn build_some(epoch: &Arc<Epoch>, tables: BTreeSet<TableId>, workers: usize) -> Result<(), Fault> {
    if tables.is_empty() {
        return Ok(());
    }
    let builders = Builders::new(epoch, Scope::Only(tables.clone()), workers);
    let leaves = builders.with(async |builder| Ok(builder.mapping.feeders().into_keys())).await?;
    let finish = |table| builders.clone().finish_table(table).in_current_span();
    join_all(leaves.filter(|id| tables.contains(id)).map(finish).collect()).await
}

struct Builders {
    epoch: Arc<Epoch>,
    scope: Scope,
    pool: Arc<Pool<Writer>>,
}

impl Builders {
    fn new(epoch: &Arc<Epoch>, scope: Scope, workers: usize) -> Arc<Builders> {
        Arc::new(Builders { epoch: epoch.clone(), scope, pool: Pool::new(workers) })
    }

    async fn with<R>(&self, work: impl AsyncFnOnce(&mut Writer) -> Result<R, Fault>) -> Result<R, Fault> {
        self.pool.with(self.epoch.join(&self.scope), work).await
    }

    async fn finish_table(self: Arc<Self>, table: TableId) -> Result<(), Fault> {
        let missing = self.with(async |builder| builder.target.missing_indexes(table).await).await?;
        let build = |index: String| {
            let builders = self.clone();
            async move { builders.with(async |it| it.target.build_index(table, &index).await).await }.in_current_span()
        };
        join_all(missing.into_iter().map(build).collect()).await?;
        self.with(async |builder| builder.target.finish_table(table).await).await
    }
}

async fn join_all(mut tasks: JoinSet<Result<(), Fault>>) -> Result<(), Fault> {
    while let Some(ended) = tasks.join_next().await {
        ended.map_err(crashed)??;
    }
    Ok(())
}
