//! Only what has committed arrives, however the log holds it.

use sqlflow_tests::mysql::Flavor::{self, Mariadb, Mysql};

use super::{ITEMS, numbers, pipeline, sync_after, with_own_source};

/// More than the stream keeps in memory.
fn bulky_items(first_id: u32) -> String {
    format!("INSERT INTO item SELECT {first_id} + n, repeat(n, 150) FROM {};", numbers(4))
}

fn what_is_rolled_back_to_a_savepoint_stays_out(flavor: Flavor, mode: &str) {
    // With GTIDs, MySQL lets no transaction write to both kinds of table.
    let no_gtids = ["--loose-gtid-mode=OFF", "--loose-enforce-gtid-consistency=OFF"];
    let pipeline =
        with_own_source(flavor, &no_gtids, &format!("{ITEMS} CREATE TABLE note (n int) ENGINE=MyISAM")).with(mode);
    pipeline.source.grant("LOCK TABLES");
    pipeline.sync();
    for (first, more) in [(10, String::new()), (20, bulky_items(100_000))] {
        sync_after(&pipeline, &format!(
            "BEGIN; INSERT INTO item VALUES ({first}, 'kept'); SAVEPOINT a; INSERT INTO item VALUES ({first} + 1, 'undone');
             SAVEPOINT b; {more} INSERT INTO note VALUES (1); ROLLBACK TO A; INSERT INTO item VALUES ({first} + 2, 'kept');
             SAVEPOINT a; INSERT INTO item VALUES ({first} + 3, 'undone'); ROLLBACK TO a; COMMIT;
             BEGIN; INSERT INTO item VALUES ({first} + 4, 'undone'); INSERT INTO note VALUES (2); ROLLBACK"
        ));
    }
    assert_eq!((pipeline.target.count("item"), pipeline.target.count("note")), (6, 4));
}

fn an_xa_transaction_arrives_when_it_commits_however_long_ago_it_was_prepared(flavor: Flavor, mode: &str) {
    let pipeline = with_own_source(flavor, &[], ITEMS).with(mode);
    let prepare = |name: &str, sql: &str| {
        pipeline.source.sql(&format!("XA START {name}; {sql} XA END {name}; XA PREPARE {name}"))
    };
    prepare("'before the load'", "INSERT INTO item VALUES (3, 'c');");
    sync_after(&pipeline, "FLUSH BINARY LOGS");
    prepare("'Ab', 'branch', 7", "UPDATE item SET v = 'z' WHERE id = 1;");
    prepare("'large'", &bulky_items(100_000));
    prepare("'dropped'", "INSERT INTO item VALUES (4, 'd');");
    sync_after(&pipeline, "FLUSH BINARY LOGS; INSERT INTO item VALUES (5, 'e')");
    assert_eq!(pipeline.target.count("item"), 3);

    prepare("'in one run'", &bulky_items(200_000));
    sync_after(
        &pipeline,
        "XA ROLLBACK 'dropped'; XA COMMIT 'large'; XA COMMIT 'before the load'; XA COMMIT 'in one run';
                           XA COMMIT 'Ab', 'branch', 7; UPDATE item SET v = 'after' WHERE id = 3;
                           XA START 'one'; DELETE FROM item WHERE id = 2; XA END 'one'; XA COMMIT 'one' ONE PHASE",
    );
    assert_eq!(pipeline.target.count("item"), 20_003);
}

fn compressed_events_are_decoded(flavor: Flavor, mode: &str) {
    let compression =
        ["--loose-log-bin-compress", "--loose-log-bin-compress-min-len=10", "--loose-binlog-transaction-compression"];
    let pipeline = with_own_source(flavor, &compression, ITEMS).with(mode);
    pipeline.sync();
    sync_after(
        &pipeline,
        &format!(
        "TRUNCATE TABLE item; INSERT INTO item VALUES (3, repeat('x', 999)); {} UPDATE item SET v = 'y' WHERE id < 200;
         DELETE FROM item WHERE id % 7 = 0", bulky_items(100)
    ),
    );
    let file = pipeline.source.sql("SHOW BINARY LOGS").lines().last().unwrap().split('|').next().unwrap().to_owned();
    let events = pipeline.source.sql(&format!("SHOW BINLOG EVENTS IN '{file}'"));
    assert!(events.contains(if flavor == Mariadb { "Write_rows_compressed" } else { "Transaction_payload" }));
}

fn a_log_without_checksums_is_read(flavor: Flavor, mode: &str) {
    let pipeline = with_own_source(flavor, &["--binlog-checksum=NONE"], ITEMS).with(mode);
    pipeline.sync();
    sync_after(
        &pipeline,
        "INSERT INTO item VALUES (3, 'c'); SET GLOBAL binlog_checksum = CRC32; DELETE FROM item WHERE id = 1",
    );
}

