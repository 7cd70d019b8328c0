//! The traits that a connector implements.

use std::time::Duration;

use crate::*;

pub trait Connector {
    fn describe() -> Descriptor;

    /// Connects as a source.
    fn open_source(_settings: SourceSettings) -> Result<Box<dyn Source>> {
        Err(Fault::needs_operator("not-a-source", format!("the {} connector is no source", Self::describe().name)))
    }

    /// Connects as a target.
    fn open_target(_settings: TargetSettings) -> Result<Box<dyn Target>> {
        Err(Fault::needs_operator("not-a-target", format!("the {} connector is no target", Self::describe().name)))
    }
}

/// Each instance does one job: it sets up and holds a snapshot, or reads chunks one after another, or streams.
/// After any fault the host drops it.
pub trait Source {
    fn discover(&mut self) -> Result<Catalog>;

    /// Where the server writes its log files, for the capture mode `log-files`.
    fn log_folder(&mut self) -> Result<String> {
        Err(Fault::needs_operator("bad-capture-mode", "this source has no log files"))
    }

    /// Changes nothing. `lineage` is the random id that ties a source's set-up to its targets' checkpoints.
    fn preview(&mut self, catalog: Catalog, lineage: Option<String>) -> Result<Plan>;

    /// Changes nothing, and needs no [`prepare`](Self::prepare).
    fn sample_rows(&mut self, table: Table) -> Result<Sample>;

    /// Starts retaining changes, afresh, and returns the statements it ran. A failure leaves nothing behind.
    /// The snapshot must stay readable for as long as this instance lives.
    fn prepare(&mut self, catalog: Catalog, lineage: String) -> Result<(Snapshot, Vec<String>)>;

    /// A view to load one more target from, which leaves the set-up of `lineage` as it is. None if there is no such
    /// set-up.
    fn join(&mut self, catalog: Catalog, lineage: String) -> Result<Option<Snapshot>>;

    /// Fails unless a stream from `start` would have no gap and `catalog` still describes the source.
    /// Another server's position is refused with the code `different-server`.
    fn verify(&mut self, catalog: Catalog, start: Position) -> Result<()>;

    /// A later view, to finish an interrupted load from.
    fn new_snapshot(&mut self) -> Result<Snapshot>;

    /// One or more chunks that together hold each row of the snapshot once.
    fn split(&mut self, table: Table) -> Result<Vec<String>>;

    /// Returns the order as of which the rows are read: the snapshot's, or a later one for a table of one chunk.
    fn open_chunk(&mut self, snapshot: Snapshot, table: Table, chunk: String) -> Result<Order>;

    /// None ends the chunk.
    fn next_rows(&mut self) -> Result<Option<Rows>>;

    /// Streams the transactions that `start` does not cover, after the checks of [`verify`](Self::verify).
    ///
    /// A pipeline has one main stream at a time. Others run beside it for targets that are elsewhere in the log, and
    /// what they release frees only what they hold themselves.
    fn open_stream(&mut self, catalog: Catalog, start: Position, is_main: bool) -> Result<()>;

    /// None when nothing came in time.
    fn next_changes(&mut self, wait: Duration) -> Result<Option<ChangeBatch>>;

    /// Called in place of [`next_changes`](Self::next_changes), and as often, while the host has no room for more.
    fn keep_alive(&mut self) -> Result<()> {
        Ok(())
    }

    /// None for a source that cannot tell. Needs no stream.
    fn measure_log(&mut self, _applied: Order) -> Result<Option<LogUsage>> {
        Ok(None)
    }

    /// Every target has flushed this much, so the source may forget it.
    fn release(&mut self, through: Position) -> Result<()>;

    /// An order that covers all that is committed now, and that the open stream will reach even if writes stop.
    fn head(&mut self) -> Result<Order>;

    fn counters(&mut self, catalog: Catalog) -> Result<Vec<Counter>>;

    /// Undoes `prepare` and returns the statements it ran. Given a lineage, it leaves any other's set-up alone.
    fn teardown(&mut self, lineage: Option<String>) -> Result<Vec<String>>;
}

/// The checkpoint is a map of text that the target stores for the host, in the same transaction as the rows.
/// After any fault the host drops the instance, which must discard what was not committed.
pub trait Target {
    /// How much the host lets gather before it commits, unless someone is waiting for it. None is as little as it can.
    fn commit_rhythm(&mut self) -> Result<Option<Rhythm>> {
        Ok(None)
    }

    /// Changes nothing. Gives the catalog in this target's dialect, with the same tables and columns in the same order.
    /// Each table with an empty `native` is described as it is on the target, or as it would be made there. The other
    /// calls get this catalog, and rows in its types, which the host has checked against its domains.
    fn adopt(&mut self, catalog: Catalog) -> Result<Catalog>;

    /// Changes nothing. Empty for a pipeline that this target has not seen.
    fn checkpoint(&mut self) -> Result<Vec<(String, String)>>;

    /// Changes nothing. A table that holds rows is a problem unless `replace_rows` is set, and one that another
    /// pipeline feeds always is.
    fn preview(&mut self, catalog: Catalog, replace_rows: bool) -> Result<Plan>;

    /// Raises the pipeline's epoch and makes the edits, atomically. No older epoch can commit afterwards.
    fn claim(&mut self, edits: Vec<Edit>) -> Result<u64>;

    /// Creates the tables that are missing, without their indexes. Safe to repeat.
    fn prepare(&mut self, catalog: Catalog) -> Result<()>;

    /// Makes this instance a writer in `epoch`. It comes before every call below but `forget`.
    fn join(&mut self, epoch: u64, catalog: Catalog) -> Result<()>;

    /// Adds loaded rows to the open transaction, beginning one if need be.
    fn write_rows(&mut self, table: TableId, rows: Rows) -> Result<()>;

    /// Adds changes to the open transaction, beginning one if need be. Replayed ones are already left out.
    fn apply(&mut self, transactions: Vec<Transaction>, changes: Changes) -> Result<()>;

    /// Makes the open transaction and the edits durable together, or fails with the code `fenced`.
    /// With nothing to write it still checks the epoch.
    fn commit(&mut self, edits: Vec<Edit>) -> Result<()>;

    fn rollback(&mut self) -> Result<()>;

    /// The indexes that a loaded table still lacks. Other instances may build them at the same time.
    fn missing_indexes(&mut self, table: TableId) -> Result<Vec<String>>;

    fn build_index(&mut self, table: TableId, index: String) -> Result<()>;

    /// Follows a table's indexes: its keys and statistics. Safe to repeat.
    fn finish_table(&mut self, table: TableId) -> Result<()>;

    /// Follows once all tables stand at one position: what spans tables. Returns notes. Safe to repeat.
    fn finish_load(&mut self) -> Result<Vec<String>>;

    /// Readies the target for writes of its own, and says what it did. Safe to repeat.
    fn cutover(&mut self, counters: Vec<Counter>) -> Result<Vec<String>>;

    /// Removes the checkpoint and fences out every writer. The rows stay.
    fn forget(&mut self) -> Result<()>;
}
