//! What the session's user may do, its active roles included.

use std::collections::HashSet;

use sqlflow_sdk::Result;

use crate::sql::{identifier, joined, list, literal};
use crate::tokens::{after, items, tokens};
use crate::wire::Connection;

const ALL: &str = "ALL PRIVILEGES";

pub struct Grants {
    /// As a statement names it.
    account: String,
    database: String,
    on_server: HashSet<String>,
    on_database: HashSet<String>,
}

impl Grants {
    pub fn read(connection: &mut Connection) -> Result<Self> {
        let [account, database] = connection.row("SELECT current_user(), database()")?;
        let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
        let account = format!("{}@{}", identifier(user), identifier(host));
        let (mut on_server, mut on_database, mut revoked) = (HashSet::new(), HashSet::new(), HashSet::new());
        for line in connection.column("SHOW GRANTS")? {
            let words = tokens(&line);
            let Some(on) = words.iter().position(|word| word.is("ON")) else { continue };
            let privileges = items(&words[1..on]).map(|item| joined(item.iter().map(|word| &word.text), " "));
            let is_ours = |connection: &mut Connection, pattern: &str| {
                connection.value(&format!("SELECT database() LIKE {}", literal(pattern))).map(|is: u8| is == 1)
            };
            match &words[on + 1..] {
                scope if after(scope, "* . *").is_some() => on_server.extend(privileges),
                [pattern, rest @ ..] if after(rest, ". *").is_some() && is_ours(connection, &pattern.text)? => {
                    if words[0].is("REVOKE") { &mut revoked } else { &mut on_database }.extend(privileges);
                }
                _ => {}
            }
        }
        on_database.extend(on_server.difference(&revoked).cloned());
        Ok(Self { account, database, on_server, on_database })
    }

    /// The statement that grants those of `privileges` that are missing.
    pub fn missing_on_server(&self, privileges: &[&str]) -> Option<String> {
        self.missing(&self.on_server, privileges, "*.*")
    }

    pub fn missing_on_database(&self, privileges: &[&str]) -> Option<String> {
        self.missing(&self.on_database, privileges, &format!("{}.*", identifier(&self.database)))
    }

    fn missing(&self, held: &HashSet<String>, privileges: &[&str], scope: &str) -> Option<String> {
        let lacking: Vec<_> = privileges.iter().filter(|it| !held.contains(**it) && !held.contains(ALL)).collect();
        (!lacking.is_empty()).then(|| format!("GRANT {} ON {scope} TO {};", list(lacking), self.account))
    }
}
