//! The folder that the URL names. It needs [`Capability::Folder`](crate::Capability::Folder). Paths are relative to it,
//! and a source may only read.

use std::io::{self, BufRead, Read, Write};

use crate::bindings::sqlflow::connector::folder as host;
pub use crate::bindings::sqlflow::connector::folder::{append, list_files, read, remove, rename};
use crate::{Fault, Result};

const BUFFER_BYTES: usize = 1 << 20;

/// Does `work` while no other instance, in any process, has the folder locked.
pub fn locked<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    host::lock()?;
    let outcome = work();
    host::unlock();
    outcome
}

/// Atomically and durably. Hold the lock.
pub fn replace(path: &str, bytes: &[u8]) -> Result<()> {
    let draft = format!("{path}.new");
    remove(&draft)?;
    append(&draft, bytes, true)?;
    rename(&draft, path).map(drop)
}

/// Removes the files that are directly in the folder at `path`.
pub fn clear(path: &str) -> Result<()> {
    list_files(path)?.iter().try_for_each(|(name, _)| remove(&format!("{path}/{name}")))
}

/// Reads a file from its start. If there is no such file, the first read fails.
pub struct Reader {
    path: String,
    /// Where in the file the buffer ends.
    offset: u64,
    buffer: io::Cursor<Vec<u8>>,
}

impl Reader {
    pub fn new(path: impl Into<String>) -> Self {
        Self { path: path.into(), offset: 0, buffer: io::Cursor::default() }
    }
}

impl BufRead for Reader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.buffer.fill_buf()?.is_empty() {
            let missing = || Fault::needs_operator("bad-file", format!("the file {} is missing", self.path));
            let bytes = read(&self.path, self.offset, BUFFER_BYTES as u32)?.ok_or_else(missing)?;
            self.offset += bytes.len() as u64;
            self.buffer = io::Cursor::new(bytes);
        }
        self.buffer.fill_buf()
    }

    fn consume(&mut self, bytes: usize) {
        self.buffer.consume(bytes);
    }
}

impl Read for Reader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?.read(into).inspect(|bytes| self.consume(*bytes))
    }
}

/// Appends to a file, which it makes if need be. What is not flushed is lost when it is dropped.
pub struct Writer {
    path: String,
    buffer: Vec<u8>,
    is_used: bool,
}

impl Writer {
    pub fn new(path: impl Into<String>) -> Self {
        Self { path: path.into(), buffer: Vec::new(), is_used: false }
    }

    /// Flushes to disk. Returns the path, unless nothing was written.
    pub fn finish(self) -> Result<Option<String>> {
        self.is_used.then(|| append(&self.path, &self.buffer, true).map(|()| self.path)).transpose()
    }

    /// Removes the file.
    pub fn discard(self) -> Result<()> {
        remove(&self.path)
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush()?;
        }
        self.is_used = true;
        self.buffer.write(&bytes[..bytes.len().min(BUFFER_BYTES)])
    }

    fn flush(&mut self) -> io::Result<()> {
        append(&self.path, &self.buffer, false)?;
        self.buffer.clear();
        Ok(())
    }
}
