//! The pipeline file, the control plane's API, and its server and client.

pub mod api;
pub mod client;
pub mod context;
pub mod server;
pub mod spec;
pub mod state_file;
pub mod status;
mod tls;
pub mod token;

pub use tls::CaPin;
