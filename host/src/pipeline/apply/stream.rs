//! The apply loop. Many source transactions share one on the target, and none is ever split across two.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use sqlflow_control::status::Fault;
use sqlflow_relay::spool::{Point, Record, SpoolReader};
use tokio::time::timeout;

use super::replay::without_replays;
use super::tenure::Tenure;
use super::writer::Writer;
use crate::pipeline::checkpoint::{Applied, Checkpoint, Stage, edit};
use crate::pipeline::record;
use crate::pipeline::setback::{SPOOL_FAILED, spool_fault};
use crate::sandbox::Role;
use crate::sandbox::model::{ChangeBatch, Changes, Rhythm, Table, TableId};

/// A backlog is committed in steps of this size or this length, whichever comes first.
const BACKLOG_RHYTHM: Rhythm = Rhythm { interval_ms: 1000, bytes: 64 << 20 };
/// Up to this much of a transaction in several parts is held back until its end, so that it needs no commit before it.
const HELD_BYTES: usize = 256 << 10;
/// How often an idle writer frees its spool and checks that it is still the target's writer.
const IDLE_INTERVAL: Duration = Duration::from_secs(2);
/// How often a writer with an open transaction looks whether the spool has room, or someone waits for its commit.
const OPEN_INTERVAL: Duration = Duration::from_millis(50);

pub async fn apply(tenure: &Tenure, mut writer: Writer, mut records: SpoolReader) -> Result<Infallible, Fault> {
    let applied = tenure.checkpoint(|checkpoint| checkpoint.applied.clone());
    let (last, opened_bytes) = (record::point(&applied.position), writer.memory_bytes());
    let rhythm = writer.target.commit_rhythm().await?;
    let mut stream = Stream { tenure, writer, rhythm, opened_bytes, last, applied, pending: None, held: Vec::new() };
    tenure.note_busy(true);
    stream.commit().await?;
    loop {
        let record = match records.try_next().map_err(spool_fault)? {
            Some(record) => record,
            None => stream.wait(&mut records).await?,
        };
        stream.offer(record).await?;
        if stream.is_due(stream.rhythm.unwrap_or(BACKLOG_RHYTHM)) {
            stream.commit().await?;
        }
    }
}

struct Stream<'a> {
    tenure: &'a Tenure,
    writer: Writer,
    rhythm: Option<Rhythm>,
    opened_bytes: u64,
    /// Where the last record ended.
    last: Point,
    /// With what is pending.
    applied: Applied,
    pending: Option<Pending>,
    /// The first parts of a transaction, which come after `last`.
    held: Vec<Record>,
}

/// What the target has been given since its last commit.
struct Pending {
    since: Instant,
    bytes: usize,
    tables: BTreeMap<TableId, Table>,
    last_committed_at: Option<i64>,
}

impl Pending {
    fn new() -> Pending {
        Pending { since: Instant::now(), bytes: 0, tables: BTreeMap::new(), last_committed_at: None }
    }
}

