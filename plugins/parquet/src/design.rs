//! A table's folder, and the columns of its files.

use sqlflow_sdk::batch::CellType;
use sqlflow_sdk::names::Rules;
use sqlflow_sdk::{Catalog, Domain, LogicalType, Oddity, Result, Table};

/// They follow the table's own columns.
pub const ADDED_COLUMNS: [(&str, CellType); 4] = [
    ("_operation", CellType::Text),
    ("_sequence", CellType::Int64),
    ("_position", CellType::Text),
    ("_commit_time", CellType::TimestampUtc),
];
const MAX_FOLDER_BYTES: usize = 255;

/// The values of `_operation`.
pub mod operation {
    pub const LOAD: &str = "load";
    pub const INSERT: &str = "insert";
    pub const UPDATE: &str = "update";
    pub const DELETE: &str = "delete";
    pub const TRUNCATE: &str = "truncate";
}

/// Most readers ignore the case of columns, and some disks that of folders.
const NAMES: Rules<'_> = Rules {
    table_identity: &|table| folder(table).to_lowercase(),
    column_identity: str::to_lowercase,
    table_objection: |table| {
        (folder(table).len() > MAX_FOLDER_BYTES).then_some("has a name that is too long for a folder")
    },
    column_objection: |name| {
        ADDED_COLUMNS
            .iter()
            .any(|(added, _)| name.eq_ignore_ascii_case(added))
            .then_some("has the name of a column that the target adds")
    },
};

/// With no character that a path, a glob or a reader of partitioned folders would take for more than a letter.
pub fn folder(table: &Table) -> String {
    let escape = |(place, letter): (usize, char)| match letter {
        '.' | '_' if place == 0 => format!("%{:02X}", letter as u8),
        '/' | '\\' | '%' | '*' | '?' | '[' | ']' | '{' | '}' | '=' | ':' | '\0'..' ' => {
            format!("%{:02X}", letter as u8)
        }
        _ => letter.into(),
    };
    let name: String = table.label().char_indices().map(escape).collect();
    if name.is_empty() { "%".into() } else { name }
}

/// All columns of the table's files.
pub fn layout(table: &Table) -> Vec<(String, CellType)> {
    let own = table.columns.iter().map(|column| (column.name.clone(), column.logical_type.cell_type()));
    own.chain(ADDED_COLUMNS.map(|(name, cell_type)| (name.to_owned(), cell_type))).collect()
}

pub fn adopt(mut catalog: Catalog) -> Result<Catalog> {
    NAMES.check(&catalog.tables)?;
    for table in &mut catalog.tables {
        for column in &mut table.columns {
            let (name, oddities): (_, &[_]) = match column.logical_type.cell_type() {
                CellType::Boolean => ("BOOLEAN".into(), &[]),
                CellType::Int16 => ("INT16".into(), &[]),
                CellType::Int32 => ("INT32".into(), &[]),
                CellType::Int64 => ("INT64".into(), &[]),
                CellType::UInt64 => ("UINT64".into(), &[]),
                CellType::Float32 => ("FLOAT".into(), &[Oddity::NotANumber]),
                CellType::Float64 => ("DOUBLE".into(), &[Oddity::NotANumber]),
                CellType::Decimal { precision, scale } => (format!("DECIMAL({precision},{scale})"), &[]),
                CellType::Bytes => ("BINARY".into(), &[]),
                CellType::Date => ("DATE".into(), &[]),
                CellType::Time => ("TIME".into(), &[]),
                CellType::Timestamp => ("TIMESTAMP".into(), &[]),
                CellType::TimestampUtc => ("TIMESTAMP (UTC)".into(), &[]),
                CellType::Uuid => ("UUID".into(), &[]),
                CellType::Text => {
                    column.logical_type = LogicalType::Text;
                    ("STRING".into(), &[Oddity::Nul])
                }
            };
            // A delete has only its key.
            (column.native_type, column.domain, column.nullable) = (name, Some(Domain::with(oddities)), true);
        }
        table.native =
            table.columns.iter().map(|it| format!("{} {}", it.name, it.native_type)).collect::<Vec<_>>().join(", ");
    }
    Ok(Catalog { dialect: crate::DIALECT.into(), ..catalog })
}
