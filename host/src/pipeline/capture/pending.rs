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
use crate::pipeline::folder::{Side, Split};
use crate::pipeline::interruption::Interruption;
use crate::pipeline::messages::Command;
use crate::pipeline::needs;
use crate::pipeline::rpc::{Call, Chunks};
use crate::sandbox::model::{Table, TableId};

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

    async fn pass(&mut self) -> Result<(), Interruption> {
        let (source, monitor) = (self.source, self.monitor);
        let readers = needs::reserve_for_load(Side::Capture, &source.memory, &source.site)?;
        self.caller.call::<()>(Call::Pin).await?;
        let mapping = self.look().await?;
        let (catalog, folder) = (self.checkpoint.catalog(), source.folder().target(&monitor.target));
        let (mut splits, may_resume) = (folder.splits()?, self.is_alterable && !self.fallbacks.needs_one_snapshot);
        let Work { emptied, begun, chunked, mut compared } =
            Work::new(&self.checkpoint, &splits, may_resume, |id| mapping.destination(id));
        self.fallbacks.is_mixing = !begun.is_empty();
        splits.retain(|id, _| begun.contains(id));
        let (chunks, writers) = self.ready_target(emptied, &begun).await?;

        let (kept_log, mut holder) = (monitor.keep_log(), source.open().await?);
        let (snapshot, max_age) = (holder.new_snapshot().await?, may_resume.then(|| source.site.snapshot_age()));
        let pass = Pass::new(holder, snapshot, chunked, &mut splits, max_age).await?;
        folder.save_splits(&splits)?;
        let concurrency = Concurrency { readers, writers, is_serial: self.fallbacks.is_serial };
        let load = Load::new(source.clone(), monitor.clone(), pass.clone(), &catalog, &chunks, concurrency)?;
        let unfinished = load.send(self.link).await?;

        let order = |id| pass.later_order(id).unwrap_or(pass.snapshot.position.order.key());
        let joining = joining(&self.checkpoint, unfinished, |id| mapping.destination(id));
        let mut loaded_at = BTreeMap::from_iter(joining.into_iter().map(|id| (id, order(id))));
        let feeders = mapping.feeders();
        compared.retain(|id| loaded_at.contains_key(id) && feeders.contains_key(id));
        if !compared.is_empty() {
            let subject = Subject { source, catalog: &catalog, mapping, tables: compared, seed: rand::random() };
            loaded_at.extend(self.mend(subject, &pass, readers).await?);
        }
        drop((pass, kept_log));
        self.fallbacks.note_pass_done();
        monitor.update(|view| view.load_failure = None);
        self.settle(loaded_at).await
    }

    /// Returns the chunks that the target keeps, and its count of writers.
    async fn ready_target(
        &mut self,
        emptied: BTreeSet<TableId>,
        begun: &BTreeSet<TableId>,
    ) -> Result<(Chunks, usize), Interruption> {
        let Jobs { checkpoint, monitor, caller, .. } = self;
        let tables = Vec::from_iter(checkpoint.leaves().filter_map(|it| Some((it, checkpoint.pending.get(&it.id)?))));
        for (table, pending) in tables.iter().filter(|(table, _)| !begun.contains(&table.id)) {
            monitor.record(EventKind::TableLoading, format!("{}: {}", table.label(), pending.why));
        }
        let (chunks, writers) = caller.call(Call::Ready(emptied)).await?;
        tables.iter().for_each(|(table, _)| monitor.tally.begin(table, &chunks));
        Ok((chunks, writers))
    }

    /// Sends what differs from the pass's snapshot. Returns the tables that were read as of a later order.
    async fn mend(
        &mut self,
        subject: Subject<'_>,
        pass: &Pass,
        readers: usize,
    ) -> Result<BTreeMap<TableId, u128>, Interruption> {
        self.caller.call::<()>(Call::View { tables: subject.tables.clone(), seed: subject.seed }).await?;
        let survey = subject.survey(&mut *pass.holder.lock().await, pass.snapshot.clone(), readers).await?;
        let mut comparison = Comparison::new(&mut self.caller, subject, survey).await?;
        for table in comparison.differing() {
            comparison.mend(table).await?;
        }
        Ok(comparison.survey.later_orders())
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

/// What a pass does with each pending table.
struct Work {
    /// They start over, since their chunks, or those of another in the same table on the target, cannot be added to.
    emptied: BTreeSet<TableId>,
    /// They keep their chunks from earlier snapshots.
    begun: BTreeSet<TableId>,
    /// They lack chunks.
    chunked: Vec<Table>,
    /// The target's tables that have rows from before this pass.
    compared: BTreeSet<TableId>,
}

impl Work {
    fn new(
        checkpoint: &Checkpoint,
        splits: &BTreeMap<TableId, Split>,
        may_resume: bool,
        destination: impl Fn(TableId) -> TableId,
    ) -> Work {
        let Checkpoint { pending, chunks, .. } = checkpoint;
        let with_chunks = || pending.keys().copied().filter(|id| chunks.contains_key(id));
        let fits_split = |id| chunks[&id].values().all(|chunk| splits.get(&id).is_some_and(|it| it.pass == chunk.pass));
        let is_resumable = |id| may_resume && (checkpoint.has_all_chunks(id) || fits_split(id));
        let stale = BTreeSet::from_iter(with_chunks().filter(|id| !is_resumable(*id)).map(&destination));
        let emptied = BTreeSet::from_iter(pending.keys().copied().filter(|id| stale.contains(&destination(*id))));
        let begun = BTreeSet::from_iter(with_chunks().filter(|id| !emptied.contains(id)));

        let lacks_chunks = |id| {
            pending.get(&id).is_some_and(|it| it.method != Method::Level)
                && !(begun.contains(&id) && checkpoint.has_all_chunks(id))
        };
        let chunked = checkpoint.leaves().filter(|table| lacks_chunks(table.id)).cloned().collect();
        let compared = pending.iter().filter(|(id, it)| it.method == Method::Level || begun.contains(id));
        let compared = compared.map(|(id, _)| destination(*id)).collect();
        Work { emptied, begun, chunked, compared }
    }
}

/// The pending tables that can join the stream. Those that must do so together wait for any that is `unfinished`.
fn joining(
    checkpoint: &Checkpoint,
    unfinished: Vec<TableId>,
    destination: impl Fn(TableId) -> TableId,
) -> Vec<TableId> {
    let Checkpoint { tables, pending, .. } = checkpoint;
    let (mut links, mut waiting) = (checkpoint.links(destination), BTreeSet::from_iter(unfinished));
    let partitions = tables.values().filter_map(|table| Some([table.id, table.parent?]));
    links.extend(partitions.filter(|ids| ids.iter().all(|id| pending.contains_key(id))));
    spread(&mut waiting, &links);
    pending.keys().copied().filter(|id| !waiting.contains(id)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::checkpoint::{Chunk, Pending};
    use crate::sandbox::model::Order;

    /// Table 1 has no chunks, 2 and 3 have one of two, 4 has its only one, and 5 is being repaired.
    fn checkpoint() -> Checkpoint {
        let mut checkpoint = Checkpoint::read(Vec::new()).unwrap();
        for id in 1..=5 {
            std::sync::Arc::make_mut(&mut checkpoint.tables).insert(id, Table::new(id, "t", Vec::new()));
            checkpoint.pending.insert(id, Pending::new(if id == 5 { Method::Level } else { Method::Load }, ""));
        }
        let chunks = |of| BTreeMap::from([(0, Chunk { pass: 7, at: Order { major: 0, minor: 1 }, of, rows: 1 })]);
        checkpoint.chunks.extend([(2, chunks(2)), (3, chunks(2)), (4, chunks(1))]);
        checkpoint
    }

    /// The tables that are emptied, chunked and compared, when only the split of table 2 is still known.
    fn work(may_resume: bool, destination: fn(TableId) -> TableId) -> [Vec<TableId>; 3] {
        let splits = BTreeMap::from([(2, Split { pass: 7, chunks: Vec::new() })]);
        let Work { emptied, chunked, compared, .. } = Work::new(&checkpoint(), &splits, may_resume, destination);
        [Vec::from_iter(emptied), chunked.iter().map(|table| table.id).collect(), Vec::from_iter(compared)]
    }

    #[test]
    fn chunks_from_an_earlier_snapshot_are_either_dropped_or_compared() {
        assert_eq!(work(true, |id| id), [vec![3], vec![1, 2, 3], vec![2, 4, 5]]);
        assert_eq!(work(false, |id| id), [vec![2, 3, 4], vec![1, 2, 3, 4], vec![5]]);
    }

    #[test]
    fn tables_that_share_one_on_the_target_start_over_and_join_together() {
        let destination = |id| if id == 4 { 3 } else { id };
        assert_eq!(work(true, destination), [vec![3, 4], vec![1, 2, 3, 4], vec![2, 5]]);
        assert_eq!(joining(&checkpoint(), vec![3], destination), [1, 2, 5]);
    }
}
