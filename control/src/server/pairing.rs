//! Pairing: the apply agent pins the capture agent and listens, and the capture agent proves the way with a dial.
//!
//! Only a pairing that passed is stored, so one that fails changes nothing.

use std::collections::hash_map::Entry;
use std::net::IpAddr;
use std::num::NonZeroU16;

use sqlflow_relay::net::DEFAULT_PORT;

use super::plane::{Fleet, OnDrop, Plane};
use crate::api::admin::{Approval, Bandwidth, PairRequest, Pairing, PairingInfo, PairingState};
use crate::api::agent::{Listen, Request};
use crate::spec::PipelineName;
use crate::status::Fault;

/// What an apply agent is asked to listen for.
#[derive(Clone)]
pub struct Proposal {
    capture: String,
    host: Option<String>,
    port: u16,
}

impl Plane {
    pub async fn pair(&self, request: PairRequest) -> Result<PairingInfo, Fault> {
        check_request(&request)?;
        let agents @ [capture, apply] = [request.capture.as_str(), request.apply.as_str()];
        self.until_online(&agents).await?;

        // An apply agent has one listener, so its pairings are tested one at a time.
        let take_turn = |fleet: &mut Fleet| {
            let (proposal, in_use) = fleet.propose(&request)?;
            let Entry::Vacant(turn) = fleet.proposals.entry(apply.to_owned()) else { return Ok(None) };
            Ok(Some((turn.insert(proposal).clone(), in_use)))
        };
        let (Proposal { host, port, .. }, in_use) = self.until(&agents, take_turn).await?;
        let _end_of_turn = OnDrop::new(|| self.edit(|fleet| drop(fleet.proposals.remove(apply))));

        let reported_hosts = self.ask(apply, Request::Listening, &agents, |_| Ok(())).await?;
        let (hosts, dial_port) = match in_use {
            Some(pairing) => (vec![pairing.dial_host], pairing.dial_port),
            None => (host.clone().map_or(reported_hosts, |host| vec![host]), request.dial_port.map_or(port, u16::from)),
        };
        let verify = Request::Verify { peer: self.fleet().agent(apply)?.key, hosts, port: dial_port };
        let dial_host = self.ask(capture, verify, &agents, |_| Ok(())).await?.concat();

        let bandwidth = match request.bandwidth {
            None => self.fleet().store.pairing(capture, apply)?.and_then(|present| present.bandwidth),
            Some(Bandwidth::Unlimited) => None,
            Some(Bandwidth::Capped(rate)) => Some(rate),
        };
        let pairing = Pairing {
            capture: capture.to_owned(),
            apply: apply.to_owned(),
            host,
            port,
            dial_host,
            dial_port,
            bandwidth,
        };
        self.edit(|fleet| fleet.keep(pairing))
    }

    pub fn pairings(&self) -> Result<Vec<PairingInfo>, Fault> {
        let fleet = self.fleet();
        fleet.store.pairings()?.into_iter().map(|pairing| fleet.describe(pairing)).collect()
    }
}

fn check_request(request: &PairRequest) -> Result<(), Fault> {
    if request.capture == request.apply {
        return Err(Fault::needs_operator("bad-request", "an agent needs no pairing with itself")
            .with_advice("Leave `apply_on` out, and the capture agent applies the target."));
    }
    let is_host =
        |host: &str| host.parse::<IpAddr>().is_ok() || matches!(url::Host::parse(host), Ok(url::Host::Domain(_)));
    if !request.host.as_deref().is_none_or(is_host) {
        return Err(Fault::needs_operator("bad-request", "the relay host is not a host name or an IP address")
            .with_advice("Give it without brackets, and its port with --port."));
    }
    Ok(())
}

impl Fleet {
    pub fn verified_pairing(&self, capture: &str, apply: &str) -> Result<Pairing, Fault> {
        self.store.pairing(capture, apply)?.ok_or_else(|| {
            Fault::needs_operator("not-paired", format!("agent {capture} has no verified pairing with agent {apply}"))
                .with_advice(format!("Run `sqlflow relay pair {capture} {apply}`."))
        })
    }

