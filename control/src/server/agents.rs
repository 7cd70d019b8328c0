//! Approving, revoking and describing agents.

use futures_util::future::join_all;

use super::plane::Plane;
use super::records::{Agent, Pipeline};
use super::store::State;
use crate::api::admin::{AgentInfo, AgentState, Approval};
use crate::api::agent::{Generation, Intent, REVOKED};
use crate::spec::shown_name;
use crate::status::Fault;

impl Plane {
    pub fn describe_agents(&self) -> Vec<AgentInfo> {
        self.store.state().agents.values().map(|agent| self.describe(agent)).collect()
    }

    pub fn describe_agent(&self, name: &str) -> Result<AgentInfo, Fault> {
        self.store.state().agent(name).map(|agent| self.describe(agent))
    }

    pub fn state_of(&self, agent: &Agent) -> AgentState {
        if agent.approval == Approval::Revoked { AgentState::Offline } else { self.live.state(&agent.name) }
    }

    fn describe(&self, agent: &Agent) -> AgentInfo {
        let Agent { name, approval, facts, certificate_expires_at, standby_for, .. } = agent.clone();
        let state = self.state_of(agent);
        let presence = self.live.presence(&name);
        let silent_seconds = presence.as_ref().map(|it| it.reported_at.elapsed().as_secs());
        let memory_free_bytes = presence.filter(|_| state != AgentState::Offline).map(|it| it.report.memory_free_bytes);
        AgentInfo {
            name,
            approval,
            state,
            silent_seconds,
            facts,
            memory_free_bytes,
            certificate_expires_at,
            standby_for,
        }
    }

    pub async fn approve(&self, name: &str) -> Result<AgentInfo, Fault> {
        let approve = |state: &mut State| match state.agent_mut(name)? {
            Agent { approval: Approval::Revoked, .. } => Err(revoked(name)),
            agent => {
                agent.approval = Approval::Approved;
                Ok(())
            }
        };
        self.store.edit(approve).await?;
        self.describe_agent(name)
    }

    /// The agent cannot be trusted to obey, so its peers are the ones to cut its links and unpin it.
    pub async fn revoke(&self, name: &str) -> Result<AgentInfo, Fault> {
        let revoke = |state: &mut State| {
            let agent = state.agent_mut(name)?;
            (agent.approval, agent.join_key) = (Approval::Revoked, None);
            self.take_over_from_the_gone(state);
            state.pairings.retain(|pairing| pairing.capture != name && pairing.apply != name);
            let has_part = |pipeline: &Pipeline| pipeline.agents().contains(&name);
            state.pipelines.update(has_part, |pipeline| {
                if pipeline.captured_by == name && pipeline.intent == Intent::Run {
                    pipeline.set_intent(Intent::Pause);
                }
                let applied = pipeline.targets.values_mut().filter(|it| it.apply_on.as_deref() == Some(name));
                applied.for_each(|target| target.generation = Generation::fresh());
            });
            state.withdraw_secrets(name);
            Ok(())
        };
        self.store.edit(revoke).await?;
        let state = self.store.state();
        let cuts = state.pipelines_of(name).flat_map(|pipeline| {
            let peers = pipeline.agents().into_iter().filter(|peer| *peer != name && self.live.is_online(peer));
            peers.map(|peer| self.until_obeyed(peer, pipeline))
        });
        for fault in join_all(cuts.collect::<Vec<_>>()).await.into_iter().filter_map(Result::err) {
            tracing::warn!("a link with agent {name} may not be cut yet: {}", fault.message);
        }
        self.describe_agent(name)
    }

    /// Deletes an agent that is not approved, which frees its name.
    pub async fn forget_agent(&self, name: &str) -> Result<(), Fault> {
        let forget = |state: &mut State| {
            if state.agent(name)?.approval == Approval::Approved {
                return Err(Fault::needs_operator("agent-in-use", format!("agent {name} is approved"))
                    .with_advice(format!("Run `sqlflow agents revoke {name}` first.")));
            }
            let users = state.pipelines.values().filter(|it| it.runs_on == name || it.agents().contains(&name));
            if let Some(users) = super::pipelines::names(users) {
                return Err(Fault::needs_operator("agent-in-use", format!("agent {name} has a part in {users}"))
                    .with_advice("Move those to another agent with `sqlflow pipeline apply`, or delete them."));
            }
            if let Some(users) = super::pipelines::names(state.pipelines_with_broker(name)) {
                return Err(Fault::needs_operator("agent-in-use", format!("broker {name} is listed by {users}"))
                    .with_advice("Take it off with `sqlflow brokers unlink`."));
            }
            state.agents.update(|agent| agent.standby_for.as_deref() == Some(name), |agent| agent.standby_for = None);
            state.pipelines.update(|it| it.all_agents.contains(name), |it| it.all_agents.retain(|agent| agent != name));
            state.agents.remove(name);
            Ok(())
        };
        self.store.edit(forget).await
    }
}

impl State {
    pub fn agent(&self, name: &str) -> Result<&Agent, Fault> {
        self.agents.get(name).ok_or_else(|| no_such_agent(name))
    }

    pub fn agent_mut(&mut self, name: &str) -> Result<&mut Agent, Fault> {
        self.agents.get_mut(name).ok_or_else(|| no_such_agent(name))
    }

    pub fn approved_agent(&self, name: &str) -> Result<&Agent, Fault> {
        let agent = self.agent(name)?;
        match agent.approval {
            Approval::Approved => Ok(agent),
            Approval::Revoked => Err(revoked(name)),
            Approval::Pending => Err(Fault::needs_operator("agent-pending", format!("agent {name} awaits approval"))
                .with_advice(format!("Run `sqlflow agents approve {name}`."))),
        }
    }

    /// An approved agent that is no log broker.
    pub fn non_broker(&self, name: &str) -> Result<&Agent, Fault> {
        let is_broker = || {
            Fault::needs_operator("not-an-agent", format!("{name} is a log broker, and runs no pipelines"))
                .with_advice("Name an agent here, and the broker in `brokers`.")
        };
        Some(self.approved_agent(name)?).filter(|agent| agent.facts.broker.is_none()).ok_or_else(is_broker)
    }

    /// An approved agent that is neither a log broker nor a standby.
    pub fn working_agent(&self, name: &str) -> Result<&Agent, Fault> {
        let agent = self.non_broker(name)?;
        let Some(primary) = &agent.standby_for else { return Ok(agent) };
        let message = format!("agent {name} is the standby of {primary}, and runs no work of its own");
        Err(Fault::needs_operator("agent-is-standby", message)
            .with_advice(format!("Name another agent, or run `sqlflow standby unlink {name}`.")))
    }

    fn withdraw_secrets(&mut self, agent: &str) {
        self.pipelines.update(|_| true, |it| it.connections_mut().for_each(|it| drop(it.sealed.remove(agent))));
    }
}

fn no_such_agent(name: &str) -> Fault {
    Fault::needs_operator("no-such-agent", format!("no agent named {} has joined", shown_name(name)))
        .with_advice("`sqlflow agents list` shows those that have.")
}

pub fn revoked(agent: &str) -> Fault {
    Fault::needs_operator(REVOKED, format!("{agent} is revoked"))
        .with_advice("Its machine can join again with an empty state folder.")
}
