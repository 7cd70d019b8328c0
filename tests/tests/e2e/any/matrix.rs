//! Every source into every target, in the load and in the stream.

use sqlflow_tests::any::{Engine, Pipeline, Store};

use super::{pipeline, sync_after};
use crate::mysql::cascades::{FAMILY, random_changes};
use crate::mysql::samples::{SAKILA_CHANGES, sakila};
use crate::read_shared;
use crate::samples::PAGILA_CHANGES;

/// Every engine takes these, once `BYTES` and `STAMP` are replaced.
const ORDINARY: &str = "
    CREATE TABLE typed (id integer PRIMARY KEY, small smallint, big bigint, money decimal(12, 2), wide decimal(30, 10), narrow float(24),
        ratio double precision, flag boolean, name varchar(20) NOT NULL, body text, bytes BYTES, day date, clock time(6), moment STAMP(6));
    INSERT INTO typed VALUES
        (1, -32768, -9223372036854775808, -0.01, 12345.5, 0.1, 1.7976931348623157e308, true, 'é 日本 🦀', 'it''s', NULL,
         '0001-01-01', '00:00:00.000001', '1969-12-31 23:59:59.999999'),
        (2, 32767, 9223372036854775807, 9999999999.99, 0, -2.5, 1e-300, false, '', 'NULL', NULL, '9999-12-31', '23:59:59', '2038-01-19 03:14:08');
    INSERT INTO typed (id, name) VALUES (3, ' ');
    UPDATE typed SET bytes = BINARY_VALUE WHERE id = 1;
    CREATE TABLE paired (a varchar(9), b integer, v integer, PRIMARY KEY (b, a));
    INSERT INTO paired VALUES ('x', 1, 1), ('y', 1, 2);
    CREATE UNIQUE INDEX by_v ON paired (v);
    CREATE TABLE keyless (a integer, b text);
    INSERT INTO keyless VALUES (1, NULL), (1, NULL), (2, 'b'), (3, 'c');
    CREATE TABLE unused (id integer PRIMARY KEY)";

const ORDINARY_CHANGES: &str = "
    INSERT INTO typed SELECT id + 10, small, big, money, wide, narrow, ratio, flag, name, body, bytes, day, clock, moment FROM typed;
    UPDATE typed SET small = 0 WHERE id < 3;
    UPDATE typed SET id = 20 WHERE id = 12;
    DELETE FROM typed WHERE id = 3;
    BEGIN; UPDATE paired SET v = 0 WHERE v = 1; UPDATE paired SET v = 1 WHERE v = 2; UPDATE paired SET v = 2 WHERE v = 0; COMMIT;
    UPDATE keyless SET b = 'a' WHERE a = 1;
    UPDATE keyless SET b = b;
    DELETE FROM keyless WHERE a = 2;
    INSERT INTO keyless VALUES (3, 'c')";

fn ordinary_values(source: Engine, target: Engine) {
    let (bytes, value, stamp) = if source == Engine::Postgres {
        ("bytea", r"'\x00ff5c'", "timestamp")
    } else {
        ("blob", "x'00ff5c'", "datetime")
    };
    let pipeline = pipeline(
        source,
        target,
        &ORDINARY.replace("BYTES", bytes).replace("BINARY_VALUE", value).replace("STAMP", stamp),
    );
    pipeline.sync();
    assert_eq!(pipeline.target.rows("typed").len(), 3);
    sync_after(&pipeline, ORDINARY_CHANGES);
}

fn from_postgres(target: Engine) {
    ordinary_values(Engine::Postgres, target);
}

fn from_mariadb(target: Engine) {
    ordinary_values(Engine::Mariadb, target);
}

fn from_mysql(target: Engine) {
    ordinary_values(Engine::Mysql, target);
}

fn from_sqlite(target: Engine) {
    ordinary_values(Engine::Sqlite, target);
}

