//! The apply agent, after `session` and `stream` in the host's `pipeline/apply`.

use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rand::Rng;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::messages::{CONTROL_LANE, Notice, STREAM_LANE, Setback};
use super::source::rows_of;
use super::target::Session;
use super::world::{Flaw, World, spawn};
use crate::link::{LaneSender, Link};
use crate::spool::{Point, Record, Spool, SpoolReader};
use crate::test_data::at;
use crate::transfer::Dock;

const REPORT_INTERVAL: Duration = Duration::from_millis(200);
const IDLE_INTERVAL: Duration = Duration::from_millis(300);

pub fn start(world: &Rc<World>) -> JoinSet<Infallible> {
    let (dock, mut tasks) = (Arc::<Dock>::default(), JoinSet::new());
    for route in 0..world.routes.len() {
        tasks.spawn_local(Sessions { world: world.clone(), route, dock: dock.clone(), applier: None }.run());
    }
    tasks
}

struct Sessions {
    world: Rc<World>,
    route: usize,
    dock: Arc<Dock>,
    /// It goes on without a link.
    applier: Option<(Spool, JoinSet<Setback>)>,
}

impl Sessions {
    /// A new link takes the place of the one before.
    async fn run(mut self) -> Infallible {
        let (mut incoming, mut next) = (self.world.network.listen(self.route), None);
        loop {
            let Some(link) = next.take() else {
                next = incoming.recv().await;
                continue;
            };
            tokio::select! {
                biased;
                link = incoming.recv() => next = link,
                Err(setback) = self.serve(link) => {
                    setback.note(&self.world);
                    self.applier.take_if(|_| !matches!(setback, Setback::Outage | Setback::Link(_)));
                }
            }
        }
    }

    async fn serve(&mut self, link: Link) -> Result<Infallible, Setback> {
        // In the middle of a repeat the tail is behind the checkpoint, where the source may have released its log.
        let checkpoint = self.world.routes[self.route].target.checkpoint.get();
        self.applier.take_if(|(spool, task)| task.try_join_next().is_some() || spool.tail().order < checkpoint);
        let (spool, task) = match self.applier.take() {
            Some(applier) => self.applier.insert(applier),
            None => self.applier.insert(start_applier(&self.world, self.route)?),
        };
        let berth = self.dock.numbered_berth(self.world.dice().random(), spool.clone());
        let (mut notices, _commands) = link.lane(CONTROL_LANE);
        Notice::Claimed { spool_tail: spool.tail(), ticket: berth.ticket }.send(&mut notices).await?;
        tokio::select! {
            biased;
            Some(setback) = task.join_next() => Err(setback.unwrap()),
            Err(setback) = report(&self.world, self.route, spool, notices) => Err(setback),
            Err(error) = berth.receive(link.lane(STREAM_LANE)) => Err(error.into()),
        }
    }
}

async fn report(world: &World, route: usize, spool: &Spool, mut notices: LaneSender) -> Result<Infallible, Setback> {
    let mut reported = None;
    loop {
        let flushed = match world.flaw {
            Some(Flaw::ReleaseWhatIsOnlySpooled) => spool.tail().order,
            _ => world.routes[route].target.checkpoint.get(),
        };
        if reported.replace(flushed) != Some(flushed) {
            Notice::Flushed(flushed).send(&mut notices).await?;
        }
        sleep(REPORT_INTERVAL).await;
    }
}

fn start_applier(world: &Rc<World>, route: usize) -> Result<(Spool, JoinSet<Setback>), Setback> {
    let (store, start) = (&world.routes[route].apply, at(world.routes[route].target.checkpoint.get()));
    let spool = store.open_spool(&start)?;
    if spool.tail().order < start.order || spool.read_after(&start)?.is_none() {
        spool.restart_at(&start)?;
    }
    let records = spool.read_after(&start)?.expect("the spool now reaches back to there");
    let (world, applied_spool) = (world.clone(), spool.clone());
    let apply = async move {
        let (session, applied) = (world.routes[route].target.connect(), start.order);
        let (held, most_held_bytes) = (Vec::new(), world.routes[route].apply.quota_bytes as usize / 8);
        let (world, spool, last) = (&*world, applied_spool, start);
        let applier = Applier { world, spool, session, last, held, most_held_bytes, applied, committed: applied };
        applier.run(records).await.unwrap_err()
    };
    Ok((spool, spawn(apply)))
}

struct Applier<'a> {
    world: &'a World,
    spool: Spool,
    session: Session<'a>,
    /// Where the last record ended.
    last: Point,
    /// The first parts of a transaction, which come after `last`.
    held: Vec<Record>,
    most_held_bytes: usize,
    /// With what is not yet committed.
    applied: u128,
    committed: u128,
}

impl Applier<'_> {
    async fn run(mut self, mut records: SpoolReader) -> Result<Infallible, Setback> {
        loop {
            if let Some(record) = records.try_next()? {
                self.offer(record).await?;
                if self.world.dice().random_bool(0.8) {
                    continue;
                }
            }
            self.commit().await?;
            if let Ok(record) = timeout(IDLE_INTERVAL, records.next()).await {
                self.offer(record?).await?;
            }
        }
    }

    async fn offer(&mut self, record: Record) -> Result<(), Setback> {
        if record.from != *self.held.last().map_or(&self.last, |held| &held.to) {
            self.held.clear();
            self.go_back_to(record.from.clone());
        }
        let is_unfinished = record.to.open.is_some() && self.last.open.is_none();
        self.held.push(record);
        if is_unfinished {
            if self.held.iter().map(|held| held.payload.len()).sum::<usize>() <= self.most_held_bytes {
                return Ok(());
            }
            // So that a rollback of the unfinished transaction takes nothing else with it.
            self.commit().await?;
        }
        std::mem::take(&mut self.held).into_iter().for_each(|record| self.take(record));
        Ok(())
    }

    fn take(&mut self, record: Record) {
        let rows = rows_of(&record);
        if rows.first().is_some_and(|row| row.order <= self.applied) {
            self.world.note("replay dropped", record.from.order);
        }
        self.session.uncommitted.extend(rows.into_iter().filter(|row| row.order > self.applied));
        (self.applied, self.last) = (self.applied.max(record.to.order), record.to);
    }

    fn go_back_to(&mut self, point: Point) {
        if self.last.open.is_some() {
            self.world.note("rollback", self.committed);
            self.session.uncommitted.clear();
            self.applied = self.committed;
        }
        // The host would restart, which could hide this.
        assert!(
            point.open.is_none() && point.order <= self.applied,
            "the spool skips from {} to {point:?}",
            self.applied
        );
        self.last = point;
    }

    async fn commit(&mut self) -> Result<(), Setback> {
        if self.last.open.is_some() && self.world.flaw != Some(Flaw::CommitInsideTransaction) {
            // The rest of the transaction needs the room. If the target loses it, it is read from the source again.
            if self.spool.shortage().is_some() {
                self.world.note("uncommitted parts released", self.last.order);
                self.spool.release(&self.last)?;
            }
            return Ok(());
        }
        if self.applied > self.committed || !self.session.uncommitted.is_empty() {
            self.session.commit(self.applied, self.world).await?;
            self.world.note("commit", self.applied);
            self.committed = self.applied;
        }
        Ok(self.spool.release(&at(self.committed))?)
    }
}
