//! The traits that a connector implements. The methods without a default come first.

use std::time::Duration;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::*;

pub trait Connector {
    /// The parameters of its URLs: a struct of text, numbers, booleans, plain enums and [`Secret`]s, or [`NoSettings`].
    /// A field's doc comment is its help in forms.
    type Settings: DeserializeOwned + JsonSchema;

    /// It must give the same every time.
    fn describe() -> Descriptor;

    /// Connects as a source.
    fn open_source(_context: SourceContext, _settings: Self::Settings) -> Result<Box<dyn Source>> {
        Err(Fault::needs_operator("not-a-source", format!("the {} connector is no source", Self::describe().name)))
    }

    /// Connects as a target.
    fn open_target(_context: TargetContext, _settings: Self::Settings) -> Result<Box<dyn Target>> {
        Err(Fault::needs_operator("not-a-target", format!("the {} connector is no target", Self::describe().name)))
    }
}

/// Each instance does one job: it sets up and holds a snapshot, or reads chunks one after another, or streams.
/// After any fault the host drops it.
///
/// A source whose only capture mode is `None` needs just the first four methods. One with a log adds `open_stream`,
/// `next_changes` and `head`. The other defaults suit a log that needs no set-up and is never trimmed.
pub trait Source {
    /// The tables that the pipeline's [patterns](TablePatterns) choose.
    fn discover(&mut self) -> Result<Catalog>;

    /// A consistent view, which must stay readable for as long as this instance lives. The stream from its position
    /// has exactly the changes that it lacks.
    fn new_snapshot(&mut self) -> Result<Snapshot>;

    /// Returns the order as of which the rows are read: the snapshot's, or a later one for a table of one chunk.
    fn open_chunk(&mut self, snapshot: Snapshot, table: Table, chunk: String) -> Result<Order>;

    /// None ends the chunk.
    fn next_rows(&mut self) -> Result<Option<Rows>>;

    /// Streams the transactions that `start` does not cover. It fails if there would be a gap, or if `catalog` no longer
    /// describes the source. Another server's position is refused with the code `different-server`.
    ///
    /// A pipeline has one main stream at a time. Others run beside it for targets that are elsewhere in the log, and
    /// what they release frees only what they hold themselves.
    fn open_stream(&mut self, _catalog: Catalog, _start: Position, _is_main: bool) -> Result<()> {
        Err(missing("open_stream"))
    }

    /// None when nothing came in time. A transaction has the same order whenever it is read.
    fn next_changes(&mut self, _wait: Duration) -> Result<Option<ChangeBatch>> {
        Err(missing("next_changes"))
    }

    /// An order that covers all that is committed now, and that the open stream will reach even if writes stop.
    fn head(&mut self) -> Result<Order> {
        Err(missing("head"))
    }

    /// One or more chunks that together hold each row of the snapshot once. They are read in parallel.
    fn split(&mut self, _table: Table) -> Result<Vec<String>> {
        Ok(vec![String::new()])
    }

    /// Changes nothing. `lineage` is the random id that ties a source's set-up to its targets' checkpoints.
    fn preview(&mut self, _catalog: Catalog, _lineage: Option<String>) -> Result<Plan> {
        Ok(Plan::with_problems([]))
    }

    /// Starts retaining changes, afresh, and returns a snapshot and the statements it ran. A failure leaves nothing behind.
    fn prepare(&mut self, _catalog: Catalog, _lineage: String) -> Result<(Snapshot, Vec<String>)> {
        Ok((self.new_snapshot()?, Vec::new()))
    }

    /// A view to load one more target from, which leaves the set-up of `lineage` as it is. None if there is no such
    /// set-up.
    fn join(&mut self, _catalog: Catalog, _lineage: String) -> Result<Option<Snapshot>> {
        self.new_snapshot().map(Some)
    }

    /// The checks of [`open_stream`](Self::open_stream), with no harm to a stream that is running.
    fn verify(&mut self, catalog: Catalog, start: Position) -> Result<()> {
        self.open_stream(catalog, start, false)
    }

    /// Changes nothing, and needs no [`prepare`](Self::prepare). It serves the estimate of a load's size.
    fn sample_rows(&mut self, table: Table) -> Result<Sample> {
        let (snapshot, chunk) = (self.new_snapshot()?, self.split(table.clone())?.into_iter().next());
        let estimated_rows = table.estimated_rows;
        self.open_chunk(snapshot, table, chunk.unwrap_or_default())?;
        let rows = self.next_rows()?;
        Ok(Sample { table_rows: estimated_rows.max(rows.as_ref().map_or(0, |rows| rows.count.into())), rows })
    }

    /// Where the server writes its log files, for the capture mode `log-files`.
    fn log_folder(&mut self) -> Result<String> {
        Err(Fault::needs_operator("bad-capture-mode", "this source has no log files"))
    }

    /// Asked whenever [`next_changes`](Self::next_changes) has given none. A revision ends the stream: the host alters
    /// the targets, and opens another with the revised catalog.
    fn next_revision(&mut self) -> Result<Option<Revision>> {
        Ok(None)
    }

    /// Called in place of [`next_changes`](Self::next_changes), and as often, while the host has no room for more.
    fn keep_alive(&mut self) -> Result<()> {
        Ok(())
    }

