//! Standby agents. Of two linked agents, the one that does not capture a pipeline takes it over when the other is gone.

use std::sync::Arc;

use futures_util::future::join_all;

use super::pipelines::names;
use super::plane::Plane;
use super::records::{Agent, Pipeline};
use super::store::State;
use crate::api::admin::{AgentInfo, Approval, Bandwidth, PairRequest, PairingInfo, PairingState, Side, StandbyLink};
use crate::api::agent::{Goal, Intent, Request};
use crate::sealing::Sealed;
use crate::spec::PipelineName;
use crate::status::{Event, EventKind, Fault};

impl Plane {
    /// May be repeated, to give the standby what it still lacks.
    pub async fn link_standby(self: &Arc<Self>, standby: &str, primary: &str) -> Result<StandbyLink, Fault> {
        self.store.state().check_link(standby, primary)?;
        self.until_online(&[standby, primary]).await?;
        let link = |state: &mut State| {
            state.check_link(standby, primary)?;
            state.pairings.retain(|pairing| pairing.apply != standby);
            state.agent_mut(standby)?.standby_for = Some(primary.to_owned());
            Ok(())
        };
        self.store.edit(link).await?;

        let (state, mut pairings) = (self.store.state(), self.describe_pairings());
        pairings.retain(|pairing| pairing.capture == primary && pairing.state == PairingState::Verified);
        let paired = join_all(pairings.iter().map(|pairing| self.pair_alike(standby, pairing))).await;
        let pipelines: Vec<_> = state.pipelines.values().filter(|pipeline| pipeline.runs_on == primary).collect();
        let equipped = join_all(pipelines.iter().map(|pipeline| self.equip(&state, pipeline))).await;
        let problems = paired.into_iter().chain(equipped).filter_map(Result::err).collect();
        Ok(StandbyLink { standby: standby.to_owned(), primary: primary.to_owned(), problems })
    }

    pub(super) async fn pair_alike(self: &Arc<Self>, standby: &str, model: &PairingInfo) -> Result<(), Fault> {
        // An operator may have given the standby a way of its own.
        let state = self.store.state();
        if state.require_verified(standby, &model.apply).is_ok() {
            return Ok(());
        }
        let request = PairRequest {
            host: model.host.clone(),
            dial_port: model.dial_port.try_into().ok(),
            bandwidth: model.bandwidth.map(Bandwidth::Capped),
            ..PairRequest::default()
        };
        self.pin(standby, &model.apply, &request).await?;
        self.verify(standby, &model.apply).await?.failure.map_or(Ok(()), Err)
    }

    /// Has the capture agent seal its connections for its partner, which then tests them.
    async fn equip(&self, state: &State, pipeline: &Pipeline) -> Result<(), Fault> {
        let (holder, name) = (&pipeline.captured_by, &pipeline.name);
        let partner = state.partner(pipeline).ok_or_else(|| lacks_secrets(holder))?;
        let originals: Vec<_> =
            pipeline.capture_connections().filter_map(|it| it.sealed.get(holder).cloned()).collect();
        let copies: Vec<Sealed> = self.ask(holder, Request::Reseal(originals.clone(), partner.sealing_key)).await?;
        let store = |state: &mut State| {
            for connection in state.pipeline_mut(name)?.connections_mut() {
                let copy =
                    originals.iter().zip(&copies).find(|(original, _)| connection.sealed.get(holder) == Some(original));
                connection.sealed.extend(copy.map(|(_, copy)| (partner.name.clone(), copy.clone())));
            }
            Ok(())
        };
        self.store.edit(store).await?;
        let connections = pipeline.capture_connections().filter(|it| it.sealed.contains_key(holder));
        for (place, (connection, copy)) in connections.zip(copies).enumerate() {
            let request = Request::Connect(if place == 0 { Side::Source } else { Side::Target }, copy);
            self.ask_about::<()>(&partner.name, &connection.scheme, &pipeline.plugins, request).await.map_err(
                |fault| Fault {
                    message: format!("pipeline {name} on agent {}: {}", partner.name, fault.message),
                    ..fault
                },
            )?;
        }
        Ok(())
    }

    /// The pipelines that it has taken over become its own.
    pub async fn unlink_standby(&self, standby: &str) -> Result<AgentInfo, Fault> {
        let unlink = |state: &mut State| {
            let primary = state.agent_mut(standby)?.standby_for.take().ok_or_else(|| no_standby(standby))?;
            state.pipelines.update(
                |pipeline| pipeline.runs_on == primary,
                |pipeline| {
                    let idle = if pipeline.captured_by == standby { primary.as_str() } else { standby };
                    pipeline.runs_on = pipeline.captured_by.clone();
                    pipeline.connections_mut().for_each(|connection| drop(connection.sealed.remove(idle)));
                },
            );
            Ok(())
        };
        self.store.edit(unlink).await?;
        self.describe_agent(standby)
    }

