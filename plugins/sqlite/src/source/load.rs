//! Reads a table as of one entry of the journal, in pages that each hold a lock for only a moment.

use sqlflow_sdk::batch::loose::Cell;
use sqlflow_sdk::batch::{BATCH_BYTES, ColumnBuilder, RowsBuilder};
use sqlflow_sdk::{Fault, Result, Rows, Table, native};

use super::journal::Journal;
use super::revision::is_unchanged;
use super::watched::Watched;
use crate::database::{INVALID, encode, integer, number, page, read_transaction, schema_version};
use crate::schema::Term;
use crate::sql::{identifier, joined, list};
use crate::types;

const CHUNK_ROWS: u64 = 100_000;

/// The identity after which a chunk starts, and its last.
type Bounds = [Option<Vec<u8>>; 2];

/// Walks the table's key once.
pub fn split(watched: &Watched) -> Result<Vec<String>> {
    let (mut chunks, mut start) = (Vec::new(), None::<Vec<u8>>);
    let (identity, marks) = (watched.identity_of("t"), ordered(watched, vec!["?".to_owned(); watched.identity.len()]));
    loop {
        let after = if start.is_some() { format!("({}) > ({marks})", list(&identity)) } else { "1".into() };
        let (cells, order) = (list(&identity), ordered(watched, identity.clone()));
        let sql = format!(
            "SELECT {cells} FROM {} t WHERE {after} ORDER BY {order} LIMIT 1 OFFSET {CHUNK_ROWS}",
            watched.name
        );
        let found = page(&sql, start.as_deref().unwrap_or_default(), BATCH_BYTES)
            .map_err(|fault| if fault.code == INVALID { Fault::changed_during_load(&watched.table) } else { fault })?;
        let Some(last) = found.rows().next() else { break };
        // The last chunk then has that row, and reading it names the fault.
        if would_hide_a_null_key(watched, &last)? {
            break;
        }
        let last = encode(last);
        chunks.push(native::encode(&[start.replace(last.clone()), Some(last)]));
    }
    chunks.push(native::encode(&[start, None]));
    Ok(chunks)
}

