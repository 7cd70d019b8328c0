//! The `native` fields of a catalog: what a PostgreSQL target needs to rebuild a PostgreSQL source's schema.
//! They are stored in checkpoints, so a change here must still read what was written before.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use sqlflow_sdk::Result;
pub use sqlflow_sdk::native::{decode, encode};

use crate::columns::Generated;
use crate::form::Form;
use crate::sql::text_array;
use crate::wire::Connection;

pub const DIALECT: &str = "postgres";

/// Tells one running database from any other, physical copies of it included.
pub const DATABASE_INSTANCE_SQL: &str = "SELECT concat(pg_postmaster_start_time(), ' ', oid, ' ', datname) FROM pg_database WHERE datname = current_database()";

#[derive(Default, Serialize, Deserialize)]
pub struct NativeCatalog {
    pub database_instance: String,
    pub money_digits: u8,
    /// Each after what it needs.
    pub objects: Vec<Object>,
    pub sequences: Vec<Sequence>,
}

/// A database object, as `pg_get_object_address` finds it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Address {
    pub kind: String,
    pub names: Vec<String>,
    pub arguments: Vec<String>,
    /// Unique in its database: `function public.f(integer)`.
    pub description: String,
}

/// SQL that works only where certain objects exist.
#[derive(Serialize, Deserialize)]
pub struct Piece {
    pub sql: String,
    pub needs: Vec<Address>,
}

/// An extension, a type or a sequence.
#[derive(Serialize, Deserialize)]
pub struct Object {
    pub address: Address,
    pub schema: String,
    pub create: Piece,
    /// A domain's constraints.
    pub additions: Vec<Piece>,
    /// A type's [shape](type_shapes).
    pub shape: Option<String>,
    /// A table whose columns need it, if any does.
    pub used_by: Option<String>,
}

impl Object {
    pub fn needs(&self) -> impl Iterator<Item = &Address> {
        self.additions.iter().chain([&self.create]).flat_map(|piece| &piece.needs)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Sequence {
    pub schema: String,
    pub name: String,
    pub owner: Option<(u32, String)>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct NativeTable {
    /// Generated ones included.
    pub columns: Vec<NativeColumn>,
    /// `CONSTRAINT name CHECK (...)` clauses.
    pub checks: Vec<Piece>,
    pub partition_key: Option<Piece>,
    pub partition_bound: Option<String>,
    /// Statements that tie sequences to their columns.
    pub owned_sequences: Vec<String>,
    pub additions: Vec<Addition>,
    pub foreign_keys: Vec<ForeignKey>,
    /// Whether the publication lists it, rather than a table that it is a partition of, or its partitions.
    pub published: bool,
}

impl NativeTable {
    /// The forms of the columns that rows carry.
    pub fn forms(&self) -> Vec<Form> {
        self.columns.iter().filter(|column| column.generated.is_none()).map(|column| column.form).collect()
    }

    /// What its defaults, checks, partition key and indexes need, which leaves out its columns' types.
    pub fn needs(&self) -> impl Iterator<Item = &Address> {
        let expressions = self.columns.iter().filter_map(|column| column.expression.as_ref());
        let pieces = expressions.chain(&self.checks).chain(&self.partition_key).map(|piece| &piece.needs);
        pieces.chain(self.additions.iter().map(|addition| &addition.needs)).flatten()
    }
}

#[derive(Serialize, Deserialize)]
pub struct NativeColumn {
    pub name: String,
    pub type_name: String,
    pub form: Form,
    /// What follows the name: the type, collation, NOT NULL and identity.
    pub definition: Piece,
    /// The default, or the expression of a generated column.
    pub expression: Option<Piece>,
    pub generated: Option<Generated>,
}

/// An index or a constraint that is added after the load.
#[derive(Serialize, Deserialize)]
pub struct Addition {
    pub name: String,
    pub primary: bool,
    /// Takes only a shared lock, so one table's run side by side.
    pub create_index: Option<String>,
    pub add_constraint: Option<String>,
    pub needs: Vec<Address>,
}

#[derive(Serialize, Deserialize)]
pub struct ForeignKey {
    pub name: String,
    pub definition: String,
}

/// By type name, text that differs whenever two types of that name would spell or read a value differently.
pub fn type_shapes<'a>(
    connection: &mut Connection,
    names: impl IntoIterator<Item = &'a String>,
) -> Result<HashMap<String, String>> {
    #[derive(Deserialize)]
    struct Row {
        name: String,
        shape: String,
    }
    let rows: Vec<Row> = connection.query(include_str!("type_shapes.sql"), &[&text_array(names)])?;
    Ok(rows.into_iter().map(|row| (row.name, row.shape)).collect())
}

/// The types that tables use and that are not here as they were captured, each with its shape here if it exists.
pub fn reshaped_types<'a>(
    connection: &mut Connection,
    objects: &'a [Object],
) -> Result<Vec<(&'a Object, Option<String>)>> {
    let types = objects.iter().filter(|object| object.shape.is_some() && object.used_by.is_some());
    if types.clone().next().is_none() {
        return Ok(Vec::new());
    }
    let mut shapes = type_shapes(connection, types.clone().map(|object| &object.address.names[0]))?;
    let here = types.map(|object| (object, shapes.remove(&object.address.names[0])));
    Ok(here.filter(|(object, shape)| *shape != object.shape).collect())
}

/// The labels that an enum has gained from one shape to the next, each with the old one that follows it. None if
/// anything else has changed.
pub fn added_labels(old: &str, new: &str) -> Option<Vec<(String, Option<String>)>> {
    let labels = |shape: &str| match shape.strip_prefix("e ")? {
        "" => Some(Vec::new()),
        json => decode::<Vec<String>>(json).ok(),
    };
    let (mut old, mut added) = (labels(old)?.into_iter().peekable(), Vec::new());
    for label in labels(new)? {
        if old.next_if_eq(&label).is_none() {
            added.push((label, old.peek().cloned()));
        }
    }
    old.peek().is_none().then_some(added)
}
