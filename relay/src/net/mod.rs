//! Making links over TCP, with mutual TLS against pinned keys.

mod dial;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod fuzz;
mod greeting;
mod listener;
mod socket;
#[cfg(test)]
mod tests;
mod tls;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use dial::{DialError, DialStep, dial};
pub use listener::{Incoming, Listener};

pub const DEFAULT_PORT: u16 = 7420;
/// For TLS and the greeting together.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Why an agent dials.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// To prove that a pairing works.
    Verify,
    /// To feed one target of a pipeline. Both agents must have the same `generation` of its orders.
    Target { pipeline: String, target: String, generation: u64 },
    /// To read a pipeline's log files from a broker.
    Log { pipeline: String },
}
