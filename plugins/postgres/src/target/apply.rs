//! Writes one table's net changes: its deletes, updates and inserts, each as one statement.

use sqlflow_sdk::batch::Value;
use sqlflow_sdk::{Fault, NetChanges, NetRow, Result, Update};

use super::copy::Copier;
use super::table::TargetTable;
use super::unnest::Unnest;
use crate::columns::Identity;
use crate::form::Form;
use crate::sql::list;
use crate::wire::{Connection, Pipeline, sqlstate};

pub enum Sink<'a> {
    /// Each statement is run and checked in turn.
    Now(&'a mut Connection),
    /// The statements that usually do are only queued.
    Later(&'a mut Pipeline),
}

pub fn write(sink: &mut Sink<'_>, copier: &mut Copier, table: &TargetTable, net: &NetChanges<'_>) -> Result<()> {
    let Sink::Now(connection) = sink else { return write_sets(sink, copier, table, net) };
    connection.run("SAVEPOINT whole")?;
    let fault = match write_sets(&mut Sink::Now(connection), copier, table, net) {
        Err(fault) if is_refusal(&fault) => fault,
        outcome => return outcome.and_then(|()| connection.run("RELEASE whole").map(drop)),
    };
    Err(net.blame(&table.source, fault, |part| {
        connection.run("ROLLBACK TO whole")?;
        Ok(write_sets(&mut Sink::Now(connection), copier, table, part).err())
    })?)
}

/// A bad value, a broken constraint, or a row that is too large for an index.
fn is_refusal(fault: &Fault) -> bool {
    ["22", "23", "54"].iter().any(|class| sqlstate(fault).starts_with(class))
}

fn write_sets(sink: &mut Sink<'_>, copier: &mut Copier, table: &TargetTable, net: &NetChanges<'_>) -> Result<()> {
    let locate = |fault: Fault| {
        if sqlstate(&fault).is_empty() { fault } else { fault.at(format!("table {}", table.source.label())) }
    };
    if !net.deletes.is_empty() {
        let rows: Vec<_> = net.deletes.iter().collect();
        let delete = if table.source.key.is_empty() { delete_copies } else { delete_keys };
        delete(sink, table, &rows).map_err(locate)?;
    }
    if !net.updates.is_empty() {
        update(sink, table, &net.updates, net.keys_changed).map_err(locate)?;
    }
    if !net.inserts.is_empty() {
        copier.insert(sink, table, &net.inserts)?;
    }
    Ok(())
}

/// The rows of `s`, and the condition that joins each to its row of the table `t`.
struct Keyed<'r, 'a> {
    rows: Vec<&'r NetRow<'a>>,
    set: Unnest,
    join: String,
}

impl<'r, 'a> Keyed<'r, 'a> {
    fn new(table: &TargetTable, rows: Vec<&'r NetRow<'a>>) -> Result<Self> {
        let mut set = Unnest::new(rows.len());
        let conditions = table.source.key.iter().map(|index| {
            let index = usize::from(*index);
            Ok(equal(table, index, &set.column(table, index, &rows)?))
        });
        let join = conditions.collect::<Result<Vec<_>>>()?.join(" AND ");
        Ok(Self { rows, set, join })
    }

    fn run(&self, sink: &mut Sink<'_>, table: &TargetTable, sql: &str) -> Result<()> {
        let (relation, name, join) = (self.set.relation(), &table.name, &self.join);
        let find = format!(
            "SELECT place FROM {relation} WHERE (SELECT count(*) FROM ONLY {name} t WHERE {join}) <> 1 LIMIT 1"
        );
        on_every_row(sink, table, &self.set, &self.rows, sql, &find)
    }
}

/// Runs a statement that must affect one stored row for each of `rows`, or the target is no longer a copy.
/// If it fails, it is undone; `find` then gives the place of a row that is at fault.
fn on_every_row(
    sink: &mut Sink<'_>,
    table: &TargetTable,
    set: &Unnest,
    rows: &[&NetRow<'_>],
    sql: &str,
    find: &str,
) -> Result<()> {
    let connection = match sink {
        Sink::Later(pipeline) => return pipeline.execute(sql, &set.parameters(), rows.len()),
        Sink::Now(connection) => connection,
    };
    let run = |server: &mut Connection| match set.execute(server, sql)? {
        affected if affected == rows.len() => Ok(()),
        _ => Err(Fault::diverged()),
    };
    match connection.attempt(run)? {
        Err(fault) if sqlstate(&fault).is_empty() => {
            let row = set.find(connection, find)?.map(|place| rows[place]);
            Err(fault.at(table.source.row_label(|column| row?.get(column))))
        }
        outcome => outcome,
    }
}

pub fn equal(table: &TargetTable, index: usize, value: &str) -> String {
    let column = &table.columns[index];
    let (base, schema) = (&column.catalog.base_name, &column.catalog.equality_schema);
    format!("t.{}::{base} OPERATOR({schema}.=) {value}::{base}", column.name)
}

fn delete_keys(sink: &mut Sink<'_>, table: &TargetTable, rows: &[&NetRow<'_>]) -> Result<()> {
    let keyed = Keyed::new(table, rows.to_vec())?;
    keyed.run(
        sink,
        table,
        &format!("DELETE FROM ONLY {} t USING {} WHERE {}", table.name, keyed.set.for_lookups(), keyed.join),
    )
}

/// Without a key, rows are matched by their text: some types have no equality, and others call different values equal.
fn delete_copies(sink: &mut Sink<'_>, table: &TargetTable, rows: &[&NetRow<'_>]) -> Result<()> {
    let mut set = Unnest::new(rows.len());
    let (mut cells, mut narrowing) = (Vec::new(), String::new());
    for (index, column) in table.columns.iter().enumerate() {
        let value = set.column(table, index, rows)?;
        cells.push(format!("{value}::{}", column.catalog.base_name));
        // Where plain equality is sure to hold, it lets the server use an index, or skip the text of most rows.
        let comparable = column.form.has_binary() && column.form != Form::Json;
        if comparable && rows.iter().all(|row| row.get(index) != Some(Value::Null)) {
            narrowing += &format!(" AND {}", equal(table, index, &value));
        }
    }
    let (name, relation, cells) = (&table.name, set.relation(), list(cells));
    let stored = list(table.columns.iter().map(|column| format!("t.{}", column.name)));
    let wanted = format!(
        "WITH wanted AS (
             SELECT DISTINCT ON (image) *, count(*) OVER (PARTITION BY image) AS copies
             FROM (SELECT *, ROW({cells})::text COLLATE \"C\" AS image FROM {relation}) s)"
    );
    let join = format!("ROW({stored})::text COLLATE \"C\" = s.image{narrowing}");
    let delete = format!(
        "{wanted} DELETE FROM ONLY {name} WHERE ctid = ANY (ARRAY(
             SELECT tid FROM (SELECT t.ctid AS tid, s.copies, row_number() OVER (PARTITION BY s.place) AS copy
                              FROM wanted s JOIN ONLY {name} t ON {join}) found
             WHERE copy <= copies))"
    );
    let find = format!(
        "{wanted} SELECT place FROM wanted s WHERE (SELECT count(*) FROM ONLY {name} t WHERE {join}) < copies LIMIT 1"
    );
    on_every_row(sink, table, &set, rows, &delete, &find)
}

