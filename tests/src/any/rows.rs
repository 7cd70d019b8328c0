//! Rows as each engine's own client gives them, in a spelling that all share.
//!
//! A query gives each cell as `n` for NULL, or as a letter and hex digits: `f` for a float's text, and `t` for any other
//! text or for bytes.

use std::collections::BTreeMap;

use crate::{Database, mysql};

pub type Tables = BTreeMap<String, Vec<String>>;

/// A table's name for tests and in SQL, and each column's name with the expression for its cell.
pub struct Listing {
    pub name: String,
    pub from: String,
    pub columns: BTreeMap<String, String>,
}

/// `concat` joins expressions in that engine's SQL, and `run` runs a script.
pub fn read(listings: Vec<Listing>, concat: fn(Vec<String>) -> String, run: impl Fn(&str) -> String) -> Tables {
    let query = |(place, it): (usize, &Listing)| {
        format!(
            "SELECT {} FROM {};\n",
            concat([format!("'{place}'")].into_iter().chain(it.columns.values().cloned()).collect()),
            it.from
        )
    };
    let mut tables: Tables = listings.iter().map(|listing| (listing.name.clone(), Vec::new())).collect();
    for line in run(&listings.iter().enumerate().map(query).collect::<String>()).lines() {
        let mut cells = line.split(',');
        let listing = &listings[cells.next().and_then(|place| place.parse::<usize>().ok()).expect("a table's number")];
        let row = row(listing.columns.keys().map(String::as_str).zip(cells.map(decode)));
        tables.get_mut(&listing.name).expect("it is listed").push(row);
    }
    tables
}

pub fn row<'a>(cells: impl Iterator<Item = (&'a str, String)>) -> String {
    let cells: BTreeMap<_, _> = cells.collect();
    cells.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
}

fn decode(cell: &str) -> String {
    let (kind, bytes) = (&cell[..1], hex::decode(&cell[1..]).expect("hex digits"));
    match kind {
        "n" => "NULL".into(),
        "f" => float(String::from_utf8_lossy(&bytes).parse().expect("a float")),
        _ => text(&bytes),
    }
}

pub fn float(number: f64) -> String {
    text(number.to_string().replace("inf", "Infinity").as_bytes())
}

/// Engines differ in the zeros at the end of a fraction, and in how they spell UTC.
pub fn text(bytes: &[u8]) -> String {
    let Ok(text) = str::from_utf8(bytes) else { return format!("x{}", hex::encode(bytes)) };
    let is_figures = text.starts_with(|first: char| first.is_ascii_digit() || first == '-')
        && text.chars().all(|letter| letter.is_ascii_digit() || "-+:. eBC".contains(letter));
    match text.parse() {
        Ok(number) if is_figures && text.contains('e') => float(number),
        _ if !is_figures => format!("{text:?}"),
        _ => {
            let text = text.replace("+00:00", "").replace("+00", "");
            if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text }
        }
    }
}

/// From lines that are each a JSON list of a table's name, its SQL, a column's name, and that column's expression.
pub fn listings(lines: &str) -> Vec<Listing> {
    let mut listings = BTreeMap::new();
    for line in lines.lines() {
        let [name, from, column, cell]: [String; 4] = serde_json::from_str(line).expect("a column");
        listings
            .entry(name.clone())
            .or_insert(Listing { name, from, columns: BTreeMap::new() })
            .columns
            .insert(column, cell);
    }
    listings.into_values().collect()
}

pub fn concat_ws(cells: Vec<String>) -> String {
    format!("concat_ws(',', {})", cells.join(", "))
}

pub fn of_postgres(database: &Database) -> Tables {
    let columns = r"
        SELECT json_build_array(relname, c.oid::regclass::text, attname, format(
            $$CASE WHEN num_nonnulls(%1$I) = 0 THEN 'n' ELSE %2$s END$$, attname, format(CASE atttypid
                WHEN 'bytea'::regtype THEN $$'t' || encode(%I, 'hex')$$
                WHEN 'real'::regtype THEN $$'f' || encode(%I::float8::text::bytea, 'hex')$$
                WHEN 'float8'::regtype THEN $$'f' || encode(%I::text::bytea, 'hex')$$
                WHEN 'bool'::regtype THEN $$'t3' || %I::int$$
                WHEN 'money'::regtype THEN $$'t' || encode(%I::numeric::text::bytea, 'hex')$$
                ELSE $$'t' || encode(convert_to(concat(%I), 'UTF8'), 'hex')$$ END, attname)))
        FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
        WHERE relkind IN ('r', 'p') AND NOT relispartition AND relnamespace::regnamespace::text !~ '^(pg_|information_schema|_sqlflow)'";
    let pinned = "SET datestyle = 'ISO, YMD'; SET intervalstyle = postgres; SET timezone = 'UTC'; SET extra_float_digits = 3; SET bytea_output = hex;";
    // A function takes at most 100 arguments.
    let join = |cells: Vec<String>| format!("array_to_string(ARRAY[{}]::text[], ',')", cells.join(", "));
    read(listings(&database.admin().sql(columns)), join, |script| database.admin().sql(&format!("{pinned} {script}")))
}

pub fn of_mysql(database: &mysql::Database) -> Tables {
    let columns = "
        SELECT json_array(table_name, concat('`', replace(table_name, '`', '``'), '`'), column_name, concat('coalesce(', replace(CASE
            WHEN data_type IN ('float', 'double') THEN 'concat(''f'', hex(concat(@ * 1e0)))'
            WHEN data_type IN ('bit', 'year') THEN 'concat(''t'', hex(concat(@ + 0)))'
            WHEN character_set_name IS NOT NULL THEN 'concat(''t'', hex(convert(@ USING utf8mb4)))'
            ELSE 'concat(''t'', hex(concat(@)))' END, '@', concat('`', replace(column_name, '`', '``'), '`')), ', ''n'')'))
        FROM information_schema.columns WHERE table_schema = database() AND coalesce(generation_expression, '') = '' AND table_name IN (
            SELECT table_name FROM information_schema.tables
            WHERE table_schema = database() AND table_type = 'BASE TABLE' AND table_name <> '_sqlflow')";
    read(listings(&database.sql(columns)), concat_ws, |script| {
        database.sql(&format!("SET time_zone = '+00:00'; {script}"))
    })
}
