//! Each value arrives exactly, and the same in the load as in the stream.

use sqlflow_tests::mysql::Flavor::{self, Mariadb, Mysql};
use sqlflow_tests::mysql::{Pipeline, Server};

use super::{follow_advice, numbers, pipeline, sync_after};

/// A type, and values of it between `|`.
const COMMON: &[(&str, &str)] = &[
    ("tinyint", "-128|127"),
    ("tinyint unsigned", "255"),
    ("smallint", "-32768"),
    ("smallint unsigned", "65535"),
    ("mediumint", "-8388608|-1|8388607"),
    ("mediumint unsigned", "9000000|16777215"),
    ("int(7) zerofill", "42|4294967295"),
    ("bigint", "-9223372036854775808"),
    ("bigint unsigned", "~0|0"),
    ("bit(1)", "0|1"),
    ("bit(12)", "0x0A01|0x095C"),
    ("bit(64)", "0x8000000000000001|0"),
    ("float", "1.17549435e-38|3.4028234e38|0.1|7.038531e-26|16777217"),
    ("double", "1.7976931348623157e308|-5e-324|0.1|1.2345678901234567e-27"),
    ("decimal(13, 4)", "0.25|-0.0001|999999999.9999|0"),
    ("decimal(9, 9)", "0.000000001|-0.999999999"),
    ("decimal(10, 0) zerofill", "7|0"),
    ("decimal(38, 0)", "-99999999999999999999999999999999999999"),
    ("decimal(65, 30)", "-12345678901234567890123456789012345.000000000000000000000000000001|0.5|0"),
    ("year", "0|1901|2000|2155"),
    ("date", "'0000-00-00'|'2021-06-00'|'2021-02-30'|'0000-01-01'|'0001-01-01'|'2024-02-29'|'9999-12-31'"),
    ("time", "'-838:59:59'|'24:00:00'|'00:00:00'|'23:59:59'"),
    ("time(2)", "'-00:00:00.25'|'-00:00:01.01'|'12:00:00.5'"),
    ("time(3)", "'-01:02:03.004'|'01:02:03.004'"),
    ("time(6)", "'-838:59:58.5'|'00:00:00.000001'"),
    ("datetime", "'0000-00-00 00:00:00'|'1000-01-01 00:00:00'|'1969-12-31 23:59:59'"),
    ("datetime(1)", "'2021-00-01 01:02:03.4'|'2021-07-01 12:00:00.9'"),
    ("datetime(6)", "'9999-12-31 23:59:59.999999'"),
    ("timestamp NULL", "0|'2021-07-01 12:00:00'|'2038-01-19 08:44:07'"),
    ("timestamp(3) NULL", "0|'2021-07-01 12:00:00.125'"),
    ("enum('p', 'q', 'it''s', 'a\\\\b', '2', '1')", "'zz'|'q'|3|4|5|6"),
    ("set('p', 'q', 'r')", "'r,p'|''"),
    ("char(255)", "'a  '|''|repeat('🦀', 255)"),
    ("varchar(9)", r"'a  '|concat('a', char(0), 'é')|'\\N'|'\t\n\r\\''\Z'|'NULL'"),
    ("varchar(9) CHARACTER SET latin1", "_latin1 x'80819DE9FF'|''"),
    ("varchar(9) CHARACTER SET sjis", "_sjis x'955C815F5C'"),
    ("char(3) CHARACTER SET utf16", "'é🦀'|''"),
    ("text CHARACTER SET cp1251", "'жук'"),
    ("binary(4)", "x'00'|x'61002000'|''"),
    ("varbinary(300)", "x'00ff5c27090a'|''|repeat(x'ff', 300)"),
    ("mediumblob", "repeat(x'5c00', 40000)"),
    ("geometry", "point(1, 2)|st_geomfromtext('LINESTRING(0 0, 1 1)')"),
];

