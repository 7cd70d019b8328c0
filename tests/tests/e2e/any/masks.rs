//! Choosing what leaves the source.

use std::fs;
use std::path::Path;

use sqlflow_tests::any::Engine::{self, Mariadb, Postgres, Sqlite};
use sqlflow_tests::{Member, eventually};

use super::{ITEMS, file, fleet_for, pipeline};

const PEOPLE: &str = "
    CREATE TABLE person (email varchar(40) PRIMARY KEY, name varchar(40) NOT NULL, phone varchar(40) NOT NULL, notes text, age integer);
    CREATE UNIQUE INDEX by_name ON person (name);
    CREATE TABLE visit (email varchar(40), page integer);
    CREATE TABLE audit_log (line text);
    INSERT INTO person VALUES ('hush-a@example.com', 'hush A', 'hush 1', 'hush', 30), ('hush-b@example.com', 'hush B', 'hush 2', NULL, 40);
    INSERT INTO visit VALUES ('hush-a@example.com', 1), (NULL, 2);
    INSERT INTO audit_log VALUES ('hush')";

const PEOPLE_CHANGES: &str = "
    INSERT INTO person VALUES ('hush-c@example.com', 'hush C', 'hush 3', 'hush', 50);
    UPDATE person SET age = 31, notes = 'hush again' WHERE age = 30;
    UPDATE person SET email = 'hush-d@example.com' WHERE age = 50;
    DELETE FROM person WHERE age = 40;
    UPDATE visit SET page = 3 WHERE page = 1;
    INSERT INTO visit VALUES ('hush-d@example.com', 4);
    INSERT INTO audit_log VALUES ('hush')";

const RULES: &str = r#"exclude_tables = ["audit_*"]
drop_columns = ["person.notes"]
mask = { "*.email" = "hash", "person.name" = { constant = "someone" }, "person.phone" = "null" }
rename_tables = { person = "people" }
rename_columns = { "person.age" = "years" }"#;

const JOINED: &str = "SELECT name, coalesce(phone, 'none'), years, page, length(email) FROM people JOIN visit USING (email) ORDER BY page";

fn hides_the_same_in_load_and_stream(engine: Engine) {
    let pipeline = pipeline(engine, engine, PEOPLE).with(RULES);
    pipeline.command("check").assert_success().assert_mentions(&["hashed", "masked with NULL"]);
    pipeline.try_catch_up().assert_success();
    assert_eq!(pipeline.target.sql(JOINED), "someone|none|30|1|32");
    pipeline.source.sql(PEOPLE_CHANGES);
    pipeline.try_catch_up().assert_success();
    assert_eq!(pipeline.target.sql(JOINED), "someone|none|31|3|32\nsomeone|none|50|4|32");
    let tables = pipeline.target.tables();
    assert_eq!(
        (tables.keys().collect::<Vec<_>>(), tables["people"].len()),
        (vec![&"people".to_owned(), &"visit".to_owned()], 2)
    );
    assert!(!["hush", "notes"].iter().any(|hidden| format!("{tables:?}").contains(hidden)), "{tables:?}");
}

fn files_with(dir: &Path, word: &str) -> Vec<String> {
    let look = |entry: std::io::Result<fs::DirEntry>| match entry.unwrap().path() {
        path if path.is_dir() => files_with(&path, word),
        path => Vec::from_iter(
            String::from_utf8_lossy(&fs::read(&path).unwrap_or_default())
                .contains(word)
                .then(|| path.display().to_string()),
        ),
    };
    fs::read_dir(dir).unwrap().flat_map(look).collect()
}

fn hidden_values_are_in_no_spool_log_fault_or_link(source: Engine) {
    // Random bytes cannot be compressed, so the link's byte count shows whether they crossed it.
    let bulky = |first: u32| {
        let row = |n| {
            format!(
                "('hush{n}', 'hush{n}', 'hush', 'hush{}', 99)",
                hex::encode(rand::random_iter().take(20_000).collect::<Vec<u8>>())
            )
        };
        format!("; INSERT INTO person VALUES {}", (first..first + 50).map(row).collect::<Vec<_>>().join(", "))
    };
    let pipeline = pipeline(source, Sqlite, &format!("{PEOPLE}{}", bulky(0))).with(RULES);
    let fleet = fleet_for(&[&pipeline.source, &pipeline.target]);
    let link = fleet.pair_through_proxy();
    fleet.apply(&pipeline.file).assert_success();
    fleet.wait_until("shop", "loaded").assert_success();

    // An outage keeps the changes in the one spool, and then the target's fault in the other.
    link.cut();
    pipeline.target.sql("DELETE FROM people WHERE years = 30");
    pipeline
        .source
        .sql(&format!("BEGIN; {PEOPLE_CHANGES}{}; INSERT INTO visit VALUES ('hush', 5); COMMIT", bulky(100)));
    let is_spooled = |agent| !files_with(&fleet.state_dir(agent).join("spool"), "someone").is_empty();
    eventually("the changes to be spooled", || is_spooled(Member::Capture));
    assert_eq!(files_with(&fleet.state_dir(Member::Capture), "hush"), [""; 0]);
    link.restore();
    let stopped = fleet.wait_until("shop", "caught-up");
    stopped.assert_fault("target-diverged", &["row (email = "]);
    let events = fleet.command(&["pipeline", "events", "shop"]).assert_success().stdout;
    assert!(!format!("{}{events}{}", stopped.text(), fleet.logs()).contains("hush"));
    assert!(is_spooled(Member::Apply));
    let target = file(&pipeline.target).folder().to_owned();
    for dir in
        [Member::Control, Member::Capture, Member::Apply].map(|member| fleet.state_dir(member)).iter().chain([&target])
    {
        assert_eq!(files_with(dir, "hush"), [""; 0]);
    }
    assert!(link.forwarded_bytes() < 200_000, "{} bytes crossed", link.forwarded_bytes());
}

