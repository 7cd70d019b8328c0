//! Between engines, and what every engine has in common: rules for columns, and copies with no stream.

/// Makes each function of an engine into a test for each of these.
macro_rules! for_each {
    ($engines:tt: $($check:ident),+ $(,)?) => {$(
        mod $check {
            use super::$check as check;
            for_each!(@tests $engines);
        }
    )+};
    (@tests [$($engine:ident),+]) => {$(for_each!(@test $engine);)+};
    (@test postgres) => { cases! { check; postgres: (super::Engine::Postgres), } };
    (@test mariadb) => { cases! { check; mariadb: (super::Engine::Mariadb), } };
    (@test mysql) => { cases! { check; mysql: (super::Engine::Mysql), } };
    (@test sqlite) => { cases! { check; sqlite: (super::Engine::Sqlite), } };
    (@test parquet) => { cases! { check; parquet: (super::Engine::Parquet), } };
}

mod files;
mod jsonl;
mod masks;
mod matrix;
mod misfits;
mod once;
mod parquet;
mod reloads;
mod revisions;
mod schemas;
mod sqlite;
mod verify;

use sqlflow_tests::any::{Engine, Pipeline, SqliteFile, Store};
use sqlflow_tests::{Fleet, Launch};

/// Every engine takes it.
const ITEMS: &str =
    "CREATE TABLE item (id integer PRIMARY KEY, v varchar(20)); INSERT INTO item VALUES (1, 'a'), (2, 'b');";

#[track_caller]
fn pipeline(source: Engine, target: Engine, setup: &str) -> Pipeline {
    Pipeline::from_engine_to(source, target, setup)
}

#[track_caller]
fn sync_after(pipeline: &Pipeline, changes: &str) {
    pipeline.source.sql(changes);
    pipeline.sync();
}

fn file(store: &Store) -> &SqliteFile {
    let Store::Sqlite(file) = store else { panic!("it is no SQLite file") };
    file
}

/// Whose agents may use the files of these.
fn fleet_for(stores: &[&Store]) -> Fleet {
    Fleet::of_control(Launch::default()).with_agents(Launch::allowing(stores.iter().filter_map(|store| store.folder())))
}

/// The first line of a message that sets `key`.
#[track_caller]
fn advised(message: &str, key: &str) -> String {
    let line = message.lines().map(str::trim).find(|line| line.starts_with(&format!("{key} = ")));
    format!("{}\n", line.unwrap_or_else(|| panic!("no `{key}` in: {message}")))
}
