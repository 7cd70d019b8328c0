//! Why the work on one link ends.

use sqlflow_control::status::Fault;
use sqlflow_relay::link::LinkError;
use sqlflow_relay::spool::SpoolError;
use sqlflow_relay::transfer::TransferError;
use tokio::task::JoinError;

/// After a fault with this code the spool is opened again, which drops what is damaged.
pub const SPOOL_FAILED: &str = "spool-failed";

pub const SCHEMA_CHANGED: &str = "schema-changed";

#[derive(Debug)]
pub enum Setback {
    /// The link is down, which is no fault of the pipeline's.
    Outage(String),
    Fault(Fault),
    /// Nothing is wrong, but what comes next needs a new link.
    Again,
}

impl From<Fault> for Setback {
    fn from(fault: Fault) -> Setback {
        Setback::Fault(fault)
    }
}

impl From<LinkError> for Setback {
    fn from(error: LinkError) -> Setback {
        match error {
            LinkError::TooLarge { .. } => Fault::needs_operator("too-large", error).into(),
            LinkError::NoRoom { bytes } => {
                let message = format!("a row of {} MiB is too large for the apply side's memory limit", bytes >> 20);
                Fault::needs_operator("not-enough-memory", message)
                    .with_advice("Raise its --memory-limit to seven times that, and start the pipeline again.")
                    .into()
            }
            _ => Setback::Outage(error.to_string()),
        }
    }
}

impl From<TransferError> for Setback {
    fn from(error: TransferError) -> Setback {
        match error {
            TransferError::Link(error) => error.into(),
            TransferError::Spool(error) => spool_fault(error).into(),
            TransferError::Malformed(_) => out_of_step().into(),
        }
    }
}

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
