//! The apply side of a link.

use std::convert::Infallible;
use std::fs::File;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use sqlflow_control::status::Fault;
use sqlflow_relay::link::Link;
use sqlflow_relay::transfer::Dock;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::Instrument;

use super::claim::{Amended, Claim, Claimant};
use super::epoch::Epoch;
use super::writer::Scope;
use super::{indexes, live, load, rpc};
use crate::pipeline::checkpoint::{Checkpoint, Stage, edit};
use crate::pipeline::database::TargetDatabase;
use crate::pipeline::faults::{crashed, out_of_step, spool_fault};
use crate::pipeline::folder::{Side, spool_name};
use crate::pipeline::interruption::Interruption;
use crate::pipeline::messages::{self, CONTROL_LANE, Command, Inbox, Notice, Outbox, STREAM_LANE};
use crate::pipeline::{needs, record};
use crate::sandbox::model::Counter;

/// Commits within this time share a report.
const REPORT_INTERVAL: Duration = Duration::from_millis(20);
/// The spool's size changes without a commit.
const IDLE_REPORT_INTERVAL: Duration = Duration::from_secs(1);

/// What lasts from one link to the next.
pub struct Sessions {
    claimant: Claimant,
    dock: Arc<Dock>,
    tasks: TaskTracker,
    lock: Option<File>,
    applier: Option<Applier>,
}

/// The task that builds the indexes and then applies the spool. It needs no link.
struct Applier {
    epoch: Arc<Epoch>,
    task: AbortOnDropHandle<Fault>,
    /// A new link can cut the wait for its end short.
    is_stopping: bool,
}

impl Sessions {
    pub fn new(database: TargetDatabase, dock: Arc<Dock>, tasks: TaskTracker) -> Sessions {
        Sessions { claimant: Claimant::new(database), dock, tasks, lock: None, applier: None }
    }

    pub async fn serve(&mut self, link: Link) {
        let (mut notices, mut commands) = messages::lane(&link, CONTROL_LANE);
        let Err(interruption) = self.run(&link, &mut notices, &mut commands).await;
        match interruption {
            // A finished copy holds no connection.
            Interruption::Outage(_) if self.applier.as_ref().is_some_and(Applier::is_finished_copy) => {
                self.stop_applier().await
            }
            Interruption::Outage(why) => tracing::debug!("{why}"),
            Interruption::Reconnect => {}
            Interruption::Fault(fault) => {
                self.stop_applier().await;
                // Capture hangs up, once it has read this. Otherwise it could take the fault for an outage.
                if notices.send(Notice::Failed(fault)).await.is_ok() {
                    while commands.recv().await.is_ok() {}
                }
            }
        }
    }

    async fn run(
        &mut self,
        link: &Link,
        notices: &mut Outbox<Notice>,
        commands: &mut Inbox<Command>,
    ) -> Result<Infallible, Interruption> {
        let amended = self.handshake(notices, commands).await?;
        let Applier { epoch, task, .. } = self.applier.as_mut().expect("the handshake ends with a claim");
        let checkpoint = Box::new(epoch.checkpoint(Checkpoint::clone));
        let (berth, spool_tail) = (self.dock.berth(epoch.spool.clone()), epoch.spool.tail());
        let (ticket, writers, is_alterable) = (berth.ticket, epoch.workers, epoch.is_alterable);
        notices.send(Notice::Claimed { checkpoint, spool_tail, ticket, writers, is_alterable, amended }).await?;

        let notices = Mutex::new(notices);
        let (receipts, records) = link.lane(STREAM_LANE);
        let records = records.up_to(needs::max_batch_bytes(&epoch.database.memory));
        tokio::select! {
            fault = task => Err(fault.unwrap_or_else(crashed).into()),
            Err(error) = berth.receive((receipts, records)) => Err(error.into()),
            Err(interruption) = load::receive_first(epoch, link) => Err(interruption),
            failure = rpc::serve(epoch, link) => failure,
            failure = report(epoch, &notices) => failure,
            failure = follow_commands(epoch, commands, &notices) => failure,
        }
    }

    /// Follows the capture side's commands until the target is claimed.
    async fn handshake(
        &mut self,
        notices: &mut Outbox<Notice>,
        commands: &mut Inbox<Command>,
    ) -> Result<Amended, Interruption> {
        if self.lock.is_none() {
            let database = &self.claimant.database;
            needs::reserve_for_stream(Side::Apply, &database.memory)?;
            self.lock = Some(database.folder().lock()?);
        }
        let mut prepared = None;
        loop {
            match commands.recv().await? {
                Command::Open { lineage, amendment: None, .. }
                    if self.applier.as_ref().is_some_and(|it| it.may_go_on(&lineage)) =>
                {
                    return Ok(Ok(Vec::new()));
                }
                Command::Probe => {
                    notices.send(Notice::Done(self.claimant.database.open().await.map(|_| Vec::new()))).await?;
                }
                Command::Open { lineage, pass, requester, amendment } => {
                    self.claimant.requester = requester;
                    self.stop_applier().await;
                    let (target, seen) = self.claimant.look().await?;
                    if let Some(lineage) = lineage
                        && seen.lineage.as_ref() == Some(&lineage)
                        && seen.stage != Stage::Preparing
                    {
                        needs::reserve_for_tables(Side::Apply, &self.claimant.database.memory, seen.tables.values())?;
                        let (claim, amended) = self.claimant.resume(target, &seen, pass, amendment).await?;
                        self.applier = Some(self.start_applier(claim, &lineage).await?);
                        return Ok(amended);
                    }
                    notices.send(Notice::Unclaimed(Box::new(seen))).await?;
                }
                Command::Prepare { lineage, catalog, seal } => {
                    needs::reserve_for_tables(Side::Apply, &self.claimant.database.memory, &catalog.tables)?;
                    self.reserve_for_load()?;
                    let (claim, notes) = self.claimant.prepare(&lineage, &catalog, &seal).await?;
                    let is_alterable = prepared.insert(claim).is_alterable;
                    notices.send(Notice::Prepared { notes, is_alterable }).await?;
                }
                Command::Begin(position) => {
                    self.claimant.begin(prepared.take().ok_or_else(out_of_step)?, position).await?;
                }
                Command::Hurry(_) | Command::Report | Command::Reopen | Command::Cutover(_) => {
                    return Err(out_of_step().into());
                }
            }
        }
    }