    /// Returns the pipelines that the standby has taken over to its primary, and names them.
    pub async fn hand_back(&self, standby: &str) -> Result<Vec<PipelineName>, Fault> {
        let primary = self.store.state().agent(standby)?.standby_for.clone().ok_or_else(|| no_standby(standby))?;
        self.until_online(&[&primary]).await?;
        let hand_back = |state: &mut State| {
            let held: Vec<_> = state.pipelines.values().filter(|it| it.captured_by == standby).cloned().collect();
            for pipeline in &held {
                self.obstacle(state, pipeline, &primary).map_or(Ok(()), Err)?;
                state.pass_capture(
                    &pipeline.name,
                    &primary,
                    &format!("agent {standby} handed capture back to {primary}"),
                );
            }
            Ok(held.into_iter().map(|pipeline| pipeline.name).collect::<Vec<_>>())
        };
        let names = self.store.edit(hand_back).await?;
        let state = self.store.state();
        for pipeline in
            names.iter().filter_map(|name| state.pipelines.get(name.as_str())).filter(|it| it.intent == Intent::Run)
        {
            self.reach(pipeline, Goal::Started, |_| true).await?;
        }
        Ok(names)
    }

    pub fn take_over_from_the_gone(&self, state: &mut State) {
        let is_gone =
            |agent: &str| state.approved_agent(agent).is_err() || self.silence(agent) > self.settings.takeover_after;
        let linked =
            state.agents.values().filter_map(|agent| Some([agent.name.as_str(), agent.standby_for.as_deref()?]));
        let gone: Vec<_> = linked.flatten().filter(|agent| is_gone(agent)).collect();
        let takeover = |pipeline: &Pipeline| {
            let successor = state.partner(pipeline).filter(|it| !gone.contains(&it.name.as_str()))?.name.clone();
            let why = format!("agent {} is gone, and {successor} has taken over", pipeline.captured_by);
            self.obstacle(state, pipeline, &successor).is_none().then(|| (pipeline.name.clone(), successor, why))
        };
        let orphans = state.pipelines.values().filter(|pipeline| gone.contains(&pipeline.captured_by.as_str()));
        for (name, successor, why) in orphans.filter_map(takeover).collect::<Vec<_>>() {
            state.pass_capture(&name, &successor, &why);
        }
    }

    /// Why `successor` could not capture the pipeline now.
    pub fn obstacle(&self, state: &State, pipeline: &Pipeline, successor: &str) -> Option<Fault> {
        let is_equipped = || {
            for connection in pipeline.capture_connections() {
                state.require_connector(successor, &connection.scheme, pipeline)?;
                connection.sealed.get(successor).ok_or_else(|| lacks_secrets(successor))?;
            }
            let apply_agents = pipeline.active_targets().filter_map(|(_, target)| target.apply_on.as_deref());
            // A target on a revoked agent is halted whoever captures.
            apply_agents
                .filter(|it| state.approved_agent(it).is_ok())
                .try_for_each(|it| state.require_verified(successor, it))
        };
        is_equipped().err().or_else(|| self.absence(successor))
    }
}

impl State {
    pub fn standby_of(&self, primary: &str) -> Option<&Agent> {
        self.agents.values().find(|it| it.approval == Approval::Approved && it.standby_for.as_deref() == Some(primary))
    }

    /// The approved agent that would take the pipeline over.
    pub fn partner(&self, pipeline: &Pipeline) -> Option<&Agent> {
        if pipeline.captured_by == pipeline.runs_on {
            self.standby_of(&pipeline.runs_on)
        } else {
            self.approved_agent(&pipeline.runs_on).ok()
        }
    }

    fn pass_capture(&mut self, name: &PipelineName, successor: &str, why: &str) {
        self.pipelines.get_mut(name.as_str()).into_iter().for_each(|pipeline| pipeline.pass_capture_to(successor));
        self.events.push(Event::now(name, None, EventKind::Takeover, why));
    }

    fn check_link(&self, standby: &str, primary: &str) -> Result<(), Fault> {
        let refuse = |why: String| Err(Fault::needs_operator("cannot-link", why));
        self.working_agent(primary)?;
        if self.approved_agent(standby)?.standby_for.as_deref() == Some(primary) {
            return Ok(());
        }
        self.working_agent(standby)?;
        if standby == primary {
            return refuse("an agent cannot be its own standby".to_owned());
        }
        if let Some((agent, other)) = [primary, standby].into_iter().find_map(|it| Some((it, self.standby_of(it)?))) {
            return refuse(format!("agent {agent} already has the standby {}", other.name));
        }
        match names(self.pipelines.values().filter(|it| it.runs_on == standby || it.agents().contains(&standby))) {
            Some(work) => {
                refuse(format!("a standby runs no work of its own, and agent {standby} has a part in {work}"))
            }
            None => Ok(()),
        }
    }
}

fn no_standby(agent: &str) -> Fault {
    Fault::needs_operator("not-a-standby", format!("agent {agent} is no standby"))
}

pub fn lacks_secrets(agent: &str) -> Fault {
    Fault::needs_operator("bad-secret", format!("the pipeline's connections are not sealed for agent {agent}"))
        .with_advice("Link the standby again, or apply the pipeline's file again.")
}
