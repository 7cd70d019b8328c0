//! Metrics, health checks, structured logs and webhooks.

use serde_json::Value;
use sqlflow_tests::Member::{Apply, Capture, Control};
use sqlflow_tests::{Fleet, Launch, Pipeline, Port, eventually};

use crate::api::{self, Api};
use crate::gate::Gate;
use crate::webhook::receiver;
use crate::{ITEMS, bulky_items, start_relayed, sync_relayed};

#[test]
fn every_service_has_metrics_health_and_json_logs_and_stops_cleanly() {
    let (port, pipeline, json_logs) =
        (Port::reserve(), Pipeline::new(ITEMS), Launch::setting("SQLFLOW_LOG_FORMAT", "json"));
    let mut fleet = Fleet::of_control(json_logs.clone());
    fleet.add_agent(Capture, Launch::with(&["--log-format=json", "--metrics-listen", &format!("127.0.0.1:{port}")]));
    fleet.add_agent(Apply, json_logs);
    fleet.pair(&[]).assert_success();
    start_relayed(&fleet, &pipeline);
    pipeline.source.sql("INSERT INTO item VALUES (3)");
    sync_relayed(&fleet, &pipeline);

    let from_agent = |path| api::get(&format!("http://127.0.0.1:{port}{path}"));
    let has = |page: &str, lines: &[&str]| lines.iter().all(|line| page.lines().any(|it| it == *line));
    let lines = [
        r#"sqlflow_changes_applied_total{pipeline="shop",target="target"} 1"#,
        r#"sqlflow_target_state{pipeline="shop",target="target",state="streaming"} 1.0"#,
    ];
    eventually("the control plane's metrics", || {
        let page = Api::as_admin(&fleet).text("GET /metrics", "").1;
        has(&page, &lines) && has(&page, &[r#"sqlflow_agent_online{agent="apply",approval="approved"} 1.0"#])
    });
    let page = from_agent("/metrics").1;
    assert!(has(&page, &lines) && has(&page, &["sqlflow_control_reachable 1.0"]), "{page}");
    assert_eq!(Api::with_token(&fleet, "").text("GET /healthz", "").0, 200);

    for member in [Control, Apply, Capture] {
        assert_eq!(from_agent("/healthz").0, 200);
        let log = fleet.take(member).terminate().assert_success().stderr;
        let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
        assert!(
            lines.iter().all(|line| ["timestamp", "level", "message"].iter().all(|key| line[key].is_string())),
            "{log}"
        );
        let field = if member == Control { "actor" } else { "pipeline" };
        assert!(lines.iter().any(|line| line[field].is_string()), "{log}");
    }
}

#[test]
fn a_webhook_hears_once_of_lag_failure_and_retained_log_and_of_their_end() {
    let (mut fleet, (port, notices)) = (Fleet::start(), receiver());
    // A server of its own, since other tests' writes are log that it retains too.
    let pipeline = Pipeline::with_own_source(Default::default(), ITEMS);
    start_relayed(&fleet, &pipeline);
    let url = format!("http://127.0.0.1:{port}/secret-path");
    let hook = |fleet: &Fleet, lag, log| {
        fleet.command(&["webhooks", "add", "ops", &url, "--lag", lag, "--retained-log", log]).assert_success()
    };
    let mut expected = Vec::new();
    let mut expect = |notice| {
        expected.push(notice);
        eventually(notice, || notices.lock().unwrap().len() >= expected.len());
        let label = |it: &Value| {
            format!("{}{}", it["kind"].as_str().unwrap(), if it["is_resolved"] == true { " resolved" } else { "" })
        };
        assert_eq!(Vec::from_iter(notices.lock().unwrap().iter().map(label)), expected);
    };
    hook(&fleet, "3s", "none");
    fleet.command(&["webhooks", "test", "ops"]).assert_success();
    expect("test");

    let mut gate = Gate::on(&pipeline.target, "item", "id = 3");
    gate.close();
    pipeline.source.sql("INSERT INTO item VALUES (3)");
    expect("lag");
    gate.open();
    expect("lag resolved");

    hook(&fleet, "none", "4MiB");
    pipeline.target.sql("DELETE FROM item WHERE id = 3");
    pipeline.source.sql(&format!("BEGIN; UPDATE item SET v = 'c'; {} COMMIT", bulky_items(4, 100)));
    expect("failure");
    eventually("the delivery to be recorded", || fleet.json(&["webhooks", "list", "--json"])[0]["trouble"].is_null());
    pipeline.source.sql(&bulky_items(1000, 20_000));
    fleet.take(Control).terminate().assert_success();
    fleet.start_member(Control);
    expect("retained-log");

    pipeline.target.sql("INSERT INTO item VALUES (3)");
    fleet.command(&["pipeline", "start", "shop"]).assert_success();
    expect("failure resolved");
    expect("retained-log resolved");
    assert!(!(fleet.logs() + &fleet.command(&["webhooks", "list"]).text()).contains("secret-path"));
}
