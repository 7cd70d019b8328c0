//! Connects the generated exports to the traits.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::time::Duration;

use crate::bindings::exports::sqlflow::connector::{about, source, target};
use crate::*;

pub struct Adapter<C>(PhantomData<C>);

thread_local! {
    static SOURCE: RefCell<Option<Box<dyn Source>>> = const { RefCell::new(None) };
    static TARGET: RefCell<Option<Box<dyn Target>>> = const { RefCell::new(None) };
}

fn with_source<T>(call: impl FnOnce(&mut dyn Source) -> T) -> T {
    SOURCE.with_borrow_mut(|source| call(source.as_deref_mut().expect("the host calls open first")))
}

fn with_target<T>(call: impl FnOnce(&mut dyn Target) -> T) -> T {
    TARGET.with_borrow_mut(|target| call(target.as_deref_mut().expect("the host calls open first")))
}

macro_rules! forward {
    ($with_role:ident: $(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        fn $name($($argument: $type),*) -> Result<$output> {
            $with_role(|role| role.$name($($argument),*))
        }
    )*};
}

/// Sets up logging, and reads the settings. The host takes a log line's level from its first word, and adds the time.
fn start<C: Connector>(endpoint: &Endpoint) -> Result<C::Settings> {
    let lines = tracing_subscriber::fmt().with_writer(std::io::stderr).without_time().with_target(false);
    lines.with_max_level(tracing::Level::DEBUG).try_init().ok();
    settings::read(endpoint)
}

fn in_dialect<C: Connector>(catalog: Catalog) -> Catalog {
    Catalog { dialect: C::describe().name, ..catalog }
}

impl<C: Connector> about::Guest for Adapter<C> {
    fn describe() -> Descriptor {
        Descriptor { settings_schema: settings::schema::<C::Settings>(), ..C::describe() }
    }
}

impl<C: Connector> source::Guest for Adapter<C> {
    fn open(context: SourceContext) -> Result<()> {
        model::hide(&context.hidden_columns);
        let settings = start::<C>(&context.endpoint)?;
        C::open_source(context, settings).map(|source| SOURCE.set(Some(source)))
    }

    fn discover() -> Result<Catalog> {
        with_source(|source| source.discover()).map(in_dialect::<C>)
    }

    fn next_changes(wait_ms: u32) -> Result<Option<ChangeBatch>> {
        with_source(|source| source.next_changes(Duration::from_millis(wait_ms.into())))
    }

    forward! { with_source:
        fn log_folder() -> String;
        fn preview(catalog: Catalog, lineage: Option<String>) -> Plan;
        fn prepare(catalog: Catalog, lineage: String) -> (Snapshot, Vec<String>);
        fn join(catalog: Catalog, lineage: String) -> Option<Snapshot>;
        fn verify(catalog: Catalog, start: Position) -> ();
        fn new_snapshot() -> Snapshot;
        fn split(table: Table) -> Vec<String>;
        fn open_chunk(snapshot: Snapshot, table: Table, chunk: String) -> Order;
        fn next_rows() -> Option<Rows>;
        fn open_stream(catalog: Catalog, start: Position, is_main: bool) -> ();
        fn sample_rows(table: Table) -> Sample;
        fn next_revision() -> Option<Revision>;
        fn keep_alive() -> ();
        fn measure_log(applied: Order) -> Option<LogUsage>;
        fn release(through: Position) -> ();
        fn head() -> Order;
        fn counters(catalog: Catalog) -> Vec<Counter>;
        fn teardown(lineage: Option<String>) -> Vec<String>;
    }
}

impl<C: Connector> target::Guest for Adapter<C> {
    fn open(context: TargetContext) -> Result<()> {
        let settings = start::<C>(&context.endpoint)?;
        C::open_target(context, settings).map(|target| TARGET.set(Some(target)))
    }

    fn adopt(catalog: Catalog) -> Result<Catalog> {
        with_target(|target| target.adopt(catalog)).map(in_dialect::<C>)
    }

    fn design(catalog: Catalog) -> Result<Option<Catalog>> {
        Ok(with_target(|target| target.design(catalog))?.map(in_dialect::<C>))
    }

    forward! { with_target:
        fn commit_rhythm() -> Option<Rhythm>;
        fn checkpoint() -> Vec<(String, String)>;
        fn preview(catalog: Catalog, replace_rows: bool) -> Plan;
        fn claim(edits: Vec<Edit>) -> u64;
        fn prepare(catalog: Catalog) -> ();
        fn join(epoch: u64, catalog: Catalog) -> ();
        fn write_rows(table: TableId, rows: Rows) -> ();
        fn apply(transactions: Vec<Transaction>, changes: Changes) -> ();
        fn commit(edits: Vec<Edit>) -> ();
        fn rollback() -> ();
        fn alter(catalog: Catalog, alteration: Alteration) -> ();
        fn missing_indexes(table: TableId) -> Vec<String>;
        fn build_index(table: TableId, index: String) -> ();
        fn finish_table(table: TableId) -> ();
        fn finish_load() -> Vec<String>;
        fn cutover(counters: Vec<Counter>) -> Vec<String>;
        fn forget() -> ();
        fn read_back(table: TableId) -> Option<Rows>;
    }
}
