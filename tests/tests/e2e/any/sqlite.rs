//! SQLite's triggers, beside an application in another process.

use std::fs;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use sqlflow_tests::any::Engine::{Postgres, Sqlite};
use sqlflow_tests::any::{Pipeline, Store};
use sqlflow_tests::compare::Comparable;
use sqlflow_tests::{Member, eventually};

use super::{ITEMS, file, fleet_for, pipeline};

#[track_caller]
fn sync_cells_after(pipeline: &Pipeline, changes: &str) {
    pipeline.source.sql(changes);
    pipeline.sync();
    assert_eq!(file(&pipeline.source).cells(), file(&pipeline.target).cells());
}

fn entries(source: &Store) -> u64 {
    let table = source.sql("SELECT name FROM sqlite_schema WHERE name GLOB '_sqlflow_*_changes'");
    source.sql(&format!("SELECT count(*) FROM {table}")).parse().unwrap()
}

const BANK: &str = "
    CREATE TABLE account (id INTEGER PRIMARY KEY, balance INTEGER NOT NULL, pad BLOB);
    CREATE TABLE tag (name TEXT COLLATE NOCASE PRIMARY KEY, pad BLOB) WITHOUT ROWID;
    CREATE TABLE entry (amount INTEGER, pad BLOB);
    INSERT INTO account SELECT value, 0, zeroblob(100) FROM generate_series(1, 20000);
    INSERT INTO tag SELECT iif(value % 2, 'T', 't') || value, zeroblob(100) FROM generate_series(1, 20000);
    INSERT INTO entry SELECT 0, zeroblob(100) FROM generate_series(1, 20000);";

fn transfer(round: u64) -> String {
    let [one, other] = [round * 7919, round * 104_729].map(|number| 1 + number % 20_000);
    format!(
        "BEGIN IMMEDIATE; UPDATE account SET balance = balance + 7 WHERE id = {one}; INSERT INTO entry VALUES (7, NULL);
         DELETE FROM entry WHERE rowid = {other} AND amount = 0; INSERT OR REPLACE INTO tag VALUES ('t{one}', {round});
         DELETE FROM tag WHERE name = 'T{other}'; COMMIT"
    )
}

fn it_stays_exact_beside_a_writer_and_through_kills(mode: &str) {
    let pipeline =
        pipeline(Sqlite, Sqlite, &format!("PRAGMA journal_mode = {mode}; {BANK}")).with("load_rate = '3MB/s'");
    let writer = file(&pipeline.source).keep_writing(transfer);
    let mut run = pipeline.start();
    let count = |table: &str| {
        file(&pipeline.target).try_sql(&format!("SELECT count(*) FROM {table}")).stdout.trim().parse().unwrap_or(0)
    };
    run.wait_for("a table to be loaded", || {
        file(&pipeline.target).path().exists() && ["account", "tag", "entry"].map(count) != [0; 3]
    });
    run.kill_9();
    pipeline.try_catch_up().assert_success();
    for _ in 0..3 {
        let (mut run, before) = (pipeline.start(), pipeline.target.sql("SELECT sum(amount) FROM entry"));
        run.wait_for("more changes", || {
            let sums = pipeline.target.sql("SELECT (SELECT sum(balance) FROM account), sum(amount) FROM entry");
            let (balances, amounts) = sums.split_once('|').unwrap();
            assert_eq!(balances, amounts, "a part of a transaction is visible");
            amounts != before
        });
        run.kill_9();
        writer.wait_for_more();
    }
    writer.stop();
    sync_cells_after(&pipeline, "");
    assert_eq!(entries(&pipeline.source), 1);
}

cases! { it_stays_exact_beside_a_writer_and_through_kills; in_wal_mode: ("WAL"), in_rollback_mode: ("DELETE"), }

#[test]
fn every_value_keeps_its_storage_class_whatever_its_column_says() {
    let columns = [
        "INTEGER",
        "TEXT",
        "REAL",
        "BLOB",
        "",
        "NUMERIC",
        "DECIMAL(6, 2)",
        "BOOLEAN",
        "DATE",
        "DATETIME",
        "TIME",
        "JSON",
    ];
    let values = [
        "1",
        "2",
        "-9223372036854775808",
        "1.5",
        "0.1 + 0.2",
        "1e300",
        "9e999",
        "-0.0",
        "1e18",
        "'true'",
        "'007'",
        "'NaN'",
        "''",
        "x''",
        "x'00ff'",
        "'a' || char(0) || 'é'",
        "'2024-02-29'",
        "'2024-02-30'",
        "'2024-01-01 10:00:00'",
        "'2024-01-01T10:00:00.500'",
        "'10:00:00'",
        "NULL",
    ];
    let definition = columns
        .iter()
        .enumerate()
        .map(|(place, declared)| format!("c{place} {declared}"))
        .collect::<Vec<_>>()
        .join(", ");
    let rows = values.map(|value| format!("({})", [value; 12].join(", "))).join(", ");
    let pipeline = pipeline(Sqlite, Sqlite, &format!("CREATE TABLE t ({definition}); INSERT INTO t VALUES {rows}"));
    sync_cells_after(&pipeline, "");
    sync_cells_after(&pipeline, &format!("INSERT INTO t VALUES {rows}; INSERT INTO t VALUES {rows}"));
    sync_cells_after(&pipeline, "DELETE FROM t WHERE rowid % 3 > 0");
}

