//! Services, the doctor, upgrades and backups.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use sqlflow_tests::Member::{Apply, Capture, Control};
use sqlflow_tests::{Database, Fleet, Launch, Output, Pipeline, Process, Server, Version, sqlflow_binary};
use tempfile::TempDir;

use crate::{ITEMS, events, skipped, start_relayed, sync_relayed};

const AGENT: &str = "install agent --control https://control.example:7400 --name near";

/// `words` are split at spaces, and `whole` are not.
fn under(root: &Path, words: &str, whole: &[&str]) -> Output {
    let mut command = Command::new(sqlflow_binary());
    command.current_dir(root).env_clear().args(words.split(' ')).args(whole).arg("--root").arg(root);
    Process::spawn(&mut command).finish()
}

fn join_token() -> String {
    format!("sqlflow1.{}.{}", "ab".repeat(32), "cd".repeat(32))
}

#[test]
fn systemd_accepts_each_unit_and_reads_its_options_as_they_were_typed() {
    let (root, token) = (TempDir::new().unwrap(), join_token());
    let (root, odd) = (root.path(), r#"/srv/50% "off" $HOME\n;"#);
    under(root, AGENT, &["--join", &token, "--memory-limit", "2 GiB", "--allow", odd, "--allow", "near"])
        .assert_success();
    let broker =
        "install broker --control https://c:7400 --name logs --listen 0.0.0.0:7421 --allow /a /b --group mysql";
    under(root, broker, &["--join", &token]).assert_success();
    under(root, "install control --listen 127.0.0.1:443 --store postgres://app:hunter2$@db/store", &[])
        .assert_success();

    let units =
        ["agent", "broker", "control"].map(|role| root.join(format!("etc/systemd/system/sqlflow-{role}.service")));
    let texts: String = units.iter().map(|unit| fs::read_to_string(unit).unwrap()).collect();
    assert!(!texts.contains(&token) && !texts.contains("hunter2"), "{texts}");
    let environment = root.join("etc/sqlflow/sqlflow-control.env");
    assert!(fs::read_to_string(&environment).unwrap().contains(r#"SQLFLOW_STORE="postgres://app:hunter2\$@db/store""#));
    assert_eq!(fs::metadata(environment).unwrap().permissions().mode() & 0o777, 0o600);

    if Command::new("systemd-analyze").arg("--version").output().is_err() {
        return skipped("systemd-analyze is missing");
    }
    let verify = |level| {
        let mut command = Command::new("systemd-analyze");
        command.args(["verify", "--recursive-errors=no"]).args(&units).env("SYSTEMD_LOG_LEVEL", level);
        Process::spawn(&mut command).finish().assert_success()
    };
    assert!(!verify("info").text().contains("sqlflow"));
    verify("debug").assert_mentions(&[
        r#"ReadWritePaths: /var/lib/sqlflow-agent -/srv/50% "off" $HOME\n;"#,
        r#""--allow=/srv/50% \"off\" \$HOME\\n;""#,
        &format!("--allow={}/near", root.display()),
        "--memory-limit=2 GiB",
        "MemoryMax: 2684354560",
        "--allow=/a --allow=/b",
        "SupplementaryGroups: mysql",
        "AmbientCapabilities: cap_net_bind_service",
        "User: sqlflow-agent",
        "Restart: always",
    ]);
}

#[test]
fn the_state_and_the_environment_outlast_an_uninstall_unless_it_purges() {
    let root = TempDir::new().unwrap();
    let (root, token) = (root.path(), join_token());
    under(root, AGENT, &[]).assert_error(&["--join"]);
    under(root, AGENT, &["--join", &token, "--memory-limit", "1m"]).assert_error(&["512 MiB"]);
    under(root, AGENT, &["--join", &token, "--allow", "/a\nUser=root"]).assert_error(&["line break"]);
    assert_eq!(fs::read_dir(root).unwrap().count(), 0);

    under(root, AGENT, &["--join", &token]).assert_success();
    under(root, AGENT, &["--state-dir", "/var"]).assert_error(&["/var has lib"]);
    under(root, "uninstall broker --unit sqlflow-agent", &[]).assert_error(&["not from `sqlflow install broker`"]);
    let [lock, environment] =
        ["var/lib/sqlflow-agent/agent.lock", "etc/sqlflow/sqlflow-agent.env"].map(|it| root.join(it));
    fs::write(&lock, "").unwrap();
    let edited = fs::read_to_string(&environment).unwrap().replace("#SQLFLOW_LOAD", "SQLFLOW_LOAD");
    fs::write(&environment, &edited).unwrap();
    under(root, "uninstall agent", &[]).assert_success().assert_mentions(&["stays in /var/lib/sqlflow-agent"]);
    assert!(lock.exists() && !root.join("etc/systemd/system/sqlflow-agent.service").exists());
    under(root, AGENT, &[]).assert_success();
    assert_eq!(fs::read_to_string(&environment).unwrap(), edited);
    fs::write(lock.with_file_name("thesis"), "").unwrap();
    under(root, "uninstall agent --purge", &[]).assert_error(&["has thesis"]);
    fs::remove_file(lock.with_file_name("thesis")).unwrap();
    under(root, "uninstall agent --purge", &[]).assert_success();
    assert!(!lock.exists() && !environment.exists());
}

#[test]
fn the_doctor_names_each_way_that_is_down() {
    let (mut fleet, pipeline) = (Fleet::start(), Pipeline::new(ITEMS));
    let doctor = |fleet: &Fleet, folder| fleet.command(&["doctor", "--state-dir", folder]);
    doctor(&fleet, "control").assert_error(&["no agent or broker has joined"]);
    start_relayed(&fleet, &pipeline);
    doctor(&fleet, "capture").assert_success().assert_mentions(&[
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
    doctor(&fleet, "apply").assert_mentions(&["FAIL  relay listener"]);
}

#[test]
fn the_doctor_looks_for_the_listener_at_the_address_that_it_binds() {
    let fleet = Fleet::unpaired();
    let port = fleet.relay_port.to_string();
    fleet.command(&["relay", "pair", "capture", "apply", "--host", "127.0.0.2", "--port", &port]).assert_success();
    fleet.command(&["doctor", "--state-dir", "apply"]).assert_success().assert_mentions(&["ok    relay listener"]);
}

#[test]
fn an_agent_that_is_newer_than_its_control_plane_is_told_so() {
    let fleet = Fleet::of_control(Launch::default());
    let mut curl = Command::new("curl");
    curl.args([
        "--disable",
        "--silent",
        "--noproxy",
        "*",
        "--data",
        "{}",
        "--header",
        "sqlflow-protocol: 999",
        "--cacert",
    ]);
    curl.arg(fleet.state_dir(Control).join("ca.pem")).arg(format!("{}/v1/agent/orders", fleet.address(Control)));
    Process::spawn(&mut curl).finish().assert_mentions(&["protocol-too-new", "Upgrade the control plane first"]);
}

/// `back_up` runs while the control plane does, and gives what restores it into an empty folder.
fn outlasts_the_loss_of_its_machine<R: FnOnce(&Path) -> Launch>(control: Launch, back_up: impl FnOnce(&Path) -> R) {
    let (mut fleet, pipeline) =
        (Fleet::of_control(control).with_agents(Launch::default()).paired(), Pipeline::new(ITEMS));
    start_relayed(&fleet, &pipeline);
    let folder = fleet.state_dir(Control);
    let restore = back_up(&folder);
    fleet.take(Control).kill_9();
    fs::remove_dir_all(&folder).and_then(|()| fs::create_dir(&folder)).unwrap();
    pipeline.source.sql("INSERT INTO item VALUES (3)");

    fleet.launch(Control, restore(&folder));
    fleet.wait_until_agents_are_online();
    fleet.command(&["pipeline", "pause", "shop"]).assert_success();
    // So it has the connection from the backup alone.
    fleet.take(Capture).kill_9();
    fs::remove_file(fleet.state_dir(Capture).join("assignments.json")).unwrap();
    fleet.start_member(Capture);
    fleet.wait_until_agents_are_online();
    fleet.command(&["pipeline", "start", "shop"]).assert_success();
    pipeline.source.sql("INSERT INTO item VALUES (4)");
    sync_relayed(&fleet, &pipeline);
    assert_eq!(events(&fleet, "shop")[0], "created");
}

#[test]
fn a_control_plane_is_restored_from_a_copy_of_its_file() {
    outlasts_the_loss_of_its_machine(Launch::default(), |folder| {
        let copy = folder.with_file_name("backup.db");
        let mut sqlite = Command::new("sqlite3");
        sqlite
            .args(["-cmd", ".timeout 10000"])
            .arg(folder.join("control.db"))
            .arg(format!(".backup {}", copy.display()));
        Process::spawn(&mut sqlite).finish().assert_success();
        move |folder: &Path| fs::copy(copy, folder.join("control.db")).map(|_| Launch::default()).unwrap()
    });
}

#[test]
fn a_control_plane_is_restored_from_a_dump_of_its_store() {
    let [store, spare] = [(); 2].map(|()| Database::target(&Server::shared_target(Version::default())));
    outlasts_the_loss_of_its_machine(Launch::with(&["--store", &store.url()]), |_| {
        let dump = Process::spawn(store.client("pg_dump").args(["--no-owner", "--table", "sqlflow_*"])).finish();
        spare.sql(&dump.assert_success().stdout);
        |_: &Path| Launch::with(&["--store", &spare.url()])
    });
}
