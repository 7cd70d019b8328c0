//! An agent runs what the control plane assigns to it. It only ever dials out to the control plane, and keeps its
//! assignments on disk, so data flows while that is away.

mod board;
mod crew;
mod duty;
mod enrolment;
mod listener;
mod paces;
mod requests;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use sqlflow_control::api::agent::{Orders, REVOKED};
use sqlflow_control::client::Client;
use sqlflow_control::state_file;
use sqlflow_control::status::Fault;
use sqlflow_relay::identity::Identity;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use self::board::Board;
use self::crew::Crew;
pub use self::enrolment::Credentials;
use self::paces::Paces;
use crate::pipeline::{Resources, Site};

const REPORT_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// What all of an agent's tasks share.
struct Agent {
    site: Arc<Site>,
    identity: Arc<Identity>,
    board: watch::Sender<Board>,
    paces: Paces,
}

/// Runs until `shutdown`, or until the agent is revoked.
pub async fn run(
    credentials: Credentials,
    resources: Resources,
    shutdown: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let state_dir = &resources.state_dir.clone();
    let site = Site::open(resources).await?;
    let _lock = state_file::lock(state_dir, "agent")?;
    let identity = Arc::new(Identity::load_or_create(state_dir)?);
    let agent = Arc::new(Agent { site, identity, board: watch::Sender::default(), paces: Paces::default() });
    let mut crew = Crew::new(agent.clone(), state_dir);

    let serve = async {
        let client = enrolment::client(credentials, state_dir, &agent.identity).await?;
        crew.resume()?;
        tokio::select! {
            failure = follow_orders(&client, &mut crew) => failure,
            never = report(&client, &agent) => match never {},
        }
    };
    let outcome = tokio::select! {
        Err(error) = serve => Err(error),
        () = shutdown => Ok(()),
    };
    crew.dismiss().await;
    outcome
}

async fn follow_orders(client: &Client, crew: &mut Crew) -> anyhow::Result<Infallible> {
    let (mut revision, mut approved, mut trouble) = (None, None, None::<Fault>);
    loop {
        match client.orders(revision.clone()).await {
            Ok(orders) => {
                if trouble.take().is_some() || approved.replace(orders.approved) != Some(orders.approved) {
                    let standing = if orders.approved { "approved" } else { "waiting for `sqlflow agents approve`" };
                    tracing::info!("connected to the control plane, and {standing}");
                    // It may have been restarted, and know nothing of this agent's work.
                    crew.agent.board.send_modify(|_| ());
                }
                revision = Some(orders.revision.clone());
                crew.follow(orders);
            }
            Err(fault) if fault.code == REVOKED => {
                crew.follow(Orders::default());
                return Err(fault.into());
            }
            Err(fault) => {
                if trouble.as_ref().is_none_or(|last| last.code != fault.code) {
                    tracing::warn!("pipelines go on as assigned, but {fault}");
                }
                (revision, trouble) = (None, Some(fault));
                sleep(RETRY_DELAY).await;
            }
        }
    }
}

async fn report(client: &Client, agent: &Agent) -> Infallible {
    let mut board = agent.board.subscribe();
    loop {
        let report = board.borrow_and_update().report();
        // The poll for orders fails too, and says why.
        client.report(&report).await.ok();
        timeout(REPORT_INTERVAL, board.changed()).await.ok();
    }
}
