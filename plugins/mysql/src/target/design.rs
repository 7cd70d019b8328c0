//! Definitions for the tables that come with none.

use std::collections::{HashMap, HashSet};

use sqlflow_sdk::names::Rules;
use sqlflow_sdk::{Catalog, Column, Digits, LogicalType, Result, Table};

use crate::columns::CatalogColumn;
use crate::form::Form;
use crate::labels;
use crate::native::{self, NativeCatalog, NativeTable, Piece, STORE};
use crate::sql::{identifier, list};
use crate::wire::Connection;

const MAX_NAME_CHARS: usize = 64;
const KEY_BYTES: u32 = 3072;
/// The most that a part of a key takes that is neither text nor bytes.
const FIXED_KEY_BYTES: u32 = 32;
/// A row has room for 65,535 bytes of `VARCHAR`, and for about 8,000 of those that are too short to be kept outside it.
const ROW_BYTES: u32 = 60_000;
const INLINE_BYTES: u32 = 7800;
/// What a column that is kept outside the row still takes inside it.
const POINTER_BYTES: u32 = 42;

/// `existing` has the columns of the tables that are there.
pub fn adopt(
    connection: &mut Connection,
    mut catalog: Catalog,
    mut existing: HashMap<String, Vec<CatalogColumn>>,
) -> Result<Catalog> {
    let ignores_case = connection.value::<u8>("SELECT @@lower_case_table_names")? > 0;
    let table_identity = &|table: &Table| if ignores_case { table.name.to_lowercase() } else { table.name.clone() };
    let table_objection =
        |table: &Table| objection(&table.name).or((table.name == STORE).then_some("has a name that is reserved"));
    Rules { table_identity, column_identity: str::to_lowercase, table_objection, column_objection: objection }
        .check(&catalog.tables)?;

    let (is_own_dialect, is_mariadb) = (catalog.dialect == native::DIALECT, connection.server.is_mariadb);
    let designed: HashSet<_> =
        catalog.tables.iter().filter(|table| table.native.is_empty()).map(|table| table.id).collect();
    for table in &mut catalog.tables {
        table.schema.clear();
        let native = if designed.contains(&table.id) {
            let mut present =
                existing.remove(&table_identity(table)).or_else(|| existing.remove(&table.name)).unwrap_or_default();
            labels::mend_garbled(connection, &table.name, &mut present)?;
            let inline_bytes = INLINE_BYTES.saturating_sub(POINTER_BYTES * table.columns.len() as u32);
            // Only these collations tell every two texts apart, trailing spaces included.
            let collation = if is_mariadb { "utf8mb4_nopad_bin" } else { "utf8mb4_0900_bin" };
            Designer { is_own_dialect, collation, row_bytes: ROW_BYTES, inline_bytes }.table(table, &present)
        } else {
            let mut native: NativeTable = native::decode(&table.native)?;
            let is_kept = |name: &str| {
                table.foreign_keys.iter().any(|key| key.name == name && !designed.contains(&key.references))
            };
            native.foreign_keys.retain(|key| is_kept(&key.name));
            native
        };
        table.native = native::encode(&native);
    }
    if !is_own_dialect {
        catalog.native = native::encode(&NativeCatalog { is_mariadb, ..NativeCatalog::default() });
    }
    Ok(Catalog { dialect: native::DIALECT.into(), ..catalog })
}

fn objection(name: &str) -> Option<&'static str> {
    let is_malformed = name.is_empty() || name.ends_with(' ') || name.chars().any(|letter| letter > '\u{ffff}');
    let too_long = (name.chars().count() > MAX_NAME_CHARS).then_some("has a name of over 64 characters");
    too_long
        .or(is_malformed
            .then_some("has a name that is empty, ends in a space or holds an emoji, which the target refuses"))
}

struct Designer {
    is_own_dialect: bool,
    collation: &'static str,
    /// What is left of `ROW_BYTES` and of `INLINE_BYTES`.
    row_bytes: u32,
    inline_bytes: u32,
}

