//! What an agent asks of log folders. It uses nothing else of this crate, so that its fuzz target need not build it.

use std::path::Path;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    List { prefix: String },
    Read { name: String, offset: u64, max_bytes: u32, wait_ms: u32 },
}

/// Whether it names an entry of a folder, and so cannot lead out of it.
pub fn is_plain_name(name: &str) -> bool {
    Path::new(name).file_name().is_some_and(|plain| plain == name) && !name.contains('\0')
}
