//! Pairing between hosts with real addresses, firewalls and NAT.

use std::sync::Arc;

use serde_json::{Value, json};
use sqlflow_tests::Member::{Apply, Capture};
use sqlflow_tests::{Fleet, Host, Launch, Output, Pipeline};

use crate::{ITEMS, skipped};

struct Network {
    fleet: Fleet,
    capture: Arc<Host>,
    apply: Arc<Host>,
    _others: Vec<Arc<Host>>,
}

/// The apply agent is at 10.1.0.3, or behind a gateway of that address which forwards port 9000 to its 7420.
fn network(is_behind_nat: bool) -> Option<Network> {
    let Some(control) = Host::switch("control-host", "10.1.0.1") else {
        skipped("it needs user and network namespaces, iproute2 and nftables");
        return None;
    };
    let (capture, mut others) = (control.plug_in("source-host", "10.1.0.2"), Vec::new());
    let apply = if is_behind_nat {
        let gateway = control.plug_in("gateway", "10.1.0.3");
        gateway.add_lan("10.2.0.1");
        gateway.run(
            "echo 1 > /proc/sys/net/ipv4/ip_forward && nft 'add table nat
             add chain nat in { type nat hook prerouting priority -100; }
             add rule nat in tcp dport 9000 dnat to 10.2.0.2:7420
             add chain nat out { type nat hook postrouting priority 100; }
             add rule nat out oifname eth0 masquerade'",
        );
        let apply = gateway.plug_in("target-host", "10.2.0.2");
        apply.run("ip route add 10.1.0.0/24 via 10.2.0.1");
        others.push(gateway);
        apply
    } else {
        control.plug_in("target-host", "10.1.0.3")
    };
    let mut fleet = Fleet::of_control(Launch::on(&control));
    fleet.add_agent(Capture, Launch::on(&capture));
    fleet.add_agent(Apply, Launch::on(&apply));
    Some(Network { fleet, capture, apply, _others: others })
}

impl Network {
    fn relay(&self, verb: &str, options: &[&str]) -> Output {
        self.fleet.command(&[&["relay", verb, "capture", "apply"], options].concat())
    }

    fn pairing(&self) -> Value {
        self.fleet.json(&["relay", "show", "capture", "apply", "--json"])
    }

    fn endpoint_after_pairing(&self, options: &[&str]) -> Value {
        self.relay("pair", options).assert_success();
        self.pairing()["endpoint"].clone()
    }

    fn bound_address(&self) -> String {
        self.apply.run("ss -Hltn sport 7420").split_whitespace().nth(3).unwrap().to_owned()
    }
}

#[test]
fn the_earliest_candidate_that_answers_becomes_the_endpoint() {
    let Some(network) = network(false) else { return };
    let before = network.pairing();
    assert_eq!(before["candidates"], json!(["target-host", "10.1.0.3"]));
    let rule = "Allow inbound TCP port 7420 on target-host (agent apply) from agent capture (10.1.0.2).";
    assert_eq!(before["firewall"]["text"], rule);

    assert_eq!(network.endpoint_after_pairing(&[]), "10.1.0.3");
    assert_eq!(network.pairing()["dials"][0]["failure"]["code"], "dns");
    assert_eq!(network.bound_address(), "*:7420");
    network.capture.resolves(&["10.1.0.3 target-host relay.example"]);
    assert_eq!(network.endpoint_after_pairing(&[]), "target-host");
    assert_eq!(network.endpoint_after_pairing(&["--host", "relay.example"]), "relay.example");
    assert_eq!(network.pairing()["candidates"], json!(["relay.example", "target-host", "10.1.0.3"]));
    assert_eq!(network.endpoint_after_pairing(&["--host", "10.1.0.3"]), "10.1.0.3");
    assert_eq!(network.bound_address(), "10.1.0.3:7420");
}

#[test]
fn a_forwarded_port_works_and_a_name_that_does_not_resolve_fails_at_dns() {
    let Some(network) = network(true) else { return };
    let by_name = ["--host", "gateway.example", "--dial-port", "9000"];
    network.relay("pair", &by_name).assert_fault("dns", &["cannot resolve gateway.example", "--host"]);
    assert_eq!(network.endpoint_after_pairing(&["--host", "10.1.0.3", "--dial-port", "9000"]), "10.1.0.3");
    assert_eq!(network.bound_address(), "*:7420");
    network.relay("show", &[]).assert_mentions(&["TCP port 7420 on target-host", "forward port 9000 of 10.1.0.3"]);
}

fn a_firewall_fails_at_tcp(verdict: &str, cause: &str) {
    let Some(network) = network(false) else { return };
    let rules = format!(
        "add table f; add chain f in {{ type filter hook input priority 0; }}; add rule f in tcp dport 7420 {verdict}"
    );
    network.apply.run(&format!("nft '{rules}'"));
    network.relay("pair", &[]).assert_fault("tcp", &["10.1.0.3 port 7420", cause, "Allow inbound TCP port 7420"]);
    network.apply.run("nft flush ruleset");
    network.relay("verify", &[]).assert_success();
}

cases! { a_firewall_fails_at_tcp;
    a_firewall_that_drops_fails_at_tcp: ("drop", "timed out"),
    a_firewall_that_rejects_fails_at_tcp: ("reject with tcp reset", "refused"),
}

#[test]
fn an_endpoint_does_not_move_under_a_pipeline_and_localhost_is_the_agents_own() {
    let (Some(network), pipeline) = (network(false), Pipeline::new(ITEMS)) else { return };
    network.capture.resolves(&["10.1.0.3 target-host"]);
    assert_eq!(network.endpoint_after_pairing(&[]), "target-host");
    // The databases are on this machine's loopback, which is not the agents'.
    network
        .fleet
        .command(&["connection", "test", "apply", &pipeline.target.url()])
        .assert_fault("connect-failed", &["refused"]);
    network.fleet.apply(&pipeline.file).assert_fault("connect-failed", &[]);

    network.capture.resolves(&[]);
    for verb in ["verify", "pair"] {
        network.relay(verb, &[]).assert_fault("pinned", &["10.1.0.3 answers", &pipeline.file.name, "delete"]);
        assert_eq!(network.pairing()["endpoint"], "target-host");
    }
    network.fleet.command(&["pipeline", "delete", &pipeline.file.name]).assert_success();
    assert_eq!(network.endpoint_after_pairing(&[]), "10.1.0.3");
}
