//! What the targets of one pipeline share on the capture side.

use std::collections::HashMap;
use std::fs::File;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sqlflow_control::status::Fault;
use sqlflow_relay::identity::Fingerprint;
use sqlflow_relay::transfer::{Courier, Dock};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::Mode;
use super::monitor::Monitor;
use super::reader::Targets;
use super::roster::Roster;
use crate::pipeline::SourceDatabase;
use crate::watching::until;

const MAX_NOTES_KEPT: usize = 10_000;

pub struct Shared {
    pub source: SourceDatabase,
    pub mode: Mode,
    pub targets: Targets,
    pub roster: Arc<Roster>,
    /// Of the targets that are applied in this process.
    pub dock: Arc<Dock>,
    /// Held by the target that is changing the source or joining its set-up.
    pub preparing: tokio::sync::Mutex<()>,
    /// One link has come back, so the others may be worth a dial at once.
    pub link_restored: Notify,
    /// By apply agent.
    couriers: Mutex<HashMap<Option<Fingerprint>, Arc<Courier>>>,
    lineage: watch::Sender<Option<String>>,
    lock: Mutex<Option<File>>,
    notes: Mutex<Vec<String>>,
}

impl Shared {
    pub fn new(source: SourceDatabase, mode: Mode, lineage: Option<String>) -> Shared {
        let (targets, roster, dock, preparing, link_restored, couriers, lock, notes) = Default::default();
        let lineage = watch::Sender::new(lineage);
        Shared { source, mode, targets, roster, dock, preparing, link_restored, couriers, lineage, lock, notes }
    }

    /// Takes the pipeline's folder, unless it has done so.
    pub fn occupy(&self) -> Result<(), Fault> {
        let mut lock = self.lock.lock().expect("no panic under the lock");
        if lock.is_none() {
            let file = self.source.folder().lock()?;
            if let Some(lineage) = self.source.folder().lineage()?.filter(|_| self.lineage().is_none()) {
                self.lineage.send_replace(Some(lineage));
            }
            // An agent may also apply some of them, and so sweeps for itself.
            if self.mode != Mode::Service {
                self.source.folder().sweep(|target| self.targets.borrow().contains_key(target))?;
            }
            *lock = Some(file);
        }
        Ok(())
    }

    pub fn vacate(&self) {
        self.lock.lock().expect("no panic under the lock").take();
    }

    pub fn siblings(&self, of: &Monitor) -> Vec<Arc<Monitor>> {
        self.targets.borrow().values().filter(|other| other.target != of.target).cloned().collect()
    }

    pub fn courier_to(&self, peer: Option<Fingerprint>) -> Arc<Courier> {
        let mut couriers = self.couriers.lock().expect("no panic under the lock");
        couriers.entry(peer).or_insert_with(|| Arc::new(Courier::new(self.roster.gate.clone()))).clone()
    }

    pub fn lineage(&self) -> Option<String> {
        self.lineage.borrow().clone()
    }

    pub async fn await_lineage(&self, limit: Duration) -> Option<String> {
        timeout(limit, until(&self.lineage, Option::clone)).await.ok()
    }

    /// Records the lineage that the source has shown to be its own. With none, it keeps the present one or makes one.
    pub fn settle_lineage(&self, shown: Option<String>) -> Result<String, Fault> {
        let mut settled = String::new();
        self.lineage.send_modify(|lineage| {
            settled = shown.or(lineage.take()).unwrap_or_else(|| hex::encode(rand::random::<[u8; 16]>()));
            *lineage = Some(settled.clone());
        });
        if self.source.folder().lineage()?.as_ref() != Some(&settled) {
            self.source.folder().save_lineage(&settled)?;
        }
        Ok(settled)
    }

    pub fn note(&self, notes: Vec<String>) {
        if self.mode == Mode::Service {
            notes.iter().for_each(|note| tracing::info!("{note}"));
        }
        let mut kept = self.notes.lock().expect("no panic under the lock");
        // Under an agent nobody may ever ask for them.
        if kept.len() < MAX_NOTES_KEPT {
            kept.extend(notes);
        }
    }

    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut self.notes.lock().expect("no panic under the lock"))
    }
}
