//! The catalog, and whether it still holds.

use sqlflow_sdk::names::table_ids;
use sqlflow_sdk::{
    Catalog, Column, Domain, Fault, ForeignKey, Index, LogicalType, Oddity, Result, Table, TablePatterns, native,
};

use super::journal::Journal;
use crate::database::{integer, text, texts};
use crate::schema::{Definition, Listing};
use crate::sql::{collations, identifier, list, pieces};
use crate::{DIALECT, types};

/// What a pattern's schema is matched with.
pub const SCHEMA: &str = "main";
const OBJECTS: &str = "
    SELECT * FROM (SELECT type, name FROM pragma_table_list WHERE schema = 'main' AND type <> 'shadow'
                   UNION ALL SELECT type, name FROM sqlite_schema WHERE type = 'trigger')
    WHERE name NOT GLOB 'sqlite_*' AND name NOT GLOB '_sqlflow*' ORDER BY name";
/// More would hold a lock for long, only for an estimate.
const MAX_COUNTED_ROWS: i64 = 200_000;

fn names(kind: &str) -> Result<Vec<String>> {
    Ok(texts(OBJECTS, &[])?.into_iter().filter(|[found, _]| found == kind).map(|[_, name]| name).collect())
}

/// Its `native` is the `file`'s identity. A table keeps the id under which the journal has it.
pub fn catalog(file: &str, patterns: &TablePatterns, journal: &Journal) -> Result<Catalog> {
    let (mut all, mut notes, watched) = (names("table")?, Vec::new(), journal.watched()?);
    let (mut ids, virtual_tables) = (table_ids(all.iter()), names("virtual")?);
    for (name, id) in &mut ids {
        let own = watched.iter().find(|(_, table)| *table == name).map(|(id, _)| *id);
        *id = own.unwrap_or(if watched.contains_key(id) { !*id } else { *id });
    }
    let excluded = virtual_tables.iter().filter(|name| patterns.excludes(SCHEMA, name));
    patterns.require_all_match(&all.iter().chain(excluded).map(|name| (SCHEMA, &**name)).collect::<Vec<_>>())?;
    all.retain(|name| patterns.matches(SCHEMA, name));
    let (mut tables, listings) = (Vec::new(), Listing::read(None)?);
    let changed = |name: &str| Fault::transient("schema-changed", format!("table {name} was just changed or dropped"));
    for name in &all {
        let definition = Definition::of(name, listings.get(&name.to_ascii_lowercase()).ok_or_else(|| changed(name))?)?;
        let parents = texts(r#"SELECT DISTINCT "table" FROM pragma_foreign_key_list(?)"#, &[text(name)])?;
        let key_to = |[parent]: [String; 1]| {
            let references = ids[all.iter().find(|name| name.eq_ignore_ascii_case(&parent))?];
            let (columns, referenced_columns, unlogged_on_delete, unlogged_on_update) = Default::default();
            Some(ForeignKey {
                name: format!("to {parent}"),
                columns,
                references,
                referenced_columns,
                unlogged_on_delete,
                unlogged_on_update,
            })
        };
        let foreign_keys = parents.into_iter().filter_map(key_to).collect();
        tables.push(Table {
            id: ids[name],
            foreign_keys,
            estimated_rows: estimate(name, &definition)?,
            ..model(name, &definition)
        });
    }
    // No lock was held meanwhile, since that could keep writers waiting.
    let now = Listing::read(None)?;
    if let Some(name) = all.iter().map(|it| it.to_ascii_lowercase()).find(|it| now.get(it) != listings.get(it)) {
        return Err(changed(&name));
    }
    for (kind, names) in
        [("views", names("view")?), ("triggers", names("trigger")?), ("virtual tables", virtual_tables)]
    {
        notes.extend((!names.is_empty()).then(|| format!("Left out: {kind}: {}", list(names))));
    }
    Ok(Catalog { dialect: DIALECT.into(), native: file.to_owned(), tables, notes })
}

fn model(name: &str, definition: &Definition) -> Table {
    let carried: Vec<_> = definition.carried().collect();
    let key: Vec<_> = definition
        .key()
        .iter()
        .filter_map(|term| carried.iter().position(|it| Some(&it.name) == term.column.as_ref()))
        .collect();
    let collations = collations(&definition.sql).into_iter().zip(&definition.columns);
    let collations: Vec<_> = collations.filter(|(_, column)| !column.is_generated).map(|it| it.0).collect();
    let columns = carried.iter().enumerate().map(|(place, column)| {
        let collation = collations.get(place).cloned().flatten();
        let (logical_type, is_rowid) =
            (types::logical_type(&column.declared), definition.rowid_column.as_ref() == Some(&column.name));
        let oddities: &[_] = match logical_type {
            _ if is_rowid => &[],
            LogicalType::Text | LogicalType::Other => &[Oddity::AnyType, Oddity::Nul],
            LogicalType::Float64 => &[Oddity::AnyType, Oddity::NotANumber],
            _ => &[Oddity::AnyType],
        };
        Column {
            name: column.name.clone(),
            logical_type,
            native_type: types::native_type(&column.declared),
            nullable: column.is_nullable && !key.contains(&place),
            domain: Some(Domain { is_counted: is_rowid, collation, ..Domain::with(oddities) }),
        }
    });
    let others = || definition.indexes.iter().filter(|index| Some(*index) != definition.key_index());
    let indexes = others().filter_map(|index| {
        let columns = definition.plain_columns(index)?;
        let name = if index.sql.is_empty() { format!("{}_key", columns.join("_")) } else { index.name.clone() };
        Some(Index { name, columns, unique: index.is_unique })
    });
    let kinds = [
        ("defaults", definition.columns.iter().any(|column| column.has_default)),
        ("checks", pieces(&definition.sql).any(|word| word.eq_ignore_ascii_case("CHECK"))),
        ("indexes that are not plain", others().any(|index| definition.plain_columns(index).is_none())),
    ];
    Table {
        id: 0,
        version: 1,
        schema: String::new(),
        name: name.to_owned(),
        columns: columns.collect(),
        key: key.iter().map(|place| *place as u16).collect(),
        indexes: indexes.collect(),
        foreign_keys: Vec::new(),
        parent: None,
        partitioned: false,
        estimated_rows: 0,
        native: native::encode(definition),
        native_only: native::only(&kinds, definition.columns.iter().filter(|it| it.is_generated).map(|it| &it.name)),
        stamp: String::new(),
    }
}

fn estimate(name: &str, definition: &Definition) -> Result<u64> {
    let table = identifier(name);
    let counted = integer(&format!("SELECT count(*) FROM (SELECT 1 FROM {table} LIMIT {MAX_COUNTED_ROWS})"), &[])?;
    let span = match definition.rowid.as_deref().map(identifier).filter(|_| counted == MAX_COUNTED_ROWS) {
        Some(rowid) => integer(
            &format!("SELECT (SELECT max({rowid}) FROM {table}) - (SELECT min({rowid}) FROM {table}) + 1"),
            &[],
        )?,
        None => 0,
    };
    // Row ids that are this far apart are no count.
    Ok(if (counted..1 << 32).contains(&span) { span } else { counted } as u64)
}

/// The names of the tables that `patterns` select.
pub fn selected(patterns: &TablePatterns) -> Result<Vec<String>> {
    Ok(names("table")?.into_iter().filter(|name| patterns.matches(SCHEMA, name)).collect())
}
