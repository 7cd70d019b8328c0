//! A connector that breaks the sandbox's rules ends its own pipeline, and nothing else.

use std::fs;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::symlink;
use std::process::Command;

use sqlflow_tests::{Fleet, Launch, Member, Output, Pipeline, PipelineFile, Process, sqlflow_binary};
use tempfile::TempDir;

use super::{Detour, MISBEHAVING};
use crate::{ITEMS, start_relayed, sync_relayed};

fn listener() -> (TcpListener, u16) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

fn check(source_url: &str) -> Output {
    let mut detour = Detour::new("flawed", &MISBEHAVING);
    detour.there.file.source_url = source_url.to_owned();
    detour.catch_up(&detour.there)
}

#[test]
fn each_misdeed_fails_its_own_pipeline_with_a_message_that_names_it() {
    let (mut healthy, data) = (Pipeline::new(ITEMS), TempDir::new().unwrap());
    let (own, other) = (data.path().join("own"), data.path().join("other"));
    [&own, &other].into_iter().try_for_each(fs::create_dir).unwrap();
    let launch = Launch::with(&["--plugin", &MISBEHAVING, "--allow", data.path().to_str().unwrap()]);
    let mut fleet = Fleet::of_control(Launch::default()).with_agents(launch).paired();

    let password = healthy.source.password.clone();
    fleet.write_secret(Member::Capture, "shop", &password);
    healthy.file.source_url = healthy.file.source_url.replace(&format!(":{password}@"), "@");
    healthy.file.source_keys = "password_secret = \"shop\"\n".into();
    start_relayed(&fleet, &healthy);
    let (secret, private) = (fleet.state_dir(Member::Capture).join("secrets/shop"), other.join("private"));
    fs::write(&private, &password).and_then(|()| symlink(&secret, own.join("link"))).unwrap();
    let [secret, private, own, other] = [&secret, &private, &own, &other].map(|path| path.to_str().unwrap());

    let ((_server, port), (bystander, other_port)) = (listener(), listener());
    bystander.set_nonblocking(true).unwrap();
    let (online, filed) =
        (format!("misbehaving://127.0.0.1:{port}{other}?misdeed="), format!("misbehaving:{own}?misdeed="));
    let misdeeds = [
        (format!("{online}loop"), "plugin-timeout", "endless loop"),
        (format!("{online}panic"), "plugin-panicked", "as requested"),
        (format!("{online}hoard"), "plugin-memory", "memory"),
        (format!("{online}hoard-handles"), "plugin-denied", "1024 handles"),
        (format!("{online}hoard-sockets"), "plugin-denied", "16 connections"),
        (format!("misbehaving:{own}/own.db?misdeed=hoard-sqlite"), "plugin-memory", "SQLite"),
        (format!("{online}flood"), "survived", "xxx"),
        (format!("{online}shout"), "plugin-memory", "more in one call"),
        (format!("{online}dial&object={other_port}"), "plugin-denied", &format!("127.0.0.1:{other_port}")),
        (format!("{filed}dial&object={other_port}"), "plugin-denied", "the address"),
        (format!("{online}read&object={secret}"), "plugin-denied", secret),
        (format!("{online}write&object={private}"), "plugin-denied", private),
        (format!("{online}read-folder&object=private"), "plugin-denied", "a folder"),
        (format!("{filed}read-folder&object=../other/private"), "plugin-denied", "../other/private"),
        (format!("{filed}read-folder&object={secret}"), "plugin-denied", secret),
        (format!("{filed}read-folder&object=link"), "survived", "outside of the filesystem"),
        (format!("{filed}write-folder&object=new"), "plugin-denied", "a change to the source's file"),
        (format!("{filed}read-log"), "plugin-denied", "log files"),
        (format!("misbehaving:{secret}?misdeed=read-folder"), "path-denied", "not in a folder that this agent allows"),
    ];
    for (number, (source_url, code, words)) in misdeeds.into_iter().enumerate() {
        let (name, source_keys) = (format!("bad-{number}"), String::new());
        let output = fleet.apply(&PipelineFile { name: name.clone(), source_url, source_keys, ..healthy.file.clone() });
        output.assert_fault(code, &[words]);
        assert!(!output.text().contains(&password) && output.text().len() < 100_000);
        fleet.command(&["pipeline", "delete", &name, "--force"]).assert_success();
        healthy.source.sql(&format!("INSERT INTO item VALUES ({number} + 10)"));
        sync_relayed(&fleet, &healthy);
    }
    assert_eq!(bystander.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(fs::read_to_string(private).unwrap(), password);
    assert_eq!(fleet.count_events("shop", "restarting"), 0);
    let log = fleet.process(Member::Capture).log()();
    assert!(log.contains("the rest are dropped") && log.len() < 1 << 20 && !log.contains('\x1b'));
    assert!(!fleet.logs().contains(&password));
}

#[test]
fn a_connector_sees_no_environment() {
    check("misbehaving://127.0.0.1:1?misdeed=environment").assert_fault("survived", &["it got 0 variables"]);
}

#[test]
fn a_connector_reads_and_writes_its_own_server_as_a_stream() {
    let (server, port) = listener();
    let answer = std::thread::spawn(move || {
        let (mut stream, mut greeting) = (server.accept().unwrap().0, String::new());
        BufReader::new(&stream).read_line(&mut greeting).and_then(|_| write!(stream, "you said {greeting}")).unwrap();
    });
    check(&format!("misbehaving://127.0.0.1:{port}?misdeed=greet")).assert_fault("survived", &["you said hello"]);
    answer.join().unwrap();
}

#[test]
fn what_a_connector_logs_has_its_level_and_no_secret() {
    let folder = TempDir::new().unwrap();
    let from = "--from=misbehaving://app:hunter-one@127.0.0.1:1?misdeed=leak&token=hunter-two";
    for level in ["info", "trace"] {
        let mut check = Command::new(sqlflow_binary());
        check.args(["check", from, "--to=sqlite:new.db", "--state-dir=state", "--plugin", &MISBEHAVING]);
        let output = Process::spawn(check.current_dir(&folder).env("SQLFLOW_LOG", level)).finish();
        let logged = output.stderr.lines().find(|line| line.contains("misbehaving: logging in with")).unwrap();
        assert!(logged.contains("WARN") && !output.text().contains("hunter"), "{output}");
        assert_eq!(output.text().contains("a detail"), level == "trace");
    }
}

#[test]
fn a_malformed_batch_stops_the_pipeline_before_it_is_spooled() {
    let mut detour = Detour::new("flawed", &MISBEHAVING);
    detour.catch_up(&detour.there).assert_success();
    let sound = detour.back.file.source_url.clone();
    let mut refuse = |flaws: &[(&str, &str)], changes: &str| {
        detour.there.source.sql(changes);
        detour.catch_up(&detour.there).assert_success();
        for (flaw, words) in flaws {
            detour.back.file.source_url = format!("{sound}?flaw={flaw}");
            detour.catch_up(&detour.back).assert_fault("malformed-batch", &[words]);
        }
        detour.back.file.source_url = sound.clone();
        detour.assert_whole();
    };
    let in_a_load = [
        ("stray-key", "a key on"),
        ("null-key", "NULL in the key column id"),
        ("garbage", "bad batch"),
        ("cut-short", "bad batch"),
        ("miscounts", "3 rows"),
    ];
    refuse(&in_a_load, "");
    let in_a_stream =
        [("streams-garbage", "bad batch"), ("streams-a-stranger", "not in the"), ("misnumbers", "numbered")];
    refuse(&in_a_stream, "INSERT INTO item VALUES (3, 'c')");
}

#[test]
fn a_target_cannot_ask_for_an_excluded_table_through_its_checkpoint() {
    let mut detour = Detour::new("flawed", &MISBEHAVING);
    detour
        .there
        .source
        .sql("CREATE TABLE private (id integer PRIMARY KEY, v text); INSERT INTO private VALUES (1, 'x')");
    detour.there.file.source_keys = "exclude_tables = [\"private\"]\n".into();
    detour.catch_up(&detour.there).assert_success();
    let honest = detour.there.file.target_url.clone();
    detour.there.file.target_url += "?flaw=asks-for-more";
    let output = detour.catch_up(&detour.there);
    output.assert_fault("checkpoint-altered", &["private"]);

    // With no record of its own, capture asks the source.
    fs::remove_dir_all(detour.there.state_dir()).unwrap();
    detour.catch_up(&detour.there).assert_fault("checkpoint-altered", &["private"]);
    detour.there.file.target_url = honest;
    detour.catch_up(&detour.there).assert_success();
}

#[test]
fn a_plugin_reads_only_a_log_folder_that_the_pipeline_names() {
    let mut detour = Detour::new("flawed", &MISBEHAVING);
    detour.catch_up(&detour.there).assert_success();
    detour.back.file.source_keys = "capture = \"log-files\"\n".into();
    detour.catch_up(&detour.back).assert_fault("path-denied", &["log_folder"]);
}
