//! The sandbox, the pipeline, the agent and the command line. Nothing here knows any engine's SQL.

mod agent;
pub mod cli;
mod memory;
mod pipeline;
mod sandbox;
mod watching;
