//! How much memory each side of a pipeline reserves. `docs/performance.md` has the sums.

use sqlflow_control::status::Fault;

use super::Site;
use super::folder::Side;
use crate::memory::{Allowance, MIB, Need, Shortfall};

/// An apply agent has room for at least this many chunks on their way, however few it writes at once.
pub const MIN_CHUNKS_RECEIVED: usize = 4;

/// The host's part is one mapped segment, a lane's credit and zstd state, and a few batches. A target also holds the
/// changes that it folds.
fn streaming(side: Side) -> Need {
    match side {
        Side::Capture => Need::mebibytes(28, 24),
        Side::Apply => Need::mebibytes(32, 64),
    }
}

/// The host's part is the lanes of unfinished chunks, and for a target the finished ones that wait for a writer. A
/// target has as many index builders as writers.
fn loading(side: Side, workers: usize) -> Need {
    match side {
        Side::Capture => Need::mebibytes(10, 8) * workers,
        Side::Apply => Need::mebibytes(6, 0) * workers.max(MIN_CHUNKS_RECEIVED) + Need::mebibytes(8, 12) * workers,
    }
}

/// The host copies a batch several times before any connector sees it and can be refused.
pub fn max_batch_bytes(allowance: &Allowance) -> usize {
    (allowance.budget.limit_bytes / 6).try_into().unwrap_or(usize::MAX)
}

/// Also gives back what a load had reserved.
pub fn reserve_for_stream(side: Side, allowance: &Allowance) -> Result<(), Fault> {
    allowance.reserve(streaming(side)).map_err(|shortfall| refusal(side, shortfall, ""))
}

/// Returns the count of workers. Unless an operator chose it, it is lowered to what fits.
pub fn reserve_for_load(side: Side, allowance: &Allowance, site: &Site) -> Result<usize, Fault> {
    reserve_for_stream(side, allowance)?;
    // The other side may be in this process too.
    let fair_bytes = allowance.budget.free_bytes() / 2;
    let fits = |workers: &usize| site.workers.is_chosen || loading(side, *workers).bytes() <= fair_bytes;
    let workers = (1..=site.workers.count).rfind(fits).unwrap_or(1);
    let fewer = if workers > 1 { ", lower SQLFLOW_LOAD_WORKERS" } else { "" };
    allowance.reserve(streaming(side) + loading(side, workers)).map_err(|shortfall| refusal(side, shortfall, fewer))?;
    Ok(workers)
}

fn refusal(side: Side, shortfall: Shortfall, other_cure: &str) -> Fault {
    let (needed, free, limit) = (shortfall.needed_bytes / MIB, shortfall.free_bytes / MIB, shortfall.limit_bytes / MIB);
    let side = side.name();
    let message =
        format!("the pipeline's {side} side needs {needed} MiB, and {free} MiB of the limit of {limit} MiB are free");
    Fault::needs_operator("not-enough-memory", message).with_advice(format!(
        "Raise --memory-limit{other_cure} or stop another pipeline there, and start this one again."
    ))
}
