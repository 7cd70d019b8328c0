//! The capability to run statements on one SQLite file. It is native, since a guest has neither file locks nor shared
//! memory.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use std::{fs, io, thread};

use rusqlite::config::DbConfig;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, ffi};
use sqlflow_batch::loose::Cell;
use sqlflow_control::status::Fault;
use tokio::task::spawn_blocking;

use super::bindings::sqlflow::connector::sqlite::{Access, Failure, Host, Outcome};
use super::instance::Guest;
use super::limits::Violation;
use super::network::Answer;

/// SQLite's own waits grow to 100 ms, and so miss the gaps between a busy writer's transactions.
const BUSY_STEP: Duration = Duration::from_millis(1);
const BUSY_STEPS: i32 = 250;
const MAX_RESULT_BYTES: usize = 64 << 20;
/// Of pages, which include those of temporary tables.
const MAX_CACHED_BYTES: usize = 128 << 20;
const STEPS_BETWEEN_LOOKS: i32 = 100_000;
/// Some others name folders, or change the whole process.
const PRAGMAS: [&str; 16] = [
    "analysis_limit",
    "cache_size",
    "data_version",
    "encoding",
    "foreign_key_list",
    "foreign_keys",
    "index_list",
    "index_xinfo",
    "journal_mode",
    "journal_size_limit",
    "schema_version",
    "synchronous",
    "table_list",
    "table_xinfo",
    "temp_store",
    "user_version",
];

/// By scope, and by a name that cannot be guessed.
#[derive(Default)]
pub struct Shared(Mutex<HashMap<String, Weak<Mutex<Connection>>>>);

pub struct SqliteFile {
    path: PathBuf,
    scope: String,
    shared: Arc<Shared>,
    connection: Option<Arc<Mutex<Connection>>>,
    /// Set when the instance ends, which stops a statement of its that is still running.
    has_ended: Arc<AtomicBool>,
}

impl SqliteFile {
    pub fn new(path: &str, scope: String, shared: Arc<Shared>) -> Self {
        Self { path: path.into(), scope, shared, connection: None, has_ended: Arc::default() }
    }

    fn connection(&self) -> Result<Arc<Mutex<Connection>>, Violation> {
        self.connection.clone().ok_or_else(|| Violation::Denied("a SQLite file that is not open".to_owned()))
    }
}

impl Drop for SqliteFile {
    fn drop(&mut self) {
        self.has_ended.store(true, Ordering::Relaxed);
    }
}

impl Guest {
    fn sqlite(&mut self) -> Result<&mut SqliteFile, Violation> {
        self.usage.step()?;
        self.sqlite.as_mut().ok_or_else(|| Violation::Denied("a SQLite file".to_owned()))
    }
}

impl Host for Guest {
    async fn open(&mut self, access: Access) -> Answer<Option<String>> {
        let (heap_bytes, file) = (self.usage.limit_bytes() / 2, self.sqlite()?);
        let path = file.path.clone();
        Ok(match spawn_blocking(move || open(&path, access, heap_bytes)).await? {
            Ok(opened) => Ok(opened.map(|(connection, identity)| {
                file.connection = Some(Arc::new(connection.into()));
                identity
            })),
            Err(error) => {
                Err(Fault::needs_operator("bad-file", format!("cannot open {}: {error:#}", file.path.display()))
                    .with_advice("Check the path in the URL, and this user's rights to the file and to its folder.")
                    .into())
            }
        })
    }

    async fn run(
        &mut self,
        sql: String,
        parameters: Vec<u8>,
        max_bytes: u32,
    ) -> wasmtime::Result<Result<Outcome, Failure>> {
        let file = self.sqlite()?;
        let (connection, has_ended) = (file.connection()?, file.has_ended.clone());
        let work = move || {
            let mut connection = connection.lock().expect("no panic under the lock");
            let mut outcome = Outcome { cells: Vec::new(), columns: 0, is_cut: false, changes: Vec::new() };
            let ran = connection
                .progress_handler(STEPS_BETWEEN_LOOKS, Some(move || has_ended.load(Ordering::Relaxed)))
                .and_then(|()| {
                    run(&connection, &sql, &parameters, MAX_RESULT_BYTES.min(max_bytes as usize), &mut outcome)
                });
            match ran.map_err(|error| failure(&error, outcome.changes.len())) {
                Err(failure) if i32::from(failure.code) == ffi::SQLITE_NOMEM => Err(Violation::SqliteMemory),
                _ if cached_bytes(&connection) > MAX_CACHED_BYTES => Err(Violation::SqliteMemory),
                ran => Ok(ran.map(|()| outcome)),
            }
        };
        Ok(spawn_blocking(work).await??)
    }

    async fn share(&mut self) -> wasmtime::Result<String> {
        let (file, name) = (self.sqlite()?, hex::encode(rand::random::<[u8; 16]>()));
        let mut shared = file.shared.0.lock().expect("no panic under the lock");
        shared.retain(|_, connection| connection.strong_count() > 0);
        shared.insert(format!("{name} {}", file.scope), Arc::downgrade(&file.connection()?));
        Ok(name)
    }