    /// The one listener that serves all of an apply agent's pairings, and the one under test.
    pub fn listener_of(&self, apply: &str) -> Result<Option<Listen>, Fault> {
        let pairings = self.store.pairings_to(apply)?.into_iter();
        let mut wanted: Vec<_> =
            pairings.map(|Pairing { capture, host, port, .. }| Proposal { capture, host, port }).collect();
        if let Some(proposal) = self.proposals.get(apply) {
            wanted.retain(|kept| kept.capture != proposal.capture && kept.port == proposal.port);
            wanted.push(proposal.clone());
        }
        let Some(Proposal { host, port, .. }) = wanted.first().cloned() else { return Ok(None) };
        let mut listen = Listen { host, port, peers: Vec::new() };
        for one in wanted {
            listen.host.take_if(|host| one.host.as_ref() != Some(host));
            let capture = self.agent(&one.capture)?;
            listen.peers.extend((capture.approval == Approval::Approved).then_some(capture.key));
        }
        Ok(Some(listen))
    }

    /// Fills in what the request leaves out. Also gives the present pairing if pipelines use it: it is then only
    /// verified again.
    fn propose(&self, request: &PairRequest) -> Result<(Proposal, Option<Pairing>), Fault> {
        let pairings = self.store.pairings_to(&request.apply)?;
        let port = request.port.map(u16::from).or(pairings.first().map(|pairing| pairing.port)).unwrap_or(DEFAULT_PORT);
        let mut proposal = Proposal { capture: request.capture.clone(), host: request.host.clone(), port };
        let mut in_use = None;
        for pairing in pairings {
            let is_requested = pairing.capture == request.capture;
            let moves_host = |host: &String| *host != pairing.dial_host;
            let moves_port = |dial_port: NonZeroU16| dial_port.get() != pairing.dial_port;
            let moves_endpoint =
                request.host.as_ref().is_some_and(moves_host) || request.dial_port.is_some_and(moves_port);
            if pairing.port != port || (is_requested && moves_endpoint) {
                self.check_unused(&pairing)?;
            } else if is_requested && !self.users_of(&pairing)?.is_empty() {
                proposal.host = pairing.host.clone();
                in_use = Some(pairing);
            }
        }
        Ok((proposal, in_use))
    }

    /// Checks once more, since an agent may have been revoked or a pipeline made during the dial.
    fn keep(&self, pairing: Pairing) -> Result<PairingInfo, Fault> {
        self.approved_agent(&pairing.capture)?;
        self.approved_agent(&pairing.apply)?;
        self.store.atomically(|| {
            for old in self.store.pairings_to(&pairing.apply)? {
                let has_moved = old != Pairing { bandwidth: old.bandwidth, ..pairing.clone() };
                if old.port != pairing.port || (old.capture == pairing.capture && has_moved) {
                    self.check_unused(&old)?;
                    self.store.delete_pairing(&old)?;
                }
            }
            self.store.save_pairing(&pairing)
        })?;
        tracing::info!("agent {} reaches agent {} at {}", pairing.capture, pairing.apply, pairing.dial_host);
        self.describe(pairing)
    }

    fn check_unused(&self, pairing: &Pairing) -> Result<(), Fault> {
        let users = self.users_of(pairing)?;
        if users.is_empty() {
            return Ok(());
        }
        let users = users.iter().map(PipelineName::as_str).collect::<Vec<_>>().join(", ");
        let Pairing { apply, port, dial_host, dial_port, .. } = pairing;
        let message = format!(
            "pairing failed at step pinned: agent {apply} listens on port {port} and is dialed at {dial_host} port \
             {dial_port}, which cannot change while pipelines use it: {users}"
        );
        Err(Fault::needs_operator("pinned", message)
            .with_advice("Keep that endpoint, or delete those pipelines first."))
    }

    fn users_of(&self, pairing: &Pairing) -> Result<Vec<PipelineName>, Fault> {
        let mut pipelines = self.store.pipelines_on(&pairing.apply)?;
        pipelines
            .retain(|pipeline| pipeline.runs_on == pairing.capture && pipeline.relayed_to() == Some(&pairing.apply));
        Ok(pipelines.into_iter().map(|pipeline| pipeline.spec.name).collect())
    }

    fn describe(&self, pairing: Pairing) -> Result<PairingInfo, Fault> {
        Ok(PairingInfo { pipelines: self.users_of(&pairing)?, state: PairingState::Verified, pairing })
    }
}
