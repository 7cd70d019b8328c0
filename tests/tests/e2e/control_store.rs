//! Several control planes on one PostgreSQL store.

use std::fs;
use std::sync::Arc;

use serde_json::{Value, json};
use sqlflow_tests::Member::{Apply, Capture, Control, SecondControl};
use sqlflow_tests::{Database, Fleet, Launch, Pipeline, Server, ServerOptions, Version, eventually};

use crate::api::Api;
use crate::{ITEMS, events, start_relayed, sync_relayed};

/// The capture agent prefers the first, and the apply agent the second. Commands try them in order.
fn two_control_planes_on(server: &Arc<Server>) -> (Fleet, Database) {
    let store = Database::target(server);
    let mut fleet = Fleet::of_control(Launch::with(&["--store", &store.url()]));
    fleet.launch(SecondControl, Launch::setting("SQLFLOW_STORE", store.url()));
    let [first, second] = [Control, SecondControl].map(|control| fleet.address(control));
    for (agent, addresses) in [(Capture, format!("{first},{second}")), (Apply, format!("{second},{first}"))] {
        fleet.add_agent(agent, Launch { control_address: Some(addresses), ..Launch::default() });
    }
    let context = fs::read_to_string(fleet.context()).unwrap();
    fs::write(fleet.context(), context.replace(&first, &format!("{first},{second}"))).unwrap();
    (fleet.paired(), store)
}

fn two_control_planes() -> (Fleet, Database) {
    two_control_planes_on(&Server::shared_target(Version::default()))
}

fn the_other_carries_on(lose: fn(&mut Fleet)) {
    let ((mut fleet, store), pipeline) = (two_control_planes(), Pipeline::new(ITEMS));
    start_relayed(&fleet, &pipeline);
    lose(&mut fleet);
    pipeline.source.sql("INSERT INTO item VALUES (3)");
    sync_relayed(&fleet, &pipeline);
    assert_eq!(events(&fleet, "shop")[0], "created");
    for verb in ["pause", "start", "delete"] {
        fleet.command(&["pipeline", verb, "shop"]).assert_success();
    }
    assert!(pipeline.source.slots().is_empty() && !fleet.state_dir(Control).join("control.db").exists());
    assert!(!fleet.logs().contains(&store.password));
}

cases! { the_other_carries_on;
    the_fleet_outlasts_a_control_plane_that_is_killed: (|fleet| fleet.take(Control).kill_9()),
    the_fleet_outlasts_a_control_plane_that_freezes: (|fleet| fleet.process(Control).suspend()),
}

#[test]
fn edits_through_both_at_once_are_serial_and_seen_by_the_other_at_once() {
    let (fleet, _store) = two_control_planes();
    let contexts = [Control, SecondControl].map(|control| format!("{}/admin.toml", control.name()));
    let create = |number: usize| {
        let args =
            ["tokens", "create", &format!("t{}", number / 2), "--role", "admin", "--context", &contexts[number % 2]];
        fleet.spawn_command(&args, "")
    };
    let racers: Vec<_> = (0..20).map(create).collect();
    let winners: Vec<_> = racers.into_iter().map(|racer| racer.finish()).filter(|it| it.status.success()).collect();
    assert_eq!(winners.len(), 10, "each name is taken once");

    let first = Api::as_admin(&fleet);
    let mut second = Api::with_token(
        &fleet,
        first.ok("PUT /v1/api-tokens/new", json!({"role": "admin"}))["token"].as_str().unwrap(),
    );
    second.control = SecondControl;
    assert_eq!(second.ok("GET /v1/api-tokens", Value::Null).as_array().unwrap().len(), 13);
    first.ok("DELETE /v1/api-tokens/new", Value::Null);
    assert_eq!(second.text("GET /v1/agents", "").0, 401);
}

#[test]
fn without_its_store_a_control_plane_is_unwell_and_serves_nothing_while_data_flows() {
    let ((fleet, store), pipeline) =
        (two_control_planes_on(&Server::start(ServerOptions::default())), Pipeline::new(ITEMS));
    start_relayed(&fleet, &pipeline);
    let health = || Api::with_token(&fleet, "").text("GET /healthz", "").0;
    assert_eq!(health(), 200);
    store.server.crash();
    assert_eq!(health(), 503);
    fleet.command(&["pipeline", "list"]).assert_fault("control-unavailable", &[]);
    pipeline.source.sql("INSERT INTO item VALUES (3)");
    eventually("the change", || pipeline.target.count("item") == 3);

    store.server.boot();
    eventually("its health", || health() == 200);
    sync_relayed(&fleet, &pipeline);
}

#[test]
fn a_store_that_is_too_new_or_wrongly_named_is_refused() {
    let (mut fleet, store) = two_control_planes();
    fleet.take(SecondControl).terminate().assert_success();
    let control =
        |url: &str| fleet.command(&["control", "--listen", "127.0.0.1:0", "--state-dir", "third", "--store", url]);
    control(&Database { password: "wrong".into(), ..store.clone() }.url())
        .assert_error(&["password authentication failed"]);
    control(&format!("{}?sslmode=verify-full", store.url())).assert_error(&["TLS"]);
    control("mysql://app@127.0.0.1/x").assert_error(&["postgres://"]);
    store.sql("INSERT INTO sqlflow_schema VALUES (99)");
    control(&store.url()).assert_error(&["newer SQLFlow"]);
    fleet.command(&["agents", "token"]).assert_fault("store-failed", &["newer SQLFlow"]);
}
