//! Statements on the instance's one connection.

use std::time::{Duration, Instant};

use sqlflow_sdk::batch::loose::Cell;
use sqlflow_sdk::sqlite::{self, Failure, Outcome};
use sqlflow_sdk::{Fault, Result};

pub const BUSY: &str = "database-locked";
pub const REFUSED: &str = "row-refused";
/// SQLITE_ERROR, as for a statement that names a table or a column that is not there.
pub const INVALID: &str = "sqlite-1";
/// Below the host's limit for a routine call.
const LOCK_WAIT: Duration = Duration::from_secs(100);

pub struct Found(Outcome);

impl Found {
    pub fn rows(&self) -> impl Iterator<Item = Vec<Cell<'_>>> {
        let mut rest = &self.0.cells[..];
        std::iter::from_fn(move || {
            if rest.is_empty() { None } else { (0..self.0.columns).map(|_| Cell::read(&mut rest)).collect() }
        })
    }

    pub fn is_cut(&self) -> bool {
        self.0.is_cut
    }
}

pub fn encode<'a>(cells: impl IntoIterator<Item = Cell<'a>>) -> Vec<u8> {
    let mut encoded = Vec::new();
    cells.into_iter().for_each(|cell| cell.write(&mut encoded));
    encoded
}

pub fn text(text: &str) -> Cell<'_> {
    Cell::Text(text.as_bytes())
}

pub fn number(cell: Cell<'_>) -> i64 {
    if let Cell::Integer(number) = cell { number } else { 0 }
}

/// Rows up to about `max_bytes`. It waits for a lock.
pub fn page(sql: &str, parameters: &[u8], max_bytes: usize) -> Result<Found> {
    let began = Instant::now();
    loop {
        match sqlite::run(sql, parameters, max_bytes.try_into().unwrap_or(u32::MAX)).map_err(fault) {
            Err(fault) if fault.code == BUSY && began.elapsed() < LOCK_WAIT => {}
            outcome => return outcome.map(Found),
        }
    }
}

pub fn query(sql: &str, parameters: &[Cell<'_>]) -> Result<Found> {
    whole(page(sql, &encode(parameters.iter().copied()), usize::MAX)?)
}

pub fn whole(found: Found) -> Result<Found> {
    if found.is_cut() { Err(Fault::needs_operator("too-large", "a query gave over 64 MiB of rows")) } else { Ok(found) }
}

pub fn run(sql: &str) -> Result<()> {
    query(sql, &[]).map(drop)
}

/// Gives up on a lock after a moment.
pub fn try_run(sql: &str) -> Result<()> {
    sqlite::run(sql, &[], 0).map(drop).map_err(fault)
}

/// Each cell as text, and NULL as empty.
pub fn texts<const COLUMNS: usize>(sql: &str, parameters: &[Cell<'_>]) -> Result<Vec<[String; COLUMNS]>> {
    let spell = |cell: Cell<'_>| match cell {
        Cell::Text(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        Cell::Integer(number) => number.to_string(),
        _ => String::new(),
    };
    Ok(query(sql, parameters)?.rows().map(|row| std::array::from_fn(|at| spell(row[at]))).collect())
}

/// The first cell, or 0.
pub fn integer(sql: &str, parameters: &[Cell<'_>]) -> Result<i64> {
    Ok(query(sql, parameters)?.rows().next().map_or(0, |row| number(row[0])))
}

/// Whether the schema has anything of this name.
pub fn has(name: &str) -> Result<bool> {
    integer("SELECT 1 FROM sqlite_schema WHERE name = ? COLLATE NOCASE", &[text(name)]).map(|found| found == 1)
}

/// Rises with every change to the schema.
pub fn schema_version() -> Result<i64> {
    integer("PRAGMA schema_version", &[])
}

pub fn read_transaction<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    transaction("BEGIN", work)
}

/// Takes the write lock at once: a reader that asks for it later may be refused without a wait.
pub fn write_transaction<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    transaction("BEGIN IMMEDIATE", work)
}

fn transaction<T>(begin: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    run(begin)?;
    work().and_then(|done| run("COMMIT").map(|()| done)).inspect_err(|_| drop(run("ROLLBACK")))
}

pub fn fault(Failure { code, message, .. }: Failure) -> Fault {
    let general = format!("sqlite-{code}");
    match code {
        5 | 6 => Fault::transient(BUSY, message).advise("Another program holds a lock on the file. End its long transaction."),
        10 | 13 => Fault::transient(&general, message),
        3 | 8 | 14 => Fault::denied(&general, message).advise("This user must be able to write to the file, and to its folder."),
        11 | 26 => Fault::needs_operator("bad-file", message).advise("The file is damaged, encrypted, or no SQLite database."),
        19 | 20 => Fault::needs_operator(REFUSED, message).advise(
            "The target has a constraint that the source does not, or a row that something else wrote. Mend that on the \
             target, and start again.",
        ),
        _ => Fault::needs_operator(&general, message),
    }
}
