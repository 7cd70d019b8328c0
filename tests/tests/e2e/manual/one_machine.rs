//! The pages that need no control plane.

use std::fs;

use sqlflow_tests::any::{Engine, Store};
use sqlflow_tests::compare::Comparable;
use sqlflow_tests::mysql::{self, Flavor};
use sqlflow_tests::{Pipeline, Port};

use super::{Reader, blocks};
use crate::ITEMS;

const CATCH_UP: &str = "sqlflow run shop.toml --until caught-up";
const CUSTOMERS: &str = "
    CREATE TABLE customers (id int PRIMARY KEY, email text, phone text, full_name text, notes text);
    INSERT INTO customers VALUES (1, 'ann@example.com', '555 0100', 'Ann', 'private');
    CREATE TABLE audit_log (line text);
    CREATE SCHEMA crm;
    CREATE TABLE crm.lead (id int PRIMARY KEY)";
const TARGET: &str = "[[target]]\nurl = 'postgres://app@db2/shop'\n";

pub fn readme() {
    let ([_set_up_that_runs_this_test, commands], pipeline) = (blocks("README", "sh"), Pipeline::new(ITEMS));
    Reader::new().between(&pipeline).follow(&commands).assert_mentions(&["is reset"]);
    pipeline.assert_equal();
    assert_eq!(pipeline.source.slots(), [""; 0]);
}

pub fn quick_start() {
    let ([control, relay], script) = ([(); 2].map(|()| Port::reserve()), blocks::<5>("quick-start", "sh").concat());
    let script = script.replace("7400", "@control").replace("7420", &relay.to_string());
    let script = script.replace("@control", &control.to_string());
    let reader = Reader::new();
    let output = reader.spawn(&format!("trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT\n{script}")).finish();
    let words = ["1|tea\n2|coffee\n3|cocoa\n", "equals the source", "Pipeline shop is deleted"];
    output.assert_success().assert_mentions(&words);
}

