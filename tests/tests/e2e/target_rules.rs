//! The target's triggers, foreign keys and sequences, up to cutover.

use sqlflow_tests::{Database, Pipeline};

use crate::ITEMS;

const AUDITED: &str = "
    CREATE TABLE item (id int PRIMARY KEY); CREATE TABLE audit (item int);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO public.audit VALUES (NEW.id); RETURN NEW; END';
    CREATE TRIGGER noted AFTER INSERT ON item FOR EACH ROW EXECUTE FUNCTION note();";

const FAMILY: &str = "
    CREATE TABLE parent (id int PRIMARY KEY);
    CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent ON DELETE CASCADE ON UPDATE CASCADE);
    INSERT INTO parent VALUES (1), (2); INSERT INTO child VALUES (1, 1), (2, 2);";

const FAMILY_CHANGES: &str = "
    DELETE FROM parent WHERE id = 1; UPDATE parent SET id = 5 WHERE id = 2;
    INSERT INTO parent VALUES (1); INSERT INTO child VALUES (3, 1)";

fn valid_foreign_keys(database: &Database) -> u64 {
    database.count("pg_constraint WHERE contype = 'f' AND convalidated AND conrelid = 'child'::regclass")
}

#[test]
fn a_target_trigger_does_not_fire_on_replicated_rows() {
    let pipeline = Pipeline::new(&format!("{AUDITED} INSERT INTO item VALUES (1)"));
    pipeline.target.sql(AUDITED);
    pipeline.target.grant_replica_role();
    pipeline.sync();
    pipeline.source.sql("INSERT INTO item VALUES (2)");
    pipeline.sync();
    assert_eq!(pipeline.target.count("audit"), 2);
}

#[test]
fn a_trigger_that_the_role_may_not_turn_off_is_refused() {
    let pipeline = Pipeline::new(AUDITED);
    pipeline.target.sql(AUDITED);
    pipeline.try_catch_up().assert_fault("target-not-ready", &["item", "session_replication_role"]);
}

fn refused_despite_the_grant(mode: &str) {
    let pipeline = Pipeline::new(AUDITED);
    pipeline.target.sql(&format!("{AUDITED} ALTER TABLE item ENABLE {mode} TRIGGER noted"));
    pipeline.target.grant_replica_role();
    pipeline.try_catch_up().assert_fault("target-not-ready", &["item", "noted"]);
}

cases! { refused_despite_the_grant;
    a_trigger_enabled_always_is_refused: ("ALWAYS"),
    a_trigger_enabled_for_replicas_is_refused: ("REPLICA"),
}

#[test]
fn with_the_grant_foreign_keys_exist_and_do_not_cascade_twice() {
    let pipeline = Pipeline::new(FAMILY);
    pipeline.target.grant_replica_role();
    pipeline.sync();
    assert_eq!(valid_foreign_keys(&pipeline.target), 1);
    pipeline.source.sql(FAMILY_CHANGES);
    pipeline.sync();
    pipeline.source.sql("TRUNCATE parent CASCADE");
    pipeline.sync();
}

fn foreign_keys_wait_for_cutover(target_setup: &str) {
    let pipeline = Pipeline::new(FAMILY);
    pipeline.target.sql(target_setup);
    pipeline.sync();
    assert_eq!(valid_foreign_keys(&pipeline.target), 0);
    pipeline.source.sql(FAMILY_CHANGES);
    pipeline.command("cutover").assert_success();
    pipeline.assert_equal();
    assert_eq!(valid_foreign_keys(&pipeline.target), 1);
    pipeline.target.try_sql("INSERT INTO child VALUES (9, 99)").assert_mentions(&["violates foreign key"]);
}

cases! { foreign_keys_wait_for_cutover;
    without_the_grant_foreign_keys_wait_for_cutover: (""),
    without_the_grant_existing_foreign_keys_wait_for_cutover: (&format!("{FAMILY} TRUNCATE parent, child")),
}

#[test]
fn after_cutover_every_sequence_goes_on_where_the_source_left_off() {
    let pipeline = Pipeline::new(
        "CREATE SEQUENCE unowned; CREATE SEQUENCE falling INCREMENT -1; CREATE SEQUENCE unused START 40;
         CREATE TABLE ticket (
             a serial PRIMARY KEY, b bigint GENERATED ALWAYS AS IDENTITY,
             c int DEFAULT nextval('unowned'), d int DEFAULT nextval('falling'));
         INSERT INTO ticket DEFAULT VALUES",
    );
    pipeline.sync();
    pipeline.source.sql("INSERT INTO ticket SELECT FROM generate_series(1, 4)");
    pipeline.command("cutover").assert_success();
    pipeline.assert_equal();
    let next = pipeline.target.sql("INSERT INTO ticket DEFAULT VALUES RETURNING *, nextval('unused')");
    assert_eq!(next, "6|6|6|-6|40");
}

