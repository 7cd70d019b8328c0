//! One target's capture spool, and its seat with the readers. Both outlive a link.

use std::sync::Arc;

use sqlflow_control::status::Fault;
use sqlflow_relay::spool::{Point, Spool};
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;

use super::monitor::Monitor;
use super::roster::{Footing, Roster, SeatId};
use crate::pipeline::database::SourceDatabase;
use crate::pipeline::folder::{Origin, Side};
use crate::pipeline::setback::{bug, spool_fault};
use crate::pipeline::shaping::Seal;

/// The tail of a spool that was opened with no position to start from. No source's position has an empty token.
const NOWHERE: Point = Point { order: 0, token: Vec::new(), open: None };

pub struct Feed {
    source: SourceDatabase,
    monitor: Arc<Monitor>,
    roster: Arc<Roster>,
    tasks: TaskTracker,
    /// With its lineage.
    spool: Option<(String, Spool)>,
    seat: Option<(SeatId, oneshot::Receiver<Fault>)>,
}

impl Feed {
    pub fn new(source: SourceDatabase, monitor: Arc<Monitor>, roster: Arc<Roster>, tasks: TaskTracker) -> Feed {
        Feed { source, monitor, roster, tasks, spool: None, seat: None }
    }

    /// A spool with the records that follow `point`. If it lacks them, they are read from the source again.
    pub async fn supply(&mut self, origin: Origin, point: &Point) -> Result<Spool, Fault> {
        let spool = self.open(&origin.lineage).await?;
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
        if origin.seal.copies_once || Seal::of(&self.source)? != origin.seal {
            return Ok(());
        }
        let spool = self.open(&origin.lineage).await?;
        if spool.tail() != NOWHERE {
            self.keep_reading(origin, spool);
        }
        Ok(())
    }

    pub fn is_running(&self) -> bool {
        self.seat.as_ref().is_some_and(|(_, failure)| failure.is_empty())
    }

    /// Waits for the reader to fail. Cancel-safe.
    pub async fn failure(&mut self) -> Fault {
        let (_, failure) = self.seat.as_mut().expect("records were supplied");
        let fault = failure.await.unwrap_or_else(|_| bug("a reader has vanished"));
        self.seat = None;
        fault
    }

    /// The fault with which reading has stopped, if it has.
    pub fn take_failure(&mut self) -> Option<Fault> {
        self.seat.as_mut()?.1.try_recv().ok().inspect(|_| self.seat = None)
    }

    pub fn close(&mut self) {
        self.leave_seat();
        self.spool = None;
    }

    async fn open(&mut self, lineage: &str) -> Result<Spool, Fault> {
        if let Some((_, spool)) = self.spool.as_ref().filter(|(open, _)| open == lineage) {
            return Ok(spool.clone());
        }
        self.close();
        let folder = self.source.site.folder(&self.source.pipeline).target(&self.monitor.target);
        let spool = folder.open_spool(Side::Capture, lineage, NOWHERE, &self.tasks).await?;
        self.monitor.update(|view| view.spool = Some(spool.clone()));
        self.spool = Some((lineage.to_owned(), spool.clone()));
        Ok(spool)
    }

    fn keep_reading(&mut self, Origin { lineage, catalog, .. }: Origin, spool: Spool) {
        if !self.is_running() {
            let footing = Footing { source: self.source.clone(), lineage, catalog: Arc::new(catalog) };
            self.seat = Some(self.roster.take_seat(footing, spool, self.monitor.clone()));
        }
    }

    fn leave_seat(&mut self) {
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