    async fn start_applier(&mut self, claim: Claim, lineage: &str) -> Result<Applier, Fault> {
        let Claim { mut writer, epoch: number, checkpoint, is_alterable } = claim;
        let workers = if checkpoint.stage == Stage::Loading { self.reserve_for_load()? } else { 1 };
        let database = self.claimant.database.clone();
        let start = record::point(&checkpoint.applied.position);
        let spool = database
            .folder()
            .open_spool(Side::Apply, &spool_name(lineage, &checkpoint.seal), start.clone(), &self.tasks)
            .await?;
        if spool.tail().order < start.order || spool.read_after(&start).map_err(spool_fault)?.is_none() {
            spool.restart_at(&start).map_err(spool_fault)?;
        }
        let records = spool.read_after(&start).map_err(spool_fault)?.expect("the spool now reaches back to there");

        let mapping = Arc::downgrade(&writer.mapping);
        let epoch = Arc::new(Epoch::new(database, number, is_alterable, workers, spool, checkpoint, mapping));
        let shared = epoch.clone();
        let work = async move {
            let Err(fault) = async {
                indexes::build_all(&shared, &mut writer).await?;
                needs::reserve_for_stream(Side::Apply, &shared.database.memory)?;
                live::apply(&shared, writer, records).await
            }
            .await;
            fault
        };
        let task = AbortOnDropHandle::new(self.tasks.spawn(work.in_current_span()));
        Ok(Applier { epoch, task, is_stopping: false })
    }

    fn reserve_for_load(&self) -> Result<usize, Fault> {
        let TargetDatabase { site, memory, .. } = &self.claimant.database;
        needs::reserve_for_load(Side::Apply, memory, site)
    }

    async fn stop_applier(&mut self) {
        if let Some(applier) = self.applier.as_mut().filter(|applier| !applier.task.is_finished()) {
            applier.is_stopping = true;
            applier.task.abort();
            (&mut applier.task).await.ok();
        }
        self.applier = None;
    }
}

impl Applier {
    fn is_finished_copy(&self) -> bool {
        self.epoch.checkpoint(|checkpoint| checkpoint.seal.copies_once && checkpoint.is_cut_over)
    }

    /// While chunks are still to come, one from the last link may yet commit, so only a new claim tells which did.
    /// A spool that ends before the checkpoint would have capture read what the source may have forgotten.
    fn may_go_on(&self, lineage: &Option<String>) -> bool {
        let Applier { epoch, task, is_stopping } = self;
        let tail = epoch.spool.tail().order;
        !(*is_stopping || task.is_finished() || epoch.is_amid_pass.load(Ordering::Relaxed))
            && epoch.checkpoint(|it| {
                it.lineage == *lineage && it.is_all_copied() && it.applied.position.order.key() <= tail
            })
    }
}

async fn report(epoch: &Epoch, notices: &Mutex<&mut Outbox<Notice>>) -> Result<Infallible, Interruption> {
    let (mut state, mut reported) = (epoch.state.subscribe(), None);
    loop {
        let mut notices = notices.lock().await;
        let (standing, mut notes) = (epoch.standing(), Vec::new());
        epoch.state.send_if_modified(|state| {
            notes = mem::take(&mut state.notes);
            false
        });
        if !notes.is_empty() {
            notices.send(Notice::Notes(notes)).await?;
        }
        if reported.as_ref() != Some(&standing) {
            notices.send(Notice::Standing(reported.insert(standing).clone())).await?;
        }
        drop(notices);
        sleep(REPORT_INTERVAL).await;
        timeout(IDLE_REPORT_INTERVAL, state.changed()).await.ok();
    }
}

async fn follow_commands(
    epoch: &Epoch,
    commands: &mut Inbox<Command>,
    notices: &Mutex<&mut Outbox<Notice>>,
) -> Result<Infallible, Interruption> {
    loop {
        let outcome = match commands.recv().await? {
            Command::Hurry(order) => {
                epoch.state.send_modify(|state| state.awaited = state.awaited.max(order));
                continue;
            }
            Command::Report => Ok(Vec::new()),
            Command::Reopen => set_cutover(epoch, None).await,
            Command::Cutover(counters) => set_cutover(epoch, Some(counters)).await,
            _ => return Err(out_of_step().into()),
        };
        // Capture must not take the answer together with an earlier standing.
        let mut notices = notices.lock().await;
        notices.send(Notice::Standing(epoch.standing())).await?;
        notices.send(Notice::Done(outcome)).await?;
    }
}

async fn set_cutover(epoch: &Epoch, counters: Option<Vec<Counter>>) -> Result<Vec<String>, Fault> {
    let (mut writer, is_cut_over) = (epoch.join(&Scope::Live).await?, counters.is_some());
    let done = match counters {
        Some(counters) => writer.target.cutover(&writer.mapping.counters(counters)).await?,
        None => Vec::new(),
    };
    epoch.commit(&mut writer, &[edit::cutover(is_cut_over)]).await.map(|()| done)
}