    async fn join(&mut self, name: String) -> wasmtime::Result<bool> {
        let file = self.sqlite()?;
        let name = format!("{name} {}", file.scope);
        let found = file.shared.0.lock().expect("no panic under the lock").get(&name).and_then(Weak::upgrade);
        Ok(found.map(|connection| file.connection = Some(connection)).is_some())
    }
}

/// Only SQLite may open the file: closing any other descriptor of it would drop this process's locks.
fn open(path: &Path, access: Access, heap_bytes: usize) -> anyhow::Result<Option<(Connection, String)>> {
    let flags = match access {
        Access::Read => OpenFlags::SQLITE_OPEN_READ_ONLY,
        Access::Write => OpenFlags::SQLITE_OPEN_READ_WRITE,
        Access::Create => OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE,
    };
    match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && access != Access::Create => return Ok(None),
        Err(error) if error.kind() == io::ErrorKind::NotFound => path.parent().map_or(Ok(()), fs::create_dir_all)?,
        found => anyhow::ensure!(found?.is_file(), "it is not a file"),
    }
    let mut connection = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
    // For the whole process, since SQLite has no limit for one connection.
    connection.pragma_update(None, "hard_heap_limit", heap_bytes as i64)?;
    // VACUUM INTO attaches too.
    connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
    connection.authorizer(Some(|context: AuthContext<'_>| match context.action {
        AuthAction::Attach { .. } | AuthAction::Function { function_name: "load_extension" } => Authorization::Deny,
        AuthAction::Pragma { pragma_name, .. } if !PRAGMAS.contains(&pragma_name) => Authorization::Deny,
        _ => Authorization::Allow,
    }))?;
    connection.busy_handler(Some(|waits| {
        thread::sleep(BUSY_STEP);
        waits < BUSY_STEPS
    }))?;
    connection.set_prepared_statement_cache_capacity(64);
    let (file, machine) = (fs::metadata(path)?, gethostname::gethostname());
    Ok(Some((
        connection,
        format!("{} {} {:?}", machine.display(), sqlflow_platform::file_identity(&file), file.created().ok()),
    )))
}

fn run(
    connection: &Connection,
    sql: &str,
    mut parameters: &[u8],
    max_bytes: usize,
    outcome: &mut Outcome,
) -> rusqlite::Result<()> {
    let mut statement = connection.prepare_cached(sql)?;
    let (width, columns) = (statement.parameter_count(), statement.column_count());
    outcome.columns = columns as u16;
    loop {
        for place in 1..=width {
            let value =
                match Cell::read(&mut parameters).ok_or(rusqlite::Error::InvalidParameterCount(place - 1, width))? {
                    Cell::Null => ValueRef::Null,
                    Cell::Integer(number) => ValueRef::Integer(number),
                    Cell::Real(number) => ValueRef::Real(number),
                    Cell::Text(bytes) => ValueRef::Text(bytes),
                    Cell::Blob(bytes) => ValueRef::Blob(bytes),
                };
            statement.raw_bind_parameter(place, value)?;
        }
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            if outcome.cells.len() >= max_bytes {
                outcome.is_cut = true;
                return Ok(());
            }
            for column in 0..columns {
                let cell = match row.get_ref(column)? {
                    ValueRef::Null => Cell::Null,
                    ValueRef::Integer(number) => Cell::Integer(number),
                    ValueRef::Real(number) => Cell::Real(number),
                    ValueRef::Text(bytes) => Cell::Text(bytes),
                    ValueRef::Blob(bytes) => Cell::Blob(bytes),
                };
                cell.write(&mut outcome.cells);
            }
        }
        outcome.changes.push(connection.changes() as u32);
        if parameters.is_empty() || width == 0 {
            return Ok(());
        }
    }
}

fn cached_bytes(connection: &Connection) -> usize {
    let (mut now, mut highest) = (0, 0);
    #[expect(unsafe_code, reason = "rusqlite has no such call")]
    // SAFETY: the connection is open and locked by the caller, and both pointers are to live integers.
    unsafe {
        ffi::sqlite3_db_status(connection.handle(), ffi::SQLITE_DBSTATUS_CACHE_USED, &mut now, &mut highest, 0);
    }
    now as u32 as usize
}

fn failure(error: &rusqlite::Error, run: usize) -> Failure {
    let (code, message) = match error {
        // Its own text repeats the whole statement.
        rusqlite::Error::SqlInputError { error, msg, .. } => (error.extended_code.get(), msg.clone()),
        _ => (error.sqlite_error().map_or(ffi::SQLITE_MISUSE, |it| it.extended_code.get()), error.to_string()),
    };
    Failure { code: code as u8, message, run: run as u32 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_statement_reaches_another_file() {
        let dir = tempfile::tempdir().unwrap();
        let (connection, _) = open(&dir.path().join("own.db"), Access::Create, 1 << 30).unwrap().unwrap();
        connection.execute_batch("CREATE TABLE t (a)").unwrap();
        let other = dir.path().join("other.db").display().to_string();
        for sql in [
            format!("ATTACH '{other}' AS other"),
            format!("VACUUM INTO '{other}'"),
            format!("SELECT load_extension('{other}')"),
            format!("PRAGMA temp_store_directory = '{}'", dir.path().display()),
        ] {
            let refusal = connection.execute_batch(&sql).unwrap_err().to_string();
            assert!(refusal.contains("authoriz"), "{sql}: {refusal}");
        }
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
    }
}
