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

macro_rules! forward {
    ($role:ident: $(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        fn $name($($argument: $type),*) -> Result<$output> {
            $role.with_borrow_mut(|role| role.as_mut().expect("the host calls open first").$name($($argument),*))
        }
    )*};
}

impl<C: Connector> about::Guest for Adapter<C> {
    fn describe() -> Descriptor {
        C::describe()
    }
}

impl<C: Connector> source::Guest for Adapter<C> {
    fn open(settings: SourceSettings) -> Result<()> {
        model::hide(&settings.hidden_columns);
        C::open_source(settings).map(|source| SOURCE.set(Some(source)))
    }

    fn next_changes(wait_ms: u32) -> Result<Option<ChangeBatch>> {
        let wait = Duration::from_millis(wait_ms.into());
        SOURCE.with_borrow_mut(|source| source.as_mut().expect("the host calls open first").next_changes(wait))
    }

    forward! { SOURCE:
        fn discover() -> Catalog;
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
        fn keep_alive() -> ();
        fn measure_log(applied: Order) -> Option<LogUsage>;
        fn release(through: Position) -> ();
        fn head() -> Order;
        fn counters(catalog: Catalog) -> Vec<Counter>;
        fn teardown(lineage: Option<String>) -> Vec<String>;
    }
}

impl<C: Connector> target::Guest for Adapter<C> {
    fn open(settings: TargetSettings) -> Result<()> {
        C::open_target(settings).map(|target| TARGET.set(Some(target)))
    }

    forward! { TARGET:
        fn commit_rhythm() -> Option<Rhythm>;
        fn adopt(catalog: Catalog) -> Catalog;
        fn checkpoint() -> Vec<(String, String)>;
        fn preview(catalog: Catalog, replace_rows: bool) -> Plan;
        fn claim(edits: Vec<Edit>) -> u64;
        fn prepare(catalog: Catalog) -> ();
        fn join(epoch: u64, catalog: Catalog) -> ();
        fn write_rows(table: TableId, rows: Rows) -> ();
        fn apply(transactions: Vec<Transaction>, changes: Changes) -> ();
        fn commit(edits: Vec<Edit>) -> ();
        fn rollback() -> ();
        fn missing_indexes(table: TableId) -> Vec<String>;
        fn build_index(table: TableId, index: String) -> ();
        fn finish_table(table: TableId) -> ();
        fn finish_load() -> Vec<String>;
        fn cutover(counters: Vec<Counter>) -> Vec<String>;
        fn forget() -> ();
    }
}
