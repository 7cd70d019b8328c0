//! Pairing: each agent pins the other's key, the apply agent listens, and the capture agent proves the way with a dial.

mod describe;
mod verify;

use std::collections::BTreeSet;
use std::sync::Arc;

use sqlflow_relay::identity::is_server_name;

use super::pipelines::names;
use super::plane::Plane;
use super::records::{Pairing, Pipeline};
use super::store::State;
use crate::api::admin::{Bandwidth, PairRequest, PairingInfo, PairingState, Pins};
use crate::api::agent::Listen;
use crate::status::Fault;

impl Plane {
    /// Pins the keys that the agents have now, and verifies. The capture agent's standby is then paired alike.
    pub async fn pair(
        self: &Arc<Self>,
        capture: &str,
        apply: &str,
        request: &PairRequest,
    ) -> Result<PairingInfo, Fault> {
        self.pin(capture, apply, request).await?;
        if request.skip_verify {
            self.describe_pairing(capture, apply)
        } else {
            self.verify_with_standby(capture, apply).await
        }
    }

    pub(super) async fn pin(&self, capture: &str, apply: &str, request: &PairRequest) -> Result<(), Fault> {
        if !request.host.as_deref().is_none_or(is_server_name) {
            return Err(Fault::bad_request("the relay host is not a host name or an IP address")
                .with_advice("Give it without brackets, and its port with --port."));
        }
        self.store.state().check_pair(capture, apply)?;
        self.until_online(&[capture, apply]).await?;
        let pin = |state: &mut State| {
            state.check_pair(capture, apply)?;
            let pairing = state.propose(capture, apply, request, self.settings.relay_port)?;
            // An apply agent has one listener, so its other pairings move with it and are to be verified again.
            let has_moved = |other: &Pairing| other.apply == apply && other.port != pairing.port;
            state.pairings.update(has_moved, |other| {
                let dial_port = if other.dial_port == other.port { pairing.port } else { other.dial_port };
                (other.port, other.dial_port, other.endpoint) = (pairing.port, dial_port, None);
                (other.verdict, other.verifying_until) = (None, None);
            });
            state.pairings.insert(key(capture, apply), pairing);
            Ok(())
        };
        self.store.edit(pin).await
    }

    pub async fn unpair(&self, capture: &str, apply: &str) -> Result<PairingInfo, Fault> {
        let unpair = |state: &mut State| match names(state.users_of(capture, apply)) {
            Some(users) => Err(Fault::needs_operator("pinned", format!("pipelines use this pairing: {users}"))
                .with_advice("Delete them, or move their targets, first.")),
            None => {
                state.pairings.remove(&key(capture, apply));
                Ok(())
            }
        };
        self.store.edit(unpair).await?;
        self.describe_pairing(capture, apply)
    }
}

impl State {
    pub fn pairing(&self, capture: &str, apply: &str) -> Option<&Pairing> {
        self.pairings.get(&key(capture, apply))
    }

    pub fn pairings_from(&self, capture: &str) -> impl Iterator<Item = &Pairing> {
        self.pairings.values().filter(move |pairing| pairing.capture == capture)
    }

    fn pairings_to(&self, apply: &str) -> impl Iterator<Item = &Pairing> {
        self.pairings.values().filter(move |pairing| pairing.apply == apply)
    }

    pub fn require_verified(&self, capture: &str, apply: &str) -> Result<(), Fault> {
        match self.pairing(capture, apply).map(|pairing| self.pairing_state(pairing).0) {
            Some(PairingState::Verified) => Ok(()),
            Some(state) => Err(Fault::needs_operator(
                "not-paired",
                format!("the pairing of {capture} with {apply} is {state}, not verified"),
            )
            .with_advice(format!(
                "See `sqlflow relay show {capture} {apply}`, then run `sqlflow relay verify {capture} {apply}`."
            ))),
            None => Err(not_verified(capture, apply)),
        }
    }

