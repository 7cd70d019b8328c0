//! Definitions for the tables that come with none.

use sqlflow_sdk::names::{IndexNames, Rules};
use sqlflow_sdk::{Catalog, Column, Domain, LogicalType, Oddity, Result, Table, native};

use crate::schema::{Definition, TableColumn, TableIndex};
use crate::sql::{identifier, joined, list};
use crate::types::{self, Affinity, affinity, declaration, declared, native_type};
use crate::{DIALECT, PREFIX};

const MAX_INDEX_NAME_BYTES: usize = 200;
const ODDITIES: [Oddity; 7] = [
    Oddity::Nul,
    Oddity::NotANumber,
    Oddity::InfiniteDate,
    Oddity::ZeroDate,
    Oddity::EndOfDay,
    Oddity::Duration,
    Oddity::AnyType,
];

const NAMES: Rules<'_> = Rules {
    table_identity: &|table| table.name.to_ascii_lowercase(),
    column_identity: str::to_ascii_lowercase,
    table_objection: |table| {
        ["sqlite_", PREFIX]
            .iter()
            .any(|it| table.name.to_ascii_lowercase().starts_with(it))
            .then_some("has a name that is reserved on the target")
    },
    column_objection: |_| None,
};

/// `has_file` says whether there is a database to look into.
pub fn adopt(mut catalog: Catalog, has_file: bool) -> Result<Catalog> {
    NAMES.check(&catalog.tables)?;
    let (is_own_dialect, mut index_names) =
        (catalog.dialect == DIALECT, IndexNames::new(&catalog.tables, MAX_INDEX_NAME_BYTES));
    for table in catalog.tables.iter_mut().filter(|table| table.native.is_empty()) {
        let present = if has_file { Definition::read(&table.name)? } else { None };
        for column in &mut table.columns {
            if !is_own_dialect || column.native_type.is_empty() {
                column.native_type = native_type(type_for(column));
            }
            let Domain { collation, is_counted, .. } = column.domain();
            let collation = collation.filter(|_| is_own_dialect);
            column.domain = Some(Domain { collation, is_counted, ..Domain::with(&ODDITIES) });
        }
        table.native = native::encode(&definition(table, &mut index_names));
        table.schema.clear();
        for column in &mut table.columns {
            if let Some(present) = present.as_ref().and_then(|it| it.column(&column.name)) {
                describe(column, present);
            }
        }
    }
    Ok(Catalog { dialect: DIALECT.into(), ..catalog })
}

/// A declared type whose affinity changes none of the column's values.
fn type_for(column: &Column) -> &'static str {
    match (column.logical_type, column.integer_range()) {
        (LogicalType::Boolean, _) => "BOOLEAN",
        (_, Some((_, most))) if most <= i64::MAX.into() => "INTEGER",
        // Those that are too large are text, which an INTEGER column would round to a float.
        (_, Some(_)) => "",
        // A REAL column drops the sign of -0.
        (LogicalType::Float32 | LogicalType::Float64, _) => "DOUBLE BLOB",
        (LogicalType::Bytes, _) => "BLOB",
        (LogicalType::Date, _) => "DATE",
        (LogicalType::Time, _) => "TIME",
        (LogicalType::Timestamp | LogicalType::TimestampUtc, _) => "DATETIME",
        _ => "TEXT",
    }
}

/// Makes a designed column the one that is there.
fn describe(column: &mut Column, present: &TableColumn) {
    column.nullable = present.is_nullable;
    let (wanted, found) = (affinity(declared(&column.native_type)), affinity(&present.declared));
    let is_integer = column.integer_range().is_some();
    let is_as_good =
        found == Affinity::None || found == wanted || (found == Affinity::Numeric && wanted == Affinity::Integer);
    if !is_as_good {
        column.logical_type = match (found, types::logical_type(&present.declared)) {
            (Affinity::Text, _) => LogicalType::Text,
            (Affinity::Integer, _) => LogicalType::Int64,
            (_, LogicalType::Date | LogicalType::Time | LogicalType::Timestamp) => {
                types::logical_type(&present.declared)
            }
            (Affinity::Numeric, _) if is_integer => LogicalType::Int64,
            // Its affinity makes a float of whatever looks like a number.
            _ => LogicalType::Float64,
        };
        let mut domain = Domain::with(&ODDITIES);
        domain.oddities.retain(|oddity| *oddity != Oddity::AnyType);
        column.domain = Some(domain);
    }
    column.native_type = native_type(&present.declared);
}

fn definition(table: &Table, index_names: &mut IndexNames) -> Definition {
    let columns = table.columns.iter().map(|column| {
        let null = if column.nullable { "" } else { " NOT NULL" };
        let collation = column.domain().collation.map(|name| format!(" COLLATE {name}")).unwrap_or_default();
        let rest = format!("{}{null}{collation}", declaration(declared(&column.native_type), false));
        format!("{} {}", identifier(&column.name), rest.trim()).trim_end().to_owned()
    });
    let key: Vec<_> = table.key.iter().map(|at| &table.columns[usize::from(*at)]).collect();
    let counts = matches!(key[..], [id] if id.domain().is_counted && id.native_type.eq_ignore_ascii_case("INTEGER"));
    let (key, counter) = (list(key.iter().map(|it| identifier(&it.name))), if counts { " AUTOINCREMENT" } else { "" });
    let parts = columns.chain((!key.is_empty()).then(|| format!("PRIMARY KEY ({key}{counter})")));
    let sql = format!("CREATE TABLE {} (\n    {}\n  )", identifier(&table.name), joined(parts, ",\n    "));
    let indexes = table.indexes.iter().map(|index| {
        let (name, kind) =
            (index_names.choose(table, &index.name), if index.unique { "UNIQUE INDEX" } else { "INDEX" });
        let columns = list(index.columns.iter().map(|column| identifier(column)));
        TableIndex {
            sql: format!("CREATE {kind} {} ON {} ({columns})", identifier(&name), identifier(&table.name)),
            name,
            ..TableIndex::default()
        }
    });
    Definition { sql, indexes: indexes.collect(), ..Definition::default() }
}
