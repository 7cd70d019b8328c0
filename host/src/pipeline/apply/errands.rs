//! Does what capture asks beside the stream.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use sqlflow_control::status::Fault;
use sqlflow_relay::link::Link;

use super::tenure::{Gate, Hold, Tenure};
use super::view::View;
use super::writer::{Scope, Writer};
use super::{load, settle};
use crate::pipeline::checkpoint::{Checkpoint, Method, Pending, edit};
use crate::pipeline::errands::{Ask, Reply, Sight, reply, stamp_digest};
use crate::pipeline::folder::Side;
use crate::pipeline::messages::{self, ERRAND_LANE};
use crate::pipeline::needs;
use crate::pipeline::setback::{Setback, not_alterable, out_of_step};
use crate::sandbox::model::{Alteration, Changes, Order, TableChanges, TableId, Transaction};

struct Errands {
    tenure: Arc<Tenure>,
    hold: Option<Hold>,
    /// As of the last look, since more may come meanwhile.
    pending: BTreeMap<TableId, Pending>,
    workers: usize,
    view: Option<View>,
    mender: Option<Writer>,
}

pub async fn serve(tenure: &Arc<Tenure>, link: &Link) -> Result<Infallible, Setback> {
    let (mut replies, asks) = messages::lane::<Reply, Ask>(link, ERRAND_LANE);
    let mut asks = asks.up_to(needs::max_batch_bytes(&tenure.database.memory));
    let mut errands =
        Errands { tenure: tenure.clone(), hold: None, pending: BTreeMap::new(), workers: 1, view: None, mender: None };
    let (mut chunks, mut has_used_lanes) = (None, false);
    loop {
        let ask = tokio::select! {
            ask = asks.recv() => ask?,
            Some(Err(setback)) = async { Some(chunks.as_mut()?.await) } => return Err(setback),
        };
        let (is_ready, is_insert) = (matches!(ask, Ask::Ready(_)), matches!(ask, Ask::Insert { .. }));
        // Capture asks for more only once every chunk is committed.
        chunks = None;
        let answer = errands.answer(ask).await;
        if is_insert {
            answer?;
            continue;
        }
        if is_ready && answer.is_ok() {
            if std::mem::replace(&mut has_used_lanes, true) {
                return Err(out_of_step().into());
            }
            chunks = Some(Box::pin(load::receive(tenure, link, errands.loading(), errands.workers)));
        }
        replies.send(answer).await?;
    }
}

impl Errands {
    async fn answer(&mut self, ask: Ask) -> Reply {
        let tenure = self.tenure.clone();
        Ok(match ask {
            Ask::Pin => {
                tenure.ledger.send_modify(|ledger| ledger.pin = Some(ledger.checkpoint.applied.position.clone()));
                reply(())
            }
            Ask::Hold => {
                self.hold.get_or_insert_with(|| Hold::new(&tenure)).close(Gate::Closed).await;
                reply(())
            }
            Ask::HoldAt(stop) => {
                reply(stop.order.key() == self.hold.as_ref().ok_or_else(out_of_step)?.close(Gate::ClosedAt(stop)).await)
            }
            Ask::Release => {
                self.hold = None;
                reply(())
            }
            Ask::Look(known) => reply(self.look(&known).await?),
            Ask::Ready(emptied) => {
                self.ready(&emptied).await?;
                reply((tenure.checkpoint(|it| it.chunks.clone()), self.workers))
            }
            Ask::View { tables, seed } => {
                if !tenure.is_alterable {
                    return Err(not_alterable("a comparison reads the target's rows back"));
                }
                self.view = None;
                self.view = Some(View::take(&tenure, tables, seed, self.workers).await?);
                reply(())
            }
            Ask::Totals => reply(self.view()?.survey.totals().await?),
            Ask::Sums { table, bits } => reply(self.view()?.survey.sums(table, bits).await?),
            Ask::List { table, buckets } => reply(self.view()?.survey.list(table, buckets).await?),
            Ask::Name { table, choice } => reply(self.view()?.survey.names(table, choice).await?),
            Ask::Delete { table, choice } => {
                self.join_mender().await?;
                let (view, mender) = self.view.as_ref().zip(self.mender.as_mut()).ok_or_else(out_of_step)?;
                let mut deletions = view.deletions(table, choice);
                while let Some(changes) = deletions.next().await? {
                    mender.target.apply(&[mending(&changes)], &Changes::Rows(vec![changes])).await?;
                }
                reply(())
            }
            Ask::Insert { table, rows } => {
                let version =
                    tenure.checkpoint(|it| it.tables.get(&table).map(|it| it.version)).ok_or_else(out_of_step)?;
                let changes = TableChanges { table, version, rows };
                self.join_mender().await?.apply(&[mending(&changes)], Changes::Rows(vec![changes])).await?;
                reply(())
            }
            Ask::Commit => reply(self.join_mender().await?.target.commit(&[]).await?),
            Ask::Settle(loaded_at) => {
                (self.view, self.mender) = (None, None);
                let has_joined = loaded_at.is_empty() || settle::settle(&tenure, loaded_at, self.workers).await?;
                tenure.is_amid_pass.store(false, Ordering::Relaxed);
                self.end()?;
                reply(has_joined)
            }
            Ask::End(verified) => {
                self.end()?;
                if let Some(verified) = verified {
                    tenure.commit(&mut tenure.join(&Scope::NONE).await?, &[edit::verified(&verified)]).await?;
                }
                reply(())
            }
        })
    }