/// Keeps as text or bytes whatever `check` flags, so nothing else may fail to fit.
fn hard_cases(source: Engine, target: Engine, name: &str) {
    let Some(setup) = read_shared(&format!("cases/{name}-setup.sql")) else { return };
    let Some(changes) = crate::read_shared_changes(name) else { return };
    // A `real` that is kept as text has its own shortest digits, which the comparison could not foresee.
    let mut pipeline = pipeline(source, target, &setup.replace("1.17549435e-38", "0.5"));
    let checked = pipeline.command("check").assert_success().stdout;
    let flagged =
        checked.lines().filter(|line| line.contains("every_type.") && line.contains("might not fit")).map(|line| {
            format!(
                "\"{}\" = \"{}\"",
                line.split_whitespace().next().unwrap(),
                if line.contains("a NUL") { "bytes" } else { "text" }
            )
        });
    pipeline.file.target_keys = format!("types = {{ {} }}\n", flagged.collect::<Vec<_>>().join(", "));
    pipeline.sync();
    sync_after(&pipeline, &changes.replace("40000000", "400000").replace("34000000", "340000"));
    if target != Engine::Parquet {
        pipeline.assert_verified();
    }
}

fn postgres_hard_cases(target: Engine) {
    hard_cases(Engine::Postgres, target, "postgres");
}

fn mariadb_hard_cases(target: Engine) {
    hard_cases(Engine::Mariadb, target, "mysql");
}

fn pagila(target: Engine) {
    let Some(schema) = read_shared("data/pagila/pagila-schema.sql") else { return };
    let Some(data) = read_shared("data/pagila/pagila-data.sql") else { return };
    let pipeline = pipeline(Engine::Postgres, target, &schema.replace("OWNER TO postgres", "OWNER TO CURRENT_USER"));
    pipeline.source.sql(&data);
    pipeline
        .try_catch_up()
        .assert_success()
        .assert_mentions(&["become one table with all their partitions' rows: public.payment"]);
    sync_after(&pipeline, PAGILA_CHANGES);
}

fn with_sakila(target: Engine) -> Option<Pipeline> {
    let pipeline = pipeline(Engine::Mariadb, target, "");
    let Store::Mysql(source) = &pipeline.source else { unreachable!() };
    source.sql(&sakila(&source.name)?);
    Some(pipeline)
}

fn sakila_from_mariadb(target: Engine) {
    let Some(pipeline) = with_sakila(target) else { return };
    pipeline.try_catch_up().assert_success();
    sync_after(&pipeline, SAKILA_CHANGES);
}

fn sakila_from_sqlite(target: Engine) {
    let Some(copy) = with_sakila(Engine::Sqlite) else { return };
    copy.try_catch_up().assert_success();
    let pipeline = Pipeline::between(&copy.target, &Store::target(target));
    pipeline.try_catch_up().assert_success();
    sync_after(&pipeline, &SAKILA_CHANGES.replace("INSERT INTO rental", "; -- "));
}

fn cascades(target: Engine) {
    let pipeline = pipeline(Engine::Mariadb, target, FAMILY);
    pipeline.sync();
    sync_after(
        &pipeline,
        "DELETE FROM top WHERE id = 1; DELETE FROM tree WHERE id = 1; UPDATE top SET code = 'z' WHERE id = 2",
    );
    random_changes().take(2).for_each(|changes| sync_after(&pipeline, &changes));
}

