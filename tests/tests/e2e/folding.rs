//! Changes for which keeping only the net effect per key, or applying them in another order, goes wrong.

use sqlflow_tests::Version::{self, Pg15, Pg18};
use sqlflow_tests::{Pipeline, compare};

use crate::ITEMS;

const TOASTED: &str = "
    CREATE TABLE doc (id int PRIMARY KEY, n int, body text); ALTER TABLE doc ALTER body SET STORAGE EXTERNAL;
    INSERT INTO doc VALUES (1, 0, repeat('a', 9000)), (2, 0, repeat('b', 9000));";

const KEYLESS: &str = "
    CREATE TABLE tally (a int, b text);
    INSERT INTO tally VALUES (1, NULL), (1, ''), (NULL, NULL), (2, 'twin'), (2, 'twin'), (2, 'twin');";

const UNIQUE: &str = "
    CREATE TABLE seat (id int PRIMARY KEY, guest text UNIQUE); INSERT INTO seat VALUES (1, 'ann'), (2, 'bob');";

const PARTED: &str = "
    CREATE TABLE event (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
    CREATE TABLE event_low PARTITION OF event FOR VALUES FROM (0) TO (10);
    CREATE TABLE event_high (v text, id int NOT NULL);
    ALTER TABLE event ATTACH PARTITION event_high FOR VALUES FROM (10) TO (20);
    INSERT INTO event VALUES (1, 'a'), (2, 'b'), (11, 'c');";

/// The changes are made while the pipeline is stopped, so they reach the target together.
fn backlog_arrives(setup: &str, changes: &str) {
    let pipeline = Pipeline::new(setup);
    pipeline.sync();
    pipeline.source.sql(changes);
    assert!(!compare::equal(&pipeline.source, &pipeline.target), "the changes must change something");
    pipeline.sync();
}

cases! { backlog_arrives;
    an_unchanged_toast_value_is_kept_and_null_is_not_taken_for_it: (TOASTED,
        "UPDATE doc SET n = 1; UPDATE doc SET body = NULL WHERE id = 2; UPDATE doc SET n = 2"),
    an_unchanged_toast_value_folds_onto_its_insert: (TOASTED,
        "BEGIN; INSERT INTO doc VALUES (3, 0, repeat('c', 9000)); UPDATE doc SET n = 1 WHERE id = 3; COMMIT"),
    an_unchanged_toast_value_follows_its_row_through_key_changes: (TOASTED,
        "UPDATE doc SET id = 9 WHERE id = 1; UPDATE doc SET id = 1 WHERE id = 2; UPDATE doc SET id = 2 WHERE id = 9;
         UPDATE doc SET id = 3 WHERE id = 2; INSERT INTO doc VALUES (2, 0, 'new')"),
    a_key_that_is_itself_toasted_finds_its_row: (
        "CREATE TABLE doc (id text PRIMARY KEY, n int); ALTER TABLE doc ALTER id SET STORAGE EXTERNAL;
         INSERT INTO doc VALUES (repeat('a', 2500), 0), (repeat('b', 2500), 0)",
        "UPDATE doc SET n = 1; DELETE FROM doc WHERE id LIKE 'b%'"),
    a_changed_key_leaves_no_old_row: (ITEMS, "UPDATE item SET id = id + 10; UPDATE item SET id = 1 WHERE id = 12"),
    keys_that_are_equal_but_print_differently_are_one_row: (
        "CREATE TABLE rate (id numeric PRIMARY KEY, v int); INSERT INTO rate VALUES (1.0, 0), (2.0, 0)",
        "UPDATE rate SET v = 1; UPDATE rate SET id = 1.00, v = 2 WHERE id = 1; UPDATE rate SET v = 3;
         DELETE FROM rate WHERE id = 2; INSERT INTO rate VALUES (2.000, 4)"),
    a_row_deleted_and_inserted_again_has_its_new_values: (ITEMS,
        "DELETE FROM item; INSERT INTO item VALUES (1, NULL), (3, 'c'); DELETE FROM item WHERE id = 3"),
    a_table_of_key_columns_alone_takes_updates: (
        "CREATE TABLE link (a int, b int, PRIMARY KEY (b, a)); INSERT INTO link VALUES (1, 2), (2, 1)",
        "UPDATE link SET a = a; UPDATE link SET b = 3 WHERE a = 1"),
    a_replica_identity_index_identifies_rows: (
        "CREATE TABLE tag (id int PRIMARY KEY, code text NOT NULL UNIQUE);
         ALTER TABLE tag REPLICA IDENTITY USING INDEX tag_code_key; INSERT INTO tag VALUES (1, 'a'), (2, 'b')",
        "UPDATE tag SET id = 3 WHERE id = 1; UPDATE tag SET id = 1 WHERE id = 2; DELETE FROM tag WHERE code = 'a'"),
    a_keyless_row_is_matched_with_its_nulls: (KEYLESS,
        "UPDATE tally SET a = 5 WHERE a = 1 AND b IS NULL; DELETE FROM tally WHERE a IS NULL"),
    one_of_several_equal_rows_changes_alone: (KEYLESS,
        "DELETE FROM tally WHERE ctid = (SELECT min(ctid) FROM tally WHERE a = 2);
         UPDATE tally SET a = 3 WHERE ctid = (SELECT min(ctid) FROM tally WHERE a = 2);
         INSERT INTO tally VALUES (3, 'twin'), (3, 'twin'); UPDATE tally SET a = a + 1"),
    a_keyless_row_is_deleted_from_its_own_partition_only: (
        "CREATE TABLE hit (part int, v text) PARTITION BY LIST (part);
         CREATE TABLE hit_1 PARTITION OF hit FOR VALUES IN (1); CREATE TABLE hit_2 PARTITION OF hit FOR VALUES IN (2);
         INSERT INTO hit VALUES (1, 'a'), (2, 'a'), (1, 'b'), (2, 'b')",
        "DELETE FROM hit WHERE part = 2 AND v = 'a'; UPDATE hit SET v = 'c' WHERE part = 1 AND v = 'b'"),
    unique_values_can_be_swapped: (UNIQUE,
        "UPDATE seat SET guest = 'nobody' WHERE id = 1; UPDATE seat SET guest = 'ann' WHERE id = 2;
         UPDATE seat SET guest = 'bob' WHERE id = 1"),
    a_unique_value_can_pass_to_a_new_row: (UNIQUE,
        "UPDATE seat SET guest = 'cy' WHERE id = 1; INSERT INTO seat VALUES (3, 'ann');
         DELETE FROM seat WHERE id = 2; UPDATE seat SET guest = 'bob' WHERE id = 1"),
    deferrable_keys_can_be_swapped_in_one_statement: (
        "CREATE TABLE rank (id int PRIMARY KEY DEFERRABLE, v text); INSERT INTO rank VALUES (1, 'a'), (2, 'b')",
        "UPDATE rank SET id = 3 - id"),
    an_always_generated_identity_takes_the_sources_values: (
        "CREATE TABLE job (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n int GENERATED ALWAYS AS IDENTITY, v text);
         INSERT INTO job OVERRIDING SYSTEM VALUE VALUES (50, 60, 'a'), (51, 61, 'b'), (52, 62, 'c')",
        "INSERT INTO job (v) VALUES ('d'); UPDATE job SET v = 'e' WHERE id = 50;
         UPDATE job SET id = DEFAULT WHERE id = 51; UPDATE job SET n = DEFAULT WHERE id = 52"),
    a_generated_column_is_computed_on_both_paths: (
        "CREATE TABLE box (id int PRIMARY KEY, area int GENERATED ALWAYS AS (side * side) STORED, side int);
         INSERT INTO box (id, side) VALUES (1, 2), (2, 3)",
        "INSERT INTO box (id, side) VALUES (3, 4); UPDATE box SET side = 5 WHERE id = 2; DELETE FROM box WHERE id = 1"),
    a_truncate_keeps_its_place_among_other_changes: (ITEMS,
        "BEGIN; INSERT INTO item VALUES (3); TRUNCATE item; INSERT INTO item VALUES (1, 'again'); COMMIT"),
    changes_that_were_rolled_back_never_arrive: (ITEMS,
        "BEGIN; DELETE FROM item; ROLLBACK;
         BEGIN; INSERT INTO item VALUES (3); SAVEPOINT s; INSERT INTO item VALUES (4); ROLLBACK TO s; COMMIT"),
    a_row_moves_between_partitions_with_other_column_orders: (PARTED,
        "UPDATE event SET id = 12 WHERE id = 1; UPDATE event SET id = 1 WHERE id = 11"),
    a_truncated_partition_is_emptied_alone: (PARTED, "TRUNCATE event_low; INSERT INTO event VALUES (2, 'again')"),
    a_truncated_partitioned_table_is_emptied_whole: (PARTED, "TRUNCATE event; INSERT INTO event VALUES (11, 'again')"),
    an_inheriting_tables_rows_stay_apart_from_its_parents: (
        "CREATE TABLE animal (id int PRIMARY KEY, v text); CREATE TABLE cat (PRIMARY KEY (id)) INHERITS (animal);
         INSERT INTO animal VALUES (1, 'a'), (2, 'b'); INSERT INTO cat VALUES (1, 'c'), (2, 'd')",
        "UPDATE ONLY animal SET v = 'e'; DELETE FROM ONLY animal WHERE id = 2; TRUNCATE ONLY animal"),
}

/// The seeds are fixed, so a failure repeats.
fn random_changes_arrive(version: Version, seeds: [f64; 4]) {
    let pipeline = Pipeline::across(version, version, include_str!("../../fixtures/random-workload.sql"));
    let churn = |seed: f64| pipeline.source.sql(&format!("CALL churn({seed}, 1500)"));
    let [loaded, backlog, more_backlog, live] = seeds;
    for seed in [loaded, backlog, more_backlog] {
        churn(seed);
        pipeline.sync();
    }
    let mut run = pipeline.start();
    run.wait_for("the stream to start", || pipeline.source.connections("backend_type = 'walsender'") > 0);
    churn(live);
    pipeline.wait_until_equal(&mut run);
}

cases! { random_changes_arrive;
    random_changes_arrive_on_15: (Pg15, [0.11, 0.12, 0.13, 0.14]),
    random_changes_arrive_on_18: (Pg18, [0.21, 0.22, 0.23, 0.24]),
}