pub fn pipelines() {
    let sales = "CREATE SCHEMA sales; CREATE TABLE sales.orders (id int); CREATE TABLE sales.other (id int)";
    let ([file], pipeline, mut reader) =
        (blocks("pipelines", "toml"), Pipeline::new(&format!("{ITEMS} {sales}")), Reader::new());
    let without_password = pipeline.source.url().replace(&format!(":{}@", pipeline.source.password), "@");
    reader.between(&pipeline).stand_in("postgres://app@db1/shop", without_password).write("shop.toml", &file);
    reader.write("sqlflow/secrets/db1", &pipeline.source.password);
    reader.follow(CATCH_UP);
    assert_eq!(pipeline.target.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'sales'"), "orders");
    assert_eq!(pipeline.target.count("item"), 2);
}

pub fn masking() {
    let ([source], pipeline, mut reader) = (blocks("masking", "toml"), Pipeline::new(CUSTOMERS), Reader::new());
    reader.between(&pipeline).write("shop.toml", &format!("name = 'shop'\n{source}{TARGET}"));
    reader.follow(CATCH_UP);
    let row = "SELECT email ~ '^[0-9a-f]{32}$', to_jsonb(clients) - 'email' FROM clients";
    assert_eq!(pipeline.target.sql(row), r#"t|{"id": 1, "phone": null, "full_name": "A. Customer"}"#);
    assert_eq!(pipeline.target.sql("SELECT to_regclass('sales.lead'), to_regclass('audit_log')"), "sales.lead|");
}

pub fn schema_changes() {
    let [allowance] = blocks("schema-changes", "toml");
    let pipeline = Pipeline::new(CUSTOMERS).with("drop_columns = ['customers.notes']");
    pipeline.try_catch_up().assert_success();
    pipeline.source.sql("ALTER TABLE customers ADD nickname text DEFAULT 'Annie'");
    pipeline.try_catch_up().assert_success().assert_mentions(&["nickname", "held back"]);
    let pipeline = pipeline.with(allowance.strip_prefix("[source]").unwrap());
    pipeline.try_catch_up().assert_success();
    assert_eq!(pipeline.target.sql("SELECT nickname FROM customers"), "Annie");
}

pub fn types() {
    let setup = "
        CREATE TABLE orders (id integer PRIMARY KEY, shipped_on date); INSERT INTO orders VALUES (1, 'soon');
        CREATE TABLE notes (id integer PRIMARY KEY, body text); INSERT INTO notes VALUES (1, 'a' || char(0) || 'b');
        CREATE TABLE stock (id integer PRIMARY KEY, level integer); INSERT INTO stock VALUES (1, 'some');
        CREATE TABLE log (id integer PRIMARY KEY, took integer); INSERT INTO log VALUES (1, 'long')";
    let (pipeline, mut reader) = (Pipeline::from_engine_to(Engine::Sqlite, Engine::Postgres, setup), Reader::new());
    let [target] = blocks("types", "toml");
    let file = format!("name = 'shop'\n[source]\nurl = '{}'\n{target}", pipeline.source.url());
    reader.between(&pipeline).write("shop.toml", &file);
    reader.follow(CATCH_UP);
    assert_eq!(
        pipeline.target.sql("SELECT shipped_on, body, level, took FROM orders, notes, stock, log"),
        "|ab|0|long"
    );
}

pub fn upkeep() {
    let ([report], pipeline) = (blocks("upkeep", "text"), Pipeline::new(ITEMS));
    pipeline.sync();
    pipeline.target.sql("UPDATE item SET id = 9 WHERE id = 1; UPDATE item SET v = 'x' WHERE id = 2");
    assert_eq!(pipeline.command("verify").stdout, report);
}

pub fn mysql() {
    let ([check], [grant], [source]) = (blocks("mysql", "sh"), blocks("mysql", "sql"), blocks("mysql", "toml"));
    let server = mysql::Server::shared(Flavor::Mariadb);
    let pipeline = Pipeline::between(&mysql::Database::source(&server), &mysql::Database::bare(&server));
    pipeline.source.sql(ITEMS);
    let mysql::Database { name, user, .. } = &pipeline.target;
    pipeline.target.sql(&grant.replace("shop.* TO app", &format!("{name}.* TO {user}")));

    let mut reader = Reader::new();
    reader.between(&pipeline).follow(&check).assert_mentions(&["is ready"]);
    let backups = reader.path("");
    reader.stand_in("/mnt/db1/binlog", server.log_folder().display()).stand_in("/mnt/backup/binlog", backups.display());
    reader.write("shop.toml", &format!("name = 'shop'\n{source}{TARGET}"));
    reader.follow(CATCH_UP);
    pipeline.source.sql("INSERT INTO item VALUES (3, 'c')");
    reader.follow(CATCH_UP);
    pipeline.assert_equal();
}

pub fn sqlite() {
    let ([run], pipeline) = (blocks("sqlite", "sh"), Pipeline::from_engine_to(Engine::Sqlite, Engine::Postgres, ITEMS));
    Reader::new().between(&pipeline).stand_in("sqlite:/srv/app/shop.db", pipeline.source.url()).follow(&run);
    pipeline.assert_equal();
}

/// The harness reads every folder of Parquet files with this page's two queries.
pub fn parquet() {
    let ([run], pipeline) =
        (blocks("parquet", "sh"), Pipeline::from_engine_to(Engine::Postgres, Engine::Parquet, ITEMS));
    Reader::new().between(&pipeline).stand_in("parquet:/data/lake", pipeline.target.url()).follow(&run);
    pipeline.assert_equal();
}

pub fn jsonl() {
    let ([lines], source, mut reader) = (blocks("jsonl", "json"), Store::source(Engine::Postgres), Reader::new());
    source.sql("CREATE TABLE item (id int PRIMARY KEY, name text, price numeric(5, 2))");
    let catch_up = format!("sqlflow run --from {} --to jsonl:out --until caught-up", source.url());
    reader.follow(&catch_up);
    source.sql("INSERT INTO item VALUES (1, 'tea', 2.5); UPDATE item SET name = NULL; DELETE FROM item; TRUNCATE item");
    reader.follow(&catch_up);
    assert_eq!(reader.follow("cat out/*.jsonl").stdout, lines);
    assert!(fs::exists(reader.path("out/_sqlflow/state.json")).unwrap());
}
