//! What leaves the source: dropped and masked columns, and new names.
//!
//! Checkpoints keep the source's own catalog, which it needs in order to resume, and the rules. Both halves work the
//! shaped catalog out from those two. Only capture has the secret, and it shapes each batch as it is read.

mod censor;
mod history;
mod seal;

use std::collections::{BTreeMap, BTreeSet};

use sqlflow_batch::{CellType, ColumnBuilder, NamePattern, Value};
use sqlflow_control::spec::{Mask, Shaping};
use sqlflow_control::status::Fault;

pub use self::censor::Censor;
pub use self::history::History;
pub use self::seal::Seal;
use super::catalog::Families;
use super::faults::bad_rule;
use crate::sandbox::model::{Catalog, Column, Domain, ForeignKey, Index, LogicalType, Table, TableId};

const HASH_CHARS: usize = 32;

#[derive(PartialEq)]
pub struct Shaped {
    /// A table that is changed in any way has no `native`, which would have its old names.
    pub catalog: Catalog,
    /// For each table, where its columns come from.
    pub origins: BTreeMap<TableId, Vec<Origin>>,
}

#[derive(Clone, PartialEq)]
pub struct Origin {
    /// The place in the source's table.
    pub place: usize,
    pub mask: Option<Mask>,
}

pub fn shape(catalog: &Catalog, rules: &Shaping, history: &History) -> Result<Shaped, Fault> {
    let families = Families::with(catalog, history);
    let held: BTreeSet<_> = history.held().collect();
    let dropped = rules.drop_columns.iter().map(|text| families.columns("drop_columns", text));
    let dropped: BTreeSet<_> =
        dropped.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().chain(held.clone()).collect();
    let (masks, names) =
        (families.rules("mask", &rules.mask)?, families.rules("rename_columns", &rules.rename_columns)?);
    let hiding =
        rules.drop_columns.iter().map(|it| ("drop_columns", it)).chain(rules.mask.keys().map(|it| ("mask", it)));
    let hiding = hiding.filter_map(|(key, text)| Some((key, text.as_str(), NamePattern::parse(text)?)));
    let hiding: Vec<_> = hiding.filter(|(.., pattern)| pattern.wildcards() > 0).collect();
    let (mut tables, mut origins) = (Vec::new(), BTreeMap::new());
    for source in &catalog.tables {
        let (family, mut table, mut kept) =
            (families.head(source).id, Table { columns: Vec::new(), ..source.clone() }, Vec::new());
        for (place, column) in source.columns.iter().enumerate() {
            let (id, label) = ((family, &*column.name), format!("{}.{}", source.label(), column.name));
            let mask = masks.get(&id).copied();
            if held.contains(&id)
                && (source.key.contains(&(place as u16))
                    || source.columns.iter().all(|it| held.contains(&(family, &*it.name))))
            {
                let fault = Fault::needs_operator(
                    "column-held",
                    format!("{label} is new and may hold hidden values, but its table cannot do without it"),
                );
                return Err(fault.with_advice(
                    "Add it to `allow_columns`, give it the mask \"hash\", or put the table in `exclude_tables`.",
                ));
            }
            if source.key.contains(&(place as u16))
                && (dropped.contains(&id) || mask.is_some_and(|it| *it != Mask::Hash))
            {
                return Err(refusal(format!("{label} is in the table's key, which takes only the mask \"hash\"")));
            }
            if !dropped.contains(&id) {
                if mask.is_none() {
                    require_no_near_miss(&hiding, [&source.schema, &source.name, &column.name])?;
                }
                let name = names.get(&id).map_or(&column.name, |name| name).clone();
                table
                    .columns
                    .push(Column { name, ..masked(column, mask).map_err(|why| refusal(format!("{label} {why}")))? });
                kept.push(Origin { place, mask: mask.cloned() });
            }
        }
        if table.columns.is_empty() && !source.columns.is_empty() {
            return Err(refusal(format!(
                "every column of {} is dropped; put it in `exclude_tables` instead",
                source.label()
            )));
        }
        origins.insert(source.id, kept);
        tables.push(table);
    }
    rename_tables(catalog, rules, history, &mut tables)?;
    let mut shaped = Shaped { catalog: catalog.with_tables(tables), origins };
    shaped.follow_columns(&families)?;
    Ok(shaped)
}

