//! What the log holds as statements: schema changes, truncates, and writes that are not logged as rows.

use sqlflow_tests::mysql::Flavor::{self, Mariadb};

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

/// All are in the log by the time that it is read.
fn schema_changes_are_followed_in_their_places(flavor: Flavor) {
    let mut pipeline = pipeline(flavor,
        "CREATE TABLE t (a int PRIMARY KEY, b int, UNIQUE (a)); CREATE TABLE spare LIKE t; CREATE TABLE tail (e enum('x'), s varchar(3));
         CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (10));
         CREATE TABLE c (a int, CONSTRAINT cascading FOREIGN KEY (a) REFERENCES t (a) ON DELETE CASCADE); INSERT INTO p VALUES (2)",
    );
    pipeline.file.tables = vec!["t*", "p", "c"];
    pipeline.source.sql("DROP TABLE spare");
    pipeline.sync();
    sync_after(&pipeline,
        "INSERT INTO t VALUES (1, 2); ALTER TABLE t MODIFY b int FIRST; INSERT INTO t VALUES (4, 3); INSERT INTO c VALUES (3);
         ALTER TABLE t ADD KEY (b), ADD z int NOT NULL DEFAULT 7; DELETE FROM t WHERE a = 3; INSERT INTO tail VALUES ('x', 'abc');
         ALTER TABLE tail MODIFY e enum('x', 'y'), CHANGE s text varchar(300); INSERT INTO tail VALUES ('y', 'longer');
         ALTER TABLE p ADD PARTITION (PARTITION high VALUES LESS THAN (20)); INSERT INTO p VALUES (12)",
    );
    sync_after(&pipeline,
        "ALTER TABLE c DROP FOREIGN KEY cascading; ALTER TABLE p TRUNCATE PARTITION low; CREATE TABLE t_new SELECT 1 AS a;
         ALTER TABLE tail MODIFY e enum('y', 'x'), ADD id int AUTO_INCREMENT PRIMARY KEY; INSERT INTO tail (e) VALUES ('x')",
    );
    sync_after(&pipeline,
        "CREATE TABLE spare (a int PRIMARY KEY, v text); INSERT INTO spare VALUES (9, 'new'); RENAME TABLE t TO old, spare TO t;
         DROP TABLE old; UPDATE t SET v = 'newer'",
    );
}

#[test]
fn a_schema_change_that_was_kept_out_of_the_log_loads_its_table_at_the_next_row() {
    let pipeline = pipeline(Mariadb, ITEMS);
    pipeline.sync();
    pipeline
        .source
        .sql("SET sql_log_bin = 0; ALTER TABLE item MODIFY id bigint; SET sql_log_bin = 1; DELETE FROM item");
    pipeline.sync().assert_mentions(&["item is loaded"]);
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
    schema_changes_are_followed_in_their_places,
    a_write_that_is_logged_as_a_statement_stops_it_without_showing_the_values,
);
