//! The web UI. Each test sets the stage for a spec in `control/ui/tests`, and checks what that has left in the databases.

use std::fs;
use std::net::TcpListener;

use serde_json::json;
use sqlflow_tests::Member::{Agent, Broker, Control};
use sqlflow_tests::any::Engine::{Mariadb, Sqlite};
use sqlflow_tests::any::{self, SqliteFile, Store};
use sqlflow_tests::compare::{self, Comparable};
use sqlflow_tests::{Fleet, Launch, Pipeline, Port};
use tempfile::TempDir;

use crate::api::Api;
use crate::browser::play;
use crate::{ITEMS, start_relayed, sync_relayed};

/// It would show as an image, and run, if it were ever taken for markup.
const MARKUP: &str = "<img src=x onerror=alert(1)>";

fn proposing(relay_port: &Port) -> Fleet {
    Fleet::of_control(Launch::setting("Relay__ListenPort", relay_port))
}

fn allowing(files: &[&Store]) -> Launch {
    Launch::allowing(files.iter().filter_map(|store| store.folder()))
}

#[test]
fn a_first_run_leads_to_an_agent_a_user_and_a_token() {
    let (fleet, folder) = (Fleet::of_control(Launch::default()), TempDir::with_prefix("it's $(here) ").unwrap());
    play("first-run", &fleet, json!({"folder": folder.path()}));
    assert_eq!(fleet.json(&["agents", "show", "near-source", "--json"])["approval"], "revoked");

    let connectors = folder.path().join("connectors.json");
    fs::write(&connectors, Api::as_admin(&fleet).text("GET /v1/connectors", "").1).unwrap();
    play("urls", &fleet, json!({"connectors": connectors}));
}

