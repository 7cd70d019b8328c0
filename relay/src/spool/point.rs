//! Places in a change stream, and the records that lead from one to another.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// A place in a change stream. `order` and `token` are those of the last transaction boundary.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Point {
    pub order: u128,
    pub token: Vec<u8>,
    pub open: Option<OpenTransaction>,
}

/// An unfinished transaction: `parts` records were written past the boundary by source run `run`.
///
/// `run` is random, since another run cuts the same transaction differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenTransaction {
    pub run: u64,
    pub parts: u32,
}

impl Point {
    /// The last transaction boundary at or before this point.
    pub fn boundary(&self) -> Point {
        Point { open: None, ..self.clone() }
    }

    /// Whether reading from here yields everything after `other`, in whole transactions.
    pub(super) fn is_boundary_up_to(&self, other: &Point) -> bool {
        self.open.is_none() && self.order <= other.order
    }

    /// Whether a record that starts here leaves no gap after `tail`.
    pub(super) fn follows(&self, tail: &Point) -> bool {
        self == tail || self.is_boundary_up_to(tail)
    }

    /// Orders the points of one run.
    pub(crate) fn rank(&self) -> Rank {
        (self.order, self.open.map(|open| open.parts))
    }

    pub(super) fn run(&self) -> Option<u64> {
        self.open.map(|open| open.run)
    }
}

pub(crate) type Rank = (u128, Option<u32>);

/// The changes between two points.
#[derive(Clone, PartialEq, Eq)]
pub struct Record {
    pub from: Point,
    pub to: Point,
    pub payload: Bytes,
}

/// Leaves out the payload, which holds users' rows.
impl std::fmt::Debug for Record {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Record({:?} to {:?}, {} bytes)", self.from, self.to, self.payload.len())
    }
}
