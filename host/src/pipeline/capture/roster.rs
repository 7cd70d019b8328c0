//! Which reader of the source's log fills which target's spool.
//!
//! The main reader fills all spools that are level with it, so the log is decoded once. A target that is elsewhere in
//! the log, or whose full spool would starve another, has a reader of its own until it is level again. A spool has one
//! reader at a time: readers append only under the roster's lock, and only to the seats that name them.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use sqlflow_control::status::{EventKind, Fault};
use sqlflow_relay::spool::{Point, Record, Shortage, Spool, SpoolError};
use tokio::sync::{Notify, RwLock, oneshot};
use tokio::time::timeout;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::Instrument;

use super::monitor::Monitor;
use super::reader;
use super::revising::Revised;
use crate::pipeline::faults::{crashed, spool_fault};
use crate::pipeline::{SourceDatabase, record};
use crate::sandbox::model::Catalog;

/// How long a new seat waits for the main reader to come by, which it does within a heartbeat if they are close.
const PATIENCE: Duration = Duration::from_millis(1500);
const PATIENCE_STEP: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Roster {
    state: Mutex<State>,
    changed: Notify,
    /// Held for writing while one record goes into several spools.
    pub gate: Arc<RwLock<()>>,
}

#[derive(Default)]
struct State {
    seats: BTreeMap<SeatId, Seat>,
    readers: BTreeMap<ReaderId, AbortOnDropHandle<()>>,
    readers_made: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SeatId(u64);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReaderId {
    number: u64,
    pub is_main: bool,
}

/// What a reader needs in order to go on from a spool's last transaction boundary.
#[derive(Clone)]
pub struct ReadContext {
    pub source: SourceDatabase,
    pub lineage: String,
    /// With the changes to it that the spool has carried.
    pub catalog: Arc<Catalog>,
}

/// Why a seat's spool is filled no further.
#[derive(Clone)]
pub enum Halt {
    Fault(Fault),
    Revised(Revised),
}

/// One target's spool, for as long as it is to be filled.
struct Seat {
    context: ReadContext,
    spool: Spool,
    monitor: Arc<Monitor>,
    reader: Option<ReaderId>,
    patient_until: Instant,
    halt: oneshot::Sender<Halt>,
}

impl Roster {
    /// Has `spool` filled until the seat is left, or until the halt that the receiver gets.
    pub fn take_seat(
        &self,
        context: ReadContext,
        spool: Spool,
        monitor: Arc<Monitor>,
    ) -> (SeatId, oneshot::Receiver<Halt>) {
        let (id, (halt, halted)) = (SeatId(rand::random()), oneshot::channel());
        let seat = Seat { context, spool, monitor, reader: None, patient_until: Instant::now() + PATIENCE, halt };
        self.state().seats.insert(id, seat);
        self.changed.notify_one();
        (id, halted)
    }

    /// Nothing is appended to its spool afterwards.
    pub fn leave(&self, id: SeatId) {
        self.vacate(&mut self.state(), id, None);
    }

    fn vacate(&self, state: &mut State, id: SeatId, halt: Option<Halt>) {
        let Some(seat) = state.seats.remove(&id) else { return };
        seat.monitor.update(|view| (view.is_reading, view.has_own_reader) = (false, false));
        halt.map(|halt| seat.halt.send(halt));
        self.changed.notify_one();
    }

    /// Starts and stops readers as the seats need them.
    pub async fn run(self: Arc<Self>, tasks: TaskTracker, targets: reader::Targets) -> Infallible {
        let _dismissal = Dismissal(&self);
        loop {
            let has_waiting_seat = self.assign_readers(&tasks, &targets);
            timeout(if has_waiting_seat { PATIENCE_STEP } else { Duration::MAX }, self.changed.notified()).await.ok();
        }
    }

    fn assign_readers(self: &Arc<Self>, tasks: &TaskTracker, targets: &reader::Targets) -> bool {
        let State { seats, readers, readers_made } = &mut *self.state();
        let mut has_main = seats.values().any(|seat| seat.reader.is_some_and(|reader| reader.is_main));
        for seat in seats.values_mut() {
            if has_main && (seat.reader.is_some() || Instant::now() < seat.patient_until) {
                continue;
            }
            *readers_made += 1;
            let id = ReaderId { number: *readers_made, is_main: !has_main };
            has_main = true;
            seat.give_to(id);
            let handle = ReaderHandle { roster: self.clone(), id };
            let read =
                reader::read(handle.clone(), seat.context.clone(), seat.spool.tail().boundary(), targets.clone());
            let reading = AbortOnDropHandle::new(tasks.spawn(read.in_current_span()));
            let until_halt = async move {
                let outcome = reading.await.unwrap_or_else(|panic| Err(crashed(panic)));
                handle.halt(&outcome.map_or_else(Halt::Fault, Halt::Revised));
            };
            readers.insert(id, AbortOnDropHandle::new(tasks.spawn(until_halt)));
        }
        readers.retain(|id, _| seats.values().any(|seat| seat.reader == Some(*id)));
        seats.values().any(|seat| seat.reader.is_none())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic under the lock")
    }
}

/// Stops every reader when the roster's task ends.
struct Dismissal<'a>(&'a Roster);

