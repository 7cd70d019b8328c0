//! An agent runs what the control plane assigns to it. It only ever dials out to the control plane, and keeps its
//! assignments on disk, so data flows while that is away.

mod board;
mod keeper;
mod listener;
mod paces;
mod reports;
mod requests;
mod tasks;
mod verify;

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;

use sqlflow_control::api::agent::Report;
use sqlflow_control::plugin::PublicKey;
use sqlflow_control::sealing::{Sealed, UnsealingKey};
use sqlflow_control::spec::PipelineName;
use sqlflow_control::state_file;
use sqlflow_control::status::Fault;
use sqlflow_relay::identity::Identity;
use tokio::sync::watch;

use self::board::Board;
pub use self::listener::bound_address;
use self::paces::Paces;
use self::tasks::Tasks;
pub use self::tasks::saved_assignments;
use crate::member::{Enrolment, Membership, contact, monitoring};
use crate::pipeline::{Resources, Site, SourceDatabase, TargetDatabase};
use crate::plugins::Library;

/// What all of an agent's tasks share.
struct Agent {
    site: Arc<Site>,
    trusted_keys: Vec<PublicKey>,
    library: Arc<Library>,
    state_dir: PathBuf,
    advertised: Vec<String>,
    unsealing_key: UnsealingKey,
    board: watch::Sender<Board>,
    paces: Paces,
}

/// Runs until `shutdown`, or until the agent is revoked.
pub async fn run(
    membership: Membership,
    resources: Resources,
    trusted_keys: Vec<PublicKey>,
    shutdown: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let Membership { credentials, advertised, metrics_listen } = membership;
    let (state_dir, mut shutdown) = (resources.state_dir.clone(), pin!(shutdown));
    let site = Site::open(resources).await?;
    let _lock = state_file::lock(&state_dir, "agent")?;
    let metrics_listener = monitoring::bind(metrics_listen.as_deref()).await?;
    let identity = Identity::load(&state_dir)?;
    let enrolment = tokio::select! {
        enrolment = Enrolment::open(credentials, &state_dir, reports::facts(&site, &advertised, &trusted_keys, None)) => enrolment?,
        () = &mut shutdown => return Ok(()),
    };
    let (board, unsealing_key) =
        (watch::Sender::new(Board { identity, ..Board::default() }), enrolment.unsealing_key());
    let library = Library::new(&state_dir, trusted_keys.clone(), enrolment.client.clone());
    let agent = Arc::new(Agent {
        site,
        trusted_keys,
        library,
        state_dir,
        advertised,
        unsealing_key,
        board,
        paces: Paces::default(),
    });

    let mut tasks = Tasks::resume(agent.clone())?;
    let follow = |orders, is_after_break| {
        tasks.follow(orders);
        // The control plane may have been restarted, and know nothing of this agent's work.
        agent.board.send_if_modified(|_| is_after_break);
    };
    let note = |board: &mut Board, report: &Report, is_heard| {
        board.reaches_control = is_heard;
        agent.site.journal.forget(if is_heard { &report.events } else { &[] });
    };
    let shared = agent.clone();
    let outcome = tokio::select! {
        fault = contact::follow_orders(&enrolment.client, follow) => Err(fault.into()),
        never = contact::report(&enrolment, &agent.board, |board| reports::compose(&agent, board), note) => match never {},
        error = monitoring::serve(metrics_listener, move || reports::metrics(&shared)) => Err(error.into()),
        () = shutdown => Ok(()),
    };
    tasks.stop().await;
    outcome
}

impl Agent {
    /// Makes the relay key on first use.
    fn identity(&self) -> Result<Identity, Fault> {
        if let Some(identity) = &self.board.borrow().identity {
            return Ok(identity.clone());
        }
        let identity = Identity::load_or_create(&self.state_dir)
            .map_err(|error| Fault::needs_operator("state-unusable", error))?;
        self.board.send_modify(|board| board.identity = Some(identity.clone()));
        Ok(identity)
    }

    fn source(&self, site: &Arc<Site>, pipeline: &PipelineName, sealed: &Sealed) -> Result<SourceDatabase, Fault> {
        Ok(SourceDatabase::new(site.clone(), pipeline.clone(), self.unsealing_key.unseal(sealed)?))
    }

    fn target(&self, site: &Arc<Site>, pipeline: &PipelineName, sealed: &Sealed) -> Result<TargetDatabase, Fault> {
        Ok(TargetDatabase::new(site.clone(), pipeline.clone(), self.unsealing_key.unseal(sealed)?))
    }
}
