//! What the control plane remembers, in SQLite or in PostgreSQL.
//!
//! Each control plane reads from a copy of all records in memory. Every edit raises one revision number, and commits
//! only if that is still the number of the copy that it was made on. So edits of several control planes are serial,
//! and each finds the others' by asking for later revisions.

mod components;
mod gossip;
mod history;
mod schema;
mod sql;
mod state;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;
use std::{fmt, mem, thread};

use anyhow::Context;
use tokio::sync::{Mutex, oneshot, watch};
use tokio::time::timeout;

pub use self::gossip::{Gossiper, Rumour};
use self::sql::Sql;
pub use self::state::State;
use super::records::Pipeline;
use crate::spec::DatabaseUrl;
use crate::status::Fault;

/// A deleted record leaves a mark for so many revisions. A control plane that is further behind reads everything.
const DELETIONS_KEPT: u64 = 10_000;
const JOB_TIMEOUT: Duration = Duration::from_secs(30);

pub enum Location {
    Sqlite(PathBuf),
    Postgres(DatabaseUrl),
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Location::Sqlite(path) => path.display().fmt(f),
            Location::Postgres(url) => url.fmt(f),
        }
    }
}

#[derive(Default)]
pub struct Snapshot {
    state: State,
    pipelines_by_agent: OnceLock<HashMap<String, Vec<String>>>,
}

type Job = Box<dyn FnOnce(&mut Sql) + Send>;

pub struct Store {
    /// Whether other control planes may write to it.
    pub is_shared: bool,
    pub snapshot: watch::Sender<Arc<Snapshot>>,
    /// To the thread that owns the connection, on which a job runs to its end even if its caller hangs up.
    jobs: mpsc::Sender<Job>,
    editing: Mutex<()>,
}

impl Store {
    pub async fn open(location: &Location) -> anyhow::Result<Store> {
        let cannot_use = || format!("cannot use the store {location}");
        let (mut sql, is_shared) = match location {
            Location::Sqlite(path) => (Sql::sqlite(path).with_context(cannot_use)?, false),
            Location::Postgres(url) => (Sql::postgres(url).with_context(cannot_use)?, true),
        };
        let (jobs, queue) = mpsc::channel::<Job>();
        thread::Builder::new().name("store".into()).spawn(move || queue.into_iter().for_each(|job| job(&mut sql)))?;
        let store = Store { is_shared, snapshot: watch::Sender::default(), jobs, editing: Mutex::default() };
        let snapshot = store.snapshot.clone();
        let load = move |sql: &mut Sql| schema::migrate(sql, schema::MIGRATIONS).and_then(|()| pull(sql, &snapshot));
        store.try_run(load).await.with_context(cannot_use)?;
        Ok(store)
    }

    pub fn state(&self) -> Arc<Snapshot> {
        self.snapshot.borrow().clone()
    }

    /// Takes in what other control planes have written.
    pub async fn sync(&self) -> Result<(), Fault> {
        if self.is_shared { self.ping().await } else { Ok(()) }
    }

    /// Reads the store, even if it is not shared, and so shows that it can be used.
    pub async fn ping(&self) -> Result<(), Fault> {
        let snapshot = self.snapshot.clone();
        self.run(move |sql| pull(sql, &snapshot)).await
    }

    /// Stores all of what `change` does, or nothing. It runs again if another control plane has come between.
    pub async fn edit<T>(&self, mut change: impl FnMut(&mut State) -> Result<T, Fault>) -> Result<T, Fault> {
        let _turn = self.editing.lock().await;
        loop {
            let (base, snapshot) = (self.state(), self.snapshot.clone());
            let mut draft = base.state.clone();
            let outcome = change(&mut draft)?;
            let changes = draft.changes_since(&base);
            if changes.is_empty() || self.run(move |sql| commit(sql, draft, changes, &snapshot)).await? {
                return Ok(outcome);
            }
        }
    }

