//! Limits on memory, spools and workers.

use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use sqlflow_tests::Member::{Apply, Capture};
use sqlflow_tests::{Fleet, Pipeline, Process, ServerOptions, memory_bytes, sqlflow_binary};

use crate::gate::Gate;
use crate::{ITEMS, bulky_items, skipped, start_relayed, sync_relayed};

const LIMIT: [&str; 2] = ["--memory-limit", "512m"];
const LIMIT_BYTES: u64 = 512 << 20;

fn large_item(id: u32, mebibytes: u32) -> String {
    format!("INSERT INTO item VALUES ({id}, repeat(repeat(md5('{id}'), 32), {mebibytes} << 10));")
}

/// Several tests with large values at once starve each other, and each must decode the others' log.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn start_limited(pipeline: &Pipeline) -> Process {
    pipeline.sqlflow_with_file(&[&["run"], &LIMIT[..]].concat(), &pipeline.file.to_toml())
}

#[track_caller]
fn assert_stayed_under_the_limit(process: u32) {
    let peak_bytes = memory_bytes(&format!("/proc/{process}/status"), "VmHWM");
    assert!(peak_bytes < LIMIT_BYTES, "the peak was {} MiB", peak_bytes >> 20);
}

fn a_setting_is_refused(options: &[&str], workers: &str, words: &[&str]) {
    let state = tempfile::tempdir().unwrap();
    let mut agent = Command::new(sqlflow_binary());
    agent.args(["agent", "--control=https://127.0.0.1:1", "--name=a", "--state-dir"]).arg(state.path()).args(options);
    Process::spawn(agent.env("SQLFLOW_LOAD_WORKERS", workers)).finish().assert_error(words);
}

cases! { a_setting_is_refused;
    a_memory_limit_under_512_mib_is_refused: (&["--memory-limit=512MB"], "1", &["488.3 MiB", "512 MiB"]),
    a_memory_limit_that_is_no_size_is_refused: (&["--memory-limit=half"], "1", &["--memory-limit", "512MiB"]),
    a_tiny_spool_quota_is_refused: (&["--spool-quota=100"], "1", &["--spool-quota", "8 MiB"]),
    no_workers_are_refused: (&[], "0", &["SQLFLOW_LOAD_WORKERS", "\"0\"", "1 to 64", "default"]),
    too_many_workers_are_refused: (&[], "65", &["\"65\""]),
    half_a_worker_is_refused: (&[], "2.5", &["\"2.5\""]),
}

#[test]
fn values_of_40_mb_pass_under_the_smallest_limit() {
    let _turn = take_turn();
    // Letters of two bytes, some of which straddle the ends of buffers.
    let loaded = "INSERT INTO item VALUES (3, repeat('é', 20 << 20))";
    let pipeline = Pipeline::new(&format!("{ITEMS} CREATE TABLE blob (v bytea); {loaded}"));
    let mut run = start_limited(&pipeline);
    pipeline.wait_until_equal(&mut run);
    for change in [
        &format!("{} {} {}", large_item(4, 40), large_item(5, 40), large_item(6, 40)),
        "UPDATE item SET v = upper(v) WHERE id = 5",
        "INSERT INTO blob SELECT convert_to(v, 'UTF8') FROM item WHERE id = 4",
    ] {
        pipeline.source.sql(change);
        pipeline.wait_until_equal(&mut run);
    }
    assert_stayed_under_the_limit(run.id());
}

#[test]
fn a_load_of_large_values_falls_back_to_one_chunk_at_a_time() {
    let _turn = take_turn();
    let values: String = (3..6).map(|id| large_item(id, 40)).collect();
    let pipeline = Pipeline::new(&format!("{ITEMS} {values} CREATE TABLE twin AS TABLE item"));
    let mut run = start_limited(&pipeline);
    let log = run.log();
    run.wait_for("the load to end", || log().contains("streaming"));
    pipeline.assert_equal();
    assert_stayed_under_the_limit(run.id());
}

#[test]
fn many_tables_count_against_the_limit() {
    let _turn = take_turn();
    // Wide tables make a large catalog sooner than many do.
    let create = |numbers: std::ops::Range<u32>| {
        let columns = Vec::from_iter((0..1000).map(|place| format!("c{place} int"))).join(", ");
        String::from_iter(numbers.map(|number| format!("CREATE TABLE t{number} (id int PRIMARY KEY, {columns});")))
    };
    let pipeline = Pipeline::new(&format!("{ITEMS} {}", create(0..10)));
    let mut run = start_limited(&pipeline);
    let log = run.log();
    run.wait_for("the load to end", || log().contains("streaming"));
    assert_stayed_under_the_limit(run.id());

    let larger = Pipeline::new(&create(0..60));
    start_limited(&larger).finish().assert_fault("not-enough-memory", &["tables' definitions", "--memory-limit"]);
    assert_eq!(larger.source.slots(), [""; 0]);
}

