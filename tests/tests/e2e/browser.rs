//! Runs one of the web UI's Playwright specs in Chromium, against a fleet.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use sqlflow_tests::{Fleet, Member, Process, sqlflow_binary};
use tempfile::TempDir;

use crate::api::Api;

/// The spec gets `stage`, with the control plane's address and an admin's token added.
#[track_caller]
pub fn play(spec: &str, fleet: &Fleet, mut stage: Value) {
    let scratch = TempDir::with_prefix("sqlflow-browser-").unwrap();
    stage["address"] = json!(fleet.address(Member::Control));
    stage["token"] = json!(Api::as_admin(fleet).token);
    stage["binary"] = json!(sqlflow_binary());
    stage["scratch"] = json!(scratch.path());
    let mut playwright = Command::new("node");
    playwright.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../control/ui")).env("STAGE", stage.to_string());
    playwright.args(["node_modules/@playwright/test/cli.js", "test", &format!("tests/{spec}.spec.ts")]);
    Process::spawn(&mut playwright).finish_slowly().assert_success();
}
