//! Positions, transactions and the source's log.

use std::time::{Duration, Instant};

use sqlflow_tests::{Database, Pipeline, Process, ServerOptions, eventually, memory_bytes};

use crate::gate::Gate;
use crate::{ITEMS, bulky_items, has_released};

/// Leaves out mapped files, whose pages the kernel may drop at any time.
fn heap_bytes(process: &Process) -> u64 {
    memory_bytes(&format!("/proc/{}/status", process.id()), "RssAnon")
}

#[test]
fn a_transaction_that_began_before_the_checkpoint_still_arrives() {
    let pipeline = Pipeline::with_own_source(ServerOptions::default(), ITEMS);
    pipeline.sync();
    let mut slow = pipeline.source.session();
    slow.sql("BEGIN; INSERT INTO item VALUES (3, 'written first')");
    pipeline.source.sql("INSERT INTO item VALUES (4, 'committed first')");
    pipeline.sync();
    slow.sql("COMMIT");
    pipeline.sync();
    assert_eq!(pipeline.target.count("item"), 4);
}

#[test]
fn a_copy_interrupted_part_way_arrives_whole() {
    let pipeline = Pipeline::new(ITEMS);
    pipeline.sync();
    let mut gate = Gate::on(&pipeline.target, "item", "id = 900");
    gate.close();
    let rows: String = (3..1003).map(|id| format!("{id}\n")).collect();
    pipeline.source.sql(&format!("COPY item (id) FROM STDIN;\n{rows}\\.\n"));

    let mut run = pipeline.start();
    run.wait_for("the target to be part way", || gate.waiting() == 1);
    run.kill_9();
    assert_eq!(pipeline.target.count("item"), 2);
    gate.open();
    pipeline.sync();
}

#[test]
fn the_log_is_released_while_only_other_databases_are_written() {
    let pipeline = Pipeline::new(ITEMS);
    let mut run = pipeline.start();
    pipeline.wait_until_equal(&mut run);
    let neighbour = Database::target(&pipeline.source.server);
    let position =
        neighbour.sql("CREATE TABLE noise AS SELECT generate_series(1, 200000); SELECT pg_current_wal_lsn()");
    run.wait_for("the slot to pass the noise", || has_released(&pipeline.source, &position));
}

#[test]
fn a_stalled_target_keeps_the_source_connection_alive_and_its_log_unreleased() {
    const STALL: Duration = Duration::from_secs(7);
    let options = ServerOptions { settings: vec!["wal_sender_timeout=2s"], ..Default::default() };
    let pipeline = Pipeline::with_own_source(options, ITEMS);
    pipeline.sync();
    let mut gate = Gate::on(&pipeline.target, "item", "id = 3");
    gate.close();
    let mut run = pipeline.start();
    let position = pipeline.source.sql(&format!("{} SELECT pg_current_wal_lsn()", bulky_items(3, 100_000)));
    run.wait_for("the target to stall", || gate.waiting() == 1);

    let stalled = Instant::now();
    run.wait_for("several of the source's timeouts to pass", || {
        assert!(!has_released(&pipeline.source, &position));
        stalled.elapsed() > STALL
    });
    gate.open();
    run.wait_for("the log to be released", || has_released(&pipeline.source, &position));
    pipeline.assert_equal();
    assert!(!pipeline.source.server.log().contains("replication timeout"));
}

#[test]
fn a_huge_transaction_arrives_at_once_in_bounded_memory() {
    const ROWS: u64 = 600_000;
    const ROW_BYTES: u64 = 1000;
    let pipeline = Pipeline::with_own_source(ServerOptions::default(), ITEMS);
    let mut run = pipeline.start();
    pipeline.wait_until_equal(&mut run);
    let idle_bytes = heap_bytes(&run);
    let last_id = ROWS + 2;
    pipeline.source.sql(&format!("INSERT INTO item SELECT generate_series(3, {last_id}), repeat('x', {ROW_BYTES})"));

    eventually("the transaction to arrive", || {
        run.assert_running();
        let growth_bytes = heap_bytes(&run).saturating_sub(idle_bytes);
        assert!(growth_bytes < ROWS * ROW_BYTES / 2, "memory grew by {growth_bytes} bytes");
        let ends_visible = pipeline.target.count(&format!("item WHERE id IN (3, {last_id})"));
        assert_ne!(ends_visible, 1, "the transaction is partly visible");
        ends_visible == 2
    });
    // As exact as a comparison, since the ids are unique, and without hashing all of it twice.
    let exact = format!("id BETWEEN 3 AND {last_id} AND v = repeat('x', {ROW_BYTES})");
    let counts = pipeline.target.sql(&format!("SELECT count(*), count(*) FILTER (WHERE {exact}) FROM item"));
    assert_eq!(counts, format!("{last_id}|{ROWS}"));
}

fn a_missing_row_stops_it(change: &str) {
    let pipeline = Pipeline::new(ITEMS);
    pipeline.sync();
    pipeline.target.sql("DELETE FROM item WHERE id = 2");
    pipeline.source.sql(change);
    pipeline.try_catch_up().assert_fault("target-diverged", &["item"]);
    assert_eq!(pipeline.target.sql("TABLE item"), "1|a");
}

cases! { a_missing_row_stops_it;
    an_update_of_a_row_that_the_target_lost_stops_it: ("UPDATE item SET v = 'c'"),
    a_delete_of_a_row_that_the_target_lost_stops_it: ("DELETE FROM item"),
}
