//! The publication, and the replica identities that it needs. Its comment records how to undo them, and who reads.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sqlflow_sdk::{Catalog, Fault, Result, Table};

use super::stamp;
use crate::native::{self, NativeTable};
use crate::sql::{identifier, list, literal, oid_array, table_name};
use crate::wire::{Connection, sqlstate};

/// Long enough for the server to cancel an autovacuum that is in the way. Writers do not queue behind this wait.
const PUBLICATION_LOCK_TIMEOUT: &str = "SET LOCAL lock_timeout = '5s'";
/// Writers do queue behind this one.
const EXCLUSIVE_LOCK_TIMEOUT: &str = "SET LOCAL lock_timeout = '300ms'";
const LOCK_ATTEMPTS: u32 = 5;

const COMMENTS: &str = r"
    SELECT pubname AS name, coalesce(obj_description(oid, 'pg_publication'), '') AS comment
    FROM pg_publication WHERE pubname LIKE 'sqlflow\_%'";

const IDENTITIES: &str = "
    SELECT json_build_array(c.oid::int8, CASE
        WHEN i.indexrelid IS NOT NULL THEN format('USING INDEX %I', (SELECT relname FROM pg_class WHERE oid = i.indexrelid))
        WHEN c.relreplident = 'n' THEN 'NOTHING' ELSE 'DEFAULT' END)
    FROM pg_class c LEFT JOIN pg_index i ON i.indrelid = c.oid AND i.indisreplident WHERE c.oid = ANY ($1::oid[])";

/// A table that another publication holds keeps its full identity, or its updates would start to fail.
const RESTORABLE: &str = "
    SELECT json_build_array(c.oid::int8, c.oid::regclass::text) FROM pg_class c
    WHERE c.oid = ANY ($1::oid[]) AND c.relreplident = 'f' AND NOT EXISTS (
        SELECT FROM pg_publication p, pg_get_publication_tables(p.pubname) member
        WHERE p.pubname <> $2 AND (p.pubupdate OR p.pubdelete)
          AND (member.relid = c.oid OR member.relid IN (SELECT pg_partition_ancestors(c.oid))))";

const MEMBERS: &str = "
    SELECT r.prrelid::int8 AS table, r.oid::int8 AS entry, r.xmin = p.xmin AS is_original,
           p.pubinsert AND p.pubupdate AND p.pubdelete AND p.pubtruncate AND NOT p.pubviaroot
               AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NULL AS is_whole,
           p.xmin::text AS version
    FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid WHERE p.pubname = $1";

const REMOVALS: &str = "
    SELECT format('ALTER PUBLICATION %I DROP TABLE ONLY %s', pubname, prrelid::regclass)
    FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid WHERE pubname = $1 AND prrelid = ANY ($2::oid[])";

/// A table's entry in the publication.
#[derive(Deserialize)]
pub struct Member {
    table: u32,
    entry: u32,
    /// Prepare writes the publication and its members in one transaction, so any later edit of either shows.
    is_original: bool,
    is_whole: bool,
    version: String,
}

impl Member {
    /// Differs once the table has been taken out, or the publication altered. None for one that Prepare published.
    pub fn membership(&self) -> Option<String> {
        (!self.is_original).then(|| format!("{} {}", self.entry, self.version))
    }
}

/// By table OID. Fails if the publication was altered so that it leaves changes out.
pub fn members(connection: &mut Connection, name: &str) -> Result<BTreeMap<u32, Member>> {
    let members: Vec<Member> = connection.query(MEMBERS, &[name])?;
    if members.iter().all(|member| member.is_whole) {
        return Ok(members.into_iter().map(|member| (member.table, member)).collect());
    }
    Err(Fault::schema_changed(format!(
        "the publication {name} was altered, and now leaves out rows, columns or operations"
    ))
    .advise("Undo that and start again, which loads its tables again. Or reset the pipeline."))
}

/// Publishes `added`, takes `removed` out, and gives a full identity to the tables among `identified` that have none.
pub fn amend(
    connection: &mut Connection,
    name: &str,
    added: &[&Table],
    removed: &[u32],
    identified: &[&Table],
) -> Result<()> {
    let missing = || Fault::schema_changed(format!("the publication {name} was dropped"));
    let (mut record, members) = (record(connection, name)?.ok_or_else(missing)?, members(connection, name)?);
    let lacking = lacking_identity(connection, identified.iter().copied())?;
    let mut statements: Vec<String> = connection.values(REMOVALS, &[name, &oid_array(removed.iter().copied())])?;
    let added = added.iter().filter(|table| !members.contains_key(&table.id));
    statements
        .extend(added.map(|it| format!("ALTER PUBLICATION {} ADD TABLE ONLY {}", identifier(name), table_name(it))));
    if !lacking.is_empty() {
        record.identities.extend(identities_of(connection, &lacking)?);
        statements.push(comment_statement(name, &record));
        statements.extend(set_identities(lacking.iter().map(|table| (table_name(table), "FULL"))));
    }
    if statements.is_empty() {
        return Ok(());
    }
    statements.iter().for_each(|statement| eprintln!("INFO on the source: {statement}"));
    run_without_blocking_writers(connection, &[vec![PUBLICATION_LOCK_TIMEOUT.into()], statements].concat())
}

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    pub lineage: String,
    /// By table OID, the replica identity that it had before.
    identities: BTreeMap<u32, String>,
    /// The latest term in which an agent has read the publication.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    term: Option<u64>,
}

fn records(connection: &mut Connection) -> Result<BTreeMap<String, Record>> {
    #[derive(Deserialize)]
    struct Row {
        name: String,
        comment: String,
    }
    let rows: Vec<Row> = connection.query(COMMENTS, &[])?;
    Ok(rows.into_iter().map(|row| (row.name, serde_json::from_str(&row.comment).unwrap_or_default())).collect())
}

