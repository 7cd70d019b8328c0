//! The checks of a target's commits: what makes each change apply once.

use std::collections::BTreeMap;

use sqlflow_batch::typed::Change;
use sqlflow_control::status::{Fault, FaultClass};

use super::fixtures::{ITEMS, NOTES, item, note};
use super::rig::{Rig, Step, applied};
use super::{Verdict, breach};
use crate::pipeline::{Writer, without_replays};
use crate::sandbox::KILLED;
use crate::sandbox::model::Edit;

const MAX_STEPS: u32 = 500;
const CHECKPOINT_LESSON: &str = "The host tells a replay by the checkpoint. Store every edit of `claim` and `commit` exactly, \
                                 where None removes the key, and give all of it back from `checkpoint`.";
const ROLLBACK_LESSON: &str = "Nothing may be kept that was not committed: neither after `rollback`, nor when the instance \
                               is dropped. Write in a transaction, or to a staged file.";
const ATOMIC_LESSON: &str = "The rows and the checkpoint's edits must become durable in one step: one transaction, or one \
                             rename. If the checkpoint comes first, a crash loses the rows; if the rows do, they are \
                             applied twice.";
const FENCE_LESSON: &str = "`claim` and `forget` raise a stored epoch. Every `commit`, even an empty one, must compare it \
                            with the epoch of `join` in the same step as it writes, and fail with the code `fenced`.";

pub async fn replay(rig: &mut Rig) -> Result<Verdict, Fault> {
    let edit = |key: &str, value: Option<&str>| (key.to_owned(), value.map(str::to_owned));
    let odd = "'\"\\ é 🦀\n".repeat(20_000);
    rig.epoch = rig.target.open().await?.claim(&[edit("claimed", Some("1")), edit("table/1", Some("gone"))]).await?;
    let mut writer = rig.writer().await?;
    let [(first, first_steps), (second, second_steps)] = [(); 2].map(|()| transaction(rig));
    let edits: [Edit; 3] = [applied(first), edit("catalog", Some(&odd)), edit("table/1", None)];
    rig.apply(&mut writer, first, &first_steps).await?;
    writer.target.commit(&edits).await?;
    rig.expect(&first_steps);

    rig.apply(&mut writer, second, &second_steps).await?;
    writer.target.rollback().await?;
    writer.target.commit(&[edit("claimed", Some("2"))]).await?;
    rig.apply(&mut writer, second, &second_steps).await?;
    drop(writer);

    let checkpoint = rig.take_over().await?;
    for (key, wanted) in edits.into_iter().chain([edit("claimed", Some("2"))]) {
        if checkpoint.get(&key) != wanted.as_ref() {
            let [found, wanted] = [checkpoint.get(&key), wanted.as_ref()]
                .map(|it| it.map_or("missing".to_owned(), |it| format!("`{it:.20}`")));
            return Err(breach(
                format!("after a restart the checkpoint's `{key}` is {found}, and should be {wanted}"),
                CHECKPOINT_LESSON,
            ));
        }
    }
    rig.require_equal(&[ITEMS, NOTES], "after a rollback and a dropped instance", ROLLBACK_LESSON).await?;

    let (mut writer, stored) = (rig.writer().await?, stored_order(&checkpoint));
    for (transactions, changes) in rig.encode(first, &first_steps).chain(rig.encode(second, &second_steps)) {
        if let Some(changes) = without_replays(&transactions, changes, |_| stored.into())? {
            writer.apply(&transactions, changes).await?;
        }
    }
    writer.target.commit(&[applied(second)]).await?;
    rig.expect(&second_steps);
    rig.require_equal(&[ITEMS, NOTES], "after a replay", ROLLBACK_LESSON).await?;
    Ok(Verdict::Passed("also after a rollback and a dropped instance".to_owned()))
}

/// A step is one use of a capability: a write to a socket, a statement, a rename.
pub async fn kill(rig: &mut Rig) -> Result<Verdict, Fault> {
    let (changes, chunk) = (kill_at_each_step(rig, false).await?, kill_at_each_step(rig, true).await?);
    Ok(Verdict::Passed(format!("{changes} steps of a transaction, and {chunk} of a chunk")))
}

