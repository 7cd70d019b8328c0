//! Places in the server's log.

use std::fmt;
use std::str::FromStr;

use sqlflow_sdk::{Fault, Order, Position, Result};

use crate::wire::{Connection, malformed};

/// A place in the log. As a position, it covers the transactions whose commit record starts before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Eq, Ord)]
pub struct Lsn(pub u64);

impl Lsn {
    pub fn of(position: &Position) -> Self {
        Self(position.order.minor)
    }

    pub fn order(self) -> Order {
        self.0.into()
    }

    pub fn position(self, source: &str) -> Position {
        Position::new(source, self.0)
    }
}

impl FromStr for Lsn {
    type Err = Fault;

    fn from_str(text: &str) -> Result<Self> {
        let (high, low) = text.split_once('/').ok_or_else(|| malformed(text))?;
        let half = |digits| u32::from_str_radix(digits, 16).map(u64::from).map_err(malformed);
        Ok(Self(half(high)? << 32 | half(low)?))
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

/// Where the log ends now, flushed or not.
pub fn insert_point(connection: &mut Connection) -> Result<Lsn> {
    connection.run("SELECT pg_current_wal_insert_lsn()")?.concat().parse()
}

/// Writes a mark in the log and flushes it. The end of the log alone would not do: a stream never reaches it
/// while its tail is unflushed, and the flushed part misses asynchronous commits.
pub fn flushed_mark(connection: &mut Connection) -> Result<Lsn> {
    let mark =
        "BEGIN; SET LOCAL synchronous_commit = local; SELECT pg_logical_emit_message(true, 'sqlflow', ''); COMMIT";
    connection.run(mark)?.concat().parse()
}
