//! Plugins outside a pipeline: making and testing one, and getting one from the control plane.

pub mod conformance;
mod library;
pub mod project;

pub use self::library::{Library, Pinned};