const MARIADB_ONLY: &[(&str, &str)] = &[
    ("uuid", "'00112233-4455-1677-8899-aabbccddee00'|'00112233-4455-7677-8899-aabbccddeeff'"),
    ("json", r#"'{"b": 2.50,  "a": 1}'|'null'"#),
    ("inet4", "'1.2.3.0'|'0.0.0.0'"),
    ("inet6", "'1:2::'|'::ffff:1.2.3.4'"),
];

const MYSQL_JSON: &[(&str, &str)] = &[(
    "json",
    r#"'null'|'true'|'"text"'|'{}'|'[[], {"": [1, -2, 70000, 5000000000, 18446744073709551615]}, false]'
    |'{"é\\u0001\\"": "a\\\\\\n\\t/🦀"}'|json_array(repeat('x', 70000), 1, 70000, -70000, 2.5e0)
    |json_object('d', cast(2.50 AS decimal(4, 2)), 'e', -12345678901234567890.123, 'it''s', true, 'n', NULL)
    |json_array(1.2345678901234567e-7, 1e15, 1e14, 1e-15, 1.5e-16, 1234567890123456.5e0, -0e0, 1.5e300, 1e22)
    |cast(2.50 AS json)|json_array(date '2020-01-02', time '-01:02:03.5', timestamp '2020-01-02 03:04:05.06')
    |json_array(x'00ff', cast(repeat('z', 100) AS binary))"#,
)];

/// Each type in a table with a key and in one without, whose rows are found again by their values.
fn arrive_exactly(pipeline: Pipeline, types: &[(&str, &str)]) {
    let script = |each: &dyn Fn(usize, &str, Vec<&str>) -> String| {
        let statements = types
            .iter()
            .enumerate()
            .map(|(n, (kind, values))| each(n, kind, values.split('|').chain(["NULL"]).collect()));
        format!("SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+05:30'; {}", statements.collect::<String>())
    };
    let insert = script(&|n, _, values| {
        let rows = values.iter().map(|value| format!("({value})")).collect::<Vec<_>>().join(", ");
        format!("INSERT INTO keyed{n} (v) VALUES {rows}; INSERT INTO keyless{n} VALUES {rows};")
    });
    pipeline.source.sql(&script(&|n, kind, _| {
        format!("CREATE TABLE keyed{n} (id serial, v {kind}, touched int); CREATE TABLE keyless{n} (v {kind});")
    }));
    sync_after(&pipeline, &insert);
    sync_after(&pipeline, &insert);
    sync_after(
        &pipeline,
        &script(&|n, _, values| {
            format!("UPDATE keyed{n} SET touched = 1; DELETE FROM keyless{n} LIMIT {};", values.len() + 1)
        }),
    );
    sync_after(&pipeline, &script(&|n, _, _| format!("UPDATE keyed{n} SET id = id + 1000; DELETE FROM keyless{n};")));
}

fn every_type(source: Flavor, target: Flavor, own: &[(&str, &str)]) {
    arrive_exactly(Pipeline::from_to(&Server::shared(source), &Server::shared(target), ""), &[COMMON, own].concat());
}

cases! { every_type;
    every_type_arrives_on_mariadb: (Mariadb, Mariadb, MARIADB_ONLY),
    every_type_arrives_on_mysql: (Mysql, Mysql, MYSQL_JSON),
    every_type_arrives_from_mariadb_on_mysql: (Mariadb, Mysql, MARIADB_ONLY),
    every_type_arrives_from_mysql_on_mariadb: (Mysql, Mariadb, MYSQL_JSON),
}

/// The shared servers have the other setting each.
fn every_type_arrives_with_local_infile_changed(flavor: Flavor) {
    let (setting, own) =
        if flavor == Mariadb { ("--local-infile=OFF", MARIADB_ONLY) } else { ("--local-infile=ON", MYSQL_JSON) };
    let server = Server::start(flavor, &[setting, "--binlog-row-metadata=FULL", "--default-time-zone=-03:00"]);
    arrive_exactly(Pipeline::on(&server, ""), &[COMMON, own].concat());
}

#[test]
fn a_json_value_that_was_updated_in_place_has_no_remains() {
    let pipeline = pipeline(
        Mysql,
        r#"CREATE TABLE t (id int PRIMARY KEY, j json); INSERT INTO t VALUES (1, '{"a":1,"bb":"xx","ccc":3}')"#,
    );
    pipeline.sync();
    sync_after(&pipeline, "UPDATE t SET j = json_remove(j, '$.bb')");
    assert_eq!(pipeline.target.sql("SELECT j FROM t"), r#"{"a": 1, "ccc": 3}"#);
}

fn labels_that_the_catalog_garbles_arrive(flavor: Flavor) {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, e enum('🦀', '?', 'x') COLLATE utf8mb4_bin DEFAULT '🦀', s set('a', '🐘'));
                 INSERT INTO t VALUES (1, '🦀', 'a,🐘'), (2, '?', '')";
    let pipeline = pipeline(flavor, setup);
    let refusal = pipeline.try_catch_up();
    refusal.assert_fault("source-not-ready", &["t.e", "CREATE TEMPORARY TABLES"]);
    follow_advice(&pipeline.source, &refusal.stderr);
    pipeline.sync();
    sync_after(&pipeline, "INSERT INTO t VALUES (3, '🦀', '🐘'); UPDATE t SET e = '🦀' WHERE id = 2");
    assert_eq!(pipeline.target.sql("INSERT INTO t (id) VALUES (9); SELECT e FROM t WHERE id = 9"), "🦀");
}

fn more_empty_enum_values_than_the_server_counts_warnings_arrive(flavor: Flavor) {
    let setup =
        format!("SET sql_mode = ''; CREATE TABLE t (e enum('p')); INSERT INTO t SELECT 'zz' FROM {}", numbers(5));
    pipeline(flavor, &setup).sync();
}

/// Packets of the protocol hold 2^24 - 1 bytes. The log's and the load's rows have different overheads.
fn values_around_and_over_the_packet_size_arrive(flavor: Flavor, mode: &str) {
    let pipeline = pipeline(flavor, "CREATE TABLE t (id int PRIMARY KEY, b longblob)").with(mode);
    let insert = |id: u32, bytes: u32| format!("INSERT INTO t VALUES ({id}, repeat('z', {bytes}));");
    let full = (1 << 24) - 1;
    sync_after(&pipeline, &insert(1, full - 10));
    let event_overhead = if flavor == Mariadb { 43 } else { 45 };
    sync_after(&pipeline, &(insert(2, full - event_overhead) + &insert(3, 34_000_000)));
}

fn names_and_computed_columns_stay_as_they_are(flavor: Flavor) {
    let setup = "CREATE TABLE `Mi``x. é'` (g int AS (`I``d` + 1) STORED, `I``d` int PRIMARY KEY, w int AS (`I``d` * 2) VIRTUAL,
                     `select` text, hidden int INVISIBLE, KEY `k``, (` (g), CHECK (`I``d` > 0)) COMMENT 'a, (b';
                 CREATE TABLE parts (a int, b varchar(5) NOT NULL, UNIQUE (b, a)) PARTITION BY KEY (b) PARTITIONS 2;
                 INSERT INTO `Mi``x. é'` (`I``d`, `select`, hidden) VALUES (1, 'a', 5); INSERT INTO parts VALUES (1, 'a')";
    let pipeline = pipeline(flavor, setup);
    pipeline.sync();
    sync_after(&pipeline, "INSERT INTO `Mi``x. é'` (`I``d`, hidden) VALUES (2, 6); UPDATE `Mi``x. é'` SET `I``d` = 7 LIMIT 1;
                           INSERT INTO parts VALUES (NULL, 'a'), (NULL, 'a'); DELETE FROM parts WHERE a IS NULL LIMIT 1");
    for show in ["SHOW CREATE TABLE `Mi``x. é'`", "SHOW CREATE TABLE parts"] {
        assert_eq!(pipeline.target.sql(show), pipeline.source.sql(show));
    }
}

#[test]
fn a_unique_index_on_long_text_has_a_hidden_column_in_the_log() {
    let pipeline =
        pipeline(Mariadb, "CREATE TABLE t (id int PRIMARY KEY, v text NOT NULL UNIQUE); INSERT INTO t VALUES (1, 'a')");
    pipeline.sync();
    sync_after(&pipeline, "INSERT INTO t VALUES (2, 'b'); UPDATE t SET v = 'c' WHERE id = 1");
}

#[test]
fn text_that_is_not_valid_names_its_row_and_column() {
    let surrogate = "INSERT INTO t VALUES (7, _utf8mb4 x'EDA080')";
    let streamed = pipeline(Mariadb, "CREATE TABLE t (id int PRIMARY KEY, v text)");
    streamed.sync();
    streamed.source.sql(surrogate);
    let loaded = pipeline(Mariadb, &format!("CREATE TABLE t (id int PRIMARY KEY, v text); {surrogate}"));
    for pipeline in [streamed, loaded] {
        pipeline.try_catch_up().assert_fault("bad-value", &["table t, row (id = 7), column v"]);
    }
}

on_each_server!(
    every_type_arrives_with_local_infile_changed,
    labels_that_the_catalog_garbles_arrive,
    more_empty_enum_values_than_the_server_counts_warnings_arrive,
    names_and_computed_columns_stay_as_they_are,
);
on_each_server_in_each_mode!(values_around_and_over_the_packet_size_arrive);
