//! A backlog is read in bulk from a copy of the slot, with the same guarantees as the stream.

use sqlflow_tests::Version::{self, Pg15, Pg18};
use sqlflow_tests::{Pipeline, ServerOptions, eventually};

use crate::bank::Bank;
use crate::gate::Gate;
use crate::{ITEMS, bulky_items, has_released};

const WINDOW: &str = "statement: COPY (SELECT data FROM pg_logical_slot_get_binary_changes";

/// Several windows' worth of transactions, in which every row depends on those before.
const CHAIN: &str = "
    DO $$ BEGIN FOR n IN 1..300 LOOP
        INSERT INTO item SELECT generate_series(n * 1000, n * 1000 + 499), 'new';
        UPDATE item SET v = v || n WHERE id BETWEEN n * 1000 - 1000 AND n * 1000;
        DELETE FROM item WHERE id BETWEEN n * 1000 + 200 AND n * 1000 + 249;
        COMMIT;
    END LOOP; END $$;";

fn loaded(version: Version, settings: &[&'static str]) -> Pipeline {
    let settings = [&["log_statement=all"], settings].concat();
    let pipeline = Pipeline::with_own_source(ServerOptions { version, settings, ..Default::default() }, ITEMS);
    pipeline.sync();
    pipeline
}

fn windows(pipeline: &Pipeline) -> usize {
    pipeline.source.server.log().matches(WINDOW).count()
}

fn a_backlog_arrives_and_is_released(version: Version) {
    let pipeline = loaded(version, &[]);
    let mut straddler = pipeline.source.session();
    straddler.sql("BEGIN; INSERT INTO item VALUES (3, 'begun before the backlog')");
    let end = pipeline.source.sql(&format!("{CHAIN} SELECT pg_current_wal_lsn()"));
    pipeline.sync();
    assert!(windows(&pipeline) > 1);
    eventually("the log to be released", || has_released(&pipeline.source, &end));
    eventually("the copy of the slot to go", || pipeline.source.slots().len() == 1);
    straddler.sql("COMMIT");
    pipeline.sync();
}

cases! { a_backlog_arrives_and_is_released;
    a_backlog_arrives_and_is_released_on_15: (Pg15),
    a_backlog_arrives_and_is_released_on_18: (Pg18),
}

#[test]
fn nothing_is_lost_or_repeated_between_the_backlog_and_the_live_stream() {
    let pipeline =
        Pipeline::with_own_source(ServerOptions { settings: vec!["log_statement=all"], ..Default::default() }, ITEMS);
    let bank = Bank::open(&pipeline);
    pipeline.try_catch_up().assert_success();
    pipeline.source.sql(CHAIN);
    let mut run = pipeline.start();
    run.wait_for("the walsender to take over", || {
        bank.audit();
        windows(&pipeline) > 0 && pipeline.source.count("pg_replication_slots WHERE active AND NOT temporary") == 1
    });
    bank.audit_until_new_transfers_arrive();
    bank.close();
    pipeline.wait_until_equal(&mut run);
}

#[test]
fn reading_in_bulk_releases_nothing_that_the_target_lacks() {
    let pipeline = loaded(Pg15, &[]);
    let mut gate = Gate::on(&pipeline.target, "item", "id = 3");
    gate.close();
    let first = pipeline.source.sql("INSERT INTO item VALUES (3); SELECT pg_current_wal_lsn()");
    pipeline.source.sql(CHAIN);
    let mut run = pipeline.start();
    run.wait_for("more windows behind a stalled target", || gate.waiting() == 1 && windows(&pipeline) > 1);
    run.kill_9();
    eventually("the copy of the slot to go", || pipeline.source.slots().len() == 1);
    assert!(!has_released(&pipeline.source, &first));
    gate.open();
    pipeline.sync();
}

#[test]
fn a_stream_that_falls_behind_changes_to_bulk() {
    let pipeline = loaded(Pg15, &[]);
    let mut run = pipeline.start();
    pipeline.source.sql("INSERT INTO item VALUES (3)");
    pipeline.wait_until_equal(&mut run);
    run.while_suspended(|| drop(pipeline.source.sql(&format!("{CHAIN} SELECT pg_sleep(2)"))));
    pipeline.wait_until_equal(&mut run);
    assert!(windows(&pipeline) > 0);
}

fn the_walsender_serves(setting: &'static str) {
    let pipeline = loaded(Pg15, &[setting]);
    pipeline.source.sql(&bulky_items(3, 40_000));
    pipeline.sync().assert_mentions(&["cannot be read in bulk"]);
}

cases! { the_walsender_serves;
    with_no_free_slot_the_walsender_reads_the_backlog: ("max_replication_slots=1"),
    with_no_room_for_a_window_the_walsender_reads_the_backlog: ("temp_file_limit=1MB"),
}
