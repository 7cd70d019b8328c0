//! The source's log files, from a local folder or through a broker. It needs
//! [`Capability::LogFiles`](crate::Capability::LogFiles) and the capture mode `log-files`.

use std::time::Duration;

use crate::Result;
use crate::bindings::sqlflow::connector::log_files as host;
pub use crate::bindings::sqlflow::connector::log_files::{LogFile, is_granted};

pub const MAX_READ_BYTES: u32 = 1 << 20;

/// Those whose names begin with `prefix`, in the log folder or a log backup folder.
pub fn list(prefix: &str) -> Result<Vec<LogFile>> {
    host::list_files(prefix)
}

/// None if no folder has the file. Empty if it does not grow past `offset` in time.
pub fn read(name: &str, offset: u64, max_bytes: u32, wait: Duration) -> Result<Option<Vec<u8>>> {
    host::read(name, offset, max_bytes, wait.as_millis().try_into().unwrap_or(u32::MAX))
}
