//! What the target is given, and what it may hold beforehand.

use sqlflow_tests::Version::{self, Pg15, Pg18};
use sqlflow_tests::{Database, Pipeline};

use crate::ITEMS;

const SCHEMA: &str = include_str!("../../fixtures/schema.sql");

const CHANGES: &str = "
    INSERT INTO customer (email) VALUES ('c@example.com'); INSERT INTO sales.invoice (customer, net) VALUES (3, 7);
    UPDATE sales.invoice SET net = net + 1, stage = 'paid'; DELETE FROM customer WHERE id = 1;
    UPDATE sales.event SET day = day + 3";

const EXTRAS: &str = "
    CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.v := upper(NEW.v); RETURN NEW; END';
    CREATE TRIGGER louder BEFORE INSERT ON item FOR EACH ROW EXECUTE FUNCTION shout();
    CREATE VIEW first_item AS SELECT * FROM item WHERE id = 1;
    GRANT SELECT ON item TO PUBLIC;";

#[track_caller]
fn assert_schema(target: &Database, expected: &str) {
    let actual = target.schema(&["--exclude-schema=_sqlflow"]);
    let missing_from = |text: &str, lines: &str| -> Vec<String> {
        lines.lines().filter(|line| !text.lines().any(|other| other == *line)).map(str::to_owned).collect()
    };
    let (missing, extra) = (missing_from(&actual, expected), missing_from(expected, &actual));
    assert!(actual == expected, "the target's dump lacks {missing:#?}\nand has in addition {extra:#?}");
}

fn schema_is_recreated(version: Version) {
    let pipeline = Pipeline::across(version, version, SCHEMA);
    let expected = pipeline.source.schema(&[]);
    pipeline.target.grant_replica_role();
    pipeline.sync();
    assert_schema(&pipeline.target, &expected);
    let unanalyzed = "pg_class c WHERE relname IN ('customer', 'invoice', 'event_rest')
                      AND NOT EXISTS (SELECT FROM pg_stats WHERE tablename = c.relname)";
    assert_eq!(pipeline.target.count(unanalyzed), 0);

    pipeline.source.sql(CHANGES);
    pipeline.sync();
}

cases! { schema_is_recreated;
    the_targets_schema_dumps_like_the_sources_on_15: (Pg15),
    the_targets_schema_dumps_like_the_sources_on_18: (Pg18),
}

#[test]
fn the_schema_of_18_arrives_on_15() {
    let pipeline = Pipeline::across(Pg18, Pg15, SCHEMA);
    let reference = Database::target(&pipeline.target.server);
    reference.sql(SCHEMA);
    pipeline.target.grant_replica_role();
    pipeline.sync();
    assert_schema(&pipeline.target, &reference.schema(&[]));
}

#[test]
fn what_is_left_out_is_listed() {
    let pipeline = Pipeline::new(&format!("{ITEMS} {EXTRAS}"));
    for output in [pipeline.command("check").assert_success(), pipeline.sync()] {
        output.assert_mentions(&["shout", "louder", "first_item"]);
        assert!(output.text().to_lowercase().contains("grant"), "{output}");
    }
    assert_eq!(pipeline.target.sql("SELECT to_regclass('first_item'), to_regproc('shout')"), "|");
}

#[test]
fn a_schema_made_with_pg_dump_is_used_as_it_is() {
    let pipeline = Pipeline::new(&format!("{SCHEMA} {ITEMS} {EXTRAS}"));
    // A check that old rows break can be restored only after the rows, with any tool.
    pipeline.source.sql("ALTER TABLE sales.booking DROP CONSTRAINT upstairs");
    let dump = pipeline.source.schema(&[]);
    pipeline.target.sql(&dump);
    let restored = pipeline.target.schema(&[]);
    pipeline.target.grant_replica_role();
    pipeline.sync();
    pipeline.source.sql(CHANGES);
    pipeline.sync();
    assert_schema(&pipeline.target, &restored);
}

#[test]
fn an_existing_table_is_filled_by_column_name() {
    let pipeline =
        Pipeline::new("CREATE TABLE pair (id int PRIMARY KEY, a int, b int); INSERT INTO pair VALUES (1, 2, 3)");
    pipeline.target.sql("CREATE TABLE pair (b int, id int PRIMARY KEY, a int)");
    pipeline.sync();
    pipeline.source.sql("INSERT INTO pair VALUES (4, 5, 6); UPDATE pair SET a = 7 WHERE id = 1");
    pipeline.sync();
}

#[test]
fn existing_rows_are_kept_until_the_file_says_to_replace_them() {
    let mut pipeline = Pipeline::new(ITEMS);
    pipeline.target.sql("CREATE TABLE item (id int PRIMARY KEY, v text); INSERT INTO item VALUES (9, 'precious')");
    pipeline.try_catch_up().assert_fault("target-not-ready", &["item", "existing_rows"]);
    assert_eq!(pipeline.target.sql("TABLE item"), "9|precious");
    assert_eq!(pipeline.source.slots(), [""; 0]);

    pipeline.file.replace_existing_rows = true;
    pipeline.sync();
}

#[test]
fn an_existing_column_of_another_type_is_refused() {
    let pipeline = Pipeline::new("CREATE TABLE stock (id int PRIMARY KEY, weight numeric(8, 3))");
    pipeline.target.sql("CREATE TABLE stock (id int PRIMARY KEY, weight numeric(8, 1))");
    pipeline.try_catch_up().assert_fault("target-not-ready", &["stock", "weight"]);
}

#[test]
fn only_the_listed_tables_are_replicated() {
    let mut pipeline = Pipeline::new(&format!(
        "{ITEMS} CREATE TABLE private (v int); CREATE SCHEMA more; CREATE TABLE more.a (id int PRIMARY KEY)"
    ));
    pipeline.file.tables = vec!["public.item", "more.*"];
    pipeline.try_catch_up().assert_success();
    assert_eq!(pipeline.source.sql("SELECT relreplident FROM pg_class WHERE relname = 'private'"), "d");

    pipeline.source.sql(
        "INSERT INTO more.a VALUES (1); INSERT INTO private VALUES (1); ALTER TABLE private ADD w int;
         UPDATE private SET v = 2; CREATE TABLE later (v int); DROP TABLE private",
    );
    pipeline.try_catch_up().assert_success();
    pipeline.source.sql("DROP TABLE later");
    pipeline.assert_equal();
}

#[test]
fn nulls_from_before_an_unvalidated_not_null_arrive_and_are_never_taken_for_a_key() {
    let setup = "CREATE TABLE t (id int UNIQUE, v text); INSERT INTO t VALUES (NULL, 'a'), (NULL, 'b'), (1, 'c');
                 ALTER TABLE t ADD CONSTRAINT has_id NOT NULL id NOT VALID";
    let pipeline = Pipeline::across(Pg18, Pg15, setup);
    pipeline.sync();
    pipeline.source.sql("DELETE FROM t WHERE v = 'a'; UPDATE t SET id = 2 WHERE v = 'b'");
    pipeline.sync();
    pipeline.target.try_sql("INSERT INTO t VALUES (NULL)").assert_mentions(&["has_id"]);
}