#[test]
fn a_sources_fault_shows_no_hidden_value() {
    let setup = "CREATE TABLE t (email TEXT PRIMARY KEY, v TEXT); INSERT INTO t VALUES ('hush', CAST(x'ff' AS TEXT))";
    let stopped = pipeline(Sqlite, Sqlite, setup).with("mask = { 't.email' = 'hash' }").try_catch_up();
    stopped.assert_fault("bad-value", &["row (email = ***), column v"]);

    let pipeline = pipeline(Mariadb, Sqlite, ITEMS).with("mask = { 'item.v' = 'null' }");
    pipeline.try_catch_up().assert_success();
    pipeline.source.sql("SET binlog_format = STATEMENT; INSERT INTO item SELECT 987654, 'hush'");
    let stopped = pipeline.try_catch_up();
    stopped.assert_fault("statement-logged", &["INSERT INTO item"]);
    assert!(!stopped.text().contains("hush") && !stopped.text().contains("987654"));
}

#[test]
fn a_hash_is_stable_for_the_pipeline_and_rules_cannot_change_under_a_target() {
    let mut pipeline = pipeline(Sqlite, Sqlite, ITEMS).with("mask = { 'item.id' = 'hash' }");
    pipeline.try_catch_up().assert_success();
    let hashed = pipeline.target.rows("item");
    pipeline.command("reset").assert_success();
    pipeline.file.replace_existing_rows = true;
    pipeline.try_catch_up().assert_success();
    assert_eq!(pipeline.target.rows("item"), hashed);

    pipeline.source.sql("INSERT INTO item VALUES (3, 'c')");
    pipeline.write_secret("shop.mask", "another secret altogether");
    pipeline.try_catch_up().assert_fault("rules-changed", &["secret"]);
    pipeline.file.source_keys.clear();
    pipeline.try_catch_up().assert_fault("rules-changed", &["masks"]);
    assert_eq!(pipeline.target.rows("item"), hashed);
}

#[test]
fn a_hash_is_hmac_sha256_of_the_text() {
    let pipeline = pipeline(Sqlite, Sqlite, "CREATE TABLE t (v TEXT); INSERT INTO t VALUES ('Hi There')")
        .with("mask = { 't.v' = 'hash' }\nmask_secret = 'key'");
    // The first test case of RFC 4231.
    pipeline.write_secret("key", &"\x0b".repeat(20));
    pipeline.try_catch_up().assert_success();
    assert_eq!(pipeline.target.sql("SELECT v FROM t"), "b0344c61d8db38535ca8afceaf0bf12b");
}

#[test]
fn a_constant_too_large_for_a_float_is_refused() {
    let pipeline = pipeline(Postgres, Sqlite, "CREATE TABLE t (v real)").with("mask.'t.v'.constant = '1e300'");
    pipeline.try_catch_up().assert_error(&["bad-rule", "cannot hold its constant"]);
}

fn a_rule_is_refused(rule: &str, code: &str, why: &str) {
    let pipeline = pipeline(Sqlite, Sqlite, ITEMS).with(rule);
    pipeline.try_catch_up().assert_error(&[code, why]);
    assert_eq!(pipeline.source.sql("SELECT count(*) FROM sqlite_schema"), "1");
    assert!(!file(&pipeline.target).path().exists());
}

cases! { a_rule_is_refused;
    a_key_takes_no_constant: ("mask = { 'item.id' = { constant = 1 } }", "bad-rule", "only the mask \"hash\""),
    a_key_is_not_dropped: ("drop_columns = ['item.id']", "bad-rule", "in the table's key"),
    a_misspelt_column_is_no_reason_to_leak: ("mask = { 'item.V' = 'null' }", "bad-rule", "Did you mean item.v?"),
    nor_is_a_misspelt_exclusion: ("exclude_tables = ['itme']", "no-such-table", "itme"),
    nor_an_exclusion_in_another_case: ("exclude_tables = ['It*']", "bad-table-pattern", "only by case"),
    two_masks_for_one_column: ("mask = { '*.v' = 'null', 'i*.v' = 'hash' }", "bad-rule", "different rules"),
    a_column_without_its_table: ("drop_columns = ['v']", "bad-rule", "table.column"),
    a_name_without_its_quotes: ("mask = { item.v = 'hash' }", "line", "goes in quotes"),
    an_unknown_mask: ("mask = { 'item.v' = 'md5' }", "line", "a mask is"),
}