    fn end(&mut self) -> Result<(), Fault> {
        (self.hold, self.view, self.mender) = (None, None, None);
        self.tenure.ledger.send_modify(|ledger| ledger.pin = None);
        needs::reserve_for_stream(Side::Apply, &self.tenure.database.memory)
    }

    fn view(&self) -> Result<&View, Fault> {
        self.view.as_ref().ok_or_else(out_of_step)
    }

    fn loading(&self) -> Scope {
        Scope::Loading(self.pending.keys().copied().collect())
    }

    async fn join_mender(&mut self) -> Result<&mut Writer, Fault> {
        let writer = match self.mender.take() {
            Some(writer) => writer,
            None => self.tenure.join(&self.loading()).await?,
        };
        Ok(self.mender.insert(writer))
    }

    async fn look(&mut self, known: &BTreeMap<TableId, u64>) -> Result<Sight, Fault> {
        let (database, checkpoint) = (&self.tenure.database, self.tenure.checkpoint(Checkpoint::clone));
        self.workers = needs::reserve_for_load(Side::Apply, &database.memory, &database.site)?;
        let mapping = database.present_mapping(&mut database.open().await?, &checkpoint).await?;
        let Checkpoint { tables, pending, chunks, applied, .. } = checkpoint;
        self.pending.clone_from(&pending);
        let new_tables =
            tables.into_values().filter(|table| known.get(&table.id) != Some(&stamp_digest(table))).collect();
        Ok(Sight {
            new_tables,
            pending,
            chunks,
            changes_applied: applied.changes,
            blueprint: mapping.blueprint(database.dialect().await?, &database.spec),
        })
    }

    async fn ready(&mut self, emptied: &BTreeSet<TableId>) -> Result<(), Fault> {
        let (tenure, scope) = (&self.tenure, self.loading());
        tenure.is_amid_pass.store(true, Ordering::Relaxed);
        let (database, mut writer) = (&tenure.database, tenure.join(&Scope::NONE).await?);
        let forgotten = tenure.checkpoint(|it| Vec::from_iter(emptied.iter().flat_map(|id| it.forget_chunks(*id))));
        tenure.commit(&mut writer, &forgotten).await?;
        tenure.ledger.send_modify(|ledger| ledger.rows_loaded = ledger.checkpoint.rows_loaded());

        let checkpoint = tenure.checkpoint(Checkpoint::clone);
        let with = |method| {
            let is_bare = |feeders: &Vec<TableId>| feeders.iter().all(|id| !checkpoint.chunks.contains_key(id));
            let feeders = writer.mapping.feeders().into_iter();
            Vec::from_iter(
                feeders
                    .filter(|(id, feeders)| {
                        self.pending.get(id).is_some_and(|it| it.method == method) && is_bare(feeders)
                    })
                    .map(|(id, _)| id),
            )
        };
        let (staged, loaded) = (with(Method::Stage), with(Method::Load));
        if tenure.is_alterable {
            let mut catalog = writer.catalog_of(database, &checkpoint, &scope).await?;
            for table in catalog.tables.iter().filter(|table| staged.contains(&table.id)) {
                writer.target.alter(&catalog, &database.staging_removal(table)).await?;
            }
            let made = Vec::from_iter(
                catalog.tables.iter().map(|it| it.id).filter(|id| self.pending[id].method != Method::Level),
            );
            // A new partition is attached to its table, which need not be pending.
            catalog.tables.extend(
                writer.mapping.catalog.tables.iter().filter(|it| it.partitioned && !made.contains(&it.id)).cloned(),
            );
            writer.target.alter(&catalog, &Alteration::Create(made)).await?;
        }
        if !loaded.is_empty() {
            let mut writer = tenure.join(&scope).await?;
            for tables in loaded.chunks(load::TABLES_EMPTIED_AT_ONCE) {
                writer.target.apply(&[], &Changes::Truncate(tables.to_vec())).await?;
                writer.target.commit(&[]).await?;
            }
        }
        Ok(())
    }
}

impl Drop for Errands {
    fn drop(&mut self) {
        self.tenure.ledger.send_modify(|ledger| ledger.pin = None);
    }
}

/// Mended rows belong to no transaction of the source's.
fn mending(changes: &TableChanges) -> Transaction {
    Transaction { order: Order { major: 0, minor: 0 }, committed_at: 0, changes: changes.rows.count }
}
