//! Schema changes that every engine has, within one engine and between two.

use sqlflow_tests::any::Engine::{self, Mariadb, Mysql, Parquet, Postgres, Sqlite};

use super::{ITEMS, fleet_for, pipeline, sync_after};
use crate::{start_relayed, sync_relayed};

const CHANGES: [&str; 4] = [
    "INSERT INTO item VALUES (3, 'c'); ALTER TABLE item ADD n integer NOT NULL DEFAULT 7; INSERT INTO item VALUES (4, 'd', 8)",
    "ALTER TABLE item RENAME COLUMN v TO w; UPDATE item SET w = 'e' WHERE id = 1",
    "ALTER TABLE item RENAME TO article; DELETE FROM article WHERE id = 2",
    "CREATE TABLE more (id integer PRIMARY KEY); INSERT INTO more VALUES (1)",
];

/// One by one over the relay, and all at once for a pipeline that was stopped.
fn changes_follow_in_order_with_the_rows(source: Engine, target: Engine) {
    let stopped = pipeline(source, target, ITEMS);
    stopped.sync();
    let log = stopped.source.sql(&CHANGES.join(";")) + &stopped.sync().text();
    assert!(log.contains("more is loaded") && !log.contains("article is loaded"), "{log}");

    let relayed = pipeline(source, target, ITEMS);
    let fleet = fleet_for(&[&relayed.source, &relayed.target]).paired();
    start_relayed(&fleet, &relayed);
    for change in CHANGES {
        relayed.source.sql(change);
        sync_relayed(&fleet, &relayed);
    }
    fleet.wait_for("shop", "the events", |_| fleet.count_events("shop", "table-loaded") > 0);
    assert_eq!(fleet.count_events("shop", "table-loading"), 1);
}

cases! { changes_follow_in_order_with_the_rows;
    from_postgres_to_mariadb: (Postgres, Mariadb),
    from_mysql_to_sqlite: (Mysql, Sqlite),
    from_sqlite_to_postgres: (Sqlite, Postgres),
}

fn a_drop_destroys_nothing_on_the_target(engine: Engine) {
    let setup = "CREATE TABLE item (id integer PRIMARY KEY, v varchar(9) NOT NULL, n integer); INSERT INTO item VALUES (1, 'precious', 1);
                 CREATE TABLE gone (id integer PRIMARY KEY); INSERT INTO gone VALUES (41);";
    let pipeline = pipeline(engine, engine, setup);
    pipeline.sync();
    let is_kept = |value: &str| pipeline.target.tables().values().flatten().any(|row| row.contains(value));
    for change in [
        "ALTER TABLE item DROP COLUMN v; INSERT INTO item VALUES (2, 2); DROP TABLE gone",
        "ALTER TABLE item ADD v integer; UPDATE item SET v = 5; CREATE TABLE gone (name varchar(9)); INSERT INTO gone VALUES ('new')",
    ] {
        pipeline.source.sql(change);
        pipeline.assert_verified();
        assert!(is_kept("precious") && is_kept("41"), "{:?}", pipeline.target.tables());
    }
    pipeline.command("reload --table item").assert_success();
    assert_eq!(
        pipeline.target.sql("SELECT id, n, v FROM item ORDER BY id; SELECT name FROM gone"),
        "1|1|5\n2|2|5\nnew"
    );
    assert!(is_kept("precious"), "{:?}", pipeline.target.tables());
}

fn masks_follow_a_rename_and_hold_a_new_column_back(engine: Engine) {
    let mut pipeline = pipeline(engine, Sqlite, ITEMS).with("mask = { 'item.v' = { constant = 'hidden' } }");
    pipeline.try_catch_up().assert_success();
    pipeline.source.sql(
        "ALTER TABLE item RENAME COLUMN v TO w; ALTER TABLE item RENAME TO article; INSERT INTO article VALUES (3, 'secret');
         ALTER TABLE article ADD note varchar(20) DEFAULT 'secret too'; UPDATE article SET note = 'open' WHERE id = 1",
    );
    pipeline.try_catch_up().assert_success().assert_mentions(&["held back", "article.note"]);
    assert_eq!(pipeline.target.sql("SELECT * FROM article"), "1|hidden\n2|hidden\n3|hidden");
    pipeline.assert_verified();
    pipeline.file.source_keys += "allow_columns = ['article.note']\n";
    pipeline.try_catch_up().assert_success();
    assert_eq!(pipeline.target.sql("SELECT * FROM article"), "1|hidden|open\n2|hidden|secret too\n3|hidden|secret too");
}

for_each!([postgres, mariadb, sqlite]: a_drop_destroys_nothing_on_the_target, masks_follow_a_rename_and_hold_a_new_column_back);

/// The log does not tell what the rows became, and the table is no longer there to look at.
#[test]
fn a_masked_table_that_comes_back_under_other_names_is_held_back() {
    let pipeline = pipeline(Mariadb, Sqlite, ITEMS).with("mask = { 'item.v' = 'null' }");
    pipeline.try_catch_up().assert_success();
    pipeline.source.sql("ALTER TABLE item CHANGE v w char(1); RENAME TABLE item TO article");
    pipeline.try_catch_up().assert_success().assert_mentions(&["held back", "article.w"]);
    assert_eq!(pipeline.target.sql("SELECT * FROM article"), "1\n2");
}

#[test]
fn a_copy_of_a_masked_table_is_held_back_under_any_names() {
    let pipeline = pipeline(Postgres, Sqlite, ITEMS).with("mask = { 'item.v' = 'null' }");
    pipeline.try_catch_up().assert_success();
    for change in [
        "UPDATE item SET v = 'secret'; ALTER TABLE item RENAME v TO w; CREATE TABLE backup AS SELECT w, 1 AS n FROM item",
        "CREATE TABLE shadow (id int PRIMARY KEY, x text); INSERT INTO shadow TABLE item",
        "DROP TABLE item; ALTER TABLE shadow RENAME TO item; INSERT INTO item VALUES (3, 'secret')",
    ] {
        pipeline.source.sql(change);
        pipeline.try_catch_up().assert_success().assert_mentions(&["held back"]);
        assert!(!format!("{:?}", pipeline.target.tables()).contains("secret"), "{change}");
    }
    assert_eq!(pipeline.target.sql("SELECT count(*) FROM item"), "3");
    pipeline.command("cutover").assert_fault("not-safe", &["public.item.x"]);
}

#[test]
fn a_widened_type_is_widened_in_place() {
    let pipeline = pipeline(
        Postgres,
        Mariadb,
        "CREATE TABLE t (id int PRIMARY KEY, v varchar(3), n numeric(4, 1)); INSERT INTO t VALUES (1, 'abc', 1.5)",
    );
    pipeline.sync();
    pipeline.source.sql("ALTER TABLE t ALTER v TYPE varchar(9), ALTER n TYPE numeric(9, 1); INSERT INTO t VALUES (2, 'abcdefghi', 1234567.5)");
    assert!(!pipeline.sync().text().contains("is loaded"));
}

#[test]
fn a_target_that_cannot_be_altered_takes_a_new_table_and_stops_at_a_new_column() {
    let pipeline = pipeline(Sqlite, Parquet, ITEMS);
    pipeline.sync();
    sync_after(&pipeline, CHANGES[3]);
    pipeline.source.sql(CHANGES[0]);
    pipeline.try_catch_up().assert_fault("unsupported-change", &["item.n is new", "exclude_tables"]);
}
