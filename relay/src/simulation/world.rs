//! All that outlives an agent, and the one source of chance.

use std::cell::{RefCell, RefMut};
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::network::Network;
use super::source::Source;
use super::target::Target;
use crate::spool::fake_disk::FakeDisk;
use crate::spool::{Point, Room, Shortage, Spool, SpoolError};

/// More than a segment's header, and less than that with a record.
const EMPTY_SPOOL_BYTES: u64 = 64;

/// A mistake that is made on purpose, to show that the simulation notices it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    CheckpointAfterRows,
    CheckpointBeforeRows,
    CommitInsideTransaction,
    ReleaseWhatIsOnlySpooled,
}

#[derive(PartialEq)]
pub struct Event {
    pub at: Duration,
    pub kind: &'static str,
    pub detail: String,
}

pub type History = Vec<Event>;

pub struct World {
    pub flaw: Option<Flaw>,
    pub source: Source,
    pub network: Network,
    /// One or two, on one agent.
    pub routes: Vec<Route>,
    pub history: RefCell<History>,
    dice: RefCell<StdRng>,
    began: Instant,
}

pub struct Route {
    pub capture: Store,
    pub apply: Store,
    pub target: Target,
}

/// Where one spool lives.
pub struct Store {
    pub disk: FakeDisk,
    pub quota_bytes: u64,
}

impl Store {
    pub fn open_spool(&self, start: &Point) -> Result<Spool, SpoolError> {
        self.disk.open_spool(start, Room::new(self.quota_bytes, 0))
    }
}

impl World {
    pub fn new(seed: u64, flaw: Option<Flaw>) -> World {
        let mut dice = StdRng::seed_from_u64(seed);
        let (source, route_count) = (Source::new(&mut dice), dice.random_range(1..=2));
        let mut store = || Store { disk: FakeDisk::default(), quota_bytes: 1 << dice.random_range(10..17) };
        let routes = (0..route_count).map(|_| Route { capture: store(), apply: store(), target: Target::default() });
        let (routes, network, history) = (routes.collect(), Network::default(), RefCell::default());
        World { flaw, source, network, routes, history, dice: RefCell::new(dice), began: Instant::now() }
    }

    pub fn dice(&self) -> RefMut<'_, StdRng> {
        self.dice.borrow_mut()
    }

    pub fn pause(&self, millis: RangeInclusive<u64>) -> impl Future<Output = ()> + use<> {
        sleep(Duration::from_millis(self.dice().random_range(millis)))
    }

    pub fn note(&self, kind: &'static str, detail: impl Display) {
        let event = Event { at: self.began.elapsed(), kind, detail: detail.to_string() };
        // The test runner shows this only for a failure, and only a run of one seed is short enough to read.
        if super::tests::only_seed().is_some() {
            println!("{:>9.3?} {kind}: {}", event.at, event.detail);
        }
        self.history.borrow_mut().push(event);
    }

    pub fn note_spool_error(&self, error: &SpoolError) {
        let kind = match error {
            SpoolError::Corrupt { .. } => "damage found",
            SpoolError::Full(Shortage::Quota) => "quota reached",
            SpoolError::Full(Shortage::Disk) => "no room on the disk",
            _ => "spool failed",
        };
        self.note(kind, error);
    }

    pub fn describe(&self) -> String {
        let describe = |(number, Route { capture, apply, target }): (usize, &Route)| {
            let [capture, apply] = [capture, apply].map(|store| store.disk.state().describe());
            format!("target {number} is at {}\ncapture spool:\n{capture}apply spool:\n{apply}", target.checkpoint.get())
        };
        self.routes.iter().enumerate().map(describe).collect()
    }

    pub fn unfinished(&self) -> Option<String> {
        let stores = || self.routes.iter().flat_map(|route| [&route.capture, &route.apply]);
        let used_bytes = || stores().map(|store| store.disk.state().used_bytes());
        if let Some(route) = self.routes.iter().position(|route| !route.target.has_all_of(&self.source)) {
            Some(format!("target {route} lacks rows"))
        } else if !self.source.is_all_released() {
            Some("the source retains log".into())
        } else if used_bytes().any(|bytes| bytes > EMPTY_SPOOL_BYTES) {
            Some(format!("the spools keep {:?} bytes", used_bytes().collect::<Vec<_>>()))
        } else {
            None
        }
    }
}

/// Runs `work` until it ends or the set is dropped.
pub fn spawn<T: 'static>(work: impl Future<Output = T> + 'static) -> JoinSet<T> {
    let mut task = JoinSet::new();
    task.spawn_local(work);
    task
}