#[test]
fn untouched_tables_keep_their_definitions_beside_renamed_ones() {
    let setup = "CREATE SCHEMA crm; CREATE TYPE mood AS ENUM ('calm');
        CREATE TABLE crm.person (id serial PRIMARY KEY, moods mood[], at timestamp); INSERT INTO crm.person (moods, at) VALUES ('{calm}', '294276-01-01');
        CREATE TABLE tag (id int PRIMARY KEY DEFAULT 7); CREATE TABLE note (person int REFERENCES crm.person, tag int REFERENCES tag)";
    let pipeline = pipeline(Postgres, Postgres, setup).with("rename_schemas = { crm = 'sales' }");
    pipeline.sync().assert_mentions(&["Left out: foreign keys: note_person_fkey on public.note."]);
    pipeline.command("cutover").assert_success();
    let kept = "INSERT INTO sales.person DEFAULT VALUES RETURNING id, pg_typeof(moods); INSERT INTO tag DEFAULT VALUES RETURNING id;
                SELECT conname FROM pg_constraint WHERE contype = 'f'";
    assert_eq!(pipeline.target.sql(kept), "2|mood[]\n7\nnote_tag_fkey");
}

#[test]
fn a_wildcard_that_misses_a_column_by_case_lets_nothing_out() {
    let setup = "CREATE TABLE a (email); CREATE TABLE b (Email); INSERT INTO b VALUES ('hush')";
    let mut pipeline = pipeline(Sqlite, Sqlite, setup).with("mask = { '*.email' = 'null' }");
    pipeline.try_catch_up().assert_fault("bad-rule", &["misses b.Email only by case"]);
    pipeline.file.source_keys = "mask = { '*.email' = 'null', '*.Email' = 'null' }\n".into();
    pipeline.try_catch_up().assert_success();
    assert_eq!(pipeline.target.rows("b"), ["Email=NULL"]);
}

#[test]
fn a_renamed_sqlite_table_keeps_its_counter_and_collations() {
    let setup = "CREATE TABLE p (id integer PRIMARY KEY AUTOINCREMENT, name text COLLATE NOCASE UNIQUE);
                 INSERT INTO p VALUES (1, 'Ann'), (99, 'z'); DELETE FROM p WHERE id = 99";
    let pipeline = pipeline(Sqlite, Sqlite, setup).with("rename_tables = { p = 'people' }");
    pipeline.try_catch_up().assert_success();
    pipeline.command("cutover").assert_success();
    let probe =
        "INSERT INTO people (name) VALUES ('Bo'); SELECT id FROM people WHERE name IN ('ann', 'bo') ORDER BY id";
    assert_eq!(pipeline.target.sql(probe), "1\n100");
}

#[test]
fn a_rule_covers_every_partition_and_later_ones() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY LIST (id); CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1); INSERT INTO t VALUES (1, 'hush')";
    let pipeline = pipeline(Postgres, Postgres, setup).with("drop_columns = ['t.v']");
    pipeline.try_catch_up().assert_success();
    pipeline.source.sql("CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2); INSERT INTO t VALUES (2, 'hush')");
    pipeline.try_catch_up().assert_success();
    assert_eq!(pipeline.target.rows("t"), ["id=1", "id=2"]);
}

fn cascades_follow_hashed_keys(target: Engine) {
    let setup = "CREATE TABLE parent (id varchar(9) PRIMARY KEY); INSERT INTO parent VALUES ('a'), ('b');
        CREATE TABLE child (secret int, n int, parent varchar(9) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE); INSERT INTO child VALUES (0, 1, 'A'), (0, 2, 'b')";
    let mut pipeline = pipeline(Mariadb, target, setup).with("mask = { 'parent.id' = 'hash' }");
    pipeline.command("check").assert_fault("bad-rule", &["cascades"]);
    pipeline.file.source_keys =
        "drop_columns = ['child.secret']\nmask = { 'parent.id' = 'hash', 'child.parent' = 'hash' }\n".into();
    pipeline.try_catch_up().assert_success();
    pipeline.source.sql("DELETE FROM parent WHERE id = 'a'; UPDATE parent SET id = 'c'");
    pipeline.try_catch_up().assert_success();
    assert_eq!(pipeline.target.sql("SELECT n, length(id) FROM child LEFT JOIN parent ON id = parent"), "2|32");
}

for_each!([postgres, mariadb, sqlite]: hides_the_same_in_load_and_stream, hidden_values_are_in_no_spool_log_fault_or_link);
for_each!([mariadb, sqlite]: cascades_follow_hashed_keys);