fn update(sink: &mut Sink<'_>, table: &TargetTable, updates: &[Update<'_>], keys_changed: bool) -> Result<()> {
    let mut keyed = Keyed::new(table, updates.iter().map(|update| &update.stored).collect())?;
    let new_rows: Vec<_> = updates.iter().map(|update| &update.new).collect();
    // By column, its new value; None where every row keeps the stored one.
    let mut values = Vec::new();
    for (index, column) in table.columns.iter().enumerate() {
        let absent = new_rows.iter().map(|row| row.get(index).is_none());
        if absent.clone().all(|absent| absent) || (!keys_changed && table.source.key.contains(&(index as u16))) {
            values.push(None);
            continue;
        }
        let value = format!("{}::{}", keyed.set.column(table, index, &new_rows)?, column.catalog.base_name);
        values.push(Some(match absent.clone().any(|absent| absent) {
            true => format!(
                "CASE WHEN {} THEN t.{}::{} ELSE {value} END",
                keyed.set.flags(absent),
                column.name,
                column.catalog.base_name
            ),
            false => value,
        }));
    }
    let changed = || table.columns.iter().zip(&values).filter_map(|(column, value)| Some((column, value.as_ref()?)));
    if changed().next().is_none() {
        return Ok(());
    }
    // The server checks uniqueness row by row, and lets no update set a column that is always an identity.
    if !keys_changed && changed().all(|(column, _)| column.catalog.identity != Some(Identity::Always)) {
        let assignments = list(changed().map(|(column, value)| format!("{} = {value}", column.name)));
        let sql = format!(
            "UPDATE ONLY {} t SET {assignments} FROM {} WHERE {}",
            table.name,
            keyed.set.for_lookups(),
            keyed.join
        );
        match keyed.run(sink, table, &sql) {
            Err(fault) if matches!(sqlstate(&fault), "23505" | "23P01") => {}
            outcome => return outcome,
        }
    }
    keyed.run(sink, table, &replace_statement(table, &keyed, values))
}

/// Takes all the rows out before it puts any back, so keys and unique values can trade places.
fn replace_statement(table: &TargetTable, keyed: &Keyed<'_, '_>, values: Vec<Option<String>>) -> String {
    let names = table.columns.iter().map(|column| &column.name).chain(&table.extra_columns);
    let values = values.into_iter().chain(std::iter::repeat(None));
    let returned =
        names.clone().zip(values).map(|(name, value)| format!("{} AS {name}", value.unwrap_or(format!("t.{name}"))));
    let (name, relation, join, returned, names) =
        (&table.name, keyed.set.for_lookups(), &keyed.join, list(returned), list(names));
    format!(
        "WITH gone AS (DELETE FROM ONLY {name} t USING {relation} WHERE {join} RETURNING {returned})
         INSERT INTO {name} ({names}) OVERRIDING SYSTEM VALUE SELECT * FROM gone WHERE (SELECT count(*) FROM gone) > 0"
    )
}
