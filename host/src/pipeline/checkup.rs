//! Looking at a pipeline without changing anything. Each step runs on the machine that connects to its database.

use sqlflow_control::api::admin::{Checkup, ColumnInfo, Plan, TableInfo, TableName, TargetCheckup};
use sqlflow_control::status::Fault;

use super::catalog::Families;
use super::checkpoint::{Checkpoint, Stage};
use super::folder::Side;
use super::shaping::{Censor, Seal};
use super::tamper_check::require_untampered;
use super::{SourceDatabase, TargetDatabase, estimate, needs};
use crate::log_files::protocol::Request;
use crate::sandbox::model::{self, Catalog};

pub async fn tables(source: &SourceDatabase) -> Result<Vec<TableInfo>, Fault> {
    let catalog = source.open().await?.discover().await?;
    let families = Families::new(&catalog);
    let column = |it: &model::Column| ColumnInfo { name: it.name.clone(), source_type: it.native_type.clone() };
    let describe = |table: &model::Table| TableInfo {
        schema: table.schema.clone(),
        name: table.name.clone(),
        estimated_rows: table.estimated_rows,
        key: table.key.iter().filter_map(|place| Some(table.columns.get(usize::from(*place))?.name.clone())).collect(),
        columns: table.columns.iter().map(column).collect(),
        partition_of: Some(families.head(table))
            .filter(|head| head.id != table.id)
            .map(|head| TableName { schema: head.schema.clone(), name: head.name.clone() }),
    };
    Ok(catalog.tables.iter().filter(|table| !table.partitioned).map(describe).collect())
}

/// What a new target would get.
pub type Offer = (Catalog, Seal);

/// What Prepare would do on the source.
pub async fn preview_source(database: &SourceDatabase, lineage: Option<&str>) -> Result<(Checkup, Offer), Fault> {
    let mut source = database.open().await?;
    let catalog = source.discover().await?;
    let censor = Censor::for_samples(database, &catalog)?;
    let mut plan = for_api(source.preview(&catalog, lineage).await?);
    plan.notes.extend(catalog.notes.iter().cloned());
    if database.spec.reads_log_files() && database.spec.brokers.is_empty() {
        // No file has this name, but each folder must be there and allowed.
        database.log_folders(&mut source).await?.answer(Request::List { prefix: "/".to_owned() }).await?;
    }
    // A role that lacks grants may not be able to read.
    let estimate =
        if plan.problems.is_empty() { Some(estimate::of_load(&mut source, &catalog, &censor).await?) } else { None };
    let tables = catalog.tables.iter().filter(|table| !table.partitioned).count() as u64;
    let source = database.spec.url.to_string();
    Ok((
        Checkup { source, plan: Some(plan), tables: Some(tables), estimate, targets: Vec::new() },
        (catalog, Seal::keyless(database)),
    ))
}

/// With no `offer`, a target that has not begun gets no plan.
pub async fn preview_target(database: &TargetDatabase, offer: Option<&Offer>) -> Result<TargetCheckup, Fault> {
    let mut target = database.open().await?;
    let checkpoint = Checkpoint::of(&mut target).await?;
    let (plan, columns) = match (checkpoint.stage, offer) {
        (Stage::Preparing, None) => (None, Vec::new()),
        (Stage::Preparing, Some((catalog, seal))) => {
            let mapping = database.mapping(&mut target, catalog, seal).await?;
            let mut plan = for_api(target.preview(&mapping.catalog, database.replaces_rows()).await?);
            plan.notes.extend(mapping.notes.iter().cloned());
            (Some(plan), mapping.describe())
        }
        _ => {
            offer.map_or(Ok(()), |(_, seal)| seal.require_same_as(&checkpoint.seal, &checkpoint.catalog()))?;
            (None, database.present_mapping(&mut target, &checkpoint).await?.describe())
        }
    };
    let (name, url) = (database.spec.name.clone(), database.spec.url.to_string());
    Ok(TargetCheckup { name, url, plan, is_loaded: matches!(checkpoint.stage, Stage::Whole { .. }), columns })
}

/// For a pipeline that runs in one process. It also tests that the memory suffices, and that there is no gap.
pub async fn check(source: &SourceDatabase, targets: &[TargetDatabase]) -> Result<Checkup, Fault> {
    let about = |target: &TargetDatabase, fault: Fault| {
        if targets.len() > 1 { fault.of_target(&target.spec.name) } else { fault }
    };
    source.open().await?;
    let (mut checkpoints, mut shares) = (Vec::new(), Vec::new());
    for target in targets {
        let share = source.another();
        checkpoints.push(look_at(&share, target).await.map_err(|fault| about(target, fault))?);
        shares.push(share);
    }

    let mut checkup = Checkup { source: source.spec.url.to_string(), ..Checkup::default() };
    let mut offer = None;
    if checkpoints.iter().any(|checkpoint| checkpoint.stage == Stage::Preparing) {
        let furthest = checkpoints.iter().max_by_key(|it| (it.stage != Stage::Preparing, it.lineage.is_some()));
        let (preview, discovered) = preview_source(source, furthest.and_then(|it| it.lineage.as_deref())).await?;
        (checkup, offer) = (preview, Some(discovered));
    }
    for ((target, share), checkpoint) in targets.iter().zip(&shares).zip(&checkpoints) {
        require_room(share, target, checkpoint, offer.as_ref()).map_err(|fault| about(target, fault))?;
        checkup.add(preview_target(target, offer.as_ref()).await.map_err(|fault| about(target, fault))?);
    }
    Ok(checkup)
}

fn require_room(
    source: &SourceDatabase,
    database: &TargetDatabase,
    checkpoint: &Checkpoint,
    offer: Option<&Offer>,
) -> Result<(), Fault> {
    for (side, memory) in [(Side::Capture, &source.memory), (Side::Apply, &database.memory)] {
        match offer.filter(|_| checkpoint.stage == Stage::Preparing) {
            Some((catalog, _)) => needs::reserve_for_tables(side, memory, &catalog.tables)?,
            None => needs::reserve_for_tables(side, memory, checkpoint.tables.values())?,
        }
        if checkpoint.stage <= Stage::Loading {
            needs::reserve_for_load(side, memory, &source.site)?;
        }
    }
    Ok(())
}

async fn look_at(source: &SourceDatabase, database: &TargetDatabase) -> Result<Checkpoint, Fault> {
    let mut target = database.open().await?;
    let checkpoint = Checkpoint::of(&mut target).await?;
    if checkpoint.stage == Stage::Preparing {
        return Ok(checkpoint);
    }
    Seal::keyless(source).require_same_as(&checkpoint.seal, &checkpoint.catalog())?;
    let origin = source.folder().target(&database.spec.name).origin()?;
    require_untampered(source, origin.as_ref(), &checkpoint).await?;
    if !checkpoint.seal.copies_once
        && let Err(fault) = source.open().await?.verify(&checkpoint.catalog(), &checkpoint.applied.position).await
        // A pipeline that is running may have released that position since it was read.
        && Checkpoint::of(&mut target).await?.applied == checkpoint.applied
    {
        return Err(fault);
    }
    Ok(checkpoint)
}

fn for_api(model::Plan { statements, problems, notes }: model::Plan) -> Plan {
    Plan { statements, problems, notes }
}
