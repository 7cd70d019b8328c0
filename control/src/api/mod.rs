//! The JSON bodies of the HTTP API, version 1. An error's body is a [`Fault`](crate::status::Fault).
//!
//! Agents, commands and control planes are upgraded one at a time, so a field that is added must be an `Option` or have
//! `#[serde(default)]`. If it is always sent, `#[schema(required)]` keeps it required in the OpenAPI document.

pub mod admin;
pub mod agent;
#[cfg(test)]
mod tests;
