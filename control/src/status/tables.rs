//! How far the load of each table is.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::TABLES_SHOWN;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TableProgress {
    /// As the source has them.
    pub schema: String,
    pub name: String,
    pub state: TableState,
    /// Those that its load has read. None before that begins, and if it ended before the pipeline last started.
    pub rows: Option<u64>,
    pub estimated_rows: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum TableState {
    Loading,
    Waiting,
    /// The target has committed its rows. Its indexes may be yet to come.
    Loaded,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct TableList {
    pub matching: usize,
    /// The first 100: those that load, those that wait, and then the rest, each kind by size.
    pub tables: Vec<TableProgress>,
}

impl TableList {
    pub fn of(mut tables: Vec<TableProgress>, search: &str) -> TableList {
        let search = search.to_lowercase();
        tables.retain(|table| format!("{}.{}", table.schema, table.name).to_lowercase().contains(&search));
        tables.sort_by_key(|table| (table.state, std::cmp::Reverse(table.estimated_rows)));
        TableList { matching: tables.len(), tables: tables.into_iter().take(TABLES_SHOWN).collect() }
    }
}