#[test]
fn the_wizard_brings_rows_to_the_target_and_its_file_is_the_same_pipeline() {
    let (relay_port, toml) = (Port::reserve(), tempfile::NamedTempFile::new().unwrap());
    let (fleet, odd_table) = (proposing(&relay_port).with_agents(Launch::default()), format!("{MARKUP}.*"));
    let pipeline = Pipeline::new(&format!(
        r#"{ITEMS} CREATE TABLE "{odd_table}" (id int PRIMARY KEY); CREATE TABLE visit AS SELECT 1 AS n;
           CREATE TABLE customer (id int PRIMARY KEY, name text, "e.mail" varchar(80), notes text);
           INSERT INTO customer VALUES (1, 'Real Name', 'real@example.com', 'private');
           CREATE TABLE sale (id int PRIMARY KEY) PARTITION BY RANGE (id);
           CREATE TABLE sale_1 PARTITION OF sale FOR VALUES FROM (0) TO (10);
           CREATE TABLE sale_2 PARTITION OF sale DEFAULT; ANALYZE"#
    ));
    let (source, target) = (pipeline.source.url(), pipeline.target.url());
    let stage = json!({
        "source": source, "target": target, "oddTable": odd_table, "relayPort": relay_port.number(), "toml": toml.path()
    });
    play("wizard", &fleet, stage);

    pipeline.source.sql("INSERT INTO item VALUES (3, 'c')");
    fleet.wait_until("shop", "caught-up").assert_success();
    assert_eq!(pipeline.target.sql("SELECT * FROM item ORDER BY id"), "1|a\n2|b\n3|c");
    let customer = pipeline.target.sql("SELECT * FROM customer");
    let hash = customer.strip_prefix(r#"1|A. "Customer"|"#).expect(&customer);
    assert!(hash.len() == 32 && hash.chars().all(|digit| digit.is_ascii_hexdigit()), "{customer}");
    assert_eq!(pipeline.target.count("pg_tables WHERE tablename LIKE '<img%'"), 0);

    // With its passwords back, the file changes nothing.
    let mut file = fs::read_to_string(toml.path()).unwrap();
    for url in [source, target] {
        let (login, place) = url.split_once('@').unwrap();
        file = file.replace(&format!("{}@{place}", login.rsplit_once(':').unwrap().0), &url);
    }
    fleet.with_file("apply", &file).assert_success();
    assert_eq!(fleet.count_events("shop", "changed"), 0, "{file}");
}

#[test]
fn a_failed_pairing_is_mended_and_one_of_5000_tables_is_found() {
    let tables: String = (0..5000).map(|n| format!("CREATE TABLE t{n} (id integer PRIMARY KEY, v text);")).collect();
    let pipeline = any::Pipeline::from_engine_to(Sqlite, Sqlite, &format!("BEGIN; {tables} COMMIT;"));
    let taken_port = Port::reserve();
    let _squatter = TcpListener::bind(("127.0.0.1", taken_port.number())).unwrap();
    let mut fleet = proposing(&taken_port).with_agents(allowing(&[&pipeline.source, &pipeline.target]));
    fleet.add_agent(Agent("gone"), Launch::default());
    fleet.take(Agent("gone")).terminate().assert_success();
    let free_port = fleet.relay_port.to_string();
    play(
        "pairing",
        &fleet,
        json!({"source": pipeline.source.url(), "target": pipeline.target.url(), "freePort": free_port}),
    );

    let pairing = fleet.json(&["relay", "show", "capture", "apply", "--json"]);
    assert_eq!((&pairing["state"], &pairing["port"]), (&json!("verified"), &json!(fleet.relay_port.number())));
}

#[test]
fn a_pipeline_is_repaired_given_a_target_cut_over_and_deleted() {
    let (pipeline, second) =
        (any::Pipeline::from_engine_to(Sqlite, Sqlite, ITEMS), Store::Sqlite(SqliteFile::unmade()));
    let third_port = Port::reserve();
    let mut fleet = proposing(&third_port).with_agents(allowing(&[&pipeline.source, &pipeline.target])).paired();
    fleet.add_agent(Agent("third"), allowing(&[&second]));
    start_relayed(&fleet, &pipeline);
    pipeline.target.sql("DELETE FROM item WHERE id = 2");
    play("targets", &fleet, json!({"second": second.url()}));

    pipeline.assert_equal();
    compare::assert_equal(&pipeline.source, &second);
    assert_eq!(pipeline.source.sql("SELECT count(*) FROM sqlite_schema WHERE type = 'trigger'"), "0");
}

#[test]
fn a_standby_broker_is_chosen_and_takes_over() {
    let (mut fleet, pipeline) = (Fleet::start(), any::Pipeline::from_engine_to(Mariadb, Mariadb, ITEMS));
    let Store::Mysql(source) = &pipeline.source else { unreachable!() };
    let (logs, elsewhere) = (source.server.log_folder(), TempDir::new().unwrap());
    let brokers = [("a", &*logs), ("b", &*logs), ("elsewhere", elsewhere.path())].map(|it| (it, Port::reserve()));
    for ((name, folder), port) in &brokers {
        let options = ["--listen", &format!("127.0.0.1:{port}"), "--allow", folder.to_str().unwrap()];
        fleet.add_agent(Broker(name), Launch::with(&options));
    }
    let stage = json!({
        "source": source.url(), "target": pipeline.target.url(), "logFolder": logs,
        "preferredProcess": fleet.process_id(Broker("a"))
    });
    play("brokers", &fleet, stage);

    pipeline.source.sql("UPDATE item SET v = 'c'");
    sync_relayed(&fleet, &pipeline);
    assert_eq!(fleet.status("shop")["brokers"], json!(["b"]));
}

#[test]
fn the_read_only_role_sees_a_fault_as_text_and_changes_nothing() {
    let (fleet, pipeline, password) = (Fleet::start(), Pipeline::new(ITEMS), "correct horse battery");
    start_relayed(&fleet, &pipeline);
    pipeline.target.sql(&format!(r#"ALTER TABLE item ADD CONSTRAINT "{MARKUP}" CHECK (id < 3)"#));
    pipeline.source.sql("INSERT INTO item VALUES (3, 'c')");
    Api::as_admin(&fleet).ok("PUT /v1/users/viewer", json!({"role": "read-only", "password": password}));
    play(
        "read-only",
        &fleet,
        json!({"password": password, "markup": MARKUP, "controlProcess": fleet.process_id(Control)}),
    );
}
