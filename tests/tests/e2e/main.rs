//! The real `sqlflow` binary against real PostgreSQL servers, with no superuser on either side.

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

mod bank;
mod gate;

mod admission;
mod agent_faults;
mod backlog;
mod bad_input;
mod demo;
mod fleet;
mod folding;
mod harness;
mod load;
mod pacing;
mod prepare;
mod resources;
mod samples;
mod sandbox;
mod schema_changes;
mod server_faults;
mod stream;
mod target_rules;
mod target_schema;
mod tls;
mod values;

use std::io::{self, Write};

use sqlflow_tests::{Database, Fleet, Pipeline};

/// A small table for tests in which the data hardly matters.
const ITEMS: &str = "CREATE TABLE item (id int PRIMARY KEY, v text); INSERT INTO item VALUES (1, 'a'), (2, 'b');";

/// Says that a test did nothing. `eprintln!` would be swallowed, since the test passes.
fn skipped(reason: &str) {
    let line = format!("skipped {}: {reason}\n", std::thread::current().name().unwrap_or("a test"));
    io::stderr().write_all(line.as_bytes()).unwrap();
}

/// `Pipeline::sync` for a pipeline that a fleet runs.
#[track_caller]
fn sync_relayed(fleet: &Fleet, pipeline: &Pipeline) {
    fleet.wait_until(&pipeline.file.name, "caught-up").assert_success();
    pipeline.assert_equal();
}

/// Hands a pipeline to a fleet and waits until it streams.
#[track_caller]
fn start_relayed(fleet: &Fleet, pipeline: &Pipeline) {
    fleet.apply(&pipeline.file).assert_success();
    fleet.wait_for(&pipeline.file.name, "the load to end", |status| status["state"] == "streaming");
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
