//! Turns entries into changes: from how a row stood at one entry to how it stood at its next.
//!
//! The journal does not mark transactions. But its last entry always ends one, so the target commits only there.

use std::thread::sleep;
use std::time::{Duration, Instant};

use sqlflow_sdk::batch::loose::Cell;
use sqlflow_sdk::batch::{BATCH_BYTES, Operation};
use sqlflow_sdk::{Batcher, Boundary, ChangeBatch, Fault, Order, Position, Result, TablePatterns};

use super::journal::{Journal, gap};
use super::load::read_cell;
use super::revision::is_current;
use super::watched::Watched;
use crate::database::{self, BUSY, Found, encode, integer, number, page, query, read_transaction};
use crate::sql::{joined, list};

const ENTRIES_AT_ONCE: i64 = 4096;
const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// Trimming takes the application's write lock, so it is rare and brief.
const TRIM_INTERVAL: Duration = Duration::from_secs(1);
const ENTRIES_TRIMMED_AT_ONCE: i64 = 5000;
const JULIAN_DAY_OF_1970: f64 = 2_440_587.5;

/// An entry, with its time to tell it from another of the same number in a file that was restored.
#[derive(Clone)]
pub struct Mark {
    pub lineage: String,
    pub seq: i64,
    pub at: f64,
}

impl Mark {
    /// The last of the entries that `condition` leaves.
    pub fn last(journal: &Journal, lineage: &str, condition: &str) -> Result<Option<Mark>> {
        let found = query(
            &format!("SELECT seq, at FROM {} WHERE {condition} ORDER BY seq DESC LIMIT 1", journal.changes),
            &[],
        )?;
        Ok(found.rows().next().map(|row| Mark { lineage: lineage.into(), seq: number(row[0]), at: day(row[1]) }))
    }
}

impl Boundary for Mark {
    fn order(&self) -> Order {
        order(self.seq)
    }

    fn position(&self) -> Position {
        Position { source: self.lineage.clone(), order: self.order(), resume: self.at.to_le_bytes().into() }
    }
}

pub fn order(seq: i64) -> Order {
    Order::from(seq as u64)
}

fn day(cell: Cell<'_>) -> f64 {
    if let Cell::Real(day) = cell { day } else { JULIAN_DAY_OF_1970 }
}

/// `julianday` is exact to the millisecond.
fn micros_since_1970(julian_day: f64) -> i64 {
    ((julian_day - JULIAN_DAY_OF_1970) * 86_400_000.0).round() as i64 * 1000
}

pub struct Stream {
    journal: Journal,
    tables: Vec<Watched>,
    batcher: Batcher<Mark>,
    /// The last entry read, and the one that ends the transactions being read.
    read: i64,
    goal: Mark,
    schema_version: i64,
    /// The last boundary that was handed over.
    handed: Position,
    is_outdated: bool,
    /// Only the main stream trims.
    is_main: bool,
    /// The entries before this may go.
    released: Option<i64>,
    trim_at: Instant,
}

impl Stream {
    pub fn new(journal: Journal, tables: Vec<Watched>, start: Mark, is_main: bool) -> Stream {
        let (read, goal, trim_at) = (start.seq, start.clone(), Instant::now());
        Stream {
            journal,
            tables,
            handed: start.position(),
            is_outdated: false,
            batcher: Batcher::new(start),
            read,
            goal,
            schema_version: -1,
            is_main,
            released: None,
            trim_at,
        }
    }

    pub fn has_backlog(&self) -> bool {
        self.read < self.goal.seq
    }

    /// Once the schema has changed, the tables as they were, and the position that their revision follows.
    pub fn outdated(&self) -> Option<(&[Watched], Position)> {
        self.is_outdated.then(|| (&self.tables[..], self.handed.clone()))
    }

    pub fn next(&mut self, patterns: &TablePatterns, wait: Duration) -> Result<Option<ChangeBatch>> {
        let began = Instant::now();
        while !self.batcher.has_ready() {
            self.trim(false)?;
            if !self.has_backlog() {
                let head = Mark::last(&self.journal, &self.goal.lineage, "1");
                if !self.has_same_schema(patterns)? {
                    return Ok(None);
                }
                self.goal = head?.filter(|head| head.seq >= self.read).ok_or_else(gap)?;
            }
            if self.has_backlog() {
                // Afterwards, since a query fails or misleads if the table has just changed.
                let outcome = self.read_entries();
                if !self.has_same_schema(patterns)? {
                    return Ok(None);
                }
                outcome?;
            } else if began.elapsed() >= wait {
                break;
            } else {
                sleep(POLL_INTERVAL.max(wait / 3));
            }
        }
        let batch = self.batcher.take_ready();
        batch.iter().flat_map(|batch| &batch.end).for_each(|end| self.handed.clone_from(end));
        Ok(batch)
    }

    pub fn release(&mut self, seq: i64, is_awaited: bool) -> Result<()> {
        self.released = self.is_main.then_some(seq);
        self.trim(is_awaited)
    }

    fn trim(&mut self, is_awaited: bool) -> Result<()> {
        let changes = &self.journal.changes;
        while let Some(released) = self.released.filter(|_| is_awaited || Instant::now() >= self.trim_at) {
            let first = self.journal.tail()?;
            let end = released.min(first + ENTRIES_TRIMMED_AT_ONCE);
            let outcome = if first < end {
                database::try_run(&format!("DELETE FROM {changes} WHERE seq < {end}"))
            } else {
                Ok(())
            };
            match outcome {
                Err(fault) if fault.code == BUSY => {
                    self.trim_at = Instant::now() + TRIM_INTERVAL;
                    return Ok(());
                }
                Err(fault) => return Err(fault),
                Ok(()) if end == released => (self.released, self.trim_at) = (None, Instant::now() + TRIM_INTERVAL),
                // The application's writers get their turn.
                Ok(()) => sleep(POLL_INTERVAL),
            }
        }
        Ok(())
    }

