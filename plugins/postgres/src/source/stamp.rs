//! A table's catalog entries, compared over time to find the changes that pgoutput does not show.

use std::collections::{BTreeMap, HashMap};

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
    /// How many columns the table has ever had, dropped ones included.
    #[serde(default)]
    column_count: Option<i16>,
    /// For a table that was published after Prepare, its entry in the publication.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub membership: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub past: Option<Past>,
}

/// How to read the changes that the log has from before the table's last revision.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Past {
    /// All of them committed before this place in the log.
    pub until: u64,
    /// They are passed over, since the table is loaded from a later snapshot.
    pub is_void: bool,
    /// The names that columns have had, each with the column's number.
    pub names: Vec<(i16, String)>,
    /// By number, the added columns, each with the text of what older rows have there.
    pub fills: BTreeMap<i16, Option<String>>,
}

/// What has become of a table.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Same,
    /// It has only lost columns, which can wait until the stream gets there.
    Narrowed,
    /// The catalog proves what its rows now are.
    Altered,
    Reload(String),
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
    #[serde(default)]
    not_null: bool,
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

    fn column(&self, number: i16) -> Option<&StampColumn> {
        self.columns.iter().find(|column| column.number == number)
    }

    /// The catalog's entries as they are `now`, with what only this stamp knows.
    pub fn renewed(&self, now: &Self) -> Self {
        Self { membership: self.membership.clone(), past: self.past.clone(), ..now.clone() }
    }

    pub fn compare(&self, now: &Self) -> Verdict {
        if self.attachment != now.attachment {
            return Verdict::Reload("it was detached from or attached to a partitioned table".into());
        }
        let (is_rewritten, mut verdict) = (self.filenode != now.filenode, Verdict::Same);
        let reload = |column: &StampColumn, what: &str| Verdict::Reload(format!("its column {} {what}", column.name));
        for old in &self.columns {
            match now.column(old.number) {
                None if now.columns.iter().any(|new| new.name == old.name) => return reload(old, "was replaced"),
                None if verdict == Verdict::Same => verdict = Verdict::Narrowed,
                None => {}
                Some(new) if new.generated != old.generated => return reload(old, "is generated differently"),
                // A conversion by `USING` always rewrites, and a change of type that keeps the values' bytes never does.
                Some(new) if is_rewritten && (old.was_altered(new) || !old.has_type_of(new)) => {
                    return reload(old, "was altered, and the table rewritten");
                }
                Some(new) if new.name != old.name || !old.has_type_of(new) || (old.not_null && !new.not_null) => {
                    verdict = Verdict::Altered;
                }
                Some(_) => {}
            }
        }
        let added = Vec::from_iter(now.columns.iter().filter(|new| self.column(new.number).is_none()));
        let numbers_used = self.column_count.zip(now.column_count).map(|(old, new)| (new - old) as usize);
        match added.first() {
            // A rewrite stores the older rows' value, whatever that was, and the catalog forgets it.
            Some(new) if is_rewritten => reload(new, "was added, and the table rewritten"),
            // The log's rows do not tell a column that is gone from a later one of its name.
            Some(new) if numbers_used.is_some_and(|used| used > added.len()) => {
                reload(new, "was added after one that is gone")
            }
            Some(_) => Verdict::Altered,
            None => verdict,
        }
    }
}

impl StampColumn {
    fn has_type_of(&self, other: &Self) -> bool {
        (self.type_oid, self.modifier) == (other.type_oid, other.modifier)
    }

    fn was_altered(&self, new: &Self) -> bool {
        // Grants, statistics and rewrites touch the column's row too, but a change of type also makes its default anew.
        let kept_default = self.default_oid.is_some() && self.default_oid == new.default_oid;
        self.row_version != new.row_version && !kept_default
    }
}
