//! Who gets into a fleet, and what each member is told.

use std::fs;

use sqlflow_tests::Member::{Agent, Apply, Capture};
use sqlflow_tests::{Fleet, Launch, Pipeline, eventually};

use crate::{ITEMS, start_relayed, sync_relayed};

fn token(fleet: &Fleet) -> String {
    fleet.command(&["agents", "token"]).assert_success().stdout.trim().to_owned()
}

#[test]
fn a_join_token_admits_one_agent_to_one_control_plane() {
    let (fleet, other) = (Fleet::unpaired(), Fleet::unpaired());
    let join = |name, token: &str| fleet.spawn_agent(Agent(name), &["--join", token]);
    fleet.spawn_agent(Agent("tokenless"), &[]).finish().assert_error(&["--join"]);
    join("cut-short", &token(&fleet)[..80]).finish().assert_error(&["incomplete"]);
    join("lost", &token(&other)).finish().assert_fault("wrong-control-plane", &[]);

    let token = token(&fleet);
    let mut first = join("first", &token);
    first.wait_for("the agent to join", || fleet.json(&["agents", "list", "--json"]).as_array().unwrap().len() == 3);
    join("second", &token).finish().assert_fault("bad-token", &[]);
    fleet.command(&["relay", "pair", "first", "apply"]).assert_fault("agent-pending", &["approve first"]);
}

#[test]
fn a_new_agent_reports_itself_and_gets_nothing_before_its_approval() {
    let (fleet, pipeline) = (Fleet::start(), Pipeline::new(ITEMS));
    let options = ["--join", &token(&fleet), "--memory-limit", "1GiB", "--advertise", "new.example"];
    let mut new = fleet.spawn_agent(Agent("new"), &options);
    new.wait_for("the agent to report", || fleet.agent_state(Agent("new")) == "online");
    let listing = fleet.json(&["agents", "show", "new", "--json"]);
    let expected = serde_json::json!({
        "approval": "pending", "version": env!("CARGO_PKG_VERSION"), "host_names": ["new.example"],
        "addresses": ["127.0.0.1"], "memory_limit_bytes": 1 << 30, "load_workers": 2,
    });
    assert!(expected.as_object().unwrap().iter().all(|(key, value)| listing[key] == *value), "{listing:#}");
    assert_eq!(listing["plugins"][0]["name"], "postgres");

    let file = format!("runs_on = \"new\"\n{}", pipeline.file.to_toml());
    for refusal in [
        fleet.with_file("apply", &file),
        fleet.with_file("check", &file),
        fleet.command(&["connection", "test", "new", &pipeline.source.url()]),
        fleet.command(&["standby", "link", "new", "capture"]),
    ] {
        refusal.assert_fault("agent-pending", &["approve new"]);
    }
    assert!(!fleet.state_dir(Agent("new")).join("assignments.json").exists());
    fleet.command(&["agents", "approve", "new"]).assert_success();
    fleet.with_file("apply", &file).assert_success();
    sync_relayed(&fleet, &pipeline);
}

#[test]
fn a_silent_agent_is_stale_and_then_offline_and_a_stopped_one_is_offline_at_once() {
    let mut fleet = Fleet::unpaired();
    fleet.process(Capture).suspend();
    fleet.take(Apply).terminate().assert_success();
    eventually("the stopped agent to be offline", || fleet.agent_state(Apply) == "offline");
    assert!(fleet.json(&["agents", "show", "apply", "--json"])["silent_seconds"].as_u64() < Some(30));
    fleet.pair(&[]).assert_fault("agent-offline", &[]);
    for state in ["stale", "offline"] {
        eventually(state, || fleet.agent_state(Capture) == state);
    }
    fleet.process(Capture).resume();
    eventually("the agent to be back", || fleet.agent_state(Capture) == "online");
}

#[test]
fn certificates_renew_by_themselves_even_after_they_have_expired_and_an_old_one_is_refused() {
    let mut fleet =
        Fleet::of_control(Launch::setting("Certificates__LifetimeSeconds", 10)).with_agents(Launch::default());
    let expiry =
        |fleet: &Fleet, agent| fleet.json(&["agents", "show", agent, "--json"])["certificate_expires_at"].clone();
    fleet.take(Apply).terminate().assert_success();
    let enrolment = fleet.state_dir(Apply).join("enrolment.json");
    let first_enrolment = fs::read(&enrolment).unwrap();
    // Three renewals outlast the first certificates of the other agent and of the control plane.
    for _ in 0..3 {
        let last = expiry(&fleet, "capture");
        eventually("a renewal", || expiry(&fleet, "capture") != last);
    }
    fleet.start_member(Apply);
    fleet.wait_until_agents_are_online();
    fleet.pair(&[]).assert_success();

    fleet.take(Apply).terminate().assert_success();
    fs::write(enrolment, first_enrolment).unwrap();
    fleet.start_member(Apply);
    let log = fleet.process(Apply).log();
    eventually("the old certificate to be refused", || log().contains("does not know this agent's certificate"));
    assert_eq!(fleet.agent_state(Apply), "offline");
}

#[test]
fn revoking_cuts_the_link_of_an_agent_that_does_not_obey() {
    let (mut fleet, pipeline) = (Fleet::unpaired(), Pipeline::new(ITEMS));
    let control_link = crate::move_behind_proxy(&mut fleet, Capture);
    fleet.pair(&[]).assert_success();
    start_relayed(&fleet, &pipeline);
    control_link.cut();
    fleet.command(&["agents", "revoke", "capture"]).assert_success();
    pipeline.source.sql("INSERT INTO item VALUES (3)");
    let log = fleet.process(Capture).log();
    eventually("its next dial to fail", || log().contains("cannot connect to 127.0.0.1"));
    assert_eq!(pipeline.target.count("item"), 2);
}

#[test]
fn a_revoked_agent_stops_and_its_pipeline_fails() {
    let (mut fleet, pipeline) = (Fleet::start(), Pipeline::new(ITEMS));
    let name = &pipeline.file.name;
    start_relayed(&fleet, &pipeline);
    fleet.command(&["agents", "revoke", "capture"]).assert_success();
    fleet.take(Capture).finish().assert_fault("agent-revoked", &[]);
    assert_eq!(fleet.status(name)["fault"]["code"], "agent-revoked");
    assert!(!fs::read_to_string(fleet.state_dir(Capture).join("assignments.json")).unwrap().contains(name));
    let role = format!("usename = '{}'", pipeline.target.role);
    eventually("the apply agent to leave the target", || pipeline.target.connections(&role) == 0);

    fleet.command(&["pipeline", "delete", name]).assert_error(&["--force"]);
    fleet.command(&["pipeline", "delete", name, "--force"]).assert_success().assert_mentions(&["left behind"]);
    fleet.command(&["agents", "forget", "apply"]).assert_fault("agent-in-use", &["revoke apply"]);
    fleet.command(&["agents", "forget", "capture"]).assert_success();
    fs::remove_dir_all(fleet.state_dir(Capture)).unwrap();
    fleet.add_agent(Capture, Launch::default());
}
