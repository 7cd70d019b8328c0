//! What must change before a start is named with its exact statement.

use sqlflow_tests::mysql::Flavor::{self, Mariadb, Mysql};
use sqlflow_tests::mysql::{Database, Pipeline, Server};

use super::{FILES, ITEMS, follow_advice, pipeline, sync_after, with_own_source};

fn the_statements_that_check_gives_are_all_that_is_needed(flavor: Flavor) {
    let options =
        ["--binlog-format=MIXED", "--binlog-row-image=MINIMAL", "--loose-binlog-row-value-options=PARTIAL_JSON"];
    let server = Server::start(flavor, &options);
    let (source, target) = (Database::bare(&server), Database::bare(&server));
    source.sql(&format!("{ITEMS} CREATE TABLE old (n int) ENGINE=MyISAM"));
    [&source, &target].iter().for_each(|database| database.grant("SELECT"));
    let pipeline = Pipeline::between(&source, &target);
    let refusal = pipeline.command("check");
    refusal.assert_error(&[
        "binlog_format = 'ROW';",
        "binlog_row_image = 'FULL';",
        "REPLICATION SLAVE",
        "LOCK TABLES",
        "GRANT INSERT",
    ]);
    follow_advice(&source, &refusal.stderr);

    pipeline.command("check").assert_success().assert_mentions(&[
        "CREATE TABLE `item`",
        "not InnoDB",
        "Tables to replicate: 2",
    ]);
    assert_eq!(target.sql("SHOW TABLES"), "");
    pipeline.sync();
    sync_after(&pipeline, "UPDATE item SET v = 'z'; INSERT INTO old VALUES (1)");
}

fn a_server_that_does_not_log_the_database_is_refused(flavor: Flavor) {
    with_own_source(flavor, &["--skip-log-bin"], ITEMS).command("check").assert_error(&["log_bin = binlog"]);
    with_own_source(flavor, &["--binlog-do-db=another"], ITEMS).command("check").assert_error(&["binlog_do_db"]);
}

#[test]
fn reading_the_files_needs_no_right_to_the_protocol() {
    let pipeline = pipeline(Mariadb, ITEMS).with(FILES);
    pipeline.source.sql(&format!("REVOKE REPLICATION SLAVE ON *.* FROM {}", pipeline.source.user));
    pipeline.sync();
    sync_after(&pipeline, "DELETE FROM item WHERE id = 1");
}

#[test]
fn what_cannot_be_replicated_is_named_and_a_sequence_stays_behind() {
    let setup =
        "CREATE TABLE past (a int) WITH SYSTEM VERSIONING; CREATE TABLE packed (a text COMPRESSED); CREATE SEQUENCE s;
                 CREATE TABLE drawn (id int PRIMARY KEY DEFAULT nextval(s), v int); CREATE VIEW seen AS SELECT 1";
    let mut pipeline = pipeline(Mariadb, setup);
    pipeline.command("check").assert_fault("source-not-ready", &["past is system-versioned", "packed.a"]);
    pipeline.file.tables = vec!["drawn"];
    pipeline.try_catch_up().assert_success().assert_mentions(&["views are not copied: seen", "drawn.id"]);
    pipeline.source.sql("INSERT INTO drawn (v) VALUES (7)");
    pipeline.try_catch_up().assert_success();
    assert_eq!(pipeline.target.sql("SELECT * FROM drawn"), "1|7");
}

#[test]
fn a_wrong_url_says_what_is_wrong() {
    let mut pipeline = pipeline(Mysql, ITEMS);
    let (url, name) = (pipeline.source.url(), pipeline.source.name.clone());
    for (wrong, code, words) in [
        (url.replace(&pipeline.source.password, "hunter2"), "authentication-failed", "Access denied"),
        (url.replace(&format!("/{name}"), ""), "bad-url", "names no database"),
        (url.replace(&name, "elsewhere"), "mysql-1044", "database name"),
        (format!("{url}?sslmode=require"), "bad-url", "ssl-mode"),
    ] {
        pipeline.file.source_url = wrong;
        pipeline.command("check").assert_fault(code, &[words]);
    }
    (pipeline.file.source_url, pipeline.file.target_url) = (url.replace("mysql:", "mariadb:"), url);
    pipeline.command("check").assert_fault("target-not-ready", &["the source database itself"]);
}

on_each_server!(
    the_statements_that_check_gives_are_all_that_is_needed,
    a_server_that_does_not_log_the_database_is_refused
);
