//! An instance opened as a source or as a target. `wit/connector` documents each call.

use std::sync::Arc;

use sqlflow_control::status::Fault;

use super::folder::Folder;
use super::instance::{Grant, Instance};
use super::limits::{BRIEF, LENGTHY, ROUTINE};
use super::model::{
    Catalog, ChangeBatch, Changes, Counter, Edit, Endpoint, LogUsage, Order, Plan, Position, Rhythm, Rows, Sample,
    Snapshot, SourceSettings, Table, TableId, TargetSettings, Transaction,
};
use super::sqlite::SqliteFile;
use super::{Capability, Connector};
use crate::file_access::FileAccess;
use crate::log_files::LogReader;
use crate::memory::{Allowance, MIB};

const SWOLLEN_BYTES: u64 = 24 * MIB;

pub trait Role {
    fn memory_bytes(&self) -> u64;

    /// An instance's memory never shrinks, so the only way to get it back is to open another.
    fn has_swollen(&self, opened_bytes: u64) -> bool {
        self.memory_bytes() > opened_bytes + opened_bytes.max(SWOLLEN_BYTES)
    }
}

pub struct Source(Instance);
pub struct Target(Instance);

impl Source {
    pub fn grant_log_files(&mut self, reader: LogReader) {
        self.0.store.data_mut().log_files = Some(reader);
    }
}

impl Connector {
    pub async fn open_source(
        &self,
        settings: &SourceSettings,
        files: Arc<FileAccess>,
        memory: Arc<Allowance>,
    ) -> Result<Source, Fault> {
        let mut source = Source(self.instantiate(&settings.endpoint, files, memory).await?);
        source.open(settings).await.map(|()| source)
    }

    pub async fn open_target(
        &self,
        settings: &TargetSettings,
        files: Arc<FileAccess>,
        memory: Arc<Allowance>,
    ) -> Result<Target, Fault> {
        let mut target = Target(self.instantiate(&settings.endpoint, files, memory).await?);
        if self.descriptor.capabilities.contains(&Capability::Folder) {
            target.0.store.data_mut().folder = Some(Folder::new(&settings.endpoint.path));
        }
        target.open(settings).await.map(|()| target)
    }

    async fn instantiate(
        &self,
        endpoint: &Endpoint,
        files: Arc<FileAccess>,
        memory: Arc<Allowance>,
    ) -> Result<Instance, Fault> {
        let granted = self.descriptor.capabilities.contains(&Capability::Network).then(|| Grant {
            endpoint: endpoint.clone(),
            files,
            shelves: self.shelves.clone(),
        });
        let mut instance = Instance::new(self.compiled().await?, &self.descriptor.name, granted, memory).await?;
        if self.descriptor.capabilities.contains(&Capability::Sqlite) {
            instance.store.data_mut().sqlite = Some(SqliteFile::new(&endpoint.path, self.shared_files.clone()));
        }
        Ok(instance)
    }
}

/// Gives a role its calls, each with a time limit, and with faults that say which side they come from.
macro_rules! calls {
    ($role:ident, $side:literal, $interface:ident:
        $($limit:ident $name:ident = $call:ident($($argument:ident: $type:ty),*) -> $output:ty;)*
    ) => {
        impl Role for $role {
            fn memory_bytes(&self) -> u64 {
                self.0.store.data().usage.memory_bytes as u64
            }
        }

        impl $role {$(
            pub async fn $name(&mut self, $($argument: $type),*) -> Result<$output, Fault> {
                let Instance { store, exports, witness } = &mut self.0;
                store.data_mut().usage.restart_compute_clock();
                let outcome = witness.watch(stringify!($name), $limit, exports.$interface().$call(store, $($argument),*));
                outcome.await.and_then(|answer| Ok(answer?)).map_err(|fault| {
                    Fault { message: format!("{}: {}", $side, fault.message), ..fault }
                })
            }
        )*}
    };
}

calls! { Source, "source", sqlflow_connector_source:
    BRIEF open = call_open(settings: &SourceSettings) -> ();
    LENGTHY discover = call_discover() -> Catalog;
    ROUTINE log_folder = call_log_folder() -> String;
    LENGTHY preview = call_preview(catalog: &Catalog, lineage: Option<&str>) -> Plan;
    LENGTHY prepare = call_prepare(catalog: &Catalog, lineage: &str) -> (Snapshot, Vec<String>);
    LENGTHY join = call_join(catalog: &Catalog, lineage: &str) -> Option<Snapshot>;
    ROUTINE verify = call_verify(catalog: &Catalog, start: &Position) -> ();
    LENGTHY new_snapshot = call_new_snapshot() -> Snapshot;
    LENGTHY split = call_split(table: &Table) -> Vec<String>;
    LENGTHY open_chunk = call_open_chunk(snapshot: &Snapshot, table: &Table, chunk: &str) -> Order;
    LENGTHY next_rows = call_next_rows() -> Option<Rows>;
    ROUTINE open_stream = call_open_stream(catalog: &Catalog, start: &Position, is_main: bool) -> ();
    ROUTINE next_changes = call_next_changes(wait_ms: u32) -> Option<ChangeBatch>;
    ROUTINE sample_rows = call_sample_rows(table: &Table) -> Sample;
    ROUTINE keep_alive = call_keep_alive() -> ();
    ROUTINE measure_log = call_measure_log(applied: Order) -> Option<LogUsage>;
    ROUTINE release = call_release(through: &Position) -> ();
    ROUTINE head = call_head() -> Order;
    ROUTINE counters = call_counters(catalog: &Catalog) -> Vec<Counter>;
    LENGTHY teardown = call_teardown(lineage: Option<&str>) -> Vec<String>;
}

calls! { Target, "target", sqlflow_connector_target:
    BRIEF open = call_open(settings: &TargetSettings) -> ();
    BRIEF commit_rhythm = call_commit_rhythm() -> Option<Rhythm>;
    ROUTINE adopt = call_adopt(catalog: &Catalog) -> Catalog;
    ROUTINE checkpoint = call_checkpoint() -> Vec<(String, String)>;
    LENGTHY preview = call_preview(catalog: &Catalog, replace_rows: bool) -> Plan;
    LENGTHY claim = call_claim(edits: &[Edit]) -> u64;
    LENGTHY prepare = call_prepare(catalog: &Catalog) -> ();
    ROUTINE join = call_join(epoch: u64, catalog: &Catalog) -> ();
    LENGTHY write_rows = call_write_rows(table: TableId, rows: &Rows) -> ();
    LENGTHY apply = call_apply(transactions: &[Transaction], changes: &Changes) -> ();
    LENGTHY commit = call_commit(edits: &[Edit]) -> ();
    LENGTHY rollback = call_rollback() -> ();
    LENGTHY missing_indexes = call_missing_indexes(table: TableId) -> Vec<String>;
    LENGTHY build_index = call_build_index(table: TableId, index: &str) -> ();
    LENGTHY finish_table = call_finish_table(table: TableId) -> ();
    LENGTHY finish_load = call_finish_load() -> Vec<String>;
    LENGTHY cutover = call_cutover(counters: &[Counter]) -> Vec<String>;
    LENGTHY forget = call_forget() -> ();
}
