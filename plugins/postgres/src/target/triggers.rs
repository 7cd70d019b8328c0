//! The triggers, rules and foreign keys that would fire on replicated rows.

use serde::Deserialize;
use sqlflow_sdk::Result;

use super::Session;
use crate::sql::oid_array;
use crate::wire::Connection;

/// Triggers, rules and foreign keys on the tables in $1 whose firing mode is one of $2.
const FIRING: &str = "
    SELECT t.tgrelid::regclass::text AS table, coalesce(k.conname, t.tgname) AS name, t.tgenabled <> 'O' AS forced,
           CASE k.contype WHEN 'f' THEN 'foreign key' ELSE 'trigger' END AS kind
    FROM pg_trigger t LEFT JOIN pg_constraint k ON k.oid = t.tgconstraint
    WHERE t.tgrelid = ANY ($1::oid[]) AND strpos($2, t.tgenabled) > 0 AND coalesce(k.contype, 't') IN ('t', 'f')
    UNION
    SELECT ev_class::regclass::text, rulename, ev_enabled <> 'O', 'rule' FROM pg_rewrite
    WHERE ev_class = ANY ($1::oid[]) AND strpos($2, ev_enabled) > 0 AND ev_type <> '1'
    ORDER BY 1, 2";

/// What would fire on rows that this session writes to these tables, each as a problem.
pub fn firing(
    session: &mut Session,
    oids: impl IntoIterator<Item = u32>,
    foreign_keys_too: bool,
) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Firing {
        table: String,
        kind: String,
        name: String,
        forced: bool,
    }
    let modes = session.firing_modes();
    let mut found: Vec<Firing> = session.connection.query(FIRING, &[&oid_array(oids), modes])?;
    found.retain(|firing| foreign_keys_too || firing.kind != "foreign key");
    if found.is_empty() {
        return Ok(Vec::new());
    }
    let grant = replica_role_grant(&mut session.connection)?;
    let problems = found.into_iter().map(|Firing { table, kind, name, forced }| {
        let cure = match forced {
            true => "It is enabled as ALWAYS or REPLICA: disable it, or enable it plainly.".into(),
            false => format!("Drop or disable it until cutover, or let the role turn it off:\n{grant}"),
        };
        format!("The {kind} {name} on {table} would fire on replicated rows. {cure}")
    });
    Ok(problems.collect())
}

/// The statement that lets this role turn them off.
pub fn replica_role_grant(connection: &mut Connection) -> Result<String> {
    let role = connection.quoted_role()?;
    Ok(match connection.major_version {
        15.. => format!("GRANT SET ON PARAMETER session_replication_role TO {role};"),
        _ => format!("ALTER ROLE {role} SUPERUSER;"),
    })
}
