//! An instance opened as a source or as a target. `wit/connector` documents each call.

use std::sync::Arc;

use sqlflow_control::status::Fault;

use super::granted::GrantedInstance;
use super::instance::Instance;
use super::limits::{BRIEF, LENGTHY, ROUTINE};
use super::model::{
    Alteration, Catalog, ChangeBatch, Changes, Counter, Edit, LogUsage, Order, Plan, Position, Revision, Rhythm, Rows,
    Sample, Snapshot, SourceContext, Table, TableId, TargetContext, Transaction,
};
use super::{Connector, validation};
use crate::file_access::FileAccess;
use crate::log_files::LogReader;
use crate::memory::{Allowance, MIB, ORDINARY_GUEST_BYTES};

const SWOLLEN_BYTES: u64 = 24 * MIB;

pub trait Role {
    fn memory_bytes(&self) -> u64;

    fn is_plugin(&self) -> bool;

    /// Some languages' runtimes leak, so a plugin that is past its share is renewed without waiting for a quiet moment.
    fn has_outgrown_its_share(&self, opened_bytes: u64) -> bool {
        self.is_plugin() && self.memory_bytes() > ORDINARY_GUEST_BYTES && self.has_swollen(opened_bytes)
    }

    /// An instance's memory never shrinks, so the only way to get it back is to open another.
    fn has_swollen(&self, opened_bytes: u64) -> bool {
        self.memory_bytes() > opened_bytes + opened_bytes.max(SWOLLEN_BYTES)
    }
}

pub struct Source {
    granted: GrantedInstance,
    /// The included tables, and the excluded.
    patterns: [Vec<String>; 2],
    /// What `next_rows` and `next_changes` are checked against.
    chunk: Option<Table>,
    stream: Option<validation::Tables>,
}

pub struct Target {
    granted: GrantedInstance,
}

impl Connector {
    pub async fn open_source(
        &self,
        context: &SourceContext,
        files: Arc<FileAccess>,
        memory: Arc<Allowance>,
    ) -> Result<Source, Fault> {
        let granted = GrantedInstance::new(self, &context.pipeline, &context.endpoint, false, files, memory).await?;
        let mut source = Source {
            granted,
            patterns: [context.tables.clone(), context.excluded_tables.clone()],
            chunk: None,
            stream: None,
        };
        source.open(context).await.map(|()| source)
    }

    pub async fn open_target(
        &self,
        context: &TargetContext,
        files: Arc<FileAccess>,
        memory: Arc<Allowance>,
    ) -> Result<Target, Fault> {
        let mut target = Target {
            granted: GrantedInstance::new(self, &context.pipeline, &context.endpoint, true, files, memory).await?,
        };
        target.open(context).await.map(|()| target)
    }
}

impl Source {
    pub fn grant_log_files(&mut self, reader: LogReader) {
        self.granted.instance.store.data_mut().log_files = Some(reader);
    }

    /// Even if it is built in.
    pub fn checked(mut self) -> Source {
        self.granted.is_checked = true;
        self
    }

    pub async fn discover(&mut self) -> Result<Catalog, Fault> {
        let mut catalog = self.unchecked_discover().await?;
        if self.granted.is_checked {
            validation::catalog(&catalog, &self.granted.dialect).map_err(|why| validation::refusal("source", why))?;
            validation::keep_chosen(&mut catalog, &self.patterns[0], &self.patterns[1]);
        }
        if catalog.tables.is_empty() {
            return Err(Fault::needs_operator("no-such-table", "source: there is no table to replicate")
                .with_advice("Check the URL, `tables` and `exclude_tables`."));
        }
        Ok(catalog)
    }

    pub async fn sample_rows(&mut self, table: &Table) -> Result<Sample, Fault> {
        let mut sample = self.unchecked_sample_rows(table).await?;
        self.take_rows(Some(table), sample.rows.as_mut()).map(|()| sample)
    }

    pub async fn open_chunk(&mut self, snapshot: &Snapshot, table: &Table, chunk: &str) -> Result<Order, Fault> {
        self.chunk = self.granted.is_checked.then(|| table.clone());
        self.unchecked_open_chunk(snapshot, table, chunk).await
    }

    pub async fn next_rows(&mut self) -> Result<Option<Rows>, Fault> {
        let mut rows = self.unchecked_next_rows().await?;
        self.granted.carry("source", rows.as_ref().map_or(0, |rows| rows.arrow.len()))?;
        self.take_rows(self.chunk.as_ref(), rows.as_mut()).map(|()| rows)
    }