/// A slip of case in a wildcard that matches other columns would let this one out.
fn require_no_near_miss(hiding: &[(&str, &str, NamePattern)], names: [&str; 3]) -> Result<(), Fault> {
    let Some((key, text, _)) = hiding.iter().find(|(.., pattern)| pattern.matches_in_any_case(&names)) else {
        return Ok(());
    };
    Err(bad_rule(key, text, &format!("misses {} only by case", NamePattern::exactly(&names)))
        .with_advice("Give that column a rule too. To have it copied as it is, name the others without wildcards."))
}

impl Shaped {
    /// The new place of a source's column.
    pub fn place(&self, table: TableId, place: usize) -> Option<usize> {
        self.origins.get(&table)?.iter().position(|origin| origin.place == place)
    }

    /// Has keys and indexes name the columns as they now are, and clears the definitions that no longer hold.
    fn follow_columns(&mut self, families: &Families<'_>) -> Result<(), Fault> {
        let shaped: BTreeMap<_, _> = self.catalog.tables.iter().map(|table| (table.id, table)).collect();
        // Each with its mask. None if any is dropped.
        let follow = |id: TableId, names: &[String]| {
            let one = |name: &String| {
                let place = self.place(id, families.table(id)?.place(name)?)?;
                Some((shaped[&id].columns[place].name.clone(), self.origins[&id][place].mask.clone()))
            };
            names.iter().map(one).collect::<Option<(Vec<_>, Vec<_>)>>()
        };
        let is_distinct = |mask: &Option<Mask>| matches!(mask, None | Some(Mask::Hash));
        let is_changed = |source: &Table| {
            let now = shaped[&source.id];
            (&now.schema, &now.name, &now.columns) != (&source.schema, &source.name, &source.columns)
                || self.origins[&source.id].iter().any(|origin| origin.mask.is_some())
        };
        let sources = &families.catalog.tables;
        let changed: BTreeSet<_> = sources.iter().filter(|it| is_changed(it)).map(|it| families.head(it).id).collect();

        let mut tables = Vec::new();
        for source in sources {
            let mut table = shaped[&source.id].clone();
            table.foreign_keys.clear();
            for key in &source.foreign_keys {
                match follow(source.id, &key.columns).zip(follow(key.references, &key.referenced_columns)) {
                    Some(((columns, masks), (referenced_columns, others)))
                        if masks == others && masks.iter().all(is_distinct) =>
                    {
                        table.foreign_keys.push(ForeignKey { columns, referenced_columns, ..key.clone() });
                    }
                    _ if key.cascades() => {
                        return Err(refusal(format!(
                            "the foreign key {} of {} cascades, which the target follows by its columns' values; hash them \
                             in both of its tables, or leave them as they are",
                            key.name,
                            source.label()
                        )));
                    }
                    _ if !changed.contains(&families.head(source).id) => table.foreign_keys.push(key.clone()),
                    _ => {}
                }
            }
            if changed.contains(&families.head(source).id) {
                let index = |index: &Index| {
                    let (columns, masks) = follow(source.id, &index.columns)?;
                    Some(Index {
                        name: index.name.clone(),
                        columns,
                        unique: index.unique && masks.iter().all(is_distinct),
                    })
                };
                table.indexes = source.indexes.iter().filter_map(index).collect();
                table.key =
                    source.key.iter().filter_map(|at| Some(self.place(source.id, (*at).into())? as u16)).collect();
                table.native.clear();
            }
            tables.push(table);
        }
        self.catalog.tables = tables;
        Ok(())
    }
}

