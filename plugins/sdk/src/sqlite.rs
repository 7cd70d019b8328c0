//! The SQLite file of the endpoint. It needs [`Capability::Sqlite`](crate::Capability::Sqlite), and `wit/connector` has
//! each call's contract.

pub use crate::bindings::sqlflow::connector::sqlite::{Access, Failure, Outcome, join, open, run, share};