const TRICKY: &str = "
    CREATE TABLE user (id INTEGER PRIMARY KEY AUTOINCREMENT, mail TEXT UNIQUE COLLATE NOCASE, nick TEXT, live INT, edits INT DEFAULT 0, twice AS (id * 2));
    CREATE UNIQUE INDEX by_nick ON user (lower(nick) DESC) WHERE user.live = 1;
    CREATE TABLE post (slug TEXT PRIMARY KEY ON CONFLICT REPLACE, user INT REFERENCES user ON DELETE CASCADE ON UPDATE CASCADE, n INT);
    CREATE TABLE loose (a INT UNIQUE, b);
    CREATE TABLE bare (a, b);
    CREATE TABLE pair (a TEXT COLLATE NOCASE, b INT, v, PRIMARY KEY (b DESC, a)) WITHOUT ROWID;";

/// Made after the pipeline's own, and so fired before them.
const APPLICATION_TRIGGERS: &str = "
    CREATE TRIGGER count_edits AFTER UPDATE OF nick ON user BEGIN UPDATE user SET edits = edits + 1 WHERE id = NEW.id; END;
    CREATE TRIGGER stamp AFTER INSERT ON user BEGIN UPDATE user SET edits = 100 WHERE id = NEW.id; END;
    CREATE TRIGGER mark AFTER INSERT ON bare BEGIN UPDATE bare SET b = 'new' WHERE rowid = NEW.rowid; END;";

#[test]
fn replace_cascades_vacuum_and_the_applications_own_triggers_lose_nothing() {
    let (pipeline, seed) = (pipeline(Sqlite, Sqlite, TRICKY), rand::random());
    pipeline.sync();
    pipeline.source.sql(APPLICATION_TRIGGERS);
    eprintln!("the seed is {seed}");
    let mut dice = StdRng::seed_from_u64(seed);
    for round in 0..6 {
        let statement = |_| {
            let [a, b, c] = [(); 3].map(|()| dice.random_range(1..7));
            let letter = char::from(if dice.random() { b'a' } else { b'A' } + b);
            match dice.random_range(0..15) {
                0 | 1 => {
                    format!("INSERT OR REPLACE INTO user (mail, nick, live) VALUES ('m{a}', '{letter}', {c} % 2);")
                }
                2 => format!(
                    "INSERT OR IGNORE INTO user (id, mail, nick, live) VALUES ({a} - 1, 'M{c}', '{letter}', 1);"
                ),
                3 => format!("UPDATE OR REPLACE user SET nick = '{letter}', live = 1 WHERE mail = 'm{a}';"),
                4 => format!("UPDATE OR REPLACE user SET id = {c} WHERE mail = 'm{a}';"),
                5 => format!("INSERT INTO post SELECT 's{a}', id, {c} FROM user LIMIT {b};"),
                6 => format!("INSERT INTO post VALUES ('s{a}', NULL, 0) ON CONFLICT (slug) DO UPDATE SET n = n + 1;"),
                7 => format!("DELETE FROM user WHERE mail = 'm{a}';"),
                8 => format!("REPLACE INTO loose VALUES (nullif({a}, 1), {b});"),
                9 => format!("UPDATE OR REPLACE loose SET a = {a} WHERE b = {b};"),
                10 => format!(
                    "INSERT INTO bare VALUES ({a}, 0), ({a}, 0); REPLACE INTO bare (rowid, a) VALUES ({c}, {b});"
                ),
                11 => format!("DELETE FROM bare WHERE a = {a};"),
                12 => format!("REPLACE INTO pair VALUES ('{letter}', {a} % 2, {c});"),
                13 => format!("UPDATE OR REPLACE pair SET a = '{letter}' WHERE v = {c};"),
                _ => format!(
                    "SAVEPOINT s; DELETE FROM user; DELETE FROM pair; {} RELEASE s;",
                    if a > 1 { "ROLLBACK TO s;" } else { "" }
                ),
            }
        };
        let statements: String = (0..200).map(statement).collect();
        let recursive = round % 2;
        sync_cells_after(
            &pipeline,
            &format!(
                "PRAGMA synchronous = OFF; PRAGMA foreign_keys = ON; PRAGMA recursive_triggers = {recursive}; {statements} VACUUM;"
            ),
        );
    }
}

