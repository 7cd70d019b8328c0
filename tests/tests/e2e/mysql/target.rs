//! What a target refuses, and what it does at cutover.

use sqlflow_tests::mysql::Flavor::{self, Mariadb};
use sqlflow_tests::mysql::{Pipeline, Server};

use super::{ITEMS, follow_advice, pipeline, sync_after};

fn a_table_with_a_trigger_is_refused_before_and_during_the_stream(flavor: Flavor) {
    let pipeline = pipeline(flavor, ITEMS);
    pipeline.target.sql("CREATE TABLE item (id int PRIMARY KEY, v text)");
    for change in ["", "UPDATE item SET v = 'z'"] {
        pipeline.target.sql("CREATE TRIGGER meddle BEFORE UPDATE ON item FOR EACH ROW SET new.v = 'wrong'");
        pipeline.source.sql(change);
        let refusal = pipeline.try_catch_up();
        refusal.assert_fault("target-not-ready", &["item has triggers"]);
        follow_advice(&pipeline.target, &refusal.stderr);
        pipeline.sync();
    }
}

fn rows_are_replaced_only_when_asked_and_a_table_has_one_feeder(flavor: Flavor) {
    let mut pipeline = pipeline(flavor, ITEMS);
    pipeline
        .target
        .sql("CREATE TABLE item (v mediumtext CHARACTER SET latin1, ID bigint); INSERT INTO item VALUES ('mine', 9)");
    pipeline.try_catch_up().assert_fault("target-not-ready", &["already hold rows: item"]);
    assert_eq!(pipeline.target.sql("SELECT v FROM item"), "mine");
    pipeline.file.replace_existing_rows = true;
    pipeline.source.sql("UPDATE item SET v = 'é' WHERE id = 1");
    pipeline.try_catch_up().assert_success();
    assert_eq!(pipeline.target.sql("SELECT id, v FROM item ORDER BY id"), "1|é\n2|b");

    pipeline.file.name = "another".into();
    pipeline.try_catch_up().assert_fault("target-not-ready", &["Pipeline shop already feeds these tables: item"]);
}

fn a_column_that_would_round_is_refused_and_a_value_that_does_not_fit_is_named(flavor: Flavor) {
    let pipeline =
        pipeline(flavor, "CREATE TABLE t (id int PRIMARY KEY, at datetime(6), d decimal(9, 4), v varchar(9))");
    pipeline.target.sql("CREATE TABLE t (id int PRIMARY KEY, at datetime, d double, v char(9)) ENGINE=MyISAM");
    pipeline.command("check").assert_error(&["t is MyISAM"]);
    pipeline.target.sql("ALTER TABLE t ENGINE=InnoDB");
    pipeline.command("check").assert_error(&["t.at is datetime(6)", "t.d is decimal", "t.v is varchar"]);
    pipeline
        .target
        .sql("DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY, at datetime(6), d decimal(9, 4), v varchar(3))");

    pipeline.source.sql("INSERT INTO t (id, v) VALUES (1, 'abc'), (2, 'abcd')");
    pipeline.try_catch_up().assert_fault("row-refused", &["table t, row (id = 2)", "'v'"]);
    assert_eq!(pipeline.target.count("t"), 0);
    pipeline.target.sql("ALTER TABLE t MODIFY v varchar(9)");
    let mut run = pipeline.start();
    pipeline.wait_until_equal(&mut run);
    pipeline.source.sql("UPDATE t SET d = 1.5");
    pipeline.wait_until_equal(&mut run);
    pipeline.target.sql("ALTER TABLE t MODIFY d decimal(9, 2)");
    pipeline.source.sql("UPDATE t SET d = 1.2345 WHERE id = 1");
    run.finish().assert_fault("row-refused", &["table t, row (id = 1)"]);
}

