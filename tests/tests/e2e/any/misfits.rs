//! Values that a target cannot hold as they are.

use sqlflow_tests::any::Engine::{self, Mariadb, Parquet, Postgres, Sqlite};

use super::{advised, file, pipeline, sync_after};

/// Flagged beforehand, named in the load and in the stream, and mapped by the rule that the message gives.
fn is_named_and_then_mapped(source: Engine, target: Engine, column: &str, value: &str, risk: &str, mapped: &str) {
    let insert = |id: u32| {
        format!("{} INSERT INTO t VALUES ({id}, {value});", if source == Mariadb { "SET sql_mode = '';" } else { "" })
    };
    let mut pipeline =
        pipeline(source, target, &format!("CREATE TABLE t (id integer PRIMARY KEY, v {column}); {}", insert(7)));
    let checked = pipeline.command("check").assert_success().stdout;
    assert!(
        checked.lines().any(|line| line.contains("t.v ") && line.contains("might not fit") && line.contains(risk)),
        "{checked}"
    );

    let stopped = pipeline.try_catch_up();
    stopped.assert_fault("value-does-not-fit", &["t, row (id = 7), column v", risk]);
    pipeline.file.target_keys = advised(&stopped.stderr, "unfit");
    pipeline.try_catch_up().assert_success();

    let rule = std::mem::take(&mut pipeline.file.target_keys);
    pipeline.source.sql(&insert(8));
    pipeline.try_catch_up().assert_fault("value-does-not-fit", &["t, row (id = 8), column v", risk]);
    pipeline.file.target_keys = rule;
    pipeline.try_catch_up().assert_success();
    assert_eq!(pipeline.target.rows("t"), [format!("id=7 v={mapped}"), format!("id=8 v={mapped}")]);
}

cases! { is_named_and_then_mapped;
    a_nul_in_text: (Mariadb, Postgres, "text", "concat('a', char(0), 'b')", "a NUL in text", "\"ab\""),
    a_zero_date: (Mariadb, Postgres, "date", "'0000-00-00'", "a zero date", "NULL"),
    a_zero_date_that_cannot_be_null: (Mariadb, Postgres, "datetime NOT NULL", "'2021-06-00'", "a zero date", "1970-01-02 00:00:00"),
    a_negative_time: (Mariadb, Parquet, "time", "'-01:00:00'", "negative", "NULL"),
    nan: (Postgres, Mariadb, "float8", "'NaN'", "NaN", "NULL"),
    a_decimal_nan: (Postgres, Parquet, "numeric(5, 2)", "'NaN'", "NaN", "NULL"),
    too_many_digits: (Postgres, Mariadb, "numeric", "1 + 6e-31", "too many digits", "1.000000000000000000000000000001"),
    too_large_a_number: (Postgres, Mariadb, "numeric", "1e35", "too large", "NULL"),
    a_date_before_christ: (Postgres, Mariadb, "date", "'0044-03-15 BC'", "out of range", "NULL"),
    an_infinite_date: (Postgres, Parquet, "timestamptz", "'infinity'", "an infinite date", "NULL"),
    text_among_integers: (Sqlite, Postgres, "integer", "'many'", "another type", "NULL"),
    a_number_in_an_untyped_column: (Sqlite, Mariadb, "", "5", "another type", "NULL"),
}

#[test]
fn a_null_rule_makes_its_column_nullable_and_text_keeps_the_value() {
    let setup = "SET sql_mode = ''; CREATE TABLE t (day date PRIMARY KEY, at datetime NOT NULL); INSERT INTO t VALUES ('0000-00-00', 0)";
    let mut pipeline = pipeline(Mariadb, Postgres, setup);
    pipeline.file.target_keys = "unfit = { 't.day' = 'null' }\n".into();
    pipeline.command("check").assert_fault("bad-rule", &["t.day", "is in a key"]);
    pipeline.file.target_keys = "unfit = { '*.*' = 'null' }\ntypes = { 't.day' = 'text' }\n".into();
    pipeline.try_catch_up().assert_success();
    assert_eq!(pipeline.target.rows("t"), ["at=NULL day=0000-00-00"]);
}

