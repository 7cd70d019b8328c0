//! Where passwords go, which files a pipeline may name, and the questions that are put to agents.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::json;
use sqlflow_tests::Member::{Apply, Capture, Control};
use sqlflow_tests::{Certificates, Fleet, Launch, Pipeline, ServerOptions};

use crate::api::Api;
use crate::prepare::footprint;
use crate::{ITEMS, start_relayed, sync_relayed};

fn files_under(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).unwrap().flatten().map(|entry| entry.path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

#[test]
fn a_password_is_in_no_file_reply_log_or_metric() {
    let (fleet, mut pipeline) = (Fleet::of_control(Launch::setting("SQLFLOW_LOG", "debug")), Pipeline::new(ITEMS));
    let fleet = fleet.with_agents(Launch::setting("SQLFLOW_LOG", "sqlflow=debug")).paired();
    let passwords = [pipeline.source.password.clone(), pipeline.target.password.clone()];
    pipeline.file.target_url =
        format!("{}?password={}", pipeline.target.url().replace(&format!(":{}", passwords[1]), ""), passwords[1]);
    start_relayed(&fleet, &pipeline);
    fleet.command(&["pipeline", "pause", "shop"]).assert_success();

    fleet.command(&["pipeline", "remove-target", "shop", &pipeline.target.url()]).assert_fault("no-such-target", &[]);
    fleet.command(&["agents", "approve", &pipeline.source.url()]).assert_fault("no-such-agent", &[]);

    let admin = Api::as_admin(&fleet);
    let paths = ["/v1/pipelines", "/v1/pipelines/shop/events", "/v1/agents", "/v1/audit", "/metrics"];
    let mut seen = paths.map(|path| admin.text(&format!("GET {path}"), "").1).concat();
    seen += &fleet.command(&["connection", "test", "capture", &format!("{}x", pipeline.source.url())]).text();
    seen += &fleet.logs();
    assert!(seen.contains(&pipeline.source.name) && seen.contains("no-such-database"));
    for member in [Control, Capture, Apply] {
        for entry in fs::read_dir(fleet.state_dir(member)).unwrap().flatten() {
            assert_eq!(entry.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", entry.path().display());
        }
        seen.extend(
            files_under(&fleet.state_dir(member))
                .iter()
                .map(|file| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()),
        );
    }
    assert!(passwords.iter().all(|password| !seen.contains(password)));

    let orders = |agent| {
        serde_json::from_slice::<serde_json::Value>(&fs::read(fleet.state_dir(agent).join("assignments.json")).unwrap())
    };
    let [capture, apply] = [Capture, Apply].map(|agent| orders(agent).unwrap()["content"]["pipelines"]["shop"].clone());
    assert!(capture["capture"]["source"].is_string() && capture["applies"] == json!({}), "{capture:#}");
    assert!(apply["applies"]["target"]["target"].is_string() && apply["capture"].is_null(), "{apply:#}");
}

#[test]
fn tests_tables_and_previews_run_on_the_agent_that_would_connect() {
    let (fleet, pipeline) = (Fleet::start(), Pipeline::new(&format!("{ITEMS} CREATE TABLE keyless (v int)")));
    let [source, target] = [(Capture, &pipeline.source), (Apply, &pipeline.target)].map(|(agent, database)| {
        fleet.write_secret(agent, agent.name(), &database.password);
        database.url().replace(&format!(":{}", database.password), "")
    });
    let test = |agent| fleet.command(&["connection", "test", agent, &target, "--target", "--password-secret", "apply"]);
    test("apply").assert_success();
    test("capture").assert_fault("bad-secret", &[]);
    fleet
        .command(&["connection", "test", "apply", &target, "--password-secret", "../relay.key"])
        .assert_error(&["plain name"]);
    let tables = fleet.json(&["connection", "tables", "capture", &source, "--password-secret", "capture", "--json"]);
    let keys: Vec<_> = tables.as_array().unwrap().iter().map(|table| json!([table["name"], table["key"]])).collect();
    assert_eq!(keys, [json!(["item", ["id"]]), json!(["keyless", []])]);

    let file = format!(
        "name = 'shop'\nruns_on = 'capture'\n[source]\nurl = '{source}'\npassword_secret = 'capture'\n\
         [[target]]\nurl = '{target}'\npassword_secret = 'apply'\napply_on = 'apply'\n"
    );
    let before = footprint(&pipeline.source);
    fleet.with_file("check", &file).assert_success().assert_mentions(&[
        "CREATE PUBLICATION",
        "CREATE TABLE",
        "is ready",
    ]);
    assert_eq!((footprint(&pipeline.source), fleet.json(&["pipeline", "list", "--json"])), (before, json!([])));
    pipeline.target.sql(ITEMS);
    fleet.with_file("check", &file).assert_fault("target-not-ready", &["item"]);
    pipeline.target.sql("DROP TABLE item");
    fleet.with_file("apply", &file).assert_success();
    sync_relayed(&fleet, &pipeline);
    fleet.with_file("check", &file).assert_success().assert_mentions(&["is loaded"]);
}

#[test]
fn a_url_names_files_only_in_allowed_folders_and_a_new_authority_needs_no_reload() {
    let certificates = Arc::new(Certificates::generate());
    let options = ServerOptions { tls: Some(certificates.clone()), ..Default::default() };
    let (mut pipeline, allowed) = (Pipeline::with_own_source(options, ITEMS), tempfile::tempdir().unwrap());
    let fleet =
        Fleet::of_control(Launch::default()).with_agents(Launch::with(&["--allow", allowed.path().to_str().unwrap()]));
    let (fleet, source_url) = (fleet.paired(), pipeline.source.url());
    let (root, folder) = (certificates.path("root.crt"), allowed.path().display());
    let with_root = |path: &str| format!("{source_url}?sslmode=verify-ca&sslrootcert={path}");
    symlink(&root, allowed.path().join("link.crt")).unwrap();
    for path in [
        root.display().to_string(),
        format!("{folder}/link.crt"),
        format!("{folder}/..{}", root.display()),
        "../relay.key".into(),
    ] {
        fleet.command(&["connection", "test", "capture", &with_root(&path)]).assert_fault("path-denied", &["--allow"]);
    }

    fs::copy(&root, allowed.path().join("root.crt")).unwrap();
    pipeline.file.source_url = with_root(&format!("{folder}/root.crt"));
    start_relayed(&fleet, &pipeline);
    pipeline.file.source_url = with_root("new.crt");
    fleet.write_secret(Capture, "new.crt", &fs::read_to_string(Certificates::generate().path("root.crt")).unwrap());
    fleet.apply(&pipeline.file).assert_fault("tls-failed", &["as it was"]);
    fleet.write_secret(Capture, "new.crt", &fs::read_to_string(root).unwrap());
    drop(allowed);
    fleet.apply(&pipeline.file).assert_success();
    pipeline.source.sql("INSERT INTO item VALUES (3)");
    sync_relayed(&fleet, &pipeline);
    assert_eq!(fleet.status("shop")["state"], "streaming");
}