    pub async fn open_stream(&mut self, catalog: &Catalog, start: &Position, is_main: bool) -> Result<(), Fault> {
        self.stream = self.granted.is_checked.then(|| validation::Tables::of(catalog));
        self.unchecked_open_stream(catalog, start, is_main).await
    }

    pub async fn next_changes(&mut self, wait_ms: u32) -> Result<Option<ChangeBatch>, Fault> {
        let mut batch = self.unchecked_next_changes(wait_ms).await?;
        if let Some((tables, batch)) = self.stream.as_mut().zip(batch.as_mut()) {
            if let Changes::Rows(parts) = &mut batch.changes {
                parts.iter_mut().for_each(|part| self.granted.shown().fill(part.table, &mut part.rows));
            }
            tables.follow(batch).map_err(|why| validation::refusal("source", why))?;
        }
        Ok(batch)
    }

    pub async fn next_revision(&mut self) -> Result<Option<Revision>, Fault> {
        let mut revision = self.unchecked_next_revision().await?;
        if let Some((tables, revision)) = self.stream.as_ref().zip(revision.as_mut()) {
            tables.revision(revision, &self.granted.dialect).map_err(|why| validation::refusal("source", why))?;
            validation::keep_chosen(&mut revision.catalog, &self.patterns[0], &self.patterns[1]);
        }
        Ok(revision)
    }

    fn take_rows(&self, table: Option<&Table>, rows: Option<&mut Rows>) -> Result<(), Fault> {
        let Some((table, rows)) = table.zip(rows).filter(|_| self.granted.is_checked) else { return Ok(()) };
        self.granted.shown().fill(table.id, rows);
        validation::rows(table, rows).map_err(|why| validation::refusal("source", why))
    }
}

impl Target {
    pub async fn adopt(&mut self, catalog: &Catalog) -> Result<Catalog, Fault> {
        let adopted = self.unchecked_adopt(catalog).await?;
        self.take_catalog(adopted)
    }

    pub async fn design(&mut self, catalog: &Catalog) -> Result<Option<Catalog>, Fault> {
        let designed = self.unchecked_design(catalog).await?;
        designed.map(|catalog| self.take_catalog(catalog)).transpose()
    }

    fn take_catalog(&self, catalog: Catalog) -> Result<Catalog, Fault> {
        let verdict =
            if self.granted.is_checked { validation::catalog(&catalog, &self.granted.dialect) } else { Ok(()) };
        verdict.map(|()| catalog).map_err(|why| validation::refusal("target", why))
    }

    pub async fn write_rows(&mut self, table: TableId, rows: &Rows) -> Result<(), Fault> {
        self.granted.show([(table, rows)]);
        self.granted.carry("target", rows.arrow.len())?;
        self.unchecked_write_rows(table, rows).await.and_then(|()| self.granted.carry("target", 0))
    }

    pub async fn apply(&mut self, transactions: &[Transaction], changes: &Changes) -> Result<(), Fault> {
        let parts = if let Changes::Rows(parts) = changes { &parts[..] } else { &[] };
        self.granted.show(parts.iter().map(|part| (part.table, &part.rows)));
        self.unchecked_apply(transactions, changes).await
    }

    pub async fn read_back(&mut self, table: TableId) -> Result<Option<Rows>, Fault> {
        let mut rows = self.unchecked_read_back(table).await?;
        rows.iter_mut().for_each(|rows| self.granted.shown().fill(table, rows));
        Ok(rows)
    }

    /// Ends the instance, with the code [`KILLED`](super::KILLED), once it has used its capabilities so many more times.
    pub fn kill_after(&mut self, steps: u32) {
        self.granted.instance.store.data_mut().usage.steps_left = Some(steps);
    }
}