#[test]
fn a_narrower_column_on_the_target_never_rounds_or_cuts() {
    let mut pipeline = pipeline(
        Mariadb,
        Postgres,
        "CREATE TABLE t (id int PRIMARY KEY, n decimal(9, 3), at datetime(6), s varchar(9), yes tinyint)",
    );
    pipeline
        .target
        .sql("CREATE TABLE t (yes boolean, id bigint PRIMARY KEY, n numeric(9, 2), at timestamp(0), s varchar(2))");
    sync_after(&pipeline, "INSERT INTO t VALUES (1, 1.5, '2020-01-01', 'ab', 1)");
    pipeline.source.sql("INSERT INTO t VALUES (2, 1.005, '2020-01-01 00:00:00.6', 'ab ', 2)");
    let mut rules = String::new();
    for (column, rule) in [("n", "'trim'"), ("at", "'trim'"), ("s", "'trim'"), ("yes", "{ constant = true }")] {
        pipeline.try_catch_up().assert_fault("value-does-not-fit", &[&format!("row (id = 2), column {column}")]);
        rules += &format!("'t.{column}' = {rule}\n");
        pipeline.file.target_keys = format!("[target.unfit]\n{rules}");
    }
    pipeline.try_catch_up().assert_success();
    assert_eq!(pipeline.target.sql("SELECT n, at, s, yes FROM t WHERE id = 2"), "1.01|2020-01-01 00:00:00|ab|t");
}

#[test]
fn sqlite_keeps_decimals_large_integers_and_nan_exact() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, n numeric, f float8);
                 INSERT INTO t VALUES (1, 1234567890.12345678901, 'NaN'), (2, 1.50, NULL), (3, 'NaN', '-0'), (4, NULL, 'Infinity')";
    let decimals = pipeline(Postgres, Sqlite, setup);
    decimals.sync();
    assert_eq!(
        decimals.target.sql("SELECT quote(n), typeof(f) FROM t"),
        "'1234567890.12345678901'|text\n'1.50'|null\n'NaN'|real\nNULL|real"
    );
    assert!(file(&decimals.target).cells()["t"].iter().any(|row| row.contains("Real(-0.0)")));

    let integers = pipeline(
        Mariadb,
        Sqlite,
        "CREATE TABLE t (u bigint unsigned PRIMARY KEY, v int); INSERT INTO t VALUES (~0, 0), (~0 - 1, 0), (5, 0)",
    );
    integers.sync();
    sync_after(&integers, "UPDATE t SET v = 1; DELETE FROM t WHERE u = ~0 - 1");
    assert_eq!(integers.target.sql("SELECT quote(u) FROM t ORDER BY u"), "5\n'18446744073709551615'");
}

#[test]
fn a_numeric_column_on_sqlite_takes_only_what_a_float_holds() {
    let pipeline =
        pipeline(Postgres, Sqlite, "CREATE TABLE t (id int PRIMARY KEY, n numeric); INSERT INTO t VALUES (1, 19.99)");
    pipeline.target.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, n NUMERIC)");
    pipeline.sync();
    pipeline.source.sql("INSERT INTO t VALUES (2, 1234567890.12345678901)");
    pipeline.try_catch_up().assert_fault("value-does-not-fit", &["row (id = 2), column n", "too many digits"]);
}

#[test]
fn times_as_programs_write_them_into_sqlite_become_timestamps() {
    let setup = "CREATE TABLE t (at DATETIME); INSERT INTO t VALUES ('2024-05-06T07:08:09.5Z'), ('2024-05-06 07:08'), ('2024-05-06')";
    let pipeline = pipeline(Sqlite, Postgres, setup);
    pipeline.try_catch_up().assert_success();
    assert_eq!(
        pipeline.target.rows("t"),
        ["at=2024-05-06 00:00:00", "at=2024-05-06 07:08:00", "at=2024-05-06 07:08:09.5"]
    );
    pipeline.source.sql("INSERT INTO t VALUES ('2024-05-06T07:08:09+02:00')");
    pipeline.try_catch_up().assert_fault("value-does-not-fit", &["column at", "+02:00"]);
}
