//! What is done for a pipeline that does not run: measuring what it holds, and removing it.

use sqlflow_control::spec::PipelineName;
use sqlflow_control::status::Fault;

use super::checkpoint::Checkpoint;
use super::{Site, SourceDatabase, TargetDatabase, retention};
use crate::sandbox::model::Order;

/// The bytes of log that the source retains for the pipeline, with a warning if they are a danger.
pub async fn held_log(source: &SourceDatabase) -> Result<Option<(u64, Option<String>)>, Fault> {
    if source.spec.copies_once() {
        return Ok(None);
    }
    let log = source.open().await?.measure_log(Order { major: 0, minor: 0 }).await?;
    Ok(log.map(|log| (log.held_bytes, retention::warning(&log, None))))
}

pub struct Reset {
    /// The SQL that ran on the source.
    pub ran: Vec<String>,
    /// Whether a checkpoint or this machine's state told of the pipeline.
    pub was_known: bool,
    /// Whether the checkpoints are gone too: a target that is lost for good must not keep the source from being cleaned.
    pub forgotten: Result<(), Fault>,
}

/// Removes what the pipeline made, but not the targets' tables.
pub async fn reset(source: &SourceDatabase, targets: &[TargetDatabase]) -> Result<Reset, Fault> {
    let folder = source.folder();
    let _locks = (folder.lock()?, targets.iter().map(|target| target.folder().lock()).collect::<Result<Vec<_>, _>>()?);
    let mut source = source.open().await?;
    let (mut opened, mut lineage, mut forgotten) = (Vec::new(), None, Ok(()));
    let mut was_known = !matches!(folder.lineage(), Ok(None));
    for database in targets {
        match database.open().await {
            Ok(mut target) => {
                let entries = target.checkpoint().await?;
                was_known |= !entries.is_empty();
                // A damaged checkpoint is one reason to reset.
                lineage = lineage.or(Checkpoint::read(entries).ok().and_then(|it| it.lineage));
                opened.push(target);
            }
            Err(fault) => forgotten = forgotten.and(Err(fault)),
        }
    }
    if let (None, Err(fault)) = (&lineage, &forgotten) {
        lineage = Some(folder.lineage()?.ok_or_else(|| fault.clone())?);
    }
    let ran = source.teardown(lineage.as_deref()).await?;
    for mut target in opened {
        forgotten = forgotten.and(target.forget().await);
    }
    Ok(Reset { ran, was_known, forgotten: forgotten.and_then(|()| folder.remove()) })
}

/// Has the next start load this target again. The source and the other targets stay as they are.
pub async fn reset_target(database: &TargetDatabase) -> Result<(), Fault> {
    let folder = database.site.folder(&database.pipeline);
    let _lock = folder.lock()?;
    database.open().await?.forget().await?;
    folder.sweep(|name| name != database.spec.name)
}

/// Touches only the set-up of the pipeline's own lineage, since another control plane may have one of the same name.
/// Returns the SQL that ran.
pub async fn clean_source(source: &SourceDatabase, lineage: Option<String>) -> Result<Vec<String>, Fault> {
    match lineage.or(source.folder().lineage()?) {
        Some(lineage) => source.open().await?.teardown(Some(&lineage)).await,
        None => Ok(Vec::new()),
    }
}

/// Leaves a checkpoint alone that is a namesake's, or another target's.
pub async fn clean_target(database: &TargetDatabase, lineage: Option<&str>) -> Result<(), Fault> {
    // With no lineage, no target was prepared.
    let Some(lineage) = lineage else { return Ok(()) };
    let mut target = database.open().await?;
    let is_anothers = Checkpoint::read(target.checkpoint().await?).is_ok_and(|checkpoint| {
        checkpoint.lineage.as_deref() != Some(lineage) || checkpoint.target.as_ref() != Some(&database.spec.name)
    });
    if is_anothers { Ok(()) } else { target.forget().await }
}

/// Removes the files of every target but those to `keep`.
pub fn sweep_files(site: &Site, pipeline: &PipelineName, keep: impl Fn(&str) -> bool) -> Result<(), Fault> {
    site.folder(pipeline).sweep(keep)
}

pub fn remove_files(site: &Site, pipeline: &PipelineName) -> Result<(), Fault> {
    site.folder(pipeline).remove()
}

/// Indented, and each ended as psql needs it.
pub fn statement_lines(statements: &[String]) -> impl Iterator<Item = String> {
    statements.iter().map(|statement| format!("  {statement};"))
}

/// Nothing, if there are no statements.
pub fn ran_on_the_source(statements: &[String]) -> impl Iterator<Item = String> {
    statements.first().map(|_| "Ran on the source:".to_owned()).into_iter().chain(statement_lines(statements))
}
