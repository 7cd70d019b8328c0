//! Loads that outlast a snapshot, and tables that are loaded while the rest stream.

use sqlflow_tests::any::{Engine, Store};
use sqlflow_tests::{Pipeline, ServerOptions};

use super::pipeline;
use crate::gate::Gate;
use crate::{ITEMS, bulky_items, has_released};

/// Enough for several chunks, with the count of rows.
fn wide_rows(engine: Engine) -> (String, u64) {
    let (rows, count) = match engine {
        Engine::Postgres => ("n, repeat('x', 1900), 0 FROM generate_series(1, 40000) n", 40_000),
        Engine::Sqlite => ("value, hex(zeroblob(80)), 0 FROM generate_series(1, 280000)", 280_000),
        _ => ("seq, repeat('x', 1900), 0 FROM seq_1_to_40000; ANALYZE TABLE wide", 40_000),
    };
    (
        format!("CREATE TABLE wide (id integer PRIMARY KEY, filler text, n integer); INSERT INTO wide SELECT {rows};"),
        count,
    )
}

fn an_interrupted_table_keeps_its_finished_chunks_and_ends_exact(engine: Engine) {
    let (setup, rows) = wide_rows(engine);
    let mut pipeline = pipeline(engine, Engine::Postgres, &setup).with("load_rate = '12MB/s'");
    pipeline
        .target
        .sql("CREATE TABLE wide (id int PRIMARY KEY, filler text, n int, loaded_at timestamptz DEFAULT now())");
    let (mut run, count) =
        (pipeline.start(), || pipeline.target.sql("SELECT count(*) FROM wide").parse::<u64>().unwrap());
    run.wait_for("a chunk", || count() > 0);
    run.kill_9();
    let (loaded, killed_at) = (count(), pipeline.target.sql("SELECT now()"));
    assert!(loaded < rows);
    pipeline.source.sql("UPDATE wide SET n = 1 WHERE id % 100 = 1; DELETE FROM wide WHERE id % 100 = 2; UPDATE wide SET id = 500000 WHERE id = 3");
    pipeline.file.source_keys.clear();
    pipeline.try_catch_up().assert_success();
    let kept: u64 =
        pipeline.target.sql(&format!("SELECT count(*) FROM wide WHERE loaded_at < '{killed_at}'")).parse().unwrap();
    assert!(kept > loaded * 9 / 10, "{kept} of {loaded} rows were kept");
    let figures = "SELECT count(*), sum(id), sum(n), sum(length(filler)) FROM wide";
    assert_eq!(pipeline.target.sql(figures), pipeline.source.sql(figures));
}

for_each!([postgres, mariadb, sqlite]: an_interrupted_table_keeps_its_finished_chunks_and_ends_exact);

#[test]
fn a_unique_value_that_has_moved_between_two_snapshots_starts_the_table_over() {
    let setup = wide_rows(Engine::Sqlite).0.replace(", 0 FROM", ", nullif(value = 100, 0) FROM");
    let pipeline = pipeline(Engine::Sqlite, Engine::Postgres, &setup);
    let Store::Postgres(target) = &pipeline.target else { unreachable!() };
    target.sql("CREATE TABLE wide (id bigint PRIMARY KEY, filler text, n bigint UNIQUE)");
    let mut gate = Gate::on(target, "wide", "id = 280000");
    gate.close();
    let mut run = pipeline.start();
    run.wait_for("the first chunk", || gate.waiting() == 1 && target.count("wide WHERE n = 1") == 1);
    run.kill_9();
    gate.open();
    pipeline.source.sql("UPDATE wide SET n = NULL WHERE id = 100; UPDATE wide SET n = 1 WHERE id = 280000");
    pipeline.try_catch_up().assert_success().assert_mentions(&["start over"]);
    assert_eq!(target.sql("SELECT count(*), min(id) FILTER (WHERE n = 1) FROM wide"), "280000|280000");
}

