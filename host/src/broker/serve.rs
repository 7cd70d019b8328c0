//! A broker's connections. TLS proves only which key a peer has; the lease says what that may read.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use sqlflow_control::spec::PipelineName;
use sqlflow_relay::link::LinkError;
use sqlflow_relay::net::{Incoming, Listener, Purpose};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Broker;
use super::lease::Standing;
use crate::log_files::Folders;
use crate::log_files::protocol::{Line, Reply};
use crate::watching::until;

/// The agent may have its orders a moment sooner.
const LEASE_WAIT: Duration = Duration::from_secs(2);
/// Anyone can connect, so only so many may be waiting for a lease or a refusal.
const MAX_STRANGERS: usize = 128;

pub async fn all(broker: Arc<Broker>, mut listener: Listener) -> Infallible {
    let (mut connections, strangers) = (JoinSet::new(), Arc::new(Semaphore::new(MAX_STRANGERS)));
    loop {
        tokio::select! {
            incoming = listener.accept() => {
                connections.spawn(admit(broker.clone(), incoming, strangers.clone().try_acquire_owned().ok()));
            }
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn admit(broker: Arc<Broker>, incoming: Incoming, may_wait: Option<OwnedSemaphorePermit>) {
    let pipeline = match &incoming.purpose {
        Purpose::Log { pipeline } => pipeline.parse::<PipelineName>().ok(),
        _ => None,
    };
    let reader = incoming.peer;
    let leased = |standing: &Standing| standing.folders(pipeline.as_ref()?, reader).cloned();
    let is_worth_waiting = may_wait.is_some() && broker.standing.borrow().reaches_control;
    let found = timeout(if is_worth_waiting { LEASE_WAIT } else { Duration::ZERO }, until(&broker.standing, leased));
    let Ok(folders) = found.await else {
        broker.refusals.fetch_add(1, Ordering::Relaxed);
        let is_current = broker.standing.borrow().is_current();
        return match may_wait {
            Some(_) if is_current => incoming.refuse("that pipeline and this agent are not assigned to it").await,
            Some(_) => incoming.put_off("it has no lease for this pipeline from the control plane").await,
            None => {}
        };
    };
    drop(may_wait);
    let Ok(link) = incoming.accept().await else { return };
    let lapse = async {
        let mut standing = broker.standing.subscribe();
        while leased(&standing.borrow_and_update()).as_ref() == Some(&folders) {
            let time_left = standing.borrow().time_left();
            timeout(time_left, standing.changed()).await.ok();
        }
    };
    broker.readers.fetch_add(1, Ordering::Relaxed);
    let pipeline = pipeline.as_ref().map(PipelineName::as_str);
    tokio::select! {
        Err(error) = answer(&broker, Line::from_agent(link), folders.clone(), pipeline) => tracing::debug!(pipeline, "{error}"),
        () = lapse => tracing::info!(pipeline, "a reader is cut off, since the lease no longer has it"),
    }
    broker.readers.fetch_sub(1, Ordering::Relaxed);
}

async fn answer(
    broker: &Broker,
    mut line: Line,
    paths: Vec<String>,
    pipeline: Option<&str>,
) -> Result<Infallible, LinkError> {
    let mut folders = Folders::new(paths, broker.access.clone());
    loop {
        let outcome = folders.answer(line.next_request().await?).await;
        match &outcome {
            Ok(Reply::Bytes(bytes)) => drop(broker.served_bytes.fetch_add(bytes.len() as u64, Ordering::Relaxed)),
            Err(fault) => tracing::warn!(pipeline, code = fault.code, "{}", fault.message),
            Ok(_) => {}
        }
        line.reply(outcome).await?;
    }
}
