//! The `native` fields of a catalog, as JSON. Checkpoints store them, so their types must go on reading what was written.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Fault, Result};

pub fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("these types have only text keys")
}

pub fn decode<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json)
        .map_err(|error| Fault::needs_operator("bad-catalog", format!("the stored schema cannot be read: {error}")))
}

/// For [`Table::native_only`](crate::Table::native_only): the `kinds` that a table has, and its generated columns.
pub fn only<'a>(kinds: &[(&str, bool)], generated: impl Iterator<Item = &'a String>) -> Option<String> {
    let kinds = kinds.iter().filter(|(_, is_there)| *is_there).map(|(kind, _)| kind.to_string());
    let all: Vec<_> = kinds.chain(generated.map(|name| format!("the generated column {name}"))).collect();
    (!all.is_empty()).then(|| all.join(", "))
}
