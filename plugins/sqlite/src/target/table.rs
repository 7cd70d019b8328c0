//! One of the target's tables, and the statements that write a source's rows to it.

use sqlflow_sdk::batch::loose::Cell;
use sqlflow_sdk::batch::{RowsReader, Value};
use sqlflow_sdk::cascade::Search;
use sqlflow_sdk::{Fault, NetChanges, NetRow, Result, Table, Update, sqlite};

use crate::database::{self, REFUSED, page, run, text, texts, whole};
use crate::schema::Definition;
use crate::sql::{identifier, joined, list};
use crate::types::{Affinity, Slot, affinity, declared};

/// With more rows than this to find and no key, an index is made for the purpose.
const ROWS_FOUND_BY_SCANS: usize = 32;

pub struct TargetTable {
    pub source: Table,
    definition: Definition,
    /// These are quoted.
    name: String,
    columns: Vec<String>,
    slots: Vec<Slot>,
}

impl TargetTable {
    /// The inner error lists why the table cannot take the source's rows.
    pub fn read(source: &Table) -> Result<std::result::Result<TargetTable, Vec<String>>> {
        let table = &source.name;
        let Some(definition) = Definition::read(table)? else {
            return Ok(Err(vec![format!("{table} is missing on the target, or is no ordinary table.")]));
        };
        let (mut problems, mut slots) = (Vec::new(), Vec::new());
        for wanted in &source.columns {
            let present = definition.column(&wanted.name).filter(|column| !column.is_generated);
            let (from, name) = (affinity(declared(&wanted.native_type)), &wanted.name);
            match present.map(|column| (column, affinity(&column.declared))) {
                None => problems.push(format!("Column {table}.{name} is missing on the target.")),
                Some((_, to)) if to == from || to == Affinity::None => {
                    slots.push(Slot { logical_type: wanted.logical_type, affinity: from })
                }
                Some((column, _)) => problems.push(format!(
                    "Column {table}.{name} is {} on the target, which would convert the values of {}.",
                    column.declared, wanted.native_type
                )),
            }
        }
        let triggers = "SELECT name FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = ? COLLATE NOCASE AND name NOT GLOB '_sqlflow*'";
        problems.extend(texts(triggers, &[text(table)])?.iter().map(|[name]| {
            format!("A trigger on {table} would fire for replicated rows. Make it again after cutover, and run:\nDROP TRIGGER {};", identifier(name))
        }));
        let columns = source.columns.iter().map(|column| identifier(&column.name)).collect();
        Ok(if problems.is_empty() {
            Ok(TargetTable { source: source.clone(), definition, name: identifier(table), columns, slots })
        } else {
            Err(problems)
        })
    }

    pub fn empty(&self) -> Result<()> {
        run(&format!("DELETE FROM {}", self.name))
    }

