//! A pairing's state, its dial candidates and its firewall rule.

use std::collections::HashSet;

use crate::api::admin::{FirewallRule, PairRequest, PairingInfo, PairingState};
use crate::api::agent::Facts;
use crate::server::plane::Plane;
use crate::server::records::Pairing;
use crate::server::store::State;
use crate::status::Fault;

impl Plane {
    pub fn describe_pairings(&self) -> Vec<PairingInfo> {
        let state = self.store.state();
        state.pairings.values().map(|pairing| state.describe_pairing(pairing)).collect()
    }

    pub fn describe_pairing(&self, capture: &str, apply: &str) -> Result<PairingInfo, Fault> {
        let state = self.store.state();
        if let Some(pairing) = state.pairing(capture, apply) {
            return Ok(state.describe_pairing(pairing));
        }
        state.agent(capture).and(state.agent(apply))?;
        let proposal = state.propose(capture, apply, &PairRequest::default(), self.settings.relay_port)?;
        Ok(PairingInfo { state: PairingState::NotPaired, pins: None, ..state.describe_pairing(&proposal) })
    }
}

impl State {
    pub(super) fn pairing_state(&self, pairing: &Pairing) -> (PairingState, Option<Fault>) {
        let Pairing { capture, apply, pins, verdict, verifying_until, .. } = pairing;
        let Some(pins) = pins else { return (PairingState::AwaitingIdentity, None) };
        let has_new_key = |agent: &str, pin| self.facts(agent).relay_key.is_some_and(|key| key != pin);
        let rekeyed =
            [(capture, pins.capture), (apply, pins.apply)].into_iter().find(|(it, pin)| has_new_key(it, *pin));
        match (verdict, rekeyed) {
            _ if verifying_until.is_some_and(|until| !until.has_passed()) => (PairingState::Verifying, None),
            (Some(Err(fault)), _) => (PairingState::Failed, Some(fault.clone())),
            (_, Some((agent, _))) => {
                let message =
                    format!("pairing failed at step identity: agent {agent} has another key than the pinned one");
                (
                    PairingState::Failed,
                    Some(Fault::needs_operator("identity", message).with_advice(advice("identity", pairing))),
                )
            }
            (Some(Ok(())), None) => (PairingState::Verified, None),
            (None, None) => (PairingState::Ready, None),
        }
    }

    /// The relay host, the apply agent's names, and its addresses.
    pub(super) fn candidates(&self, pairing: &Pairing) -> Vec<String> {
        let reported = self.facts(&pairing.apply).hosts_for(self.facts(&pairing.capture));
        // An endpoint stays a candidate even if the agent no longer reports it.
        let mut seen = HashSet::new();
        pairing
            .host
            .clone()
            .into_iter()
            .chain(reported)
            .chain(pairing.endpoint.clone())
            .filter(|it| seen.insert(it.clone()))
            .collect()
    }

    pub(super) fn pairing_rule(&self, Pairing { capture, apply, host, port, dial_port, .. }: &Pairing) -> FirewallRule {
        let mut rule = self.firewall_rule(apply, *port, capture);
        if dial_port != port {
            let outside = host.as_deref().unwrap_or(&rule.on_host);
            rule.text =
                format!("{}, and forward port {dial_port} of {outside} to it.", rule.text.trim_end_matches('.'));
        }
        rule
    }

    pub fn firewall_rule(&self, listener: &str, port: u16, dialer: &str) -> FirewallRule {
        let own = self.facts(listener);
        let on_host = own.host_names.first().cloned().or(own.addresses.first().map(ToString::to_string));
        let (on_host, role) =
            (on_host.unwrap_or(listener.to_owned()), if own.broker.is_some() { "broker" } else { "agent" });
        let dialers = self.facts(dialer).addresses.iter();
        let has_only_loopback = dialers.clone().all(|address| address.is_loopback());
        let from_addresses: Vec<_> =
            dialers.filter(|it| !it.is_loopback() || has_only_loopback).map(ToString::to_string).collect();
        let from = if from_addresses.is_empty() { String::new() } else { format!(" ({})", from_addresses.join(", ")) };
        let text = format!("Allow inbound TCP port {port} on {on_host} ({role} {listener}) from agent {dialer}{from}.");
        FirewallRule {
            port,
            on_agent: listener.to_owned(),
            on_host,
            from_agent: dialer.to_owned(),
            from_addresses,
            text,
        }
    }

    fn describe_pairing(&self, pairing: &Pairing) -> PairingInfo {
        let (state, failure) = self.pairing_state(pairing);
        let (candidates, firewall) = (self.candidates(pairing), self.pairing_rule(pairing));
        let pipelines = self.users_of(&pairing.capture, &pairing.apply).map(|it| it.name.clone()).collect();
        let Pairing { capture, apply, host, port, dial_port, bandwidth, pins, endpoint, dials, .. } = pairing.clone();
        PairingInfo {
            capture,
            apply,
            state,
            failure,
            host,
            port,
            dial_port,
            endpoint,
            candidates,
            dials,
            firewall,
            pins,
            bandwidth,
            pipelines,
        }
    }

    fn facts(&self, agent: &str) -> &Facts {
        &self.agents.get(agent).expect("revoking an agent removes its pairings").facts
    }
}

pub(super) fn advice(step: &str, Pairing { capture, apply, .. }: &Pairing) -> String {
    match step {
        "dns" => format!("Pair again with a --host that the machine of {capture} resolves, or with an address."),
        "tcp" => format!(
            "Behind a NAT, pair again with --host and --dial-port. Then run `sqlflow relay verify {capture} {apply}`."
        ),
        "identity" => {
            format!("If that agent's key was replaced on purpose, run `sqlflow relay pair {capture} {apply}`.")
        }
        _ => "Check that the host and the port lead to the apply agent, with no proxy that ends TLS in between."
            .to_owned(),
    }
}
