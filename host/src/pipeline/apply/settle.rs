//! Takes pending tables that have their rows into the stream.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sqlflow_control::status::Fault;
use sqlflow_relay::spool::SpoolReader;

use super::epoch::{Epoch, Gate, Hold};
use super::indexes;
use super::stream::{Course, OVERTAKEN, Stream};
use super::writer::Scope;
use crate::pipeline::catalog::subset;
use crate::pipeline::checkpoint::{Applied, Checkpoint, Method, Pending, Stage, edit, spread};
use crate::pipeline::faults::{SPOOL_FAILED, spool_fault};
use crate::pipeline::record;
use crate::sandbox::model::{Alteration, Edit, Refill, TableId};
use crate::watching::until;

/// Once catching up takes less than this, the other tables wait for the rest of it.
const CLOSE_ENOUGH: Duration = Duration::from_secs(1);
const MAX_ROUNDS: usize = 20;

/// Returns whether they have joined. If not, they are still pending, and another pass makes up the difference.
pub async fn settle(epoch: &Arc<Epoch>, loaded_at: BTreeMap<TableId, u128>, workers: usize) -> Result<bool, Fault> {
    let tables = BTreeSet::from_iter(loaded_at.keys().copied());
    take_staged_rows(epoch, &tables).await?;
    let is_unfinished = |id: &TableId| epoch.checkpoint(|it| it.pending.get(id).is_some_and(|it| it.lacks_indexes));
    let unfinished = BTreeSet::from_iter(tables.iter().copied().filter(is_unfinished));
    indexes::build_some(epoch, unfinished.clone(), workers).await?;

    let newest = loaded_at.values().copied().max().unwrap_or(0);
    epoch.state.send_modify(|state| state.awaited = state.awaited.max(newest));
    until(&epoch.state, |state| (state.order() >= newest).then_some(())).await;
    match catch_up(epoch, loaded_at, &unfinished).await {
        Err(fault) if fault.code == OVERTAKEN || epoch.state.borrow().pin.is_none() => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

async fn take_staged_rows(epoch: &Epoch, tables: &BTreeSet<TableId>) -> Result<(), Fault> {
    if !epoch.is_alterable {
        return Ok(());
    }
    let (database, checkpoint, mut writer) =
        (&epoch.database, epoch.checkpoint(Checkpoint::clone), epoch.join(&Scope::NONE).await?);
    let mut staged = checkpoint.pending.clone();
    staged.retain(|id, pending| tables.contains(id) && pending.method == Method::Stage);
    for is_reshaped in [false, true] {
        let catalog =
            subset(&writer.mapping.catalog, |id| staged.get(&id).is_some_and(|it| it.is_reshaped == is_reshaped));
        let leaves = catalog.tables.iter().filter(|table| !table.partitioned);
        let refills = leaves.map(|it| Refill {
            table: it.id,
            staged: database.staged_name(it),
            kept: staged[&it.id].kept.clone(),
        });
        let alteration =
            if is_reshaped { Alteration::Rebuild(refills.collect()) } else { Alteration::Refill(refills.collect()) };
        if !catalog.tables.is_empty() {
            writer.target.alter(&catalog, &alteration).await?;
        }
    }
    let mut edits = Vec::new();
    for (id, Pending { why, is_reshaped, lacks_indexes, .. }) in staged {
        edits.push(edit::pending(
            id,
            Some(&Pending { lacks_indexes: lacks_indexes || is_reshaped, ..Pending::new(Method::Level, why) }),
        ));
        edits.extend(checkpoint.forget_chunks(id));
    }
    epoch.commit(&mut writer, &edits).await?;
    // Of any table that may once have had one, since a crash can come just before this.
    let had_one = |id| tables.contains(&id) && checkpoint.pending.get(&id).is_some_and(|it| it.method != Method::Load);
    let catalog = subset(&writer.mapping.catalog, had_one);
    for table in &catalog.tables {
        writer.target.alter(&catalog, &database.staging_removal(table)).await?;
    }
    Ok(())
}

async fn catch_up(
    epoch: &Arc<Epoch>,
    loaded_at: BTreeMap<TableId, u128>,
    unlinked: &BTreeSet<TableId>,
) -> Result<(), Fault> {
    let (tables, position) =
        (BTreeSet::from_iter(loaded_at.keys().copied()), epoch.state.borrow().pin.clone().ok_or_else(gap)?);
    let mut records = epoch.spool.read_after(&record::point(&position)).map_err(spool_fault)?.ok_or_else(gap)?;
    let writer = epoch.join(&Scope::Only(tables.clone())).await?;
    let mut stream =
        Stream::new(epoch, Course::CatchingUp(loaded_at), writer, Applied { position, changes: 0 }).await?;
    for _ in 0..MAX_ROUNDS {
        let (began, goal) = (Instant::now(), epoch.state.borrow().order());
        run_to(&mut stream, &mut records, goal).await?;
        epoch.state.send_modify(|state| state.pin.iter_mut().for_each(|pin| pin.clone_from(&stream.applied.position)));
        if began.elapsed() < CLOSE_ENOUGH {
            break;
        }
    }
    let hold = Hold::new(epoch);
    let goal = hold.close(Gate::Closed).await;
    run_to(&mut stream, &mut records, goal).await?;
    let mut linked = tables.clone();
    let mapping =
        epoch.database.present_mapping(&mut stream.writer.target, &epoch.checkpoint(Checkpoint::clone)).await?;
    spread(&mut linked, &epoch.checkpoint(|it| it.links(|id| mapping.destination(id))));
    if stream.order() != goal || linked != tables {
        return Err(Fault::transient(OVERTAKEN, "a partition has come meanwhile"));
    }
    epoch.commit(&mut stream.writer, &epoch.checkpoint(|it| joining(it, &tables, unlinked))).await
}

/// The live stream has come by the same records, so one of them ends at `goal`.
async fn run_to(stream: &mut Stream<'_>, records: &mut SpoolReader, goal: u128) -> Result<(), Fault> {
    while stream.order() < goal {
        stream.offer(records.try_next().map_err(spool_fault)?.ok_or_else(gap)?).await?;
        if stream.is_due() {
            stream.commit().await?;
        }
    }
    stream.commit().await
}

fn joining(checkpoint: &Checkpoint, tables: &BTreeSet<TableId>, unlinked: &BTreeSet<TableId>) -> Vec<Edit> {
    let mut remnants = checkpoint.remnants.clone();
    remnants.unlinked.extend(unlinked);
    // Those of a first load count towards its rows, and go when it is whole.
    let chunks =
        tables.iter().filter(|_| checkpoint.stage > Stage::Indexed).flat_map(|id| checkpoint.forget_chunks(*id));
    tables.iter().map(|id| edit::pending(*id, None)).chain(chunks).chain([edit::remnants(&remnants)]).collect()
}

fn gap() -> Fault {
    Fault::transient(SPOOL_FAILED, "the spool lacks changes that a loaded table needs")
}
