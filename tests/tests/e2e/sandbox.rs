//! A connector that breaks the sandbox's rules ends its own pipeline, and nothing else.

use std::fs;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;
use std::sync::LazyLock;

use sqlflow_tests::{Fleet, Member, Output, Pipeline, PipelineFile, sqlflow_binary};
use tempfile::NamedTempFile;

use crate::{ITEMS, start_relayed, sync_relayed};

/// Built where the first-party connectors are, to share their dependencies.
static PLUGIN: LazyLock<String> = LazyLock::new(|| {
    let guests = sqlflow_binary().ancestors().nth(2).unwrap().join("guests");
    let build = ["build", "--quiet", "--package=sqlflow-misbehaving", "--profile=guest", "--target=wasm32-wasip2"];
    assert!(Command::new(env!("CARGO")).args(build).arg("--target-dir").arg(&guests).status().unwrap().success());
    guests.join("wasm32-wasip2/guest/sqlflow_misbehaving.wasm").to_str().unwrap().to_owned()
});

fn url(misdeed: &str) -> String {
    format!("misbehaving://127.0.0.1:1/{misdeed}")
}

fn check(misdeed: &str, plugin: &str) -> Output {
    let mut pipeline = Pipeline::new("");
    pipeline.file.source_url = url(misdeed);
    pipeline.sqlflow_with_file(&["check", "--plugin", plugin], &pipeline.file.to_toml()).finish()
}

#[test]
fn each_misdeed_fails_its_own_pipeline_with_a_message_that_names_it() {
    let healthy = Pipeline::new(ITEMS);
    let mut fleet = Fleet::start();
    fleet.restart_agent_with(Member::Capture, &["--plugin", &PLUGIN]);
    start_relayed(&fleet, &healthy);

    let bystander = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    bystander.set_nonblocking(true).unwrap();
    let port = bystander.local_addr().unwrap().port();
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, "private").unwrap();
    let path = file.path().to_str().unwrap();

    let misdeeds = [
        ("loop".to_owned(), "plugin-timeout", "endless loop"),
        ("panic".to_owned(), "plugin-panicked", "as requested"),
        ("hoard".to_owned(), "plugin-memory", "memory"),
        (format!("dial?port={port}"), "plugin-denied", &format!("127.0.0.1:{port}")),
        (format!("read?path={path}"), "plugin-denied", path),
        (format!("write?path={path}"), "plugin-denied", path),
    ];
    for (number, (misdeed, code, words)) in misdeeds.into_iter().enumerate() {
        let file = PipelineFile { name: format!("bad-{number}"), source_url: url(&misdeed), ..healthy.file.clone() };
        fleet.apply(&file).assert_fault(code, &["misbehaving", words]);
        fleet.wait_for(&file.name, "the failure to show", |status| status["state"] == "failed");
        healthy.source.sql(&format!("INSERT INTO item VALUES ({number} + 10)"));
        sync_relayed(&fleet, &healthy);
    }
    assert_eq!(bystander.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(fs::read_to_string(path).unwrap(), "private");
}

#[test]
fn a_connector_sees_no_environment() {
    check("environment", &PLUGIN).assert_fault("survived", &["it got 0 variables"]);
}

#[test]
fn a_file_that_is_no_connector_is_named() {
    let file = NamedTempFile::with_suffix(".wasm").unwrap();
    let whole = fs::read(&*PLUGIN).unwrap();
    for bytes in [&b"text"[..], &whole[..whole.len() / 2], b"\0asm\x01\0\0\0"] {
        fs::write(&file, bytes).unwrap();
        let path = file.path().to_str().unwrap();
        check("panic", path).assert_fault("bad-plugin", &[path]);
    }
}
