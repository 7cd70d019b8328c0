//! Files in memory, for unit tests, which have no host. Nothing is ever published.

use std::cell::RefCell;
use std::collections::HashMap;

use sqlflow_sdk::Result;
pub use sqlflow_sdk::folder::{clear, locked, remove, rename, replace};

thread_local! {
    static FILES: RefCell<HashMap<String, Vec<u8>>> = RefCell::default();
}

pub fn list_files(_: &str) -> Result<Vec<(String, u64)>> {
    Ok(Vec::new())
}

pub fn append(path: &str, bytes: &[u8], _is_durable: bool) -> Result<()> {
    FILES.with_borrow_mut(|files| files.entry(path.into()).or_default().extend_from_slice(bytes));
    Ok(())
}

pub fn read(path: &str, offset: u64, max_bytes: u32) -> Result<Option<Vec<u8>>> {
    let part = |file: &Vec<u8>| file[offset as usize..file.len().min(offset as usize + max_bytes as usize)].to_vec();
    Ok(FILES.with_borrow(|files| files.get(path).map(part)))
}
