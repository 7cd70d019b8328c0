//! A table's catalog entries, compared over time to find the changes that pgoutput does not show.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use sqlflow_sdk::Result;

use crate::sql::oid_array;
use crate::wire::Connection;

/// Stored in checkpoints, so a change here must still read what was written before.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    filenode: u32,
    /// The parent, and the transaction that attached the table to it.
    attachment: Option<String>,
    pub columns: Vec<StampColumn>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StampColumn {
    pub number: i16,
    pub name: String,
    pub type_oid: u32,
    pub modifier: i32,
    /// A hash of the expression.
    pub generated: Option<i64>,
    /// The transaction that last wrote the column's catalog row.
    row_version: String,
    default_oid: Option<u32>,
}

/// A unique index that can identify a row: immediate, whole, and on NOT NULL columns that the log carries.
#[derive(Deserialize)]
pub struct Key {
    pub columns: Vec<i16>,
    pub primary: bool,
    /// Whether it is the replica identity.
    pub identity: bool,
}

#[derive(Deserialize)]
pub struct TableState {
    oid: u32,
    pub schema: String,
    pub name: String,
    pub logged: bool,
    pub full_identity: bool,
    /// Best first.
    pub keys: Vec<Key>,
    #[serde(flatten)]
    pub stamp: Stamp,
}

impl TableState {
    /// Whether publishing the table would make its updates and deletes fail, or log too little of them.
    pub fn lacks_identity(&self) -> bool {
        !self.full_identity && !self.keys.iter().any(|key| key.identity)
    }
}

pub fn read(connection: &mut Connection, tables: impl IntoIterator<Item = u32>) -> Result<HashMap<u32, TableState>> {
    let states: Vec<TableState> = connection.query(include_str!("stamp.sql"), &[&oid_array(tables)])?;
    Ok(states.into_iter().map(|state| (state.oid, state)).collect())
}

impl Stamp {
    /// The columns that rows carry.
    pub fn carried(&self) -> impl Iterator<Item = &StampColumn> {
        self.columns.iter().filter(|column| column.generated.is_none())
    }

    /// Says what changed since, unless it cannot have touched the rows.
    pub fn harmful_change(&self, now: &Self) -> Option<String> {
        if self.attachment != now.attachment {
            return Some("it was detached from or attached to a partitioned table".into());
        }
        let rewritten = self.filenode != now.filenode;
        let changed = self.columns.iter().find_map(|old| {
            let change = match now.columns.iter().find(|new| new.number == old.number) {
                None if now.columns.iter().any(|new| new.name == old.name) => "was dropped and added again".into(),
                None => "was dropped".into(),
                Some(new) if new.name != old.name => format!("was renamed to {}", new.name),
                Some(new) if (new.type_oid, new.modifier) != (old.type_oid, old.modifier) => "has another type".into(),
                Some(new) if new.generated != old.generated => "is generated differently".into(),
                Some(new) if rewritten && old.was_altered(new) => {
                    "was altered and the table rewritten, as by ALTER COLUMN ... TYPE ... USING".into()
                }
                Some(_) => return None,
            };
            Some(format!("column {} {change}", old.name))
        });
        changed.or_else(|| now.columns.get(self.columns.len()).map(|new| format!("column {} was added", new.name)))
    }
}

impl StampColumn {
    fn was_altered(&self, new: &Self) -> bool {
        // Grants, statistics and rewrites touch the column's row too, but a change of type also makes its default anew.
        let kept_default = self.default_oid.is_some() && self.default_oid == new.default_oid;
        self.row_version != new.row_version && !kept_default
    }
}
