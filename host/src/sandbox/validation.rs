//! Checks what a source hands over before the host relies on it. A bad batch must not get into a spool, where it would
//! outlast the version of the plugin that made it.

use std::collections::{BTreeMap, BTreeSet};

use sqlflow_batch::{NamePattern, Operation, RowsReader, Value};
use sqlflow_control::status::Fault;

use super::model::{
    Catalog, ChangeBatch, Changes, Digits, LogicalType, Position, Revision, Rows, Table, TableChanges, TableId,
};

const MAX_POSITION_BYTES: usize = 64 << 10;
const MAX_COLUMNS: usize = 8192;
const MAX_NAME_BYTES: usize = 1024;

type Verdict<T = ()> = Result<T, String>;

pub fn refusal(side: &str, why: String) -> Fault {
    Fault::needs_operator("malformed-batch", format!("{side}: the connector gave {why:.2000}"))
        .with_advice("Only this pipeline has stopped. Report this to the connector's author.")
}

/// A catalog in another connector's dialect would have that one run this one's SQL.
pub fn catalog(catalog: &Catalog, dialect: &str) -> Verdict {
    if catalog.dialect != dialect {
        return Err(format!("a catalog in the dialect `{}`, where its own name belongs", catalog.dialect));
    }
    let ids: BTreeSet<_> = catalog.tables.iter().map(|table| table.id).collect();
    if ids.len() < catalog.tables.len() {
        return Err("two tables with the same id".to_owned());
    }
    catalog.tables.iter().try_for_each(table)
}

/// What is excluded must stay behind whether or not a plugin has looked at the patterns. A partition goes with its table.
pub fn keep_chosen(catalog: &mut Catalog, included: &[String], excluded: &[String]) {
    let parse = |texts: &[String]| Vec::from_iter(texts.iter().filter_map(|text| NamePattern::parse(text)));
    let (wanted, unwanted) = (parse(included), parse(excluded));
    let by_id: BTreeMap<_, _> = catalog.tables.iter().map(|table| (table.id, table)).collect();
    let is_named = |table: &Table, patterns: &[NamePattern]| {
        let line = std::iter::successors(Some(table), |child| by_id.get(&child.parent?).copied());
        line.take(by_id.len()).any(|it| patterns.iter().any(|pattern| pattern.matches(&[&it.schema, &it.name])))
    };
    let chosen =
        catalog.tables.iter().filter(|it| (included.is_empty() || is_named(it, &wanted)) && !is_named(it, &unwanted));
    let chosen: BTreeSet<_> = chosen.map(|table| table.id).collect();
    catalog.tables.retain(|table| chosen.contains(&table.id));
}

pub fn table(table: &Table) -> Verdict {
    let has_bad_digits = |logical_type| matches!(logical_type, LogicalType::Decimal(Digits { precision, scale }) if !(1..=38).contains(&precision) || scale > precision);
    let mut names = [&table.schema, &table.name].into_iter().chain(table.columns.iter().map(|column| &column.name));
    let why = if table.columns.len() > MAX_COLUMNS {
        format!("over {MAX_COLUMNS} columns")
    } else if names.any(|name| name.len() > MAX_NAME_BYTES) {
        format!("a name of over {MAX_NAME_BYTES} bytes")
    } else if table.key.iter().any(|place| usize::from(*place) >= table.columns.len()) {
        "a key on a column that it lacks".to_owned()
    } else if table.columns.iter().any(|column| has_bad_digits(column.logical_type)) {
        "a decimal that does not have 1 to 38 digits, with at most that many after the point".to_owned()
    } else {
        return Ok(());
    };
    Err(format!("the table {:.200} with {why}", table.label()))
}

fn position(position: &Position) -> Verdict {
    let fits = position.source.len() + position.resume.len() <= MAX_POSITION_BYTES;
    fits.then_some(()).ok_or_else(|| "a position of over 64 KiB".to_owned())
}

pub fn rows(table: &Table, rows: &Rows) -> Verdict {
    let decoded = RowsReader::decode(rows.arrow.clone(), &table.cell_types()).map_err(|error| of(table, error))?;
    require_count(table, rows, decoded.rows())?;
    require_values(table, decoded.rows(), |row, column| Some(decoded.get(row, column)))
}

/// The tables of a stream.
pub struct Tables(BTreeMap<TableId, Table>);

impl Tables {
    pub fn of(catalog: &Catalog) -> Tables {
        Tables(catalog.tables.iter().map(|table| (table.id, table.clone())).collect())
    }

