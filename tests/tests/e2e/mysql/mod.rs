//! MySQL and MariaDB. A test's name says which server it has, and whether it reads the log's files.

/// Makes each function of a flavor and a mode into four tests.
macro_rules! on_each_server_in_each_mode {
    ($($check:ident),+ $(,)?) => {$(
        mod $check {
            use super::$check as check;
            use crate::mysql::Flavor::{Mariadb, Mysql};
            use crate::mysql::{FILES, LOG};

            cases! { check; mariadb: (Mariadb, LOG), mariadb_files: (Mariadb, FILES), mysql: (Mysql, LOG), mysql_files: (Mysql, FILES), }
        }
    )+};
}

/// Makes each function of a flavor into two tests.
macro_rules! on_each_server {
    ($($check:ident),+ $(,)?) => {$(
        mod $check {
            use super::$check as check;
            use crate::mysql::Flavor::{Mariadb, Mysql};

            cases! { check; mariadb: (Mariadb), mysql: (Mysql), }
        }
    )+};
}

mod brokers;
pub mod cascades;
mod load;
mod login;
mod positions;
mod prepare;
pub mod samples;
mod statements;
mod target;
mod transactions;
mod values;

use sqlflow_tests::mysql::{Flavor, Pipeline, Server};

use crate::ITEMS;

const LOG: &str = "capture = \"log\"";
const FILES: &str = "capture = \"log-files\"";

/// On the shared server of that flavor.
#[track_caller]
fn pipeline(flavor: Flavor, setup: &str) -> Pipeline {
    Pipeline::on(&Server::shared(flavor), setup)
}

/// With a source server to itself.
#[track_caller]
fn with_own_source(flavor: Flavor, options: &[&str], setup: &str) -> Pipeline {
    Pipeline::from_to(&Server::start(flavor, options), &Server::shared(flavor), setup)
}

#[track_caller]
fn sync_after(pipeline: &Pipeline, changes: &str) {
    pipeline.source.sql(changes);
    pipeline.sync();
}

/// A derived table with `n` from 0 to 10^`digits` - 1.
fn numbers(digits: u32) -> String {
    let digit = (0..10).map(|value| format!("SELECT {value} AS d")).collect::<Vec<_>>().join(" UNION ALL ");
    let sum = (0..digits).map(|place| format!("t{place}.d * {}", 10_u64.pow(place))).collect::<Vec<_>>().join(" + ");
    let tables = (0..digits).map(|place| format!("({digit}) t{place}")).collect::<Vec<_>>().join(", ");
    format!("(SELECT {sum} AS n FROM {tables}) numbers")
}

/// Runs the statements that a message gives, each on a line of its own.
fn follow_advice(database: &sqlflow_tests::mysql::Database, message: &str) {
    let is_statement = |line: &&str| ["GRANT ", "SET ", "DROP ", "DELETE "].iter().any(|verb| line.starts_with(verb));
    let statements: Vec<_> = message.lines().map(str::trim).filter(is_statement).collect();
    assert!(!statements.is_empty(), "no statement in: {message}");
    database.sql(&statements.join("\n"));
}
