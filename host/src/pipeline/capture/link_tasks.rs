//! What a runner does side by side for as long as a link lasts.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use sqlflow_control::status::{EventKind, Fault};
use sqlflow_relay::link::Link;
use sqlflow_relay::spool::Spool;
use tokio::sync::{Mutex, mpsc};
use tokio::time::timeout;

use super::Answer;
use super::feed::Feed;
use super::load::{Concurrency, Load, Pass};
use super::monitor::{Monitor, Phase};
use super::revising::Revised;
use super::shared::Shared;
use crate::pipeline::checkpoint::{Checkpoint, Stage};
use crate::pipeline::faults::{SCHEMA_CHANGED, out_of_step};
use crate::pipeline::folder::Side;
use crate::pipeline::interruption::Interruption;
use crate::pipeline::messages::{Command, Inbox, Notice, Outbox, Standing};
use crate::pipeline::{SourceDatabase, needs};
use crate::wording::counted;

const SIBLING_WAIT: Duration = Duration::from_secs(3);

/// Tells the apply side whenever someone starts to wait for a later order.
pub async fn pass_on_hurry(monitor: &Monitor, commands: &Mutex<Outbox<Command>>) -> Result<Infallible, Interruption> {
    let mut told = 0;
    loop {
        told = monitor.until(|view| Some(view.awaited).filter(|awaited| *awaited > told)).await;
        commands.lock().await.send(Command::Hurry(told)).await?;
    }
}

/// Targets on one agent set out together, or a backlog would cross once for the first and again for the rest.
pub async fn wait_for_siblings(shared: &Shared, monitor: &Monitor) {
    monitor.update(|view| view.is_link_ready = true);
    let gathering = async {
        for other in shared.siblings(monitor).iter().filter(|other| Arc::ptr_eq(&other.courier, &monitor.courier)) {
            other.until(|view| (view.is_link_ready || view.is_unbegun || view.fault.is_some()).then_some(())).await;
        }
    };
    timeout(SIBLING_WAIT, gathering).await.ok();
}

/// Takes in the apply side's notices. Answers to commands go to `outcomes`.
pub async fn follow_target(
    notices: &mut Inbox<Notice>,
    shared: &Shared,
    monitor: &Monitor,
    outcomes: mpsc::Sender<Answer>,
) -> Result<Infallible, Interruption> {
    loop {
        match notices.news().await? {
            Notice::Standing(standing) => {
                if standing.is_whole && monitor.view().standing.as_ref().is_some_and(|last| !last.is_whole) {
                    let (tables, rows) =
                        (counted(standing.tables_total, "table"), counted(standing.rows_loaded, "row"));
                    let kind = if monitor.view().copies_once { EventKind::Loading } else { EventKind::Streaming };
                    monitor.record(kind, format!("loaded {tables} with {rows}"));
                }
                monitor.update(|view| {
                    view.lag.apply(standing.applied.position.order.key(), standing.last_committed_at);
                    view.retained = Some(standing.applied.position.clone());
                    view.standing = Some(standing);
                });
            }
            Notice::Notes(notes) => shared.note(notes),
            Notice::Done(outcome) => outcomes.try_send(outcome).map_err(|_| out_of_step())?,
            _ => return Err(out_of_step().into()),
        }
    }
}

/// What was read reaches the target first. A revision follows it, and after a fault the source may be gone for good.
pub async fn end_of_stream(feed: &mut Feed, spool: &Spool, monitor: &Monitor) -> Result<Revised, Fault> {
    let (halt, captured) = (feed.halt().await, spool.tail().order);
    let Err(fault) = &halt else {
        monitor.update(|view| view.is_reading = true);
        monitor.hurry(captured);
        let is_there = |it: &Standing| (it.is_streaming && it.applied.position.order.key() >= captured).then_some(());
        monitor.until(|view| view.standing.as_ref().and_then(is_there)).await;
        return halt;
    };
    let delivered = monitor.until(|view| {
        let standing = view.standing.as_ref()?;
        Some(!standing.is_whole || standing.is_held || view.applied_order() >= captured)
    });
    if !delivered.await {
        monitor.update(|view| view.fault = Some(fault.clone()));
        monitor.hurry(captured);
        monitor.until_unless_failed(|view| (view.applied_order() >= captured).then_some(())).await.ok();
    }
    halt
}

/// Waits until the source has shown that there is no gap.
pub async fn get_under_way(shared: &Shared, checkpoint: &Checkpoint, monitor: &Monitor) -> Result<(), Fault> {
    monitor.until(|view| ((view.is_reading || view.copies_once) && view.standing.is_some()).then_some(())).await;
    shared.settle_lineage(checkpoint.lineage.clone())?;
    if monitor.view().phase == Phase::Finished {
        return Ok(());
    }
    if monitor.view().phase != Phase::UnderWay {
        match checkpoint.stage {
            Stage::Whole { .. } if checkpoint.seal.copies_once => {}
            Stage::Whole { .. } => monitor.record(EventKind::Streaming, "resumed from the last committed position"),
            _ => monitor.record(EventKind::Loading, "the load is under way"),
        }
    }
    monitor.update(|view| (view.phase, view.fault) = (Phase::UnderWay, None));
    Ok(())
}

/// Sends what the first load still lacks. There is no `concurrency` if it lacks nothing.
pub async fn send_missing_rows(
    source: &SourceDatabase,
    kept_pass: &mut Option<Arc<Pass>>,
    concurrency: Option<Concurrency>,
    is_alterable: bool,
    checkpoint: &Checkpoint,
    link: &Link,
    monitor: &Arc<Monitor>,
) -> Result<(), Interruption> {
    if let Some(concurrency) = concurrency {
        let pass = match kept_pass {
            Some(pass) => pass,
            None => {
                let mut holder = source.open().await?;
                let snapshot = holder.new_snapshot().await?;
                let tables = checkpoint.leaves().filter(|table| !checkpoint.is_copied(table.id)).cloned().collect();
                kept_pass.insert(Pass::new(holder, snapshot, tables, &mut BTreeMap::new(), None).await?)
            }
        };
        let load = Load::new(
            source.clone(),
            monitor.clone(),
            pass.clone(),
            &checkpoint.catalog(),
            &checkpoint.chunks,
            concurrency,
        )?;
        let is_cut_short = match load.send(link).await {
            Err(Interruption::Fault(fault))
                if fault.code == SCHEMA_CHANGED && is_alterable && !checkpoint.seal.copies_once =>
            {
                true
            }
            unfinished => !unfinished?.is_empty(),
        };
        // With no pass to go on from, the target leaves the rest for later snapshots.
        if is_cut_short {
            *kept_pass = None;
            return Err(Interruption::Reconnect);
        }
    }
    *kept_pass = None;
    Ok(needs::reserve_for_stream(Side::Capture, &source.memory)?)
}