impl Drop for Dismissal<'_> {
    fn drop(&mut self) {
        self.0.state().readers.clear();
    }
}

impl Seat {
    fn give_to(&mut self, reader: ReaderId) {
        self.reader = Some(reader);
        match (self.monitor.view().has_own_reader, reader.is_main) {
            (false, false) => self.monitor.record(EventKind::OwnReader, "it has a reader of its own until it is level"),
            (true, true) => self.monitor.record(EventKind::SharedReader, "it has the pipeline's main reader again"),
            _ => {}
        }
        self.monitor.update(|view| view.has_own_reader = !reader.is_main);
    }

    fn note_reading(&self) {
        let order = self.spool.tail().order;
        self.monitor.update(|view| {
            view.is_reading = true;
            view.lag.resume(order);
        });
    }

    /// A reader tells of each change to the catalog once, so a seat must not pass to one that knows more than it.
    fn knows_as_much_as(&self, other: &ReadContext) -> bool {
        let [own, others] = [&self.context, other].map(|context| {
            context
                .catalog
                .tables
                .iter()
                .map(|table| (table.id, (table.version, &table.stamp)))
                .collect::<BTreeMap<_, _>>()
        });
        self.context.lineage == other.lineage
            && own == others
            && self.context.source.history.shapes_like(&other.source.history)
    }
}

/// One reader's access to its seats.
#[derive(Clone)]
pub struct ReaderHandle {
    roster: Arc<Roster>,
    pub id: ReaderId,
}

impl ReaderHandle {
    pub fn monitors(&self) -> Vec<Arc<Monitor>> {
        self.seats(&mut self.roster.state()).map(|(_, seat)| seat.monitor.clone()).collect()
    }

    pub fn note_reading(&self) {
        self.seats(&mut self.roster.state()).for_each(|(_, seat)| seat.note_reading());
    }

    /// The main reader takes on the seats whose spools end within what it is about to append.
    pub fn gather(&self, context: &ReadContext, from: &Point, to: &Point) {
        if !self.id.is_main || from.open.is_some() {
            return;
        }
        let mut state = self.roster.state();
        // Otherwise it has been dismissed, and another may be the main reader by now.
        if self.seats(&mut state).next().is_none() {
            return;
        }
        for seat in state.seats.values_mut().filter(|seat| seat.reader != Some(self.id)) {
            let tail = seat.spool.tail();
            let is_free = seat.reader.is_none() || (tail.open.is_none() && seat.spool.is_roomy());
            if is_free
                && (from.order..=to.order).contains(&tail.order)
                && seat.knows_as_much_as(context)
                && record::is_of_one_log(&tail, from)
            {
                seat.give_to(self.id);
                seat.note_reading();
                self.roster.changed.notify_one();
            }
        }
    }

    /// Appends `record`, after which the catalog is `catalog`, to the spools that are not yet in `served`. Returns what
    /// any of them waits for.
    pub async fn append(&self, record: &Record, catalog: &Arc<Catalog>, served: &mut Vec<SeatId>) -> Option<Shortage> {
        let is_shared = self.seats(&mut self.roster.state()).count() > 1;
        let _gate = if is_shared { Some(self.roster.gate.write().await) } else { None };
        let mut state = self.roster.state();
        let has_roomy_seat = self.seats(&mut state).any(|(_, seat)| seat.spool.is_roomy());
        let (mut shortage, mut failures) = (None, Vec::new());
        for (id, seat) in self.seats(&mut state) {
            if served.contains(id) {
                continue;
            }
            match seat.spool.append(record) {
                Ok(()) => {
                    seat.context.catalog = catalog.clone();
                    served.push(*id);
                }
                Err(SpoolError::Full(Shortage::Quota)) if has_roomy_seat && !seat.spool.is_roomy() => {
                    (seat.reader, seat.patient_until) = (None, Instant::now());
                    self.roster.changed.notify_one();
                }
                Err(SpoolError::Full(full)) => shortage = Some(full),
                Err(error) => failures.push((*id, spool_fault(error))),
            }
        }
        failures.into_iter().for_each(|(id, fault)| self.roster.vacate(&mut state, id, Some(Halt::Fault(fault))));
        shortage
    }

    fn halt(&self, halt: &Halt) {
        let mut state = self.roster.state();
        let ids: Vec<_> = self.seats(&mut state).map(|(id, _)| *id).collect();
        ids.into_iter().for_each(|id| self.roster.vacate(&mut state, id, Some(halt.clone())));
    }

    fn seats<'a>(&self, state: &'a mut State) -> impl Iterator<Item = (&'a SeatId, &'a mut Seat)> {
        state.seats.iter_mut().filter(|(_, seat)| seat.reader == Some(self.id))
    }
}