fn less_than_whole_rows_is_applied_or_stops_it(flavor: Flavor) {
    let pipeline = pipeline(
        flavor,
        "CREATE TABLE t (id int PRIMARY KEY, a int DEFAULT 4, b text); INSERT INTO t VALUES (1, 8, 'x'), (5, 9, 'y')",
    );
    pipeline.sync();
    let minimal = "SET SESSION binlog_row_image = 'MINIMAL';";
    sync_after(&pipeline, &format!("{minimal} UPDATE t SET a = 0 WHERE id = 5; UPDATE t SET b = NULL WHERE id = 1"));
    sync_after(&pipeline, &format!("{minimal} UPDATE t SET id = 2 WHERE id = 1; UPDATE t SET b = 'z' WHERE id = 5"));
    pipeline.source.sql(&format!("{minimal} INSERT INTO t (id) VALUES (3)"));
    pipeline.try_catch_up().assert_fault("incomplete-change", &["table t, row (id = 3)", "column a"]);
}

#[test]
fn a_partial_json_update_stops_it() {
    let pipeline = pipeline(
        Mysql,
        "CREATE TABLE t (id int PRIMARY KEY, j json); INSERT INTO t VALUES (1, json_object('a', 1, 'b', repeat('x', 99)))",
    );
    pipeline.sync();
    pipeline
        .source
        .sql("SET SESSION binlog_row_value_options = 'PARTIAL_JSON'; UPDATE t SET j = json_set(j, '$.a', 2)");
    pipeline.try_catch_up().assert_fault("incomplete-change", &["table t", "binlog_row_value_options"]);
}

fn keys_and_unique_values_trade_places(flavor: Flavor) {
    let setup =
        "CREATE TABLE t (k varchar(5) PRIMARY KEY, u int UNIQUE, at timestamp(6) DEFAULT now(6) ON UPDATE now(6));
                 INSERT INTO t (k, u) VALUES ('a', 1), ('b', 2), ('c', 3);
                 CREATE TABLE bag (v varchar(5)); INSERT INTO bag VALUES ('q'), ('Q'), ('q '), ('q'), (NULL), (NULL)";
    let pipeline = pipeline(flavor, setup);
    pipeline.sync();
    sync_after(&pipeline, "BEGIN; UPDATE t SET u = 0 WHERE k = 'a'; UPDATE t SET u = 1 WHERE k = 'b'; UPDATE t SET u = 2 WHERE k = 'a'; COMMIT;
                           DELETE FROM bag WHERE hex(v) = '51'; DELETE FROM bag WHERE v IS NULL LIMIT 1");
    sync_after(&pipeline, "UPDATE t SET k = 'x' WHERE k = 'a'; UPDATE t SET k = 'A' WHERE k = 'b'; UPDATE t SET k = 'b' WHERE k = 'x';
                           DELETE FROM t WHERE k = 'c'; INSERT INTO t (k, u) VALUES ('C', 3); REPLACE INTO t (k, u) VALUES ('d', 1);
                           UPDATE bag SET v = 'r' WHERE hex(v) = '71' LIMIT 1");
}

fn a_stalled_target_outlasts_the_servers_write_timeout(flavor: Flavor) {
    let pipeline = with_own_source(flavor, &["--net-write-timeout=1"], ITEMS);
    pipeline.sync();
    let mut blocker = pipeline.target.session();
    blocker.sql("BEGIN; SELECT * FROM item FOR UPDATE");
    pipeline.source.sql(&format!(
        "DELETE FROM item WHERE id = 1; {}",
        (1..9).map(|n| bulky_items(n * 10_000)).collect::<String>()
    ));
    let mut run =
        pipeline.sqlflow_with_file(&["run", "--until=caught-up", "--spool-quota=8MiB"], &pipeline.file.to_toml());
    let log = run.log();
    run.wait_for("the spools to fill", || log().contains("capture waits"));
    std::thread::sleep(std::time::Duration::from_secs(2));
    drop(blocker);
    assert!(!run.finish().assert_success().stderr.contains("restarting"));
    pipeline.assert_equal();
}

on_each_server!(
    less_than_whole_rows_is_applied_or_stops_it,
    keys_and_unique_values_trade_places,
    a_stalled_target_outlasts_the_servers_write_timeout,
);
on_each_server_in_each_mode!(
    what_is_rolled_back_to_a_savepoint_stays_out,
    an_xa_transaction_arrives_when_it_commits_however_long_ago_it_was_prepared,
    compressed_events_are_decoded,
    a_log_without_checksums_is_read,
);
