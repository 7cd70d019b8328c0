//! A schema change stops the pipeline before anything wrong is applied, also when the log does not show it.

use sqlflow_tests::{Pipeline, Process};

const SETUP: &str = "
    CREATE TYPE colour AS ENUM ('red');
    CREATE TABLE item (id int PRIMARY KEY, code int NOT NULL, v text, n int);
    CREATE TABLE paint (id int PRIMARY KEY, shade colour);
    CREATE TABLE event (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE event_low PARTITION OF event FOR VALUES FROM (0) TO (10);
    CREATE TABLE hit (id int) PARTITION BY RANGE (id);
    CREATE TABLE hit_low PARTITION OF hit FOR VALUES FROM (0) TO (10);
    CREATE TABLE pulse (id serial PRIMARY KEY);
    CREATE SCHEMA staging; CREATE TABLE staging.filled (id int PRIMARY KEY); INSERT INTO staging.filled VALUES (15);
    INSERT INTO item VALUES (1, 1, 'a', 1); INSERT INTO event VALUES (1); INSERT INTO hit VALUES (1);";

fn loaded() -> Pipeline {
    let mut pipeline = Pipeline::new(SETUP);
    pipeline.file.tables = vec!["public.*"];
    pipeline.try_catch_up().assert_success();
    pipeline
}

/// Makes `change` under a pipeline that is seen to stream, and returns its process.
fn change_while_streaming(pipeline: &Pipeline, change: &str) -> Process {
    let mut run = pipeline.start();
    let pulse = pipeline.source.sql("INSERT INTO pulse DEFAULT VALUES RETURNING id");
    run.wait_for("the stream to start", || pipeline.target.count(&format!("pulse WHERE id = {pulse}")) == 1);
    pipeline.source.sql(change);
    run
}

fn stops(table: &str, change: &str) {
    let change = format!("BEGIN; {change}; COMMIT");
    let assert_untouched = |pipeline: &Pipeline| assert_eq!(pipeline.target.sql("TABLE item"), "1|1|a|1");

    let running = loaded();
    change_while_streaming(&running, &change).finish().assert_fault("schema-changed", &[table]);
    running.try_catch_up().assert_fault("schema-changed", &[table]);
    assert_untouched(&running);

    let stopped = loaded();
    stopped.source.sql(&change);
    stopped.try_catch_up().assert_fault("schema-changed", &[table]);
    assert_untouched(&stopped);
}

cases! { stops;
    an_added_column_stops_it: ("item", "ALTER TABLE item ADD z int DEFAULT 5; INSERT INTO item VALUES (2, 2)"),
    an_added_column_stops_it_with_no_row_written: ("item", "ALTER TABLE item ADD z float8 DEFAULT random()"),
    a_dropped_column_stops_it: ("item", "ALTER TABLE item DROP v; INSERT INTO item VALUES (2, 2, 2)"),
    a_renamed_column_stops_it: ("item", "ALTER TABLE item RENAME v TO w"),
    a_retyped_column_stops_it: ("item", "ALTER TABLE item ALTER n TYPE bigint; UPDATE item SET n = 5000000000"),
    a_column_replaced_by_another_stops_it: ("item",
        "ALTER TABLE item DROP v, ADD w int; INSERT INTO item VALUES (7, 8, 9, 10)"),
    a_column_dropped_and_added_again_stops_it: ("item", "ALTER TABLE item DROP n, ADD n int"),
    values_rewritten_in_place_stop_it: ("item", "ALTER TABLE item ALTER n TYPE int USING n + 1"),
    values_with_a_default_rewritten_in_place_stop_it: ("pulse", "ALTER TABLE pulse ALTER id TYPE int USING id + 9"),
    a_renamed_table_stops_it: ("item", "ALTER TABLE item RENAME TO article"),
    a_dropped_table_stops_it: ("item", "DROP TABLE item"),
    a_recreated_table_stops_it: ("item",
        "DROP TABLE item; CREATE TABLE item (id int PRIMARY KEY, code int NOT NULL, v text, n int);
         INSERT INTO item VALUES (2, 2)"),
    a_table_taken_out_of_the_publication_stops_it: ("item",
        "SELECT format('ALTER PUBLICATION %I DROP TABLE item', pubname) FROM pg_publication \\gexec
         INSERT INTO item VALUES (2, 2)"),
    a_table_taken_out_of_the_publication_for_a_while_stops_it: ("item",
        "SELECT format('ALTER PUBLICATION %I DROP TABLE item', pubname), 'INSERT INTO item VALUES (2, 2)',
                format('ALTER PUBLICATION %I ADD TABLE item', pubname) FROM pg_publication \\gexec\n"),
    a_changed_key_stops_it: ("item", "ALTER TABLE item DROP CONSTRAINT item_pkey, ADD PRIMARY KEY (code)"),
    a_changed_replica_identity_stops_it: ("item", "ALTER TABLE item REPLICA IDENTITY NOTHING"),
    a_new_enum_label_stops_it: ("paint", "ALTER TYPE colour ADD VALUE 'blue'"),
    a_new_table_that_matches_stops_it: ("extra", "CREATE TABLE extra (id int PRIMARY KEY)"),
    a_detached_partition_stops_it: ("event", "ALTER TABLE event DETACH PARTITION event_low"),
    a_dropped_partition_stops_it: ("event", "DROP TABLE event_low"),
    an_attached_partition_stops_it: ("event", "ALTER TABLE event ATTACH PARTITION staging.filled DEFAULT"),
    a_new_partition_of_a_keyless_table_stops_it_and_takes_updates: ("hit",
        "CREATE TABLE hit_rest PARTITION OF hit DEFAULT; INSERT INTO hit VALUES (11); UPDATE hit SET id = id + 1"),
}

fn goes_on(change: &str) {
    let change = format!("{change}; INSERT INTO item VALUES (2, 2); UPDATE item SET n = 7");

    let running = loaded();
    running.source.sql("DROP SCHEMA staging CASCADE");
    let mut run = change_while_streaming(&running, &change);
    running.wait_until_equal(&mut run);
    run.terminate().assert_success();
    running.sync();

    let stopped = loaded();
    stopped.source.sql(&format!("DROP SCHEMA staging CASCADE; {change}"));
    stopped.sync();
    stopped.sync();
}

cases! { goes_on;
    a_new_partition_of_a_keyed_table_is_followed: (
        "CREATE TABLE event_rest PARTITION OF event DEFAULT; INSERT INTO event VALUES (11), (12);
         UPDATE event SET id = 13 WHERE id = 1; DELETE FROM event WHERE id = 12"),
    truncation_is_followed: ("TRUNCATE item; TRUNCATE event_low; TRUNCATE hit"),
    rewriting_a_table_unchanged_is_harmless: ("VACUUM FULL item, event, hit; CLUSTER item USING item_pkey"),
    a_column_with_a_default_may_be_tuned_and_rewritten: (
        "ALTER TABLE pulse ALTER id SET STATISTICS 500; GRANT SELECT (id) ON pulse TO PUBLIC; VACUUM FULL pulse"),
    indexes_statistics_grants_and_temporary_tables_are_harmless: (
        "CREATE INDEX ON item (n); REINDEX TABLE CONCURRENTLY item; ANALYZE item; GRANT SELECT ON item TO PUBLIC;
         GRANT SELECT (v) ON item TO PUBLIC; CREATE TEMP TABLE scratch AS TABLE item"),
}

#[test]
fn a_type_and_table_made_again_arrive_after_a_reset() {
    let create = "CREATE TYPE size AS ENUM ('s', 'm'); CREATE TABLE shirt (v size); INSERT INTO shirt VALUES ('s');";
    let mut pipeline = Pipeline::new(create);
    pipeline.sync();
    pipeline.source.sql(&format!("INSERT INTO shirt VALUES ('m'); DROP TABLE shirt; DROP TYPE size; {create}"));
    pipeline.try_catch_up().assert_fault("schema-changed", &["shirt"]);

    pipeline.command("reset").assert_success();
    pipeline.file.replace_existing_rows = true;
    pipeline.sync();
    pipeline.source.sql("INSERT INTO shirt VALUES ('m')");
    pipeline.sync();
}
