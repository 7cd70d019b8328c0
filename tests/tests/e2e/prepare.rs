//! `check`, what Prepare does to the source, and `reset`.

use sqlflow_tests::Version::{self, Pg15, Pg18};
use sqlflow_tests::{Database, Output, Pipeline, Server, ServerOptions};

use crate::ITEMS;

/// Tables whose updates fail once they are published, unless their replica identity is changed.
const UNIDENTIFIED: &str = "
    CREATE TABLE keyless (v int);
    CREATE TABLE deferred (v int PRIMARY KEY DEFERRABLE);
    CREATE TABLE nullable (v int UNIQUE);
    CREATE TABLE nothing (v int PRIMARY KEY); ALTER TABLE nothing REPLICA IDENTITY NOTHING;
    CREATE TABLE parted (v int) PARTITION BY RANGE (v); CREATE TABLE parted_rest PARTITION OF parted DEFAULT;
    CREATE TABLE computed (v int, twice int GENERATED ALWAYS AS (v * 2) STORED);";

fn write_to_unidentified_tables(source: &Database) {
    for table in ["keyless", "deferred", "nullable", "nothing", "parted", "computed"] {
        source.sql(&format!(
            "DELETE FROM {table}; INSERT INTO {table} VALUES (1), (2);
             UPDATE {table} SET v = v + 10; DELETE FROM {table} WHERE v = 11"
        ));
    }
}

/// The dump includes publications and replica identities.
pub fn footprint(database: &Database) -> (String, Vec<String>) {
    (database.schema(&[]), database.slots())
}

/// Runs, as the superuser, the statements in `output` that name the role.
fn run_printed_grants(output: &Output, database: &Database) {
    let text = output.text();
    let statements: Vec<_> = text
        .split([';', '\n'])
        .filter_map(|piece| Some(&piece[["GRANT ", "ALTER "].iter().filter_map(|verb| piece.find(verb)).min()?..]))
        .filter(|statement| statement.contains(&database.role))
        .collect();
    assert!(!statements.is_empty(), "no grants were printed: {output}");
    database.admin().sql(&statements.join(";\n"));
}

#[test]
fn check_prints_what_prepare_would_run_and_changes_nothing() {
    let pipeline = Pipeline::new(&format!("{ITEMS} CREATE TABLE keyless (v int)"));
    let before = (footprint(&pipeline.source), footprint(&pipeline.target));
    let check = pipeline.command("check").assert_success();
    assert_eq!((footprint(&pipeline.source), footprint(&pipeline.target)), before);

    for printed in [check.stdout, pipeline.sync().stderr] {
        assert!(printed.contains("CREATE PUBLICATION") && !printed.contains("FOR ALL TABLES"), "{printed}");
        let made_full: Vec<_> = printed.lines().filter(|line| line.contains("REPLICA IDENTITY FULL")).collect();
        assert!(!made_full.is_empty() && made_full.iter().all(|line| line.contains("keyless")), "{printed}");
    }
}

fn printed_grants_are_enough(version: Version) {
    let owners =
        Pipeline::across(version, version, &format!("{ITEMS} CREATE SCHEMA more; CREATE TABLE more.t (v int)"));
    let (reader, writer) = (owners.source.stranger(), owners.target.stranger());

    let check = Pipeline::between(&reader, &owners.target).command("check");
    check.assert_fault("source-not-ready", &[]);
    run_printed_grants(&check, &reader);

    let pipeline = Pipeline::between(&reader, &writer);
    let check = pipeline.command("check");
    check.assert_fault("target-not-ready", &[]);
    run_printed_grants(&check, &writer);

    pipeline.command("check").assert_success();
    pipeline.sync();
    owners.source.sql("INSERT INTO more.t VALUES (1); UPDATE item SET v = 'c'");
    pipeline.sync();
    for database in [&reader, &writer] {
        assert_eq!(database.sql("SHOW is_superuser"), "off");
    }
}

cases! { printed_grants_are_enough;
    the_grants_that_check_prints_are_enough_on_15: (Pg15),
    the_grants_that_check_prints_are_enough_on_18: (Pg18),
}

fn source_is_refused_untouched(pipeline: Pipeline, words: &[&str]) {
    let before = footprint(&pipeline.source);
    pipeline.command("check").assert_fault("source-not-ready", words);
    pipeline.try_catch_up().assert_fault("source-not-ready", words);
    assert_eq!(footprint(&pipeline.source), before);
}

