//! A log broker gives capture agents read-only access to log files on its machine.
//!
//! What it may serve is a lease from the control plane, which it keeps only in memory. So a stolen state folder serves
//! nothing, and neither does a broker that has restarted and not yet heard what was revoked meanwhile.

mod lease;
mod serve;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Context;
use sqlflow_control::api::agent::{BrokerFacts, Facts, Orders, RelayKey, Report};
use sqlflow_control::prometheus::MetricsPage;
use sqlflow_control::state_file;
use sqlflow_relay::identity::Identity;
use sqlflow_relay::net::Listener;
use tokio::net::lookup_host;
use tokio::sync::watch;

use self::lease::Standing;
use crate::file_access::FileAccess;
use crate::member::{Enrolment, Membership, contact, facts, monitoring};

const FACTS_FILE: &str = "broker.json";
const FACTS_VERSION: u32 = 1;

pub struct Options {
    pub membership: Membership,
    pub state_dir: PathBuf,
    pub listen: String,
    pub allowed_folders: Vec<PathBuf>,
}

struct Broker {
    access: Arc<FileAccess>,
    standing: watch::Sender<Standing>,
    readers: AtomicU64,
    served_bytes: AtomicU64,
    refusals: AtomicU64,
}

/// Runs until `shutdown`, or until the broker is revoked.
pub async fn run(options: Options, shutdown: impl Future<Output = ()>) -> anyhow::Result<()> {
    let Options { membership, state_dir, listen, allowed_folders } = options;
    let Membership { credentials, mut advertised, metrics_listen } = membership;
    let access = Arc::new(FileAccess::within(&state_dir, "secrets", &allowed_folders)?);
    let _lock = state_file::lock(&state_dir, "broker")?;
    let metrics_listener = monitoring::bind(metrics_listen.as_deref()).await?;

    let cannot_listen = || format!("cannot listen on {listen}");
    let address = lookup_host(&listen).await.with_context(cannot_listen)?.next().with_context(cannot_listen)?;
    if advertised.is_empty() && !address.ip().is_unspecified() {
        advertised.push(address.ip().to_string());
    }
    let (identity, own) = (Identity::load_or_create(&state_dir)?, facts::of_machine(&advertised));
    let hosts: Vec<_> = own.host_names.iter().cloned().chain(own.addresses.iter().map(ToString::to_string)).collect();
    let listener = Listener::bind_for_any_key(address, &identity.named(&hosts)).await.with_context(cannot_listen)?;
    let broker_facts = describe(listener.local_addr()?, &state_dir, &allowed_folders)?;
    state_file::write(&state_dir.join(FACTS_FILE), FACTS_VERSION, &broker_facts)?;
    tracing::info!("serving {} on {}", broker_facts.folders.join(", "), broker_facts.listen);
    let facts = Facts { relay_key: Some(RelayKey(identity.fingerprint())), broker: Some(broker_facts), ..own };

    let mut shutdown = pin!(shutdown);
    let enrolment = tokio::select! {
        enrolment = Enrolment::open(credentials, &state_dir, facts.clone()) => enrolment?,
        () = &mut shutdown => return Ok(()),
    };
    let (standing, readers, served_bytes, refusals) = Default::default();
    let broker = Arc::new(Broker { access, standing, readers, served_bytes, refusals });
    let renew = |orders: Orders, _| broker.standing.send_modify(|standing| standing.renew(orders.lease));
    let compose = |_: &Standing| Report { facts: facts.clone(), ..Report::default() };
    let note = |standing: &mut Standing, _: &Report, is_heard| standing.reaches_control = is_heard;
    let shared = broker.clone();
    tokio::select! {
        fault = contact::follow_orders(&enrolment.client, renew) => Err(fault.into()),
        never = contact::report(&enrolment, &broker.standing, compose, note) => match never {},
        never = serve::all(broker.clone(), listener) => match never {},
        error = monitoring::serve(metrics_listener, move || shared.metrics()) => Err(error.into()),
        () = shutdown => Ok(()),
    }
}

/// The folders that it was last started with, for `sqlflow doctor`.
pub fn saved_folders(state_dir: &Path) -> anyhow::Result<Vec<String>> {
    let facts = state_file::read::<BrokerFacts>(&state_dir.join(FACTS_FILE), FACTS_VERSION)?;
    Ok(facts.map(|facts| facts.folders).unwrap_or_default())
}

/// A folder is named both as it was given and with its links followed, since a server may name it either way.
fn describe(address: SocketAddr, state_dir: &Path, allowed: &[PathBuf]) -> anyhow::Result<BrokerFacts> {
    let mut folders = Vec::new();
    for folder in allowed {
        for spelling in [std::path::absolute(folder)?, folder.canonicalize()?] {
            let spelling = sqlflow_control::spec::plain_folder(&spelling.to_string_lossy()).ok();
            folders.extend(spelling.filter(|spelling| !folders.contains(spelling)));
        }
    }
    let state_dir = std::path::absolute(state_dir)?.display().to_string();
    Ok(BrokerFacts { listen: address.to_string(), port: address.port(), state_dir, folders })
}

impl Broker {
    fn metrics(&self) -> MetricsPage {
        let (mut page, standing) = (MetricsPage::new("broker"), self.standing.borrow());
        let count = |counter: &AtomicU64| counter.load(Ordering::Relaxed);
        page.control_reachable(standing.reaches_control);
        page.gauge(
            "broker_lease_seconds",
            "How long it serves without the control plane",
            &[],
            standing.time_left().as_secs_f64(),
        );
        page.gauge("broker_pipelines", "The pipelines in its lease", &[], standing.pipelines() as f64);
        page.gauge("broker_readers", "Its open connections from agents", &[], count(&self.readers) as f64);
        page.counter(
            "broker_served_bytes",
            "Log that it has read out, before compression",
            &[],
            count(&self.served_bytes),
        );
        page.counter("broker_refusals", "Connections that it has turned away", &[], count(&self.refusals));
        page
    }
}