    /// None for a source that cannot tell. Needs no stream.
    fn measure_log(&mut self, _applied: Order) -> Result<Option<LogUsage>> {
        Ok(None)
    }

    /// Every target has flushed this much, so the source may forget it.
    fn release(&mut self, _through: Position) -> Result<()> {
        Ok(())
    }

    /// Sequences and auto-increment counters, for a cutover.
    fn counters(&mut self, _catalog: Catalog) -> Result<Vec<Counter>> {
        Ok(Vec::new())
    }

    /// Undoes `prepare` and returns the statements it ran. Given a lineage, it leaves any other's set-up alone.
    fn teardown(&mut self, _lineage: Option<String>) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

/// The checkpoint is a map of text that the target stores for the host, in the same transaction as the rows.
/// After any fault the host drops the instance, which must discard what was not committed. Several instances write at once
/// during a load.
pub trait Target {
    /// Changes nothing. Empty for a pipeline that this target has not seen.
    fn checkpoint(&mut self) -> Result<Vec<(String, String)>>;

    /// Changes nothing. A table that holds rows is a problem unless `replace_rows` is set, and one that another
    /// pipeline feeds always is.
    fn preview(&mut self, catalog: Catalog, replace_rows: bool) -> Result<Plan>;

    /// Raises the pipeline's epoch and makes the edits, atomically. No older epoch can commit afterwards.
    fn claim(&mut self, edits: Vec<Edit>) -> Result<u64>;

    /// Creates the tables that are missing, without their indexes. It follows this instance's `claim`, and may be
    /// repeated until the load has begun.
    fn prepare(&mut self, catalog: Catalog) -> Result<()>;

    /// Makes this instance a writer in `epoch`. It comes before every call below but `forget`, `adopt` and
    /// `commit_rhythm`.
    fn join(&mut self, epoch: u64, catalog: Catalog) -> Result<()>;

    /// Adds loaded rows to the open transaction, beginning one if need be. A transaction loads one table.
    fn write_rows(&mut self, table: TableId, rows: Rows) -> Result<()>;

    /// Adds changes to the open transaction, beginning one if need be. Replayed ones are already left out. The host itself
    /// empties tables before a load with a truncate that has no `transactions`.
    fn apply(&mut self, transactions: Vec<Transaction>, changes: Changes) -> Result<()>;

    /// Makes the open transaction and the edits durable together, or fails with [`Fault::fenced`].
    /// With nothing to write it still checks the epoch.
    fn commit(&mut self, edits: Vec<Edit>) -> Result<()>;

    fn rollback(&mut self) -> Result<()>;

    /// Removes the checkpoint and fences out every writer. The rows stay.
    fn forget(&mut self) -> Result<()>;

    /// Changes nothing. Gives the catalog in this target's dialect, with the same tables and columns in the same order.
    /// Each table with an empty `native` is described as it is on the target, or as it would be made there. The other
    /// calls get this catalog, and rows in its types, which the host has checked against its domains.
    ///
    /// The default takes the tables [as they are](Catalog::unconverted), and refuses those that would need cascades.
    fn adopt(&mut self, catalog: Catalog) -> Result<Catalog> {
        let cascades = |key: &ForeignKey| key.unlogged_on_delete.or(key.unlogged_on_update).is_some();
        match catalog.tables.iter().find(|table| table.foreign_keys.iter().any(cascades)) {
            Some(table) => Err(rows::no_cascades(table)),
            None => Ok(catalog.unconverted()),
        }
    }

    /// As [`adopt`](Self::adopt), but as if the target had none of the tables. A target that gives one implements
    /// [`alter`](Self::alter) too, and is a source with the capture mode `None`. It then follows schema changes, and can be
    /// verified, repaired and reloaded.
    fn design(&mut self, _catalog: Catalog) -> Result<Option<Catalog>> {
        Ok(None)
    }

    /// Between transactions, and only in the latest epoch. Safe to repeat.
    fn alter(&mut self, _catalog: Catalog, _alteration: Alteration) -> Result<()> {
        Err(missing("alter"))
    }

    /// How much the host lets gather before it commits, unless someone is waiting for it. None is as little as it can.
    fn commit_rhythm(&mut self) -> Result<Option<Rhythm>> {
        Ok(None)
    }

    /// The indexes that a loaded table still lacks. Other instances may build them at the same time.
    fn missing_indexes(&mut self, _table: TableId) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn build_index(&mut self, _table: TableId, _index: String) -> Result<()> {
        Err(missing("build_index"))
    }

    /// Follows a table's indexes: its keys and statistics. Safe to repeat.
    fn finish_table(&mut self, _table: TableId) -> Result<()> {
        Ok(())
    }

    /// Follows once all tables stand at one position: what spans tables. Returns notes. Safe to repeat.
    fn finish_load(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Readies the target for writes of its own, and says what it did. Safe to repeat.
    fn cutover(&mut self, _counters: Vec<Counter>) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// The rows that a table has now. Only `sqlflow plugin test` asks, and only a connector that is no source.
    fn read_back(&mut self, _table: TableId) -> Result<Option<Rows>> {
        Ok(None)
    }
}

fn missing(method: &str) -> Fault {
    Fault::needs_operator("not-implemented", format!("the connector needs `{method}` here, and does not implement it"))
}
