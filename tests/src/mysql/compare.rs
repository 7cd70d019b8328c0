//! Compares two databases by asking each server to hash its own rows, so SQLFlow has no say in the result.

use std::collections::BTreeMap;

use super::Database;
use crate::compare::{Comparable, describe_surplus};

const COLUMNS: &str = "
    SELECT json_array(c.table_name, column_name, data_type) FROM information_schema.columns c
    JOIN information_schema.tables t ON t.table_schema = database() AND t.table_name = c.table_name
    WHERE c.table_schema = database() AND table_type = 'BASE TABLE' AND t.table_name <> '_sqlflow'";

impl Comparable for Database {
    fn url(&self) -> String {
        Database::url(self)
    }

    fn digests(&self) -> BTreeMap<String, String> {
        let lines = self.lines();
        let digest = "concat(count(*), ' rows with hash ', coalesce(sum(cast(conv(left(sha2(line, 256), 12), 16, 10) AS unsigned)), 0))";
        let queries: String = lines.values().map(|lines| format!("SELECT {digest} FROM ({lines}) l;")).collect();
        let digests = self.sql(&format!("SET time_zone = '+00:00'; {queries}"));
        lines.into_keys().zip(digests.lines().map(str::to_owned)).collect()
    }

    fn differing_rows(&self, target: &Database, table: &str) -> String {
        let rows = |database: &Database| {
            let query = format!(
                "SELECT sha2(line, 256), replace(left(line, 600), '\\n', ' ') FROM ({}) l",
                database.lines()[table]
            );
            let rows = database.sql(&format!("SET time_zone = '+00:00'; {query}"));
            rows.lines().filter_map(|row| row.split_once('|')).map(|(hash, row)| (hash.into(), row.into())).collect()
        };
        describe_surplus(rows(self), rows(target))
    }
}

impl Database {
    /// For each table, a query for its rows as bytes that are equal only if the values are.
    fn lines(&self) -> BTreeMap<String, String> {
        let quoted = |name: &str| format!("`{}`", name.replace('`', "``"));
        let mut tables = BTreeMap::<String, BTreeMap<_, _>>::new();
        for row in self.sql(COLUMNS).lines() {
            let [table, column, kind]: [String; 3] = serde_json::from_str(row).expect("three names");
            let name = quoted(&column);
            let exact = match &*kind {
                "float" => format!("cast({name} AS double)"),
                "uuid" | "inet4" | "inet6" => format!("cast({name} AS char)"),
                "geometry" | "point" | "bit" => format!("hex({name})"),
                _ => name,
            };
            let bytes = format!("cast({exact} AS binary)");
            tables
                .entry(table)
                .or_default()
                .insert(column, format!("if(length({bytes}) > 300, sha2({bytes}, 256), quote(hex({bytes})))"));
        }
        let query = |(table, cells): (String, BTreeMap<String, String>)| {
            let cells: Vec<_> = cells.into_values().collect();
            let query =
                format!("SELECT cast(concat_ws(', ', {}) AS binary) AS line FROM {}", cells.join(", "), quoted(&table));
            (table, query)
        };
        tables.into_iter().map(query).collect()
    }
}
