//! The faults that several modules raise.

use sqlflow_batch::BatchError;
use sqlflow_control::status::Fault;
use sqlflow_relay::spool::SpoolError;
use tokio::task::JoinError;

use crate::sandbox::model::TableId;

/// After a fault with this code the spool is opened again, which drops what is damaged.
pub const SPOOL_FAILED: &str = "spool-failed";

pub const SCHEMA_CHANGED: &str = "schema-changed";

pub fn spool_fault(error: SpoolError) -> Fault {
    match error {
        SpoolError::TooNew { .. } | SpoolError::TooLarge { .. } => Fault::needs_operator(SPOOL_FAILED, error),
        _ => Fault::transient(SPOOL_FAILED, error),
    }
}

pub fn not_alterable(what: &str) -> Fault {
    Fault::needs_operator("unsupported-change", format!("{what}, and this target can only add to the tables that it has")).with_advice(
        "Load again: `sqlflow reset` (or `sqlflow pipeline delete`), then start with existing_rows = \"replace\". A table \
         can instead be put in `exclude_tables`.",
    )
}

pub fn out_of_step() -> Fault {
    Fault::needs_operator("bad-message", "the other agent sent a message that is not understood")
        .with_advice("Run the same version of SQLFlow on both agents.")
}

pub fn crashed(error: JoinError) -> Fault {
    bug(&error.to_string())
}

pub fn bug(what: &str) -> Fault {
    Fault::needs_operator("internal-error", what).with_advice("This is a bug in SQLFlow. Please report it.")
}

pub fn bad_rule(key: &str, pattern: &str, why: &str) -> Fault {
    Fault::needs_operator("bad-rule", format!("in `{key}`, `{pattern}` {why}"))
}

pub fn malformed(error: BatchError) -> Fault {
    Fault::needs_operator("malformed-batch", format!("source: {error}"))
}

pub fn unknown_table(id: TableId) -> Fault {
    malformed(BatchError::Malformed(format!("rows of an unknown table, {id}")))
}