async fn kill_at_each_step(rig: &mut Rig, is_load: bool) -> Result<u32, Fault> {
    for step in 0..MAX_STEPS {
        let ((order, mut steps), mut writer) = (transaction(rig), rig.writer().await?);
        steps.truncate(if is_load { 1 } else { steps.len() });
        writer.target.kill_after(step);
        let has_ended = match write_and_commit(rig, &mut writer, order, &steps, is_load).await {
            Err(fault) if fault.code == KILLED => false,
            outcome => outcome.map(|()| true)?,
        };
        drop(writer);
        let is_recorded = stored_order(&rig.take_over().await?) == order;
        if has_ended && !is_recorded {
            return Err(breach("a commit succeeded, and the checkpoint lacks its edits", CHECKPOINT_LESSON));
        }
        rig.expect(if is_recorded { &steps } else { &[] });
        let says = if is_recorded { "has" } else { "lacks" };
        let when = format!("killed after {step} steps, the checkpoint {says} the commit, and yet");
        rig.require_equal(&[ITEMS, NOTES], &when, ATOMIC_LESSON).await?;
        if has_ended {
            return Ok(step);
        }
    }
    Err(breach(format!("a commit of two rows takes over {MAX_STEPS} steps"), "Read and write in larger pieces."))
}

pub async fn fence(rig: &mut Rig) -> Result<Verdict, Fault> {
    let [mut idle, mut applying, mut loading] = [rig.writer().await?, rig.writer().await?, rig.writer().await?];
    let (stale_epoch, before) = (rig.epoch, rig.take_over().await?);
    let (order, steps) = transaction(rig);
    require_stopped("an empty commit", idle.target.commit(&[]).await)?;
    require_stopped("a commit of changes", write_and_commit(rig, &mut applying, order, &steps, false).await)?;
    drop((idle, applying));
    require_stopped("a commit of a chunk", write_and_commit(rig, &mut loading, order, &steps[..1], true).await)?;
    drop(loading);
    rig.epoch = stale_epoch;
    require_fenced(
        "a new instance's commit",
        async { rig.writer().await?.target.commit(&[applied(order)]).await }.await,
    )?;
    if rig.take_over().await? != before {
        return Err(breach("a fenced commit has changed the checkpoint", FENCE_LESSON));
    }
    rig.require_equal(&[ITEMS, NOTES], "after fenced commits", FENCE_LESSON).await?;

    let (mut forgotten, old_epoch) = (rig.writer().await?, rig.epoch);
    let mut other = rig.target.open().await?;
    other.forget().await?;
    if !other.checkpoint().await?.is_empty() {
        return Err(breach(
            "the checkpoint is still there after `forget`",
            "Remove it, and keep the rows and the epoch.",
        ));
    }
    rig.take_over().await?;
    if rig.epoch <= old_epoch {
        return Err(breach(format!("after `forget`, a claim gave the epoch {} again", rig.epoch), FENCE_LESSON));
    }
    require_stopped("a commit after `forget`", forgotten.target.commit(&[applied(order)]).await)?;
    Ok(Verdict::Passed("after a claim and after `forget`".to_owned()))
}

/// A claim may also cut the connections of earlier writers.
fn require_stopped(what: &str, outcome: Result<(), Fault>) -> Result<(), Fault> {
    match outcome {
        Err(fault) if fault.class == FaultClass::Transient => Ok(()),
        outcome => require_fenced(what, outcome),
    }
}

fn require_fenced(what: &str, outcome: Result<(), Fault>) -> Result<(), Fault> {
    match outcome {
        Err(fault) if fault.code == "fenced" => Ok(()),
        Err(fault) => {
            Err(breach(format!("{what} by an older epoch failed otherwise than with `fenced`: {fault}"), FENCE_LESSON))
        }
        Ok(()) => Err(breach(format!("{what} by an older epoch succeeded"), FENCE_LESSON)),
    }
}

/// A new one, of two tables.
fn transaction(rig: &mut Rig) -> (u64, Vec<Step>) {
    let order = rig.next_order();
    let number = 1000 + order as i64;
    (order, vec![(NOTES, Change::Insert(note(number, "once"))), (ITEMS, Change::Insert(item(number, 0, "once")))])
}

async fn write_and_commit(
    rig: &Rig,
    writer: &mut Writer,
    order: u64,
    steps: &[Step],
    is_load: bool,
) -> Result<(), Fault> {
    match steps {
        [(table, Change::Insert(row))] if is_load => rig.write_rows(writer, *table, std::slice::from_ref(row)).await?,
        _ => rig.apply(writer, order, steps).await?,
    };
    writer.target.commit(&[applied(order)]).await
}

fn stored_order(checkpoint: &BTreeMap<String, String>) -> u64 {
    checkpoint.get(&applied(0).0).and_then(|order| order.parse().ok()).unwrap_or(0)
}