/// Gives a role its calls, each with a time limit, and with faults that say which side they come from.
macro_rules! calls {
    ($role:ident, $side:literal, $interface:ident:
        $($limit:ident $name:ident = $call:ident($($argument:ident: $type:ty),*) -> $output:ty;)*
    ) => {
        impl Role for $role {
            fn memory_bytes(&self) -> u64 {
                self.granted.instance.store.data().usage.footprint.guest_bytes
            }

            fn is_plugin(&self) -> bool {
                self.granted.is_checked
            }
        }

        impl $role {$(
            pub async fn $name(&mut self, $($argument: $type),*) -> Result<$output, Fault> {
                let name = stringify!($call).trim_start_matches("call_");
                self.granted.begin_call(name);
                let Instance { store, exports, diagnostics } = &mut self.granted.instance;
                let outcome = diagnostics.watch(name, $limit, exports.$interface().$call(store, $($argument),*)).await;
                outcome.and_then(|answer| Ok(answer?)).map_err(|fault| diagnostics.attribute($side, fault))
            }
        )*}
    };
}

calls! { Source, "source", sqlflow_connector_source:
    BRIEF open = call_open(context: &SourceContext) -> ();
    LENGTHY unchecked_discover = call_discover() -> Catalog;
    ROUTINE log_folder = call_log_folder() -> String;
    LENGTHY preview = call_preview(catalog: &Catalog, lineage: Option<&str>) -> Plan;
    LENGTHY prepare = call_prepare(catalog: &Catalog, lineage: &str) -> (Snapshot, Vec<String>);
    LENGTHY join = call_join(catalog: &Catalog, lineage: &str) -> Option<Snapshot>;
    ROUTINE verify = call_verify(catalog: &Catalog, start: &Position) -> ();
    LENGTHY new_snapshot = call_new_snapshot() -> Snapshot;
    LENGTHY split = call_split(table: &Table) -> Vec<String>;
    LENGTHY unchecked_open_chunk = call_open_chunk(snapshot: &Snapshot, table: &Table, chunk: &str) -> Order;
    LENGTHY unchecked_next_rows = call_next_rows() -> Option<Rows>;
    ROUTINE unchecked_open_stream = call_open_stream(catalog: &Catalog, start: &Position, is_main: bool) -> ();
    ROUTINE unchecked_next_changes = call_next_changes(wait_ms: u32) -> Option<ChangeBatch>;
    ROUTINE unchecked_sample_rows = call_sample_rows(table: &Table) -> Sample;
    LENGTHY unchecked_next_revision = call_next_revision() -> Option<Revision>;
    ROUTINE keep_alive = call_keep_alive() -> ();
    ROUTINE measure_log = call_measure_log(applied: Order) -> Option<LogUsage>;
    ROUTINE release = call_release(through: &Position) -> ();
    ROUTINE head = call_head() -> Order;
    ROUTINE counters = call_counters(catalog: &Catalog) -> Vec<Counter>;
    LENGTHY teardown = call_teardown(lineage: Option<&str>) -> Vec<String>;
}

calls! { Target, "target", sqlflow_connector_target:
    BRIEF open = call_open(context: &TargetContext) -> ();
    BRIEF commit_rhythm = call_commit_rhythm() -> Option<Rhythm>;
    ROUTINE unchecked_adopt = call_adopt(catalog: &Catalog) -> Catalog;
    ROUTINE unchecked_design = call_design(catalog: &Catalog) -> Option<Catalog>;
    ROUTINE checkpoint = call_checkpoint() -> Vec<(String, String)>;
    LENGTHY preview = call_preview(catalog: &Catalog, replace_rows: bool) -> Plan;
    LENGTHY claim = call_claim(edits: &[Edit]) -> u64;
    LENGTHY prepare = call_prepare(catalog: &Catalog) -> ();
    ROUTINE join = call_join(epoch: u64, catalog: &Catalog) -> ();
    LENGTHY unchecked_write_rows = call_write_rows(table: TableId, rows: &Rows) -> ();
    LENGTHY unchecked_apply = call_apply(transactions: &[Transaction], changes: &Changes) -> ();
    LENGTHY commit = call_commit(edits: &[Edit]) -> ();
    LENGTHY rollback = call_rollback() -> ();
    LENGTHY alter = call_alter(catalog: &Catalog, alteration: &Alteration) -> ();
    LENGTHY missing_indexes = call_missing_indexes(table: TableId) -> Vec<String>;
    LENGTHY build_index = call_build_index(table: TableId, index: &str) -> ();
    LENGTHY finish_table = call_finish_table(table: TableId) -> ();
    LENGTHY finish_load = call_finish_load() -> Vec<String>;
    LENGTHY cutover = call_cutover(counters: &[Counter]) -> Vec<String>;
    LENGTHY forget = call_forget() -> ();
    ROUTINE unchecked_read_back = call_read_back(table: TableId) -> Option<Rows>;
}