    /// The one listener that serves all of an apply agent's pairings.
    pub fn listener_of(&self, apply: &str) -> Option<Listen> {
        let pairings: Vec<_> = self.pairings_to(apply).collect();
        let first = pairings.first()?;
        let names: BTreeSet<_> = pairings.iter().flat_map(|pairing| self.candidates(pairing)).collect();
        Some(Listen {
            host: first.host.clone().filter(|_| pairings.iter().all(|other| other.host == first.host)),
            port: first.port,
            peers: pairings.iter().filter_map(|pairing| Some(pairing.pins?.capture)).collect(),
            names: names.into_iter().collect(),
        })
    }

    /// Ends the wait of the pairings whose agents both have a key by now.
    pub fn pin_new_keys(&mut self) {
        let before = self.clone();
        let keys = |pairing: &Pairing| before.present_keys(&pairing.capture, &pairing.apply);
        self.pairings.update(|it| it.pins.is_none() && keys(it).is_some(), |pairing| pairing.pins = keys(pairing));
    }

    fn present_keys(&self, capture: &str, apply: &str) -> Option<Pins> {
        let key = |agent| self.agents.get(agent)?.facts.relay_key;
        Some(Pins { capture: key(capture)?, apply: key(apply)? })
    }

    fn check_pair(&self, capture: &str, apply: &str) -> Result<(), Fault> {
        if capture == apply {
            return Err(Fault::bad_request("an agent needs no pairing with itself")
                .with_advice("Leave `apply_on` out, and the capture agent applies the target."));
        }
        self.non_broker(capture).and(self.working_agent(apply)).map(drop)
    }

    /// Fills in what the request leaves out. A pairing that pipelines use keeps its endpoint.
    fn propose(&self, capture: &str, apply: &str, request: &PairRequest, new_port: u16) -> Result<Pairing, Fault> {
        let present_port = self.pairings_to(apply).next().map(|pairing| pairing.port);
        let port = request.port.map(u16::from).or(present_port).unwrap_or(new_port);
        if let Some(present_port) = present_port.filter(|present| *present != port)
            && let Some(users) = names(self.pipelines.values().filter(|pipeline| pipeline.relays_to(apply)))
        {
            return Err(pinned(&format!("agent {apply} listens on port {present_port}, which cannot change"), &users));
        }
        let present = self.pairing(capture, apply);
        let mut pairing = Pairing {
            capture: capture.to_owned(),
            apply: apply.to_owned(),
            host: request.host.clone(),
            port,
            dial_port: request.dial_port.map_or(port, u16::from),
            bandwidth: match request.bandwidth {
                None => present.and_then(|present| present.bandwidth),
                Some(Bandwidth::Unlimited) => None,
                Some(Bandwidth::Capped(rate)) => Some(rate),
            },
            pins: self.present_keys(capture, apply),
            endpoint: None,
            verdict: None,
            dials: Vec::new(),
            verifying_until: None,
        };
        if let Some(Pairing { endpoint: Some(endpoint), host, dial_port, .. }) = present
            && let Some(users) = names(self.users_of(capture, apply))
        {
            let moves_host = request.host.as_ref().is_some_and(|new| new != endpoint && Some(new) != host.as_ref());
            if moves_host || request.dial_port.is_some_and(|new| new.get() != *dial_port) {
                return Err(pinned(&format!("the endpoint {endpoint} port {dial_port} cannot change"), &users));
            }
            (pairing.endpoint, pairing.dial_port) = (Some(endpoint.clone()), *dial_port);
            pairing.host = pairing.host.or(host.clone());
        }
        Ok(pairing)
    }

    fn users_of(&self, capture: &str, apply: &str) -> impl Iterator<Item = &Pipeline> {
        self.pipelines
            .values()
            .filter(move |it| (it.captured_by == capture || it.runs_on == capture) && it.relays_to(apply))
    }
}

fn key(capture: &str, apply: &str) -> String {
    format!("{capture}/{apply}")
}

fn pinned(what: &str, users: &str) -> Fault {
    Fault::needs_operator("pinned", format!("pairing failed at step pinned: {what} while pipelines use it: {users}"))
        .with_advice("Keep it as it is, or delete those pipelines first.")
}

pub fn not_verified(capture: &str, apply: &str) -> Fault {
    Fault::needs_operator("not-paired", format!("agent {capture} has no verified pairing with agent {apply}"))
        .with_advice(format!("Run `sqlflow relay pair {capture} {apply}`."))
}
