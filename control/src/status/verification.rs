//! What a comparison of a source with a target has found.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::time::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Verification {
    pub target: String,
    pub tables: u64,
    /// On the source.
    pub rows: u64,
    /// What crossed the link for it, the stream's own changes included.
    pub wire_bytes: u64,
    pub differences: Vec<TableDifference>,
    /// Tables with no snapshots that changed meanwhile, of which nothing can be said.
    pub unsettled: Vec<String>,
    /// What was found before a repair.
    pub repaired: Vec<TableDifference>,
}

impl Verification {
    pub fn is_equal(&self) -> bool {
        self.differences.is_empty() && self.unsettled.is_empty()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TableDifference {
    /// As the source has them.
    pub schema: String,
    pub name: String,
    pub source_rows: u64,
    pub target_rows: u64,
    /// Rows that only the source has, rows that only the target has, and keys under which the two differ.
    pub missing: u64,
    pub extra: u64,
    pub changed: u64,
    /// So much differs that only a part was counted.
    pub has_more: bool,
    /// Up to a thousand of them.
    pub rows: Vec<RowDifference>,
}

impl TableDifference {
    pub fn label(&self) -> String {
        if self.schema.is_empty() { self.name.clone() } else { format!("{}.{}", self.schema, self.name) }
    }

    pub fn count(&self) -> u64 {
        self.missing + self.extra + self.changed
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct RowDifference {
    pub kind: DifferenceKind,
    /// As the target has it: `id = 7`. For a table without a key, the whole row.
    pub key: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum DifferenceKind {
    Missing,
    Extra,
    Changed,
}

display_as_serialized!(DifferenceKind);

/// The target keeps this in its checkpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LastVerify {
    pub at: Timestamp,
    pub differing_rows: u64,
    /// How many changes the target had applied by then.
    pub changes_applied: u64,
}

impl fmt::Display for LastVerify {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.differing_rows {
            0 => write!(f, "equal at {}", self.at),
            rows => write!(f, "{rows} rows differed at {}", self.at),
        }
    }
}
