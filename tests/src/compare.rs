//! Compares two databases by asking each server to hash its own rows, so SQLFlow has no say in the result.

use std::collections::{BTreeMap, BTreeSet};

use crate::Database;

const ROWS_SHOWN: usize = 10;

/// With these, equal values print alike whatever each database's own settings are.
const PINNED_OUTPUT: &str = "
    SET datestyle = 'ISO, YMD'; SET intervalstyle = postgres; SET timezone = 'UTC'; SET bytea_output = hex;
    SET extra_float_digits = 3; SET lc_monetary = 'C'; SET search_path = '';";

/// Every user table and partition, with a query for its rows as text, in which NULL and the empty string differ.
const TABLES: &str = r"(
    SELECT c.oid::regclass::text AS name, columns,
           format('SELECT ROW(%s)::text AS line FROM ONLY %s', columns, c.oid::regclass) AS lines
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace,
    LATERAL (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attname) AS columns
             FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) a
    WHERE c.relkind IN ('r', 'p') AND n.nspname !~ '^(pg_|information_schema$|_sqlflow$)'
) tables";

/// A sum of hashes needs no sort, and unlike XOR it counts duplicates.
const DIGEST: &str = "$$
    SELECT json_build_array(%L, format('%%s rows of (%%s) with hash %%s',
        count(*), %L, sum(('x' || left(md5(line), 16))::bit(64)::bigint)))
    FROM (%s) lines $$";

const ROWS: &str = "$$ SELECT json_build_array(md5(line), left(line, 400)) FROM (%s) lines $$";

/// A database of any engine.
pub trait Comparable: Clone {
    fn url(&self) -> String;

    /// For each table, text that is the same only for the same rows.
    fn digests(&self) -> BTreeMap<String, String>;

    fn differing_rows(&self, target: &Self, table: &str) -> String;
}

pub fn equal<D: Comparable>(source: &D, target: &D) -> bool {
    source.digests() == target.digests()
}

/// Describes each table that is missing on one side or differs, with some of the rows that do.
pub fn differences<D: Comparable>(source: &D, target: &D) -> Vec<String> {
    let (on_source, on_target) = (source.digests(), target.digests());
    let tables: BTreeSet<_> = on_source.keys().chain(on_target.keys()).collect();
    let describe = |table: &String| match (on_source.get(table), on_target.get(table)) {
        (Some(left), Some(right)) if left == right => None,
        (Some(left), Some(right)) => {
            let rows = source.differing_rows(target, table);
            Some(format!("{table} differs\n  source: {left}\n  target: {right}\n{rows}"))
        }
        (Some(_), None) => Some(format!("{table} is only on the source")),
        (None, _) => Some(format!("{table} is only on the target")),
    };
    tables.into_iter().filter_map(describe).collect()
}

#[track_caller]
pub fn assert_equal<D: Comparable>(source: &D, target: &D) {
    let differences = differences(source, target);
    assert!(differences.is_empty(), "the target differs from the source:\n{}", differences.join("\n"));
}

impl Comparable for Database {
    fn url(&self) -> String {
        Database::url(self)
    }

    fn digests(&self) -> BTreeMap<String, String> {
        let query = format!("SELECT format({DIGEST}, name, columns, lines) FROM {TABLES}");
        run_generated(self, &query).into_iter().collect()
    }

    fn differing_rows(&self, target: &Database, table: &str) -> String {
        let query = format!("SELECT format({ROWS}, lines) FROM {TABLES} WHERE name = '{}'", table.replace('\'', "''"));
        describe_surplus(run_generated(self, &query), run_generated(target, &query))
    }
}

/// Each row is a hash and a text.
pub(crate) fn describe_surplus(on_source: Vec<(String, String)>, on_target: Vec<(String, String)>) -> String {
    let mut surplus = BTreeMap::<_, i64>::new();
    for (rows, step) in [(on_source, 1), (on_target, -1)] {
        rows.into_iter().for_each(|row| *surplus.entry(row).or_default() += step);
    }
    let describe = |((_hash, row), count): ((String, String), i64)| {
        format!("  {} more on the {}: {row}\n", count.abs(), if count > 0 { "source" } else { "target" })
    };
    surplus.into_iter().filter(|(_, count)| *count != 0).take(ROWS_SHOWN).map(describe).collect()
}

/// Runs the queries that `generator` returns, each row of which is a JSON pair of strings.
fn run_generated(database: &Database, generator: &str) -> Vec<(String, String)> {
    let rows = database.admin().sql(&format!("{PINNED_OUTPUT} {generator} \\gexec"));
    rows.lines().map(|row| serde_json::from_str(row).expect("a JSON pair")).collect()
}