/// The source's own type could refuse what a mask gives, or have the hidden values for its labels.
fn masked(column: &Column, mask: Option<&Mask>) -> Result<Column, &'static str> {
    let plain = Domain { collation: None, ignores: None, is_counted: false, oddities: Vec::new(), ..column.domain() };
    let (logical_type, nullable, domain) = match (mask, column.logical_type) {
        (None, _) => return Ok(column.clone()),
        (Some(Mask::Hash), _) => {
            (LogicalType::Text, column.nullable, Domain { max_length: Some(HASH_CHARS as u32), ..Domain::with(&[]) })
        }
        (Some(Mask::Null), kept) => (kept, true, plain),
        (Some(Mask::Constant(text)), kept) => {
            let cell_type = kept.cell_type();
            let is_valid = match cell_type {
                CellType::Bytes => ColumnBuilder::new(cell_type).push_text(text).is_ok(),
                _ => match Value::parse(cell_type, text) {
                    // A number that is too large is read as infinity.
                    Value::Float32(f32::INFINITY | f32::NEG_INFINITY)
                    | Value::Float64(f64::INFINITY | f64::NEG_INFINITY) => !text.contains(char::is_numeric),
                    value => cell_type.holds(value),
                },
            };
            if !is_valid {
                return Err(
                    "cannot hold its constant; write that as 12.50, true, 2000-01-01 12:00:00 (with +00 for a zone) or \\x00ff",
                );
            }
            let max_length = plain.max_length.map(|length| length.max(text.chars().count() as u32));
            (
                kept,
                column.nullable,
                Domain { max_length, range: plain.range.filter(|_| column.integer_range().is_none()), ..plain },
            )
        }
    };
    Ok(Column { name: String::new(), logical_type, native_type: String::new(), nullable, domain: Some(domain) })
}

fn rename_tables(catalog: &Catalog, rules: &Shaping, history: &History, tables: &mut [Table]) -> Result<(), Fault> {
    for (key, renames, parts) in
        [("rename_schemas", &rules.rename_schemas, 1), ("rename_tables", &rules.rename_tables, 2)]
    {
        let parse = |text: &str| NamePattern::parse(text).filter(|pattern| pattern.parts() <= parts);
        let mut renamed = BTreeSet::new();
        for (text, new) in renames {
            let (pattern, new) = (parse(text), parse(new));
            let (pattern, new) = pattern.zip(new.as_ref().and_then(NamePattern::literal)).ok_or_else(|| {
                bad_rule(key, text, "or its new name is not a name")
                    .with_advice("Put double quotes around a name that holds a dot.")
            })?;
            let renamed_before = renamed.len();
            for (source, table) in catalog.tables.iter().zip(&mut *tables) {
                let was_named = |(schema, name): &(String, String)| parts == 2 && pattern.matches(&[schema, name]);
                if !(pattern.matches(&[&*source.schema, &source.name][..parts])
                    || history.names(source.id).any(was_named))
                {
                    continue;
                }
                if !renamed.insert(source.id) {
                    return Err(bad_rule(key, text, &format!("is the second rule for {}", source.label())));
                }
                match (parts, &new[..]) {
                    (1, _) => table.schema = new.concat(),
                    (_, [schema, name]) => (table.schema, table.name) = (schema.to_string(), name.to_string()),
                    _ => table.name = new.concat(),
                }
            }
            let is_remembered =
                || history.former_tables().iter().any(|(schema, name)| pattern.matches(&[&**schema, name][..parts]));
            if renamed.len() == renamed_before && !is_remembered() {
                return Err(bad_rule(key, text, "matches nothing that is replicated")
                    .with_advice("Names are matched with their case."));
            }
        }
    }
    Ok(())
}

fn refusal(message: String) -> Fault {
    Fault::needs_operator("bad-rule", message)
}