    fn has_same_schema(&mut self, patterns: &TablePatterns) -> Result<bool> {
        let version = database::schema_version()?;
        if std::mem::replace(&mut self.schema_version, version) != version {
            self.journal.require_setup(&self.goal.lineage, &self.tables)?;
            self.is_outdated = !read_transaction(|| is_current(&self.tables, &self.journal, patterns))?;
        }
        Ok(!self.is_outdated)
    }

    fn read_entries(&mut self) -> Result<()> {
        let mut end = self.goal.seq.min(self.read + ENTRIES_AT_ONCE);
        let range = |end| encode([self.read, end].map(Cell::Integer));
        let counts = page(
            &format!("SELECT tbl, count(*) FROM {} WHERE seq > ? AND seq <= ? GROUP BY +tbl", self.journal.changes),
            &range(end),
            usize::MAX,
        )?;
        if counts.rows().map(|row| number(row[1])).sum::<i64>() != end - self.read {
            return Err(gap());
        }
        let touched: Vec<_> =
            self.tables.iter().filter(|it| counts.rows().any(|row| number(row[0]) == i64::from(it.table.id))).collect();
        let mut pages = Vec::<(&Watched, Found)>::new();
        for watched in &touched {
            let found = page(&self.steps_query(watched), &range(end), 2 * BATCH_BYTES / touched.len())?;
            if let Some(last) = found.rows().last().filter(|_| found.is_cut()) {
                end = number(last[0]);
            }
            pages.push((watched, found));
        }
        let mut steps: Vec<_> =
            pages.iter().flat_map(|(watched, found)| found.rows().map(move |row| (*watched, row))).collect();
        steps.retain(|(_, row)| number(row[0]) <= end);
        steps.sort_by_key(|(_, row)| number(row[0]));
        for (watched, row) in steps {
            self.batcher.step(order(number(row[0])), micros_since_1970(day(row[1])));
            add(&mut self.batcher, watched, &row[2..])?;
        }
        self.read = end;
        if !self.has_backlog() {
            self.batcher.boundary = self.goal.clone();
            self.batcher.commit()?;
        }
        self.batcher.seal()
    }

    /// Each entry's number and time; then whether its row was there, with its cells; and the same as of the next entry.
    fn steps_query(&self, watched: &Watched) -> String {
        let (changes, (identity, old)) = (&self.journal.changes, watched.in_entry("e."));
        let new = watched
            .columns_of("t")
            .into_iter()
            .enumerate()
            .map(|(place, now)| format!("iif(n.seq IS NULL, {now}, n.c{place})"));
        format!(
            "SELECT e.seq, e.at, e.present, {}, coalesce(n.present, EXISTS (SELECT 1 FROM {} t WHERE {})), {} FROM {changes} e
             LEFT JOIN {changes} n ON n.seq = (SELECT min(p.seq) FROM {changes} p WHERE {} AND p.seq > e.seq)
             LEFT JOIN {} t ON {}
             WHERE e.seq > ? AND e.seq <= ? AND +e.tbl = {} ORDER BY e.seq",
            list(old),
            watched.name,
            watched.is_row(&identity),
            list(new),
            watched.is_entry("p", &identity),
            watched.name,
            watched.is_row(&identity),
            watched.table.id
        )
    }
}

/// Adds the change that one row of [`Stream::steps_query`] shows, if any.
fn add(batcher: &mut Batcher<Mark>, watched @ Watched { table, .. }: &Watched, cells: &[Cell<'_>]) -> Result<()> {
    let (before, after) = cells.split_at(cells.len() / 2);
    let [old, new] = [before, after].map(|side| (number(side[0]) == 1).then(|| &side[1..]));
    let is_same = |old: &[Cell<'_>], new: &[Cell<'_>]| encode(old.iter().copied()) == encode(new.iter().copied());
    let rows = match (old, new) {
        (None, None) => return Ok(()),
        (Some(old), Some(new)) if is_same(old, new) => return Ok(()),
        (None, Some(new)) => vec![(Operation::Insert, new)],
        (Some(old), None) => vec![(Operation::Delete, old)],
        (Some(old), Some(new)) => vec![(Operation::Before, old), (Operation::Update, new)],
    };
    // No target has a row with NULL in its key. Once the source has none either, they are level.
    if table.key.iter().any(|at| rows[0].1[usize::from(*at)] == Cell::Null) {
        let is_null = joined(watched.identity_of("t").iter().map(|cell| format!("{cell} IS NULL")), " OR ");
        if integer(&format!("SELECT 1 FROM {} t WHERE {is_null} LIMIT 1", watched.name), &[])? == 0 {
            return Ok(());
        }
    }
    batcher.add(table, 0, |builder, number| {
        rows.into_iter().try_for_each(|(operation, cells)| {
            builder.add(operation, number, |place, into| {
                let is_old = matches!(operation, Operation::Before | Operation::Delete);
                if is_old && !table.key.is_empty() && !table.key.contains(&(place as u16)) {
                    return Ok::<_, Fault>(false);
                }
                read_cell(table, cells, place, into).map(|()| true)
            })
        })
    })
}
