//! One pass over the pending tables, from one snapshot, while the others stream.
//!
//! A table that gets all its chunks in the pass is the source's as of that snapshot. One that has rows from earlier is
//! compared with the snapshot, and only what differs is sent. Either kind then catches up from the apply spool.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sqlflow_control::status::{EventKind, FaultClass};
use tokio::time::sleep;

use super::comparison::{Comparison, Subject};
use super::jobs::{Jobs, REVISION_WAIT};
use super::load::{Concurrency, Load, Pass};
use crate::pipeline::checkpoint::{Checkpoint, Method, spread};
use crate::pipeline::faults::SCHEMA_CHANGED;
use crate::pipeline::folder::{Side, TargetFolder};
use crate::pipeline::interruption::Interruption;
use crate::pipeline::messages::Command;
use crate::pipeline::needs;
use crate::pipeline::rpc::{Call, Chunks};
use crate::sandbox::model::TableId;

/// The waits between failed passes grow from a second to about a minute.
const MAX_DOUBLINGS: u32 = 6;

impl Jobs<'_> {
    pub async fn load_pending(&mut self) -> Result<(), Interruption> {
        if std::mem::replace(&mut self.has_used_lanes, true) {
            return Err(Interruption::Reconnect);
        }
        let fault = match self.pass().await {
            Err(Interruption::Fault(fault)) if fault.class == FaultClass::Transient || fault.code == SCHEMA_CHANGED => {
                fault
            }
            outcome => return outcome,
        };
        if let Some(change) = self.fallbacks.adapt(&fault, true, 0) {
            tracing::warn!("{change}: {}", fault.message);
            return Err(Interruption::Reconnect);
        }
        // A restart would hold up the other tables too. A schema change ends the wait with its revision.
        let wait = Duration::from_secs(1 << self.fallbacks.failures.min(MAX_DOUBLINGS));
        self.fallbacks.failures += 1;
        self.monitor.update(|view| {
            view.load_failure = Some(fault.message).filter(|_| fault.code != SCHEMA_CHANGED || wait > REVISION_WAIT)
        });
        self.caller.call::<()>(Call::End(None)).await?;
        sleep(wait).await;
        Err(Interruption::Reconnect)
    }

    fn folder(&self) -> TargetFolder {
        self.source.site.folder(&self.source.pipeline).target(&self.monitor.target)
    }

    async fn pass(&mut self) -> Result<(), Interruption> {
        let (source, monitor) = (self.source, self.monitor);
        let readers = needs::reserve_for_load(Side::Capture, &source.memory, &source.site)?;
        self.caller.call::<()>(Call::Pin).await?;
        let mapping = self.look().await?;
        let Checkpoint { pending, chunks, .. } = &self.checkpoint;
        let (catalog, mut splits) = (self.checkpoint.catalog(), self.folder().splits()?);
        let may_resume = self.is_alterable && !self.fallbacks.needs_one_snapshot;
        let has_all = |id: &TableId| self.checkpoint.has_all_chunks(*id);
        let fits_split =
            |id: &TableId| chunks[id].values().all(|chunk| splits.get(id).is_some_and(|it| it.pass == chunk.pass));
        let is_stale = |id: &&TableId| chunks.contains_key(id) && !(may_resume && (has_all(id) || fits_split(id)));
        let stale = BTreeSet::from_iter(pending.keys().filter(is_stale).map(|id| mapping.destination(*id)));
        let emptied =
            BTreeSet::from_iter(pending.keys().copied().filter(|id| stale.contains(&mapping.destination(*id))));
        let is_begun = |id: &TableId| chunks.contains_key(id) && !emptied.contains(id);
        let mixed = pending.iter().filter(|(id, it)| it.method == Method::Level || is_begun(id));
        let mut mixed = BTreeSet::from_iter(mixed.map(|(id, _)| mapping.destination(*id)));
        self.fallbacks.is_mixing = pending.keys().any(is_begun);
        splits.retain(|id, _| pending.contains_key(id) && is_begun(id));

        let needs_chunks = |id: &TableId| {
            pending.get(id).is_some_and(|it| it.method != Method::Level) && !(is_begun(id) && has_all(id))
        };
        let tables = Vec::from_iter(self.checkpoint.leaves().filter(|table| needs_chunks(&table.id)).cloned());
        for table in self.checkpoint.leaves().filter(|table| !is_begun(&table.id)) {
            pending
                .get(&table.id)
                .into_iter()
                .for_each(|it| monitor.record(EventKind::TableLoading, format!("{}: {}", table.label(), it.why)));
        }
        let (chunks, writers): (Chunks, usize) = self.caller.call(Call::Ready(emptied)).await?;
        self.checkpoint
            .leaves()
            .filter(|it| pending.contains_key(&it.id))
            .for_each(|it| monitor.tally.begin(it, &chunks));
        let (kept_log, mut holder) = (monitor.keep_log(), source.open().await?);
        let snapshot = holder.new_snapshot().await?;
        let pass =
            Pass::new(holder, snapshot, tables, &mut splits, may_resume.then(|| source.site.snapshot_age())).await?;
        self.folder().save_splits(&splits)?;
        let concurrency = Concurrency { readers, writers, is_serial: self.fallbacks.is_serial };
        let unfinished = Load::new(source.clone(), monitor.clone(), pass.clone(), &catalog, &chunks, concurrency)?
            .send(self.link)
            .await?;

        // Those that join the stream together wait for each other.
        let mut links = self.checkpoint.links(|id| mapping.destination(id));
        links.extend(
            catalog
                .tables
                .iter()
                .filter_map(|it| Some([it.id, it.parent?]))
                .filter(|ids| ids.iter().all(|id| pending.contains_key(id))),
        );
        let mut unfinished = BTreeSet::from_iter(unfinished);
        spread(&mut unfinished, &links);
        let order = |id: TableId| pass.later_order(id).unwrap_or(pass.snapshot.position.order.key());
        let mut loaded_at =
            BTreeMap::from_iter(pending.keys().filter(|id| !unfinished.contains(id)).map(|id| (*id, order(*id))));
        let feeders = mapping.feeders();
        mixed.retain(|id| loaded_at.contains_key(id) && feeders.contains_key(id));
        if !mixed.is_empty() {
            let subject = Subject { source, catalog: &catalog, mapping, tables: mixed, seed: rand::random() };
            self.caller.call::<()>(Call::View { tables: subject.tables.clone(), seed: subject.seed }).await?;
            let survey = subject.survey(&mut *pass.holder.lock().await, pass.snapshot.clone(), readers).await?;
            let mut comparison = Comparison::new(&mut self.caller, subject, survey).await?;
            for table in comparison.differing() {
                comparison.mend(table).await?;
            }
            loaded_at.extend(comparison.survey.later_orders());
        }
        drop((pass, kept_log));
        self.fallbacks.note_pass_done();
        monitor.update(|view| view.load_failure = None);
        self.settle(loaded_at).await
    }

    async fn settle(&mut self, loaded_at: BTreeMap<TableId, u128>) -> Result<(), Interruption> {
        let joining = Vec::from_iter(self.checkpoint.leaves().filter(|table| loaded_at.contains_key(&table.id)));
        self.monitor.ask_for_head();
        if self.caller.call(Call::Settle(loaded_at)).await? {
            for table in joining {
                self.monitor.tally.finish(table.id);
                self.monitor.record(EventKind::TableLoaded, table.label());
            }
        }
        needs::reserve_for_stream(Side::Capture, &self.source.memory)?;
        // The standing that is known may be from before.
        self.command(Command::Report).await.map(drop)
    }
}
