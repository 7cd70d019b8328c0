//! A value arrives exactly, by the load and by the stream, or the pipeline stops.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use sqlflow_tests::Version::{self, Pg15, Pg18};
use sqlflow_tests::{Database, Fleet, Pipeline, Server, ServerOptions};
use tempfile::TempDir;

use crate::{skipped, start_relayed, sync_relayed};

const VALUES: &str = include_str!("../../fixtures/values.sql");
const CHANGES: &str = include_str!("../../fixtures/values-changes.sql");
const ODD_SETTINGS: &str = include_str!("../../fixtures/odd-settings.sql");

fn every_value_arrives(source: Version, target: Version, source_settings: &str, target_settings: &str) {
    let pipeline = Pipeline::across(source, target, VALUES);
    pipeline.source.sql(source_settings);
    pipeline.target.sql(target_settings);
    pipeline.sync();
    pipeline.source.sql(CHANGES);
    pipeline.sync();
}

cases! { every_value_arrives;
    every_value_arrives_on_15: (Pg15, Pg15, "", ""),
    every_value_arrives_on_18: (Pg18, Pg18, "", ""),
    every_value_arrives_from_15_to_18_whatever_the_sources_settings: (Pg15, Pg18, ODD_SETTINGS, ""),
    every_value_arrives_from_18_to_15_whatever_the_targets_settings: (Pg18, Pg15, "", ODD_SETTINGS),
}

/// With only such types the log is read in binary, and with this many rows the relay rearranges their batches.
#[test]
fn values_with_binary_forms_arrive_in_bulk_over_the_relay() {
    let pipeline = Pipeline::with_own_source(
        ServerOptions { settings: vec!["log_replication_commands=on"], ..Default::default() },
        VALUES,
    );
    pipeline.source.sql(
        r"SELECT CASE WHEN format_type(atttypid, atttypmod) ~ '^(bool|smallint|integer|bigint|real|double|numeric\((9|10|38),|money|text|char|bytea|date$|timestamp|time without|uuid|jsonb?$|weather)[^[]*$'
                 THEN format('INSERT INTO %1$s SELECT id + 1000 * n, v FROM %1$s, generate_series(1, 40) n', c.oid::regclass)
                 ELSE format('DROP TABLE %s', c.oid::regclass) END
          FROM pg_class c LEFT JOIN pg_attribute ON attrelid = c.oid AND attname = 'v'
          WHERE relkind = 'r' AND pg_get_userbyid(relowner) = current_user \gexec",
    );
    assert!(pipeline.source.count("pg_tables WHERE tableowner = current_user") >= 20);
    let fleet = Fleet::start();
    start_relayed(&fleet, &pipeline);
    pipeline.assert_equal();
    pipeline.source.sql(CHANGES);
    sync_relayed(&fleet, &pipeline);
    assert!(pipeline.source.server.log().contains("binary 'true'"));
}

#[test]
fn a_row_with_no_key_is_found_by_a_value_of_any_type() {
    let pipeline = Pipeline::new(VALUES);
    pipeline.source.sql(
        "SELECT format('ALTER TABLE %s DROP id CASCADE', indrelid::regclass)
         FROM pg_index JOIN pg_class c ON c.oid = indrelid
         WHERE pg_get_userbyid(relowner) = current_user AND relkind = 'r' \\gexec",
    );
    pipeline.sync();
    // The last row goes first, so a match that is too loose takes the wrong one of two equal-looking values.
    pipeline.source.sql(
        "SELECT format('UPDATE %1$s SET touched = %2$s WHERE ctid = ''(0,%2$s)''', oid::regclass, n)
         FROM pg_class, generate_series(10, 1, -1) n
         WHERE pg_get_userbyid(relowner) = current_user AND relkind = 'r' ORDER BY n DESC \\gexec",
    );
    pipeline.sync();
}

#[test]
fn a_value_over_the_limit_stops_the_load_and_the_stream_naming_its_place() {
    let mut pipeline = Pipeline::new("CREATE TABLE scan (id int PRIMARY KEY, picture text)");
    pipeline.sync();
    pipeline.source.sql("INSERT INTO scan VALUES (7031, repeat(repeat('x', 1024), 257 * 1024))");
    pipeline.try_catch_up().assert_fault("value-too-large", &["scan", "picture", "7031"]);

    pipeline.command("reset").assert_success();
    pipeline.file.replace_existing_rows = true;
    pipeline.try_catch_up().assert_fault("value-too-large", &["scan", "picture", "7031"]);
    assert_eq!(pipeline.target.count("scan"), 0);
}

/// Yen have no fraction digits, dinars three, and crowns two after a comma.
const MONEY_LOCALES: [&str; 3] = ["ja_JP", "ar_BH", "cs_CZ"];

fn build_money_locales() -> Option<TempDir> {
    let dir = TempDir::with_prefix("sqlflow-locales-").unwrap();
    fs::set_permissions(&dir, Permissions::from_mode(0o755)).unwrap();
    let build = |name: &&str| {
        let mut localedef = Command::new("localedef");
        localedef.args(["-f", "UTF-8", "-i", name]).arg(dir.path().join(format!("{name}.UTF-8")));
        localedef.output().is_ok_and(|output| output.status.success())
    };
    MONEY_LOCALES.iter().all(build).then_some(dir)
}

#[test]
fn money_keeps_its_amount_between_locales_or_stops_the_pipeline() {
    let Some(locales) = build_money_locales() else {
        return skipped("localedef cannot build locales here (on Debian: apt-get install locales)");
    };
    let server = Server::start(ServerOptions { locales: Some(locales.path().into()), ..Default::default() });
    let priced = |source_locale: &str, target_locale: &str, amount: &str| {
        let pipeline = Pipeline::between(&Database::source(&server), &Database::target(&server));
        for (database, locale) in [(&pipeline.source, source_locale), (&pipeline.target, target_locale)] {
            database.sql(&format!("ALTER DATABASE {} SET lc_monetary = '{locale}'", database.name));
        }
        pipeline.source.sql(&format!(
            "CREATE TABLE product (id int PRIMARY KEY, price money); INSERT INTO product VALUES (1, {amount}::numeric)"
        ));
        pipeline
    };

    for (source_locale, target_locale, amount) in
        [("cs_CZ.UTF-8", "C", "12345.67"), ("ja_JP.UTF-8", "C", "12345"), ("C", "ar_BH.UTF-8", "12345.67")]
    {
        let pipeline = priced(source_locale, target_locale, amount);
        pipeline.try_catch_up().assert_success();
        pipeline.source.sql(&format!("INSERT INTO product VALUES (2, -{amount}::numeric)"));
        pipeline.try_catch_up().assert_success();
        let amounts = pipeline.target.sql("SELECT trim_scale(price::numeric) FROM product ORDER BY id");
        assert_eq!(amounts, format!("{amount}\n-{amount}"), "from {source_locale} to {target_locale}");
    }

    priced("ar_BH.UTF-8", "C", "1.234").try_catch_up().assert_error(&["product", "price"]);
}
