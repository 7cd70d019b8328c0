//! The frontend/backend protocol, over the host's sockets.

mod connection;
mod copy_out;
mod errors;
mod pipeline;
mod settings;
mod startup;

pub use connection::{Connection, Parameter};
pub use copy_out::{BINARY_HEADER, BINARY_TRAILER, Block, Copied};
pub use errors::{malformed, sqlstate};
pub use pipeline::{Pipeline, Sent};
pub use settings::{Parameters, Settings};
