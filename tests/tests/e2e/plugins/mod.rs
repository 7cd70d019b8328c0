//! Writing, testing, handing out and containing connectors that are not built in.

pub mod authoring;
mod conformance;
mod containment;
pub mod store;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use sqlflow_tests::any::{Engine, Store};
use sqlflow_tests::compare::Comparable;
use sqlflow_tests::{Output, Pipeline, Process, sqlflow_binary};
use tempfile::TempDir;

/// Built where the first-party connectors are, to share their dependencies.
static MISBEHAVING: LazyLock<String> = LazyLock::new(|| {
    let guests = build_cache().join("guests");
    let build = ["build", "--quiet", "--package=sqlflow-misbehaving", "--profile=guest", "--target=wasm32-wasip2"];
    assert!(Command::new(env!("CARGO")).args(build).arg("--target-dir").arg(&guests).status().unwrap().success());
    let file = guests.join("wasm32-wasip2/guest/sqlflow_misbehaving.wasm").to_str().unwrap().to_owned();
    // Or each test would compile it at the same time.
    plugin(&guests, &["inspect", &file]).assert_success();
    file
});

fn build_cache() -> PathBuf {
    sqlflow_binary().ancestors().nth(2).unwrap().to_owned()
}

/// Runs `sqlflow plugin ARGUMENTS` in the folder.
#[track_caller]
fn plugin(folder: &Path, arguments: &[&str]) -> Output {
    Process::spawn(Command::new(sqlflow_binary()).current_dir(folder).arg("plugin").args(arguments)).finish_slowly()
}

/// The misbehaving component, with each `from` overwritten by as many other bytes.
fn patched(from: &str, to: &str) -> Vec<u8> {
    let (mut bytes, mut count) = (fs::read(&*MISBEHAVING).unwrap(), 0);
    for place in 0..bytes.len() {
        if bytes[place..].starts_with(from.as_bytes()) {
            bytes[place..][..from.len()].copy_from_slice(to.as_bytes());
            count += 1;
        }
    }
    assert!(count > 0, "the component lacks {from}");
    bytes
}

/// A SQLite file, and the folder that it is copied to by a plugin. `back` copies that on, to see what it holds.
struct Detour {
    there: Pipeline<Store>,
    back: Pipeline<Store>,
    plugin: String,
    folder: TempDir,
}

impl Detour {
    fn new(scheme: &str, plugin: &str) -> Detour {
        let setup = "CREATE TABLE item (id integer PRIMARY KEY, v text); INSERT INTO item VALUES (1, 'a'), (2, 'b');";
        let mut there = Pipeline::from_engine_to(Engine::Sqlite, Engine::Sqlite, setup);
        let (mut back, folder) = (Pipeline::between(&there.source, &there.target), TempDir::new().unwrap());
        there.file.target_url = format!("{scheme}:{}", folder.path().join("copy").display());
        (back.file.source_url, back.file.target_url) = (there.file.target_url.clone(), there.target.url());
        Detour { there, back, plugin: plugin.to_owned(), folder }
    }

    #[track_caller]
    fn catch_up(&self, pipeline: &Pipeline<Store>) -> Output {
        let run = ["run", "--until", "caught-up", "--plugin", &self.plugin];
        pipeline.sqlflow_with_file(&run, &pipeline.file.to_toml()).finish()
    }

    /// Asserts that the folder holds what the source does.
    #[track_caller]
    fn assert_whole(&self) {
        self.catch_up(&self.back).assert_success();
        self.back.assert_equal();
    }

    #[track_caller]
    fn sync(&self) {
        self.catch_up(&self.there).assert_success();
        self.assert_whole();
    }
}
