//! Reads the selected tables' definitions.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use sqlflow_sdk::{Catalog, Column, Domain, ForeignKey, Index, Result, Table, TablePatterns};

use super::dependencies::{Class, Dependencies};
use super::objects::{self, SequenceRow};
use super::publication;
use super::relations::{self, Relation};
use super::stamp::{self, TableState};
use crate::columns::{self, CatalogColumn, Identity};
use crate::native::{self, Addition, NativeCatalog, NativeColumn, NativeTable, Piece};
use crate::sql::{identifier, oid_array, qualified};
use crate::wire::{Connection, malformed};

const NAMES_PER_NOTE: usize = 30;

#[derive(Deserialize)]
struct Definition {
    oid: u32,
    estimated_rows: u64,
    partition_key: Option<String>,
    partition_bound: Option<String>,
    checks: Vec<CheckRow>,
    indexes: Vec<IndexRow>,
    foreign_keys: Vec<ForeignKeyRow>,
}

#[derive(Deserialize)]
struct CheckRow {
    oid: u32,
    name: String,
    definition: String,
    valid: bool,
}

#[derive(Deserialize)]
struct IndexRow {
    oid: u32,
    name: String,
    unique: bool,
    primary: bool,
    /// None unless it is a whole B-tree index on plain columns.
    columns: Option<Vec<i16>>,
    definition: String,
    constraint: Option<String>,
    /// The constraint, made from the index once that is built.
    adoption: Option<String>,
}

#[derive(Deserialize)]
struct ForeignKeyRow {
    name: String,
    definition: String,
    columns: Vec<i16>,
    references: u32,
    referenced_columns: Vec<String>,
}

/// Call it inside [`in_one_view`](super::watch::in_one_view).
pub fn catalog(connection: &mut Connection, patterns: &TablePatterns, publication: Option<&str>) -> Result<Catalog> {
    let (selected, unlogged): (Vec<_>, Vec<_>) =
        relations::select(connection, patterns)?.into_iter().partition(|relation| relation.logged);
    let all = relations::all(connection)?;
    let nameable = all.iter().filter(|table| table.logged || patterns.excludes(&table.schema, &table.name));
    patterns.require_all_match(&nameable.map(|table| (&*table.schema, &*table.name)).collect::<Vec<_>>())?;
    let mut schema = Schema::read(connection, &selected)?;
    for (id, member) in publication.map(|name| publication::members(connection, name)).transpose()?.unwrap_or_default()
    {
        schema.states.entry(id).and_modify(|state| state.stamp.membership = member.membership());
    }
    let mut natives: Vec<_> = selected.iter().map(|relation| schema.native(relation)).collect();
    mark_published(&selected, &schema, &mut natives);
    let (objects, sequences) = objects::discover(connection, patterns, &selected, &natives, &schema.sequences)?;
    let database_instance = connection.values::<String>(native::DATABASE_INSTANCE_SQL, &[])?.concat();
    let native = NativeCatalog { database_instance, money_digits: connection.money_digits, objects, sequences };
    let notes = left_out(connection, &selected, &unlogged, &schema)?;
    let tables = selected.iter().zip(&natives).map(|(relation, native)| schema.table(relation, native)).collect();
    Ok(Catalog { dialect: native::DIALECT.into(), native: native::encode(&native), tables, notes })
}

/// Describes partitions that were created after discovery.
pub fn partitions(connection: &mut Connection, relations: &[Relation]) -> Result<Vec<Table>> {
    let schema = Schema::read(connection, relations)?;
    Ok(relations.iter().map(|relation| schema.table(relation, &schema.native(relation))).collect())
}

/// Publishing a partitioned table takes in its future partitions. That is safe only where they inherit a primary
/// key: without a replica identity, their updates would fail.
fn mark_published(selected: &[Relation], schema: &Schema, natives: &mut [NativeTable]) {
    let mut covered = HashSet::new();
    for (relation, native) in selected.iter().zip(natives) {
        let through_parent = relation.parent.is_some_and(|parent| covered.contains(&parent));
        let has_primary_key = schema.states[&relation.oid].keys.iter().any(|key| key.primary);
        native.published = !through_parent && (!relation.partitioned || has_primary_key);
        if through_parent || native.published {
            covered.insert(relation.oid);
        }
    }
}

