//! The disk spool and the link between agents. Payloads are opaque bytes: this crate knows no database.

pub mod identity;
pub mod link;
pub mod net;
pub mod pace;
pub mod spool;
#[cfg(test)]
mod test_data;
pub mod transfer;
