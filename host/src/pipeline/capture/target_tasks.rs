//! The tasks that serve one target.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sqlflow_control::api::agent::Achievement;
use sqlflow_control::status::Fault;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::Instrument;

use super::jobs::{Request, Requests};
use super::monitor::Monitor;
use super::runner::{Amending, Runner, Way};
use super::shared::Shared;
use super::{Answer, Mode, Route};
use crate::pipeline::Apply;
use crate::pipeline::faults::crashed;
use crate::pipeline::messages::Amendment;

pub struct TargetTasks {
    pub monitor: Arc<Monitor>,
    supervisor: Arc<Supervisor>,
    amendments: mpsc::Sender<Amending>,
    main_task: AbortOnDropHandle<()>,
}

/// Starts the target's runner anew for each amendment, even if it has failed.
struct Supervisor {
    shared: Arc<Shared>,
    monitor: Arc<Monitor>,
    route: Route,
    way: Mutex<Option<Arc<Way>>>,
    requests: Arc<Requests>,
    tasks: TaskTracker,
}

impl TargetTasks {
    pub fn start(shared: Arc<Shared>, monitor: Arc<Monitor>, route: Route) -> TargetTasks {
        let span =
            tracing::info_span!(parent: None, "capture", pipeline = %shared.source.pipeline, target = monitor.target);
        let (amendments, amended) = mpsc::channel(1);
        let (way, tasks) = Default::default();
        let supervisor = Arc::new(Supervisor {
            shared,
            monitor: monitor.clone(),
            route,
            way,
            requests: Arc::new(Requests::new()),
            tasks,
        });
        let main_task =
            AbortOnDropHandle::new(supervisor.tasks.spawn(supervisor.clone().run(amended).instrument(span)));
        TargetTasks { monitor, supervisor, amendments, main_task }
    }

    /// Waits for a fault that no restart would mend.
    pub async fn failure(&self) -> Fault {
        let Err(fault) = self.monitor.until_unless_failed(|_| None::<Infallible>).await;
        fault
    }

    /// It is asked again on each new link, until it is answered or the target has failed.
    pub async fn request(&self, request: Request) -> Result<Achievement, Fault> {
        let ask = async {
            loop {
                let (reply, answer) = oneshot::channel();
                self.supervisor.requests.send(request.clone(), reply).await;
                if let Ok(answer) = answer.await {
                    return answer;
                }
            }
        };
        tokio::select! {
            biased;
            answer = ask => answer,
            fault = self.monitor.stopped() => Err(fault),
        }
    }

    pub async fn amend(&self, amendment: Amendment) -> Answer {
        let (reply, answer) = oneshot::channel();
        self.amendments.send(Amending { amendment, reply: Some(reply) }).await.ok();
        match answer.await {
            Ok(answer) => answer,
            Err(_) => {
                let interrupted = Fault::transient(
                    "interrupted",
                    "the pipeline was stopped, or given another order, before it answered",
                );
                // A fault of the pipeline's own says more, and shows within a moment.
                Err(timeout(Duration::from_secs(1), self.monitor.stopped()).await.unwrap_or(interrupted))
            }
        }
    }

    /// Returns once nothing more is sent to its database or written to its spools.
    pub async fn stop(&self) {
        self.main_task.abort();
        self.supervisor.tasks.close();
        self.supervisor.tasks.wait().await;
        self.supervisor.stop_way().await;
    }
}

impl Supervisor {
    async fn run(self: Arc<Self>, mut amendments: mpsc::Receiver<Amending>) {
        let mut amending = None;
        loop {
            let (shared, source) = (self.shared.clone(), &self.shared.source);
            let way = Arc::new(match self.route.clone() {
                Route::Local(target) => {
                    Way::Local(Apply::start(source.site.clone(), source.pipeline.clone(), target, shared.dock.clone()))
                }
                Route::Relay(peer) => Way::Relay(peer),
                Route::Halted(fault) => Way::Halted(fault),
            });
            *self.way.lock().expect("no panic under the lock") = Some(way.clone());
            let runner =
                Runner::new(shared, self.monitor.clone(), way, self.tasks.clone(), self.requests.clone(), amending);
            let mut running = AbortOnDropHandle::new(self.tasks.spawn(runner.run().in_current_span()));
            amending = tokio::select! {
                outcome = &mut running => {
                    let Err(fault) = outcome.unwrap_or_else(|panic| Err(crashed(panic)));
                    self.stop_way().await;
                    if self.shared.mode == Mode::Service {
                        tracing::error!(code = fault.code, "failed: {fault}");
                    }
                    self.monitor.fail(fault);
                    amendments.recv().await
                }
                next = amendments.recv() => {
                    running.abort();
                    running.await.ok();
                    self.stop_way().await;
                    next
                }
            };
            if amending.is_none() {
                return;
            }
            self.monitor.start_over();
        }
    }

    async fn stop_way(&self) {
        let way = self.way.lock().expect("no panic under the lock").clone();
        if let Some(way) = way {
            way.stop().await;
        }
    }
}