impl Stream<'_> {
    fn is_due(&self, Rhythm { interval_ms, bytes }: Rhythm) -> bool {
        self.pending
            .as_ref()
            .is_some_and(|it| it.bytes as u64 >= bytes || it.since.elapsed().as_millis() >= interval_ms.into())
    }

    /// Whether what is pending is to wait for more, though there is none just now.
    fn lingers(&self) -> bool {
        let is_needed = || {
            let ledger = self.tenure.ledger.borrow();
            ledger.checkpoint.stage == Stage::Indexed || ledger.awaited > ledger.checkpoint.applied.position.order.key()
        };
        self.pending.is_some()
            && self
                .rhythm
                .is_some_and(|rhythm| !self.is_due(rhythm) && !is_needed() && self.tenure.spool.shortage().is_none())
    }

    /// Commits what it can, and waits for the next record.
    async fn wait(&mut self, records: &mut SpoolReader) -> Result<Record, Fault> {
        if self.pending.is_some() && !self.lingers() {
            self.commit().await?;
            if let Some(record) = records.try_next().map_err(spool_fault)? {
                return Ok(record);
            }
        }
        self.tenure.note_busy(false);
        loop {
            let is_open = self.last.open.is_some() || self.pending.is_some();
            if let Ok(record) = timeout(if is_open { OPEN_INTERVAL } else { IDLE_INTERVAL }, records.next()).await {
                self.tenure.note_busy(true);
                return record.map_err(spool_fault);
            }
            if !is_open && self.writer.has_swollen(self.opened_bytes) {
                self.renew_writer().await?;
            }
            if !self.lingers() {
                self.commit().await?;
            }
        }
    }

    async fn offer(&mut self, record: Record) -> Result<(), Fault> {
        if record.from != *self.held.last().map_or(&self.last, |held| &held.to) {
            self.held.clear();
            self.go_back_to(record.from.clone()).await?;
        }
        let is_unfinished = record.to.open.is_some() && self.last.open.is_none();
        self.held.push(record);
        if is_unfinished && self.held.iter().map(|held| held.payload.len()).sum::<usize>() <= HELD_BYTES {
            return Ok(());
        }
        if is_unfinished && self.pending.is_some() {
            // So that a rollback of the unfinished transaction takes nothing else with it.
            self.commit().await?;
        }
        for record in std::mem::take(&mut self.held) {
            self.take(record).await?;
        }
        Ok(())
    }

    async fn take(&mut self, Record { to, payload, .. }: Record) -> Result<(), Fault> {
        let (ChangeBatch { transactions, changes, end }, bytes) = (record::decode(&payload)?, payload.len());
        // It keeps a segment mapped.
        drop(payload);
        let reached = self.applied.position.order.key();
        let pending = self.pending.get_or_insert_with(Pending::new);
        pending.bytes += bytes;
        for transaction in transactions.iter().filter(|transaction| transaction.order.key() > reached) {
            pending.last_committed_at = Some(transaction.committed_at);
            if matches!(changes, Changes::Rows(_)) {
                self.applied.changes += u64::from(transaction.changes);
            }
        }
        let has_through = |table| self.tenure.checkpoint(|checkpoint| checkpoint.loaded_at(table)).max(reached);
        let changes = without_replays(&transactions, changes, has_through)?;
        if let Some(changes) = changes.filter(|changes| self.follow_catalog(changes)) {
            self.wait_while_cut_over().await;
            match changes {
                Changes::Define(table) if table.parent.is_some_and(|id| self.writer.mapping.adopts(id)) => {
                    self.add_partition(table.id).await?
                }
                changes => self.writer.apply(&transactions, changes).await?,
            }
        }
        if let Some(end) = end.filter(|end| end.order.key() > reached) {
            self.applied.position = end;
        }
        self.last = to;
        Ok(())
    }

    /// Its rows go into the table that the target already has.
    async fn add_partition(&mut self, id: TableId) -> Result<(), Fault> {
        let mut checkpoint = self.tenure.checkpoint(Checkpoint::clone);
        checkpoint.tables.extend(self.pending.iter().flat_map(|pending| pending.tables.clone()));
        let database = &self.tenure.database;
        let mapping = database.mapping(&mut database.open().await?, &checkpoint.catalog(), &checkpoint.seal).await?;
        if mapping.catalog.tables.len() != self.writer.mapping.catalog.tables.len() {
            let message =
                format!("the new partition {} has another key than its table", checkpoint.tables[&id].label());
            return Err(
                Fault::needs_operator("schema-changed", message).with_advice("Reset the pipeline, and load it again.")
            );
        }
        self.writer.mapping = mapping;
        Ok(())
    }

    /// The target has writes of its own by then, which a late change from the source could overwrite.
    async fn wait_while_cut_over(&mut self) {
        if self.last.open.is_none() && self.tenure.checkpoint(|checkpoint| checkpoint.is_cut_over) {
            let ledger = &self.tenure.ledger;
            ledger.send_modify(|ledger| ledger.has_waiting_change = true);
            ledger.subscribe().wait_for(|ledger| !ledger.checkpoint.is_cut_over).await.ok();
            ledger.send_modify(|ledger| ledger.has_waiting_change = false);
        }
    }

    /// The source was read again from an earlier point, so an unfinished transaction will come again from its start.
    async fn go_back_to(&mut self, point: Point) -> Result<(), Fault> {
        if self.last.open.is_some() {
            self.writer.target.rollback().await?;
            self.pending = None;
            self.applied = self.tenure.checkpoint(|checkpoint| checkpoint.applied.clone());
        }
        if point.open.is_some() || point.order > self.applied.position.order.key() {
            return Err(Fault::transient(SPOOL_FAILED, "the spool skips changes that the target lacks"));
        }
        self.last = point;
        Ok(())
    }

    /// Notes what `changes` do to the catalog, and returns whether the target needs them.
    fn follow_catalog(&mut self, changes: &Changes) -> bool {
        let tables = &mut self.pending.as_mut().expect("a record is being taken").tables;
        let known = |tables: &BTreeMap<TableId, Table>, id| {
            tables
                .get(&id)
                .cloned()
                .or_else(|| self.tenure.checkpoint(|checkpoint| checkpoint.tables.get(&id).cloned()))
        };
        match changes {
            Changes::Define(table) if known(tables, table.id).is_some_and(|known| known.version >= table.version) => {
                false
            }
            Changes::Define(table) => {
                tables.insert(table.id, table.clone());
                true
            }
            Changes::Restamp(stamps) => {
                for (id, stamp) in stamps {
                    let restamped = known(tables, *id).map(|table| (*id, Table { stamp: stamp.clone(), ..table }));
                    tables.extend(restamped);
                }
                false
            }
            _ => true,
        }
    }

    /// Commits nothing inside a source transaction. With nothing pending, it only checks the epoch.
    async fn commit(&mut self) -> Result<(), Fault> {
        if self.last.open.is_some() {
            // The rest of the transaction needs the room. If the target loses it, it is read from the source again.
            if self.tenure.spool.shortage().is_some() {
                self.tenure.spool.release(&self.last).map_err(spool_fault)?;
            }
            return Ok(());
        }
        match self.pending.take() {
            None => self.writer.target.commit(&[]).await?,
            Some(Pending { tables, last_committed_at, .. }) => {
                let edits: Vec<_> = tables.values().map(edit::table).chain([edit::applied(&self.applied)]).collect();
                self.tenure.commit(&mut self.writer, &edits).await?;
                if last_committed_at.is_some() {
                    self.tenure.ledger.send_modify(|ledger| ledger.last_committed_at = last_committed_at);
                }
            }
        }
        self.tenure.spool.release(&record::point(&self.applied.position)).map_err(spool_fault)?;
        if self.writer.has_outgrown_its_share(self.opened_bytes) {
            self.renew_writer().await?;
        }
        self.finish_load_when_level().await
    }

    async fn renew_writer(&mut self) -> Result<(), Fault> {
        self.writer = self.tenure.join().await?;
        self.opened_bytes = self.writer.memory_bytes();
        Ok(())
    }

    /// Tables from different snapshots agree with each other once the stream has passed the last of them.
    async fn finish_load_when_level(&mut self) -> Result<(), Fault> {
        let reached = self.applied.position.order.key();
        let edits = self.tenure.checkpoint(|checkpoint| {
            let loaded = || checkpoint.chunks.keys().copied();
            let is_level = checkpoint.stage == Stage::Indexed && loaded().all(|id| checkpoint.loaded_at(id) <= reached);
            is_level.then(|| {
                let whole = edit::stage(Stage::Whole { rows_loaded: checkpoint.rows_loaded() });
                loaded().flat_map(|id| checkpoint.forget_chunks(id)).chain([whole]).collect::<Vec<_>>()
            })
        });
        let Some(edits) = edits else { return Ok(()) };
        let notes = self.writer.target.finish_load().await?;
        self.tenure.ledger.send_modify(|ledger| ledger.notes.extend(notes));
        self.tenure.commit(&mut self.writer, &edits).await
    }
}
