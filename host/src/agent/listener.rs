//! An apply agent's relay port.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use sqlflow_control::api::agent::Listen;
use sqlflow_control::status::Fault;
use sqlflow_relay::identity::Fingerprint;
use sqlflow_relay::net::{Incoming, Listener, Purpose};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Agent;
use super::board::Board;
use crate::member::facts::local_addresses;
use crate::watching::until;

const RETRY_DELAY: Duration = Duration::from_secs(2);
/// The capture agent may have its orders a moment sooner.
const ORDERS_WAIT: Duration = Duration::from_secs(8);

/// Listens as `wanted` says, until its sender is dropped.
pub async fn keep(agent: Arc<Agent>, mut wanted: watch::Receiver<Option<Listen>>) {
    let pinned = watch::Sender::new(HashSet::new());
    let mut bound: Option<(Listen, Listener)> = None;
    let mut admissions = JoinSet::new();
    loop {
        let listen = wanted.borrow_and_update().clone();
        pinned.send_replace(listen.iter().flat_map(|listen| &listen.peers).map(|peer| peer.0).collect());
        bound.take_if(|(old, _)| {
            listen.as_ref().is_none_or(|new| (&old.host, old.port, &old.names) != (&new.host, new.port, &new.names))
        });
        let mut outcome = Ok(());
        if let Some(listen) = listen.as_ref().filter(|_| bound.is_none()) {
            outcome = bind(&agent, listen, &pinned).await.map(|listener| bound = Some((listen.clone(), listener)));
        }
        let must_retry = outcome.is_err();
        let state = listen.map(|listen| (listen, outcome));
        if agent.board.borrow().listener != state {
            state.iter().filter_map(|(_, outcome)| outcome.as_ref().err()).for_each(|fault| tracing::error!("{fault}"));
            agent.board.send_modify(|board| board.listener = state);
        }

        loop {
            let accept = async { Some(bound.as_mut()?.1.accept().await) };
            tokio::select! {
                changed = wanted.changed() => if changed.is_ok() { break } else { return },
                () = sleep(RETRY_DELAY), if must_retry => break,
                Some(incoming) = accept => drop(admissions.spawn(admit(agent.clone(), incoming))),
                Some(_) = admissions.join_next() => {}
            }
        }
    }
}

/// The one address to listen on, or `None` for all of them.
pub fn bound_address(host: Option<&str>) -> Option<IpAddr> {
    // A name is not looked up, since it may well lead elsewhere from the capture agent.
    let named = match host? {
        "localhost" => Ipv4Addr::LOCALHOST.into(),
        host => host.parse::<IpAddr>().ok()?,
    };
    (named.is_loopback() || local_addresses().contains(&named)).then_some(named)
}

async fn bind(agent: &Agent, listen: &Listen, pinned: &watch::Sender<HashSet<Fingerprint>>) -> Result<Listener, Fault> {
    let (port, identity) = (listen.port, agent.identity()?.named(&listen.names));
    let bind = |address: IpAddr| Listener::bind((address, port).into(), &identity, pinned.subscribe());
    let bound = match bound_address(listen.host.as_deref()) {
        Some(address) => bind(address).await,
        // The first serves IPv4 too, but not every machine has IPv6.
        None => match bind(Ipv6Addr::UNSPECIFIED.into()).await {
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => bind(Ipv4Addr::UNSPECIFIED.into()).await,
            bound => bound,
        },
    };
    let listener = bound.map_err(|error| {
        let message = format!("pairing failed at step listen: the apply agent cannot listen on port {port}: {error}");
        Fault::needs_operator("listen", message).with_advice("Free that port, or pair with another --port.")
    })?;
    tracing::info!("the relay listens on port {port}");
    Ok(listener)
}

/// A pinned peer gets only the targets that it captures for.
async fn admit(agent: Arc<Agent>, incoming: Incoming) {
    let Purpose::Target { pipeline, target, generation } = &incoming.purpose else {
        return match incoming.purpose {
            Purpose::Verify => drop(incoming.accept().await),
            _ => incoming.refuse("it is an agent, and no log broker").await,
        };
    };
    let assigned = |board: &Board| {
        let (order, apply) = board.pipelines.get(&pipeline.parse().ok()?)?.applies.get(target)?;
        (order.generation.0 == *generation && order.peer?.0 == incoming.peer).then(|| apply.clone())
    };
    match timeout(ORDERS_WAIT, until(&agent.board, assigned)).await {
        Ok(apply) => {
            if let Ok(link) = incoming.accept().await {
                apply.serve(link).await;
            }
        }
        Err(_) => incoming.refuse("it does not apply that target for this agent just now").await,
    }
}
