//! Servers that crash or are not what they were, and pipelines that run twice.

use std::fs;

use sqlflow_tests::{Database, Fleet, Member, Pipeline, Process, Server, ServerOptions, eventually};

use crate::bank::Bank;
use crate::{ITEMS, bulky_items, start_relayed};

fn start_streaming(pipeline: &Pipeline, bank: &Bank) -> Process {
    pipeline.try_catch_up().assert_success();
    let run = pipeline.start();
    bank.audit_until_new_transfers_arrive();
    run
}

#[test]
fn a_crashed_target_loses_nothing() {
    // With these, the crash takes back any commit that the pipeline did not have flushed.
    let settings = vec!["synchronous_commit=off", "wal_writer_delay=10s"];
    let target = Database::target(&Server::start(ServerOptions { settings, ..Default::default() }));
    let pipeline = Pipeline::between(&Database::source(&Server::shared_source(Default::default())), &target);
    let bank = Bank::open(&pipeline);
    let mut run = start_streaming(&pipeline, &bank);
    target.admin().sql("CHECKPOINT");
    bank.audit_until_new_transfers_arrive();
    for _ in 0..2 {
        target.server.crash();
        target.server.boot();
        bank.audit_until_new_transfers_arrive();
    }
    bank.close();
    pipeline.wait_until_equal(&mut run);
}

fn a_gap_stops_it_until_it_is_reset(recreate_slot: bool, code: &str) {
    let mut pipeline = Pipeline::new(ITEMS);
    pipeline.sync();
    let (source, slot) = (&pipeline.source, pipeline.source.slots().remove(0));
    eventually("the slot to be let go", || source.connections("backend_type = 'walsender'") == 0);
    source.sql(&format!("INSERT INTO item VALUES (3, 'in the gap'); SELECT pg_drop_replication_slot('{slot}')"));
    if recreate_slot {
        source.sql(&format!("SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"));
    }
    source.sql("INSERT INTO item VALUES (4, 'after the gap')");

    for _ in 0..2 {
        pipeline.try_catch_up().assert_fault(code, &["reset"]);
    }
    assert_eq!(pipeline.target.count("item"), 2);

    pipeline.command("reset").assert_success();
    pipeline.file.replace_existing_rows = true;
    pipeline.sync();
}

cases! { a_gap_stops_it_until_it_is_reset;
    a_dropped_slot_stops_it_until_it_is_reset: (false, "slot-missing"),
    a_recreated_slot_stops_it_until_it_is_reset: (true, "slot-ahead"),
}

#[test]
fn another_server_at_the_sources_address_stops_it() {
    let pipeline = Pipeline::with_own_source(ServerOptions::default(), ITEMS);
    pipeline.sync();
    let (source, slot) = (&pipeline.source, pipeline.source.slots().remove(0));
    source.server.replace();
    source.create();
    source.admin().sql(&format!("ALTER ROLE {} REPLICATION", source.role));
    source.sql(&format!(
        "{ITEMS} CREATE PUBLICATION {slot} FOR TABLE item;
         SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput'); INSERT INTO item VALUES (3)"
    ));
    pipeline.try_catch_up().assert_fault("different-server", &[]);
    assert_eq!(pipeline.target.count("item"), 2);
}

#[test]
fn a_newer_copy_of_the_pipeline_fences_the_older_one_out() {
    let pipeline = Pipeline::new("");
    let bank = Bank::open(&pipeline);
    let older = start_streaming(&pipeline, &bank);
    let copy = Pipeline::between(&pipeline.source, &pipeline.target);
    let mut newer = copy.start();
    older.finish().assert_fault("fenced", &[]);
    bank.audit_until_new_transfers_arrive();
    bank.close();
    copy.wait_until_equal(&mut newer);
}

#[test]
fn a_second_run_on_the_same_state_folder_is_refused() {
    let pipeline = Pipeline::new(ITEMS);
    let mut run = pipeline.start();
    pipeline.wait_until_equal(&mut run);
    pipeline.try_catch_up().assert_fault("already-running", &[]);
    pipeline.source.sql("INSERT INTO item VALUES (3)");
    pipeline.wait_until_equal(&mut run);
}

#[test]
fn the_same_name_for_another_target_does_not_take_the_slot() {
    let pipeline = Pipeline::new(ITEMS);
    pipeline.sync();
    pipeline.source.sql("INSERT INTO item VALUES (3)");
    let namesake = Pipeline::between(&pipeline.source, &Database::target(&pipeline.target.server));
    namesake.try_catch_up().assert_fault("name-in-use", &[&pipeline.file.name]);
    pipeline.sync();
}

#[test]
fn what_was_read_from_a_lost_source_still_reaches_the_target() {
    let pipeline = Pipeline::with_own_source(ServerOptions::default(), ITEMS);
    let (fleet, link) = Fleet::behind_proxy();
    start_relayed(&fleet, &pipeline);
    link.cut();
    pipeline.source.sql(&format!("{} INSERT INTO item VALUES (0, 'last words')", bulky_items(3, 20_000)));
    let spool = fleet.spool_dir(Member::Capture, &pipeline.file.name);
    eventually("the last change to be spooled", || {
        let mut segments = fs::read_dir(&spool).unwrap().flatten().flat_map(|entry| fs::read(entry.path()));
        segments.any(|bytes| bytes.windows(10).any(|window| window == b"last words"))
    });
    pipeline.source.server.crash();
    link.restore();
    eventually("the spool to be applied", || pipeline.target.count("item") == 20_003);
}

#[test]
fn reset_cleans_the_source_of_a_lost_target() {
    let target = Database::target(&Server::start(ServerOptions::default()));
    let pipeline = Pipeline::between(&Database::source(&Server::shared_source(Default::default())), &target);
    pipeline.source.sql(ITEMS);
    pipeline.sync();
    target.server.crash();
    pipeline.command("reset").assert_fault("connect-failed", &["the source is clean"]);
    assert_eq!(pipeline.source.slots(), [""; 0]);
    target.server.boot();
    pipeline.command("reset").assert_success();
}
