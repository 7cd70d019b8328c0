//! What a table becomes on another engine.

use sqlflow_tests::any::Engine::{self, Mariadb, Parquet, Postgres, Sqlite};

use super::{advised, file, pipeline, sync_after};

const ORDERS: &str = r#"
    CREATE TABLE "Orders" ("Id" serial PRIMARY KEY, "Code" text NOT NULL UNIQUE, note text DEFAULT 'none', twice int GENERATED ALWAYS AS ("Id" * 2) STORED);
    CREATE INDEX by_note ON "Orders" (note, "Id");
    INSERT INTO "Orders" ("Code", note) VALUES ('a', repeat('n', 2000))"#;

fn names_keys_and_indexes_carry_over(target: Engine) {
    let pipeline = pipeline(Postgres, target, ORDERS);
    pipeline.sync().assert_mentions(&["Left out: of public.Orders, defaults, the generated column twice"]);
    let described = match target {
        Sqlite => {
            r#"SELECT group_concat(name) FROM pragma_table_info('Orders') WHERE "notnull"; SELECT name FROM pragma_table_info('Orders') WHERE pk;
               SELECT l."unique", group_concat(i.name) FROM pragma_index_list('Orders') l, pragma_index_info(l.name) i GROUP BY l.name ORDER BY 1"#
        }
        _ => {
            "SELECT group_concat(column_name ORDER BY ordinal_position) FROM information_schema.columns WHERE table_schema = database() AND table_name = 'Orders' AND is_nullable = 'NO';
             SELECT column_name FROM information_schema.statistics WHERE table_schema = database() AND table_name = 'Orders' AND index_name = 'PRIMARY';
             SELECT 1 - non_unique, group_concat(column_name ORDER BY seq_in_index) FROM information_schema.statistics
             WHERE table_schema = database() AND table_name = 'Orders' AND index_name <> 'PRIMARY' GROUP BY index_name, non_unique ORDER BY 1"
        }
    };
    assert_eq!(pipeline.target.sql(described), "Id,Code\nId\n0|note,Id\n1|Code");
}

