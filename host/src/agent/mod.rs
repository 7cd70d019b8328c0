//! An agent runs what the control plane assigns to it. It only ever dials out to the control plane, and keeps its
//! assignments on disk, so data flows while that is away.

mod board;
mod contact;
mod crew;
mod enrolment;
mod facts;
mod keeper;
mod listener;
mod monitoring;
mod paces;
mod requests;
mod verify;

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;

use anyhow::Context;
use sqlflow_control::sealing::{Sealed, UnsealingKey};
use sqlflow_control::spec::PipelineName;
use sqlflow_control::state_file;
use sqlflow_control::status::Fault;
use sqlflow_relay::identity::Identity;
use tokio::net::TcpListener;
use tokio::sync::watch;

use self::board::Board;
use self::crew::Crew;
pub use self::enrolment::Credentials;
use self::enrolment::Enrolment;
use self::paces::Paces;
use crate::pipeline::{Resources, Site, SourceDatabase, TargetDatabase};

pub struct Options {
    pub credentials: Credentials,
    pub resources: Resources,
    /// The hosts to report, in place of the machine's own.
    pub advertised: Vec<String>,
    pub metrics_listen: Option<String>,
}

/// What all of an agent's tasks share.
struct Agent {
    site: Arc<Site>,
    state_dir: PathBuf,
    advertised: Vec<String>,
    unsealing_key: UnsealingKey,
    board: watch::Sender<Board>,
    paces: Paces,
}

/// Runs until `shutdown`, or until the agent is revoked.
pub async fn run(options: Options, shutdown: impl Future<Output = ()>) -> anyhow::Result<()> {
    let Options { credentials, resources, advertised, metrics_listen } = options;
    let (state_dir, mut shutdown) = (resources.state_dir.clone(), pin!(shutdown));
    let site = Site::open(resources).await?;
    let _lock = state_file::lock(&state_dir, "agent")?;
    let metrics_listener = match &metrics_listen {
        Some(listen) => Some(TcpListener::bind(listen).await.with_context(|| format!("--metrics-listen {listen}"))?),
        None => None,
    };
    let identity = Identity::load(&state_dir)?;
    let enrolment = tokio::select! {
        enrolment = Enrolment::open(credentials, &state_dir, facts::gather(&site, &advertised, None)) => enrolment?,
        () = &mut shutdown => return Ok(()),
    };
    let (board, unsealing_key) =
        (watch::Sender::new(Board { identity, ..Board::default() }), enrolment.unsealing_key());
    let agent = Arc::new(Agent { site, state_dir, advertised, unsealing_key, board, paces: Paces::default() });

    let mut crew = Crew::resume(agent.clone())?;
    let outcome = tokio::select! {
        fault = contact::follow_orders(&enrolment.client, &mut crew) => Err(fault.into()),
        never = contact::report(&enrolment, &agent) => match never {},
        Some(Err(error)) = async { Some(monitoring::serve(agent.clone(), metrics_listener?).await) } => Err(error.into()),
        () = shutdown => Ok(()),
    };
    crew.dismiss().await;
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

    fn source(&self, pipeline: &PipelineName, sealed: &Sealed) -> Result<SourceDatabase, Fault> {
        Ok(SourceDatabase::new(self.site.clone(), pipeline.clone(), self.unsealing_key.unseal(sealed)?))
    }

    fn target(&self, pipeline: &PipelineName, sealed: &Sealed) -> Result<TargetDatabase, Fault> {
        Ok(TargetDatabase::new(self.site.clone(), pipeline.clone(), self.unsealing_key.unseal(sealed)?))
    }
}
