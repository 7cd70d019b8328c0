//! Answers the [calls](crate::pipeline::rpc) that capture makes beside the stream.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use sqlflow_control::status::Fault;
use sqlflow_relay::link::Link;

use super::epoch::{Epoch, Gate, Hold};
use super::view::View;
use super::writer::{Scope, Writer};
use super::{load, settle};
use crate::pipeline::checkpoint::{Checkpoint, Method, Pending, edit};
use crate::pipeline::faults::{not_alterable, out_of_step};
use crate::pipeline::folder::Side;
use crate::pipeline::interruption::Interruption;
use crate::pipeline::messages::{self, RPC_LANE};
use crate::pipeline::needs;
use crate::pipeline::rpc::{Call, Reply, TargetState, reply, stamp_digest};
use crate::sandbox::model::{Alteration, Changes, Order, TableChanges, TableId, Transaction};

struct Server {
    epoch: Arc<Epoch>,
    hold: Option<Hold>,
    /// As of the last look, since more may come meanwhile.
    pending: BTreeMap<TableId, Pending>,
    workers: usize,
    view: Option<View>,
    mender: Option<Writer>,
}

pub async fn serve(epoch: &Arc<Epoch>, link: &Link) -> Result<Infallible, Interruption> {
    let (mut replies, calls) = messages::lane::<Reply, Call>(link, RPC_LANE);
    let mut calls = calls.up_to(needs::max_batch_bytes(&epoch.database.memory));
    let mut server =
        Server { epoch: epoch.clone(), hold: None, pending: BTreeMap::new(), workers: 1, view: None, mender: None };
    let (mut chunks, mut has_used_lanes) = (None, false);
    loop {
        let call = tokio::select! {
            call = calls.recv() => call?,
            Some(Err(interruption)) = async { Some(chunks.as_mut()?.await) } => return Err(interruption),
        };
        let (is_ready, is_insert) = (matches!(call, Call::Ready(_)), matches!(call, Call::Insert { .. }));
        // Capture calls for more only once every chunk is committed.
        chunks = None;
        let answer = server.answer(call).await;
        if is_insert {
            answer?;
            continue;
        }
        if is_ready && answer.is_ok() {
            if std::mem::replace(&mut has_used_lanes, true) {
                return Err(out_of_step().into());
            }
            chunks = Some(Box::pin(load::receive(epoch, link, server.loading(), server.workers)));
        }
        replies.send(answer).await?;
    }
}

impl Server {
    async fn answer(&mut self, call: Call) -> Reply {
        let epoch = self.epoch.clone();
        Ok(match call {
            Call::Pin => {
                epoch.state.send_modify(|state| state.pin = Some(state.checkpoint.applied.position.clone()));
                reply(())
            }
            Call::Hold => {
                self.hold.get_or_insert_with(|| Hold::new(&epoch)).close(Gate::Closed).await;
                reply(())
            }
            Call::HoldAt(stop) => {
                reply(stop.order.key() == self.hold.as_ref().ok_or_else(out_of_step)?.close(Gate::ClosedAt(stop)).await)
            }
            Call::Release => {
                self.hold = None;
                reply(())
            }
            Call::Look(known) => reply(self.look(&known).await?),
            Call::Ready(emptied) => {
                self.ready(&emptied).await?;
                reply((epoch.checkpoint(|it| it.chunks.clone()), self.workers))
            }
            Call::View { tables, seed } => {
                if !epoch.is_alterable {
                    return Err(not_alterable("a comparison reads the target's rows back"));
                }
                self.view = None;
                self.view = Some(View::take(&epoch, tables, seed, self.workers).await?);
                reply(())
            }
            Call::Totals => reply(self.view()?.survey.totals().await?),
            Call::Sums { table, bits } => reply(self.view()?.survey.sums(table, bits).await?),
            Call::List { table, buckets } => reply(self.view()?.survey.list(table, buckets).await?),
            Call::Name { table, choice } => reply(self.view()?.survey.names(table, choice).await?),
            Call::Delete { table, choice } => {
                self.join_mender().await?;
                let (view, mender) = self.view.as_ref().zip(self.mender.as_mut()).ok_or_else(out_of_step)?;
                let mut deletions = view.deletions(table, choice);
                while let Some(changes) = deletions.next().await? {
                    mender.target.apply(&[mending(&changes)], &Changes::Rows(vec![changes])).await?;
                }
                reply(())
            }
            Call::Insert { table, rows } => {
                let version =
                    epoch.checkpoint(|it| it.tables.get(&table).map(|it| it.version)).ok_or_else(out_of_step)?;
                let changes = TableChanges { table, version, rows };
                self.join_mender().await?.apply(&[mending(&changes)], Changes::Rows(vec![changes])).await?;
                reply(())
            }
            Call::Commit => reply(self.join_mender().await?.target.commit(&[]).await?),
            Call::Settle(loaded_at) => {
                (self.view, self.mender) = (None, None);
                let has_joined = loaded_at.is_empty() || settle::settle(&epoch, loaded_at, self.workers).await?;
                epoch.is_amid_pass.store(false, Ordering::Relaxed);
                self.end()?;
                reply(has_joined)
            }
            Call::End(verified) => {
                self.end()?;
                if let Some(verified) = verified {
                    epoch.commit(&mut epoch.join(&Scope::NONE).await?, &[edit::verified(&verified)]).await?;
                }
                reply(())
            }
        })
    }