fn left_out(
    connection: &mut Connection,
    selected: &[Relation],
    unlogged: &[Relation],
    schema: &Schema,
) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Kind {
        kind: String,
        names: Vec<String>,
    }
    let oids = oid_array(selected.iter().map(|relation| relation.oid));
    let mut kinds: Vec<Kind> = connection.query(include_str!("left_out.sql"), &[&oids])?;
    kinds.push(Kind {
        kind: "unlogged and foreign tables".into(),
        names: unlogged.iter().map(Relation::label).collect(),
    });
    let outward = selected.iter().flat_map(|relation| {
        let keys = schema.definitions[&relation.oid].foreign_keys.iter().filter(|key| !schema.holds(key));
        keys.map(|key| format!("{} on {}", key.name, relation.label()))
    });
    kinds.push(Kind { kind: "foreign keys to tables that are not replicated".into(), names: outward.collect() });
    let notes = kinds.into_iter().filter(|kind| !kind.names.is_empty()).map(|Kind { kind, mut names }| {
        if names.len() > NAMES_PER_NOTE {
            let more = names.split_off(NAMES_PER_NOTE).len();
            names.push(format!("and {more} more"));
        }
        format!("Left out: {kind}: {}", names.join(", "))
    });
    Ok(notes.collect())
}

struct Schema {
    definitions: HashMap<u32, Definition>,
    columns: HashMap<u32, Vec<CatalogColumn>>,
    states: HashMap<u32, TableState>,
    sequences: Vec<SequenceRow>,
    dependencies: Dependencies,
    money_digits: u8,
}

impl Schema {
    fn read(connection: &mut Connection, relations: &[Relation]) -> Result<Self> {
        let oids = relations.iter().map(|relation| relation.oid);
        let definitions: Vec<Definition> = connection.query(include_str!("tables.sql"), &[&oid_array(oids.clone())])?;
        let mut columns = columns::read(connection, oids.clone())?;
        oids.clone().for_each(|oid| _ = columns.entry(oid).or_default());
        let states = stamp::read(connection, oids.clone())?;
        if definitions.len() != relations.len() || states.len() != relations.len() {
            return Err(malformed("a table vanished from within a snapshot"));
        }
        let defaults = columns.values().flatten().filter_map(|column| column.default_oid);
        let checks = definitions.iter().flat_map(|table| table.checks.iter().map(|check| check.oid));
        let indexes = definitions.iter().flat_map(|table| table.indexes.iter().map(|index| index.oid));
        let dependencies = Dependencies::read(connection, oids.chain(defaults).chain(checks).chain(indexes))?;
        let definitions = definitions.into_iter().map(|definition| (definition.oid, definition)).collect();
        let sequences = objects::sequences(connection)?;
        Ok(Self { definitions, columns, states, sequences, dependencies, money_digits: connection.money_digits })
    }

    fn holds(&self, key: &ForeignKeyRow) -> bool {
        self.definitions.contains_key(&key.references)
    }

    fn table(&self, relation: &Relation, native: &NativeTable) -> Table {
        let (definition, state) = (&self.definitions[&relation.oid], &self.states[&relation.oid]);
        let all = &self.columns[&relation.oid];
        let carried: Vec<_> = all.iter().filter(|column| column.generated.is_none()).collect();
        let key = state.keys.first().map_or(&[][..], |key| &key.columns);
        let place = |number: &i16| carried.iter().position(|column| column.number == *number).map(|place| place as u16);
        let names = |numbers: &[i16]| -> Vec<String> {
            let columns = numbers.iter().filter_map(|number| all.iter().find(|column| column.number == *number));
            columns.map(|column| column.name.clone()).collect()
        };
        let columns = carried.iter().map(|column| {
            let (model, owner) = (column.model(self.money_digits), Some((relation.oid, column.name.clone())));
            let is_counted = self.sequences.iter().any(|sequence| sequence.owner == owner);
            Column { domain: Some(Domain { is_counted, ..model.domain() }), ..model }
        });
        let is_default = |sql: &String| !sql.starts_with("nextval(");
        let kinds = [
            ("defaults", carried.iter().any(|column| column.default_sql.as_ref().is_some_and(is_default))),
            ("checks", !definition.checks.is_empty()),
            ("indexes that are not plain", definition.indexes.iter().any(|index| index.columns.is_none())),
        ];
        let generated = all.iter().filter(|column| column.generated.is_some()).map(|column| &column.name);
        let indexes = definition.indexes.iter().filter_map(|index| {
            let numbers = index.columns.as_deref().filter(|numbers| *numbers != key)?;
            let is_carried = numbers.iter().all(|number| place(number).is_some());
            is_carried.then(|| Index { name: index.name.clone(), columns: names(numbers), unique: index.unique })
        });
        let foreign_keys = definition.foreign_keys.iter().filter(|key| self.holds(key)).map(|key| ForeignKey {
            name: key.name.clone(),
            columns: names(&key.columns),
            references: key.references,
            referenced_columns: key.referenced_columns.clone(),
            unlogged_on_delete: None,
            unlogged_on_update: None,
        });
        Table {
            id: relation.oid,
            version: 1,
            schema: relation.schema.clone(),
            name: relation.name.clone(),
            columns: columns.collect(),
            key: key.iter().filter_map(place).collect(),
            indexes: indexes.collect(),
            foreign_keys: foreign_keys.collect(),
            parent: relation.parent,
            partitioned: relation.partitioned,
            estimated_rows: if relation.partitioned { 0 } else { definition.estimated_rows },
            native: native::encode(native),
            native_only: sqlflow_sdk::native::only(&kinds, generated),
            stamp: native::encode(&state.stamp),
        }
    }

