//! The JSON bodies of the HTTP API, version 1. An error's body is a [`Fault`](crate::status::Fault).

pub mod admin;
pub mod agent;