impl Designer {
    fn table(mut self, table: &mut Table, present: &[CatalogColumn]) -> NativeTable {
        let places = |names: &[String]| names.iter().filter_map(|name| table.place(name)).collect::<Vec<_>>();
        let key = (!table.key.is_empty()).then(|| ("PRIMARY".to_owned(), table.identity(), true));
        let indexes: Vec<_> = key
            .into_iter()
            .chain(table.indexes.iter().map(|it| (it.name.clone(), places(&it.columns), it.unique)))
            .collect();
        // A unique index needs whole values, and so sets the length of its columns.
        let mut rooms = vec![None::<u32>; table.columns.len()];
        for (_, columns, _) in indexes.iter().filter(|(_, _, is_unique)| *is_unique) {
            let room = room_in_key(table, columns);
            columns.iter().for_each(|at| rooms[*at] = Some(rooms[*at].map_or(room, |other| other.min(room))));
        }
        let mut native =
            NativeTable { options: "ENGINE=InnoDB".into(), is_transactional: true, ..NativeTable::default() };
        for (place, wanted) in table.columns.iter().enumerate() {
            let mut column = self.column(wanted, rooms[place]);
            column.is_auto_increment = wanted.domain().is_counted
                && table.key.first() == Some(&(place as u16))
                && matches!(column.form, Some(Form::Integer { .. }));
            native.body.push(column.definition());
            native.columns.push(
                present.iter().find(|it| it.is_named(&wanted.name)).map_or(column.clone(), |it| as_fed(it, &column)),
            );
        }
        let mut names = HashSet::new();
        for (number, (name, columns, is_unique)) in indexes.iter().enumerate() {
            let room = room_in_key(table, columns);
            let parts = list(columns.iter().map(|at| key_part(&native.columns[*at], (!is_unique).then_some(room))));
            if number == 0 && !table.key.is_empty() {
                native.body.push(format!("PRIMARY KEY ({parts})"));
                continue;
            }
            let is_usable =
                objection(name).is_none() && !name.eq_ignore_ascii_case("PRIMARY") && names.insert(name.to_lowercase());
            let name = if is_usable { name.clone() } else { format!("_index_{number}") };
            let sql = format!("{}KEY {} ({parts})", if *is_unique { "UNIQUE " } else { "" }, identifier(&name));
            native.indexes.push(Piece { name, sql });
        }
        table.columns = native.columns.iter().map(CatalogColumn::model).collect();
        native
    }

    fn column(&mut self, wanted: &Column, room: Option<u32>) -> CatalogColumn {
        let is_own = self.is_own_dialect && !wanted.native_type.is_empty();
        let (column_type, collation) = match is_own {
            true => (wanted.native_type.clone(), wanted.domain().collation.unwrap_or_default()),
            false => {
                let column_type = self.type_for(wanted, room);
                let is_text = column_type.contains("char") || column_type.ends_with("text");
                (column_type, if is_text { self.collation.to_owned() } else { String::new() })
            }
        };
        let charset = collation.split('_').next().unwrap_or_default().to_owned();
        let (name, form) = (wanted.name.clone(), Form::of(&column_type, &charset));
        CatalogColumn {
            name,
            column_type,
            charset,
            collation,
            form,
            is_nullable: wanted.nullable,
            ..CatalogColumn::default()
        }
    }

    fn type_for(&mut self, column: &Column, room: Option<u32>) -> String {
        let domain = column.domain();
        let seconds = domain.fraction_digits.unwrap_or(6);
        match (column.logical_type, column.integer_range().map(|(least, most)| most.max(-least - 1))) {
            (LogicalType::Boolean, _) => "tinyint(1)".into(),
            (_, Some(most)) if most <= i16::MAX.into() => "smallint".into(),
            (_, Some(most)) if most <= i32::MAX.into() => "int".into(),
            (_, Some(most)) if most <= i64::MAX.into() => "bigint".into(),
            (_, Some(_)) => "bigint unsigned".into(),
            (LogicalType::Float32, _) => "float".into(),
            (LogicalType::Float64, _) => "double".into(),
            (LogicalType::Decimal(Digits { precision, scale: scale @ ..=30 }), _) => {
                format!("decimal({precision},{scale})")
            }
            (LogicalType::Decimal(_) | LogicalType::BigDecimal, _) => {
                let scale = domain.fraction_digits.unwrap_or(30).min(30);
                format!("decimal({},{scale})", domain.whole_digits.map_or(65, |whole| (whole + scale).clamp(1, 65)))
            }
            (LogicalType::Date, _) => "date".into(),
            (LogicalType::Time, _) => format!("time({seconds})"),
            // TIMESTAMP ends in 2038.
            (LogicalType::Timestamp | LogicalType::TimestampUtc, _) => format!("datetime({seconds})"),
            (LogicalType::Uuid, _) => "char(36)".into(),
            (LogicalType::Bytes, _) => {
                self.length(domain.max_length, room, 1).map_or("longblob".into(), |it| format!("varbinary({it})"))
            }
            // MySQL's JSON would reorder keys and round numbers.
            _ => self.length(domain.max_length, room, 4).map_or("longtext".into(), |it| format!("varchar({it})")),
        }
    }

