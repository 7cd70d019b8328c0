//! A pipeline has two halves that talk over a link: [`Capture`] beside the source, and [`Apply`] beside the target.
//!
//! The target's checkpoint is the only state that counts. Whenever the halves meet they start from it, and what is in
//! their spools only saves reading the source again. `docs/architecture.md` gives the invariants.

mod apply;
mod capture;
mod checkpoint;
mod database;
mod estimate;
mod folder;
mod messages;
mod needs;
mod pool;
mod record;
mod setback;
mod site;
pub mod upkeep;

pub use apply::Apply;
pub use capture::{Capture, Mode, Peer, Route};
pub use site::{Resources, Site};
