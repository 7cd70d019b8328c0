//! All that SQLFlow asks of Unix. Another platform needs these functions, and its own service manager in `cli::install`.

use std::fs::{DirBuilder, File, Metadata, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use cap_std::fs::{Dir, OpenOptionsExt as _};
use tokio::signal::unix::{SignalKind, signal};

/// Creates a folder, and those above it that are missing. Only their owner can enter them.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Options that create a file which only its owner can read.
pub fn private_file() -> OpenOptions {
    File::options().create(true).mode(0o600).clone()
}

pub fn write_all_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    file.write_all_at(bytes, offset)
}

/// Opens a file for reading. A plain open of a named pipe would wait for its writer.
pub fn open_without_waiting(folder: &Dir, path: &Path) -> io::Result<cap_std::fs::File> {
    folder.open_with(path, cap_std::fs::OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK))
}

/// Names a file in a way that stays the same when the file is renamed or written to.
pub fn file_identity(file: &Metadata) -> String {
    format!("{} {}", file.dev(), file.ino())
}

/// Whether any user may run this file, or enter this folder.
pub fn is_open_to_all(file: &Metadata) -> bool {
    file.mode() & 0o001 != 0
}

/// What this user may still write on the disk of `path`.
pub fn free_bytes(path: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(path)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

pub fn is_administrator() -> bool {
    rustix::process::geteuid().is_root()
}

/// Takes over Ctrl-C and SIGTERM at once, and returns the wait for either.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// The same for the closing of the terminal.
pub fn hangup_signal() -> io::Result<impl Future<Output = ()>> {
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move { hangup.recv().await.unwrap_or_default() })
}

pub fn shield_from_ctrl_c(command: &mut Command) -> &mut Command {
    command.process_group(0)
}

/// glibc keeps freed memory for itself unless it is asked, which after compiling or a backlog is tens of megabytes.
pub fn return_freed_memory() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "std has no such call")]
    // SAFETY: it takes no pointer, and locks the allocator's arenas itself.
    unsafe {
        libc::malloc_trim(0);
    }
}
