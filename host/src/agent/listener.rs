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
use tokio::time::sleep;

use super::Agent;
use super::board::Work;

const RETRY_DELAY: Duration = Duration::from_secs(2);

pub fn host_name() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}

/// Where a capture agent might find this machine. Loopback comes last, for two agents on one machine.
pub fn own_hosts() -> Vec<String> {
    let mut addresses: Vec<_> = local_addresses().into_iter().filter(IpAddr::is_ipv4).collect();
    addresses.sort_by_key(IpAddr::is_loopback);
    [host_name()].into_iter().chain(addresses.iter().map(IpAddr::to_string)).collect()
}

fn local_addresses() -> Vec<IpAddr> {
    if_addrs::get_if_addrs().unwrap_or_default().iter().map(if_addrs::Interface::ip).collect()
}

/// Listens as `wanted` says, until its sender is dropped.
pub async fn keep(agent: Arc<Agent>, mut wanted: watch::Receiver<Option<Listen>>) {
    let pinned = watch::Sender::new(HashSet::new());
    let mut bound: Option<(Listen, Listener)> = None;
    let mut admissions = JoinSet::new();
    loop {
        let listen = wanted.borrow_and_update().clone();
        pinned.send_replace(listen.iter().flat_map(|listen| &listen.peers).map(|peer| peer.0).collect());
        bound.take_if(|(old, _)| listen.as_ref().is_none_or(|new| (&old.host, old.port) != (&new.host, new.port)));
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

async fn bind(agent: &Agent, listen: &Listen, pinned: &watch::Sender<HashSet<Fingerprint>>) -> Result<Listener, Fault> {
    let port = listen.port;
    let bind = |address: IpAddr| Listener::bind((address, port).into(), &agent.identity, pinned.subscribe());
    let named = listen.host.as_deref().and_then(|host| match host {
        "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
        _ => host.parse::<IpAddr>().ok(),
    });
    let bound = match named.filter(|address| address.is_loopback() || local_addresses().contains(address)) {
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

/// A pinned peer gets only the pipelines that it captures.
async fn admit(agent: Arc<Agent>, incoming: Incoming) {
    let Purpose::Pipeline(name) = &incoming.purpose else { return drop(incoming.accept().await) };
    let work = name.parse().ok().and_then(|name| agent.board.borrow().pipelines.get(&name).cloned());
    match work {
        Some((_, Work::Apply { apply, peer })) if peer == incoming.peer => {
            if let Ok(link) = incoming.accept().await {
                apply.serve(link).await;
            }
        }
        _ => incoming.refuse("it does not apply that pipeline for this agent just now").await,
    }
}
