//! `verify` and its repairs, refused rows, and what a cutover makes of them.

use serde_json::{Value, json};
use sqlflow_tests::any::Engine::{self, Postgres, Sqlite};
use sqlflow_tests::{Fleet, Pipeline};

use super::{ITEMS, pipeline};
use crate::bank::Bank;
use crate::{bulky_items, start_relayed, sync_relayed};

fn it_lists_the_keys_that_differ_and_mends_only_those(engine: Engine) {
    let setup = "INSERT INTO item VALUES (3, 'c'), (4, 'd'); CREATE TABLE log (v varchar(9)); INSERT INTO log VALUES ('x'), ('x'), (NULL)";
    let pipeline = pipeline(Sqlite, engine, &format!("{ITEMS} {setup}"));
    pipeline.sync();
    pipeline.target.sql(
        "DELETE FROM item WHERE id = 1; UPDATE item SET v = 'B' WHERE id = 2; INSERT INTO item VALUES (9, 'z');
         INSERT INTO log VALUES ('x'); ALTER TABLE item ADD own integer; UPDATE item SET own = 1",
    );
    let found = pipeline.command("verify --json");
    found.assert_fault("different", &[]);
    let found = &serde_json::from_str::<Value>(&found.stdout).unwrap()["targets"][0]["differences"];
    let row = |kind, key| json!({ "kind": kind, "key": key });
    assert_eq!(found[0]["rows"], json!([row("missing", "id = 1"), row("extra", "id = 9"), row("changed", "id = 2")]));
    assert_eq!(found[1]["rows"], json!([row("extra", "v = x")]));
    pipeline.command("cutover").assert_fault("not-safe", &["4 rows differed"]);

    pipeline.command("verify --repair").assert_success().assert_mentions(&["item was repaired", "equals the source"]);
    assert_eq!(pipeline.target.sql("SELECT id FROM item WHERE own = 1 AND id > 2 ORDER BY id"), "3\n4");
    pipeline.target.sql("ALTER TABLE item DROP COLUMN own; DELETE FROM item WHERE id = 3");
    pipeline.source.sql("UPDATE item SET v = 'new'");
    pipeline.try_catch_up().assert_fault("target-diverged", &["id = 3"]);
    pipeline.command("verify --repair").assert_success();
    pipeline.assert_equal();
    pipeline.command("cutover").assert_success().assert_mentions(&["The last verify: equal", "0 changes since"]);
}

fn a_refused_row_is_named_out_of_its_batch_and_can_be_set_aside(engine: Engine) {
    let pipeline = pipeline(Sqlite, engine, "CREATE TABLE item (id integer PRIMARY KEY, v integer)");
    pipeline.target.sql("CREATE TABLE item (id integer PRIMARY KEY, v integer, CONSTRAINT small CHECK (v < 1000))");
    pipeline.sync();
    pipeline.command("skip").assert_fault("no-refused-row", &[]);
    pipeline.source.sql("INSERT INTO item SELECT value, iif(value = 77, 5000, 1) FROM generate_series(1, 500)");
    pipeline.try_catch_up().assert_error(&["row (id = 77)"]);
    pipeline.command("skip").assert_success().assert_mentions(&["Set aside", "id = 77"]);
    pipeline.source.sql("UPDATE item SET v = 2");
    pipeline.try_catch_up().assert_success().assert_mentions(&["1 row is set aside"]);
    assert_eq!(pipeline.target.sql("SELECT count(*), max(v) FROM item"), "499|2");
    pipeline.command("cutover").assert_fault("not-safe", &["set aside"]);
    pipeline.command("verify --repair").assert_success();
    pipeline.assert_equal();
}

