//! The capture spool and the task that fills it. Both outlive a link.

use std::sync::Arc;

use sqlflow_control::status::Fault;
use sqlflow_relay::spool::{Point, Spool, SpoolReader};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::Instrument;

use super::monitor::Monitor;
use super::reader;
use crate::pipeline::database::SourceDatabase;
use crate::pipeline::folder::{Origin, Side};
use crate::pipeline::setback::{crashed, spool_fault};
use crate::sandbox::model::Catalog;

/// The tail of a spool that was opened with no position to start from. No source's position has an empty token.
const NOWHERE: Point = Point { order: 0, token: Vec::new(), open: None };

pub struct Feed {
    source: SourceDatabase,
    monitor: Arc<Monitor>,
    tasks: TaskTracker,
    /// With its lineage.
    spool: Option<(String, Spool)>,
    reader: Option<AbortOnDropHandle<Fault>>,
}

impl Feed {
    pub fn new(source: SourceDatabase, monitor: Arc<Monitor>, tasks: TaskTracker) -> Feed {
        Feed { source, monitor, tasks, spool: None, reader: None }
    }

    /// The records that follow `point`, from the spool if it has them, and otherwise from the source again.
    pub async fn supply(&mut self, origin: Origin, point: &Point) -> Result<(Spool, SpoolReader), Fault> {
        let spool = self.open(&origin.lineage).await?;
        let tail = spool.tail();
        // The source may have forgotten what lies between an older tail and the point.
        let is_current = tail != NOWHERE && tail.order >= point.order;
        let records = match is_current.then(|| spool.read_after(point)).transpose().map_err(spool_fault)?.flatten() {
            Some(records) => records,
            None => {
                self.stop_reader().await;
                spool.restart_at(&point.boundary()).map_err(spool_fault)?;
                spool.read_after(&point.boundary()).map_err(spool_fault)?.expect("a spool can be read from its tail")
            }
        };
        self.keep_reading(origin.catalog, spool.clone()).await;
        Ok((spool, records))
    }

    /// Goes on from the spool's tail with no word from the target.
    pub async fn continue_alone(&mut self, origin: Origin) -> Result<(), Fault> {
        let spool = self.open(&origin.lineage).await?;
        if spool.tail() != NOWHERE {
            self.keep_reading(origin.catalog, spool).await;
        }
        Ok(())
    }

    pub fn is_running(&self) -> bool {
        self.reader.as_ref().is_some_and(|reader| !reader.is_finished())
    }

    /// Waits for the reader to fail. Cancel-safe.
    pub async fn failure(&mut self) -> Fault {
        let fault = self.reader.as_mut().expect("records were supplied").await.unwrap_or_else(crashed);
        self.reader = None;
        fault
    }

    pub async fn close(&mut self) {
        self.stop_reader().await;
        self.spool = None;
    }

    async fn open(&mut self, lineage: &str) -> Result<Spool, Fault> {
        if let Some((_, spool)) = self.spool.as_ref().filter(|(open, _)| open == lineage) {
            return Ok(spool.clone());
        }
        self.close().await;
        let folder = self.source.site.folder(&self.source.pipeline);
        let spool = folder.open_spool(Side::Capture, lineage, NOWHERE, &self.tasks).await?;
        self.monitor.update(|view| (view.spool, view.standing) = (Some(spool.clone()), None));
        self.spool = Some((lineage.to_owned(), spool.clone()));
        Ok(spool)
    }

    async fn keep_reading(&mut self, catalog: Catalog, spool: Spool) {
        if self.is_running() {
            return;
        }
        self.stop_reader().await;
        let (source, monitor) = (self.source.clone(), self.monitor.clone());
        let read = async move {
            let Err(fault) = reader::read(&source, catalog, spool, &monitor).await;
            monitor.update(|view| view.is_reading = false);
            fault
        };
        self.reader = Some(AbortOnDropHandle::new(self.tasks.spawn(read.in_current_span())));
    }

    async fn stop_reader(&mut self) {
        if let Some(reader) = &mut self.reader {
            reader.abort();
            if let Ok(fault) = reader.await
                && self.monitor.view().fault.as_ref() != Some(&fault)
            {
                tracing::warn!("reading has stopped: {fault}");
            }
        }
        self.reader = None;
        self.monitor.update(|view| view.is_reading = false);
    }
}
