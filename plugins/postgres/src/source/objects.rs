//! The extensions, types and sequences that go with the selected tables: those they need, and those that the
//! patterns match by name.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use sqlflow_sdk::{Catalog, Counter, Result, TablePatterns};

use super::dependencies::{Class, Dependencies};
use super::relations::Relation;
use crate::native::{self, Address, NativeCatalog, NativeTable, Object, Piece, Sequence};
use crate::sql::qualified;
use crate::wire::Connection;

#[derive(Deserialize)]
pub struct SequenceRow {
    schema: String,
    name: String,
    type_name: String,
    description: String,
    pub options: String,
    /// Whether it is made by its identity column.
    pub identity: bool,
    pub owner: Option<(u32, String)>,
}

impl SequenceRow {
    pub fn quoted(&self) -> String {
        qualified(&self.schema, &self.name)
    }

    fn object(&self) -> Object {
        let names = vec![self.schema.clone(), self.name.clone()];
        let sql = format!("CREATE SEQUENCE {} AS {} {}", self.quoted(), self.type_name, self.options);
        Object {
            address: Address {
                kind: "sequence".into(),
                names,
                arguments: vec![],
                description: self.description.clone(),
            },
            schema: self.schema.clone(),
            create: Piece { sql, needs: vec![] },
            additions: vec![],
            shape: None,
            used_by: None,
        }
    }
}

#[derive(Deserialize)]
struct ObjectRow {
    class: Class,
    oid: u32,
    schema: String,
    name: String,
    /// Where a composite type keeps its attributes.
    relation_oid: u32,
    create_sql: String,
    constraints: Vec<(u32, String)>,
    address: Address,
}

pub fn sequences(connection: &mut Connection) -> Result<Vec<SequenceRow>> {
    connection.query(include_str!("sequences.sql"), &[])
}

pub fn discover(
    connection: &mut Connection,
    patterns: &TablePatterns,
    selected: &[Relation],
    natives: &[NativeTable],
    sequences: &[SequenceRow],
) -> Result<(Vec<Object>, Vec<Sequence>)> {
    let rows: Vec<ObjectRow> = connection.query(include_str!("objects.sql"), &[])?;
    let mut closure = Closure { candidates: candidates(connection, &rows, sequences)?, ordered: Vec::new() };
    // Columns first, so that whatever their values depend on is marked as used.
    for (relation, native) in selected.iter().zip(natives) {
        let needs = native.columns.iter().flat_map(|column| &column.definition.needs);
        needs.for_each(|need| closure.take(&need.description, Some(&relation.label())));
    }
    for need in natives.iter().flat_map(NativeTable::needs) {
        closure.take(&need.description, None);
    }
    for row in rows.iter().filter(|row| patterns.matches(&row.schema, &row.name)) {
        closure.take(&row.address.description, None);
    }
    let tables: HashSet<_> = selected.iter().map(|relation| relation.oid).collect();
    let mut kept = Vec::new();
    for row in sequences {
        let owner = row.owner.clone().filter(|(table, _)| tables.contains(table));
        let needed = !row.identity && !closure.candidates.contains_key(&row.description);
        if needed || owner.is_some() || (row.owner.is_none() && patterns.matches(&row.schema, &row.name)) {
            closure.take(&row.description, None);
            kept.push(Sequence { schema: row.schema.clone(), name: row.name.clone(), owner });
        }
    }
    Ok((closure.ordered, kept))
}

fn candidates(
    connection: &mut Connection,
    rows: &[ObjectRow],
    sequences: &[SequenceRow],
) -> Result<HashMap<String, Object>> {
    let oids =
        rows.iter().flat_map(|row| row.constraints.iter().map(|(oid, _)| *oid).chain([row.oid, row.relation_oid]));
    let dependencies = Dependencies::read(connection, oids)?;
    let types = rows.iter().filter(|row| row.class == Class::Type);
    let shapes = native::type_shapes(connection, types.map(|row| &row.address.names[0]))?;
    let objects = rows.iter().map(|row| {
        let mut create = dependencies.piece(row.create_sql.clone(), row.class, row.oid);
        create.needs.extend(dependencies.of(Class::Relation, row.relation_oid, None));
        let additions =
            row.constraints.iter().map(|(oid, sql)| dependencies.piece(sql.clone(), Class::Constraint, *oid));
        Object {
            address: row.address.clone(),
            schema: row.schema.clone(),
            create,
            additions: additions.collect(),
            shape: shapes.get(&row.address.names[0]).cloned(),
            used_by: None,
        }
    });
    let sequences = sequences.iter().filter(|sequence| !sequence.identity).map(SequenceRow::object);
    Ok(objects.chain(sequences).map(|object| (object.address.description.clone(), object)).collect())
}

/// Moves objects from `candidates` to `ordered`, each after those that it needs.
struct Closure {
    candidates: HashMap<String, Object>,
    ordered: Vec<Object>,
}

impl Closure {
    fn take(&mut self, description: &str, used_by: Option<&str>) {
        let Some(object) = self.candidates.remove(description) else { return };
        for need in object.needs() {
            self.take(&need.description, used_by);
        }
        self.ordered.push(Object { used_by: used_by.map(str::to_owned), ..object });
    }
}

/// Where each sequence that has been used stands.
pub fn counters(connection: &mut Connection, catalog: &Catalog) -> Result<Vec<Counter>> {
    let native: NativeCatalog = native::decode(&catalog.native)?;
    let mut counters = Vec::new();
    for Sequence { schema, name, owner } in native.sequences {
        let quoted = qualified(&schema, &name);
        let sql = format!(
            "SELECT last_value - CASE WHEN is_called THEN 0 ELSE seqincrement END
             FROM {quoted}, pg_sequence WHERE seqrelid = $1::regclass AND (is_called OR last_value <> seqstart)"
        );
        if let Some(last_value) = connection.values(&sql, &[&quoted])?.pop() {
            counters.push(Counter { schema, name, owner, last_value });
        }
    }
    Ok(counters)
}
