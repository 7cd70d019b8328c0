//! `capture = "none"`.

use std::fs;

use sqlflow_tests::any::Engine::{self, Mariadb, Postgres, Sqlite};
use sqlflow_tests::any::{Pipeline, Store};
use sqlflow_tests::compare::Comparable;
use sqlflow_tests::mysql::{self, Flavor};
use sqlflow_tests::{Database, Server, Version};

use super::{ITEMS, file, fleet_for, pipeline};

const ONCE: &str = "capture = \"none\"";

fn a_reader_copies_once_and_ends(source: Engine) {
    let (owner, reader) = match source {
        Postgres => {
            let owner = Database::target(&Server::shared_target(Version::default()));
            let reader = owner.stranger();
            owner.sql(&format!(
                "ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {}; CREATE TABLE counted (id serial)",
                reader.role
            ));
            (Store::Postgres(owner), reader.url())
        }
        Sqlite => {
            let store = Store::source(Sqlite);
            (store.clone(), store.url())
        }
        _ => {
            let server = if source == Mariadb {
                mysql::Server::start(Flavor::Mariadb, &["--skip-log-bin"])
            } else {
                mysql::Server::shared(Flavor::Mysql)
            };
            let database = mysql::Database::bare(&server);
            database.grant("SELECT");
            database.sql("CREATE TABLE plain (a int) ENGINE = MyISAM; INSERT INTO plain VALUES (1)");
            (Store::Mysql(database.clone()), database.url())
        }
    };
    owner.sql(ITEMS);
    let before = (source == Sqlite).then(|| fs::read(file(&owner).path()).unwrap());
    let mut pipeline = Pipeline::between(&owner, &Store::target(Postgres)).with(ONCE);
    pipeline.file.source_url = reader;
    pipeline.command("check").assert_success();
    pipeline.start().finish().assert_success().assert_mentions(&["finished"]);
    pipeline.assert_equal();
    assert_eq!(before, (source == Sqlite).then(|| fs::read(file(&owner).path()).unwrap()));

    owner.sql("DELETE FROM item WHERE id = 1");
    pipeline.start().finish().assert_success().assert_mentions(&["already has its copy"]);
    pipeline.command("cutover").assert_fault("no-stream", &["reset the pipeline"]);
    assert_eq!(pipeline.target.rows("item").len(), 2);
    pipeline.command("reset").assert_success();
    pipeline.file.replace_existing_rows = true;
    pipeline.sync();
}

for_each!([postgres, mariadb, mysql, sqlite]: a_reader_copies_once_and_ends);

#[test]
fn it_advances_counters_and_cannot_turn_into_a_stream() {
    let mut pipeline =
        pipeline(Mariadb, Postgres, "CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY); INSERT INTO t VALUES (41)")
            .with(ONCE);
    pipeline.sync();
    assert_eq!(pipeline.target.sql("INSERT INTO t DEFAULT VALUES RETURNING id"), "42");
    pipeline.file.source_keys.clear();
    pipeline.try_catch_up().assert_fault("rules-changed", &["`capture`"]);
}

#[test]
fn an_interrupted_copy_takes_every_table_from_one_snapshot() {
    let setup =
        "CREATE TABLE a (n integer); CREATE TABLE b (n integer); INSERT INTO a VALUES (1); INSERT INTO b VALUES (1);
                 CREATE TABLE c (n integer); INSERT INTO c VALUES ('one')";
    let pipeline = pipeline(Sqlite, Postgres, setup).with(ONCE);
    pipeline.try_catch_up().assert_fault("value-does-not-fit", &["table c"]);
    pipeline.source.sql("UPDATE a SET n = 2; UPDATE b SET n = 2; UPDATE c SET n = 2");
    pipeline.sync();
}

#[test]
fn beside_a_writer_it_is_consistent_or_says_why_not() {
    let setup = "CREATE TABLE a (id INTEGER PRIMARY KEY, pad); CREATE TABLE b (n); INSERT INTO b VALUES (30000);
                 INSERT INTO a SELECT value, zeroblob(200) FROM generate_series(1, 30000)";
    let pipeline = pipeline(Sqlite, Sqlite, setup).with(ONCE).with("load_rate = '4MB/s'");
    let write = |_| "BEGIN IMMEDIATE; INSERT INTO a VALUES (NULL, 0); UPDATE b SET n = n + 1; COMMIT".to_owned();
    let writer = file(&pipeline.source).keep_writing(write);
    pipeline.try_catch_up().assert_fault("source-busy", &["WAL"]);
    writer.stop();
    pipeline.source.sql("PRAGMA journal_mode = WAL");
    let writer = file(&pipeline.source).keep_writing(write);
    pipeline.try_catch_up().assert_success();
    writer.stop();
    assert_eq!(pipeline.target.sql("SELECT n - (SELECT count(*) FROM a) FROM b"), "0");
}

#[test]
fn under_a_control_plane_it_ends_as_finished() {
    let pipeline = pipeline(Postgres, Sqlite, ITEMS).with(ONCE);
    let fleet = fleet_for(&[&pipeline.target]).paired();
    fleet.apply(&pipeline.file).assert_success();
    fleet.wait_until("shop", "caught-up").assert_success();
    fleet.wait_for("shop", "the end", |status| status["state"] == "finished");
    pipeline.assert_equal();
    fleet.apply(&pipeline.file).assert_success();
    fleet.command(&["pipeline", "delete", "shop"]).assert_success();
}
