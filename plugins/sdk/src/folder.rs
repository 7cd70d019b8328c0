//! The folder of a target's endpoint. It needs [`Capability::Folder`](crate::Capability::Folder), and `wit/connector` has
//! each call's contract.

use crate::Result;
use crate::bindings::sqlflow::connector::folder as host;
pub use crate::bindings::sqlflow::connector::folder::{append, list_files, read, remove, rename};

/// Does `work` while no other instance, in any process, has the folder locked.
pub fn locked<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    host::lock()?;
    let outcome = work();
    host::unlock();
    outcome
}