/// A key that equals `bound` up to a NULL is neither before nor after it, and so would be in no chunk.
fn would_hide_a_null_key(watched: &Watched, bound: &[Cell<'_>]) -> Result<bool> {
    for (place, term) in watched.identity.iter().enumerate() {
        let column = term.column.as_ref().and_then(|name| watched.definition.column(name));
        if watched.definition.key_index().is_none() || column.is_some_and(|it| !it.is_nullable) {
            continue;
        }
        let equal = |it: &Term| format!("{} IS ? COLLATE {}", it.sql, identifier(&it.collation));
        let conditions = watched.identity[..place].iter().map(equal).chain([format!("{} IS NULL", term.sql)]);
        let sql = format!("SELECT 1 FROM {} WHERE {} LIMIT 1", watched.name, joined(conditions, " AND "));
        if integer(&sql, &bound[..place])? == 1 {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The cells of an identity, each under the collation that the key has for it.
fn ordered(watched: &Watched, identity: Vec<String>) -> String {
    let terms = identity.iter().zip(&watched.identity);
    list(terms.map(|(cell, term)| format!("{cell} COLLATE {}", identifier(&term.collation))))
}

pub struct TableReader {
    watched: Watched,
    /// With the entry as of which it reads. None reads the table as it is.
    journal: Option<(Journal, i64)>,
    /// The identity of the last row read.
    cursor: Option<Vec<u8>>,
    /// The identity of the last row to read.
    limit: Option<Vec<u8>>,
    /// The version at which the table was last found to be as `watched` has it.
    schema_version: Option<i64>,
    has_more_pages: bool,
    leftovers: Option<Leftovers>,
}

/// The rows of the last page's range that were left out for having changed, whose first entries have them as they were.
struct Leftovers {
    sql: String,
    bounds: Vec<u8>,
    after: i64,
}

impl TableReader {
    pub fn new(watched: Watched, journal: Option<(Journal, i64)>) -> Self {
        Self {
            watched,
            journal,
            cursor: None,
            limit: None,
            schema_version: None,
            has_more_pages: true,
            leftovers: None,
        }
    }

    pub fn within(self, chunk: &str) -> Result<Self> {
        let [cursor, limit]: Bounds = native::decode(chunk)?;
        Ok(Self { cursor, limit, ..self })
    }

    pub fn next(&mut self) -> Result<Option<Rows>> {
        let mut rows = RowsBuilder::new(self.watched.table.cell_types());
        while rows.rows() == 0 {
            let outcome = match self.leftovers.take() {
                Some(leftovers) => self.read_leftovers(leftovers, &mut rows),
                None if self.has_more_pages => self.read_page(&mut rows),
                None => return Ok(None),
            };
            self.require_same_table().and(outcome)?;
        }
        Ok(Some(Rows { count: rows.rows() as u32, arrow: rows.finish()? }))
    }

    fn require_same_table(&mut self) -> Result<()> {
        let Some((journal, _)) = &self.journal else { return Ok(()) };
        let version = schema_version()?;
        if self.schema_version.replace(version) == Some(version) || is_unchanged(&self.watched, journal)? {
            return Ok(());
        }
        Err(Fault::changed_during_load(&self.watched.table))
    }

    fn read_page(&mut self, rows: &mut RowsBuilder) -> Result<()> {
        let (watched, width) = (&self.watched, self.watched.identity.len());
        let (identity, marks) = (watched.identity_of("t"), ordered(watched, vec!["?".to_owned(); width]));
        let range = |cells: &[String], end: &Option<Vec<u8>>| {
            let bounds =
                [(&self.cursor, ">"), (end, "<=")].into_iter().filter_map(|(bound, sign)| Some((bound.clone()?, sign)));
            let (bounds, signs): (Vec<_>, Vec<_>) = bounds.unzip();
            (
                String::from_iter(signs.iter().map(|sign| format!(" AND ({}) {sign} ({marks})", list(cells)))),
                bounds.concat(),
            )
        };
        let (within, bounds) = range(&identity, &self.limit);
        let read = |condition: &str| {
            let (cells, order) =
                (list(identity.iter().chain(&watched.columns_of("t"))), ordered(watched, identity.clone()));
            let sql = format!("SELECT {cells} FROM {} t WHERE 1{within}{condition} ORDER BY {order}", watched.name);
            // A batch has more bytes for a NULL than a cell has.
            page(&sql, &bounds, BATCH_BYTES / 2)
        };
        let (found, head) = match &self.journal {
            None => (read("")?, 0),
            Some((journal @ Journal { changes, .. }, start)) => read_transaction(|| {
                let head = journal.head()?;
                let unchanged = format!(
                    " AND NOT EXISTS (SELECT 1 FROM {changes} e WHERE {} AND e.seq > {start})",
                    watched.is_entry("e", &identity)
                );
                Ok((read(if head > *start { &unchanged } else { "" })?, head))
            })?,
        };
        let mut last = Vec::new();
        for row in found.rows() {
            add(&watched.table, &row[width..], rows.add_row())?;
            last = row;
        }
        let end = found.is_cut().then(|| encode(last[..width].iter().copied()));
        if let Some((Journal { changes, .. }, start)) = self.journal.as_ref().filter(|(_, start)| head > *start) {
            let (keys, cells) = watched.in_entry("e.");
            let (range, bounds) = range(&keys, if end.is_some() { &end } else { &self.limit });
            let sql = format!(
                "SELECT e.seq, {} FROM {changes} e WHERE e.tbl = {} AND e.present AND e.seq > ? AND e.seq <= {head}{range}
                 AND NOT EXISTS (SELECT 1 FROM {changes} p WHERE {} AND p.seq > {start} AND p.seq < e.seq) ORDER BY +e.seq",
                list(cells),
                watched.table.id,
                watched.is_entry("p", &keys)
            );
            self.leftovers = Some(Leftovers { sql, bounds, after: *start });
        }
        (self.has_more_pages, self.cursor) = (end.is_some(), end);
        Ok(())
    }

    fn read_leftovers(&mut self, mut leftovers: Leftovers, rows: &mut RowsBuilder) -> Result<()> {
        let found = page(
            &leftovers.sql,
            &[&encode([Cell::Integer(leftovers.after)])[..], &leftovers.bounds].concat(),
            BATCH_BYTES / 2,
        )?;
        for row in found.rows() {
            leftovers.after = number(row[0]);
            add(&self.watched.table, &row[1..], rows.add_row())?;
        }
        self.leftovers = found.is_cut().then_some(leftovers);
        Ok(())
    }
}

fn add(table: &Table, cells: &[Cell<'_>], columns: &mut [ColumnBuilder]) -> Result<()> {
    columns.iter_mut().enumerate().try_for_each(|(place, into)| read_cell(table, cells, place, into))
}

#[inline]
pub fn read_cell(table: &Table, cells: &[Cell<'_>], place: usize, into: &mut ColumnBuilder) -> Result<()> {
    let outcome = if cells[place] == Cell::Null && table.key.contains(&(place as u16)) {
        Err(Fault::needs_operator("bad-value", "it is in the key, and is NULL")
            .advise("Give the row a key on the source, and start again."))
    } else {
        types::read(table.columns[place].logical_type, cells[place], into)
    };
    outcome.map_err(|fault| {
        fault.at(format!("{}, column {}", table.row_label(|at| cells[at].value()), table.columns[place].name))
    })
}
