//! A SQLite file. Scripts run in the distribution's `sqlite3`, which is not the version that SQLFlow has inside.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rusqlite::Connection;
use rusqlite::types::{Value, ValueRef};
use tempfile::TempDir;

use super::rows::{self, Tables};
use crate::{Output, Process, eventually};

#[derive(Clone)]
pub struct SqliteFile(Arc<TempDir>);

impl SqliteFile {
    pub fn unmade() -> SqliteFile {
        SqliteFile(Arc::new(TempDir::with_prefix("sqlflow-sqlite-").expect("a temporary folder")))
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("shop.db")
    }

    #[track_caller]
    pub fn try_sql(&self, script: &str) -> Output {
        let mut shell = Command::new("sqlite3");
        shell.args(["-bail", "-batch", "-init", "/dev/null", "-cmd", ".timeout 60000"]).arg(self.path());
        Process::spawn_with_text(&mut shell, script).finish()
    }

    #[track_caller]
    pub fn sql(&self, script: &str) -> String {
        let output = self.try_sql(script);
        assert!(output.status.success(), "SQL failed: {script:.2000}\n{}", output.stderr);
        output.stdout.trim_end_matches('\n').to_owned()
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
    pub fn keep_writing(&self, script: impl Fn(u64) -> String + Send + 'static) -> SqliteWriter {
        let (rounds, is_stopped) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicBool::new(false)));
        let (connection, counted, stop) = (self.connect(), rounds.clone(), is_stopped.clone());
        let thread = thread::spawn(move || {
            connection.execute_batch("PRAGMA synchronous = OFF").expect("a connection");
            while !stop.load(Ordering::Relaxed) {
                connection
                    .execute_batch(&script(counted.fetch_add(1, Ordering::Relaxed)))
                    .expect("a write that is not held up");
                thread::sleep(Duration::from_millis(2));
            }
        });
        let writer = SqliteWriter { rounds, is_stopped, thread: Some(thread) };
        writer.wait_for_more();
        writer
    }
}

pub struct SqliteWriter {
    rounds: Arc<AtomicU64>,
    is_stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl SqliteWriter {
    #[track_caller]
    pub fn wait_for_more(&self) {
        let (before, thread) = (self.rounds.load(Ordering::Relaxed), self.thread.as_ref().expect("it runs"));
        eventually("more writes", || self.rounds.load(Ordering::Relaxed) > before + 20 || thread.is_finished());
    }

    /// Fails if any write failed.
    #[track_caller]
    pub fn stop(mut self) {
        self.is_stopped.store(true, Ordering::Relaxed);
        assert!(self.thread.take().expect("it runs").join().is_ok(), "a write on the source failed");
    }
}

impl Drop for SqliteWriter {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::Relaxed);
    }
}
