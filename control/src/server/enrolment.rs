//! Joining, and agents' certificates.

use std::time::Duration;

use super::agents::revoked;
use super::plane::Plane;
use super::records::Agent;
use super::store::State;
use crate::api::admin::{Approval, IssuedToken};
use crate::api::agent::{Facts, Join};
use crate::spec::check_name;
use crate::status::Fault;
use crate::time::Timestamp;
use crate::tls::{AgentCertificate, CertificateRequest};
use crate::token::{JoinToken, Token};

const MAX_TOKEN_SECONDS: u64 = 30 * 24 * 3600;
const MAX_FACTS_BYTES: usize = 32 << 10;

impl Plane {
    pub async fn issue_join_token(&self, valid_seconds: u64) -> Result<IssuedToken, Fault> {
        if !(1..=MAX_TOKEN_SECONDS).contains(&valid_seconds) {
            return Err(Fault::bad_request("a join token lasts from 1 second to 30 days"));
        }
        let token = JoinToken { ca: self.ca, secret: Token::generate() };
        let expires_at = Timestamp::now() + Duration::from_secs(valid_seconds);
        let issue = |state: &mut State| {
            state.join_tokens.insert(token.secret.hash(), expires_at);
            Ok(())
        };
        self.store.edit(issue).await?;
        Ok(IssuedToken { token: token.reveal(), expires_at: Some(expires_at) })
    }

    /// Gives the agent's first certificate.
    pub async fn join(&self, token: &Token, join: Join) -> Result<String, Fault> {
        let Join { name, certificate_request, sealing_key, facts } = join;
        check_name(&name).map_err(Fault::bad_request)?;
        check_facts(&facts)?;
        let (request, terms) = (CertificateRequest::parse(&certificate_request)?, self.terms(&name, Timestamp::now()));
        let agent = Agent {
            name: name.clone(),
            approval: Approval::Pending,
            facts,
            sealing_key,
            certified_at: terms.issued_at,
            certificate_expires_at: terms.expires_at,
            join_key: Some(request.key()),
            standby_for: None,
        };
        // A refusal stores nothing, which leaves the token good for another name.
        let enrol = |state: &mut State| {
            if state.agents.get(&name).is_some_and(|known| known.join_key == agent.join_key) {
                return Ok(());
            }
            if state.join_tokens.remove(&token.hash()).is_none_or(|expires_at| expires_at.has_passed()) {
                return Err(Fault::needs_operator("bad-token", "the join token is used up, expired or unknown")
                    .with_advice("Make a new one with `sqlflow agents token`."));
            }
            if state.agents.get(&name).is_some() {
                return Err(Fault::needs_operator("name-taken", format!("another agent has joined as {name}"))
                    .with_advice("Give another --name, or that agent's --state-dir."));
            }
            state.agents.insert(&name, agent.clone());
            Ok(())
        };
        self.store.edit(enrol).await?;
        tracing::info!(agent = name, "an agent has joined and awaits approval");
        self.authority.certify_agent(&request, &terms)
    }

    pub fn renew(&self, present: &AgentCertificate, certificate_request: &str) -> Result<String, Fault> {
        let issued_at = Timestamp::now().max(present.issued_at + Duration::from_millis(1));
        let terms = self.terms(&present.name, issued_at);
        self.authority.certify_agent(&CertificateRequest::parse(certificate_request)?, &terms)
    }

    fn terms(&self, name: &str, issued_at: Timestamp) -> AgentCertificate {
        AgentCertificate {
            name: name.to_owned(),
            issued_at,
            expires_at: issued_at + self.settings.certificate_lifetime,
        }
    }

    /// Accepts a later certificate than the one on record, even one that a restored store has never heard of.
    pub async fn admit(&self, certificate: &AgentCertificate) -> Result<Approval, Fault> {
        let AgentCertificate { name, issued_at, expires_at } = certificate;
        let judge = |state: &State| match state.agents.get(name).filter(|agent| agent.certified_at <= *issued_at) {
            None => Err(Fault::needs_operator("bad-token", "the control plane does not know this agent's certificate")
                .with_advice("The agent was forgotten, or a copy of its state folder has renewed the certificate.")),
            Some(agent) if agent.approval == Approval::Revoked => Err(revoked(name)),
            Some(agent) => Ok((agent.approval, agent.certified_at == *issued_at && agent.join_key.is_none())),
        };
        if let Ok((approval, true)) = judge(&self.store.state()) {
            return Ok(approval);
        }
        self.store.sync().await?;
        let adopt = |state: &mut State| {
            let (approval, _) = judge(state)?;
            let agent = state.agent_mut(name)?;
            (agent.certified_at, agent.certificate_expires_at, agent.join_key) = (*issued_at, *expires_at, None);
            Ok(approval)
        };
        self.store.edit(adopt).await
    }
}

/// An agent's facts are stored and shown before it is trusted, so they must be small and well-formed.
pub fn check_facts(facts: &Facts) -> Result<(), Fault> {
    if serde_json::to_vec(facts).expect("plain data").len() > MAX_FACTS_BYTES {
        return Err(Fault::needs_operator("too-large", "the agent's names, addresses and plugins take over 32 KiB"));
    }
    if !facts.host_names.iter().all(|host| sqlflow_relay::identity::is_server_name(host)) {
        return Err(Fault::bad_request("one of the agent's host names is not a host name"));
    }
    Ok(())
}
