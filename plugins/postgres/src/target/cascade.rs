//! Finds the rows that a cascade reaches.

use sqlflow_sdk::batch::{Changes, RowsReader, Value};
use sqlflow_sdk::cascade::{self, Rows, Search};
use sqlflow_sdk::{Cascade, Result, TableId};

use super::Session;
use super::apply::equal;
use super::writer::Writer;
use crate::sql::{list, text_array};

pub fn follow(session: &mut Session, writer: &mut Writer, cascade: Cascade) -> Result<()> {
    let children =
        writer.tables().map(|table| &table.source).filter(|it| it.id == cascade.table || !it.foreign_keys.is_empty());
    let children: Vec<_> = children.cloned().collect();
    cascade::follow(cascade, &children, &mut Lookup { session, writer })
}

struct Lookup<'a> {
    session: &'a mut Session,
    writer: &'a mut Writer,
}

impl Rows for Lookup<'_> {
    fn find(&mut self, search: &Search<'_>) -> Result<RowsReader> {
        self.writer.write_out(self.session, search.table.id)?;
        let (table, Search { matches, columns, .. }) = (self.writer.table(search.table.id)?, search);
        let places = || 0..columns.len();
        let rows = (0..matches.rows()).filter(|row| places().all(|place| matches.get(*row, place) != Value::Null));
        let text = |row, place| match search.is_exact(place) {
            true => matches.get(row, place).to_string(),
            false => search.lowered(row, place),
        };
        let arrays: Vec<_> =
            places().map(|place| text_array(&rows.clone().map(|row| text(row, place)).collect::<Vec<_>>())).collect();
        let (exact, loose): (Vec<_>, Vec<_>) = places().partition(|place| search.is_exact(*place));
        let equals: String = exact
            .iter()
            .map(|place| format!(" AND {}", equal(table, columns[*place], &format!("s.c{place}"))))
            .collect();
        // Beyond ASCII, what `lower` does depends on the locale.
        let resembles = |place: &usize| {
            let cell = format!("t.{}::text COLLATE \"C\"", table.columns[columns[*place]].name);
            format!(" AND (lower(rtrim({cell})) = ANY (${}::text[]) OR {cell} ~ '[^ -~]')", place + 1)
        };
        let cells = search
            .wanted
            .iter()
            .map(|at| format!("CASE WHEN num_nonnulls(t.{0}) = 1 THEN concat(t.{0}) END", table.columns[*at].name));
        let sql = format!(
            "SELECT ARRAY[{}] FROM ONLY {} t WHERE EXISTS (SELECT FROM unnest({}) s ({}) WHERE true{equals}){} LIMIT {}",
            list(cells),
            table.name,
            list(places().map(|place| format!("${}::text[]", place + 1))),
            list(places().map(|place| format!("c{place}"))),
            loose.iter().map(resembles).collect::<String>(),
            search.limit.map_or("ALL".into(), |limit| limit.to_string())
        );
        let mut found = search.builder();
        let parameters: Vec<_> = arrays.iter().map(String::as_str).collect();
        for row in self.session.connection.values::<Vec<Option<String>>>(&sql, &parameters)? {
            for ((cell, at), into) in row.iter().zip(&search.wanted).zip(found.add_row()) {
                match cell {
                    Some(text) => table.columns[*at].form.read_text(text.as_bytes(), into)?,
                    None => into.push_null(),
                }
            }
        }
        search.finish(found)
    }

    fn change(&mut self, table: TableId, changes: Changes) -> Result<()> {
        self.writer.push(table, changes);
        Ok(())
    }
}