#[test]
fn a_long_load_goes_on_from_later_snapshots() {
    let pipeline =
        Pipeline::with_own_source(ServerOptions::default(), &format!("{ITEMS} {}", wide_rows(Engine::Postgres).0));
    let mut run =
        pipeline.sqlflow_with_file(&["run", "--until", "loaded", "--snapshot-age", "1ms"], &pipeline.file.to_toml());
    let snapshots = || pipeline.source.server.log().matches("exported logical decoding snapshot").count();
    run.wait_for("the first snapshot", || snapshots() > 0);
    pipeline.source.sql("UPDATE wide SET n = 1 WHERE id % 5000 = 0; UPDATE item SET v = 'c'");
    run.finish().assert_success();
    assert!(snapshots() > 1);
    pipeline.sync();
}

/// With one worker and no time for a second chunk, each snapshot serves one table, from the largest down.
#[test]
fn a_long_load_releases_the_log_between_its_snapshots() {
    let tables = "CREATE TABLE large (id int PRIMARY KEY); CREATE TABLE medium (id int PRIMARY KEY);
                  CREATE TABLE small (id int PRIMARY KEY);";
    let rows =
        "INSERT INTO large VALUES (1), (2), (3); INSERT INTO medium VALUES (1), (2); INSERT INTO small VALUES (1)";
    let mut pipeline = Pipeline::new(&format!("{tables} {rows}; ANALYZE"));
    pipeline.variables.push(("SQLFLOW_LOAD_WORKERS", "1"));
    pipeline.target.sql(tables);
    let [mut first, mut last] = ["large", "small"].map(|table| Gate::on(&pipeline.target, table, "id = 1"));
    first.close();
    last.close();
    let mut run =
        pipeline.sqlflow_with_file(&["run", "--until", "loaded", "--snapshot-age", "1ms"], &pipeline.file.to_toml());

    run.wait_for("the first snapshot's table to be held", || first.waiting() == 1);
    let written = pipeline.source.sql("INSERT INTO large VALUES (4); SELECT pg_current_wal_lsn()");
    first.open();
    run.wait_for("the last snapshot's table to be held", || last.waiting() == 1);
    run.wait_for("the log to be released", || has_released(&pipeline.source, &written));
    assert_eq!(["large", "medium", "small"].map(|table| pipeline.target.count(table)), [4, 2, 0]);

    last.open();
    run.finish().assert_success();
    pipeline.sync();
}

#[test]
fn the_old_copy_stays_readable_and_the_rest_stream_during_a_reload() {
    let setup = format!("{ITEMS} {} CREATE TABLE pulse (id int PRIMARY KEY)", bulky_items(3, 4000));
    let pipeline = Pipeline::new(&setup);
    pipeline.sync();
    pipeline.target.sql("CREATE VIEW seen AS SELECT * FROM item; UPDATE item SET v = 'old'");
    // It lets readers in, and holds the replacement of the rows back.
    let mut blocker = pipeline.target.session();
    blocker.sql("BEGIN; SELECT FROM item WHERE id = 2 FOR UPDATE");
    let mut run = pipeline.start();
    pipeline.source.sql("INSERT INTO pulse VALUES (1)");
    run.wait_for("the stream", || pipeline.target.count("pulse") == 1);
    let reload = pipeline.sqlflow_with_file(&["reload", "--table", "item"], &pipeline.file.to_toml());
    run.wait_for("the staging table", || {
        pipeline.target.count("pg_tables WHERE tablename LIKE 'sqlflow_staged%'") == 1
    });
    pipeline.source.sql("INSERT INTO pulse VALUES (2); DELETE FROM item WHERE id = 1");
    run.wait_for("the other table's change", || pipeline.target.count("pulse") == 2);
    assert_eq!(pipeline.target.count("seen WHERE v = 'old'"), 4002);
    drop(blocker);
    reload.finish().assert_success();
    pipeline.assert_equal();
    assert_eq!(pipeline.target.count("seen"), 4001);
}
