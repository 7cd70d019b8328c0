//! The pipeline file, the control plane's API, and its server and client.

pub mod spec;
pub mod status;
