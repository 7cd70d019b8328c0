//! How much memory each side of a pipeline reserves. `docs/sizing.md` has the sums.

use std::sync::atomic::Ordering;

use sqlflow_control::status::Fault;

use super::Site;
use super::folder::Side;
use crate::memory::{Allowance, MIB, Need, Shortfall};
use crate::sandbox::model::{Column, Table};

/// An apply agent has room for at least this many chunks on their way, however few it writes at once.
pub const MIN_CHUNKS_RECEIVED: usize = 4;

/// The host's part is one mapped segment, a lane's credit and zstd state, and a few batches. A target also holds the
/// changes that it folds.
fn streaming(side: Side, allowance: &Allowance) -> Need {
    match side {
        Side::Capture => Need::mebibytes(28, 24) + catalogs(allowance, 6, 3),
        Side::Apply => Need::mebibytes(32, 64) + catalogs(allowance, 6, 3),
    }
}

/// The host's part is the lanes of unfinished chunks, and for a target the finished ones that wait for a writer. A
/// target has as many index builders as writers, and each of them knows every table.
fn loading(side: Side, allowance: &Allowance, workers: usize) -> Need {
    match side {
        Side::Capture => Need::mebibytes(10, 8) * workers + catalogs(allowance, 1, 3),
        Side::Apply => {
            let pair = Need::mebibytes(8, 12) + catalogs(allowance, 1, 3);
            Need::mebibytes(6, 0) * workers.max(MIN_CHUNKS_RECEIVED) + pair * workers
        }
    }
}

/// So many copies in the host, and so many in connectors. The counts are from measuring 5,000 tables.
fn catalogs(allowance: &Allowance, host: u64, guests: u64) -> Need {
    let bytes = allowance.catalog_bytes.load(Ordering::Relaxed);
    Need { host_bytes: host * bytes, guest_bytes: guests * bytes }
}

fn table_bytes(table: &Table) -> u64 {
    /// For the names of a column, an index or a foreign key, with the allocator's overhead.
    const NAMES_BYTES: usize = 96;
    let parts = table.columns.len() + table.indexes.len() + table.foreign_keys.len();
    (size_of::<Table>() + table.native.len() + table.stamp.len() + parts * (size_of::<Column>() + NAMES_BYTES)) as u64
}

/// The host copies a batch several times before any connector sees it and can be refused.
pub fn max_batch_bytes(allowance: &Allowance) -> usize {
    (allowance.budget.limit_bytes / 6).try_into().unwrap_or(usize::MAX)
}

/// As [`reserve_for_stream`]. These tables count in every later reservation too.
pub fn reserve_for_tables<'a>(
    side: Side,
    allowance: &Allowance,
    tables: impl IntoIterator<Item = &'a Table>,
) -> Result<(), Fault> {
    allowance.catalog_bytes.store(tables.into_iter().map(table_bytes).sum(), Ordering::Relaxed);
    reserve_for_stream(side, allowance)
}

/// Also gives back what a load had reserved.
pub fn reserve_for_stream(side: Side, allowance: &Allowance) -> Result<(), Fault> {
    allowance.reserve(streaming(side, allowance)).map_err(|shortfall| refusal(side, allowance, shortfall, ""))
}

/// Returns the count of workers. Unless an operator chose it, it is lowered to what fits.
pub fn reserve_for_load(side: Side, allowance: &Allowance, site: &Site) -> Result<usize, Fault> {
    reserve_for_stream(side, allowance)?;
    // The other side may be in this process too.
    let fair_bytes = allowance.budget.free_bytes() / 2;
    let fits = |workers: &usize| site.workers.is_chosen || loading(side, allowance, *workers).bytes() <= fair_bytes;
    let workers = (1..=site.workers.count).rfind(fits).unwrap_or(1);
    let fewer = if workers > 1 { ", lower SQLFLOW_LOAD_WORKERS" } else { "" };
    let need = streaming(side, allowance) + loading(side, allowance, workers);
    allowance.reserve(need).map_err(|shortfall| refusal(side, allowance, shortfall, fewer))?;
    Ok(workers)
}

fn refusal(side: Side, allowance: &Allowance, shortfall: Shortfall, other_cure: &str) -> Fault {
    let (needed, free, limit) = (shortfall.needed_bytes / MIB, shortfall.free_bytes / MIB, shortfall.limit_bytes / MIB);
    let side = side.name();
    let tables = match allowance.catalog_bytes.load(Ordering::Relaxed) / MIB {
        0 => String::new(),
        size => format!("; it holds several copies of its tables' definitions, which take {size} MiB"),
    };
    let message = format!(
        "the pipeline's {side} side needs {needed} MiB, and {free} MiB of the limit of {limit} MiB are free{tables}"
    );
    Fault::needs_operator("not-enough-memory", message).with_advice(format!(
        "Raise --memory-limit{other_cure} or stop another pipeline there, and start this one again."
    ))
}
