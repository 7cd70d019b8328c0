//! The client side of the server's protocol.

mod connection;
mod cursor;
mod errors;
mod login;
mod packets;
mod prepared;
mod settings;

pub use connection::Connection;
pub use cursor::Cursor;
pub use errors::{error_number, malformed, server_fault};
use packets::decoded;
pub use packets::{Packets, encoded};
pub use prepared::BinaryRows;
pub use settings::{Parameters, Settings};