#[test]
fn the_change_table_is_kept_for_the_slowest_target_and_reset_removes_it() {
    let (mut pipeline, second) = (pipeline(Sqlite, Sqlite, ITEMS), Store::target(Postgres));
    let schema = pipeline.source.sql(".schema");
    pipeline.sync();
    pipeline.source.sql("INSERT INTO item SELECT value, 'c' FROM generate_series(3, 12000)");
    pipeline.file.target_keys = format!("[[target]]\nname = 'second'\nurl = '{}'\n", second.url());
    pipeline.sync();
    second.sql("DELETE FROM item WHERE id = 1");
    pipeline.source.sql("UPDATE item SET v = 'd'");
    pipeline.try_catch_up().assert_fault("target-diverged", &["id = 1"]);
    assert!(entries(&pipeline.source) > 12_000);
    second.sql("INSERT INTO item VALUES (1, 'a')");
    let mut run = pipeline.start();
    run.wait_for("the change table to be trimmed", || entries(&pipeline.source) == 1);
    assert_eq!(second.tables(), pipeline.source.tables());
    run.terminate().assert_success();
    pipeline.command("reset").assert_success();
    assert_eq!(pipeline.source.sql(".schema"), schema);
}

#[test]
fn a_new_unique_index_is_watched_for_the_rows_that_it_replaces() {
    let pipeline = pipeline(Sqlite, Sqlite, ITEMS);
    pipeline.sync();
    sync_cells_after(&pipeline, "CREATE UNIQUE INDEX u ON item (v); INSERT OR REPLACE INTO item VALUES (3, 'a')");
    sync_cells_after(&pipeline, "INSERT OR REPLACE INTO item VALUES (4, 'b')");
}

#[test]
fn a_restored_file_is_not_taken_for_the_one_that_was_read() {
    let pipeline = pipeline(Sqlite, Sqlite, ITEMS);
    pipeline.sync();
    let (path, backup) = (file(&pipeline.source).path(), fs::read(file(&pipeline.source).path()).unwrap());
    sync_cells_after(&pipeline, "UPDATE item SET v = 'lost'");
    fs::write(path, backup).unwrap();
    pipeline.source.sql("UPDATE item SET v = 'other'; UPDATE item SET v = 'more'");
    pipeline.try_catch_up().assert_fault("journal-gap", &["restored"]);
}

#[test]
fn a_null_in_a_key_is_named() {
    let pipeline = pipeline(Sqlite, Sqlite, "CREATE TABLE t (k TEXT PRIMARY KEY); INSERT INTO t VALUES ('a'), (NULL)");
    pipeline.try_catch_up().assert_fault("bad-value", &["table t, row (k = NULL), column k"]);
    sync_cells_after(&pipeline, "DELETE FROM t WHERE k IS NULL");
    pipeline.source.sql("INSERT INTO t VALUES (NULL), ('b'), (NULL)");
    pipeline.try_catch_up().assert_fault("bad-value", &["table t, row (k = NULL), column k"]);
    sync_cells_after(&pipeline, "UPDATE t SET k = rowid WHERE k IS NULL");
}

#[test]
fn a_target_is_never_the_source_or_overwritten_unasked() {
    let mut pipeline = pipeline(Sqlite, Sqlite, ITEMS);
    Pipeline::between(&pipeline.source, &pipeline.source)
        .try_catch_up()
        .assert_fault("target-not-ready", &["the source database itself"]);
    pipeline.target.sql(&format!("{ITEMS} CREATE TRIGGER t AFTER INSERT ON item BEGIN SELECT 1; END;"));
    pipeline.try_catch_up().assert_fault("target-not-ready", &["already hold rows", "DROP TRIGGER \"t\";"]);
    pipeline.target.sql("DROP TRIGGER t");
    pipeline.file.replace_existing_rows = true;
    pipeline.sync();
    pipeline.file.name = "rival".into();
    pipeline.try_catch_up().assert_fault("target-not-ready", &["Pipeline shop already feeds"]);
}

#[test]
fn it_is_relayed_only_within_allowed_folders() {
    let pipeline = pipeline(Sqlite, Sqlite, ITEMS);
    let mut fleet = fleet_for(&[&pipeline.source]).paired();
    fleet.apply(&pipeline.file).assert_fault("path-denied", &["--allow"]);
    let allowed = file(&pipeline.target).folder();
    fleet.restart_agent_with(Member::Apply, &["--allow", allowed.to_str().unwrap()]);
    fleet.wait_until_agents_are_online();
    fleet.apply(&pipeline.file).assert_success();
    pipeline.source.sql("UPDATE item SET v = 'c'");
    eventually("the change", || pipeline.target.tables() == pipeline.source.tables());
    fleet.command(&["pipeline", "delete", "shop"]).assert_success();
    assert_eq!(pipeline.source.sql("SELECT count(*) FROM sqlite_schema"), "1");
}
