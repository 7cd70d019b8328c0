//! What is done to a pipeline that does not run: looking at it, and removing it.

use std::sync::Arc;

use sqlflow_control::spec::{PipelineName, PipelineSpec, SourceSpec, TargetSpec};
use sqlflow_control::status::Fault;

use super::Site;
use super::checkpoint::{Checkpoint, Stage};
use super::database::{SourceDatabase, TargetDatabase, require_ready};
use super::estimate::{self, Estimate};
use super::folder::Side;
use super::needs;
use crate::sandbox::model::Plan;

pub enum Checkup {
    New {
        tables: usize,
        source: Box<Plan>,
        target: Box<Plan>,
        notes: Vec<String>,
        estimate: Option<Estimate>,
    },
    /// It has begun, and can go on with no gap.
    Resumable {
        is_loaded: bool,
    },
}

impl Checkup {
    /// Names the problems of both sides at once.
    pub fn verdict(&self) -> Result<(), Fault> {
        let Checkup::New { source, target, .. } = self else { return Ok(()) };
        match (require_ready("source", source), require_ready("target", target)) {
            (Err(source), Err(target)) => {
                Err(Fault { message: format!("{}\n{}", source.message, target.message), ..source })
            }
            (source, target) => source.and(target),
        }
    }
}

/// Changes nothing, and takes no lock.
pub async fn check(site: &Arc<Site>, spec: &PipelineSpec) -> Result<Checkup, Fault> {
    let (source_database, target_database) = databases(site, spec);
    let mut source = source_database.open().await?;
    let mut target = target_database.open().await?;
    let checkpoint = Checkpoint::read(target.checkpoint().await?)?;
    for (side, memory) in [(Side::Capture, &source_database.memory), (Side::Apply, &target_database.memory)] {
        needs::reserve_for_stream(side, memory)?;
        if checkpoint.stage <= Stage::Loading {
            needs::reserve_for_load(side, memory, site)?;
        }
    }
    if checkpoint.stage == Stage::Preparing {
        let catalog = source.discover().await?;
        let plan = source.preview(&catalog, checkpoint.lineage.as_deref()).await?;
        return Ok(Checkup::New {
            tables: catalog.tables.iter().filter(|table| !table.partitioned).count(),
            // A role that lacks grants may not be able to read.
            estimate: if plan.problems.is_empty() {
                Some(estimate::of_load(&mut source, &catalog).await?)
            } else {
                None
            },
            source: plan.into(),
            target: target.preview(&catalog, target_database.replaces_rows()).await?.into(),
            notes: catalog.notes,
        });
    }
    if let Err(fault) = source.verify(&checkpoint.catalog(), &checkpoint.applied.position).await {
        // A pipeline that is running may have released that position since it was read.
        if Checkpoint::read(target.checkpoint().await?)?.applied == checkpoint.applied {
            return Err(fault);
        }
    }
    Ok(Checkup::Resumable { is_loaded: matches!(checkpoint.stage, Stage::Whole { .. }) })
}

/// Removes what the pipeline made, but not the target's tables. Returns the SQL that ran on the source, and whether the
/// target's checkpoint is gone too: a target that is lost for good must not keep the source from being cleaned.
pub async fn reset(site: &Arc<Site>, spec: &PipelineSpec) -> Result<(Vec<String>, Result<(), Fault>), Fault> {
    let folder = site.folder(&spec.name);
    let _locks = (folder.lock(Side::Capture)?, folder.lock(Side::Apply)?);
    let (source, target) = databases(site, spec);
    let mut source = source.open().await?;
    let mut target = target.open().await;
    let lineage = match &mut target {
        // A damaged checkpoint is one reason to reset.
        Ok(target) => Checkpoint::read(target.checkpoint().await?).ok().and_then(|checkpoint| checkpoint.lineage),
        Err(fault) => Some(folder.origin()?.ok_or_else(|| fault.clone())?.lineage),
    };
    let ran = source.teardown(lineage.as_deref()).await?;
    let forgotten = async { target?.forget().await.and_then(|()| folder.remove()) }.await;
    Ok((ran, forgotten))
}

/// An agent's share of deleting a pipeline. It touches only what its own files show to be this pipeline's, since
/// another control plane may have one of the same name. Returns the SQL that ran, and what failed.
pub async fn remove(
    site: &Arc<Site>,
    pipeline: &PipelineName,
    source: Option<SourceSpec>,
    targets: Vec<TargetSpec>,
) -> (Vec<String>, Vec<Fault>) {
    let folder = site.folder(pipeline);
    let (mut ran, mut faults) = (Vec::new(), Vec::new());
    if let Some(spec) = source {
        let database = SourceDatabase::new(site.clone(), pipeline.clone(), spec);
        let teardown = async {
            let Some(origin) = folder.origin()? else { return Ok(Vec::new()) };
            database.open().await?.teardown(Some(&origin.lineage)).await
        };
        match teardown.await {
            Ok(statements) => ran = statements,
            Err(fault) => faults.push(fault),
        }
    }
    for spec in targets.into_iter().filter(|_| folder.has_claimed()) {
        let database = TargetDatabase::new(site.clone(), pipeline.clone(), spec);
        faults.extend(async { database.open().await?.forget().await }.await.err());
    }
    if faults.is_empty() {
        faults.extend(folder.remove().err());
    }
    (ran, faults)
}

/// For a pipeline that was deleted although its databases could not be cleaned.
pub fn remove_files(site: &Site, pipeline: &PipelineName) -> Result<(), Fault> {
    site.folder(pipeline).remove()
}

fn databases(site: &Arc<Site>, spec: &PipelineSpec) -> (SourceDatabase, TargetDatabase) {
    (
        SourceDatabase::new(site.clone(), spec.name.clone(), spec.source.clone()),
        TargetDatabase::new(site.clone(), spec.name.clone(), spec.target.clone()),
    )
}
