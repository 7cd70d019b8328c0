//! The `pipeline` commands.

use sqlflow_tests::{Database, Fleet, Member, Pipeline, eventually};

use crate::prepare::footprint;
use crate::{ITEMS, bulky_items, start_relayed, sync_relayed};

#[test]
fn status_counts_rows_changes_and_compressed_bytes() {
    let pipeline = Pipeline::new(ITEMS);
    let (fleet, link) = Fleet::behind_proxy();
    start_relayed(&fleet, &pipeline);
    pipeline.source.sql("INSERT INTO item SELECT generate_series(3, 5002), repeat('x', 1000)");
    sync_relayed(&fleet, &pipeline);
    let name = &pipeline.file.name;
    fleet.wait_for(name, "the changes to be counted", |status| status["metrics"]["changes_applied"] == 5000);

    let status = fleet.status(name);
    let count = |metric: &str| status["metrics"][metric].as_u64().unwrap();
    assert_eq!([count("tables_total"), count("tables_loaded"), count("rows_loaded")], [1, 1, 2], "{status:#}");
    assert!(status["fault"].is_null() && status["metrics"]["lag_seconds"].is_number(), "{status:#}");
    assert!(count("payload_bytes") > 5_000_000, "{status:#}");
    assert!((1..=link.forwarded_bytes()).contains(&count("wire_bytes")), "{status:#}");
    assert!(link.forwarded_bytes() < count("payload_bytes") / 2, "{status:#}");
    assert!(!status.to_string().contains(&pipeline.source.password));
}

#[test]
fn a_paused_pipeline_only_measures_its_log_until_it_is_started() {
    let pipeline = Pipeline::new(ITEMS);
    let name = &pipeline.file.name;
    let mut fleet = Fleet::start();
    start_relayed(&fleet, &pipeline);
    fleet.command(&["pipeline", "pause", name]).assert_success();
    let connections = |database: &Database| database.connections(&format!("usename = '{}'", database.role));
    pipeline.source.sql(&bulky_items(3, 100));

    for agent in [Member::Capture, Member::Apply] {
        fleet.take(agent).terminate().assert_success();
        fleet.start_member(agent);
    }
    fleet.wait_until_agents_are_online();
    eventually("both sides to disconnect", || connections(&pipeline.source) + connections(&pipeline.target) == 0);
    assert_eq!(fleet.status(name)["state"], "paused");
    fleet.wait_for(name, "the held log", |status| status["metrics"]["source_log_bytes"].as_u64() > Some(25_600));
    assert_eq!(pipeline.target.count("item"), 2);

    fleet.command(&["pipeline", "start", name]).assert_success();
    sync_relayed(&fleet, &pipeline);
}

#[test]
fn delete_cleans_the_source_and_the_spools_and_leaves_the_targets_data() {
    let pipeline = Pipeline::new(&format!("{ITEMS} CREATE TABLE keyless (v int)"));
    let name = &pipeline.file.name;
    let before = footprint(&pipeline.source);
    let fleet = Fleet::start();
    start_relayed(&fleet, &pipeline);

    fleet.command(&["pipeline", "delete", name]).assert_success();
    assert_eq!(footprint(&pipeline.source), before);
    assert!(!fleet.spool_dir(Member::Capture, name).exists() && !fleet.spool_dir(Member::Apply, name).exists());
    pipeline.assert_equal();
    fleet.command(&["pipeline", "status", name]).assert_error(&[name]);
}

#[test]
fn a_relayed_cutover_catches_up_and_advances_sequences() {
    let pipeline = Pipeline::new("CREATE TABLE ticket (id serial PRIMARY KEY)");
    let fleet = Fleet::start();
    start_relayed(&fleet, &pipeline);
    pipeline.source.sql("INSERT INTO ticket SELECT FROM generate_series(1, 3)");
    fleet.command(&["pipeline", "cutover", &pipeline.file.name]).assert_success();
    pipeline.assert_equal();
    assert_eq!(pipeline.target.sql("INSERT INTO ticket DEFAULT VALUES RETURNING id"), "4");
}

#[test]
fn a_fault_on_the_apply_side_fails_that_pipeline_alone() {
    let (failing, mut healthy) = (Pipeline::new(ITEMS), Pipeline::new(ITEMS));
    healthy.file.name = "healthy".into();
    let fleet = Fleet::start();
    start_relayed(&fleet, &failing);
    start_relayed(&fleet, &healthy);
    failing.target.sql("DELETE FROM item");
    for pipeline in [&failing, &healthy] {
        pipeline.source.sql("UPDATE item SET v = 'c'");
    }

    let name = &failing.file.name;
    fleet.wait_until(name, "caught-up").assert_fault("target-diverged", &["item"]);
    fleet.wait_for(name, "the failure to show", |status| status["state"] == "failed");
    assert_eq!(fleet.status(name)["fault"]["code"], "target-diverged");
    sync_relayed(&fleet, &healthy);
}

#[test]
fn capture_moves_to_another_agent_with_no_reload() {
    let (fleet, pipeline) = (Fleet::start(), Pipeline::new(ITEMS));
    start_relayed(&fleet, &pipeline);
    let first_copy = pipeline.target.sql("SELECT xmin FROM item WHERE id = 1");
    fleet.with_file("apply", &format!("runs_on = \"apply\"\n{}", pipeline.file.to_toml())).assert_success();
    pipeline.source.sql("INSERT INTO item VALUES (3)");
    sync_relayed(&fleet, &pipeline);
    assert_eq!(pipeline.target.sql("SELECT xmin FROM item WHERE id = 1"), first_copy);
    eventually("the old agent to drop its spool", || !fleet.spool_dir(Member::Capture, "shop").exists());
}
