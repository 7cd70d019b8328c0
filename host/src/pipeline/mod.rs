//! A pipeline has a [`Capture`] beside the source, which talks over a link to an [`Apply`] beside each target.
//!
//! A target's checkpoint is the only state that counts. Whenever the two meet they start from it, and what is in their
//! spools only saves reading the source again. `docs/architecture.md` gives the invariants.

mod apply;
mod capture;
mod catalog;
mod checkpoint;
pub mod checkup;
mod compare;
mod database;
mod estimate;
mod faults;
mod folder;
mod interruption;
mod journal;
mod mapping;
mod messages;
mod needs;
mod pool;
mod record;
mod restarts;
mod retention;
mod rpc;
mod set_aside;
mod shaping;
mod site;
mod tamper_check;
pub mod upkeep;

pub use apply::{Apply, Writer, without_replays};
pub use capture::{Capture, Mode, Peer, Route};
pub use database::{SourceDatabase, TargetDatabase, require_ready};
pub use faults::{malformed, out_of_step};
pub use folder::Side;
pub use mapping::Pair;
pub use restarts::Waits;
pub use shaping::Seal;
pub use site::{Resources, Site};
