//! Joining, approval and revocation.

use super::pipelines::set_intent;
use super::plane::{Fleet, Plane, revoked};
use super::store::{Agent, Intent, unix_seconds};
use crate::api::admin::{AgentInfo, Approval, IssuedToken};
use crate::api::agent::Join;
use crate::spec::check_name;
use crate::status::Fault;
use crate::token::{JoinToken, Token};

const MAX_TOKEN_SECONDS: u64 = 30 * 24 * 3600;
const MAX_HOST_NAME_CHARS: usize = 253;

impl Plane {
    pub fn issue_token(&self, valid_seconds: u64) -> Result<IssuedToken, Fault> {
        if !(1..=MAX_TOKEN_SECONDS).contains(&valid_seconds) {
            return Err(Fault::needs_operator("bad-request", "a join token lasts from 1 second to 30 days"));
        }
        let token = JoinToken { ca: self.ca, secret: Token::generate() };
        let expires_at = unix_seconds() + valid_seconds as i64;
        self.fleet().store.add_join_token(&token.secret, expires_at)?;
        Ok(IssuedToken { token: token.reveal(), expires_at_unix_seconds: expires_at })
    }

    pub fn join(&self, join_token: &Token, join: Join) -> Result<(), Fault> {
        let Join { name, token, key, host_name } = join;
        check_name(&name).map_err(|error| Fault::needs_operator("bad-request", error))?;
        let fleet = self.fleet();
        let store = &fleet.store;
        match store.agent_with_token(&token)? {
            Some(known) if known.name == name => return Ok(()),
            Some(known) => {
                return Err(Fault::needs_operator(
                    "already-joined",
                    format!("this agent has joined as {}", known.name),
                )
                .with_advice("Give that name, or another --state-dir."));
            }
            None => {}
        }
        // A refusal rolls back, which leaves the token good for another name.
        store.atomically(|| {
            if !store.take_join_token(join_token)? {
                return Err(Fault::needs_operator("bad-token", "the join token is used up, expired or unknown")
                    .with_advice("Make a new one with `sqlflow agents token`."));
            }
            if store.agent(&name)?.is_some() {
                return Err(Fault::needs_operator("name-taken", format!("another agent has joined as {name}"))
                    .with_advice("Give another --name, or that agent's --state-dir."));
            }
            // This is shown to the operator before the agent is trusted.
            let host_name = host_name.chars().filter(char::is_ascii_graphic).take(MAX_HOST_NAME_CHARS).collect();
            store.add_agent(&Agent { name: name.clone(), approval: Approval::Pending, key, host_name }, &token)
        })?;
        tracing::info!("agent {name} joined and awaits approval");
        Ok(())
    }

    pub fn agents(&self) -> Result<Vec<AgentInfo>, Fault> {
        let fleet = self.fleet();
        Ok(fleet.store.agents()?.into_iter().map(|agent| describe(&fleet, agent)).collect())
    }

    pub fn approve(&self, name: &str) -> Result<AgentInfo, Fault> {
        self.edit(|fleet| {
            let agent = fleet.agent(name)?;
            if agent.approval == Approval::Revoked {
                return Err(revoked(name));
            }
            let agent = Agent { approval: Approval::Approved, ..agent };
            fleet.store.update_agent(&agent)?;
            tracing::info!("agent {name} is approved");
            Ok(describe(fleet, agent))
        })
    }

    /// The agent cannot be trusted to obey, so its peers are the ones to cut its links and unpin it.
    pub async fn revoke(&self, name: &str) -> Result<AgentInfo, Fault> {
        let (agent, pipelines) = self.edit(|fleet| {
            let store = &fleet.store;
            store.atomically(|| {
                let agent = Agent { approval: Approval::Revoked, ..fleet.agent(name)? };
                store.update_agent(&agent)?;
                let pairings = store.pairings()?;
                let mut its_own = pairings.iter().filter(|pairing| pairing.capture == name || pairing.apply == name);
                its_own.try_for_each(|pairing| store.delete_pairing(pairing))?;
                let paused = store.pipelines_on(name)?.into_iter().map(|one| set_intent(store, one, Intent::Paused));
                Ok((agent, paused.collect::<Result<Vec<_>, _>>()?))
            })
        })?;
        tracing::info!("agent {name} is revoked");
        for pipeline in &pipelines {
            for peer in pipeline.agents().into_iter().filter(|&peer| peer != name) {
                if let Err(fault) = self.until_done(peer, pipeline).await {
                    tracing::warn!("agent {peer} has yet to cut its link with {name}: {}", fault.message);
                }
            }
        }
        Ok(describe(&self.fleet(), agent))
    }
}

fn describe(fleet: &Fleet, agent: Agent) -> AgentInfo {
    let Agent { name, approval, key, host_name } = agent;
    let online = approval != Approval::Revoked && fleet.is_online(&name);
    AgentInfo { name, approval, online, host_name, fingerprint: key.into() }
}
