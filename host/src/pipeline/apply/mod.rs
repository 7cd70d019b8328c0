//! The half of a pipeline that writes to the target. It serves one link at a time, and goes on applying what it has
//! spooled while it has none.

mod amend;
mod claim;
mod epoch;
mod indexes;
mod live;
mod load;
mod replay;
mod revision;
mod rpc;
mod session;
mod settle;
mod staging;
mod stream;
mod view;
mod writer;

use std::sync::Arc;

use sqlflow_control::spec::{PipelineName, TargetSpec};
use sqlflow_relay::link::Link;
use sqlflow_relay::transfer::Dock;
use tokio::sync::mpsc;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::Instrument;

pub use self::replay::without_replays;
use self::session::Sessions;
pub use self::writer::Writer;
use super::Site;
use super::database::TargetDatabase;

pub struct Apply {
    links: mpsc::Sender<Link>,
    main_task: AbortOnDropHandle<()>,
    tasks: TaskTracker,
}

impl Apply {
    /// Touches nothing until a link comes. Its faults go to the capture side, which decides on restarts.
    /// All targets that one capture agent feeds here for this pipeline share `dock`.
    pub fn start(site: Arc<Site>, pipeline: PipelineName, spec: TargetSpec, dock: Arc<Dock>) -> Apply {
        let (links, mut arrivals) = mpsc::channel(1);
        let tasks = TaskTracker::new();
        let span = tracing::info_span!("apply", %pipeline, target = spec.name);
        let mut sessions = Sessions::new(TargetDatabase::new(site, pipeline, spec), dock, tasks.clone());
        let serve_links = async move {
            let mut next = arrivals.recv().await;
            while let Some(link) = next {
                next = tokio::select! {
                    // Capture dials again as soon as it finds a link dead, which may be before this side does.
                    newer = arrivals.recv() => newer,
                    () = sessions.serve(link) => arrivals.recv().await,
                };
            }
        };
        Apply { links, main_task: AbortOnDropHandle::new(tasks.spawn(serve_links.instrument(span))), tasks }
    }

    pub async fn serve(&self, link: Link) {
        // After a stop the link is dropped, which is how its other end learns of it.
        self.links.send(link).await.ok();
    }

    /// Returns once nothing more is sent to the target or written to the spool.
    pub async fn stop(&self) {
        self.main_task.abort();
        self.tasks.close();
        self.tasks.wait().await;
    }
}