fn a_row_that_something_else_removed_or_wrote_stops_it(flavor: Flavor) {
    let pipeline = pipeline(flavor, &format!("{ITEMS} CREATE TABLE bag (n int); INSERT INTO bag VALUES (4), (4)"));
    pipeline.sync();
    for (meddling, change, code, words, mending) in [
        (
            "DELETE FROM item WHERE id = 2",
            "UPDATE item SET v = 'z'",
            "target-diverged",
            "row (id = 2)",
            "INSERT INTO item VALUES (2, '')",
        ),
        (
            "DELETE FROM item WHERE id = 1",
            "DELETE FROM item",
            "target-diverged",
            "row (id = 1)",
            "INSERT INTO item VALUES (1, '')",
        ),
        ("DELETE FROM bag LIMIT 1", "DELETE FROM bag", "target-diverged", "row (n = 4)", "INSERT INTO bag VALUES (4)"),
        (
            "INSERT INTO item VALUES (7, 'mine')",
            "INSERT INTO item VALUES (7, 'g')",
            "row-refused",
            "'7'",
            "DELETE FROM item",
        ),
    ] {
        pipeline.target.sql(meddling);
        pipeline.source.sql(change);
        pipeline.try_catch_up().assert_fault(code, &[words]);
        pipeline.target.sql(mending);
        pipeline.sync();
    }
}

#[test]
fn a_value_over_the_packet_limit_goes_as_a_file_or_names_the_setting() {
    let target = Server::start(Mariadb, &["--max-allowed-packet=1M"]);
    let pipeline =
        Pipeline::from_to(&Server::shared(Mariadb), &target, "CREATE TABLE t (id int PRIMARY KEY, b longblob)");
    pipeline.source.sql("INSERT INTO t VALUES (1, repeat('z', 3000000))");
    pipeline.try_catch_up().assert_success();
    pipeline.target.sql("SET GLOBAL local_infile = OFF");
    pipeline.source.sql("INSERT INTO t VALUES (2, repeat('z', 3000000))");
    let refusal = pipeline.try_catch_up();
    refusal.assert_fault("value-too-large", &["table t, row (id = 2)"]);
    follow_advice(&pipeline.target, &refusal.stderr);
    pipeline.sync();
}

fn a_second_copy_fences_out_the_first_even_if_that_holds_locks(flavor: Flavor) {
    let first = pipeline(flavor, ITEMS);
    first.sync();
    let mut blocker = first.target.session();
    blocker.sql(
        "BEGIN; SELECT * FROM _sqlflow WHERE (kind, pipeline, name) = ('checkpoint', 'shop', 'applied') FOR UPDATE",
    );
    first.source.sql("UPDATE item SET v = 'z'");
    let mut frozen = first.start();
    let written = "SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; SELECT v FROM item LIMIT 1";
    frozen.wait_for("its uncommitted write", || first.target.sql(written) == "z");
    frozen.suspend();
    drop(blocker);
    Pipeline::between(&first.source, &first.target).sync();
    frozen.resume();
    frozen.finish().assert_fault("fenced", &[]);
}

fn cutover_moves_the_counters_on(flavor: Flavor) {
    let setup = "CREATE TABLE t (name char(1) PRIMARY KEY, id int AUTO_INCREMENT, KEY (id)); INSERT INTO t (name) VALUES ('a'), ('b');
                 SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO'; INSERT INTO t VALUES ('z', 0)";
    let pipeline = pipeline(flavor, setup);
    pipeline.sync();
    sync_after(&pipeline, "BEGIN; INSERT INTO t VALUES ('c', 41); ROLLBACK");
    let output = pipeline.command("cutover").assert_success();
    assert!(!output.text().contains("Since the load"), "{output}");
    assert_eq!(pipeline.target.sql("INSERT INTO t (name) VALUES ('d'); SELECT last_insert_id()"), "42");
}

on_each_server!(
    a_table_with_a_trigger_is_refused_before_and_during_the_stream,
    rows_are_replaced_only_when_asked_and_a_table_has_one_feeder,
    a_column_that_would_round_is_refused_and_a_value_that_does_not_fit_is_named,
    a_row_that_something_else_removed_or_wrote_stops_it,
    a_second_copy_fences_out_the_first_even_if_that_holds_locks,
    cutover_moves_the_counters_on,
);

#[test]
fn an_invisible_column_stays_so_on_mariadb() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, hidden int DEFAULT 5 INVISIBLE); INSERT INTO t VALUES (1)";
    let pipeline = sqlflow_tests::mysql::Pipeline::from_to(
        &Server::shared(Flavor::Mysql),
        &Server::shared(Flavor::Mariadb),
        setup,
    );
    pipeline.sync();
    assert_eq!(pipeline.target.sql("SELECT * FROM t"), "1");
}
