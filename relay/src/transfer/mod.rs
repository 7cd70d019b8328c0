//! Moving records from the capture spools of one pipeline's targets to their apply spools on one agent.
//!
//! Each target has a link of its own, and one of them at a time carries the records of all. A record that is next in
//! several spools crosses once, with the tickets of all its receivers. It travels as two messages, its label and then
//! its payload, so that the payload need not be copied. Receipts only free the sender's disk: the pace is set by the
//! lane's credit.
//!
//! The [`Courier`] sends and the [`Dock`] receives. Each apply spool has a [`Berth`] in the dock, which a [`Ticket`]
//! names. The *carrier* is the link that carries the records at present.

mod courier;
mod dock;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod fuzz;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::courier::Courier;
pub use self::dock::{Berth, Dock};
use crate::link::LinkError;
use crate::spool::{Point, SpoolError};

#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error(transparent)]
    Spool(#[from] SpoolError),
    #[error("the other agent sent a malformed {0}")]
    Malformed(&'static str),
}

/// Names a [`Berth`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ticket(u64);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Shipment {
    /// Asks where a berth stands. `term` rises with each change of carrier, so that a late message of an earlier one
    /// does no harm.
    Open { ticket: Ticket, term: u64 },
    /// The payload is the next message.
    Record { tickets: Vec<Ticket>, from: Point, to: Point },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Receipt {
    /// Answers `Open`, with the tail to go on from.
    Ready(Ticket, Point),
    Received(Ticket, Point),
    /// The berth is full and would hold up others. It takes nothing until it is opened again.
    Bumped(Ticket),
}

fn encode(message: &impl Serialize) -> Bytes {
    postcard::to_stdvec(message).expect("plain data").into()
}

fn decode<T: DeserializeOwned>(message: &[u8], what: &'static str) -> Result<T, TransferError> {
    match postcard::take_from_bytes(message) {
        Ok((decoded, [])) => Ok(decoded),
        _ => Err(TransferError::Malformed(what)),
    }
}
