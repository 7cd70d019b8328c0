//! Reads the binary log as committed transactions. It knows no table.
//!
//! The two capture modes differ only in their [`Transport`](log::Transport): [`dump`] or [`files`]. On top of either,
//! [`log`] checks the events and gives each its place, [`groups`] finds where transactions end and how, and
//! [`transactions`] gives the events of those that committed.

mod dump;
mod event;
mod files;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod groups;
mod gtids;
pub mod listing;
mod log;
mod payload;
mod place;
mod rows;
mod transactions;

use sqlflow_sdk::Fault;

pub use event::{Event, Kind, Query};
pub use gtids::Gtids;
pub use log::Log;
pub use place::Place;
pub use rows::{Cell, Layout, RowsEvent, TableMap};
pub use transactions::{Step, Transactions};

pub const LOG_PURGED: &str = "log-purged";
pub const ENCRYPTED_ADVICE: &str = "Use capture = \"log\", for which the server decrypts them.";
pub const RELOAD_ADVICE: &str = "To load again, run `sqlflow reset` (or `sqlflow pipeline delete`), and start with \
                                 existing_rows = \"replace\".";

pub fn purged(what: impl std::fmt::Display) -> Fault {
    Fault::needs_operator(LOG_PURGED, format!("the log has a gap: {what}")).advise(format!(
        "If there is a whole copy of the file, name its folder in `log_backup_folders`, with capture = \"log-files\". \
         {RELOAD_ADVICE}"
    ))
}

fn encrypted() -> Fault {
    Fault::needs_operator("log-encrypted", "the log files are encrypted").advise(ENCRYPTED_ADVICE)
}
