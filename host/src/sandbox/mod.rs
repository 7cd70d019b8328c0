//! Runs connectors as WebAssembly components. This is the only code that names wasmtime.
//!
//! An instance has clocks, randomness, a log, and the way to its own database that its capabilities give. Whatever else it
//! does, and any limit that it passes, ends that instance with a fault that says what happened.

mod bindings;
mod folder;
mod forbidden;
mod instance;
mod lending;
mod limits;
mod log_files;
mod network;
mod roles;
mod sqlite;
mod stderr;
mod tls;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use sqlflow_control::status::Fault;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;
use wasmtime::component::{Component, HasSelf, Linker};
use wasmtime::{Cache, CacheConfig, Config, Engine, ProfilingStrategy};

use self::bindings::ConnectorPre;
use self::bindings::exports::sqlflow::connector::about::{Capability, Descriptor};
use self::instance::{Guest, Instance};
use self::lending::Shelves;
pub use self::limits::OUT_OF_MEMORY;
pub use self::roles::{Role, Source, Target};
use crate::memory::Allowance;

/// The records of the connector interface.
pub mod model {
    pub use super::bindings::exports::sqlflow::connector::source::{LogUsage, Sample, Snapshot, SourceSettings};
    pub use super::bindings::exports::sqlflow::connector::target::{Edit, Rhythm, TargetSettings};
    pub use super::bindings::sqlflow::connector::types::*;

    sqlflow_batch::model_methods!();

    impl Order {
        /// The same order as one number.
        pub fn key(self) -> u128 {
            u128::from(self.major) << 64 | u128::from(self.minor)
        }
    }
}

const BUILT_IN: [(&str, &[u8]); 4] = [
    ("postgres", include_bytes!(concat!(env!("OUT_DIR"), "/postgres.wasm"))),
    ("mysql", include_bytes!(concat!(env!("OUT_DIR"), "/mysql.wasm"))),
    ("sqlite", include_bytes!(concat!(env!("OUT_DIR"), "/sqlite.wasm"))),
    ("parquet", include_bytes!(concat!(env!("OUT_DIR"), "/parquet.wasm"))),
];
const MAX_COMPONENT_BYTES: u64 = 256 << 20;

pub struct Connector {
    code: Code,
    pub descriptor: Descriptor,
    shelves: Arc<Shelves>,
    shared_files: Arc<sqlite::Shared>,
}

enum Code {
    /// It takes no memory until a pipeline uses it.
    BuiltIn {
        component: &'static [u8],
        linker: Arc<Linker<Guest>>,
        compiled: OnceCell<ConnectorPre<Guest>>,
    },
    Plugin(ConnectorPre<Guest>),
}

impl Connector {
    pub fn is_built_in(&self) -> bool {
        matches!(self.code, Code::BuiltIn { .. })
    }

    async fn compiled(&self) -> Result<&ConnectorPre<Guest>, Fault> {
        match &self.code {
            Code::BuiltIn { component, linker, compiled } => {
                compiled.get_or_try_init(|| compile(linker.clone(), &self.descriptor.name, *component)).await
            }
            Code::Plugin(compiled) => Ok(compiled),
        }
    }

    /// Whether its URLs name a file or a folder for it to use.
    pub fn uses_path(&self) -> bool {
        self.descriptor.capabilities.iter().any(|asked| matches!(asked, Capability::Sqlite | Capability::Folder))
    }

    pub fn reads_log_files(&self) -> bool {
        self.descriptor.capabilities.contains(&Capability::LogFiles)
    }
}

pub struct Sandbox {
    connectors: Vec<Arc<Connector>>,
}

impl Sandbox {
    /// Compiles the built-in connectors and those in the `plugins` files.
    pub async fn load(plugins: &[PathBuf], memory: Arc<Allowance>) -> Result<Sandbox, Fault> {
        let linker = linker().map_err(|error| Fault::needs_operator("sandbox-failed", format!("{error:#}")))?;
        let (linker, mut sandbox) = (Arc::new(linker), Sandbox { connectors: Vec::new() });
        let describe = async |code: &ConnectorPre<Guest>, name: &str| {
            Instance::new(code, name, None, memory.clone()).await?.describe().await
        };
        for (name, component) in BUILT_IN {
            let descriptor = describe(&compile(linker.clone(), name, component).await?, name).await?;
            sandbox.add(
                name,
                descriptor,
                Code::BuiltIn { component, linker: linker.clone(), compiled: OnceCell::new() },
            )?;
        }
        for path in plugins {
            let name = path.display().to_string();
            let component = read_component(path).map_err(|error| bad_plugin(&name, error))?;
            let compiled = compile(linker.clone(), &name, component).await?;
            sandbox.add(&name, describe(&compiled, &name).await?, Code::Plugin(compiled))?;
        }
        Ok(sandbox)
    }