fn rows_whose_keys_begin_alike_are_not_set_aside_together(engine: Engine) {
    let pipeline = pipeline(Sqlite, engine, "CREATE TABLE item (id varchar(200) PRIMARY KEY, v integer)");
    pipeline.target.sql("CREATE TABLE item (id varchar(200) PRIMARY KEY, v integer, CONSTRAINT small CHECK (v < 9))");
    pipeline.sync();
    let long = "x".repeat(100);
    for (refused, alike) in [(format!("{long}1"), format!("{long}2")), ("a) b".to_owned(), "a".to_owned())] {
        pipeline.source.sql(&format!("INSERT INTO item VALUES ('{refused}', 10), ('{alike}', 1)"));
        pipeline.try_catch_up().assert_error(&["row (id = "]);
        pipeline.command("skip").assert_success();
        pipeline.try_catch_up().assert_success();
        assert_eq!(pipeline.target.sql(&format!("SELECT v FROM item WHERE id = '{alike}'")), "1");
    }
}

for_each!([postgres, sqlite]: rows_whose_keys_begin_alike_are_not_set_aside_together);
for_each!([postgres, mariadb, sqlite]:
    it_lists_the_keys_that_differ_and_mends_only_those, a_refused_row_is_named_out_of_its_batch_and_can_be_set_aside);

#[test]
fn beside_writers_it_raises_no_false_alarm_and_a_cutover_is_refused() {
    let pipeline = Pipeline::new(ITEMS);
    let bank = Bank::open(&pipeline);
    pipeline.try_catch_up().assert_success();
    let run = pipeline.start();
    bank.audit_until_new_transfers_arrive();
    (0..3).for_each(|_| pipeline.assert_verified());
    pipeline.target.sql("DELETE FROM transfer WHERE ctid IN (SELECT ctid FROM transfer LIMIT 3)");
    pipeline.command("verify --repair").assert_success().assert_mentions(&["3 rows missing"]);
    pipeline.command("reload --table account").assert_success();
    bank.audit_until_new_transfers_arrive();
    pipeline.command("cutover").assert_fault("not-safe", &["still written to"]);
    bank.close();
    pipeline.command("cutover").assert_success();
    pipeline.assert_equal();
    run.terminate().assert_success();
}

#[test]
fn over_the_relay_equal_data_costs_under_a_hundredth_of_its_size() {
    let (fleet, pipeline) = (Fleet::start(), Pipeline::new(&format!("{} {}", crate::ITEMS, bulky_items(3, 8000))));
    pipeline.target.sql("CREATE TABLE item (id int PRIMARY KEY, v text CONSTRAINT filled CHECK (v <> ''))");
    start_relayed(&fleet, &pipeline);
    let verified = &fleet.json(&["pipeline", "verify", "shop", "--json"])["targets"][0];
    assert_eq!(verified["rows"], 8002);
    assert!((1..8000 * 256 / 100).contains(&verified["wire_bytes"].as_u64().unwrap()), "{verified}");

    pipeline.source.sql("UPDATE item SET v = '' WHERE id = 5");
    fleet.wait_until("shop", "caught-up").assert_error(&["row (id = 5)"]);
    fleet.command(&["pipeline", "skip", "shop"]).assert_success();
    fleet.wait_for("shop", "a warning", |status| status["warnings"].to_string().contains("set aside"));
    fleet.command(&["pipeline", "verify", "shop"]).assert_fault("different", &[]);
    pipeline.target.sql("ALTER TABLE item DROP CONSTRAINT filled");
    fleet.command(&["pipeline", "reload", "shop", "--table", "item"]).assert_success();
    sync_relayed(&fleet, &pipeline);
}

#[test]
fn a_copy_with_no_stream_is_compared_as_it_stands() {
    let pipeline = pipeline(Postgres, Sqlite, ITEMS).with("capture = 'none'");
    pipeline.sync();
    pipeline.assert_verified();
    pipeline.source.sql("DELETE FROM item WHERE id = 2");
    pipeline.command("verify").assert_mentions(&["extra    id = 2"]);
    pipeline.command("verify --table itme").assert_fault("no-such-table", &["itme"]);
}
