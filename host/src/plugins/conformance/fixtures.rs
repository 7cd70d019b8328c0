//! The suite's tables and rows.

use sqlflow_batch::typed::{Cell, Row};

use crate::sandbox::model::{Catalog, Column, Digits, Domain, LogicalType, Oddity, Table, TableId};

/// A column of each type.
pub const VALUES: TableId = 1;
pub const ITEMS: TableId = 2;
/// It has no key, so a change that is applied twice shows.
pub const NOTES: TableId = 3;
pub const NARROW: TableId = 4;
pub const WIDE: TableId = 5;

pub const NARROW_ROWS: i64 = 60_000;
/// Together 96 MiB, which is more than an instance may hold.
pub const WIDE_ROWS: i64 = 12_288;
const WIDE_BYTES: usize = 8192;

/// In canonical text.
const SAMPLES: [(LogicalType, &[Oddity], &[&str]); 19] = [
    (LogicalType::Boolean, &[], &["true", "false"]),
    (LogicalType::Int16, &[], &["-32768", "32767", "0"]),
    (LogicalType::Int32, &[], &["-2147483648", "2147483647"]),
    (LogicalType::Int64, &[], &["-9223372036854775808", "9223372036854775807", "9007199254740993"]),
    (LogicalType::Uint64, &[], &["0", "18446744073709551615", "9223372036854775807"]),
    (LogicalType::Float32, &[Oddity::NotANumber], &["1e-1", "-1.5e0", "1.6777215e7", "NaN", "Infinity"]),
    (
        LogicalType::Float64,
        &[Oddity::NotANumber],
        &["3.0000000000000004e-1", "1.7976931348623157e308", "2.2250738585072014e-308", "NaN", "-Infinity"],
    ),
    (
        LogicalType::Decimal(Digits { precision: 38, scale: 10 }),
        &[Oddity::NotANumber],
        &["9999999999999999999999999999.9999999999", "-0.0000000001", "1.5000000000", "NaN"],
    ),
    (LogicalType::Bytes, &[], &["\\x", "\\x00", "\\xff00275c0a0d1a", "\\x5c78"]),
    (LogicalType::Date, &[Oddity::InfiniteDate], &["1970-01-01", "1969-12-31", "2024-02-29", "9999-12-31", "infinity"]),
    (LogicalType::Time, &[], &["00:00:00", "23:59:59.999999"]),
    (LogicalType::Timestamp, &[], &["1969-12-31 23:59:59.999999", "2038-01-19 03:14:08", "9999-12-31 23:59:59.000001"]),
    (LogicalType::TimestampUtc, &[], &["2024-03-31 01:30:00.123456+00", "1900-01-01 00:00:00+00"]),
    (LogicalType::Uuid, &[], &["00000000-0000-0000-0000-000000000000", "f81d4fae-7dec-11d0-a765-00a0c91e6bf6"]),
    (
        LogicalType::Text,
        &[Oddity::Nul],
        &[
            "",
            "NULL",
            " both ends ",
            "'); DROP TABLE t; --",
            "a\\N\t\"b\"\r\n\\",
            "é\u{301} 日本 🦀\u{2028}",
            "007",
            "a\0b",
        ],
    ),
    (LogicalType::BigDecimal, &[], &["12345678901234567890123456789012345.000000000000000000001", "-7"]),
    (LogicalType::Interval, &[], &["1 day"]),
    (LogicalType::Json, &[], &["{\"a\": [1, null, \"é\"]}", "null", "\"text\""]),
    (LogicalType::Other, &[], &["(1,2)"]),
];

pub fn catalog(prefix: &str) -> Catalog {
    let column = |name: &str, logical_type: LogicalType, oddities: &[Oddity]| Column {
        name: name.to_owned(),
        logical_type,
        native_type: logical_type.name(),
        nullable: name != "id",
        domain: Some(Domain::with(oddities)),
    };
    let plain = |name, logical_type| column(name, logical_type, &[]);
    let keyed = |id, name: &str, rest: Vec<Column>| {
        let columns = [vec![plain("id", LogicalType::Int64)], rest].concat();
        Table { key: vec![0], ..Table::new(id, &format!("{prefix}_{name}"), columns) }
    };
    let of_each_type = SAMPLES.iter().map(|(logical_type, oddities, _)| {
        let name = logical_type.name().replace('-', "_");
        column(&format!("of_{}", name.split('(').next().unwrap_or_default()), *logical_type, oddities)
    });
    let (count, text) = (plain("n", LogicalType::Int32), plain("note", LogicalType::Text));
    let tables = vec![
        keyed(VALUES, "values", of_each_type.collect()),
        keyed(ITEMS, "items", vec![count.clone(), text.clone()]),
        Table::new(NOTES, &format!("{prefix}_notes"), vec![count.clone(), text.clone()]),
        keyed(NARROW, "narrow", vec![count, text.clone(), plain("price", LogicalType::Float64)]),
        keyed(WIDE, "wide", vec![text]),
    ];
    Catalog { dialect: "conformance suite".to_owned(), native: String::new(), tables, notes: Vec::new() }
}

/// Every sample, and then a row of NULLs. The ids begin at 0.
pub fn values() -> impl Iterator<Item = Row> {
    let longest = SAMPLES.iter().map(|(.., samples)| samples.len()).max().unwrap_or(0);
    (0..=longest).map(move |place| {
        let cells = SAMPLES.iter().map(|(.., samples)| samples.get(place).map_or(Cell::Null, |it| text(it)));
        [Cell::Integer(place as i64)].into_iter().chain(cells).collect()
    })
}

pub fn item(id: i64, count: i64, note: &str) -> Row {
    vec![Cell::Integer(id), Cell::Integer(count), text(note)]
}

pub fn note(count: i64, note: &str) -> Row {
    vec![Cell::Integer(count), text(note)]
}

pub fn narrow(id: i64, round: i64) -> Row {
    [item(id, id % 1000 + round, &format!("item number {id}")), vec![Cell::Float(id as f64 / 4.0)]].concat()
}

pub fn wide(id: i64, round: i64) -> Row {
    vec![Cell::Integer(id), Cell::Text(format!("{id:06}/{round}").repeat(WIDE_BYTES / 8))]
}

/// The old values that a log gives of a keyed row.
pub fn key_of(row: &Row) -> Row {
    row.iter().enumerate().map(|(place, cell)| if place == 0 { cell.clone() } else { Cell::Absent }).collect()
}

fn text(text: &str) -> Cell {
    Cell::Text(text.to_owned())
}
