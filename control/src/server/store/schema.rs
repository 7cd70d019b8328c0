//! The store's tables, and the migrations that lead to them.

use anyhow::ensure;

use super::sql::Sql;

/// Only ever appended to: `sqlflow_schema` lists those that have run. A change to the JSON of a record, an event or
/// gossip that an older control plane would misread needs one too, since this is the version of all three.
pub(super) const MIGRATIONS: &[&str] = &[
    "CREATE TABLE sqlflow_revision (number bigint NOT NULL);
     INSERT INTO sqlflow_revision VALUES (0);
     CREATE TABLE sqlflow_records (kind text, name text, revision bigint NOT NULL, record text, PRIMARY KEY (kind, name));
     CREATE INDEX sqlflow_records_by_revision ON sqlflow_records (revision)",
    "CREATE TABLE sqlflow_history (
         place {serial} PRIMARY KEY, id text NOT NULL UNIQUE, topic text NOT NULL, at bigint NOT NULL, record text NOT NULL);
     CREATE INDEX sqlflow_history_by_time ON sqlflow_history (topic, at, place);
     CREATE {unlogged} TABLE sqlflow_gossip (
         plane text, topic text, stamp bigint NOT NULL, written_at timestamptz NOT NULL, record text NOT NULL,
         PRIMARY KEY (plane, topic))",
    // Records may now be those of brokers, and of pipelines that read through them.
    "UPDATE sqlflow_revision SET number = number",
    "CREATE TABLE sqlflow_components (digest text, place bigint, piece text NOT NULL, PRIMARY KEY (digest, place))",
];

pub fn migrate(sql: &mut Sql, migrations: &[&str]) -> anyhow::Result<()> {
    sql.atomically(|sql| {
        let (serial, unlogged) = match sql {
            Sql::Sqlite(_) => {
                let is_own_or_empty =
                    "SELECT CAST(count(*) = 0 OR max(name = 'sqlflow_schema') AS text) FROM sqlite_schema";
                ensure!(sql.number(is_own_or_empty, &[])? == Some(1), "it holds other tables than this SQLFlow's");
                ("INTEGER", "")
            }
            Sql::Postgres(_) => {
                sql.run("SELECT pg_advisory_xact_lock(hashtext('sqlflow_schema'))")?;
                ("bigint GENERATED ALWAYS AS IDENTITY", "UNLOGGED")
            }
        };
        sql.run("CREATE TABLE IF NOT EXISTS sqlflow_schema (version bigint PRIMARY KEY)")?;
        let done = require_known(sql, migrations.len())?;
        for (version, migration) in (1..).zip(migrations).skip(done) {
            sql.run(&migration.replace("{serial}", serial).replace("{unlogged}", unlogged))?;
            sql.run(&format!("INSERT INTO sqlflow_schema VALUES ({version})"))?;
        }
        Ok(())
    })
}

/// Gives the version that the store is at.
pub fn require_known(sql: &mut Sql, known: usize) -> anyhow::Result<usize> {
    let version = sql.number("SELECT CAST(max(version) AS text) FROM sqlflow_schema", &[])?.unwrap_or(0) as usize;
    ensure!(
        version <= known,
        "it was written by a newer SQLFlow (schema {version}, where this one reads {known}); upgrade this one"
    );
    Ok(version)
}
