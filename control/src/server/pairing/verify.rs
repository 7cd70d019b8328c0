//! The dial that proves a pairing.

use std::sync::Arc;
use std::time::Duration;

use super::describe::advice;
use super::{key, not_verified, pinned};
use crate::api::admin::{PairingInfo, PairingState, Pins};
use crate::api::agent::{Dial, Request};
use crate::server::pipelines::names;
use crate::server::plane::Plane;
use crate::server::records::Pairing;
use crate::server::store::State;
use crate::status::{Fault, FaultClass};
use crate::time::Timestamp;

/// Longer than the capture agent tries.
const VERIFYING_LIMIT: Duration = Duration::from_secs(90);
/// In the order in which a dial takes them.
const STEPS: [&str; 4] = ["dns", "tcp", "tls", "identity"];

impl Plane {
    pub async fn verify_with_standby(self: &Arc<Self>, capture: &str, apply: &str) -> Result<PairingInfo, Fault> {
        let pairing = self.verify(capture, apply).await?;
        let standby = self.store.state().standby_of(capture).map(|standby| standby.name.clone());
        if let Some(standby) = standby.filter(|it| pairing.state == PairingState::Verified && self.live.is_online(it))
            && let Err(fault) = self.pair_alike(&standby, &pairing).await
        {
            tracing::warn!("standby {standby} cannot reach agent {apply}: {fault}");
        }
        Ok(pairing)
    }

    /// Dials with the keys that are pinned. A failed dial is no error: the pairing's state tells of it.
    pub async fn verify(self: &Arc<Self>, capture: &str, apply: &str) -> Result<PairingInfo, Fault> {
        let (name, agents) = (key(capture, apply), [capture, apply]);
        self.store.state().check_pair(capture, apply)?;
        self.until_online(&agents).await?;
        let is_pinned = |state: &State| Ok(state.pairings.get(&name).ok_or_else(|| not_verified(capture, apply))?.pins);
        self.until(&agents, is_pinned).await?;

        // In a task of its own, so that a client that hangs up does not leave it verifying.
        let (plane, owned) = (self.clone(), name.clone());
        tokio::spawn(async move { plane.run_verification(&owned).await }).await.expect("it does not panic")?;
        let is_over = |state: &State| {
            Ok(state
                .pairings
                .get(&name)
                .is_none_or(|it| state.pairing_state(it).0 != PairingState::Verifying)
                .then_some(()))
        };
        self.until(&agents, is_over).await?;
        self.describe_pairing(capture, apply)
    }

    async fn run_verification(&self, name: &str) -> Result<(), Fault> {
        let until = Some(Timestamp::now() + VERIFYING_LIMIT);
        let begin = |state: &mut State| {
            let pairing = state.pairings.get_mut(name).filter(|pairing| pairing.pins.is_some());
            let Some(pairing) = pairing else { return Ok(None) };
            pairing.verifying_until = until;
            Ok(Some(pairing.clone()))
        };
        let Some(pairing) = self.store.edit(begin).await? else { return Ok(()) };
        let dials = self.dial(&pairing, pairing.pins.expect("it was chosen for having them")).await;
        let conclude = |state: &mut State| {
            let Some(mut pairing) = state.pairings.get(name).filter(|it| it.verifying_until == until).cloned() else {
                return Ok(());
            };
            pairing.verifying_until = None;
            match &dials {
                Ok(dials) => state.judge(&mut pairing, dials),
                Err(fault) if fault.code == "listen" => {
                    (pairing.verdict, pairing.dials) = (Some(Err(fault.clone())), Vec::new())
                }
                Err(_) => {}
            }
            state.pairings.insert(name, pairing);
            Ok(())
        };
        self.store.edit(conclude).await?;
        dials.err().filter(|fault| fault.code != "listen").map_or(Ok(()), Err)
    }

    async fn dial(&self, pairing: &Pairing, pins: Pins) -> Result<Vec<Dial>, Fault> {
        let (state, agents) = (self.store.state(), [pairing.capture.as_str(), pairing.apply.as_str()]);
        let mut hosts = state.candidates(pairing);
        if state.users_of(agents[0], agents[1]).next().is_some() {
            hosts.sort_by_key(|host| Some(host) != pairing.endpoint.as_ref());
        }
        let still_wanted = |state: &State| {
            let is_current = |it: &Pairing| {
                it.verifying_until.is_some_and(|at| Some(at) == pairing.verifying_until && !at.has_passed())
            };
            let superseded = || Fault::transient("superseded", "another command has changed this pairing meanwhile");
            state.pairing(agents[0], agents[1]).filter(|it| is_current(it)).map(drop).ok_or_else(superseded)
        };
        let listening = Request::Listening { port: pairing.port, peer: pins.capture, names: hosts.clone() };
        self.ask_while::<()>(agents[1], listening, &agents, still_wanted).await?;
        let verify = Request::Verify { peer: pins.apply, hosts, port: pairing.dial_port };
        self.ask_while(agents[0], verify, &agents, still_wanted).await
    }
}

impl State {
    fn judge(&self, pairing: &mut Pairing, dials: &[Dial]) {
        let users = names(self.users_of(&pairing.capture, &pairing.apply));
        let kept = pairing.endpoint.take().zip(users);
        let answered = dials.iter().find(|dial| dial.has_answered).map(|dial| dial.host.clone());
        let verdict = match (&answered, &kept) {
            (Some(host), Some((endpoint, users))) if host != endpoint => {
                Err(pinned(&format!("{host} answers and {endpoint} does not, but the endpoint cannot change"), users))
            }
            (Some(_), _) => Ok(()),
            (None, _) => Err(self.failure(pairing, dials)),
        };
        (pairing.endpoint, pairing.verdict, pairing.dials) =
            (kept.unzip().0.or(answered), Some(verdict), dials.to_vec());
    }

    /// The step is that of the operator's own host, or else of the dial that came furthest.
    fn failure(&self, pairing: &Pairing, dials: &[Dial]) -> Fault {
        let failures = dials.iter().filter_map(|dial| Some((&dial.host, dial.failure.as_ref()?)));
        let rank = |(host, fault): &(&String, &Fault)| {
            (Some(*host) == pairing.host.as_ref(), STEPS.iter().position(|step| *step == fault.code))
        };
        let step = failures.clone().max_by_key(rank).map_or("dns", |(_, fault)| &fault.code);
        let details: String = failures.map(|(_, fault)| format!("\n  {}: {}", fault.code, fault.message)).collect();
        let rule = (step == "tcp").then(|| self.pairing_rule(pairing).text);
        let fault = Fault::transient(step, format!("pairing failed at step {step}:{details}"));
        Fault { class: FaultClass::NeedsOperator, advice: rule, ..fault }.with_more_advice(advice(step, pairing))
    }
}
