//! What the log holds as statements: schema changes, truncates, and writes that are not logged as rows.

use sqlflow_tests::mysql::Flavor::{self, Mariadb};
use sqlflow_tests::mysql::{Pipeline, Server};

use super::{ITEMS, pipeline, sync_after};

fn harmless_statements_pass(flavor: Flavor) {
    let mut pipeline = pipeline(flavor, ITEMS);
    pipeline.file.tables = vec!["item*"];
    pipeline.sync();
    let (own, other) = (&pipeline.source.name, sqlflow_tests::mysql::Database::bare(&pipeline.source.server).name);
    sync_after(&pipeline, &format!(
        "CREATE INDEX by_v ON item (v(3)); DROP INDEX by_v ON item; OPTIMIZE TABLE item; ANALYZE TABLE item;
         ALTER TABLE item ADD KEY k (id, v(2)), ALTER COLUMN id SET DEFAULT 5, COMMENT = 'DROP COLUMN v' AUTO_INCREMENT 9;
         ALTER TABLE item DROP KEY k, ENGINE = InnoDB; /*!40000 ALTER TABLE `item` DISABLE KEYS */;
         CREATE TABLE IF NOT EXISTS item (id int); CREATE TABLE spare SELECT * FROM item; ALTER TABLE spare ADD item int;
         RENAME TABLE spare TO scrap; DROP TABLE scrap; CREATE VIEW seen AS SELECT * FROM item;
         CREATE TEMPORARY TABLE item_draft (a int); DROP TABLE item_draft;
         INSERT INTO item VALUES (3, 'c'); /* first */ TRUNCATE `{own}`.`item`; INSERT INTO item VALUES (4, 'd');
         USE {other}; CREATE TABLE item (a int); SET binlog_format = STATEMENT; INSERT INTO item VALUES (1); TRUNCATE item; DROP TABLE item"
    ));
    assert_eq!(pipeline.target.sql("SELECT * FROM item"), "4|d");
}

fn a_temporary_table_is_not_taken_for_its_namesake(flavor: Flavor) {
    let pipeline = pipeline(flavor, ITEMS);
    pipeline.sync();
    let shadowing = "CREATE TEMPORARY TABLE item (id int); TRUNCATE item; DROP TABLE item";
    sync_after(&pipeline, shadowing);
    pipeline.source.sql(&format!("SET binlog_format = STATEMENT; {shadowing}"));
    pipeline.try_catch_up().assert_fault("statement-logged", &["temporary table"]);
    pipeline.assert_equal();
}

on_each_server!(a_temporary_table_is_not_taken_for_its_namesake);

/// The rows before each arrive as they were written, and none after it.
fn a_schema_change_stops_it_in_its_place(flavor: Flavor) {
    let server = Server::shared(flavor);
    for change in [
        "ALTER TABLE t MODIFY b int FIRST",
        "ALTER TABLE t ADD KEY (b), ADD z int",
        "ALTER TABLE t DROP PRIMARY KEY",
        "ALTER TABLE t ADD FOREIGN KEY (b) REFERENCES p (id) ON DELETE CASCADE",
        "ALTER TABLE c DROP FOREIGN KEY cascading",
        "ALTER TABLE p TRUNCATE PARTITION ALL",
        "RENAME TABLE t TO old, spare TO t",
        "ALTER TABLE spare RENAME TO t_new",
        "CREATE TABLE t_new SELECT 1 AS a",
        "DROP TABLE spare, c",
    ] {
        let partitions = if change.contains("PARTITION") { "PARTITION BY KEY () PARTITIONS 2" } else { "" };
        let mut pipeline = Pipeline::on(&server, &format!(
            "CREATE TABLE t (a int PRIMARY KEY, b int, UNIQUE (a)); CREATE TABLE spare LIKE t; CREATE TABLE p (id int PRIMARY KEY) {partitions};
             CREATE TABLE c (a int, CONSTRAINT cascading FOREIGN KEY (a) REFERENCES t (a) ON DELETE CASCADE); INSERT INTO p VALUES (2)"
        ));
        pipeline.file.tables = vec!["t*", "p", "c"];
        pipeline.try_catch_up().assert_success();
        pipeline.source.sql(&format!("INSERT INTO t VALUES (1, 2); {change}; INSERT INTO p VALUES (3)"));
        pipeline.try_catch_up().assert_fault("schema-changed", &[change.split(' ').next().unwrap()]);
        assert_eq!(pipeline.target.sql("SELECT a, b FROM t; SELECT * FROM p"), "1|2\n2", "{change}");
    }
}

#[test]
fn a_schema_change_that_was_kept_out_of_the_log_stops_it_at_the_next_row() {
    let pipeline = pipeline(Mariadb, ITEMS);
    pipeline.sync();
    pipeline
        .source
        .sql("SET sql_log_bin = 0; ALTER TABLE item MODIFY id bigint; SET sql_log_bin = 1; DELETE FROM item");
    pipeline.try_catch_up().assert_fault("schema-changed", &["table item has other columns"]);
}

fn a_write_that_is_logged_as_a_statement_stops_it_without_showing_the_values(flavor: Flavor) {
    let pipeline = pipeline(flavor, ITEMS);
    pipeline.sync();
    let name = &pipeline.source.name;
    pipeline
        .source
        .sql(&format!("USE mysql; SET binlog_format = STATEMENT; INSERT INTO {name}.item VALUES (3, 'private')"));
    let output = pipeline.try_catch_up();
    output.assert_fault("statement-logged", &["INSERT INTO", "binlog_format"]);
    assert!(!output.text().contains("private"), "{output}");
}

on_each_server!(
    harmless_statements_pass,
    a_schema_change_stops_it_in_its_place,
    a_write_that_is_logged_as_a_statement_stops_it_without_showing_the_values,
);
