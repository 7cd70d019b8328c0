//! Which of the database's tables a pipeline's patterns select.

use std::collections::HashMap;

use serde::Deserialize;
use sqlflow_sdk::{Fault, Result, TablePatterns};

use crate::wire::Connection;

const USER_TABLES: &str = "
    SELECT c.oid::int8, n.nspname AS schema, c.relname AS name, c.relkind = 'p' AS partitioned,
           c.relkind <> 'f' AND c.relpersistence = 'p' AS logged,
           (SELECT inhparent::int8 FROM pg_inherits WHERE inhrelid = c.oid AND c.relispartition) AS parent
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'f') AND c.relpersistence <> 't' AND n.nspname !~ '^pg_'
      AND n.nspname NOT IN ('information_schema', '_sqlflow')
      AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
    ORDER BY c.oid";

#[derive(Clone, Deserialize)]
pub struct Relation {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    pub partitioned: bool,
    /// Unlogged and foreign tables leave nothing in the log.
    pub logged: bool,
    /// The selected table that it is a partition of.
    pub parent: Option<u32>,
}

impl Relation {
    pub fn label(&self) -> String {
        format!("{}.{}", self.schema, self.name)
    }
}

pub fn all(connection: &mut Connection) -> Result<Vec<Relation>> {
    connection.query(USER_TABLES, &[])
}

/// The tables that match, and all their partitions, each after its parent.
pub fn select(connection: &mut Connection, patterns: &TablePatterns) -> Result<Vec<Relation>> {
    let all = all(connection)?;
    let by_oid: HashMap<_, _> = all.iter().map(|relation| (relation.oid, relation)).collect();
    let mut selected = Vec::new();
    for relation in &all {
        let lineage = std::iter::successors(Some(relation), |child| by_oid.get(&child.parent?).copied());
        let matches = lineage.clone().enumerate().filter(|(_, table)| patterns.matches(&table.schema, &table.name));
        let exclusions = lineage.enumerate().filter(|(_, table)| patterns.excludes(&table.schema, &table.name));
        match (matches.last(), exclusions.last()) {
            (Some((depth, _)), None) => {
                selected.push((depth, Relation { parent: relation.parent.filter(|_| depth > 0), ..relation.clone() }));
            }
            (Some((depth, whole)), Some((below, part))) if below < depth => {
                let message =
                    format!("{} is excluded, but is a partition of {}, which is not", part.label(), whole.label());
                return Err(Fault::needs_operator("bad-table-pattern", message)
                    .advise("Exclude the whole table, or name in `tables` only the partitions that are wanted."));
            }
            _ => {}
        }
    }
    selected.sort_by_key(|(depth, _)| *depth);
    Ok(selected.into_iter().map(|(_, relation)| relation).collect())
}
