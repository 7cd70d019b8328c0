//! Writes many rows to a table: with `LOAD DATA` where the server takes it, and otherwise with long `INSERT`s.

use std::ops::Range;

use sqlflow_sdk::batch::Value;
use sqlflow_sdk::{Fault, Result};

use super::encode::Field;
use super::{Session, refused};
use crate::form::Form;
use crate::sql::list;
use crate::wire::error_number;

const STATEMENT_BYTES: usize = 512 << 10;
const FILE_BYTES: usize = 4 << 20;
/// Far below the count at which the server stops counting them.
const MAX_EXPECTED_WARNINGS: usize = 30_000;
/// A duplicate key, and a failed check on either server.
pub const REFUSALS: [u16; 3] = [1062, 3819, 4025];

/// Rows to be written.
pub trait RowSet<'v> {
    fn count(&self) -> usize;
    fn cell(&self, row: usize, field: usize) -> Value<'v>;
    /// Names a row, or else the table, for a message.
    fn label(&self, row: Option<usize>) -> String;
}

pub struct Destination<'a> {
    /// Quoted.
    pub table: &'a str,
    pub fields: &'a [Field],
}

/// One statement's rows.
pub struct Portion {
    pub rows: Range<usize>,
    expected_warnings: usize,
    /// A file, or else a whole statement. Empty once it is sent.
    text: Vec<u8>,
    is_file: bool,
}

impl Destination<'_> {
    pub fn write<'v>(&self, session: &mut Session, rows: &impl RowSet<'v>) -> Result<()> {
        let mut first = 0;
        while first < rows.count() {
            let mut portion = self.encode(session, rows, first..rows.count())?;
            self.send(session, &mut portion)?;
            self.settle(session, &portion, rows)?;
            first = portion.rows.end;
        }
        Ok(())
    }

    /// As many of `wanted` as make one statement.
    pub fn encode<'v>(&self, session: &Session, rows: &impl RowSet<'v>, wanted: Range<usize>) -> Result<Portion> {
        // A file cannot hold the expression that some JSON needs.
        if session.loads_files && self.fields.iter().all(|field| field.column.form != Some(Form::Json)) {
            return Ok(self.encode_as::<false>(Vec::new(), FILE_BYTES, rows, wanted));
        }
        let start = format!("INSERT INTO {} ({}) VALUES ", self.table, list(self.fields.iter().map(|it| &it.name)));
        let limit = session.max_statement_bytes;
        let portion = self.encode_as::<true>(start.into_bytes(), STATEMENT_BYTES.min(limit), rows, wanted);
        if portion.text.len() <= limit {
            return Ok(portion);
        }
        let needed = (portion.text.len() + 64).next_power_of_two();
        let scope = if session.connection.server.is_mariadb { "GLOBAL" } else { "PERSIST" };
        Err(Fault::needs_operator("value-too-large", "it is larger than the target's max_allowed_packet")
            .at(rows.label(Some(portion.rows.start)))
            .advise(format!("Run this on the target, and start again:\nSET {scope} max_allowed_packet = {needed};")))
    }

    fn encode_as<'v, const IS_SQL: bool>(
        &self,
        mut text: Vec<u8>,
        limit: usize,
        rows: &impl RowSet<'v>,
        wanted: Range<usize>,
    ) -> Portion {
        let (mut taken, mut expected_warnings) = (wanted.start..wanted.start, 0);
        for row in wanted {
            let (row_start, mut warnings) = (text.len(), 0);
            text.extend(IS_SQL.then_some(b'('));
            for (place, field) in self.fields.iter().enumerate() {
                let value = rows.cell(row, place);
                warnings += usize::from(field.warns_of(value));
                field.write::<IS_SQL>(value, &mut text);
                text.push(if IS_SQL { b',' } else { b'\t' });
            }
            text.pop();
            text.extend_from_slice(if IS_SQL { b")," } else { b"\n" });
            if IS_SQL && text.len() > limit && !taken.is_empty() {
                text.truncate(row_start);
                break;
            }
            (taken.end, expected_warnings) = (row + 1, expected_warnings + warnings);
            if text.len() > limit || expected_warnings > MAX_EXPECTED_WARNINGS {
                break;
            }
        }
        text.truncate(text.len() - usize::from(IS_SQL));
        Portion { rows: taken, expected_warnings, text, is_file: !IS_SQL }
    }

    /// The server works on it until [`settle`](Self::settle), which must come next.
    pub fn send(&self, session: &mut Session, portion: &mut Portion) -> Result<()> {
        let text = std::mem::take(&mut portion.text);
        if !portion.is_file {
            return session.connection.send(&text);
        }
        let (mut columns, mut conversions) = (Vec::new(), Vec::new());
        for (place, field) in self.fields.iter().enumerate() {
            let charset = field.charset_to_convert();
            columns.push(charset.map_or(field.name.clone(), |_| format!("@v{place}")));
            conversions.extend(charset.map(|charset| format!("{} = convert(@v{place} USING {charset})", field.name)));
        }
        let (table, columns, set) = (self.table, list(columns), if conversions.is_empty() { "" } else { "SET" });
        let sql = format!(
            "LOAD DATA LOCAL INFILE 'rows' INTO TABLE {table} CHARACTER SET binary ({columns}) {set} {}",
            list(conversions)
        );
        session.connection.send_with_file(&sql, &text)
    }

    /// `LOAD DATA LOCAL` makes a warning of any error, as the session's mode does of a value that does not fit.
    pub fn settle<'v>(&self, session: &mut Session, portion: &Portion, rows: &impl RowSet<'v>) -> Result<()> {
        let complaints = match session.connection.finish() {
            Ok(done)
                if (usize::from(done.warnings), done.affected_rows as usize)
                    == (portion.expected_warnings, portion.rows.len()) =>
            {
                return Ok(());
            }
            Ok(_) => session.warnings()?,
            Err(fault) if error_number(&fault).is_some_and(|number| REFUSALS.contains(&number)) => vec![fault.message],
            Err(fault) => return Err(fault.at(rows.label(None))),
        };
        let row_of = |complaint: &str| {
            let number: usize = complaint.rsplit_once(" at row ")?.1.parse().ok()?;
            portion.rows.clone().nth(number.checked_sub(1)?).or((portion.rows.len() == 1).then_some(portion.rows.start))
        };
        let is_expected = |complaint: &&String| {
            let mut enums = self
                .fields
                .iter()
                .enumerate()
                .filter(|(_, field)| complaint.contains(&format!("'{}'", field.column.name)));
            row_of(complaint).is_some_and(|row| enums.any(|(place, field)| field.warns_of(rows.cell(row, place))))
        };
        let complaint = complaints.iter().find(|it| !is_expected(it)).map_or("a value was changed", String::as_str);
        Err(refused(complaint).at(rows.label(row_of(complaint))))
    }
}