    fn native(&self, relation: &Relation) -> NativeTable {
        let definition = &self.definitions[&relation.oid];
        let table = qualified(&relation.schema, &relation.name);
        let clause = |name: &str, body: &str| format!("CONSTRAINT {} {body}", identifier(name));
        let add = |name: &str, body: &str| format!("ALTER TABLE {table} ADD {}", clause(name, body));
        let indexes = definition.indexes.iter().map(|index| Addition {
            name: index.name.clone(),
            primary: index.primary,
            create_index: (index.constraint.is_none() || index.adoption.is_some()).then(|| index.definition.clone()),
            add_constraint: index.adoption.as_ref().or(index.constraint.as_ref()).map(|body| add(&index.name, body)),
            needs: self.dependencies.of(Class::Relation, index.oid, None),
        });
        let (valid, unvalidated): (Vec<_>, Vec<_>) = definition.checks.iter().partition(|check| check.valid);
        // Old rows may break an unvalidated check, so it comes after them.
        let late_checks = unvalidated.into_iter().map(|check| Addition {
            name: check.name.clone(),
            primary: false,
            create_index: None,
            add_constraint: Some(add(&check.name, &check.definition)),
            needs: self.dependencies.of(Class::Constraint, check.oid, None),
        });
        let checks = valid
            .into_iter()
            .map(|check| self.dependencies.piece(clause(&check.name, &check.definition), Class::Constraint, check.oid));
        let owned_sequences = self.sequences.iter().filter(|sequence| !sequence.identity).filter_map(|sequence| {
            let (_, column) = sequence.owner.as_ref().filter(|(owner, _)| *owner == relation.oid)?;
            Some(format!("ALTER SEQUENCE {} OWNED BY {table}.{}", sequence.quoted(), identifier(column)))
        });
        let foreign_keys = definition.foreign_keys.iter().filter(|key| self.holds(key));
        NativeTable {
            columns: self.columns[&relation.oid].iter().map(|column| self.column(relation, column)).collect(),
            checks: checks.collect(),
            partition_key: (definition.partition_key.clone())
                .map(|sql| Piece { sql, needs: self.dependencies.of(Class::Relation, relation.oid, Some(0)) }),
            partition_bound: relation.parent.and(definition.partition_bound.clone()),
            owned_sequences: owned_sequences.collect(),
            additions: indexes.chain(late_checks).collect(),
            foreign_keys: foreign_keys
                .map(|key| native::ForeignKey { name: key.name.clone(), definition: key.definition.clone() })
                .collect(),
            published: false,
        }
    }

    fn column(&self, relation: &Relation, column: &CatalogColumn) -> NativeColumn {
        let mut sql = column.type_name.clone();
        sql.extend(column.collation.iter().map(|collation| format!(" COLLATE {collation}")));
        if column.not_null {
            sql.extend(column.not_null_name.iter().map(|name| format!(" CONSTRAINT {}", identifier(name))));
            sql += " NOT NULL";
        }
        // A partition's identity column has no sequence of its own.
        let owner = Some((relation.oid, column.name.clone()));
        if let Some(identity) = column.identity
            && let Some(sequence) = self.sequences.iter().find(|sequence| sequence.identity && sequence.owner == owner)
        {
            let when = if identity == Identity::Always { "ALWAYS" } else { "BY DEFAULT" };
            sql += &format!(" GENERATED {when} AS IDENTITY (SEQUENCE NAME {} {})", sequence.quoted(), sequence.options);
        }
        let expression = column.default_sql.clone().zip(column.default_oid);
        NativeColumn {
            name: column.name.clone(),
            type_name: column.type_name.clone(),
            form: column.form(self.money_digits),
            definition: Piece { sql, needs: self.dependencies.of(Class::Relation, relation.oid, Some(column.number)) },
            expression: expression.map(|(sql, oid)| self.dependencies.piece(sql, Class::Default, oid)),
            generated: column.generated,
        }
    }
}
