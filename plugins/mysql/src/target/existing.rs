//! The target's tables as they are.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use sqlflow_sdk::batch::CellType;
use sqlflow_sdk::{Fault, ForeignKey, Result, Table, TableId};

use super::encode::Field;
use super::fit::misfit;
use crate::columns;
use crate::labels;
use crate::native::{self, NativeTable};
use crate::sql::{identifier, list, literal};
use crate::wire::Connection;

/// The engine of a table, or what else has that name.
fn kind(connection: &mut Connection, name: &str) -> Result<Option<String>> {
    let sql = format!(
        "SELECT if(table_type = 'BASE TABLE', engine, lower(table_type)) FROM information_schema.tables
         WHERE table_schema = database() AND table_name = {}",
        literal(name)
    );
    Ok(connection.column(&sql)?.pop())
}

pub fn exists(connection: &mut Connection, table: &str) -> Result<bool> {
    Ok(kind(connection, table)?.is_some())
}

pub fn has_rows(connection: &mut Connection, table: &str) -> Result<bool> {
    Ok(!connection.rows(&format!("SELECT 1 FROM {} LIMIT 1", identifier(table)))?.is_empty())
}

/// Triggers would fire for replicated rows too, and the source's own have already done their work.
pub fn trigger_problem(connection: &mut Connection, table: &str) -> Result<Option<String>> {
    let triggers = connection.column(&format!(
        "SELECT trigger_name FROM information_schema.triggers
         WHERE event_object_schema = database() AND event_object_table = {}",
        literal(table)
    ))?;
    let drops: String = triggers.iter().map(|name| format!("\nDROP TRIGGER {};", identifier(name))).collect();
    Ok((!drops.is_empty()).then(|| {
        format!("Table {table} has triggers, which would fire for replicated rows. Make them again after cutover, and run:{drops}")
    }))
}

pub struct TargetTable {
    pub source: Table,
    pub cell_types: Vec<CellType>,
    /// Quoted.
    pub name: String,
    /// One for each of the source's columns, and then those that only the target has.
    pub fields: Vec<Field>,
}

impl TargetTable {
    /// The inner error lists why the target's table cannot take the source's rows.
    pub fn read(connection: &mut Connection, source: &Table) -> Result<std::result::Result<Self, Vec<String>>> {
        let table = &source.name;
        match kind(connection, table)? {
            Some(engine) if engine == "InnoDB" => {}
            Some(other) => {
                return Ok(Err(vec![format!("{table} is {other} on the target, and must be an InnoDB table.")]));
            }
            None => return Ok(Err(vec![format!("Table {table} is missing on the target.")])),
        }
        let mut present = columns::of_table(connection, table)?;
        labels::mend_garbled(connection, table, &mut present)?;
        let (mut fields, mut problems) = (Vec::new(), Vec::new());
        for from in native::decode::<NativeTable>(&source.native)?.columns {
            let to = present.extract_if(.., |column| column.is_named(&from.name)).next();
            let wrong = to
                .as_ref()
                .map_or((!from.is_generated).then(|| "is missing on the target".into()), |to| misfit(&from, to));
            problems.extend(wrong.map(|why| format!("Column {table}.{} {why}.", from.name)));
            fields.extend(to.filter(|_| !from.is_generated).map(|to| Field::new(&from, to)));
        }
        let own = present.into_iter().filter(|column| !column.is_generated);
        fields.extend(own.map(Field::unconverted));
        let found = Self { source: source.clone(), cell_types: source.cell_types(), name: identifier(table), fields };
        Ok(if problems.is_empty() { Ok(found) } else { Err(problems) })
    }

    /// The fields that the source gives values for.
    pub fn carried(&self) -> &[Field] {
        &self.fields[..self.cell_types.len()]
    }

    pub fn key(&self) -> impl Iterator<Item = usize> + Clone {
        self.source.key.iter().map(|place| usize::from(*place))
    }

    /// Assignments that keep the server from stamping the columns of `t` that are not among `assigned`.
    pub fn unstamped(&self, assigned: &[usize]) -> impl Iterator<Item = String> {
        let stamped =
            self.fields.iter().enumerate().filter(|(at, it)| it.column.updates_itself && !assigned.contains(at));
        stamped.map(|(_, field)| format!("t.{0} = t.{0}", field.name))
    }
}

/// Someone may alter a table or give it a trigger at any time. So each transaction first touches a table that it
/// writes, which locks its definition, and checks that it is still as it is known.
pub struct Tables {
    sources: BTreeMap<TableId, Table>,
    /// Each with the server's description of its columns.
    known: BTreeMap<TableId, (Vec<u8>, Rc<TargetTable>)>,
    guarded: BTreeSet<TableId>,
    /// By parent, each key with its child.
    cascading: BTreeMap<TableId, Vec<(TableId, ForeignKey)>>,
}

impl Tables {
    pub fn new(sources: Vec<Table>) -> Self {
        let mut cascading = BTreeMap::<_, Vec<_>>::new();
        for child in &sources {
            let keys =
                child.foreign_keys.iter().filter(|key| key.unlogged_on_delete.or(key.unlogged_on_update).is_some());
            keys.for_each(|key| cascading.entry(key.references).or_default().push((child.id, key.clone())));
        }
        let sources = sources.into_iter().map(|table| (table.id, table)).collect();
        Self { sources, known: BTreeMap::new(), guarded: BTreeSet::new(), cascading }
    }

    pub fn cascading_from(&self, parent: TableId) -> &[(TableId, ForeignKey)] {
        self.cascading.get(&parent).map_or(&[], Vec::as_slice)
    }

    pub fn sources(&self) -> impl Iterator<Item = &Table> {
        self.sources.values()
    }

    pub fn source(&self, id: TableId) -> Result<&Table> {
        self.sources.get(&id).ok_or_else(|| Fault::unknown_table(id))
    }

    pub fn is_guarded(&self, id: TableId) -> bool {
        self.guarded.contains(&id)
    }

    /// In an open transaction.
    pub fn guard(&mut self, connection: &mut Connection, id: TableId) -> Result<Rc<TargetTable>> {
        if self.guarded.insert(id) {
            let source = self.source(id)?;
            let names = list(source.columns.iter().map(|column| identifier(&column.name)));
            let shape = connection.shape(&format!("SELECT t.*, {names} FROM {} t LIMIT 0", identifier(&source.name)));
            Fault::unless_ready(trigger_problem(connection, &source.name)?.as_slice())?;
            if self.known.get(&id).is_none_or(|(known, _)| shape.as_ref() != Ok(known)) {
                match TargetTable::read(connection, source)? {
                    Ok(table) => drop(self.known.insert(id, (shape?, Rc::new(table)))),
                    Err(problems) => Fault::unless_ready(&problems)?,
                }
            }
        }
        Ok(self.known[&id].1.clone())
    }

    pub fn end_transaction(&mut self) {
        self.guarded.clear();
    }
}
