//! Every built-in connector passes the suite, and each flaw fails the check that is there for it.

use std::fs;

use serde_json::Value;
use sqlflow_tests::mysql::{self, Flavor};
use sqlflow_tests::{Database, Server, ServerOptions};
use tempfile::TempDir;

use super::{MISBEHAVING, plugin};

fn passes(connector: &str, url: Option<String>, skipped: &[&str]) {
    let url = url.map(|url| format!("--url={url}"));
    let arguments = [&["test", connector, "--json"], url.as_deref().as_slice()].concat();
    let report: Value = serde_json::from_str(&plugin("/".as_ref(), &arguments).assert_success().stdout).unwrap();
    let checks = report["checks"].as_array().unwrap();
    let not_passed: Vec<_> = checks.iter().filter(|it| it["verdict"] != "passed").map(|it| &it["check"]).collect();
    assert!(checks.len() == 7 && not_passed == skipped, "{report:#}");
    assert!(report["throughput"][0]["rows_per_second"].as_u64() > Some(0), "{report:#}");
}

cases! { passes;
    sqlite: ("sqlite", None, &[]),
    parquet: ("parquet", None, &["resume"]),
    jsonl: ("jsonl", None, &[]),
}

/// On a server of its own, since every stream on a shared one would have to read past its large transactions.
#[test]
fn postgres() {
    let database = Database::source(&Server::start(ServerOptions::default()));
    passes("postgres", Some(database.url()), &[]);
    assert!(database.slots().is_empty());
}

fn passes_on(flavor: Flavor) {
    let database = mysql::Database::target(&mysql::Server::start(flavor, &[])).readable();
    passes("mysql", Some(database.url()), &[]);
}

cases! { passes_on;
    mariadb: (Flavor::Mariadb),
    mysql: (Flavor::Mysql),
}

fn fails(flaw: &str, check: &str, words: &[&str]) {
    let folder = TempDir::new().unwrap();
    let url = format!("flawed:{}?flaw={flaw}", folder.path().display());
    let output = plugin(folder.path(), &["test", &MISBEHAVING, "--url", &url]);
    output.assert_fault("not-conformant", &[&[check], words].concat());
    assert!(fs::read_dir(&folder).unwrap().count() > 0 && output.stdout.contains(&format!("FAILED   {check}")));
}

cases! { fails;
    rounding: ("rounds", "values round-trip", &["of_float32", "came back as", "say so in `adopt`"]),
    a_repeated_chunk: ("repeats-a-chunk", "chunks cover a table once", &["comes twice", "each range"]),
    a_dropped_chunk: ("drops-a-chunk", "chunks cover a table once", &["is missing", "exactly once"]),
    a_late_resumption: ("resumes-late", "a stream resumes", &["resumed from position 0", "`open_stream` must"]),
    a_clipped_checkpoint: ("clips-the-checkpoint", "a replay is skipped", &["`catalog`", "Store every edit"]),
    no_rollback: ("never-rolls-back", "a replay is skipped", &["should not be", "`rollback`"]),
    the_checkpoint_before_the_rows: ("checkpoint-first", "a kill at each", &["has the commit", "is missing", "one step"]),
    the_rows_before_the_checkpoint: ("rows-first", "a kill at each", &["lacks the commit", "applied twice"]),
    hoarding: ("hoards", "memory stays bounded", &["applying a large transaction", "Keep no rows"]),
    no_fence: ("unfenced", "a stale writer is fenced", &["older epoch succeeded", "`fenced`"]),
}
