//! The checks of a stream, and of large transactions.

use sqlflow_batch::typed::{Change, Row};
use sqlflow_control::status::Fault;

use super::fixtures::{self, ITEMS, NARROW, NARROW_ROWS, NOTES, WIDE, WIDE_ROWS, item, key_of, note};
use super::mirror::STREAM_LESSON;
use super::rig::{Rig, Step};
use super::{Verdict, breach};
use crate::sandbox::Role;
use crate::sandbox::model::{Position, TableId};

/// A log that others write to has no end of heartbeats.
const MAX_POSITIONS: usize = 24;
const BULK_LESSON: &str = "A transaction may come in many batches. Apply them all before the commit, and as a source give \
                           `end` only with the last.";

pub async fn resume(rig: &mut Rig) -> Result<Verdict, Fault> {
    let mut writer = rig.writer().await?;
    let Some(mirror) = rig.streaming() else {
        for steps in transactions() {
            rig.change(&mut writer, &steps).await?;
        }
        rig.require_equal(&[ITEMS, NOTES], "after a truncate and other changes", "Apply changes in their order.")
            .await?;
        return Ok(Verdict::Skipped("the connector has no stream".to_owned()));
    };
    let (mut seen, mut positions) = (Vec::new(), vec![mirror.position.clone()]);
    mirror.stream.as_mut().expect("it has caught up before").release(&positions[0]).await?;
    for steps in transactions() {
        rig.change(&mut writer, &steps).await?;
        let mut stretch = rig.streaming().expect("as above").catch_up().await?;
        seen.append(&mut stretch.changes);
        positions.extend(stretch.ends.into_iter().rev().take(MAX_POSITIONS / transactions().len()).rev());
        rig.require_equal(&[ITEMS, NOTES], "in the stream", STREAM_LESSON).await?;
    }

    let mirror = rig.streaming().expect("as above");
    let last = positions.last().expect("there is the first").order;
    for (number, start) in positions.iter().enumerate() {
        let mut stream = mirror.open_stream(start, false).await?;
        let again = mirror.read(&mut stream, start, last).await?.changes;
        let wanted = &seen[seen.partition_point(|(order, ..)| *order <= start.order.key())..];
        if again != wanted {
            let (given, due) = (again.len(), wanted.len());
            let how = if given == due {
                "other changes or orders than before".to_owned()
            } else {
                format!("{given} changes, where {due} follow")
            };
            return Err(breach(
                format!("resumed from position {number} of {}, the stream gave {how}", positions.len()),
                STREAM_LESSON,
            ));
        }
    }
    let foreign = Position { source: "another server".to_owned(), ..mirror.position.clone() };
    let answer = mirror.database.open().await?.verify(&mirror.catalog, &foreign).await;
    if answer.err().is_none_or(|fault| fault.code != "different-server") {
        return Err(breach(
            "a position in another server's log is not refused with the code `different-server`",
            "Put what identifies your log in each position's `source`, and compare it in `open_stream` and `verify`.",
        ));
    }
    // The main stream must resume too.
    mirror.stream = None;
    Ok(Verdict::Passed(format!("{} positions", positions.len())))
}

fn transactions() -> [Vec<Step>; 6] {
    let update = |id, count| Change::Update { old: key_of(&item(id, 0, "")), new: item(id, count, "updated") };
    [
        vec![(ITEMS, Change::Insert(item(30, 0, "streamed")))],
        vec![(NOTES, Change::Insert(note(3, "with an item"))), (ITEMS, update(30, 1))],
        vec![(ITEMS, update(30, 2)), (ITEMS, Change::Insert(item(31, 0, "streamed")))],
        vec![(ITEMS, Change::Delete(key_of(&item(30, 0, ""))))],
        vec![(NOTES, Change::Truncate), (NOTES, Change::Insert(note(4, "after a truncate")))],
        vec![(ITEMS, Change::Insert(item(30, 3, "back again")))],
    ]
}

/// Updates every row of a narrow table for the rates, and of a wide one for the memory.
pub async fn bulk(rig: &mut Rig) -> Result<(), Fault> {
    let updates = |id: TableId, count: i64, row: fn(i64, i64) -> Row| {
        let rows = (0..count).map(|id| row(id, 1));
        Vec::from_iter(rows.map(|new| (id, Change::Update { old: key_of(&new), new })))
    };
    let mut writer = rig.writer().await?;
    let tally = rig.change(&mut writer, &updates(NARROW, NARROW_ROWS, fixtures::narrow)).await?;
    rig.gauges.rate("applying changes", tally);
    if let Some(mirror) = rig.streaming() {
        let tally = mirror.catch_up().await?.tally;
        rig.gauges.rate("streaming changes", tally);
    }
    rig.require_equal(&[NARROW], "after a large transaction", BULK_LESSON).await?;

    rig.change(&mut writer, &updates(WIDE, WIDE_ROWS, fixtures::wide)).await?;
    rig.gauges.memory.push(("applying a large transaction", writer.memory_bytes()));
    if rig.source.is_some() {
        rig.require_equal(&[WIDE], "after a large transaction", BULK_LESSON).await?;
    }
    let streamed = rig.streaming().and_then(|mirror| mirror.stream.as_ref()).map(Role::memory_bytes);
    rig.gauges.memory.extend(streamed.map(|bytes| ("streaming a large transaction", bytes)));
    Ok(())
}
