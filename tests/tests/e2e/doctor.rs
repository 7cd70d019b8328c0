//! `sqlflow doctor`.

use sqlflow_tests::Member::{Apply, Control};
use sqlflow_tests::{Fleet, Pipeline};

use crate::{ITEMS, start_relayed, sync_relayed};

#[test]
fn the_doctor_names_each_way_that_is_down() {
    let (mut fleet, pipeline) = (Fleet::start(), Pipeline::new(ITEMS));
    let doctor = |fleet: &Fleet, folder| fleet.command(&["doctor", "--state-dir", folder]);
    doctor(&fleet, "control").assert_error(&["no agent or broker has joined"]);
    start_relayed(&fleet, &pipeline);
    doctor(&fleet, "capture").assert_success().assert_mentions(&[
        "ok    process",
        "ok    control plane",
        "ok    disk",
        "ok    relay to",
    ]);
    doctor(&fleet, "apply").assert_success().assert_mentions(&["ok    relay listener"]);
    pipeline.source.sql("INSERT INTO item VALUES (3)");
    sync_relayed(&fleet, &pipeline);

    [Apply, Control].into_iter().for_each(|member| fleet.take(member).kill_9());
    let findings = doctor(&fleet, "capture");
    findings.assert_error(&["2 of the checks failed"]);
    findings.assert_mentions(&["FAIL  control plane", "failed at step tcp", "firewall rule"]);
    doctor(&fleet, "apply").assert_mentions(&["FAIL  process", "FAIL  relay listener"]);
}

#[test]
fn the_doctor_looks_for_the_listener_at_the_address_that_it_binds() {
    let fleet = Fleet::unpaired();
    let port = fleet.relay_port.to_string();
    fleet.command(&["relay", "pair", "capture", "apply", "--host", "127.0.0.2", "--port", &port]).assert_success();
    fleet.command(&["doctor", "--state-dir", "apply"]).assert_success().assert_mentions(&["ok    relay listener"]);
}
