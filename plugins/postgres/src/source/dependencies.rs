//! What each piece of a schema needs in order to be created.

use std::collections::HashMap;

use serde::Deserialize;
use sqlflow_sdk::Result;

use crate::native::{Address, Piece};
use crate::sql::oid_array;
use crate::wire::Connection;

/// The system catalog in which an OID is unique.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
pub enum Class {
    #[serde(rename = "pg_class")]
    Relation,
    #[serde(rename = "pg_type")]
    Type,
    #[serde(rename = "pg_attrdef")]
    Default,
    #[serde(rename = "pg_constraint")]
    Constraint,
    #[serde(rename = "pg_extension")]
    Extension,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Edge {
    class: Class,
    oid: u32,
    /// A column's number, or 0 for the object as a whole.
    part: i16,
    address: Address,
}

pub struct Dependencies(HashMap<(Class, u32), Vec<Edge>>);

impl Dependencies {
    pub fn read(connection: &mut Connection, oids: impl IntoIterator<Item = u32>) -> Result<Self> {
        let mut edges: HashMap<_, Vec<_>> = HashMap::new();
        for edge in connection.query::<Edge>(include_str!("dependencies.sql"), &[&oid_array(oids)])? {
            edges.entry((edge.class, edge.oid)).or_default().push(edge);
        }
        Ok(Self(edges))
    }

    /// What one part of an object needs, or with no part given, all of it.
    pub fn of(&self, class: Class, oid: u32, part: Option<i16>) -> Vec<Address> {
        let edges = self.0.get(&(class, oid)).into_iter().flatten();
        edges.filter(|edge| part.is_none_or(|part| part == edge.part)).map(|edge| edge.address.clone()).collect()
    }

    pub fn piece(&self, sql: String, class: Class, oid: u32) -> Piece {
        Piece { sql, needs: self.of(class, oid, None) }
    }
}
