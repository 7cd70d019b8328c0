//! Which faults restart a pipeline, how soon, and when it is parked.

use std::sync::Arc;

use sqlflow_tests::{Database, Fleet, Launch, Pipeline, Proxy, Server, ServerOptions, Version, eventually};

use crate::{ITEMS, events, start_relayed, sync_relayed};

fn fleet_with_waits(waits: &str) -> Fleet {
    Fleet::of_control(Launch::default()).with_agents(Launch::with(&["--restart-waits", waits])).paired()
}

fn to_own_server_from(server: &Arc<Server>) -> Pipeline {
    let source = Database::source(server);
    source.sql(ITEMS);
    Pipeline::between(&source, &Database::target(&Server::start(ServerOptions::default())))
}

fn restarts(fleet: &Fleet) -> usize {
    fleet.count_events("shop", "restarting")
}

fn wait_for_failure(fleet: &Fleet, code: &str) {
    fleet.wait_for("shop", "the failure", |status| status["state"] == "failed");
    assert_eq!(fleet.status("shop")["fault"]["code"], code);
    eventually("its event", || events(fleet, "shop").contains(&"failed target".to_owned()));
}

#[test]
fn a_long_wait_ends_when_either_database_is_back() {
    let fleet = fleet_with_waits("1h,1h,1h,1h,1h");
    let pipeline = to_own_server_from(&Server::start(ServerOptions::default()));
    start_relayed(&fleet, &pipeline);
    for (id, database) in [(3, &pipeline.source), (4, &pipeline.target)] {
        database.server.crash();
        fleet.wait_for("shop", "the wait", |status| {
            status["state"] == "restarting" && status["next_restart_seconds"].as_u64() > Some(3000)
        });
        database.server.boot();
        pipeline.source.sql(&format!("INSERT INTO item VALUES ({id})"));
        sync_relayed(&fleet, &pipeline);
    }
}

#[test]
fn a_fault_that_recurs_while_both_databases_answer_waits_out_the_schedule() {
    let (fleet, pipeline) = (Fleet::start(), Pipeline::new(ITEMS));
    start_relayed(&fleet, &pipeline);
    pipeline.target.sql(
        "CREATE FUNCTION no_room() RETURNS bool LANGUAGE plpgsql AS $$BEGIN RAISE disk_full; END$$;
         ALTER TABLE item ADD CONSTRAINT no_room CHECK (no_room()) NOT VALID",
    );
    pipeline.source.sql("INSERT INTO item VALUES (3)");
    eventually("the third restart", || restarts(&fleet) >= 3);
    let history = fleet.command(&["pipeline", "events", "shop"]).assert_success();
    history.assert_mentions(&["restarting in 1s", "restarting in 10s", "restarting in 1m", "postgres-53100"]);
    assert_eq!(restarts(&fleet), 3);
}

#[test]
fn five_restarts_without_a_commit_park_it_until_pause_and_start() {
    let fleet = fleet_with_waits("10ms,10ms,10ms,10ms,10ms");
    let pipeline = to_own_server_from(&Server::shared_source(Version::default()));
    start_relayed(&fleet, &pipeline);
    pipeline.target.server.crash();
    wait_for_failure(&fleet, "parked");
    fleet.command(&["pipeline", "status", "shop"]).assert_mentions(&["Failed: needs operator", "connect-failed"]);
    assert_eq!(restarts(&fleet), 5);

    pipeline.target.server.boot();
    pipeline.source.sql("INSERT INTO item VALUES (3)");
    fleet.wait_until("shop", "caught-up").assert_fault("parked", &[]);
    for verb in ["pause", "start"] {
        fleet.command(&["pipeline", verb, "shop"]).assert_success();
    }
    sync_relayed(&fleet, &pipeline);
}

#[test]
fn commits_between_faults_keep_it_from_being_parked() {
    let (fleet, pipeline) = (fleet_with_waits("10ms,10ms,10ms,10ms,10ms"), Pipeline::new(ITEMS));
    start_relayed(&fleet, &pipeline);
    for id in 3..11 {
        pipeline.target.sql(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = user AND pid <> pg_backend_pid()",
        );
        pipeline.source.sql(&format!("INSERT INTO item VALUES ({id})"));
        sync_relayed(&fleet, &pipeline);
    }
    eventually("the events", || restarts(&fleet) >= 8);
}

#[test]
fn a_link_outage_is_no_fault() {
    let (fleet, pipeline) = (Fleet::of_control(Launch::default()), Pipeline::new(ITEMS));
    let fleet = fleet.with_agents(Launch::with(&["--restart-waits", "1h,1h,1h,1h,1h"]));
    let link = fleet.pair_through_proxy();
    start_relayed(&fleet, &pipeline);
    link.cut();
    pipeline.source.sql("INSERT INTO item VALUES (3)");
    fleet.wait_for("shop", "the lag to grow", |status| {
        assert!(status["state"] == "streaming" && status["fault"].is_null(), "{status:#}");
        status["link_outage"].is_string() && status["metrics"]["lag_seconds"].as_f64() > Some(4.0)
    });
    link.restore();
    sync_relayed(&fleet, &pipeline);
    let expected = ["created", "loading target", "streaming target", "link-down target", "link-up target"];
    eventually("the events", || events(&fleet, "shop").len() >= expected.len());
    assert_eq!(events(&fleet, "shop"), expected);
}

#[test]
fn a_wrong_password_stops_it_at_once_and_a_new_password_or_address_needs_no_reload() {
    let (fleet, mut pipeline) = (Fleet::start(), Pipeline::new(ITEMS));
    start_relayed(&fleet, &pipeline);
    let first_copy = pipeline.target.sql("SELECT xmin FROM item WHERE id = 1");
    for database in [&mut pipeline.source, &mut pipeline.target] {
        database.admin().sql(&format!("ALTER ROLE {} PASSWORD 'the-new-one'", database.role));
        database.password = "the-new-one".into();
    }
    pipeline.source.sql("INSERT INTO item VALUES (3)");
    fleet.command(&["pipeline", "pause", "shop"]).assert_success();
    fleet.command(&["pipeline", "start", "shop"]).assert_fault("authentication-failed", &[]);
    wait_for_failure(&fleet, "authentication-failed");
    assert_eq!(restarts(&fleet), 0);

    let elsewhere = Proxy::to(pipeline.target.server.port());
    pipeline.file.source_url = pipeline.source.url();
    pipeline.file.target_url = pipeline
        .target
        .url()
        .replace(&format!(":{}/", pipeline.target.server.port()), &format!(":{}/", elsewhere.port()));
    fleet.apply(&pipeline.file).assert_success();
    sync_relayed(&fleet, &pipeline);
    assert!(elsewhere.forwarded_bytes() > 0);
    assert_eq!(pipeline.target.sql("SELECT xmin FROM item WHERE id = 1"), first_copy);
}
