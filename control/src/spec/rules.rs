//! Rules for single columns and tables: what leaves the source, and what a target does with a value that it cannot hold.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

/// What capture does to the source's tables. Keys are patterns.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shaping {
    pub drop_columns: Vec<String>,
    pub mask: BTreeMap<String, Mask>,
    pub rename_schemas: BTreeMap<String, String>,
    pub rename_tables: BTreeMap<String, String>,
    pub rename_columns: BTreeMap<String, String>,
}

impl Shaping {
    pub fn hashes(&self) -> bool {
        self.mask.values().any(|mask| *mask == Mask::Hash)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mask {
    Hash,
    Null,
    Constant(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Unfit {
    Null,
    /// Takes out NULs, cuts what is too long, and rounds what has too many digits.
    Trim,
    Constant(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Retype {
    Text,
    Bytes,
}

impl<'de> Deserialize<'de> for Mask {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.deserialize_any(RuleVisitor)? {
            Written::Word(word) if word == "hash" => Ok(Mask::Hash),
            Written::Word(word) if word == "null" => Ok(Mask::Null),
            Written::Constant(text) => Ok(Mask::Constant(text)),
            Written::Word(_) => Err(Error::custom(r#"a mask is "hash", "null" or { constant = "..." }"#)),
        }
    }
}

impl<'de> Deserialize<'de> for Unfit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.deserialize_any(RuleVisitor)? {
            Written::Word(word) if word == "null" => Ok(Unfit::Null),
            Written::Word(word) if word == "trim" => Ok(Unfit::Trim),
            Written::Constant(text) => Ok(Unfit::Constant(text)),
            Written::Word(_) => Err(Error::custom(r#"a rule in `unfit` is "null", "trim" or { constant = "..." }"#)),
        }
    }
}

impl<'de> Deserialize<'de> for Retype {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.deserialize_any(RuleVisitor)? {
            Written::Word(word) if word == "text" => Ok(Retype::Text),
            Written::Word(word) if word == "bytes" => Ok(Retype::Bytes),
            _ => Err(Error::custom(r#"a rule in `types` is "text" or "bytes""#)),
        }
    }
}

pub(super) fn new_names<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, String>, D::Error> {
    struct NewName(String);
    impl<'de> Deserialize<'de> for NewName {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            match deserializer.deserialize_any(RuleVisitor)? {
                Written::Word(name) if !name.is_empty() && !name.contains('\0') => Ok(NewName(name)),
                _ => Err(Error::custom("give the new name in quotes")),
            }
        }
    }
    let names = BTreeMap::<String, NewName>::deserialize(deserializer)?;
    Ok(names.into_iter().map(|(old, NewName(new))| (old, new)).collect())
}

enum Written {
    Word(String),
    Constant(String),
}

/// People write a number or a truth value without its quotes.
#[derive(Deserialize)]
#[serde(untagged, expecting = "write a constant in quotes")]
enum Constant {
    Text(String),
    Integer(i64),
    Boolean(bool),
}

struct RuleVisitor;

impl<'de> Visitor<'de> for RuleVisitor {
    type Value = Written;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text in quotes")
    }

    fn visit_str<E: Error>(self, word: &str) -> Result<Written, E> {
        Ok(Written::Word(word.to_owned()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Written, A::Error> {
        let constant = match map.next_key::<String>()?.as_deref() {
            Some("constant") => Some(map.next_value()?),
            _ => None,
        };
        match constant.filter(|_| matches!(map.next_key::<String>(), Ok(None))) {
            Some(Constant::Text(text)) => Ok(Written::Constant(text)),
            Some(Constant::Integer(number)) => Ok(Written::Constant(number.to_string())),
            Some(Constant::Boolean(flag)) => Ok(Written::Constant(flag.to_string())),
            None => Err(Error::custom(
                r#"a name with a dot goes in quotes, as in "users.email" = ...; and the only key in braces is `constant`"#,
            )),
        }
    }
}
