//! One side of a comparison. Each agent reads the database next to it, and only sums of hashes cross the link.
//!
//! A row's hash is of its values as the target holds them, and a hash of its key puts it in a bucket. So neither side sorts
//! anything, and no collation matters. Tables whose totals differ are read again: for the sums of their buckets, for the
//! hashes in the buckets that differ, and for the rows themselves.

mod hasher;
mod scan;

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use sqlflow_control::status::Fault;

pub use self::hasher::{Digest, RowHasher};
pub use self::scan::{Part, Scan, Seen, Survey};
use crate::sandbox::model::TableId;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Total {
    pub rows: u64,
    sum: u64,
}

/// Some of the 2^`bits` buckets, in order.
#[derive(Clone, Serialize, Deserialize)]
pub struct Buckets {
    pub bits: u32,
    pub chosen: Vec<u32>,
}

/// How often each row is there, which without a key may be more than once.
pub type Listing = HashMap<Digest, u32>;

#[derive(Clone, Serialize, Deserialize)]
pub enum Choice {
    Buckets(Buckets),
    Rows(Listing),
}

impl Choice {
    pub fn is_empty(&self) -> bool {
        matches!(self, Choice::Rows(listing) if listing.is_empty())
    }

    /// Each row that is listed is taken only as often as it is.
    pub fn take(&mut self, digests: &[Digest]) -> Vec<usize> {
        let is_chosen = |row: &usize| match self {
            Choice::Buckets(Buckets { bits, chosen }) => chosen.binary_search(&digests[*row].bucket(*bits)).is_ok(),
            Choice::Rows(listing) => {
                listing.get_mut(&digests[*row]).filter(|left| **left > 0).map(|left| *left -= 1).is_some()
            }
        };
        (0..digests.len()).filter(is_chosen).collect()
    }
}

impl Survey {
    pub async fn totals(&self) -> Result<HashMap<TableId, Total>, Fault> {
        let mut totals: HashMap<_, _> = self.tables().map(|table| (table, Total::default())).collect();
        let mut scan = self.scan(|_| true);
        while let Some(Seen { part, digests, .. }) = scan.next().await? {
            let total = totals.entry(part.hasher.table.id).or_default();
            total.rows += digests.len() as u64;
            total.sum = digests.iter().fold(total.sum, |sum, digest| sum.wrapping_add(digest.row));
        }
        Ok(totals)
    }

    pub async fn sums(&self, table: TableId, bits: u32) -> Result<Vec<u64>, Fault> {
        let (mut sums, mut scan) = (vec![0_u64; 1 << bits], self.scan(|id| id == table));
        while let Some(Seen { digests, .. }) = scan.next().await? {
            for digest in digests {
                let sum = &mut sums[digest.bucket(bits) as usize];
                *sum = sum.wrapping_add(digest.row);
            }
        }
        Ok(sums)
    }

    pub async fn list(&self, table: TableId, buckets: Buckets) -> Result<Listing, Fault> {
        let (mut listing, mut choice, mut scan) =
            (Listing::new(), Choice::Buckets(buckets), self.scan(|id| id == table));
        while let Some(Seen { digests, .. }) = scan.next().await? {
            choice.take(&digests).into_iter().for_each(|row| *listing.entry(digests[row]).or_default() += 1);
        }
        Ok(listing)
    }

    /// Each row's key, after its hash.
    pub async fn names(&self, table: TableId, mut choice: Choice) -> Result<Vec<(u64, String)>, Fault> {
        let (mut names, mut scan) = (Vec::new(), self.scan(|id| id == table && !choice.is_empty()));
        while let Some(seen) = scan.next().await? {
            let name = |row: usize| (seen.digests[row].key, seen.part.hasher.key_text(seen.as_on_target(), row));
            names.extend(choice.take(&seen.digests).into_iter().map(name));
        }
        Ok(names)
    }
}
