//! The checks of values and of chunks.

use sqlflow_batch::typed::{Cell, Change, Row};
use sqlflow_batch::{RowsBuilder, RowsReader};
use sqlflow_control::status::Fault;

use super::fixtures::{self, ITEMS, NARROW, NARROW_ROWS, NOTES, VALUES, WIDE, WIDE_ROWS, item, key_of, note};
use super::mirror::{CHUNKS_LESSON, Mirror};
use super::rig::Rig;
use super::{Tally, Verdict};
use crate::pipeline::{Pair, Writer};
use crate::sandbox::Role;

const VALUES_LESSON: &str = "A value must come back exactly as it was given. If your database cannot hold it, say so in \
                             `adopt`, with the column's type and domain: the host then stops the pipeline at that value, \
                             and never sends it.";
const CHANGES_LESSON: &str = "Find a row by its old values, which may have another key than the new ones. An absent cell \
                              keeps its value, and is not NULL. With no key, change one of the equal rows only.";
const PARTS: i64 = 4;

/// It loads all tables, since a source's snapshot must come after that.
pub async fn values(rig: &mut Rig) -> Result<Verdict, Fault> {
    let mut writer = rig.prepare().await?;
    let (samples, left_out) = held_samples(rig, &writer);
    rig.load(&mut writer, VALUES, samples.clone()).await?;
    load_the_rest(rig, &mut writer).await?;
    if let Some(source) = rig.source.clone() {
        rig.mirror = Some(Mirror::prepare(source, Some(&rig.catalog)).await?);
    }
    // It must be either in the snapshot or in the stream.
    rig.change(&mut writer, &[(NOTES, Change::Insert(note(2, "written after the snapshot")))]).await?;
    if let Some(mirror) = &mut rig.mirror {
        let tallies = mirror.load(&mut rig.gauges).await?;
        rig.gauges.rate("reading a load", tallies[&NARROW]);
    }
    rig.require_equal(&[VALUES], "after the load", VALUES_LESSON).await?;

    let with_id = |id: usize, row: &Row| [&[Cell::Integer(id as i64)], &row[1..]].concat();
    let inserts = samples.iter().enumerate().map(|(id, row)| Change::Insert(with_id(100 + id, row)));
    let updates = samples.iter().rev().enumerate().map(|(id, row)| with_id(id, row));
    let updates = updates.map(|new| Change::Update { old: key_of(&new), new });
    rig.change(&mut writer, &Vec::from_iter(inserts.chain(updates).map(|change| (VALUES, change)))).await?;
    rig.require_equal(&[VALUES], "after inserts and updates", VALUES_LESSON).await?;

    let only_count = |id, count| vec![Cell::Integer(id), Cell::Integer(count), Cell::Absent];
    let steps = [
        (ITEMS, Change::Update { old: key_of(&item(1, 0, "")), new: only_count(1, 11) }),
        (ITEMS, Change::Update { old: key_of(&item(2, 0, "")), new: only_count(20, 22) }),
        (ITEMS, Change::Delete(key_of(&item(3, 0, "")))),
        (NOTES, Change::Delete(note(1, "thrice"))),
        (NOTES, Change::Update { old: note(1, "thrice"), new: note(1, "once") }),
    ];
    rig.require_equal(&[ITEMS, NOTES], "with a write during the load", CHUNKS_LESSON).await?;
    rig.change(&mut writer, &steps).await?;
    rig.require_equal(&[ITEMS, NOTES], "after updates and deletes", CHANGES_LESSON).await?;

    let held = samples.iter().flat_map(|row| &row[1..]).filter(|cell| **cell != Cell::Null).count();
    let left_out = (left_out > 0).then(|| format!("; {left_out} more are outside the target's domains"));
    Ok(Verdict::Passed(format!("{held} values, loaded and as changes{}", left_out.unwrap_or_default())))
}

pub async fn chunks(rig: &mut Rig) -> Result<Verdict, Fault> {
    let Some(chunks) = rig.mirror.as_ref().map(|mirror| mirror.chunks) else {
        rig.require_equal(
            &[NARROW],
            "after a load in chunks",
            "Each writer's commit must add its rows to the others'.",
        )
        .await?;
        return Ok(Verdict::Passed(format!("{NARROW_ROWS} rows, from two writers")));
    };
    rig.mirror.as_mut().and_then(|mirror| mirror.repeat.take()).map_or(Ok(()), Err)?;
    rig.require_equal(&[NARROW, WIDE], "in the chunks", CHUNKS_LESSON).await?;
    Ok(Verdict::Passed(format!("{} rows in {chunks} chunks", NARROW_ROWS + WIDE_ROWS)))
}

/// With NULL for each that the target has said that it cannot hold, and the count of those.
fn held_samples(rig: &Rig, writer: &Writer) -> (Vec<Row>, usize) {
    let (table, adopted) = (rig.table(VALUES), &writer.mapping.catalog.tables[0]);
    let mut builder = RowsBuilder::new(table.cell_types());
    fixtures::values().for_each(|row| builder.add_cells(&row).expect("the samples are canonical"));
    let samples =
        builder.finish().and_then(|arrow| RowsReader::decode(arrow, &table.cell_types())).expect("just built");
    let (mut rows, mut left_out) = (Vec::from_iter(samples.to_rows()), 0);
    for (place, (written, adopted)) in table.columns.iter().zip(&adopted.columns).enumerate() {
        let pair = Pair::new(written, adopted, false, None, None, false);
        for (number, row) in rows.iter_mut().enumerate() {
            if pair.fit(samples.get(number, place), false, &mut String::new()).is_err() {
                (row[place], left_out) = (Cell::Null, left_out + 1);
            }
        }
    }
    (rows, left_out)
}

async fn load_the_rest(rig: &mut Rig, writer: &mut Writer) -> Result<(), Fault> {
    rig.load(writer, ITEMS, (1..=3).map(|id| item(id, id, "loaded")).collect()).await?;
    rig.load(writer, NOTES, vec![note(1, "thrice"); 3]).await?;
    let (mut other, mut tally) = (rig.writer().await?, Tally::default());
    for part in 0..PARTS {
        let rows = (part * NARROW_ROWS / PARTS..(part + 1) * NARROW_ROWS / PARTS).map(|id| fixtures::narrow(id, 0));
        tally = tally.plus(rig.load(if part % 2 == 0 { &mut other } else { writer }, NARROW, rows.collect()).await?);
    }
    rig.gauges.rate("writing a load", tally);
    rig.load(&mut other, WIDE, (0..WIDE_ROWS).map(|id| fixtures::wide(id, 0)).collect()).await?;
    rig.gauges.memory.push(("writing a load", other.memory_bytes()));

    for id in rig.catalog.tables.iter().map(|table| table.id) {
        for index in writer.target.missing_indexes(id).await? {
            writer.target.build_index(id, &index).await?;
        }
        writer.target.finish_table(id).await?;
    }
    writer.target.finish_load().await.map(drop)
}
