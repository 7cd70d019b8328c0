//! Log brokers: what they serve to whom, their lease, and failover.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};
use sqlflow_relay::identity::Identity;
use sqlflow_relay::net::{DialStep, Purpose, dial};
use sqlflow_tests::mysql::Flavor::{self, Mariadb};
use sqlflow_tests::mysql::Pipeline;
use sqlflow_tests::{Fleet, Launch, Member, Port, Process, eventually, sqlflow_binary};

use super::{FILES, ITEMS, pipeline, with_own_source};
use crate::api::{self, Api};
use crate::{events, start_relayed, sync_relayed};

/// A second broker that is lost sooner than this after the first does cause a restart.
const FAILOVER_INTERVAL: Duration = Duration::from_secs(1);

struct Stage {
    fleet: Fleet,
    pipeline: Pipeline,
    ports: HashMap<&'static str, Port>,
}

impl Stage {
    /// With brokers that allow the source's log folder, listed in this order. It is not started.
    fn new(control: Launch, pipeline: Pipeline, brokers: &[&'static str]) -> Stage {
        // A test that passes has then needed no restart, or only one that a probe has ended.
        let agents = Launch::with(&["--restart-waits", "1h,1h,1h,1h,1h"]);
        let fleet = Fleet::of_control(control).with_agents(agents).paired();
        let mut stage = Stage { fleet, pipeline, ports: HashMap::new() };
        brokers.iter().for_each(|name| stage.add_broker(name));
        stage.list(brokers);
        stage
    }

    fn running(flavor: Flavor, brokers: &[&'static str]) -> Stage {
        let stage =
            Stage::new(Launch::default(), pipeline(flavor, &format!("{ITEMS} CREATE TABLE journal (n int)")), brokers);
        start_relayed(&stage.fleet, &stage.pipeline);
        stage
    }

    fn list(&mut self, brokers: &[&str]) {
        self.pipeline.file.source_keys = format!("{FILES}\nbrokers = {brokers:?}\n");
    }

    fn launch(&mut self, name: &'static str, allowed: &Path) -> Launch {
        let listen = format!("127.0.0.1:{}", self.ports.entry(name).or_insert_with(Port::reserve));
        Launch::with(&["--listen", &listen, "--allow", allowed.to_str().unwrap()])
    }

    fn add_broker(&mut self, name: &'static str) {
        let launch = self.launch(name, &self.pipeline.source.server.log_folder());
        self.fleet.add_agent(Member::Broker(name), launch);
    }

    fn kill(&mut self, name: &'static str) {
        self.fleet.take(Member::Broker(name)).kill_9();
    }

    fn revive(&mut self, name: &'static str) {
        self.fleet.start_member(Member::Broker(name));
        eventually("the broker", || self.fleet.agent_state(Member::Broker(name)) == "online");
    }

    #[track_caller]
    fn flows_through(&self, broker: &str) {
        self.pipeline.source.sql("UPDATE item SET v = concat(v, '.')");
        sync_relayed(&self.fleet, &self.pipeline);
        self.fleet.wait_for("shop", broker, |status| status["broker"] == broker);
    }

    #[track_caller]
    fn wait_for_fault(&self, state: &str, code: &str) {
        self.fleet.wait_for("shop", code, |status| status["state"] == state && status["fault"]["code"] == code);
    }

    fn restarts(&self) -> usize {
        self.fleet.count_events("shop", "restarting")
    }

    fn pause_and_start(&self) {
        for verb in ["pause", "start"] {
            self.fleet.command(&["pipeline", verb, "shop"]).assert_success();
        }
    }
}

fn killing_a_broker_under_writes_loses_nothing_and_needs_no_restart(flavor: Flavor) {
    let mut stage = Stage::running(flavor, &["a", "b", "c"]);
    let writer = stage.pipeline.source.keep_writing(|round| format!("INSERT INTO journal VALUES ({round}), ({round})"));
    for (victim, successor) in [("a", "b"), ("b", "c")] {
        stage.fleet.wait_for("shop", victim, |status| status["broker"] == victim);
        sleep(FAILOVER_INTERVAL);
        stage.kill(victim);
        let written = stage.pipeline.source.count("journal");
        stage.fleet.wait_for("shop", "more changes", |status| {
            status["broker"] == successor && stage.pipeline.target.count("journal") > written
        });
    }
    writer.stop();
    stage.revive("a");
    stage.flows_through("c");
    assert_eq!(stage.restarts(), 0);
    stage.pause_and_start();
    stage.flows_through("a");
}

#[test]
fn with_no_broker_left_it_restarts_as_soon_as_one_is_back() {
    let mut stage = Stage::running(Mariadb, &["a", "b"]);
    ["b", "a"].into_iter().for_each(|name| stage.kill(name));
    stage.wait_for_fault("restarting", "broker-unavailable");
    assert_eq!(stage.fleet.status("shop")["broker"], Value::Null);
    stage.revive("b");
    stage.flows_through("b");
    stage.kill("b");
    stage.fleet.command(&["pipeline", "delete", "shop"]).assert_success();
}

#[test]
fn a_new_standby_only_joins_the_list_and_an_unlinked_broker_only_leaves_it() {
    let mut stage = Stage::running(Mariadb, &["a"]);
    let mut other = Pipeline::on(&stage.pipeline.source.server, ITEMS);
    (other.file.name, other.file.source_keys) = ("other".into(), stage.pipeline.file.source_keys.clone());
    start_relayed(&stage.fleet, &other);
    ["b", "c", "d"].into_iter().for_each(|name| stage.add_broker(name));

    let before = events(&stage.fleet, "shop").len();
    stage.fleet.command(&["brokers", "unlink", "shop", "a"]).assert_fault("last-broker", &[]);
    stage.fleet.command(&["brokers", "link", "shop", "b"]).assert_success().assert_mentions(&["a, b"]);
    stage.list(&["c", "a", "b"]);
    stage.fleet.apply(&stage.pipeline.file).assert_success();
    stage.fleet.command(&["brokers", "link", "shop", "d"]).assert_fault("too-many-brokers", &[]);
    stage.flows_through("a");
    assert_eq!(events(&stage.fleet, "shop")[before..], ["changed", "changed"]);

    let outcome = stage.fleet.json(&["brokers", "unlink", "shop", "a", "--json"]);
    assert!(outcome["brokers"] == json!(["c", "b"]) && outcome["broker"] != "a", "{outcome}");
    stage.flows_through("c");
    other.source.sql("DELETE FROM item");
    sync_relayed(&stage.fleet, &other);
    assert_eq!((stage.fleet.status("other")["broker"].as_str(), stage.restarts()), (Some("a"), 0));

    sleep(FAILOVER_INTERVAL);
    stage.fleet.command(&["agents", "revoke", "c"]).assert_success();
    stage.flows_through("b");
    stage.fleet.command(&["agents", "forget", "c"]).assert_fault("agent-in-use", &["shop"]);
}

#[test]
fn the_list_says_who_is_eligible_and_its_command_makes_one_so() {
    let scratch = tempfile::tempdir().unwrap();
    let backups = scratch.path().join("it's a backup");
    fs::create_dir(&backups).unwrap();
    let mut stage = Stage::new(Launch::default(), pipeline(Mariadb, ITEMS), &["narrow"]);
    let logs = stage.pipeline.source.server.log_folder();
    let token = stage.fleet.command(&["agents", "token"]).stdout;
    let mut pending = stage.launch("pending", Path::new("/"));
    pending.options.extend(["--join".into(), token.trim().into()]);
    stage.fleet.launch(Member::Broker("pending"), pending);
    eventually("it to join", || stage.fleet.agent_state(Member::Broker("pending")) == "online");

    stage.pipeline.file.source_keys += &format!("log_backup_folders = [\"{}/\"]\n", backups.display());
    stage
        .fleet
        .apply(&stage.pipeline.file)
        .assert_fault("broker-ineligible", &["narrow", "does not allow", "it's a backup"]);
    let source = json!({"url": stage.pipeline.source.url(), "capture": "log-files", "log_backup_folders": [backups]});
    let list = Api::as_admin(&stage.fleet).ok("POST /v1/agents/capture/list-brokers", source);
    assert_eq!(list["folders"], json!([logs, backups]));
    let [narrow, pending] = &list["brokers"].as_array().unwrap()[..] else { panic!("{list}") };
    assert_eq!((&pending["is_eligible"], &pending["reason"]), (&json!(false), &json!("it awaits approval")));
    assert_eq!(
        (&narrow["firewall"]["port"], &narrow["firewall"]["from_agent"]),
        (&json!(stage.ports["narrow"].number()), &json!("capture"))
    );

    stage.fleet.take(Member::Broker("narrow")).terminate().assert_success();
    let command = narrow["install_command"].as_str().unwrap().replacen("sqlflow", "exec \"$0\"", 1);
    let _broker = Process::spawn(Command::new("sh").args(["-c", &command]).arg(sqlflow_binary()));
    eventually("its new folders", || stage.fleet.apply(&stage.pipeline.file).status.success());
    stage.flows_through("narrow");
    stage
        .fleet
        .command(&["brokers", "list", "shop"])
        .assert_success()
        .assert_mentions(&["preferred, in use", "Allow inbound TCP port"]);
    stage.fleet.command(&["relay", "pair", "narrow", "apply"]).assert_fault("not-an-agent", &["log broker"]);
    stage.fleet.command(&["brokers", "link", "shop", "apply"]).assert_fault("not-a-broker", &[]);
    stage.pipeline.command("check").assert_error(&["brokers serve only the agents of a control plane"]);
}

#[test]
fn a_lease_outlasts_the_control_plane_but_not_the_brokers_own_restart() {
    let mut stage = Stage::running(Mariadb, &["a"]);
    let agent_log = stage.fleet.process(Member::Capture).log();
    stage.fleet.take(Member::Control).kill_9();
    stage.fleet.restart_agent_with(Member::Apply, &[]);
    stage.pipeline.source.sql("DELETE FROM item WHERE id = 1");
    eventually("the change", || stage.pipeline.target.count("item") == 1);

    stage.kill("a");
    eventually("the fault", || agent_log().contains("broker-unavailable"));
    stage.fleet.start_member(Member::Broker("a"));
    stage.fleet.restart_agent_with(Member::Capture, &[]);
    stage.pipeline.source.sql("DELETE FROM item");
    let agent_log = stage.fleet.process(Member::Capture).log();
    eventually("the other fault", || agent_log().contains("broker-not-ready"));
    assert_eq!(stage.pipeline.target.count("item"), 1);
    stage.fleet.start_member(Member::Control);
    sync_relayed(&stage.fleet, &stage.pipeline);
}

#[test]
fn a_lease_ends_unless_it_is_renewed() {
    let mut stage = Stage::new(Launch::setting("Brokers__LeaseSeconds", 3), pipeline(Mariadb, ITEMS), &[]);
    let (metrics, mut launch) = (Port::reserve(), stage.launch("a", &stage.pipeline.source.server.log_folder()));
    launch.options.push(format!("--metrics-listen=127.0.0.1:{metrics}"));
    stage.fleet.add_agent(Member::Broker("a"), launch);
    stage.list(&["a"]);
    start_relayed(&stage.fleet, &stage.pipeline);
    // Longer than one lease.
    sleep(Duration::from_secs(4));
    stage.flows_through("a");
    assert_eq!(stage.restarts(), 0);
    let get = |path| api::get(&format!("http://127.0.0.1:{metrics}{path}"));
    assert!(get("/metrics").1.contains("sqlflow_broker_pipelines 1.0"));

    let agent_log = stage.fleet.process(Member::Capture).log();
    stage.fleet.take(Member::Control).kill_9();
    eventually("the lease to end", || agent_log().contains("broker-not-ready"));
    assert!(get("/metrics").1.contains("sqlflow_broker_readers 0.0") && get("/healthz").0 == 200);
    stage.fleet.start_member(Member::Control);
    stage.flows_through("a");
    stage.fleet.take(Member::Broker("a")).terminate().assert_success();
}

#[test]
fn only_the_agent_of_an_assigned_pipeline_is_let_in() {
    let stage = Stage::running(Mariadb, &["a"]);
    let identity = |member| Identity::load_or_create(&stage.fleet.state_dir(member)).unwrap();
    let (broker, port) = (identity(Member::Broker("a")).fingerprint(), stage.ports["a"].number());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let refusal = |member, pipeline: &str| {
        let purpose = Purpose::Log { pipeline: pipeline.into() };
        runtime
            .block_on(dial(&identity(member), broker, "127.0.0.1", port, purpose, Default::default()))
            .err()
            .map(|it| it.step)
    };
    assert_eq!(refusal(Member::Capture, "shop"), None);
    assert_eq!(refusal(Member::Apply, "shop"), Some(DialStep::Refused));
    assert_eq!(refusal(Member::Capture, "another"), Some(DialStep::Refused));
}

#[test]
fn a_denied_path_or_a_wrong_key_stops_it_without_trying_the_standby() {
    let mut stage = Stage::new(Launch::default(), with_own_source(Mariadb, &[], ITEMS), &["a", "b"]);
    start_relayed(&stage.fleet, &stage.pipeline);
    let logs = stage.pipeline.source.server.log_folder();
    let secret = tempfile::NamedTempFile::new().unwrap();
    symlink(secret.path(), logs.join("binlog.999999")).unwrap();
    stage.fleet.command(&["pipeline", "pause", "shop"]).assert_success();
    stage.fleet.command(&["pipeline", "start", "shop"]).assert_fault("path-denied", &["broker a", "binlog.999999"]);
    stage.wait_for_fault("failed", "path-denied");
    fs::remove_file(logs.join("binlog.999999")).unwrap();

    // Another broker comes to listen where the preferred one did.
    stage.kill("a");
    let impostor = stage.launch("a", &logs);
    stage.fleet.add_agent(Member::Broker("impostor"), impostor);
    stage.fleet.command(&["pipeline", "start", "shop"]).assert_fault("broker-identity", &["broker a"]);
    stage.wait_for_fault("failed", "broker-identity");
    assert_eq!(stage.restarts(), 0);
}

#[test]
fn a_standby_agent_gets_the_brokers_with_the_pipeline() {
    let mut stage = Stage::running(Mariadb, &["a"]);
    stage.fleet.add_agent(Member::Agent("standby"), Launch::default());
    stage.fleet.command(&["standby", "link", "standby", "capture"]).assert_success();
    stage.fleet.command(&["agents", "revoke", "capture"]).assert_success();
    stage.flows_through("a");
    assert_eq!(stage.fleet.status("shop")["captured_by"], "standby");
}

#[test]
fn an_agent_reads_local_files_only_in_a_folder_that_it_allows() {
    let (mut fleet, pipeline) = (Fleet::start(), pipeline(Mariadb, ITEMS).with(FILES));
    fleet.apply(&pipeline.file).assert_fault("path-denied", &["--allow"]);
    fleet.restart_agent_with(Member::Capture, &["--allow", pipeline.source.server.log_folder().to_str().unwrap()]);
    sync_relayed(&fleet, &pipeline);
}

on_each_server!(killing_a_broker_under_writes_loses_nothing_and_needs_no_restart);

#[test]
fn the_doctor_tries_each_broker() {
    let mut stage = Stage::running(Mariadb, &["a", "b"]);
    stage.kill("b");
    let findings = stage.fleet.command(&["doctor", "--state-dir", "capture"]);
    findings.assert_mentions(&["ok    broker a of shop", "FAIL  broker b of shop"]);
    let doctor = |name| {
        let folder = stage.fleet.state_dir(Member::Broker(name));
        stage.fleet.command(&["doctor", "--state-dir", folder.to_str().unwrap()])
    };
    doctor("a").assert_success().assert_mentions(&["ok    log folder"]);
    doctor("b").assert_error(&["1 of the checks failed"]);
    stage.flows_through("a");
}
