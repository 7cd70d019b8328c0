//! Keeps one pipeline as it is assigned. The earlier work has always stopped before the next begins.

use std::sync::Arc;

use sqlflow_control::api::agent::{Activity, Assignment, Destination, Duty};
use sqlflow_control::spec::PipelineName;
use sqlflow_control::status::Metrics;
use tokio::sync::watch;

use super::Agent;
use super::board::Work;
use crate::pipeline::{Apply, Capture, Mode, Peer, Route, upkeep};

/// Returns when the sender of `assignments` is dropped.
pub async fn keep(agent: Arc<Agent>, name: PipelineName, mut assignments: watch::Receiver<Option<Assignment>>) {
    let (mut metrics, mut was_to_be_removed) = (Metrics::default(), false);
    loop {
        let assignment = assignments.borrow_and_update().clone();
        let is_to_be_removed = assignment.as_ref().is_some_and(|it| matches!(it.duty, Duty::Remove { .. }));
        let work = match assignment {
            Some(Assignment { generation, duty }) => {
                let work = start(&agent, &name, duty, &metrics).await;
                agent.board.send_modify(|board| drop(board.pipelines.insert(name.clone(), (generation, work.clone()))));
                Some(work)
            }
            None => {
                // One that merely vanishes keeps its files, as it would if the control plane were restored.
                if was_to_be_removed && let Err(fault) = upkeep::remove_files(&agent.site, &name) {
                    tracing::warn!("{fault}");
                }
                metrics = Metrics::default();
                agent.board.send_modify(|board| drop(board.pipelines.remove(&name)));
                None
            }
        };
        was_to_be_removed = is_to_be_removed;

        let is_dismissed = assignments.changed().await.is_err();
        match work {
            Some(Work::Capture(capture)) => {
                metrics = capture.progress().metrics;
                capture.stop().await;
            }
            Some(Work::Apply { apply, .. }) => apply.stop().await,
            Some(Work::Done(_)) | None => {}
        }
        if is_dismissed {
            return;
        }
    }
}

async fn start(agent: &Agent, name: &PipelineName, duty: Duty, metrics: &Metrics) -> Work {
    let site = agent.site.clone();
    match duty {
        Duty::Capture { source, targets: [destination] } => {
            tracing::info!("capturing pipeline {name} from {}", source.url);
            let route = match destination {
                Destination::Local(target) => Route::Local(*target),
                Destination::Relay { peer, host, port, .. } => Route::Relay(Peer {
                    identity: agent.identity.clone(),
                    key: peer.0,
                    host,
                    port,
                    pace: agent.paces.to(peer.0),
                }),
            };
            Work::Capture(Arc::new(Capture::start(site, name.clone(), source, route, Mode::Service)))
        }
        Duty::Apply { targets: [target], peer } => {
            tracing::info!("applying pipeline {name} to {}", target.url);
            Work::Apply { apply: Arc::new(Apply::start(site, name.clone(), target)), peer: peer.0 }
        }
        Duty::Stop => Work::Done(Activity::Stopped(metrics.clone()).into()),
        Duty::Remove { source, targets } => {
            let (notes, faults) = upkeep::remove(&site, name, source, targets).await;
            notes.iter().for_each(|statement| tracing::info!("to remove pipeline {name}, ran: {statement}"));
            Work::Done(Activity::Removed { notes, faults }.into())
        }
    }
}
