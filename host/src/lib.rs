//! The sandbox, the pipeline, the agent, the log broker and the command line. Nothing here knows any engine's SQL.

mod agent;
mod broker;
pub mod cli;
mod file_access;
mod log_files;
mod member;
mod memory;
mod pipeline;
mod plugins;
mod sandbox;
mod watching;
mod wording;
