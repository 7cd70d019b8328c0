//! Users, tokens, roles, limits and the audit log.

use serde_json::{Value, json};
use sqlflow_tests::{Fleet, Launch, Member, eventually};

use crate::api::Api;

const PASSWORD: &str = "correct horse \u{1f40e} battery";

fn add_user(fleet: &Fleet, name: &str, role: &str) {
    fleet.spawn_command(&["users", "add", name, "--role", role], &format!("{PASSWORD}\r\n")).finish().assert_success();
}

fn log_in(fleet: &Fleet, user: &str, password: &str) -> (u16, Value) {
    Api::with_token(fleet, "").call("POST /v1/login", json!({"user": user, "password": password}))
}

/// Each as a method and a path with every name filled in, and whether it needs a token.
fn operations(fleet: &Fleet) -> Vec<(String, bool)> {
    let document = Api::with_token(fleet, "").ok("GET /v1/openapi.json", Value::Null);
    assert_eq!(document, fleet.json(&["openapi"]));
    let text = document.to_string();
    for reference in text.split("\"#/components/schemas/").skip(1).filter_map(|rest| rest.split('"').next()) {
        assert!(document["components"]["schemas"][reference].is_object(), "{reference} is not described");
    }
    let paths = document["paths"].as_object().unwrap().iter();
    let operations = paths.flat_map(|(path, item)| item.as_object().unwrap().iter().map(move |it| (path, it)));
    let describe = |(path, (method, operation)): (&String, (&String, &Value))| {
        let in_path = operation["parameters"].as_array().into_iter().flatten().filter(|it| it["in"] == "path");
        assert_eq!(in_path.count(), path.matches('{').count(), "{method} {path}");
        assert!(operation["responses"]["200"]["description"].is_string(), "OpenAPI 3.1 requires it: {method} {path}");
        (format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], "")), operation["security"].is_null())
    };
    operations.map(describe).collect()
}

#[test]
fn every_documented_route_needs_a_token_and_a_reader_can_change_nothing() {
    let fleet = Fleet::of_control(Launch::default());
    let token = fleet.command(&["tokens", "create", "reader", "--role", "read-only"]).assert_success().stdout;
    let (stranger, reader) = (Api::with_token(&fleet, "guess"), Api::with_token(&fleet, token.trim()));
    let (guarded, open): (Vec<_>, Vec<_>) = operations(&fleet).into_iter().partition(|(_, is_guarded)| *is_guarded);
    assert_eq!(
        open.iter().map(|(it, _)| it).collect::<Vec<_>>(),
        ["GET /healthz", "POST /v1/login", "GET /v1/openapi.json"]
    );
    assert!(guarded.len() > 40);
    for (request, _) in &guarded {
        assert_eq!(stranger.text(request, "{}").0, 401, "{request}");
        let is_about_access = ["users", "api-tokens", "audit"].iter().any(|private| request.contains(private));
        let is_allowed = (request.starts_with("GET") && !is_about_access) || request.contains("/session");
        let (status, reply) = reader.text(request, "{}");
        assert!((status != 403) == is_allowed && !reply.contains("no-such-route"), "{request}: {status} {reply}");
    }
    assert_eq!(Api::as_admin(&fleet).call("POST /v1/agent/orders", json!({})).0, 401);

    fleet.command(&["tokens", "revoke", "reader"]).assert_success();
    assert_eq!(reader.text("GET /v1/agents", "").0, 401);
}

#[test]
fn a_user_logs_in_and_has_the_present_role_until_the_password_changes() {
    let fleet = Fleet::of_control(Launch::default());
    assert_eq!(fleet.json(&["users", "list", "--json"]), json!([]));
    fleet.spawn_command(&["users", "add", "ops", "--role", "admin"], "short\n").finish().assert_error(&["12 to"]);
    add_user(&fleet, "ops@example.com", "read-only");
    let stored = std::fs::read(fleet.state_dir(Member::Control).join("control.db")).unwrap();
    let stored = String::from_utf8_lossy(&stored);
    assert!(stored.contains("$argon2id$") && !stored.contains("correct horse"));

    let address = fleet.address(Member::Control);
    let login = ["login", "ops@example.com", "--control", &address, "--ca", "control/ca.pem", "--save", "ops.toml"];
    fleet.spawn_command(&login, "wrong\n").finish().assert_fault("bad-login", &[]);
    fleet.spawn_command(&login, PASSWORD).finish().assert_success();
    let as_user =
        |args: &[&str], input| fleet.spawn_command(&[args, &["--context", "ops.toml"]].concat(), input).finish();
    as_user(&["agents", "list"], "").assert_success();
    as_user(&["agents", "token"], "").assert_fault("forbidden", &["admin"]);
    fleet.command(&["users", "role", "ops@example.com", "admin"]).assert_success();
    as_user(&["agents", "token"], "").assert_success();

    as_user(&["users", "password"], "not the old one\na new password\n").assert_fault("bad-login", &[]);
    let change = format!("{PASSWORD}\na new password\n");
    as_user(&["users", "password"], &change).assert_success();
    as_user(&["agents", "list"], "").assert_fault("bad-token", &[]);
    for end in [&["logout", "--context", "ops.toml"][..], &["users", "remove", "ops@example.com"]] {
        fleet.spawn_command(&login, "a new password").finish().assert_success();
        fleet.command(end).assert_success();
        as_user(&["agents", "list"], "").assert_fault("bad-token", &[]);
    }
}

