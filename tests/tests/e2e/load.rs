//! The load: one snapshot, in parallel, and safe to interrupt.

use sqlflow_tests::Pipeline;

use crate::ITEMS;
use crate::bank::Bank;
use crate::gate::Gate;

/// About 45 MB of heap, which is two chunks, each far more than a held worker can send ahead. It has no key that
/// would expose a row copied twice.
const WIDE: &str = "CREATE TABLE wide (id int, filler text);";
const WIDE_ROWS: &str = "INSERT INTO wide SELECT generate_series(1, 45000), repeat('x', 950)";

fn wide_table_with_closed_gate(condition: &str) -> (Pipeline, Gate) {
    let pipeline = Pipeline::new(&format!("{WIDE} {WIDE_ROWS}"));
    pipeline.target.sql(WIDE);
    let mut gate = Gate::on(&pipeline.target, "wide", condition);
    gate.close();
    (pipeline, gate)
}

#[test]
fn rows_written_from_before_prepare_until_after_the_load_arrive_once() {
    let pipeline = Pipeline::new("");
    let bank = Bank::open(&pipeline);
    pipeline.sqlflow_with_file(&["run", "--until", "loaded"], &pipeline.file.to_toml()).finish().assert_success();
    let run = pipeline.start();
    bank.audit_until_new_transfers_arrive();
    bank.close();
    run.terminate().assert_success();
    pipeline.sync();
}

#[test]
fn workers_share_the_chunks_of_one_table() {
    let (pipeline, mut gate) = wide_table_with_closed_gate("id % 1000 = 0");
    let mut run = pipeline.start_catching_up();
    run.wait_for("both workers to write at once", || gate.waiting() == 2);
    gate.open();
    run.finish().assert_success();
    pipeline.assert_equal();
}

#[test]
fn a_half_loaded_keyless_table_ends_with_each_row_once() {
    let (pipeline, mut gate) = wide_table_with_closed_gate("id = 44999");
    let mut run = pipeline.start();
    run.wait_for("some chunks but not the last", || gate.waiting() == 1 && pipeline.target.count("wide") > 0);
    run.kill_9();
    gate.open();
    pipeline.source.sql("UPDATE wide SET filler = 'moved' WHERE id % 100 = 1; DELETE FROM wide WHERE id = 2");
    pipeline.sync();
}

#[test]
fn a_row_that_the_target_rejects_fails_the_load() {
    let pipeline = Pipeline::new(ITEMS);
    pipeline.target.sql("CREATE TABLE item (id int PRIMARY KEY, v text CONSTRAINT no_b CHECK (v <> 'b'))");
    pipeline.try_catch_up().assert_error(&["item", "no_b"]);
    pipeline.target.sql("ALTER TABLE item DROP CONSTRAINT no_b");
    pipeline.sync();
}

#[test]
fn a_table_rewritten_after_the_snapshot_is_never_taken_for_empty() {
    // Each worker is held in a wide table, so the small one is not yet read.
    let (pipeline, mut gate) = wide_table_with_closed_gate("id % 1000 = 0");
    pipeline.source.sql("CREATE TABLE twin AS TABLE wide");
    pipeline.target.sql("CREATE TABLE twin (LIKE wide INCLUDING CONSTRAINTS)");
    pipeline.source.sql("CREATE TABLE zone (id int PRIMARY KEY, n int); INSERT INTO zone VALUES (1, 1), (2, 2)");
    let mut run = pipeline.start_catching_up();
    run.wait_for("both workers to be held", || gate.waiting() == 2);
    pipeline.source.sql("SET lock_timeout = '30s'; ALTER TABLE zone ALTER n TYPE int USING n + 1");
    gate.open();

    run.finish().assert_success();
    pipeline.assert_equal();
}

#[test]
fn two_urls_are_enough_to_replicate_and_to_reset() {
    let pipeline = Pipeline::new(ITEMS);
    let (from, to) = (pipeline.source.url(), pipeline.target.url().replace("postgres://", "postgresql://"));
    let sqlflow = |args: &[&str]| {
        pipeline.sqlflow(&[args, &["--from", &from, "--to", &to]].concat()).finish().assert_success();
    };
    sqlflow(&["run", "--until", "loaded"]);
    pipeline.source.sql("INSERT INTO item VALUES (3)");
    sqlflow(&["run", "--until", "caught-up"]);
    pipeline.assert_equal();
    sqlflow(&["reset"]);
    assert_eq!(pipeline.source.slots(), [""; 0]);
}
