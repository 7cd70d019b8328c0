//! The tasks that serve one target.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use sqlflow_control::status::Fault;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::Instrument;

use super::monitor::Monitor;
use super::runner::{Runner, Way};
use super::trunk::Trunk;
use super::{Answer, Mode, Route};
use crate::pipeline::Apply;
use crate::pipeline::setback::crashed;

pub struct Branch {
    pub monitor: Arc<Monitor>,
    way: Arc<Way>,
    cutovers: mpsc::Sender<oneshot::Sender<Answer>>,
    main_task: AbortOnDropHandle<()>,
    tasks: TaskTracker,
}

impl Branch {
    pub fn start(trunk: Arc<Trunk>, monitor: Arc<Monitor>, route: Route) -> Branch {
        let (site, pipeline, mode) = (trunk.source.site.clone(), trunk.source.pipeline.clone(), trunk.mode);
        let ((cutovers, cutover_requests), tasks) = (mpsc::channel(1), TaskTracker::new());
        let span = tracing::info_span!(parent: None, "capture", %pipeline, target = monitor.target);
        let way = Arc::new(match route {
            Route::Local(target) => Way::Local(Apply::start(site, pipeline, target, trunk.dock.clone())),
            Route::Relay(peer) => Way::Relay(peer),
            Route::Halted(fault) => Way::Halted(fault),
        });
        let runner = Runner::new(trunk, monitor.clone(), way.clone(), tasks.clone(), cutover_requests);
        let running = AbortOnDropHandle::new(tasks.spawn(runner.run().instrument(span.clone())));

        let (shared_monitor, shared_way) = (monitor.clone(), way.clone());
        let until_failure = async move {
            let Err(fault) = running.await.unwrap_or_else(|panic| Err(crashed(panic)));
            shared_way.stop().await;
            if mode == Mode::Service {
                tracing::error!(code = fault.code, "failed: {fault}");
            }
            shared_monitor.fail(fault);
        };
        let main_task = AbortOnDropHandle::new(tasks.spawn(until_failure.instrument(span)));
        Branch { monitor, way, cutovers, main_task, tasks }
    }

    /// Waits for a fault that no restart would mend.
    pub async fn failure(&self) -> Fault {
        let Err(fault) = self.monitor.until_unless_failed(|_| None::<Infallible>).await;
        fault
    }

    pub async fn cut_over(&self) -> Answer {
        // It has readied its target by itself.
        if self.monitor.view().copies_once {
            return self.monitor.loaded().await.map(|()| Vec::new());
        }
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

    /// Returns once nothing more is sent to its database or written to its spools.
    pub async fn stop(&self) {
        self.main_task.abort();
        self.tasks.close();
        self.tasks.wait().await;
        self.way.stop().await;
    }
}