    /// None for a column that is kept outside the row.
    fn length(&mut self, wanted: Option<u32>, room: Option<u32>, unit_bytes: u32) -> Option<u32> {
        let length = room.map_or(wanted, |room| Some(wanted.unwrap_or(u32::MAX).min(room / unit_bytes)))?;
        let bytes = length.saturating_mul(unit_bytes);
        let inline = if bytes < 256 { bytes.saturating_sub(POINTER_BYTES) } else { 0 };
        if room.is_none() && (bytes > self.row_bytes / 4 || inline > self.inline_bytes) {
            return None;
        }
        (self.row_bytes, self.inline_bytes) =
            (self.row_bytes.saturating_sub(bytes), self.inline_bytes.saturating_sub(inline));
        Some(length)
    }
}

/// The bytes that each long column of an index can have, after the short ones have theirs.
fn room_in_key(table: &Table, columns: &[usize]) -> u32 {
    let bytes = |column: &Column| match column.logical_type {
        LogicalType::Bytes => column.domain().max_length.unwrap_or(u32::MAX),
        LogicalType::Uuid => 4 * 36,
        LogicalType::Text | LogicalType::Json | LogicalType::Interval | LogicalType::Other => {
            column.domain().max_length.unwrap_or(u32::MAX).saturating_mul(4)
        }
        _ => FIXED_KEY_BYTES,
    };
    let share = KEY_BYTES / columns.len().max(1) as u32;
    let (short, long): (Vec<_>, Vec<_>) =
        columns.iter().map(|at| bytes(&table.columns[*at])).partition(|bytes| *bytes <= share);
    (KEY_BYTES - short.iter().sum::<u32>()).checked_div(long.len() as u32).unwrap_or(share)
}

/// With a prefix, if the column is longer than `room`.
fn key_part(column: &CatalogColumn, room: Option<u32>) -> String {
    let is_long = column.is_text_or_blob();
    let room = room
        .or(is_long.then_some(KEY_BYTES / 4))
        .map(|bytes| if column.charset.is_empty() { bytes } else { bytes / 4 });
    let exceeds = |room: &u32| is_long || column.model().domain().max_length.is_some_and(|length| length > *room);
    format!("{}{}", identifier(&column.name), room.filter(exceeds).map(|room| format!("({room})")).unwrap_or_default())
}

/// What the values for a column that is there will be like. Where the server would pad, round or guess without a word,
/// it is the designed column, which is then found not to fit.
fn as_fed(present: &CatalogColumn, designed: &CatalogColumn) -> CatalogColumn {
    let alters_values = matches!(present.form, None | Some(Form::FixedBytes(_) | Form::Year | Form::Set(_)))
        || present.type_name() == "char"
        || (matches!(present.form, Some(Form::Float | Form::Double)) && present.column_type.contains('('));
    let mut column = present.clone();
    if alters_values && present.type_name() != designed.type_name() {
        column = designed.clone();
    } else if present.form == Some(Form::Bytes) && !present.charset.is_empty() && present.charset != designed.charset {
        // The server converts it.
        (column.form, column.charset) = (Some(Form::Utf8), "utf8mb4".into());
    }
    CatalogColumn { is_generated: false, ..column }
}
