//! The disk spool and the link between agents. Payloads are opaque bytes: this crate knows no database.

pub mod crypto;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
pub mod identity;
pub mod link;
pub mod net;
pub mod pace;
mod race;
#[cfg(test)]
mod simulation;
pub mod spool;
#[cfg(test)]
mod test_data;
pub mod transfer;
