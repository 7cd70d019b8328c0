//! A pairing's states, its port and its keys, on loopback.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::{fs, thread};

use serde_json::{Value, json};
use sqlflow_tests::Member::{Agent, Apply, Capture, Control};
use sqlflow_tests::{Fleet, Launch, Pipeline, Port, Proxy, eventually};

use crate::{ITEMS, start_relayed, sync_relayed};

fn pairing(fleet: &Fleet) -> Value {
    fleet.json(&["relay", "show", "capture", "apply", "--json"])
}

#[test]
fn a_pairing_passes_through_its_states_and_only_a_verified_one_takes_a_pipeline() {
    let (mut fleet, pipeline, forwarded) = (Fleet::unpaired(), Pipeline::new(ITEMS), Port::reserve());
    let assert_refused_as = |fleet: &Fleet, state: &str| {
        eventually(state, || pairing(fleet)["state"] == state);
        fleet.apply(&pipeline.file).assert_fault("not-paired", &["capture apply"]);
    };
    assert_refused_as(&fleet, "not-paired");
    fleet.process(Apply).suspend();
    fleet.pair(&["--skip-verify", "--dial-port", &forwarded.to_string()]).assert_success();
    assert_eq!([&pairing(&fleet)["state"], &pairing(&fleet)["failure"]], [&json!("awaiting-identity"), &Value::Null]);
    fleet.process(Apply).resume();
    assert_refused_as(&fleet, "ready");

    // The forward comes late, as when a firewall is opened during the dial.
    let verify = fleet.spawn_command(&["relay", "verify", "capture", "apply"], "");
    assert_refused_as(&fleet, "verifying");
    let _forward = Proxy::between(forwarded.number(), fleet.relay_port.number());
    verify.finish().assert_success();
    assert_eq!([&pairing(&fleet)["state"], &pairing(&fleet)["endpoint"]], ["verified", "127.0.0.1"]);
    start_relayed(&fleet, &pipeline);
}

#[test]
fn another_service_on_the_port_fails_at_tls_and_a_port_that_is_taken_at_listen() {
    let (fleet, web) = (Fleet::unpaired(), TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    let port = web.local_addr().unwrap().port().to_string();
    fleet
        .command(&["relay", "pair", "capture", "apply", "--host", "127.0.0.1", "--port", &port])
        .assert_fault("listen", &[&port]);
    let serving = thread::spawn(move || web.accept().unwrap().0.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n"));
    fleet.pair(&["--dial-port", &port]).assert_fault("tls", &["step tls", "relay port"]);
    serving.join().unwrap().unwrap();
    assert_eq!([&pairing(&fleet)["state"], &pairing(&fleet)["failure"]["code"]], ["failed", "tls"]);
    fleet.pair(&[]).assert_success();
}

fn a_new_key_fails_verify_until_the_agents_are_paired_again(agent: sqlflow_tests::Member) {
    let (mut fleet, pipeline) = (Fleet::start(), Pipeline::new(ITEMS));
    start_relayed(&fleet, &pipeline);
    fleet.take(agent).terminate().assert_success();
    fs::remove_file(fleet.state_dir(agent).join("relay.key")).unwrap();
    fleet.start_member(agent);
    pipeline.source.sql("INSERT INTO item VALUES (3)");

    fleet
        .command(&["relay", "verify", "capture", "apply"])
        .assert_fault("identity", &["step identity", "relay pair capture apply"]);
    fleet.wait_until(&pipeline.file.name, "caught-up").assert_fault("identity", &["key"]);
    assert_eq!(pipeline.target.count("item"), 2);
    fleet.command(&["relay", "pair", "capture", "apply"]).assert_success();
    sync_relayed(&fleet, &pipeline);
}

cases! { a_new_key_fails_verify_until_the_agents_are_paired_again;
    a_capture_agents_new_key_needs_a_new_pairing: (Capture),
    an_apply_agents_new_key_needs_a_new_pairing: (Apply),
}

#[test]
fn an_apply_agent_has_one_port_which_its_pipelines_pin() {
    let (mut fleet, pipeline, other_port) = (Fleet::start(), Pipeline::new(ITEMS), Port::reserve());
    let (name, other_port) = (pipeline.file.name.as_str(), other_port.to_string());
    start_relayed(&fleet, &pipeline);
    fleet.add_agent(Agent("second"), Launch::default());
    let pair_second = ["relay", "pair", "second", "apply", "--host", "127.0.0.1", "--json"];
    assert_eq!(fleet.json(&pair_second)["port"], fleet.relay_port.number());

    let moving = [&pair_second[..], &["--port", &other_port]].concat();
    fleet.command(&moving).assert_fault("pinned", &[name]);
    fleet.pair(&["--dial-port", &other_port]).assert_fault("pinned", &[name]);
    fleet.command(&["relay", "pair", "capture", "apply", "--host", "127.0.0.2"]).assert_fault("pinned", &[name]);
    fleet.command(&["relay", "unpair", "capture", "apply"]).assert_fault("pinned", &[name]);
    assert_eq!(pairing(&fleet)["state"], "verified");

    fleet.command(&["pipeline", "delete", name]).assert_success();
    fleet.command(&moving).assert_success();
    assert_eq!(pairing(&fleet)["state"], "ready");
    fleet.command(&["relay", "verify", "capture", "apply"]).assert_success().assert_mentions(&[&other_port]);
}

#[test]
fn the_port_setting_is_proposed_for_new_listeners_only() {
    let mut fleet = Fleet::start();
    let proposed = |fleet: &Fleet, from, to| fleet.json(&["relay", "show", from, to, "--json"])["port"].clone();
    assert_eq!(proposed(&fleet, "apply", "capture"), 7420);
    let file = fleet.state_dir(Control).join("settings.toml");
    fs::write(&file, "\u{feff}[Relay]\r\nListenPort = 7500\r\n").unwrap();
    let config = Launch::with(&["--config", file.to_str().unwrap()]);
    for (launch, port) in [
        (config.clone(), 7500),
        (Launch { options: config.options, ..Launch::setting("Relay__ListenPort", 7600) }, 7600),
    ] {
        fleet.take(Control).terminate().assert_success();
        fleet.launch(Control, launch);
        assert_eq!(
            [proposed(&fleet, "apply", "capture"), proposed(&fleet, "capture", "apply")],
            [port, fleet.relay_port.number()]
        );
    }
    for (text, word) in
        [("[Relay]\nListenPort = 70000", "1 to 65535"), ("[relay]\nListenPort = 1", "[Relay] ListenPort")]
    {
        fs::write(&file, text).unwrap();
        let control =
            ["control", "--listen", "127.0.0.1:0", "--state-dir", "unused", "--config", file.to_str().unwrap()];
        fleet.command(&control).assert_error(&[word]);
    }
}
