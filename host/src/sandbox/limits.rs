//! What one instance may use, and the ways in which it can overstep.

use std::sync::Arc;
use std::time::Duration;

use sqlflow_control::status::Fault;
use wasmtime::{ResourceLimiter, UpdateDeadline};

use crate::memory::{Allowance, Footprint, MIB, ORDINARY_BATCH_BYTES, Shortfall};

/// How often running guests give way to other tasks.
pub const TICK: Duration = Duration::from_millis(50);
const COMPUTE_TIME: Duration = Duration::from_secs(20);

/// For starting up and connecting.
pub const BRIEF: Duration = Duration::from_secs(120);
/// For calls that wait for no lock and do no bulk work.
pub const ROUTINE: Duration = Duration::from_secs(600);
/// Building an index or waiting for a lock can take hours.
pub const LENGTHY: Duration = Duration::from_secs(24 * 3600);

/// The largest value is held several times over, once as hexadecimal text.
const MEMORY_BYTES: usize = 3 << 30;
const TABLE_ELEMENTS: usize = 1 << 20;
/// What one call may hand to the host. A guest can point many times at the same bytes, so its own size is no bound.
pub const ROWS_BYTES: usize = 1 << 30;
/// The same for a plugin's call that carries no rows.
pub const CONTROL_BYTES: usize = 32 << 20;
pub const FAULT_CHARS: usize = 60_000;
/// Hiding a shorter secret would garble messages, and so give it away.
pub const MIN_SCRUBBED_BYTES: usize = 6;
pub const HANDLES: usize = 1024;
pub const SOCKETS: usize = 16;

pub const OUT_OF_MEMORY: &str = "plugin-memory";
pub const KILLED: &str = "plugin-killed";

/// Raised as a trap, so the guest cannot catch it.
#[derive(Debug, thiserror::Error)]
pub enum Violation {
    #[error("computed for {} seconds without touching its database, as in an endless loop", COMPUTE_TIME.as_secs())]
    Compute,
    #[error("asked for more than its limit of {} GiB of memory", MEMORY_BYTES >> 30)]
    Memory,
    #[error(
        "would take its pipeline to {} MiB, and {} MiB of the limit of {} MiB are free for it",
        .0.needed_bytes.div_ceil(MIB), .0.free_bytes / MIB, .0.limit_bytes / MIB
    )]
    Budget(Shortfall),
    #[error("reached for {0}, which it is not granted")]
    Denied(String),
    #[error("holds more than {HANDLES} handles")]
    Handles,
    #[error("handed over more in one call than the host takes")]
    Crossing,
    #[error("has SQLite hold more than its share of memory")]
    SqliteMemory,
    #[error("was killed, as the test asked")]
    Killed,
}

impl Violation {
    pub fn fault(&self, connector: &str) -> Fault {
        let message = format!("the connector {connector} {self}");
        match self {
            Violation::Compute => Fault::needs_operator("plugin-timeout", message),
            Violation::Killed => Fault::transient(KILLED, message),
            Violation::Memory | Violation::Crossing | Violation::SqliteMemory => Fault::needs_operator(OUT_OF_MEMORY, message),
            Violation::Budget(_) => Fault::needs_operator(OUT_OF_MEMORY, message).with_advice(
                "A very large value takes about seven times its size. Raise --memory-limit, and start the pipeline again.",
            ),
            Violation::Denied(_) | Violation::Handles => Fault::denied("plugin-denied", message),
        }
    }
}

/// Counts across all of a component's memories and tables, since it may have many.
pub struct Usage {
    allowance: Arc<Allowance>,
    pub footprint: Footprint,
    table_elements: usize,
    busy_ticks: u32,
    /// How many more times it may use a capability before it is killed.
    pub steps_left: Option<u32>,
}

impl Usage {
    pub fn new(allowance: Arc<Allowance>) -> Usage {
        Usage { allowance, footprint: Footprint::default(), table_elements: 0, busy_ticks: 0, steps_left: None }
    }

    pub fn restart_compute_clock(&mut self) {
        self.busy_ticks = 0;
    }

    /// Comes before each use of a capability.
    pub fn step(&mut self) -> Result<(), Violation> {
        self.restart_compute_clock();
        self.steps_left = self.steps_left.map(|left| left.checked_sub(1).ok_or(Violation::Killed)).transpose()?;
        Ok(())
    }

    pub fn limit_bytes(&self) -> usize {
        self.allowance.budget.limit_bytes as usize
    }

    /// What a plugin may hand over in a call with rows.
    pub fn bulk_bytes(&self) -> usize {
        ROWS_BYTES.min(self.limit_bytes() / 4)
    }

    /// Charges for the host's copy of a batch, until the next. That of an ordinary one is reserved.
    pub fn carry(&mut self, batch_bytes: usize) -> Result<(), Violation> {
        let in_flight_bytes = if batch_bytes > ORDINARY_BATCH_BYTES { batch_bytes as u64 } else { 0 };
        self.resize(Footprint { in_flight_bytes, ..self.footprint })
    }

    fn resize(&mut self, to: Footprint) -> Result<(), Violation> {
        self.allowance.resize_guest(self.footprint, to).map(|()| self.footprint = to).map_err(Violation::Budget)
    }

    pub fn tick(&mut self) -> wasmtime::Result<UpdateDeadline> {
        self.busy_ticks += 1;
        if TICK * self.busy_ticks > COMPUTE_TIME {
            return Err(Violation::Compute.into());
        }
        Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now())))
    }
}

impl ResourceLimiter for Usage {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        let guest_bytes = grown(self.footprint.guest_bytes as usize, desired - current, MEMORY_BYTES)? as u64;
        self.resize(Footprint { guest_bytes, ..self.footprint })?;
        Ok(true)
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.table_elements = grown(self.table_elements, desired - current, TABLE_ELEMENTS)?;
        Ok(true)
    }

    fn memories(&self) -> usize {
        16
    }
}

impl Drop for Usage {
    fn drop(&mut self) {
        self.resize(Footprint::default()).ok();
    }
}

/// An error and not a refusal, which the guest would turn into a trap with no reason.
fn grown(used: usize, by: usize, limit: usize) -> Result<usize, Violation> {
    Some(used.saturating_add(by)).filter(|total| *total <= limit).ok_or(Violation::Memory)
}
