//! The half of a pipeline that reads the source. It leads: it makes the link, and decides on restarts.

mod cutover;
mod feed;
mod lag;
mod load;
mod meeting;
mod monitor;
mod progress;
mod rates;
mod reader;
mod runner;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use sqlflow_control::api::agent::{Answer, Goal};
use sqlflow_control::spec::{PipelineName, SourceSpec, TargetSpec};
use sqlflow_control::status::{Fault, Progress};
use sqlflow_relay::identity::{Fingerprint, Identity};
use sqlflow_relay::link::Traffic;
use sqlflow_relay::pace::Pace;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::Instrument;

use self::monitor::Monitor;
use self::runner::{Runner, Way};
use super::database::SourceDatabase;
use super::setback::crashed;
use super::{Apply, Site};

pub enum Route {
    /// The target is applied in this process.
    Local(TargetSpec),
    Relay(Peer),
}

pub struct Peer {
    pub identity: Arc<Identity>,
    pub key: Fingerprint,
    pub host: String,
    pub port: u16,
    /// Shared by all pipelines to this peer.
    pub pace: Arc<Pace>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Restarts after every transient fault.
    Service,
    /// The same once it is under way. Before that, a fault is most likely a mistake, and someone is there to mend it.
    Command,
    /// As `Command`, but refuses a target that has not begun to load.
    Cutover,
}

pub struct Capture {
    monitor: Arc<Monitor>,
    way: Arc<Way>,
    cutovers: mpsc::Sender<oneshot::Sender<Answer>>,
    main_task: AbortOnDropHandle<()>,
    tasks: TaskTracker,
}

impl Capture {
    pub fn start(site: Arc<Site>, pipeline: PipelineName, spec: SourceSpec, route: Route, mode: Mode) -> Capture {
        let monitor = match &route {
            Route::Local(_) => Monitor::default(),
            Route::Relay(peer) => Monitor::relayed(Traffic::paced(peer.pace.clone())),
        };
        let (monitor, tasks) = (Arc::new(monitor), TaskTracker::new());
        let (cutovers, cutover_requests) = mpsc::channel(1);
        let span = tracing::info_span!("capture", %pipeline);
        let way = Arc::new(match route {
            Route::Local(target) => Way::Local(Apply::start(site.clone(), pipeline.clone(), target)),
            Route::Relay(peer) => Way::Relay(peer),
        });
        let source = SourceDatabase::new(site, pipeline, spec);
        let runner = Runner::new(source, mode, monitor.clone(), tasks.clone(), cutover_requests);
        let running = AbortOnDropHandle::new(tasks.spawn(runner.run(way.clone()).instrument(span.clone())));

        let (shared_monitor, shared_way) = (monitor.clone(), way.clone());
        let until_failure = async move {
            let fault = running.await.unwrap_or_else(crashed);
            shared_way.stop().await;
            if mode == Mode::Service {
                tracing::error!("failed: {fault}");
            }
            shared_monitor.fail(fault);
        };
        let main_task = AbortOnDropHandle::new(tasks.spawn(until_failure.instrument(span)));
        Capture { monitor, way, cutovers, main_task, tasks }
    }

    pub fn progress(&self) -> Progress {
        self.monitor.progress()
    }

    /// The SQL that Prepare ran and what was left out, from the line numbered `first`.
    pub fn notes(&self, first: usize) -> Vec<String> {
        self.monitor.view().notes.iter().skip(first).cloned().collect()
    }

    /// Waits until the pipeline is there or has failed. A cutover returns what it did.
    pub async fn reach(&self, goal: Goal) -> Answer {
        match goal {
            Goal::Started => self.monitor.started().await.map(|()| self.notes(0)),
            Goal::Loaded => self.monitor.loaded().await.map(|()| Vec::new()),
            Goal::CaughtUp => self.monitor.caught_up().await.map(|()| Vec::new()),
            Goal::Cutover => self.cut_over().await,
        }
    }

    /// Waits for a fault that no restart would mend.
    pub async fn failure(&self) -> Fault {
        let Err(fault) = self.monitor.until_unless_failed(|_| None::<Infallible>).await;
        fault
    }

    async fn cut_over(&self) -> Answer {
        let (reply, answer) = oneshot::channel();
        self.cutovers.send(reply).await.ok();
        match answer.await {
            Ok(answer) => answer,
            Err(_) => {
                let message = "the pipeline stopped or lost its link during the cutover";
                let interrupted =
                    Fault::transient("cutover-interrupted", message).with_advice("Run the cutover again.");
                // A fault of the pipeline's own says more, and shows within a moment.
                Err(timeout(Duration::from_secs(1), self.failure()).await.unwrap_or(interrupted))
            }
        }
    }

    /// Returns once nothing more is sent to a database or written to a spool.
    pub async fn stop(&self) {
        self.main_task.abort();
        self.tasks.close();
        self.tasks.wait().await;
        self.way.stop().await;
    }
}