    pub fn descriptors(&self) -> impl Iterator<Item = &Descriptor> {
        self.connectors.iter().map(|connector| &connector.descriptor)
    }

    /// The connector for a URL's scheme, and that scheme's default port.
    pub fn connector_for(&self, scheme: &str) -> Result<(Arc<Connector>, Option<u16>), Fault> {
        let schemes = || self.connectors.iter().flat_map(|one| one.descriptor.schemes.iter().map(move |it| (one, it)));
        let found = schemes().find(|(_, known)| known.name == scheme);
        found.map(|(connector, known)| (connector.clone(), known.default_port)).ok_or_else(|| {
            let known: Vec<_> = schemes().map(|(_, known)| known.name.as_str()).collect();
            Fault::needs_operator("unknown-scheme", format!("no connector serves URLs that start with `{scheme}:`"))
                .with_advice(format!("The schemes here are {}. --plugin FILE adds a connector.", known.join(", ")))
        })
    }

    fn add(&mut self, name: &str, descriptor: Descriptor, code: Code) -> Result<(), Fault> {
        // Otherwise a plugin could be handed the passwords meant for another connector.
        if let Some(taken) = descriptor.schemes.iter().find(|scheme| self.connector_for(&scheme.name).is_ok()) {
            return Err(bad_plugin(name, format!("another connector already serves the scheme `{}`", taken.name)));
        }
        self.connectors.push(Arc::new(Connector {
            code,
            descriptor,
            shelves: Arc::default(),
            shared_files: Arc::default(),
        }));
        Ok(())
    }
}

async fn compile(
    linker: Arc<Linker<Guest>>,
    name: &str,
    component: impl AsRef<[u8]> + Send + 'static,
) -> Result<ConnectorPre<Guest>, Fault> {
    let work = move || {
        ConnectorPre::new(linker.instantiate_pre(&Component::from_binary(linker.engine(), component.as_ref())?)?)
    };
    let compiled = spawn_blocking(work).await.map_err(|error| bad_plugin(name, error))?;
    compiled.map_err(|error| bad_plugin(name, format!("it is not a SQLFlow connector of this version: {error:#}")))
}

fn linker() -> wasmtime::Result<Linker<Guest>> {
    let is_profiled = std::env::var_os("SQLFLOW_PERF_MAP").is_some();
    let profiler = if is_profiled { ProfilingStrategy::PerfMap } else { ProfilingStrategy::None };
    let engine = Engine::new(Config::new().epoch_interruption(true).profiler(profiler).cache(compiled_code_cache()))?;
    let ticking = engine.weak();
    thread::Builder::new().name("epoch".into()).spawn(move || {
        while ticking.upgrade().map(|engine| engine.increment_epoch()).is_some() {
            thread::sleep(limits::TICK);
        }
    })?;
    let mut linker = Linker::new(&engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    bindings::Connector::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;
    forbidden::trap_files_and_sockets(&mut linker)?;
    Ok(linker)
}

fn compiled_code_cache() -> Option<Cache> {
    let mut config = CacheConfig::new();
    // Recompressing entries that are used often would cost seconds of processor time to save little disk.
    config.with_directory(dirs::cache_dir()?.join("sqlflow/compiled")).with_optimized_compression_level(3);
    Cache::new(config).inspect_err(|error| tracing::warn!("connectors are compiled at every start: {error:#}")).ok()
}

fn read_component(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut component = Vec::new();
    if File::open(path)?.take(MAX_COMPONENT_BYTES + 1).read_to_end(&mut component)? as u64 > MAX_COMPONENT_BYTES {
        return Err(std::io::Error::other("it is larger than 256 MiB"));
    }
    Ok(component)
}

fn bad_plugin(name: &str, why: impl std::fmt::Display) -> Fault {
    Fault::needs_operator("bad-plugin", format!("cannot load the plugin {name}: {why}"))
}
