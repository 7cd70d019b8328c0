//! The load is consistent with its place in the log, and holds no writer up.

use sqlflow_tests::eventually;
use sqlflow_tests::mysql::Flavor::{self, Mariadb, Mysql};
use sqlflow_tests::mysql::{Pipeline, Server};

use super::{ITEMS, numbers, pipeline, with_own_source};

/// Each is two chunks or more: by dense numbers, by numbers far apart, and by text.
fn large_tables() -> String {
    let rows = format!("{}, (SELECT 0 AS copy UNION SELECT 1 UNION SELECT 2 UNION SELECT 3) copies", numbers(5));
    format!(
        "CREATE TABLE dense (id int AUTO_INCREMENT PRIMARY KEY, n int); CREATE TABLE sparse (id bigint PRIMARY KEY, n int);
         CREATE TABLE named (id varchar(20) PRIMARY KEY, n int); CREATE TABLE journal (n int); CREATE TABLE old (n int) ENGINE=MyISAM;
         INSERT INTO dense (n) SELECT 0 FROM {rows}; INSERT INTO sparse SELECT id * id, 0 FROM dense;
         INSERT INTO named SELECT concat(elt(1 + id % 3, 'é''', 'E', 'z'), id), 0 FROM dense; ANALYZE TABLE dense, sparse, named"
    )
}

fn each_row_arrives_once_under_writes_and_a_writer_is_not_held_up_by_the_load(flavor: Flavor) {
    let pipeline = with_own_source(flavor, &[], &large_tables());
    pipeline.source.grant("LOCK TABLES");
    let write = |xa: bool| {
        move |round: u64| {
            let id = 1 + (round * 7919) % 200_000 * 2 + u64::from(xa);
            let changes = format!(
                "INSERT INTO dense VALUES (NULL, 1); INSERT INTO journal VALUES ({round}); UPDATE dense SET n = n + 1 WHERE id = {id};
                 UPDATE sparse SET id = -id WHERE id = {id} * {id}"
            );
            match xa {
                true => format!("XA START 'x'; {changes}; XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x'; DO sleep(0.02)"),
                false => format!("BEGIN; {changes}; COMMIT; INSERT INTO old VALUES ({round})"),
            }
        }
    };
    let writers = [false, true].map(|xa| pipeline.source.keep_writing(write(xa)));

    // The load stays in the middle of a table for as long as this lasts.
    pipeline.target.sql("CREATE TABLE dense (id int AUTO_INCREMENT PRIMARY KEY, n int)");
    let mut blocker = pipeline.target.session();
    blocker.sql("BEGIN; INSERT INTO dense VALUES (5, 0)");
    let mut run = pipeline.start_catching_up();
    let chunks = "_sqlflow WHERE name LIKE 'chunk/%' AND value NOT LIKE '%\"of\":1,%'";
    let split_chunks =
        || pipeline.target.try_sql(&format!("SELECT count(*) FROM {chunks}")).stdout.trim().parse().unwrap_or(0);
    run.wait_for("the other chunks", || split_chunks() >= 4);
    writers.iter().for_each(|writer| writer.wait_for_more());
    drop(blocker);
    run.finish().assert_success();
    writers.into_iter().for_each(|writer| writer.stop());
    pipeline.sync();
}

#[test]
fn an_open_transaction_and_a_long_query_do_not_delay_a_mariadb_snapshot() {
    let pipeline = with_own_source(Mariadb, &[], ITEMS);
    let (mut writer, mut reader) = (pipeline.source.session(), pipeline.source.session());
    writer.sql("BEGIN; INSERT INTO item VALUES (3, 'c')");
    reader.begin("SELECT sleep(1000) FROM item");
    pipeline.sync();
    writer.sql("COMMIT");
    pipeline.sync();
}

#[test]
fn a_mysql_snapshot_waits_for_a_long_query_without_blocking_writers() {
    let pipeline = with_own_source(Mysql, &[], ITEMS);
    let (mut open, mut reader) = (pipeline.source.session(), pipeline.source.session());
    open.sql("BEGIN; INSERT INTO item VALUES (3, 'c')");
    // Such a letter in a running statement makes `information_schema.processlist` fail.
    reader.begin("SELECT sleep(1000) FROM item WHERE '🦀' <> ''");
    let sleeper = || {
        let sessions = pipeline.source.sql("SHOW PROCESSLIST");
        let sleeping = sessions.lines().find(|line| line.contains("SELECT sleep")).unwrap_or_default();
        String::from_iter(sleeping.chars().take_while(char::is_ascii_digit))
    };
    eventually("the query to run", || !sleeper().is_empty());
    let mut run = pipeline.start_catching_up();
    let log = run.log();
    run.wait_for("the wait", || log().contains(&format!("long statement of connection {}", sleeper())));
    pipeline.source.sql(&format!("SET lock_wait_timeout = 1; DELETE FROM item WHERE id = 1; KILL {}", sleeper()));
    run.finish().assert_success();
    open.sql("COMMIT");
    pipeline.sync();
}

fn kills_under_writes_lose_and_repeat_nothing(flavor: Flavor) {
    let setup = "CREATE TABLE account (id int PRIMARY KEY, balance int); CREATE TABLE journal (n int); INSERT INTO account VALUES (1, 0), (2, 0)";
    let pipeline = Pipeline::from_to(&Server::shared(flavor), &Server::start(flavor, &[]), setup);
    let writer = pipeline.source.keep_writing(|round| {
        format!(
            "BEGIN; UPDATE account SET balance = balance - {round} WHERE id = 1; INSERT INTO journal VALUES ({round} % 3);
             UPDATE account SET balance = balance + {round} WHERE id = 2; COMMIT"
        )
    });
    pipeline.try_catch_up().assert_success();
    for round in 0..4 {
        let (mut run, before) = (pipeline.start(), pipeline.target.count("journal"));
        run.wait_for("more rows", || {
            assert_eq!(pipeline.target.sql("SELECT sum(balance) FROM account"), "0");
            pipeline.target.count("journal") > before + 20
        });
        if round == 2 {
            pipeline.target.server.kill_9();
            pipeline.target.server.boot();
        }
        run.kill_9();
    }
    writer.stop();
    pipeline.sync();
}

#[test]
fn a_relayed_pipeline_takes_another_target_while_it_runs() {
    let (fleet, pipeline) =
        (sqlflow_tests::Fleet::start(), pipeline(Mariadb, &format!("{ITEMS} CREATE TABLE journal (n int)")));
    let writer = pipeline.source.keep_writing(|round| format!("INSERT INTO journal VALUES ({round})"));
    crate::start_relayed(&fleet, &pipeline);
    let second = sqlflow_tests::mysql::Database::target(&pipeline.target.server);
    fleet.command(&["pipeline", "add-target", "shop", "second", &second.url()]).assert_success();
    fleet.wait_until("shop", "loaded").assert_success();
    writer.stop();
    crate::sync_relayed(&fleet, &pipeline);
    sqlflow_tests::compare::assert_equal(&pipeline.source, &second);
    fleet.command(&["pipeline", "delete", "shop"]).assert_success();
    assert_eq!(second.count("_sqlflow WHERE kind <> 'epoch'"), 0);
}

on_each_server!(
    each_row_arrives_once_under_writes_and_a_writer_is_not_held_up_by_the_load,
    kills_under_writes_lose_and_repeat_nothing,
);
