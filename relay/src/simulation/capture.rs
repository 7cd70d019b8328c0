//! The capture agent, after `feed`, `reader` and `runner` in the host's `pipeline/capture`.

use std::cell::Cell;
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;

use rand::Rng;
use tokio::task::JoinSet;

use super::messages::{CONTROL_LANE, Notice, STREAM_LANE, Setback};
use super::network::dial;
use super::world::{World, spawn};
use crate::link::LaneReceiver;
use crate::spool::{Point, Record, Spool, SpoolError};
use crate::test_data::at;
use crate::transfer::Courier;

/// The tail of a spool that was opened with no position to start from.
const NOWHERE: Point = Point { order: 0, token: Vec::new(), open: None };

struct Agent {
    world: Rc<World>,
    courier: Courier,
    /// What each target has flushed, once it has been heard of.
    flushed: Vec<Cell<Option<u128>>>,
}

pub fn start(world: &Rc<World>) -> JoinSet<Infallible> {
    let (courier, flushed) = (Courier::new(Arc::default()), world.routes.iter().map(|_| Cell::new(None)).collect());
    let (agent, run) = (Rc::new(Agent { world: world.clone(), courier, flushed }), world.dice().random());
    let mut tasks = JoinSet::new();
    for route in 0..world.routes.len() {
        tasks.spawn_local(Runner { agent: agent.clone(), route, spool: None, reader: JoinSet::new(), run }.run());
    }
    tasks
}

struct Runner {
    agent: Rc<Agent>,
    route: usize,
    spool: Option<Spool>,
    /// It goes on without a link.
    reader: JoinSet<Setback>,
    run: u64,
}

impl Runner {
    async fn run(mut self) -> Infallible {
        let world = self.agent.world.clone();
        loop {
            let Err(setback) = self.run_link().await;
            setback.note(&world);
            assert!(!matches!(setback, Setback::LogReleased), "the source has released log that is asked for");
            if matches!(setback, Setback::Spool(_)) {
                (self.spool, self.reader) = (None, JoinSet::new());
            }
            self.reader.try_join_next();
            if let Some(spool) = self.open().ok().filter(|spool| spool.tail() != NOWHERE) {
                self.keep_reading(spool);
            }
            world.pause(10..=400).await;
        }
    }

    async fn run_link(&mut self) -> Result<Infallible, Setback> {
        let (agent, route) = (self.agent.clone(), self.route);
        let link = dial(&agent.world, route).ok_or(Setback::Outage)?;
        let (_commands, mut notices) = link.lane(CONTROL_LANE);
        let Notice::Claimed { spool_tail, ticket } = Notice::receive(&mut notices).await? else { unreachable!() };
        agent.world.note("claimed", format_args!("target {route} at {spool_tail:?}"));
        let spool = self.supply(&spool_tail)?;
        tokio::select! {
            biased;
            Err(setback) = agent.follow_target(route, notices) => Err(setback),
            Some(setback) = self.reader.join_next() => Err(setback.unwrap()),
            Err(error) = agent.courier.ship(ticket, &spool, link.lane(STREAM_LANE)) => Err(error.into()),
        }
    }

    /// A spool with the records that follow `point`. If it lacks them, they are read from the source again.
    fn supply(&mut self, point: &Point) -> Result<Spool, SpoolError> {
        let spool = self.open()?;
        let tail = spool.tail();
        if tail == NOWHERE || tail.order < point.order || spool.read_after(point)?.is_none() {
            self.agent.world.note("source read again", point.order);
            self.reader = JoinSet::new();
            spool.restart_at(&point.boundary())?;
        }
        self.reader.try_join_next();
        self.keep_reading(spool.clone());
        Ok(spool)
    }

    fn open(&mut self) -> Result<Spool, SpoolError> {
        let store = &self.agent.world.routes[self.route].capture;
        let spool = self.spool.take().map_or_else(|| store.open_spool(&NOWHERE), Ok)?;
        Ok(self.spool.insert(spool).clone())
    }

    fn keep_reading(&mut self, spool: Spool) {
        if self.reader.is_empty() {
            self.run = self.run.wrapping_add(1);
            let (world, run) = (self.agent.world.clone(), self.run);
            self.reader = spawn(async move { read(&world, &spool, run).await.unwrap_err() });
        }
    }
}

impl Agent {
    async fn follow_target(&self, route: usize, mut notices: LaneReceiver) -> Result<Infallible, Setback> {
        loop {
            let Notice::Flushed(order) = Notice::receive(&mut notices).await? else { unreachable!() };
            self.flushed[route].set(Some(order));
            if let Some(everywhere) = self.flushed.iter().map(Cell::get).min().flatten() {
                self.world.source.release(everywhere);
            }
        }
    }
}

async fn read(world: &World, spool: &Spool, first_run: u64) -> Result<Infallible, Setback> {
    loop {
        let (restarts, tail) = (world.source.restarts.get(), spool.tail().boundary());
        let run = first_run.wrapping_add(u64::from(restarts) << 16);
        let mut stream = world.source.stream(tail.clone(), run).ok_or(Setback::LogReleased)?;
        // The host's roster lets a spool join another's reader with a record that spans its tail.
        let earlier = at(tail.order.saturating_sub(world.dice().random_range(0..4)));
        if let Some(mut joined) = world.source.stream(earlier, run) {
            let record = joined.next().await;
            if record.to.order >= tail.order {
                append(world, spool, record).await?;
                stream = joined;
            }
        }
        while world.source.restarts.get() == restarts {
            append(world, spool, stream.next().await).await?;
        }
    }
}

async fn append(world: &World, spool: &Spool, record: Record) -> Result<(), SpoolError> {
    while let Err(error) = spool.append(&record) {
        let SpoolError::Full(_) = error else { return Err(error) };
        world.note_spool_error(&error);
        world.pause(50..=200).await;
    }
    world.pause(0..=10).await;
    Ok(())
}
