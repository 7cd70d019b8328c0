//! Builds each table's indexes as soon as its rows are in, while other tables are still on their way.

use std::collections::BTreeSet;
use std::sync::Arc;

use sqlflow_control::status::Fault;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::tenure::Tenure;
use super::writer::{Scope, Writer};
use crate::pipeline::checkpoint::{Stage, edit};
use crate::pipeline::pool::Pool;
use crate::pipeline::setback::crashed;
use crate::sandbox::model::TableId;

/// Returns once every table that is not pending is copied and indexed, and `writer` has recorded it.
pub async fn build_all(tenure: &Arc<Tenure>, writer: &mut Writer) -> Result<(), Fault> {
    if tenure.checkpoint(|checkpoint| checkpoint.stage > Stage::Loading) {
        return Ok(());
    }
    let builders = Builders::new(tenure, Scope::Live, tenure.workers);
    let mut ledger = tenure.ledger.subscribe();
    let mut waiting = writer.mapping.feeders();
    tenure.checkpoint(|checkpoint| waiting.retain(|id, _| !checkpoint.pending.contains_key(id)));
    let mut tables = JoinSet::new();
    while !(waiting.is_empty() && tables.is_empty()) {
        tenure.checkpoint(|checkpoint| {
            for (table, _) in waiting.extract_if(.., |_, feeders| feeders.iter().all(|id| checkpoint.is_copied(*id))) {
                tables.spawn(builders.clone().finish_table(table).in_current_span());
            }
        });
        tokio::select! {
            Some(finished) = tables.join_next() => finished.map_err(crashed)??,
            _ = ledger.changed() => {}
        }
    }
    tenure.commit(writer, &[edit::stage(Stage::Indexed)]).await
}

pub async fn build_some(tenure: &Arc<Tenure>, tables: BTreeSet<TableId>, workers: usize) -> Result<(), Fault> {
    if tables.is_empty() {
        return Ok(());
    }
    let builders = Builders::new(tenure, Scope::Only(tables.clone()), workers);
    let leaves = builders.with(async |builder| Ok(builder.mapping.feeders().into_keys())).await?;
    let finish = |table| builders.clone().finish_table(table).in_current_span();
    join_all(leaves.filter(|id| tables.contains(id)).map(finish).collect()).await
}

struct Builders {
    tenure: Arc<Tenure>,
    scope: Scope,
    pool: Arc<Pool<Writer>>,
}

impl Builders {
    fn new(tenure: &Arc<Tenure>, scope: Scope, workers: usize) -> Arc<Builders> {
        Arc::new(Builders { tenure: tenure.clone(), scope, pool: Pool::new(workers) })
    }

    async fn with<R>(&self, work: impl AsyncFnOnce(&mut Writer) -> Result<R, Fault>) -> Result<R, Fault> {
        self.pool.with(self.tenure.join(&self.scope), work).await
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
