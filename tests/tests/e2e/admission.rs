//! Who gets into a fleet, and what each member is told.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use sqlflow_tests::Member::{Apply, Capture, Control};
use sqlflow_tests::{Fleet, Pipeline, eventually};

use crate::{ITEMS, start_relayed};

fn token(fleet: &Fleet) -> String {
    fleet.command(&["agents", "token"]).assert_success().stdout.trim().to_owned()
}

#[test]
fn a_join_token_admits_one_agent_to_one_control_plane() {
    let (fleet, other) = (Fleet::unpaired(), Fleet::unpaired());
    let join = |name, token: &str| fleet.spawn_named_agent(name, &["--join", token]);
    fleet.spawn_named_agent("tokenless", &[]).finish().assert_error(&["--join"]);
    join("cut-short", &token(&fleet)[..80]).finish().assert_error(&["incomplete"]);
    join("lost", &token(&other)).finish().assert_fault("wrong-control-plane", &[]);

    let token = token(&fleet);
    let mut first = join("first", &token);
    first.wait_for("the agent to join", || fleet.json(&["agents", "list", "--json"]).as_array().unwrap().len() == 3);
    join("second", &token).finish().assert_fault("bad-token", &[]);
    fleet.command(&["relay", "pair", "first", "apply"]).assert_fault("agent-pending", &["approve first"]);
}

#[test]
fn a_command_needs_the_admin_token() {
    let fleet = Fleet::unpaired();
    let mut context: toml::Table = fs::read_to_string(fleet.context()).unwrap().parse().unwrap();
    let enrolment = fs::read(fleet.state_dir(Capture).join("enrolment.json")).unwrap();
    let enrolment: serde_json::Value = serde_json::from_slice(&enrolment).unwrap();
    context["token"] = enrolment["content"]["token"].as_str().unwrap().into();
    fs::write(fleet.context(), context.to_string()).unwrap();
    fleet.command(&["agents", "list"]).assert_fault("bad-token", &[]);
}

#[test]
fn a_pipeline_needs_a_verified_pairing_and_then_pins_its_port() {
    let (fleet, pipeline) = (Fleet::unpaired(), Pipeline::new(ITEMS));
    fleet.apply(&pipeline.file).assert_fault("not-paired", &["relay pair capture apply"]);
    fleet.pair(&[]).assert_success();
    start_relayed(&fleet, &pipeline);
    fleet.command(&["relay", "pair", "capture", "apply", "--port", "1"]).assert_fault("pinned", &[&pipeline.file.name]);
}

#[test]
fn each_agent_holds_only_its_own_password_and_only_privately() {
    let (fleet, pipeline) = (Fleet::start(), Pipeline::new(ITEMS));
    start_relayed(&fleet, &pipeline);
    let assignments = |agent| fs::read_to_string(fleet.state_dir(agent).join("assignments.json")).unwrap();
    let knows = |agent| [&pipeline.source, &pipeline.target].map(|side| assignments(agent).contains(&side.password));
    assert_eq!([knows(Capture), knows(Apply)], [[true, false], [false, true]]);
    for member in [Control, Capture, Apply] {
        for entry in fs::read_dir(fleet.state_dir(member)).unwrap().flatten() {
            assert_eq!(entry.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", entry.path().display());
        }
    }
}

#[test]
fn a_revoked_agent_stops_and_its_pipeline_fails() {
    let (mut fleet, pipeline) = (Fleet::start(), Pipeline::new(ITEMS));
    let name = &pipeline.file.name;
    start_relayed(&fleet, &pipeline);
    fleet.command(&["agents", "revoke", "capture"]).assert_success();
    fleet.take(Capture).finish().assert_fault("agent-revoked", &[]);
    assert_eq!(fleet.status(name)["fault"]["code"], "agent-revoked");
    assert!(!fs::read_to_string(fleet.state_dir(Capture).join("assignments.json")).unwrap().contains("postgres://"));
    let role = format!("usename = '{}'", pipeline.target.role);
    eventually("the apply agent to leave the target", || pipeline.target.connections(&role) == 0);

    fleet.command(&["pipeline", "delete", name]).assert_error(&["--force"]);
    fleet.command(&["pipeline", "delete", name, "--force"]).assert_success().assert_mentions(&["left behind"]);
}
