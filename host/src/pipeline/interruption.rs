//! Why the work on one link ends.

use sqlflow_control::status::Fault;
use sqlflow_relay::link::LinkError;
use sqlflow_relay::transfer::TransferError;

use super::faults::{out_of_step, spool_fault};

#[derive(Debug)]
pub enum Interruption {
    /// The link is down, which is no fault of the pipeline's.
    Outage(String),
    Fault(Fault),
    /// Nothing is wrong, but what comes next needs a new link.
    Reconnect,
}

impl From<Fault> for Interruption {
    fn from(fault: Fault) -> Interruption {
        Interruption::Fault(fault)
    }
}

impl From<LinkError> for Interruption {
    fn from(error: LinkError) -> Interruption {
        match error {
            LinkError::TooLarge { .. } => Fault::needs_operator("too-large", error).into(),
            LinkError::NoRoom { bytes } => {
                let message = format!("a row of {} MiB is too large for the apply side's memory limit", bytes >> 20);
                Fault::needs_operator("not-enough-memory", message)
                    .with_advice("Raise its --memory-limit to seven times that, and start the pipeline again.")
                    .into()
            }
            _ => Interruption::Outage(error.to_string()),
        }
    }
}

impl From<TransferError> for Interruption {
    fn from(error: TransferError) -> Interruption {
        match error {
            TransferError::Link(error) => error.into(),
            TransferError::Spool(error) => spool_fault(error).into(),
            TransferError::Malformed(_) => out_of_step().into(),
        }
    }
}