    async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Sql) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, Fault> {
        let failed =
            |cause| Fault::transient("store-failed", format!("the control plane cannot use its store: {cause:#}"));
        self.try_run(job).await.map_err(failed)
    }

    async fn try_run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Sql) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let (reply, outcome) = oneshot::channel();
        let job = move |sql: &mut Sql| {
            if !reply.is_closed() {
                reply.send(job(sql).inspect_err(|_| sql.recover())).ok();
            }
        };
        self.jobs.send(Box::new(job)).ok();
        timeout(JOB_TIMEOUT, outcome).await.context("it does not answer")??
    }
}

fn pull(sql: &mut Sql, snapshot: &watch::Sender<Arc<Snapshot>>) -> anyhow::Result<()> {
    let known = snapshot.borrow().clone();
    let revision =
        sql.number("SELECT CAST(number AS text) FROM sqlflow_revision", &[])?.context("it has no revision")?;
    if revision == known.revision {
        return Ok(());
    }
    schema::require_known(sql, schema::MIGRATIONS.len())?;
    // A lower revision is that of a restored backup.
    let is_near = (known.revision..known.revision + DELETIONS_KEPT).contains(&revision);
    let mut state = if is_near { known.state.clone() } else { State::default() };
    // This may also give records of later revisions, each edit whole. They come once more with the next pull.
    let later = "SELECT kind, name, record FROM sqlflow_records WHERE revision > CAST($1 AS bigint)";
    for row in sql.query(later, &[&state.revision.to_string()])? {
        let [Some(kind), Some(name), json] = &row[..] else { continue };
        state.load(kind, name.clone(), json.as_deref())?;
    }
    publish(State { revision, ..state }, snapshot);
    Ok(())
}

/// Returns false, having pulled, if the store has moved on since `draft` was copied.
fn commit(
    sql: &mut Sql,
    mut draft: State,
    changes: Vec<state::Change>,
    snapshot: &watch::Sender<Arc<Snapshot>>,
) -> anyhow::Result<bool> {
    const RAISE: &str =
        "UPDATE sqlflow_revision SET number = number + 1 WHERE number = CAST($1 AS bigint) RETURNING '1'";
    const WRITE: &str = "INSERT INTO sqlflow_records VALUES ($1, $2, CAST($3 AS bigint), nullif($4, ''))
                         ON CONFLICT (kind, name) DO UPDATE SET revision = excluded.revision, record = excluded.record";
    const PURGE: &str = "DELETE FROM sqlflow_records WHERE record IS NULL AND revision < CAST($1 AS bigint)";
    let is_committed = sql.atomically(|sql| {
        if sql.number(RAISE, &[&draft.revision.to_string()])?.is_none() {
            return Ok(false);
        }
        schema::require_known(sql, schema::MIGRATIONS.len())?;
        draft.revision += 1;
        history::add_events(sql, &mem::take(&mut draft.events))?;
        for (kind, name, json) in &changes {
            sql.query(WRITE, &[kind, name, &draft.revision.to_string(), json.as_deref().unwrap_or_default()])?;
            if json.is_none() {
                sql.query(PURGE, &[&draft.revision.saturating_sub(DELETIONS_KEPT).to_string()])?;
                history::forget(sql, kind, name)?;
                components::forget(sql, kind, name)?;
            }
        }
        Ok(true)
    })?;
    if is_committed {
        publish(draft, snapshot);
    } else {
        pull(sql, snapshot)?;
    }
    Ok(is_committed)
}

fn publish(state: State, snapshot: &watch::Sender<Arc<Snapshot>>) {
    snapshot.send_replace(Arc::new(Snapshot { state, pipelines_by_agent: OnceLock::new() }));
}

impl Snapshot {
    /// The pipelines in which `agent` has or has had a part.
    pub fn pipelines_of(&self, agent: &str) -> impl Iterator<Item = &Pipeline> {
        let index = self.pipelines_by_agent.get_or_init(|| {
            let mut index = HashMap::<_, Vec<_>>::new();
            for (name, pipeline) in self.pipelines.iter() {
                pipeline
                    .all_agents
                    .iter()
                    .for_each(|agent| index.entry(agent.clone()).or_default().push(name.to_owned()));
            }
            index
        });
        index.get(agent).into_iter().flatten().filter_map(|name| self.pipelines.get(name))
    }
}

impl Deref for Snapshot {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}
