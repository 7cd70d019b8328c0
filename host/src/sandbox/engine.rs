//! The compiler, and all that a component can import.

use std::path::PathBuf;
use std::thread;

use wasmtime::component::{HasSelf, Linker};
use wasmtime::{Cache, CacheConfig, Config, Engine, ProfilingStrategy};

use super::instance::Guest;
use super::{bindings, forbidden, limits};

pub fn linker() -> wasmtime::Result<Linker<Guest>> {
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

/// What is in there runs as native code.
pub fn compiled_code_folder() -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("sqlflow/compiled"))
}

fn compiled_code_cache() -> Option<Cache> {
    let mut config = CacheConfig::new();
    // Recompressing entries that are used often would cost seconds of processor time to save little disk.
    config.with_directory(compiled_code_folder()?).with_optimized_compression_level(3);
    Cache::new(config).inspect_err(|error| tracing::warn!("connectors are compiled at every start: {error:#}")).ok()
}