/// None if there is no such publication.
pub fn record(connection: &mut Connection, name: &str) -> Result<Option<Record>> {
    Ok(records(connection)?.remove(name))
}

pub fn require_free(connection: &mut Connection, name: &str, lineage: Option<&str>) -> Result<()> {
    match record(connection, name)? {
        Some(record) if Some(&*record.lineage) != lineage => {
            let message =
                format!("a pipeline of this name already reads this database for another target, through {name}");
            Err(Fault::needs_operator("name-in-use", message).advise(
                "Give this pipeline another name. If the other is no longer wanted, `sqlflow reset` removes it.",
            ))
        }
        _ => Ok(()),
    }
}

/// Keeps out the agents of earlier terms from now on.
pub fn enter_term(connection: &mut Connection, name: &str, term: Option<u64>) -> Result<()> {
    match record(connection, name)?.filter(|record| term.is_some() && record.term != term) {
        Some(record) if record.term > term => {
            Err(Fault::needs_operator("fenced", "another agent has taken over this pipeline's source")
                .advise("Check that this agent reaches the control plane, which tells it what to run."))
        }
        Some(record) => connection.run(&comment_statement(name, &Record { term, ..record })).map(drop),
        None => Ok(()),
    }
}

fn comment_statement(name: &str, record: &Record) -> String {
    format!("COMMENT ON PUBLICATION {} IS {}", identifier(name), literal(&native::encode(record)))
}

/// To be run as one transaction, so that no table is ever published without an identity.
pub fn statements(
    connection: &mut Connection,
    name: &str,
    catalog: &Catalog,
    lineage: Option<&str>,
) -> Result<Vec<String>> {
    let lacking = lacking_identity(connection, catalog.tables.iter())?;
    let ids = BTreeSet::from_iter(catalog.tables.iter().map(|table| table.id));
    // Whichever pipeline leaves a shared table last restores it.
    let inherited = records(connection)?.into_values().flat_map(|record| record.identities);
    let mut identities: BTreeMap<_, _> = inherited.filter(|(oid, _)| ids.contains(oid)).collect();
    identities.extend(identities_of(connection, &lacking)?);
    let record = Record { lineage: lineage.unwrap_or("(chosen at the start)").into(), identities, term: None };

    let mut members = Vec::new();
    for table in &catalog.tables {
        if native::decode::<NativeTable>(&table.native)?.published {
            members.push(format!("ONLY {}", table_name(table)));
        }
    }
    let members = if members.is_empty() { String::new() } else { format!(" FOR TABLE {}", list(members)) };
    // From version 18, updates fail under a full identity unless stored generated columns are published.
    let options = if connection.major_version >= 18 { " WITH (publish_generated_columns = stored)" } else { "" };
    let mut statements = vec![
        PUBLICATION_LOCK_TIMEOUT.into(),
        format!("CREATE PUBLICATION {}{members}{options}", identifier(name)),
        comment_statement(name, &record),
    ];
    statements.extend(set_identities(lacking.iter().map(|table| (table_name(table), "FULL"))));
    Ok(statements)
}

pub fn undo_statements(connection: &mut Connection, name: &str, record: &Record) -> Result<Vec<String>> {
    let tables: Vec<(u32, String)> =
        connection.values(RESTORABLE, &[&oid_array(record.identities.keys().copied()), name])?;
    let mut statements = vec![PUBLICATION_LOCK_TIMEOUT.into(), format!("DROP PUBLICATION {}", identifier(name))];
    statements.extend(set_identities(tables.into_iter().map(|(oid, table)| (table, &*record.identities[&oid]))));
    Ok(statements)
}

/// The tables whose updates and deletes would fail, or log too little, once they are published.
fn lacking_identity<'a>(
    connection: &mut Connection,
    tables: impl Iterator<Item = &'a Table> + Clone,
) -> Result<Vec<&'a Table>> {
    let states = stamp::read(connection, tables.clone().map(|table| table.id))?;
    Ok(tables.filter(|it| !it.partitioned && states.get(&it.id).is_some_and(|state| state.lacks_identity())).collect())
}

/// Each table's OID, with its replica identity as ALTER TABLE spells it.
fn identities_of(connection: &mut Connection, tables: &[&Table]) -> Result<Vec<(u32, String)>> {
    connection.values(IDENTITIES, &[&oid_array(tables.iter().map(|table| table.id))])
}

fn set_identities<'a>(tables: impl Iterator<Item = (String, &'a str)>) -> Vec<String> {
    let (names, alterations): (Vec<_>, Vec<_>) = tables
        .map(|(table, identity)| {
            (format!("ONLY {table}"), format!("ALTER TABLE ONLY {table} REPLICA IDENTITY {identity}"))
        })
        .unzip();
    if names.is_empty() {
        return Vec::new();
    }
    let locks = [format!("LOCK {} IN SHARE UPDATE EXCLUSIVE MODE", list(names)), EXCLUSIVE_LOCK_TIMEOUT.into()];
    locks.into_iter().chain(alterations).collect()
}

/// Gives way and tries again when a table is busy.
pub fn run_without_blocking_writers(connection: &mut Connection, statements: &[String]) -> Result<()> {
    let mut attempts = 1;
    loop {
        match connection.atomically(statements) {
            Err(fault) if matches!(sqlstate(&fault), "55P03" | "40P01") => {
                if attempts == LOCK_ATTEMPTS {
                    return Err(fault.advise("A long transaction holds the table. Try again when it has ended."));
                }
                attempts += 1;
                connection.run("SELECT pg_sleep(1)")?;
            }
            outcome => return outcome,
        }
    }
}