cases! { source_is_refused_untouched;
    a_source_without_logical_wal_is_refused: (
        Pipeline::with_own_source(ServerOptions { settings: vec!["wal_level=replica"], ..Default::default() }, ITEMS),
        &["wal_level", "logical"]),
    a_table_whose_rows_are_hidden_from_the_role_is_refused: (
        Pipeline::new(&format!("{ITEMS} ALTER TABLE item ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")),
        &["item", "row-level security"]),
    a_keyless_table_with_a_virtual_column_is_refused: (
        Pipeline::across(Pg18, Pg18, "CREATE TABLE tally (v int, twice int GENERATED ALWAYS AS (v * 2) VIRTUAL)"),
        &["tally"]),
}

fn source_writes_keep_working_and_reset_undoes_prepare(version: Version) {
    let pipeline = Pipeline::across(version, version, UNIDENTIFIED);
    write_to_unidentified_tables(&pipeline.source);
    let before = footprint(&pipeline.source);
    pipeline.sync();
    assert_eq!(pipeline.source.slots().len(), 1);
    write_to_unidentified_tables(&pipeline.source);
    pipeline.source.sql("UPDATE computed SET v = 99");
    pipeline.sync();

    assert!(pipeline.has_spool());
    pipeline.command("reset").assert_success();
    assert_eq!(footprint(&pipeline.source), before);
    assert!(!pipeline.has_spool());
    pipeline.assert_equal();
    pipeline.command("reset").assert_success();
}

cases! { source_writes_keep_working_and_reset_undoes_prepare;
    source_writes_keep_working_and_reset_undoes_prepare_on_15: (Pg15),
    source_writes_keep_working_and_reset_undoes_prepare_on_18: (Pg18),
}

#[test]
fn a_shared_keyless_table_keeps_its_identity_until_the_last_pipeline_is_reset() {
    let first = Pipeline::new("CREATE TABLE keyless (v int); INSERT INTO keyless VALUES (1)");
    let mut second = Pipeline::between(&first.source, &Database::target(&first.target.server));
    second.file.name = "second".into();
    let before = footprint(&first.source);
    first.sync();
    second.sync();

    first.command("reset").assert_success();
    first.source.sql("UPDATE keyless SET v = 2");
    second.sync();
    second.command("reset").assert_success();
    assert_eq!(footprint(&first.source), before);
}

#[test]
fn reset_refuses_while_the_pipeline_runs() {
    let pipeline = Pipeline::new(ITEMS);
    let mut run = pipeline.start();
    pipeline.wait_until_equal(&mut run);
    pipeline.command("reset").assert_error(&["running"]);
    pipeline.source.sql("INSERT INTO item VALUES (3)");
    pipeline.wait_until_equal(&mut run);
}

#[test]
fn prepare_gives_up_a_lock_rather_than_queue_the_sources_writers_behind_it() {
    // Prepare's lock request holds a transaction id, which would delay other tests' slots on a shared server.
    let pipeline = Pipeline::with_own_source(ServerOptions::default(), "CREATE TABLE keyless (v int)");
    let mut report = pipeline.source.session();
    report.sql("BEGIN; TABLE keyless");
    let mut run = pipeline.start();
    run.wait_for("Prepare to ask for its lock", || pipeline.source.connections("wait_event = 'relation'") > 0);
    pipeline.source.sql("INSERT INTO keyless VALUES (1)");
    drop((run, report));
    pipeline.sync();
}

#[test]
fn source_and_target_may_be_on_one_server() {
    let server = Server::start(ServerOptions::default());
    let pipeline = Pipeline::between(&Database::source(&server), &Database::target(&server));
    pipeline.source.sql(ITEMS);
    pipeline.sync();
}

#[test]
fn a_transaction_that_holds_up_the_snapshot_is_named_and_does_not_hold_up_a_reset() {
    let pipeline = Pipeline::with_own_source(ServerOptions::default(), ITEMS);
    let neighbour = Database::target(&pipeline.source.server);
    let mut writer = neighbour.session();
    writer.sql("BEGIN; CREATE TABLE t ()");
    let mut run = pipeline.start();
    let log = run.log();
    run.wait_for("the writer to be named", || log().contains(&neighbour.role));
    run.kill_9();
    pipeline.command("reset").assert_success();
    assert_eq!(pipeline.source.slots(), [""; 0]);
}

#[test]
fn a_reset_under_another_name_says_which_slot_stays() {
    let mut pipeline = Pipeline::new(ITEMS);
    pipeline.sync();
    pipeline.file.name = "other".into();
    pipeline.command("reset").assert_success().assert_mentions(&[&pipeline.source.slots()[0]]);
}
