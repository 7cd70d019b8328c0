//! Names on a target whose rules are not the source's.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use crate::batch::NamePattern;
use crate::{Fault, Result, Table, TableId};

pub struct Rules<'a> {
    /// What the target knows a table by, and a column. Two with the same are one.
    pub table_identity: &'a dyn Fn(&Table) -> String,
    pub column_identity: fn(&str) -> String,
    /// Why the target cannot have this table's name, and this column's.
    pub table_objection: fn(&Table) -> Option<&'static str>,
    pub column_objection: fn(&str) -> Option<&'static str>,
}

impl Rules<'_> {
    /// Refuses every name that the target would cut, reject or take for another.
    pub fn check(&self, tables: &[Table]) -> Result<()> {
        let (mut problems, mut seen) = (Vec::new(), HashMap::new());
        for table in tables {
            let (label, twin) = (table.label(), seen.insert((self.table_identity)(table), table));
            let twin = twin.map(|twin| format!("would be the same table as {} on the target", twin.label()));
            let why = twin.or((self.table_objection)(table).map(str::to_owned));
            let cure = rename("rename_tables", &[&table.schema, &table.name]);
            problems.extend(why.map(|why| format!("Table {label} {why}. {cure}")));
            let mut seen = HashMap::new();
            for name in table.columns.iter().map(|column| &column.name) {
                let twin = seen.insert((self.column_identity)(name), name);
                let twin = twin.map(|twin| format!("would be the same column as {twin} on the target"));
                problems.extend(twin.or((self.column_objection)(name).map(str::to_owned)).map(|why| {
                    format!(
                        "Column {label}.{name} {why}. {}",
                        rename("rename_columns", &[&table.schema, &table.name, name])
                    )
                }));
            }
        }
        Fault::unless_ready(&problems)
    }
}

fn rename(key: &str, names: &[&str]) -> String {
    let pattern = serde_json::Value::from(NamePattern::exactly(names));
    format!(
        "Give it another name in [source], or change the rule that gave it this one:\n{key} = {{ {pattern} = \"NEW_NAME\" }}"
    )
}

/// The problem of a plan whose tables are not empty, if any is not.
pub fn hold_rows(tables: impl IntoIterator<Item: ToString>) -> Option<String> {
    let names: Vec<_> = tables.into_iter().map(|name| name.to_string()).collect();
    (!names.is_empty()).then(|| {
        format!(
            "These tables already hold rows: {}. Empty them, or set existing_rows = \"replace\" on the target in the \
             pipeline file to have their rows deleted.",
            names.join(", ")
        )
    })
}

/// Names for indexes, on a target where they share one space with each other and with the tables.
pub struct IndexNames {
    taken: HashSet<String>,
    max_bytes: usize,
}

impl IndexNames {
    pub fn new(tables: &[Table], max_bytes: usize) -> Self {
        let defined = tables.iter().filter(|table| !table.native.is_empty()).flat_map(|table| &table.indexes);
        let names = tables.iter().map(|table| &table.name).chain(defined.map(|index| &index.name));
        Self { taken: names.map(|name| name.to_lowercase()).collect(), max_bytes }
    }

    /// It begins with the table's name, so that it is not that of an index on some other table of the target.
    pub fn choose(&mut self, table: &Table, wanted: &str) -> String {
        let has_prefix = wanted.starts_with(&format!("{}_", table.name));
        let name = if has_prefix { wanted.to_owned() } else { format!("{}_{wanted}", table.name) };
        if name.len() <= self.max_bytes && self.taken.insert(name.to_lowercase()) {
            return name;
        }
        let digest = crc32fast::hash(format!("{}.{wanted}", table.label()).as_bytes());
        format!("{}_{digest:08x}", &name[..name.floor_char_boundary(self.max_bytes - 9)])
    }
}

/// For an engine that has no lasting number for a table. The same names give the same ids.
pub fn table_ids<'a>(names: impl Iterator<Item = &'a String>) -> HashMap<String, TableId> {
    let mut taken = HashSet::new();
    let mut id =
        |name: &str| (0..).map(|step| crc32fast::hash(name.as_bytes()).wrapping_add(step)).find(|id| taken.insert(*id));
    names.map(|name| (name.clone(), id(name).expect("one is free"))).collect()
}

/// 32 hexadecimal digits that no other call gives.
pub fn random() -> String {
    let keys = RandomState::new();
    format!("{:016x}{:016x}", keys.hash_one(0), keys.hash_one(1))
}
