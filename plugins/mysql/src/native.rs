//! What the catalog's `native` fields hold. Targets store them, so a change here needs a migration.

use serde::{Deserialize, Serialize};
pub use sqlflow_sdk::native::{decode, encode};
use sqlflow_sdk::{KeyAction, Result, TableId};

use crate::columns::CatalogColumn;
use crate::wire::Connection;

pub const DIALECT: &str = "mysql";
/// The table of a target's checkpoints, which is never replicated.
pub const STORE: &str = "_sqlflow";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct NativeCatalog {
    pub is_mariadb: bool,
    /// From [`database_instance`].
    pub database_instance: String,
    /// The spelling of the patterns that chose the tables.
    #[serde(default)]
    pub patterns: String,
    /// Why these tables cannot be replicated as they are.
    pub problems: Vec<String>,
    pub cascades: Vec<CascadingKey>,
    /// Tables that are not replicated, but whose changes cascade to some that are.
    pub outside_parents: Vec<(TableId, String, NativeTable)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct CascadingKey {
    pub name: String,
    pub parent: TableId,
    /// Places among all of the parent's columns.
    pub parent_columns: Vec<usize>,
    pub child: TableId,
    /// Places among the columns that the child's rows carry.
    pub child_columns: Vec<u16>,
    pub on_delete: Option<Action>,
    pub on_update: Option<Action>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Cascade,
    SetNull,
}

impl From<Action> for KeyAction {
    fn from(action: Action) -> Self {
        match action {
            Action::Cascade => KeyAction::Cascade,
            Action::SetNull => KeyAction::SetNull,
        }
    }
}

/// The pieces of SQL are those of `SHOW CREATE TABLE`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NativeTable {
    /// Generated ones too, as the log has them.
    pub columns: Vec<CatalogColumn>,
    /// Columns, checks, and the indexes that a table cannot be made without.
    pub body: Vec<String>,
    /// The name of the index that is the table's key.
    pub key_index: Option<String>,
    pub indexes: Vec<Piece>,
    pub foreign_keys: Vec<Piece>,
    pub options: String,
    pub is_transactional: bool,
    /// MariaDB keeps a hidden column for each unique index on long values.
    pub hash_columns: usize,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    pub name: String,
    pub sql: String,
}

impl NativeTable {
    /// The columns that rows carry, each with its place among all.
    pub fn carried(&self) -> impl Iterator<Item = (usize, &CatalogColumn)> {
        self.columns.iter().enumerate().filter(|(_, column)| !column.is_generated)
    }
}

/// The same for two connections only if they are to one database.
pub fn database_instance(connection: &mut Connection) -> Result<String> {
    let server = if connection.server.is_mariadb { "@@server_id" } else { "@@server_uuid" };
    let facts = format!("concat_ws(' ', {server}, @@hostname, @@port, @@datadir, database())");
    connection.value(&format!("SELECT sha2({facts}, 256)"))
}
