//! The tasks that carry out an agent's orders.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sqlflow_control::api::agent::{Assignment, Assignments, Listen, Orders, RequestId};
use sqlflow_control::spec::PipelineName;
use sqlflow_control::state_file;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::{Agent, keeper, listener, requests};
use crate::watching::replace_if_different;

const FILE: &str = "assignments.json";
const FILE_VERSION: u32 = 1;

pub struct Tasks {
    agent: Arc<Agent>,
    file: PathBuf,
    saved: Assignments,
    keepers: BTreeMap<PipelineName, watch::Sender<Option<Assignment>>>,
    listen: watch::Sender<Option<Listen>>,
    /// Each ends when its sender above is dropped.
    standing_tasks: JoinSet<()>,
    requests: BTreeMap<RequestId, AbortOnDropHandle<()>>,
}

pub fn saved_assignments(state_dir: &Path) -> anyhow::Result<Assignments> {
    Ok(state_file::read(&state_dir.join(FILE), FILE_VERSION)?.unwrap_or_default())
}

impl Tasks {
    /// Takes up the assignments of the last run.
    pub(super) fn resume(agent: Arc<Agent>) -> anyhow::Result<Tasks> {
        let file = agent.state_dir.join(FILE);
        let saved = saved_assignments(&agent.state_dir)?;
        let ((listen, wanted), mut standing_tasks) = (watch::channel(None), JoinSet::new());
        standing_tasks.spawn(listener::keep(agent.clone(), wanted));
        let (keepers, requests) = Default::default();
        let mut tasks = Tasks { agent, file, saved: saved.clone(), keepers, listen, standing_tasks, requests };
        tasks.assign(saved);
        Ok(tasks)
    }

    pub fn follow(&mut self, Orders { assignments, requests, .. }: Orders) {
        if assignments != self.saved {
            match state_file::write(&self.file, FILE_VERSION, &assignments) {
                Ok(()) => self.saved = assignments.clone(),
                Err(error) => tracing::error!("a restart would bring back earlier assignments: {error:#}"),
            }
        }
        self.assign(assignments);
        self.requests.retain(|id, _| requests.contains_key(id));
        self.agent.board.send_if_modified(|board| {
            board.answers.retain(|id, _| requests.contains_key(id));
            false
        });
        for (id, request) in requests {
            let answer = || tokio::spawn(requests::answer(self.agent.clone(), id, request));
            self.requests.entry(id).or_insert_with(|| AbortOnDropHandle::new(answer()));
        }
    }

    fn assign(&mut self, Assignments { mut pipelines, needs_relay_key, listen, bandwidth_caps }: Assignments) {
        if needs_relay_key && let Err(fault) = self.agent.identity() {
            tracing::error!("{fault}");
        }
        self.agent.library.keep_only(pipelines.values().flat_map(|assignment| &assignment.plugins));
        self.agent.paces.set(&bandwidth_caps);
        replace_if_different(&self.listen, listen);
        for name in pipelines.keys() {
            self.keepers.entry(name.clone()).or_insert_with(|| {
                let (sender, assignment) = watch::channel(None);
                self.standing_tasks.spawn(keeper::keep(self.agent.clone(), name.clone(), assignment));
                sender
            });
        }
        for (name, keeper) in &self.keepers {
            replace_if_different(keeper, pipelines.remove(name));
        }
    }

    /// Returns once every pipeline has stopped.
    pub async fn stop(self) {
        let Tasks { keepers, listen, standing_tasks, requests, .. } = self;
        drop((keepers, listen, requests));
        standing_tasks.join_all().await;
    }
}
