//! Runs connectors as WebAssembly components. This is the only code that names wasmtime.
//!
//! An instance has clocks, randomness, a log, and the way to its own database that its capabilities give. Whatever else it
//! does, and any limit that it passes, ends that instance with a fault that says what happened.

mod batches;
mod bindings;
mod connector;
mod engine;
mod folder;
mod forbidden;
mod granted;
mod instance;
mod lending;
mod limits;
mod log_files;
mod network;
mod roles;
mod sqlite;
mod stderr;
mod tls;
mod validation;

use std::path::PathBuf;
use std::sync::Arc;

use sqlflow_control::api::agent::Plugin;
use sqlflow_control::plugin::{BUILT_IN, Manifest, bad_plugin};
use sqlflow_control::status::Fault;
use tokio::sync::OnceCell;
use wasmtime::component::Linker;

pub use self::connector::{Connector, read_component};
pub use self::engine::compiled_code_folder;
use self::instance::Guest;
pub use self::limits::{KILLED, OUT_OF_MEMORY};
pub use self::roles::{Role, Source, Target};
use crate::memory::Budget;

/// The records of the connector interface.
pub mod model {
    pub use super::bindings::exports::sqlflow::connector::source::{
        LogUsage, Revision, Sample, Snapshot, SourceContext, Succession,
    };
    pub use super::bindings::exports::sqlflow::connector::target::{
        Alteration, ColumnChanges, ColumnRenaming, Edit, Refill, Rhythm, TableRenaming, TargetContext,
    };
    pub use super::bindings::sqlflow::connector::types::*;

    sqlflow_batch::model_methods!();

    impl Table {
        pub fn is_well_formed(&self) -> bool {
            super::validation::table(self).is_ok()
        }
    }

    impl Order {
        /// The same order as one number.
        pub fn key(self) -> u128 {
            u128::from(self.major) << 64 | u128::from(self.minor)
        }
    }
}

const MAX_LISTED_BYTES: usize = 16 << 10;

const BUILT_IN_COUNT: usize = 5;
/// In the order of [`BUILT_IN`]. As a constant, they would be in the binary once for each unit of code that names them.
static COMPONENTS: [&[u8]; BUILT_IN_COUNT] = [
    include_bytes!(concat!(env!("OUT_DIR"), "/postgres.wasm")),
    include_bytes!(concat!(env!("OUT_DIR"), "/mysql.wasm")),
    include_bytes!(concat!(env!("OUT_DIR"), "/sqlite.wasm")),
    include_bytes!(concat!(env!("OUT_DIR"), "/parquet.wasm")),
    include_bytes!(concat!(env!("OUT_DIR"), "/jsonl.wasm")),
];

pub struct Sandbox {
    linker: Arc<Linker<Guest>>,
    memory: Arc<Budget>,
    /// One takes no time and no memory until a pipeline uses it.
    built_in: [OnceCell<Arc<Connector>>; BUILT_IN_COUNT],
    pub from_files: Vec<Arc<Connector>>,
}

impl Sandbox {
    pub async fn open(plugin_files: &[PathBuf], memory: Arc<Budget>) -> Result<Sandbox, Fault> {
        let linker = engine::linker().map_err(|error| Fault::needs_operator("sandbox-failed", format!("{error:#}")))?;
        let mut sandbox =
            Sandbox { linker: linker.into(), memory, built_in: Default::default(), from_files: Vec::new() };
        for path in plugin_files {
            let connector = sandbox.load(&path.display().to_string(), read_component(path)?).await?;
            let clashes = |other: &&Arc<Connector>| {
                let (own, other) = (&connector.manifest, &other.manifest);
                own.name == other.name || own.schemes.iter().any(|scheme| other.scheme(&scheme.name).is_some())
            };
            if let Some(other) = sandbox.from_files.iter().find(clashes) {
                let why = format!("it has the name or a scheme of {}", other.manifest.label());
                return Err(bad_plugin(path.display(), why));
            }
            sandbox.from_files.push(connector);
        }
        Ok(sandbox)
    }

    /// Compiles a plugin, and asks it what it is. `label` is for messages.
    pub async fn load(&self, label: &str, component: Vec<u8>) -> Result<Arc<Connector>, Fault> {
        Connector::plugin(self, label, component).await.map(Arc::new)
    }

    pub fn listing(&self) -> Vec<Plugin> {
        let brief = |it: &Manifest| Plugin {
            name: it.name.clone(),
            version: it.version.clone(),
            schemes: it.schemes.iter().map(|scheme| scheme.name.clone()).collect(),
            manifest: None,
        };
        // They go with every report. One that is left out works as well, but the web UI does not offer it.
        let mut bytes = 0;
        let from_files = self.from_files.iter().map(|it| {
            bytes += serde_json::to_vec(&it.manifest).expect("plain data").len();
            Plugin { manifest: (bytes <= MAX_LISTED_BYTES).then(|| it.manifest.clone()), ..brief(&it.manifest) }
        });
        BUILT_IN.iter().map(brief).chain(from_files).collect()
    }

    pub async fn connector_for(&self, scheme: &str) -> Result<Arc<Connector>, Fault> {
        if let Some(place) = BUILT_IN.iter().position(|it| it.scheme(scheme).is_some()) {
            let compile =
                async || Connector::built_in(self, &BUILT_IN[place].name, COMPONENTS[place]).await.map(Arc::new);
            return self.built_in[place].get_or_try_init(compile).await.cloned();
        }
        self.from_files.iter().find(|it| it.manifest.scheme(scheme).is_some()).cloned().ok_or_else(|| {
            let known: Vec<_> = self.listing().into_iter().flat_map(|it| it.schemes).collect();
            Fault::needs_operator("unknown-scheme", format!("no connector serves URLs that start with `{scheme}:`"))
                .with_advice(format!("The schemes here are {}. --plugin FILE adds a connector.", known.join(", ")))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn each_built_in_connector_is_what_it_is_listed_as() {
        let sandbox = Sandbox::open(&[], Budget::new(None).unwrap()).await.unwrap();
        for listed in &*BUILT_IN {
            let connector = sandbox.connector_for(&listed.name).await.unwrap();
            assert_eq!(connector.manifest, *listed, "control/src/plugin/built_in.json is out of date");
        }
    }
}
