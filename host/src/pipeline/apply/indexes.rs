//! Builds each table's indexes as soon as its rows are in, while other tables are still on their way.

use std::sync::Arc;

use sqlflow_control::status::Fault;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::tenure::Tenure;
use super::writer::Writer;
use crate::pipeline::checkpoint::{Stage, edit};
use crate::pipeline::pool::Pool;
use crate::pipeline::setback::crashed;
use crate::sandbox::model::TableId;

/// Returns once every table is copied and indexed, and `writer` has recorded it.
pub async fn build_all(tenure: &Arc<Tenure>, writer: &mut Writer) -> Result<(), Fault> {
    if tenure.checkpoint(|checkpoint| checkpoint.stage > Stage::Loading) {
        return Ok(());
    }
    let builders = Pool::new(tenure.workers);
    let mut ledger = tenure.ledger.subscribe();
    let mut waiting = writer.mapping.feeders();
    let mut tables = JoinSet::new();
    while !(waiting.is_empty() && tables.is_empty()) {
        tenure.checkpoint(|checkpoint| {
            for (table, _) in waiting.extract_if(.., |_, feeders| feeders.iter().all(|id| checkpoint.is_copied(*id))) {
                tables.spawn(finish_table(tenure.clone(), builders.clone(), table).in_current_span());
            }
        });
        tokio::select! {
            Some(finished) = tables.join_next() => finished.map_err(crashed)??,
            _ = ledger.changed() => {}
        }
    }
    tenure.commit(writer, &[edit::stage(Stage::Indexed)]).await
}

async fn finish_table(tenure: Arc<Tenure>, builders: Arc<Pool<Writer>>, table: TableId) -> Result<(), Fault> {
    let missing = builders.with(tenure.join(), async |builder| builder.target.missing_indexes(table).await).await?;
    let mut indexes = JoinSet::new();
    for index in missing {
        let (tenure, builders) = (tenure.clone(), builders.clone());
        let build =
            async move { builders.with(tenure.join(), async |it| it.target.build_index(table, &index).await).await };
        indexes.spawn(build.in_current_span());
    }
    while let Some(built) = indexes.join_next().await {
        built.map_err(crashed)??;
    }
    builders.with(tenure.join(), async |builder| builder.target.finish_table(table).await).await
}
