//! The apply side of a link.

use std::convert::Infallible;
use std::fs::File;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use sqlflow_control::status::Fault;
use sqlflow_relay::link::Link;
use sqlflow_relay::transfer::Dock;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::Instrument;

use super::claim::{Claim, Claimant};
use super::tenure::Tenure;
use super::{indexes, load, stream};
use crate::pipeline::checkpoint::{Checkpoint, Stage, edit};
use crate::pipeline::database::TargetDatabase;
use crate::pipeline::folder::Side;
use crate::pipeline::messages::{self, CONTROL_LANE, Command, Inbox, Notice, Outbox, STREAM_LANE};
use crate::pipeline::setback::{Setback, crashed, out_of_step, spool_fault};
use crate::pipeline::{needs, record};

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
    tenure: Arc<Tenure>,
    task: AbortOnDropHandle<Fault>,
}

impl Sessions {
    pub fn new(database: TargetDatabase, dock: Arc<Dock>, tasks: TaskTracker) -> Sessions {
        Sessions { claimant: Claimant::new(database), dock, tasks, lock: None, applier: None }
    }

    pub async fn serve(&mut self, link: Link) {
        let (mut notices, mut commands) = messages::lane(&link, CONTROL_LANE);
        let Err(setback) = self.run(&link, &mut notices, &mut commands).await;
        match setback {
            Setback::Outage(why) => tracing::debug!("{why}"),
            Setback::Fault(fault) => {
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
    ) -> Result<Infallible, Setback> {
        self.meet(notices, commands).await?;
        let Applier { tenure, task } = self.applier.as_mut().expect("the meeting ends with a claim");
        let checkpoint = Box::new(tenure.checkpoint(Checkpoint::clone));
        let (berth, spool_tail) = (self.dock.berth(tenure.spool.clone()), tenure.spool.tail());
        notices.send(Notice::Claimed { checkpoint, spool_tail, ticket: berth.ticket, writers: tenure.workers }).await?;

        let notices = Mutex::new(notices);
        let (receipts, records) = link.lane(STREAM_LANE);
        let records = records.up_to(needs::max_batch_bytes(&tenure.database.memory));
        tokio::select! {
            fault = task => Err(fault.unwrap_or_else(crashed).into()),
            Err(error) = berth.receive((receipts, records)) => Err(error.into()),
            Err(setback) = load::receive(tenure, link) => Err(setback),
            failure = report(tenure, &notices) => failure,
            failure = follow_commands(tenure, commands, &notices) => failure,
        }
    }

    /// Follows the capture side's commands until the target is claimed.
    async fn meet(&mut self, notices: &mut Outbox<Notice>, commands: &mut Inbox<Command>) -> Result<(), Setback> {
        if self.lock.is_none() {
            let database = &self.claimant.database;
            needs::reserve_for_stream(Side::Apply, &database.memory)?;
            self.lock = Some(database.folder().lock()?);
        }
        let mut prepared = None;
        loop {
            match commands.recv().await? {
                Command::Open { lineage, .. } if self.applier.as_ref().is_some_and(|it| it.may_go_on(&lineage)) => {
                    return Ok(());
                }
                Command::Probe => {
                    notices.send(Notice::Done(self.claimant.database.open().await.map(|_| Vec::new()))).await?;
                }
                Command::Open { lineage, pass, standpoint } => {
                    self.claimant.standpoint = standpoint;
                    self.stop_applier().await;
                    let (target, seen) = self.claimant.look().await?;
                    if let Some(lineage) = lineage
                        && seen.lineage.as_ref() == Some(&lineage)
                        && seen.stage != Stage::Preparing
                    {
                        let claim = self.claimant.resume(target, &seen, pass).await?;
                        self.applier = Some(self.start_applier(claim, &lineage).await?);
                        return Ok(());
                    }
                    notices.send(Notice::Unclaimed(Box::new(seen))).await?;
                }
                Command::Prepare { lineage, catalog, seal } => {
                    self.reserve_for_load()?;
                    let (claim, notes) = self.claimant.prepare(&lineage, &catalog, &seal).await?;
                    prepared = Some(claim);
                    notices.send(Notice::Prepared(notes)).await?;
                }
                Command::Begin(position) => {
                    self.claimant.begin(prepared.take().ok_or_else(out_of_step)?, position).await?;
                }
                Command::Hurry(_) | Command::Reopen | Command::Cutover(_) => return Err(out_of_step().into()),
            }
        }
    }

    async fn start_applier(&mut self, claim: Claim, lineage: &str) -> Result<Applier, Fault> {
        let Claim { mut writer, epoch, checkpoint } = claim;
        let workers = if checkpoint.stage == Stage::Loading { self.reserve_for_load()? } else { 1 };
        let database = self.claimant.database.clone();
        let start = record::point(&checkpoint.applied.position);
        let spool = database.folder().open_spool(Side::Apply, lineage, start.clone(), &self.tasks).await?;
        if spool.tail().order < start.order || spool.read_after(&start).map_err(spool_fault)?.is_none() {
            spool.restart_at(&start).map_err(spool_fault)?;
        }
        let records = spool.read_after(&start).map_err(spool_fault)?.expect("the spool now reaches back to there");

        let tenure = Arc::new(Tenure::new(database, epoch, workers, spool, checkpoint));
        let shared = tenure.clone();
        let work = async move {
            let Err(fault) = async {
                indexes::build_all(&shared, &mut writer).await?;
                needs::reserve_for_stream(Side::Apply, &shared.database.memory)?;
                stream::apply(&shared, writer, records).await
            }
            .await;
            fault
        };
        Ok(Applier { tenure, task: AbortOnDropHandle::new(self.tasks.spawn(work.in_current_span())) })
    }

    fn reserve_for_load(&self) -> Result<usize, Fault> {
        let TargetDatabase { site, memory, .. } = &self.claimant.database;
        needs::reserve_for_load(Side::Apply, memory, site)
    }

    async fn stop_applier(&mut self) {
        if let Some(Applier { task, .. }) = self.applier.as_mut().filter(|applier| !applier.task.is_finished()) {
            task.abort();
            task.await.ok();
        }
        self.applier = None;
    }
}

impl Applier {
    /// While chunks are still to come, one from the last link may yet commit, so only a new claim tells which did.
    fn may_go_on(&self, lineage: &Option<String>) -> bool {
        !self.task.is_finished() && self.tenure.checkpoint(|it| it.lineage == *lineage && it.is_all_copied())
    }
}

async fn report(tenure: &Tenure, notices: &Mutex<&mut Outbox<Notice>>) -> Result<Infallible, Setback> {
    let (mut ledger, mut reported) = (tenure.ledger.subscribe(), None);
    loop {
        let mut notices = notices.lock().await;
        let (standing, mut notes) = (tenure.standing(), Vec::new());
        tenure.ledger.send_if_modified(|ledger| {
            notes = mem::take(&mut ledger.notes);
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
        timeout(IDLE_REPORT_INTERVAL, ledger.changed()).await.ok();
    }
}

async fn follow_commands(
    tenure: &Tenure,
    commands: &mut Inbox<Command>,
    notices: &Mutex<&mut Outbox<Notice>>,
) -> Result<Infallible, Setback> {
    loop {
        let counters = match commands.recv().await? {
            Command::Hurry(order) => {
                tenure.ledger.send_modify(|ledger| ledger.awaited = order);
                continue;
            }
            Command::Reopen => None,
            Command::Cutover(counters) => Some(counters),
            _ => return Err(out_of_step().into()),
        };
        let outcome = async {
            let (mut writer, is_cut_over) = (tenure.join().await?, counters.is_some());
            let done = match counters {
                Some(counters) => writer.target.cutover(&writer.mapping.counters(counters)).await?,
                None => Vec::new(),
            };
            tenure.commit(&mut writer, &[edit::cutover(is_cut_over)]).await.map(|()| done)
        };
        let outcome = outcome.await;
        // Capture must not take the answer together with an earlier standing.
        let mut notices = notices.lock().await;
        notices.send(Notice::Standing(tenure.standing())).await?;
        notices.send(Notice::Done(outcome)).await?;
    }
}