    /// The table's own `ON CONFLICT` could drop a row without a word.
    pub fn insert<'a>(&self, rows: usize, cell: impl Fn(usize, usize) -> Option<Value<'a>>) -> Result<()> {
        let sql = format!(
            "INSERT OR ABORT INTO {} ({}) VALUES ({})",
            self.name,
            list(&self.columns),
            list(self.columns.iter().map(|_| "?"))
        );
        let mut cells = Vec::new();
        (0..rows).for_each(|row| self.encode(0..self.columns.len(), |column| cell(row, column), &mut cells));
        self.write_each(&sql, &cells, |row| self.source.row_label(|column| cell(row, column)))
    }

    pub fn write(&self, net: &NetChanges<'_>) -> Result<()> {
        self.delete(&net.deletes.iter().collect::<Vec<_>>())?;
        self.update(&net.updates, net.keys_changed)?;
        self.insert(net.inserts.len(), |row, column| net.inserts[row].get(column))
    }

    pub fn find(&self, search: &Search<'_>) -> Result<RowsReader> {
        let conditions = search.columns.iter().enumerate().map(|(place, at)| match search.is_exact(place) {
            true => format!("{} = ?", self.columns[*at]),
            // Beyond ASCII, SQLite knows no case.
            false => format!("(lower(rtrim({0})) = ? OR {0} GLOB '*[^ -~]*')", self.columns[*at]),
        });
        let (wanted, conditions) =
            (list(search.wanted.iter().map(|at| &self.columns[*at])), joined(conditions, " AND "));
        let limit = search.limit.map_or(-1, |limit| limit as i64);
        let (sql, mut found) =
            (format!("SELECT {wanted} FROM {} WHERE {conditions} LIMIT {limit}", self.name), search.builder());
        for row in 0..search.matches.rows() {
            let mut cells = Vec::new();
            for (place, at) in search.columns.iter().enumerate() {
                match search.is_exact(place) {
                    true => self.slots[*at].write(search.matches.get(row, place), &mut cells),
                    false => self.slots[*at].write(Value::Text(&search.lowered(row, place)), &mut cells),
                }
            }
            let rows = whole(page(&sql, &cells, usize::MAX)?)?;
            let mut candidates = search.builder();
            for cells in rows.rows() {
                candidates
                    .add_row()
                    .iter_mut()
                    .zip(cells)
                    .zip(&search.wanted)
                    .try_for_each(|((into, cell), at)| self.slots[*at].read(cell, into))?;
            }
            // Each only once, though it is a candidate for several.
            let candidates = search.finish(candidates)?;
            for hit in
                (0..candidates.rows()).filter(|hit| search.matching(|place| candidates.get(*hit, place)) == Some(row))
            {
                found
                    .add_row()
                    .iter_mut()
                    .enumerate()
                    .try_for_each(|(place, into)| into.push_any(candidates.get(hit, place)))?;
            }
            if search.limit.is_some_and(|limit| found.rows() >= limit) {
                break;
            }
        }
        search.finish(found)
    }

    fn encode<'a>(
        &self,
        columns: impl IntoIterator<Item = usize>,
        cell: impl Fn(usize) -> Option<Value<'a>>,
        out: &mut Vec<u8>,
    ) {
        columns.into_iter().for_each(|column| self.slots[column].write(cell(column).unwrap_or(Value::Null), out));
    }

    /// Each run must write exactly one row, or the target is no longer a copy.
    fn write_each(&self, sql: &str, cells: &[u8], label: impl Fn(usize) -> String) -> Result<()> {
        if cells.is_empty() {
            return Ok(());
        }
        let outcome = sqlite::run(sql, cells, 0).map_err(|failure| {
            let row = label(failure.run as usize);
            database::fault(failure).at(row)
        })?;
        outcome.changes.iter().position(|count| *count != 1).map_or(Ok(()), |row| Err(Fault::diverged().at(label(row))))
    }

    /// The condition for one stored row, whose parameters come after `first`.
    fn is_row(&self, first: usize) -> Result<String> {
        let identity = self.source.identity();
        let marks = |collation: &str| list((1..=identity.len()).map(|place| format!("?{}{collation}", first + place)));
        let names = list(identity.iter().map(|at| &self.columns[*at]));
        if !self.source.key.is_empty() {
            let term = |at: &usize| {
                self.definition.key().into_iter().find(|term| term.sql.eq_ignore_ascii_case(&self.columns[*at]))
            };
            let same = identity.iter().zip(first + 1..).map(|(at, mark)| {
                let collation =
                    term(at).map(|term| format!(" COLLATE {}", identifier(&term.collation))).unwrap_or_default();
                format!("{} = ?{mark}{collation}", self.columns[*at])
            });
            return Ok(joined(same, " AND "));
        }
        // 1 and 1.0 are equal, but only a column with no affinity can hold both.
        let loose = (0..identity.len()).filter(|at| self.slots[*at].affinity == Affinity::None);
        let types: String =
            loose.map(|at| format!(" AND typeof({}) = typeof(?{})", self.columns[at], first + at + 1)).collect();
        let no_rowid = || {
            Fault::needs_operator(
                "target-not-ready",
                format!("table {} has neither a key nor a row id", self.source.name),
            )
        };
        let rowid = identifier(self.definition.rowid.as_ref().ok_or_else(no_rowid)?);
        Ok(format!(
            "{rowid} = (SELECT {rowid} FROM {} WHERE ({names}) IS ({}){types} LIMIT 1)",
            self.name,
            marks(" COLLATE BINARY")
        ))
    }

    fn delete(&self, rows: &[&NetRow<'_>]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let (identity, mut cells) = (self.source.identity(), Vec::new());
        rows.iter().for_each(|row| self.encode(identity.iter().copied(), |column| row.get(column), &mut cells));
        let needs_index = self.source.key.is_empty() && rows.len() > ROWS_FOUND_BY_SCANS;
        if needs_index {
            run(&format!(
                "CREATE INDEX _sqlflow_lookup ON {} ({})",
                self.name,
                list(self.columns.iter().map(|it| format!("{it} COLLATE BINARY")))
            ))?;
        }
        let sql = format!("DELETE FROM {} WHERE {}", self.name, self.is_row(0)?);
        self.write_each(&sql, &cells, |row| self.source.row_label(|column| rows[row].get(column)))?;
        if needs_index { run("DROP INDEX _sqlflow_lookup") } else { Ok(()) }
    }

    fn update(&self, updates: &[Update<'_>], keys_changed: bool) -> Result<()> {
        if updates.is_empty() {
            return Ok(());
        }
        if keys_changed {
            return self.replace(updates);
        }
        run("SAVEPOINT in_place")?;
        match self.update_in_place(updates) {
            // SQLite checks uniqueness row by row.
            Err(fault) if fault.code == REFUSED => run("ROLLBACK TO in_place").and_then(|()| self.replace(updates))?,
            outcome => outcome?,
        }
        run("RELEASE in_place")
    }

    fn update_in_place(&self, updates: &[Update<'_>]) -> Result<()> {
        let identity = self.source.identity();
        let given = |update: &Update<'_>| {
            (0..self.columns.len())
                .filter(|at| update.new.get(*at).is_some() && !identity.contains(at))
                .collect::<Vec<_>>()
        };
        for alike in updates.chunk_by(|one, other| given(one) == given(other)) {
            // A row with nothing else must still be there.
            let (assigned, mut cells) =
                (Some(given(&alike[0])).filter(|it| !it.is_empty()).unwrap_or(identity.clone()), Vec::new());
            for Update { stored, new } in alike {
                self.encode(assigned.iter().copied(), |column| new.get(column), &mut cells);
                self.encode(identity.iter().copied(), |column| stored.get(column), &mut cells);
            }
            let assignments = list(assigned.iter().map(|at| format!("{} = ?", self.columns[*at])));
            let sql = format!("UPDATE OR ABORT {} SET {assignments} WHERE {}", self.name, self.is_row(assigned.len())?);
            self.write_each(&sql, &cells, |row| self.source.row_label(|column| alike[row].stored.get(column)))?;
        }
        Ok(())
    }

    /// The source's columns and then those that only the target has, quoted. SQLite takes no notice of a name's case.
    fn all_columns(&self) -> Vec<String> {
        let stored = self.definition.carried().map(|column| identifier(&column.name));
        let own = stored.filter(|name| !self.columns.iter().any(|known| known.eq_ignore_ascii_case(name)));
        self.columns.iter().cloned().chain(own).collect()
    }

    /// Takes all the rows out before it puts any back, so keys and unique values can trade places.
    fn replace(&self, updates: &[Update<'_>]) -> Result<()> {
        let all = self.all_columns();
        let (select, mut cells) =
            (format!("SELECT {} FROM {} WHERE {}", list(&all), self.name, self.is_row(0)?), Vec::new());
        for Update { stored, new } in updates {
            let given = |column| if column < self.columns.len() { new.get(column) } else { None };
            let mut key = Vec::new();
            self.encode(self.source.identity(), |column| stored.get(column), &mut key);
            let found = (0..all.len())
                .any(|column| given(column).is_none())
                .then(|| page(&select, &key, usize::MAX))
                .transpose()?;
            let kept = found.as_ref().and_then(|found| found.rows().next());
            for column in 0..all.len() {
                match given(column) {
                    Some(value) => self.slots[column].write(value, &mut cells),
                    None => kept.as_ref().map_or(Cell::Null, |kept| kept[column]).write(&mut cells),
                }
            }
        }
        self.delete(&updates.iter().map(|update| &update.stored).collect::<Vec<_>>())?;
        let sql =
            format!("INSERT OR ABORT INTO {} ({}) VALUES ({})", self.name, list(&all), list(all.iter().map(|_| "?")));
        self.write_each(&sql, &cells, |row| self.source.row_label(|column| updates[row].new.get(column)))
    }
}

#[cfg(test)]
mod tests {
    use sqlflow_sdk::{Column, LogicalType};

    use super::*;
    use crate::schema::TableColumn;

    /// Named twice in an INSERT, a row id column would take the second value, which is the old key.
    #[test]
    fn a_column_that_the_target_spells_in_another_case_is_not_its_own() {
        let column = |name: &str| TableColumn {
            name: name.into(),
            declared: "INTEGER".into(),
            is_nullable: true,
            has_default: false,
            is_generated: false,
        };
        let table = TargetTable {
            source: Table::new(1, "t", vec![Column::new("id", LogicalType::Int64)]),
            definition: Definition { columns: vec![column("ID"), column("extra")], ..Definition::default() },
            name: identifier("t"),
            columns: vec![identifier("id")],
            slots: Vec::new(),
        };
        assert_eq!(table.all_columns(), ["id", "extra"].map(identifier));
    }
}