#[test]
fn a_change_after_cutover_waits_for_another_cutover() {
    let pipeline = Pipeline::new(ITEMS);
    pipeline.sync();
    pipeline.command("cutover").assert_success();
    pipeline.sync();
    pipeline.target.sql("UPDATE item SET v = 'new owner' WHERE id = 1");
    pipeline.source.sql("UPDATE item SET v = 'straggler' WHERE id = 1");
    pipeline.try_catch_up().assert_fault("cut-over", &[]);
    pipeline.start().finish().assert_fault("cut-over", &[]);
    assert_eq!(pipeline.target.count("item WHERE v = 'new owner'"), 1);
    pipeline.command("cutover").assert_success();
    pipeline.assert_equal();
}

#[test]
fn cutover_names_what_has_changed_on_the_source_since_the_load() {
    let pipeline = Pipeline::new(&format!("{ITEMS} {FAMILY}"));
    pipeline.sync();
    pipeline
        .source
        .sql("ALTER TABLE item ALTER v SET DEFAULT 'x'; CREATE SEQUENCE later; SELECT nextval('later'); ANALYZE");
    let output = pipeline.command("cutover").assert_success();
    output.assert_mentions(&["public.item", "public.later"]);
    assert!(!output.stdout.contains("public.parent"), "{output}");
}

#[test]
fn a_foreign_key_that_the_target_has_under_another_name_is_not_added_twice() {
    let pipeline = Pipeline::new(FAMILY);
    pipeline.target.sql(&format!(
        "{FAMILY} TRUNCATE parent, child; ALTER TABLE child RENAME CONSTRAINT child_parent_fkey TO mine"
    ));
    pipeline.sync();
    pipeline.command("cutover").assert_success();
    assert_eq!(valid_foreign_keys(&pipeline.target), 1);
}

fn altering_the_target_under_the_stream_stops_it(change: &str, word: &str) {
    let pipeline = Pipeline::new("CREATE TABLE price (v numeric(10, 4)); INSERT INTO price VALUES (1)");
    pipeline.sync();
    let mut run = pipeline.start();
    pipeline.source.sql("INSERT INTO price VALUES (2)");
    pipeline.wait_until_equal(&mut run);
    pipeline.target.sql(change);
    pipeline.source.sql("INSERT INTO price VALUES (1.2345)");
    run.finish().assert_fault("target-not-ready", &["price", word]);
    assert_eq!(pipeline.target.count("price WHERE v NOT IN (1, 2)"), 0);
}

cases! { altering_the_target_under_the_stream_stops_it;
    a_narrowed_target_column_stops_it: ("ALTER TABLE price ALTER v TYPE numeric(10, 1)", "numeric(10,1)"),
    a_target_table_made_again_differently_stops_it: ("DROP TABLE price; CREATE TABLE price (v numeric(10, 1))", "numeric(10,1)"),
    a_target_table_made_unlogged_stops_it: ("ALTER TABLE price SET UNLOGGED", "unlogged"),
    a_new_target_trigger_stops_it: (
        "CREATE TRIGGER late BEFORE UPDATE ON price FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()",
        "late"),
}

#[test]
fn a_table_that_another_pipeline_feeds_is_refused_until_that_is_reset() {
    let mut first =
        Pipeline::new(&format!(r#"{ITEMS} CREATE TABLE "Key'less" (v int); INSERT INTO "Key'less" VALUES (1)"#));
    let mut second = Pipeline::between(&first.source, &first.target);
    (first.file.tables, second.file.name, second.file.replace_existing_rows) = (vec!["Key*"], "second".into(), true);
    first.try_catch_up().assert_success();
    for refusal in [second.command("check"), second.try_catch_up()] {
        refusal.assert_fault("target-not-ready", &["Pipeline shop already feeds", "Key'less"]);
    }
    assert_eq!(first.target.count(r#""Key'less""#), 1);

    second.file.tables = vec!["item"];
    second.sync();
    second.command("reset").assert_success();
    first.command("reset").assert_success();
    second.file.tables.clear();
    second.sync();
}
