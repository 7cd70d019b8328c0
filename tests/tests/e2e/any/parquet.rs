//! Files that appear whole and exactly once.

use std::fs;

use sqlflow_tests::any::Engine::{Parquet, Postgres, Sqlite};
use sqlflow_tests::any::{Lake, Pipeline, Store};

use super::{ITEMS, file, pipeline, sync_after};

fn lake(pipeline: &Pipeline) -> &Lake {
    let Store::Parquet(lake) = &pipeline.target else { unreachable!() };
    lake
}

#[test]
fn each_change_has_its_operation_position_and_commit_time() {
    let pipeline = pipeline(Postgres, Parquet, ITEMS);
    pipeline.sync();
    sync_after(
        &pipeline,
        "UPDATE item SET v = 'c' WHERE id = 1; UPDATE item SET id = 3 WHERE id = 2; TRUNCATE item; INSERT INTO item VALUES (4, 'd')",
    );
    let history = "SELECT _operation, id, v, dense_rank() OVER (ORDER BY _position NULLS FIRST), abs(epoch(now()) - epoch(_commit_time)) < 600
                   FROM 'public.item/*.parquet' ORDER BY _sequence, id";
    let expected = "load|1|a|1|NULL\nload|2|b|1|NULL\nupdate|1|c|2|true\ndelete|2|NULL|3|true\ninsert|3|b|3|true\ntruncate|NULL|NULL|4|true\ninsert|4|d|5|true";
    assert_eq!(pipeline.target.sql(history), expected);
}

#[test]
fn kills_neither_lose_nor_repeat_a_change() {
    let setup = "PRAGMA journal_mode = WAL; CREATE TABLE a (id INTEGER PRIMARY KEY); CREATE TABLE b (n INT); INSERT INTO b VALUES (0)";
    let mut pipeline = pipeline(Sqlite, Parquet, setup);
    pipeline.file.target_url += "?file_age=20ms";
    pipeline.sync();
    let writer = file(&pipeline.source)
        .keep_writing(|_| "BEGIN IMMEDIATE; INSERT INTO a VALUES (NULL); UPDATE b SET n = n + 1; COMMIT".into());
    for _ in 0..5 {
        let (mut run, before) = (pipeline.start(), lake(&pipeline).files("a").len());
        run.wait_for("more files", || lake(&pipeline).files("a").len() > before + 2);
        run.kill_9();
    }
    writer.stop();
    pipeline.sync();
    assert_eq!(
        pipeline.target.sql("SELECT count(*) FROM 'a/*.parquet'"),
        pipeline.source.sql("SELECT count(*) FROM a")
    );
    assert_eq!(lake(&pipeline).files("_sqlflow/shop.staged"), [] as [std::path::PathBuf; 0]);
}

#[test]
fn a_commit_that_a_crash_cut_short_is_finished_at_the_next_start() {
    let pipeline = pipeline(Sqlite, Parquet, ITEMS);
    pipeline.sync();
    sync_after(&pipeline, "UPDATE item SET v = 'c'");
    let root = lake(&pipeline).path();
    let state: serde_json::Value = serde_json::from_slice(&fs::read(root.join("_sqlflow/shop.json")).unwrap()).unwrap();
    let [staged, published] = [0, 1].map(|place| root.join(state["moves"][0][place].as_str().unwrap()));
    fs::rename(published, staged).unwrap();
    assert_eq!(pipeline.target.rows("item")[0], "id=1 v=\"a\"");
    pipeline.sync();
}

#[test]
fn files_roll_by_size_and_changes_gather_for_their_time() {
    let mut pipeline = pipeline(
        Sqlite,
        Parquet,
        "CREATE TABLE t (id INTEGER PRIMARY KEY, v BLOB); INSERT INTO t SELECT value, randomblob(1000) FROM generate_series(1, 3000)",
    );
    pipeline.file.target_url += "?file_size=256KiB&file_age=1h";
    pipeline.sync();
    let files = lake(&pipeline).files("t");
    assert!(files.len() > 3 && files.iter().all(|path| path.metadata().unwrap().len() < 1 << 20), "{files:?}");

    let (run, update) = (pipeline.start(), |_| "UPDATE t SET v = randomblob(1) WHERE id = 1".to_owned());
    let writer = file(&pipeline.source).keep_writing(update);
    (0..20).for_each(|_| writer.wait_for_more());
    writer.stop();
    run.terminate().assert_success();
    pipeline.sync();
    assert_eq!(lake(&pipeline).files("t").len(), files.len() + 1);
}

#[test]
fn a_large_value_that_the_log_leaves_out_is_found_in_earlier_files() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, n int, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
                 INSERT INTO t SELECT id, 0, repeat(id::text, 3000) FROM generate_series(1, 400) id";
    let mut pipeline = pipeline(Postgres, Parquet, setup);
    pipeline.file.target_url += "?file_size=64KiB";
    pipeline.sync();
    sync_after(&pipeline, "UPDATE t SET body = repeat('new', 3000) WHERE id = 7; UPDATE t SET n = 1 WHERE id % 7 = 0");
    sync_after(
        &pipeline,
        "DELETE FROM t WHERE id = 8; UPDATE t SET id = 8 WHERE id = 7; UPDATE t SET id = 1000 WHERE id = 8; UPDATE t SET n = 2",
    );
}

#[test]
fn files_are_replaced_only_when_asked_and_no_name_leads_out() {
    let mut pipeline = pipeline(Sqlite, Parquet, &format!(r#"{ITEMS} CREATE TABLE "../up*" (a)"#));
    pipeline.try_catch_up().assert_success();
    assert_eq!(lake(&pipeline).files("%2E.%2Fup%2A").len(), 1);
    pipeline.command("reset").assert_success();
    pipeline.source.sql("DELETE FROM item WHERE id = 1");
    pipeline.try_catch_up().assert_fault("target-not-ready", &["already hold rows"]);
    pipeline.file.replace_existing_rows = true;
    pipeline.try_catch_up().assert_success();
    assert_eq!(pipeline.target.sql("SELECT id FROM 'item/*.parquet'"), "2");
}
