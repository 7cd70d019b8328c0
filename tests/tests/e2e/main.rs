//! The real `sqlflow` binary against real database servers, with no superuser on either side.

/// Makes one test of each `name: (arguments)`, which calls `$check` with those arguments.
macro_rules! cases {
    ($check:ident; $($name:ident: $arguments:tt,)+) => {
        $(
            #[test]
            fn $name() {
                $check $arguments;
            }
        )+
    };
}

mod api;
mod bank;
mod browser;
mod gate;
mod webhook;

mod access;
mod admission;
mod agent_faults;
mod any;
mod backlog;
mod bad_input;
mod bench;
mod connections;
mod control_store;
mod demo;
mod doctor;
mod failover;
mod faults;
mod fleet;
mod folding;
mod harness;
mod install;
mod load;
mod manual;
mod monitoring;
mod mysql;
mod networks;
mod pacing;
mod pairing;
mod plugins;
mod prepare;
mod resources;
mod restarts;
mod samples;
mod schema_changes;
mod server_faults;
mod standby;
mod stream;
mod target_rules;
mod target_schema;
mod targets;
mod terminal;
mod tls;
mod ui;
mod upgrades;
mod values;

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use sqlflow_tests::compare::Comparable;
use sqlflow_tests::{Database, Fleet, Launch, Member, Pipeline, Proxy};

/// A small table for tests in which the data hardly matters.
const ITEMS: &str = "CREATE TABLE item (id int PRIMARY KEY, v text); INSERT INTO item VALUES (1, 'a'), (2, 'b');";

/// Says that a test did nothing. `eprintln!` would be swallowed, since the test passes.
fn skipped(reason: &str) {
    let line = format!("skipped {}: {reason}\n", std::thread::current().name().unwrap_or("a test"));
    io::stderr().write_all(line.as_bytes()).unwrap();
}

/// A file from `../shared`, beside the checkout.
fn read_shared(path: &str) -> Option<String> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared").join(path);
    if !path.exists() {
        skipped(&format!("{} is absent", path.display()));
        return None;
    }
    Some(fs::read_to_string(path).unwrap())
}

/// An XA transaction's name is the whole server's, which other tests share.
fn read_shared_changes(engine: &str) -> Option<String> {
    let own = format!("{:x}';", rand::random::<u64>());
    let rename = |line: &str| if line.starts_with("XA ") { line.replace("';", &own) } else { line.to_owned() };
    Some(read_shared(&format!("cases/{engine}-changes.sql"))?.split_inclusive('\n').map(rename).collect())
}

/// `Pipeline::sync` for a pipeline that a fleet runs.
#[track_caller]
fn sync_relayed(fleet: &Fleet, pipeline: &Pipeline<impl Comparable>) {
    fleet.wait_until(&pipeline.file.name, "caught-up").assert_success();
    pipeline.assert_equal();
}

/// Hands a pipeline to a fleet and waits until it streams.
#[track_caller]
fn start_relayed(fleet: &Fleet, pipeline: &Pipeline<impl Comparable>) {
    fleet.apply(&pipeline.file).assert_success();
    fleet.wait_for(&pipeline.file.name, "the load to end", |status| status["state"] == "streaming");
}

/// Restarts an agent so that it reaches the control plane through the proxy.
fn move_behind_proxy(fleet: &mut Fleet, agent: Member) -> Proxy {
    let proxy = Proxy::to(fleet.address(Member::Control).rsplit(':').next().unwrap().parse().unwrap());
    fleet.take(agent).terminate().assert_success();
    fleet.launch(
        agent,
        Launch { control_address: Some(format!("https://127.0.0.1:{}", proxy.port())), ..Launch::default() },
    );
    let log = fleet.process(agent).log();
    sqlflow_tests::eventually("the agent to be back", || log().contains("connected to the control plane"));
    proxy
}

/// A pipeline's events, each as its kind and its target.
fn events(fleet: &Fleet, pipeline: &str) -> Vec<String> {
    let events = fleet.json(&["pipeline", "events", pipeline, "--json"]);
    let describe = |event: &serde_json::Value| {
        format!("{} {}", event["kind"].as_str().unwrap(), event["target"].as_str().unwrap_or_default())
            .trim()
            .to_owned()
    };
    events.as_array().unwrap().iter().map(describe).collect()
}

/// SQL that adds `count` rows to `item`, each with 256 characters that hardly compress.
fn bulky_items(first_id: u32, count: u32) -> String {
    format!(
        "INSERT INTO item SELECT id, (SELECT string_agg(md5(id || '.' || n), '') FROM generate_series(1, 8) n)
         FROM generate_series({first_id}, {first_id} + {count} - 1) id;"
    )
}

fn has_released(source: &Database, position: &str) -> bool {
    let slots = "pg_replication_slots WHERE database = current_database() AND NOT temporary";
    source.count(&format!("{slots} AND confirmed_flush_lsn >= '{position}'")) == 1
}
