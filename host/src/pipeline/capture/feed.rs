//! One target's capture spool, and its seat with the readers. Both outlive a link.

use std::sync::Arc;

use sqlflow_control::status::Fault;
use sqlflow_relay::spool::{Point, Spool};
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;

use super::monitor::Monitor;
use super::revising::Revised;
use super::roster::{Halt, ReadContext, Roster, SeatId};
use crate::pipeline::database::SourceDatabase;
use crate::pipeline::faults::{bug, spool_fault};
use crate::pipeline::folder::{Origin, Side, spool_name};
use crate::pipeline::shaping::Seal;

/// The tail of a spool that was opened with no position to start from. No source's position has an empty token.
const NOWHERE: Point = Point { order: 0, token: Vec::new(), open: None };

pub struct Feed {
    source: SourceDatabase,
    monitor: Arc<Monitor>,
    roster: Arc<Roster>,
    tasks: TaskTracker,
    /// With its name.
    spool: Option<(String, Spool)>,
    seat: Option<(SeatId, oneshot::Receiver<Halt>)>,
    /// What follows the spool's end. The source may not be able to tell it twice.
    revised: Option<Revised>,
}

impl Feed {
    pub fn new(source: SourceDatabase, monitor: Arc<Monitor>, roster: Arc<Roster>, tasks: TaskTracker) -> Feed {
        Feed { source, monitor, roster, tasks, spool: None, seat: None, revised: None }
    }

    /// A spool with the records that follow `point`. If it lacks them, they are read from the source again.
    pub async fn supply(&mut self, origin: Origin, point: &Point) -> Result<Spool, Fault> {
        let spool = self.open(&spool_name(&origin.lineage, &origin.seal)).await?;
        let tail = spool.tail();
        // The source may have forgotten what lies between an older tail and the point.
        if tail == NOWHERE || tail.order < point.order || spool.read_after(point).map_err(spool_fault)?.is_none() {
            self.leave_seat();
            spool.restart_at(&point.boundary()).map_err(spool_fault)?;
        }
        self.keep_reading(origin, spool.clone());
        Ok(spool)
    }

    /// Goes on from the spool's tail with no word from the target.
    pub async fn continue_alone(&mut self, origin: Origin) -> Result<(), Fault> {
        // The link will say why.
        if origin.seal.copies_once || Seal::of(&self.source)?.with(origin.seal.history.clone()) != origin.seal {
            return Ok(());
        }
        let spool = self.open(&spool_name(&origin.lineage, &origin.seal)).await?;
        if spool.tail() != NOWHERE {
            self.keep_reading(origin, spool);
        }
        Ok(())
    }

    pub fn is_running(&self) -> bool {
        self.revised.is_some() || self.seat.is_some()
    }

    /// Waits for the reader to stop. Cancel-safe.
    pub async fn halt(&mut self) -> Result<Revised, Fault> {
        if let Some((_, halt)) = &mut self.seat {
            let halt = halt.await.unwrap_or_else(|_| Halt::Fault(bug("a reader has vanished")));
            self.note(halt)?;
        }
        Ok(self.revised.clone().expect("records were supplied"))
    }

    /// The fault with which reading has stopped, if it has.
    pub fn take_failure(&mut self) -> Option<Fault> {
        let halt = self.seat.as_mut()?.1.try_recv().ok()?;
        self.note(halt).err()
    }

    fn note(&mut self, halt: Halt) -> Result<(), Fault> {
        self.seat = None;
        match halt {
            Halt::Fault(fault) => return Err(fault),
            Halt::Revised(revised) => self.revised = Some(revised),
        }
        Ok(())
    }

    pub fn close(&mut self) {
        self.leave_seat();
        self.spool = None;
    }

    async fn open(&mut self, name: &str) -> Result<Spool, Fault> {
        if let Some((_, spool)) = self.spool.as_ref().filter(|(open, _)| open == name) {
            return Ok(spool.clone());
        }
        self.close();
        let folder = self.source.folder().target(&self.monitor.target);
        let spool = folder.open_spool(Side::Capture, name, NOWHERE, &self.tasks).await?;
        self.monitor.update(|view| view.spool = Some(spool.clone()));
        self.spool = Some((name.to_owned(), spool.clone()));
        Ok(spool)
    }

    fn keep_reading(&mut self, Origin { lineage, catalog, seal }: Origin, spool: Spool) {
        // It is met again, if it lasts.
        self.take_failure();
        if !self.is_running() {
            let source = SourceDatabase { history: seal.history.into(), ..self.source.clone() };
            let context = ReadContext { source, lineage, catalog };
            self.seat = Some(self.roster.take_seat(context, spool, self.monitor.clone()));
        }
    }

    fn leave_seat(&mut self) {
        self.revised = None;
        if let Some((seat, _)) = self.seat.take() {
            self.roster.leave(seat);
        }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.leave_seat();
    }
}