    pub fn follow(&mut self, ChangeBatch { transactions, changes, end }: &ChangeBatch) -> Verdict {
        end.as_ref().map_or(Ok(()), position)?;
        // With none it would be taken for the host's own, or never for a replay.
        if matches!(changes, Changes::Truncate(_) | Changes::Reload(_) | Changes::Cascade(_)) && transactions.len() != 1
        {
            return Err("a truncate, a cascade or a reload that does not belong to exactly one transaction".to_owned());
        }
        match changes {
            Changes::Heartbeat | Changes::Restamp(_) => Ok(()),
            Changes::Truncate(ids) | Changes::Reload(ids) => ids.iter().try_for_each(|id| self.get(*id).map(drop)),
            Changes::Define(new) => table(new).map(|()| drop(self.0.insert(new.id, new.clone()))),
            Changes::Rows(parts) => {
                let mut numbers = Vec::new();
                parts.iter().try_for_each(|part| self.numbers(part).map(|own| numbers.extend(own)))?;
                numbers.sort_unstable();
                let counted: u64 = transactions.iter().map(|transaction| u64::from(transaction.changes)).sum();
                numbers.iter().map(|number| u64::from(*number)).eq(0..counted).then_some(()).ok_or_else(|| {
                    format!(
                        "{} changes that are not numbered from 0 as the {counted} of their transactions",
                        numbers.len()
                    )
                })
            }
            Changes::Cascade(cascade) => {
                let whole = self.get(cascade.table)?;
                let columns = cascade.columns.iter().map(|place| whole.columns.get(usize::from(*place)).cloned());
                let columns = columns.collect::<Option<_>>().ok_or("a cascade along a column that its table lacks")?;
                let part = Table { columns, key: Vec::new(), ..whole.clone() };
                rows(&part, &cascade.matches)?;
                cascade.replacements.iter().try_for_each(|new| {
                    rows(&part, new).and_then(|()| require_count(whole, new, cascade.matches.count as usize))
                })
            }
        }
    }

    pub fn revision(&self, revision: &Revision, dialect: &str) -> Verdict {
        catalog(&revision.catalog, dialect).and_then(|()| position(&revision.position))?;
        for new in &revision.catalog.tables {
            let Some(succession) = revision.successions.iter().find(|it| it.table == new.id) else {
                let old = self.get(new.id)?;
                let is_same = (&old.schema, &old.name, &old.columns, &old.key)
                    == (&new.schema, &new.name, &new.columns, &new.key);
                is_same
                    .then_some(())
                    .ok_or_else(|| format!("the table {:.200} changed, with no succession", new.label()))?;
                continue;
            };
            let width = succession.former.map_or(Ok(0), |id| self.get(id).map(|old| old.columns.len()))?;
            let origins = &succession.origins;
            if origins.len() != new.columns.len() || origins.iter().flatten().any(|place| usize::from(*place) >= width)
            {
                return Err(format!("a succession of {:.200} whose origins do not fit its columns", new.label()));
            }
            let keyless = Table { key: Vec::new(), ..new.clone() };
            succession
                .fill
                .iter()
                .try_for_each(|fill| rows(&keyless, fill).and_then(|()| require_count(new, fill, 1)))?;
        }
        Ok(())
    }

    fn numbers(&self, TableChanges { table, rows, .. }: &TableChanges) -> Verdict<Vec<u32>> {
        let table = self.get(*table)?;
        let changes = sqlflow_batch::Changes::decode(rows.arrow.clone(), &table.cell_types())
            .map_err(|error| of(table, error))?;
        let operations = changes.operations().iter().enumerate();
        require_count(table, rows, operations.len())?;
        require_values(table, operations.len(), |row, column| changes.get(row, column))?;
        let numbers: Vec<_> =
            operations.filter(|(_, it)| **it != Operation::Before).map(|(row, _)| changes.number(row)).collect();
        if numbers.is_sorted() { Ok(numbers) } else { Err(of(table, "they are not in the order of their numbers")) }
    }

    fn get(&self, id: TableId) -> Verdict<&Table> {
        self.0
            .get(&id)
            .ok_or_else(|| format!("changes to the table with id {id}, which is not in the stream's catalog"))
    }
}

/// A target might make up a key for a NULL.
fn require_values<'a>(table: &Table, rows: usize, cell: impl Fn(usize, usize) -> Option<Value<'a>>) -> Verdict {
    let has_null = |place: &usize| (0..rows).any(|row| cell(row, *place) == Some(Value::Null));
    let Some(place) = table.key.iter().map(|place| usize::from(*place)).find(has_null) else { return Ok(()) };
    Err(of(table, format!("a row has NULL in the key column {}", table.columns[place].name)))
}

fn require_count(table: &Table, rows: &Rows, found: usize) -> Verdict {
    let stated = rows.count as usize;
    if stated == found {
        Ok(())
    } else {
        Err(of(table, format!("it says that it has {stated} rows, where {found} belong")))
    }
}

fn of(table: &Table, why: impl std::fmt::Display) -> String {
    format!("a bad batch for the table {}: {why}", table.label())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shop(dialect: &str) -> Catalog {
        let table = |id, name, parent| Table { parent, ..Table::new(id, name, Vec::new()) };
        let tables = vec![table(1, "orders", None), table(2, "part_1", Some(1)), table(3, "private", None)];
        Catalog { dialect: dialect.into(), native: String::new(), tables, notes: Vec::new() }
    }

    #[test]
    fn a_catalog_in_anothers_dialect_is_refused() {
        assert_eq!(catalog(&shop("acme"), "acme"), Ok(()));
        assert!(catalog(&shop("postgres"), "acme").unwrap_err().contains("dialect `postgres`"));
    }

    #[test]
    fn tables_outside_the_patterns_stay_behind() {
        let kept = |included: &[&str], excluded: &[&str]| {
            let [included, excluded] =
                [included, excluded].map(|it| Vec::from_iter(it.iter().map(ToString::to_string)));
            let mut catalog = shop("acme");
            keep_chosen(&mut catalog, &included, &excluded);
            Vec::from_iter(catalog.tables.iter().map(|table| table.id))
        };
        assert_eq!(
            [kept(&["orders"], &[]), kept(&[], &["priv*"]), kept(&[], &["orders"])],
            [&[1, 2][..], &[1, 2], &[3]]
        );
    }
}