fn cascades_find_other_spellings(target: Engine) {
    let setup = "
        CREATE TABLE country (code varchar(5) PRIMARY KEY) COLLATE utf8mb4_general_ci;
        CREATE TABLE city (id int PRIMARY KEY, code varchar(5) REFERENCES country (code) ON DELETE CASCADE ON UPDATE CASCADE) COLLATE utf8mb4_general_ci;
        INSERT INTO country VALUES ('fr'), ('de'), ('ös'); INSERT INTO city VALUES (1, 'FR'), (2, 'fr '), (3, 'De'), (4, 'ÖS'), (5, NULL), (6, 'os'), (7, 'Fŕ');
        CREATE TABLE tag (code varchar(5) PRIMARY KEY) COLLATE utf8mb4_nopad_bin;
        CREATE TABLE note (id int PRIMARY KEY, code varchar(5) REFERENCES tag (code) ON DELETE CASCADE) COLLATE utf8mb4_nopad_bin;
        INSERT INTO tag VALUES ('a'), ('a '), ('á'); INSERT INTO note VALUES (1, 'a'), (2, 'a '), (3, 'á');
        CREATE TABLE word (code varchar(5) PRIMARY KEY) COLLATE utf8mb4_uca1400_nopad_as_ci;
        CREATE TABLE line (id int PRIMARY KEY, code varchar(5) REFERENCES word (code) ON DELETE CASCADE) COLLATE utf8mb4_uca1400_nopad_as_ci;
        INSERT INTO word SELECT code FROM tag; INSERT INTO line VALUES (1, 'A'), (2, 'A '), (3, 'Á')";
    let pipeline = pipeline(Engine::Mariadb, target, setup);
    pipeline.sync();
    sync_after(&pipeline, "DELETE FROM country WHERE code IN ('fr', 'ös'); UPDATE country SET code = 'at'");
    assert_eq!(pipeline.target.rows("city"), ["code=\"at\" id=3", "code=NULL id=5"]);
    sync_after(&pipeline, "DELETE FROM tag WHERE code = 'a'; DELETE FROM word WHERE code = 'a'");
    assert_eq!(pipeline.target.rows("line"), ["code=\"A \" id=2", "code=\"Á\" id=3"]);
}

/// Which children go is the server's to say, so the source is the measure.
fn cascades_know_the_collation(target: Engine) {
    let older =
        ["utf8mb4_unicode_ci", "utf8mb4_general_ci", "utf8mb4_turkish_ci", "latin1_swedish_ci", "latin1_german2_ci"];
    for (source, newest) in [(Engine::Mariadb, "utf8mb4_uca1400_ai_ci"), (Engine::Mysql, "utf8mb4_0900_ai_ci")] {
        let (mut setup, mut deletes) = (String::new(), String::new());
        for collation in older.into_iter().chain([newest]) {
            let mut words = vec![
                "ss",
                "ß",
                "s",
                "e",
                "É",
                "a",
                "ä",
                "ae",
                "Æ",
                "o",
                "ø",
                "y",
                "ü",
                "ue",
                "i",
                "I",
                "m µ",
                "M\u{a0}µ",
            ];
            words.extend(if collation.starts_with("utf8") {
                &["ı", "e\u{301}", "ﬁ", "fi", "й", "И", "🦀", "🐬"][..]
            } else {
                &[]
            });
            setup += &format!(
                "CREATE TABLE p_{collation} (k varchar(9) PRIMARY KEY) COLLATE {collation};
                 CREATE TABLE c_{collation} (n int PRIMARY KEY, k varchar(9),
                     FOREIGN KEY (k) REFERENCES p_{collation} (k) ON DELETE CASCADE) COLLATE {collation};"
            );
            for (number, word) in words.iter().enumerate() {
                setup += &format!(
                    "INSERT IGNORE INTO p_{collation} VALUES ('{word}'); INSERT INTO c_{collation} VALUES ({number}, '{word}');"
                );
            }
            deletes +=
                &format!("DELETE FROM p_{collation} WHERE k IN ('ß', 'e', 'ae', 'o', 'y', 'i', 'm µ', 'fi', 'a');");
            deletes += &format!("DELETE FROM p_{collation} WHERE hex(k) IN ('D0B9', 'F09FA680');");
        }
        let pipeline = pipeline(source, target, &setup);
        pipeline.sync();
        sync_after(&pipeline, &deletes);
        assert_eq!(pipeline.target.rows("c_utf8mb4_unicode_ci").iter().filter(|row| row.contains('ß')).count(), 0);
    }
}

for_each!([postgres, sqlite, parquet]: cascades_know_the_collation);
for_each!([postgres, mariadb, mysql, sqlite, parquet]: from_postgres, from_mariadb, from_mysql, from_sqlite);
for_each!([mariadb, mysql, sqlite, parquet]: postgres_hard_cases);
for_each!([mariadb, sqlite, parquet]: pagila);
for_each!([postgres, sqlite, parquet]: mariadb_hard_cases, sakila_from_mariadb, cascades, cascades_find_other_spellings);
for_each!([postgres, mysql, sqlite, parquet]: sakila_from_sqlite);