#[test]
fn a_token_expires() {
    let fleet = Fleet::of_control(Launch::default());
    fleet
        .command(&["tokens", "create", "brief", "--role", "admin", "--valid-for", "2s", "--save", "brief.toml"])
        .assert_success();
    eventually("the token to expire", || {
        fleet.command(&["agents", "list", "--context", "brief.toml"]).text().contains("bad-token")
    });
    fleet
        .command(&["tokens", "create", "x", "--role", "admin", "--save", "control/control.db"])
        .assert_error(&["not a context"]);
}

#[test]
fn guessing_is_cut_off_whether_or_not_the_user_exists() {
    let fleet = Fleet::of_control(Launch::default());
    add_user(&fleet, "ops", "admin");
    add_user(&fleet, "other", "admin");
    for user in ["ops", "nobody"] {
        let statuses: Vec<_> = (0..6).map(|_| log_in(&fleet, user, "a guess").0).collect();
        assert_eq!(statuses, [401, 401, 401, 401, 401, 429]);
    }
    assert_eq!(log_in(&fleet, "ops", PASSWORD).1["code"], "too-many-logins");
    assert_eq!(log_in(&fleet, "other", PASSWORD).0, 200);
    let statuses: Vec<_> = (0..11).map(|number| log_in(&fleet, &format!("user{number}"), "a guess").0).collect();
    assert_eq!(statuses[9..], [401, 429], "20 failures from one address");
}

#[test]
fn a_body_that_is_too_large_or_malformed_is_refused_without_being_quoted() {
    let fleet = Fleet::of_control(Launch::default());
    let admin = Api::as_admin(&fleet);
    assert_eq!(admin.text("POST /v1/login", &" ".repeat(65 << 10)).0, 413);
    assert_eq!(admin.text("PUT /v1/pipelines/shop", &" ".repeat((2 << 20) + 1)).0, 413);
    for body in
        [&"[".repeat(100_000), r#"{"name": "shop", "source": "postgres://a:hunter2@db/x"}"#, r#"{"name": "hunter2!"}"#]
    {
        let (status, reply) = admin.text("PUT /v1/pipelines/shop", body);
        assert!(status == 400 && !reply.contains("hunter2"), "{status} {reply}");
    }
    assert_eq!(admin.call("GET /v1/pipelines/..%2Fx", Value::Null).1["code"], "bad-request");
}

#[test]
fn the_audit_log_has_who_did_what_and_outlasts_a_restart() {
    let mut fleet = Fleet::of_control(Launch::default());
    add_user(&fleet, "ops", "read-only");
    log_in(&fleet, PASSWORD, "ops");
    let session = log_in(&fleet, "ops", PASSWORD).1;
    Api::with_token(&fleet, session["token"].as_str().unwrap()).call("POST /v1/agents/x/approve", Value::Null);
    fleet.command(&["pipeline", "delete", "shop", "--force"]).assert_fault("no-such-pipeline", &[]);
    fleet.take(Member::Control).terminate().assert_success();
    fleet.start_member(Member::Control);

    let admin = format!("token {}", fleet.json(&["tokens", "list", "--json"])[0]["name"].as_str().unwrap());
    let log = fleet.json(&["audit", "--json"]);
    let entries =
        log.as_array().unwrap().iter().map(|it| ["actor", "action", "outcome"].map(|key| it[key].as_str().unwrap()));
    let expected = [
        [admin.as_str(), "PUT /v1/users/ops", "ok"],
        ["an unknown user", "POST /v1/login", "bad-login"],
        ["user ops", "POST /v1/login", "ok"],
        ["user ops", "POST /v1/agents/x/approve", "forbidden"],
        [admin.as_str(), "DELETE /v1/pipelines/shop?force=true", "no-such-pipeline"],
    ];
    assert_eq!(entries.collect::<Vec<_>>(), expected);
    assert_eq!(log[0]["address"], "127.0.0.1");
    let page = fleet.json(&["audit", "--json", "--limit", "1", "--before", log[3]["at"].as_str().unwrap()]);
    assert_eq!(page, json!([log[2]]));
    assert!(!fleet.logs().contains("correct horse"));
}
