//! The frontend/backend protocol, over the host's sockets.

mod connection;
mod errors;
mod settings;
mod startup;

pub use connection::{Connection, Parameter};
pub use errors::{malformed, sqlstate};
pub use settings::{Settings, settings_schema};