#[test]
fn postgres_gets_keys_indexes_and_counters() {
    let setup = "CREATE TABLE A (Id int unsigned AUTO_INCREMENT PRIMARY KEY, v varchar(9) NOT NULL, KEY k (v));
                 CREATE TABLE B (id int AUTO_INCREMENT PRIMARY KEY, v int, UNIQUE KEY k (v)); INSERT INTO A VALUES (41, 'a')";
    let pipeline = pipeline(Mariadb, Postgres, setup);
    pipeline.sync();
    assert_eq!(
        pipeline.target.sql("SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' ORDER BY 1"),
        r#"CREATE INDEX "A_k" ON public."A" USING btree (v)
CREATE UNIQUE INDEX "A_pkey" ON public."A" USING btree ("Id")
CREATE UNIQUE INDEX "B_k" ON public."B" USING btree (v)
CREATE UNIQUE INDEX "B_pkey" ON public."B" USING btree (id)"#
    );
    pipeline.command("cutover").assert_success();
    assert_eq!(
        pipeline
            .target
            .sql(r#"INSERT INTO "A" (v) VALUES ('b') RETURNING "Id"; INSERT INTO "B" (v) VALUES (0) RETURNING id"#),
        "42\n1"
    );
}

fn keys_that_differ_in_case_or_spaces_stay_apart(target: Engine) {
    let pipeline = pipeline(
        Postgres,
        target,
        "CREATE TABLE t (k varchar(9) PRIMARY KEY, v int); INSERT INTO t VALUES ('q', 0), ('Q', 0), ('q ', 0)",
    );
    pipeline.sync();
    sync_after(&pipeline, "UPDATE t SET v = 1 WHERE k = 'Q'; DELETE FROM t WHERE k = 'q '");
    assert_eq!(pipeline.target.rows("t"), ["k=\"Q\" v=1", "k=\"q\" v=0"]);
}

fn names_are_refused_until_renamed(source: Engine, target: Engine, setup: &str, key: &str, why: &str) {
    let mut pipeline = pipeline(source, target, setup);
    let refused = pipeline.try_catch_up();
    refused.assert_fault("target-not-ready", &[why]);
    assert!(pipeline.target.tables().is_empty());
    let renames = refused.stderr.lines().filter(|line| line.starts_with(key)).enumerate();
    let renames = renames.map(|(place, line)| advised(line, key).replace("NEW_NAME", &format!("new{place}")));
    let entries: Vec<_> = renames.map(|line| line.split(['{', '}']).nth(1).unwrap().to_owned()).collect();
    pipeline.file.source_keys = format!("{key} = {{ {} }}\n", entries.join(","));
    pipeline.try_catch_up().assert_success();
    assert!(format!("{:?}", pipeline.target.tables()).contains("new0"));
}

const TWO_SCHEMAS: &str = "CREATE SCHEMA other; CREATE TABLE t (a int); CREATE TABLE other.t (a int)";
const TWO_CASES: &str = r#"CREATE TABLE t (a int, "A" int); INSERT INTO t VALUES (1, 2)"#;

cases! { names_are_refused_until_renamed;
    columns_that_postgres_would_cut: (Mariadb, Postgres, &format!("CREATE TABLE t ({0}1 int, {0}2 int); INSERT INTO t VALUES (1, 2)", "a".repeat(63)), "rename_columns", "over 63 bytes"),
    tables_of_two_schemas_on_mysql: (Postgres, Mariadb, TWO_SCHEMAS, "rename_tables", "the same table"),
    tables_of_two_schemas_on_sqlite: (Postgres, Sqlite, TWO_SCHEMAS, "rename_tables", "the same table"),
    columns_of_two_cases_on_mysql: (Postgres, Mariadb, TWO_CASES, "rename_columns", "the same column"),
    columns_of_two_cases_in_parquet: (Postgres, Parquet, TWO_CASES, "rename_columns", "the same column"),
    a_column_named_like_one_of_parquets: (Sqlite, Parquet, "CREATE TABLE t (_sequence int); INSERT INTO t VALUES (1)", "rename_columns", "that the target adds"),
}

fn wide_tables_fit_in_a_row(target: Engine) {
    let columns = |size| (0..75).map(|place| format!(", c{size}_{place} varchar({size})")).collect::<String>();
    let setup = format!(
        "CREATE TABLE t (a text, b bytea, c uuid, PRIMARY KEY (a, b, c) {} {}); INSERT INTO t VALUES ('a', 'b', gen_random_uuid())",
        columns(50),
        columns(999)
    );
    pipeline(Postgres, target, &setup).sync();
}

const PARTED: &str = "
    CREATE TABLE parted (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (10);
    CREATE TABLE high (v text, id int NOT NULL);
    ALTER TABLE parted ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
    INSERT INTO parted VALUES (1, 'a'), (11, 'b')";

#[test]
fn partitions_become_one_table() {
    let pipeline = pipeline(Postgres, Sqlite, PARTED);
    pipeline.sync();
    sync_after(
        &pipeline,
        "BEGIN; UPDATE parted SET id = 2 WHERE id = 11; UPDATE parted SET id = 11 WHERE id = 1; COMMIT",
    );
    sync_after(
        &pipeline,
        "CREATE TABLE later PARTITION OF parted FOR VALUES FROM (20) TO (30); INSERT INTO parted VALUES (21, 'c')",
    );
    sync_after(&pipeline, "TRUNCATE parted; INSERT INTO parted VALUES (3, 'd'), (22, 'e')");
    sync_after(&pipeline, "TRUNCATE low; INSERT INTO parted VALUES (4, 'f')");
    pipeline.source.sql("ALTER TABLE parted DETACH PARTITION later");
    pipeline.sync();
}

#[test]
fn check_shows_each_column_and_makes_no_file() {
    let pipeline = pipeline(Postgres, Sqlite, "CREATE TABLE t (id int PRIMARY KEY, price numeric(9, 2))");
    let checked = pipeline.command("check").assert_success().stdout;
    let lines: Vec<_> = checked.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert!(lines.contains(&"public.t.price numeric(9,2) t.price TEXT".to_owned()), "{checked}");
    assert!(!file(&pipeline.target).path().exists());
}

for_each!([mariadb, mysql, sqlite]: names_keys_and_indexes_carry_over, keys_that_differ_in_case_or_spaces_stay_apart);
for_each!([mariadb, mysql]: wide_tables_fit_in_a_row);