    fn end(&mut self) -> Result<(), Fault> {
        (self.hold, self.view, self.mender) = (None, None, None);
        self.epoch.state.send_modify(|state| state.pin = None);
        needs::reserve_for_stream(Side::Apply, &self.epoch.database.memory)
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
            None => self.epoch.join(&self.loading()).await?,
        };
        Ok(self.mender.insert(writer))
    }

    async fn look(&mut self, known: &BTreeMap<TableId, u64>) -> Result<TargetState, Fault> {
        let (database, checkpoint) = (&self.epoch.database, self.epoch.checkpoint(Checkpoint::clone));
        self.workers = needs::reserve_for_load(Side::Apply, &database.memory, &database.site)?;
        let mapping = database.present_mapping(&mut database.open().await?, &checkpoint).await?;
        let Checkpoint { tables, pending, chunks, applied, .. } = checkpoint;
        self.pending.clone_from(&pending);
        let new_tables =
            tables.values().filter(|table| known.get(&table.id) != Some(&stamp_digest(table))).cloned().collect();
        Ok(TargetState {
            new_tables,
            pending,
            chunks,
            changes_applied: applied.changes,
            blueprint: mapping.blueprint(database.dialect().await?, &database.spec),
        })
    }

    async fn ready(&mut self, emptied: &BTreeSet<TableId>) -> Result<(), Fault> {
        let (epoch, scope) = (&self.epoch, self.loading());
        epoch.is_amid_pass.store(true, Ordering::Relaxed);
        let (database, mut writer) = (&epoch.database, epoch.join(&Scope::NONE).await?);
        let forgotten = epoch.checkpoint(|it| Vec::from_iter(emptied.iter().flat_map(|id| it.forget_chunks(*id))));
        epoch.commit(&mut writer, &forgotten).await?;
        epoch.state.send_modify(|state| state.rows_loaded = state.checkpoint.rows_loaded());

        let checkpoint = epoch.checkpoint(Checkpoint::clone);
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
        if epoch.is_alterable {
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
            let mut writer = epoch.join(&scope).await?;
            for tables in loaded.chunks(load::TABLES_EMPTIED_AT_ONCE) {
                writer.target.apply(&[], &Changes::Truncate(tables.to_vec())).await?;
                writer.target.commit(&[]).await?;
            }
        }
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.epoch.state.send_modify(|state| state.pin = None);
    }
}

/// Mended rows belong to no transaction of the source's.
fn mending(changes: &TableChanges) -> Transaction {
    Transaction { order: Order { major: 0, minor: 0 }, committed_at: 0, changes: changes.rows.count }
}