#[test]
fn a_value_too_large_for_the_limit_stops_it_and_passes_with_a_larger_one() {
    let _turn = take_turn();
    let pipeline = Pipeline::new(ITEMS);
    pipeline.sync();
    pipeline.source.sql(&large_item(3, 200));
    start_limited(&pipeline).finish().assert_fault("plugin-memory", &["--memory-limit", "512 MiB"]);
    pipeline.sync();
}

#[test]
fn an_apply_agent_refuses_such_a_value_before_it_holds_it() {
    let _turn = take_turn();
    let (mut fleet, pipeline) = (Fleet::start(), Pipeline::new(ITEMS));
    fleet.restart_agent_with(Apply, &LIMIT);
    start_relayed(&fleet, &pipeline);
    pipeline.source.sql(&large_item(3, 200));
    fleet
        .wait_until(&pipeline.file.name, "caught-up")
        .assert_fault("not-enough-memory", &["200 MiB", "--memory-limit"]);
    assert_stayed_under_the_limit(fleet.process_id(Apply));
}

#[test]
fn a_pipeline_that_cannot_fit_is_refused_until_there_is_room() {
    let mut fleet = Fleet::start();
    fleet.restart_agent_with(Apply, &LIMIT);
    let mut running = Vec::new();
    let (refused, output) = loop {
        let mut pipeline = Pipeline::new(ITEMS);
        pipeline.file.name = format!("p{}", running.len());
        let output = fleet.apply(&pipeline.file);
        if !output.status.success() {
            break (pipeline, output);
        }
        sync_relayed(&fleet, &pipeline);
        running.push(pipeline);
        assert!(running.len() < 6);
    };
    output.assert_fault("not-enough-memory", &["apply side needs", "are free"]);
    assert_eq!(refused.source.slots(), [""; 0]);

    fleet.command(&["pipeline", "pause", &running[0].file.name]).assert_success();
    assert_eq!(fleet.status(&refused.file.name)["state"], "failed");
    fleet.command(&["pipeline", "start", &refused.file.name]).assert_success();
    sync_relayed(&fleet, &refused);
}

/// One transaction, larger than both spools can hold, meets a stalled target.
fn capture_waits_and_loses_nothing(fleet: &Fleet, reason: &str, max_spool_bytes: u64) {
    const STALL: Duration = Duration::from_secs(5);
    let options = ServerOptions { settings: vec!["wal_sender_timeout=2s"], ..Default::default() };
    let pipeline = Pipeline::with_own_source(options, ITEMS);
    let name = &pipeline.file.name;
    start_relayed(fleet, &pipeline);
    let mut gate = Gate::on(&pipeline.target, "item", "id = 3");
    gate.close();
    pipeline.source.sql("INSERT INTO item VALUES (3)");
    pipeline.source.sql(&bulky_items(4, 300_000));

    let mut waiting_since = None;
    fleet.wait_for(name, "capture to wait through several of the source's timeouts", |status| {
        for spool in ["capture_spool_bytes", "apply_spool_bytes"] {
            assert!(status["metrics"][spool].as_u64() < Some(max_spool_bytes), "{status:#}");
        }
        let says_so =
            status["waiting"].as_str().is_some_and(|why| why.contains("capture waits") && why.contains(reason));
        says_so && waiting_since.get_or_insert_with(Instant::now).elapsed() > STALL
    });
    assert_eq!(fleet.status(name)["metrics"]["bottleneck"], "target");
    gate.open();
    sync_relayed(fleet, &pipeline);
    assert!(!pipeline.source.server.log().contains("replication timeout"));
}

#[test]
fn at_the_spool_quota_capture_waits_and_loses_nothing() {
    let mut fleet = Fleet::start();
    for agent in [Capture, Apply] {
        fleet.restart_agent_with(agent, &["--spool-quota", "8MiB"]);
    }
    capture_waits_and_loses_nothing(&fleet, "quota", 11 << 20);
}

#[test]
fn on_a_full_disk_capture_waits_and_loses_nothing() {
    if !Command::new("unshare").args(["--map-root-user", "--mount", "true"]).status().is_ok_and(|it| it.success()) {
        return skipped("a small disk needs a mount namespace");
    }
    let mut fleet = Fleet::start();
    for agent in [Capture, Apply] {
        fleet.restart_agent_with_spools_on_a_disk_of(agent, 10 << 20);
    }
    capture_waits_and_loses_nothing(&fleet, "full disk", 11 << 20);
}
