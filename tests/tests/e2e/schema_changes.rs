//! PostgreSQL's schema changes are followed, also those that its log does not show.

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

/// In place, or by loading this table.
fn follows(loaded_table: Option<&str>, change: &str) {
    let change = format!("UPDATE item SET code = 5; {change}; INSERT INTO hit VALUES (2)");
    let assert_method = |log: String| match loaded_table {
        Some(table) => assert!(log.contains(&format!("table public.{table} is loaded")), "{log}"),
        None => assert!(log.contains("Following the source") && !log.contains("is loaded"), "{log}"),
    };
    let running = loaded();
    let run = change_while_streaming(&running, &change);
    running.assert_verified();
    running.assert_equal();
    assert_method(run.terminate().assert_success().text());

    let stopped = loaded();
    stopped.source.sql(&change);
    assert_method(stopped.sync().text());
}

cases! { follows;
    added_columns: (None,
        "ALTER TABLE item ADD z int NOT NULL DEFAULT 5, ADD w text; INSERT INTO item VALUES (2, 2); UPDATE item SET z = 6 WHERE id = 2;
         ALTER TABLE event ADD at date DEFAULT '2020-02-02'; INSERT INTO event VALUES (2, NULL)"),
    new_names: (None,
        "ALTER TABLE item RENAME v TO was_v; ALTER TABLE item RENAME n TO v; INSERT INTO item VALUES (2, 2, 'b', 2);
         ALTER TABLE paint RENAME TO spare; ALTER TABLE item RENAME TO paint; UPDATE paint SET v = 9"),
    a_volatile_default: (Some("item"), "ALTER TABLE item ADD z float8 DEFAULT random()"),
    a_converted_column: (Some("item"), "ALTER TABLE item ALTER n TYPE bigint; UPDATE item SET n = 5000000000"),
    a_converted_column_of_partitions: (Some("event_low"),
        "ALTER TABLE event ADD v int; UPDATE event SET v = 3; ALTER TABLE event ALTER v TYPE text USING v || 'x'"),
    values_rewritten_in_place: (Some("item"), "ALTER TABLE item ALTER n TYPE int USING n + 1"),
    a_table_taken_out_of_the_publication_for_a_while: (Some("item"),
        "SELECT format('ALTER PUBLICATION %I DROP TABLE item', pubname), 'INSERT INTO item VALUES (2, 2)',
                format('ALTER PUBLICATION %I ADD TABLE item', pubname) FROM pg_publication \\gexec\n"),
    a_changed_key: (Some("item"), "ALTER TABLE item DROP CONSTRAINT item_pkey, ADD PRIMARY KEY (code); UPDATE item SET id = 7"),
    a_new_table_and_its_label: (Some("extra"),
        "ALTER TYPE colour ADD VALUE 'blue' BEFORE 'red'; INSERT INTO paint VALUES (1, 'blue');
         CREATE TABLE extra (id int PRIMARY KEY REFERENCES item, shade colour); INSERT INTO extra VALUES (1, 'blue')"),
    a_table_swapped_in_by_rename: (Some("item"),
        "BEGIN; CREATE TABLE next (LIKE item INCLUDING ALL); INSERT INTO next VALUES (8, 8);
         ALTER TABLE item RENAME TO former; ALTER TABLE next RENAME TO item; COMMIT; UPDATE item SET n = 1"),
    a_detached_partition: (Some("event_low"), "ALTER TABLE event DETACH PARTITION event_low; INSERT INTO event_low VALUES (77)"),
    an_attached_partition: (Some("filled"),
        "BEGIN; CREATE TABLE filled (id int PRIMARY KEY); INSERT INTO filled VALUES (15);
         ALTER TABLE event ATTACH PARTITION filled DEFAULT; COMMIT; INSERT INTO event VALUES (16)"),
    a_new_partition_of_a_keyless_table: (Some("hit_rest"),
        "CREATE TABLE hit_rest PARTITION OF hit DEFAULT; INSERT INTO hit VALUES (11); UPDATE hit SET id = id + 1"),
}

#[test]
fn a_new_label_and_a_dropped_partition_leave_the_stream_going() {
    let pipeline = loaded();
    let change = "ALTER TYPE colour ADD VALUE 'blue'; INSERT INTO paint VALUES (1, 'blue'); DROP TABLE event_low;
                  CREATE TABLE event_next PARTITION OF event FOR VALUES FROM (0) TO (10); INSERT INTO event VALUES (5)";
    let mut run = change_while_streaming(&pipeline, change);
    run.wait_for("the new partition's row", || pipeline.target.sql("TABLE event") == "5");
    assert_eq!(pipeline.target.sql("TABLE paint; TABLE event_low"), "1|blue\n1");
}

#[test]
fn a_cutover_finds_waiting_keys_and_sequences_after_their_tables_have_changed() {
    let pipeline = Pipeline::new(
        "CREATE TABLE p (id serial PRIMARY KEY); CREATE TABLE c (id serial PRIMARY KEY, p int REFERENCES p);
         INSERT INTO p VALUES (DEFAULT), (DEFAULT), (DEFAULT); INSERT INTO c VALUES (DEFAULT, 3)",
    );
    pipeline.sync();
    pipeline.source.sql(
        "ALTER TABLE p RENAME TO old; ALTER SEQUENCE p_id_seq RENAME TO old_id_seq; ALTER TABLE old ADD n int UNIQUE; ALTER TABLE c RENAME p TO parent;
         CREATE TABLE p (id serial PRIMARY KEY); INSERT INTO p VALUES (DEFAULT);
         ALTER TABLE c ALTER id TYPE bigint; ALTER SEQUENCE c_id_seq AS bigint; SELECT setval('c_id_seq', 3000000000)",
    );
    pipeline.command("cutover").assert_success().assert_mentions(&["indexes of public.old"]);
    let keys = "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE contype = 'f'";
    assert_eq!(pipeline.target.sql(keys), "FOREIGN KEY (parent) REFERENCES old(id)");
    let next = "INSERT INTO old VALUES (DEFAULT) RETURNING id; INSERT INTO c DEFAULT VALUES RETURNING id";
    assert_eq!(pipeline.target.sql(next), "4\n3000000001");
}

#[test]
fn a_change_that_cannot_be_followed_stops_it_with_the_choices() {
    let mut pipeline = Pipeline::new(crate::ITEMS);
    pipeline.file.tables = vec!["item"];
    pipeline.sync();
    pipeline.source.sql("ALTER TABLE item RENAME TO article; UPDATE article SET v = 'c'");
    pipeline.try_catch_up().assert_fault("schema-changed", &["renamed to public.article", "exclude_tables"]);
    pipeline.file.tables = vec!["item", "article"];
    pipeline.sync();
}

fn goes_on(change: &str) {
    let change = format!("{change}; INSERT INTO item VALUES (2, 2); UPDATE item SET n = 7");

    let running = loaded();
    let mut run = change_while_streaming(&running, &change);
    running.wait_until_equal(&mut run);
    run.terminate().assert_success();
    running.sync();

    let stopped = loaded();
    stopped.source.sql(&change);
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
