//! What one instance may use, and the ways in which it can overstep.

use std::time::Duration;

use sqlflow_control::status::{Fault, FaultClass};
use wasmtime::{ResourceLimiter, UpdateDeadline};

/// How often running guests give way to other tasks.
pub const TICK: Duration = Duration::from_millis(25);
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
/// What one call may hand to the host.
pub const CROSSING_BYTES: usize = 1 << 30;
pub const HANDLES: usize = 1024;
pub const SOCKETS: usize = 16;

/// Raised as a trap, so the guest cannot catch it.
#[derive(Debug, thiserror::Error)]
pub enum Violation {
    #[error("computed for {} seconds without touching its database, as in an endless loop", COMPUTE_TIME.as_secs())]
    Compute,
    #[error("asked for more than its limit of {} GiB of memory", MEMORY_BYTES >> 30)]
    Memory,
    #[error("reached for {0}, which it is not granted")]
    Denied(String),
}

impl Violation {
    pub fn fault(&self, connector: &str) -> Fault {
        let message = format!("the connector {connector} {self}");
        match self {
            Violation::Compute => Fault::needs_operator("plugin-timeout", message),
            Violation::Memory => Fault::needs_operator("plugin-memory", message),
            Violation::Denied(_) => {
                Fault { class: FaultClass::Denied, ..Fault::needs_operator("plugin-denied", message) }
            }
        }
    }
}

/// Counts across all of a component's memories and tables, since it may have many.
#[derive(Default)]
pub struct Usage {
    memory_bytes: usize,
    table_elements: usize,
    busy_ticks: u32,
}

impl Usage {
    pub fn restart_compute_clock(&mut self) {
        self.busy_ticks = 0;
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
        grow(&mut self.memory_bytes, desired - current, MEMORY_BYTES)
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        grow(&mut self.table_elements, desired - current, TABLE_ELEMENTS)
    }

    fn memories(&self) -> usize {
        16
    }
}

/// An error and not a refusal, which the guest would turn into a trap with no reason.
fn grow(used: &mut usize, by: usize, limit: usize) -> wasmtime::Result<bool> {
    *used = used.saturating_add(by);
    if *used > limit { Err(Violation::Memory.into()) } else { Ok(true) }
}
