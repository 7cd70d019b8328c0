//! A SQLite file. Scripts run in the distribution's `sqlite3`, which is not the version that SQLFlow has inside.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rusqlite::Connection;
use rusqlite::types::{Value, ValueRef};
use tempfile::TempDir;

use super::rows::{self, Tables};
use crate::{Output, Process, Writer};

#[derive(Clone)]
pub struct SqliteFile(Arc<TempDir>);

impl SqliteFile {
    pub fn unmade() -> SqliteFile {
        SqliteFile(Arc::new(TempDir::with_prefix("sqlflow-sqlite-").expect("a temporary folder")))
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self) -> PathBuf {
        self.folder().join("shop.db")
    }

    #[track_caller]
    pub fn try_sql(&self, script: &str) -> Output {
        let mut shell = Command::new("sqlite3");
        shell.args(["-bail", "-batch", "-init", "/dev/null", "-cmd", ".timeout 60000"]).arg(self.path());
        Process::spawn_with_text(&mut shell, script).finish()
    }

    #[track_caller]
    pub fn sql(&self, script: &str) -> String {
        self.try_sql(script).into_rows(script)
    }

    fn connect(&self) -> Connection {
        let connection = Connection::open(self.path()).expect("a SQLite file");
        connection.busy_timeout(Duration::from_secs(60)).expect("a connection");
        connection
    }

    /// Every cell with its storage class, which only another SQLite file can equal.
    pub fn cells(&self) -> Tables {
        self.read(|cell| format!("{:?}", Value::try_from(cell).ok()))
    }

    pub(super) fn tables(&self) -> Tables {
        self.read(|cell| match cell {
            ValueRef::Null => "NULL".into(),
            ValueRef::Integer(number) => number.to_string(),
            ValueRef::Real(number) => rows::float(number),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => rows::text(bytes),
        })
    }

    fn read(&self, spell: fn(ValueRef<'_>) -> String) -> Tables {
        if !self.path().exists() {
            return Tables::new();
        }
        let connection = self.connect();
        let texts =
            |sql: &str| connection.prepare(sql)?.query_map([], |row| row.get(0))?.collect::<Result<Vec<String>, _>>();
        let read = |table: String| {
            let columns = texts(&format!(
                "SELECT name FROM pragma_table_xinfo('{}') WHERE NOT hidden",
                table.replace('\'', "''")
            ))?;
            let quote = |name: &String| format!("\"{}\"", name.replace('"', "\"\""));
            let sql =
                format!("SELECT {} FROM {}", columns.iter().map(quote).collect::<Vec<_>>().join(", "), quote(&table));
            let spell_row = |row: &rusqlite::Row<'_>| {
                Ok(rows::row(
                    columns.iter().enumerate().map(|(place, name)| (name.as_str(), spell(row.get_ref_unwrap(place)))),
                ))
            };
            let mut rows = connection.prepare(&sql)?.query_map([], spell_row)?.collect::<Result<Vec<_>, _>>()?;
            rows.sort();
            Ok((table, rows))
        };
        let own = "SELECT name FROM pragma_table_list WHERE type = 'table' AND name NOT GLOB 'sqlite_*' AND name NOT GLOB '_sqlflow*'";
        connection
            .execute_batch("BEGIN")
            .and_then(|()| texts(own)?.into_iter().map(read).collect())
            .expect("readable tables")
    }

    /// Runs the scripts that `script` gives for 0, 1, 2 and so on, until it is stopped.
    pub fn keep_writing(&self, script: impl Fn(u64) -> String + Send + 'static) -> Writer {
        let connection = self.connect();
        connection.execute_batch("PRAGMA synchronous = OFF").expect("a connection");
        Writer::start(20, move |round| {
            connection.execute_batch(&script(round)).expect("a write that is not held up");
            // SQLite has no queue for its lock, so others get it only in a pause.
            thread::sleep(Duration::from_millis(2));
        })
    }
}
