//! JSON Lines files, as a target and as a source.

use std::fs;

use serde_json::{Value, json};
use sqlflow_tests::any::{Engine, Pipeline};
use tempfile::TempDir;

use super::{ITEMS, pipeline};

fn url(folder: &TempDir) -> String {
    format!("jsonl:{}", folder.path().display())
}

fn lines(folder: &TempDir) -> Vec<Value> {
    let mut files: Vec<_> =
        fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).filter(|it| it.is_file()).collect();
    files.sort();
    let text: String = files.iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// From a folder that holds `people.jsonl`.
fn import(target: Engine, text: &[u8]) -> (Pipeline, TempDir) {
    let (mut pipeline, folder) =
        (pipeline(Engine::Sqlite, target, "").with("capture = \"none\""), TempDir::new().unwrap());
    fs::write(folder.path().join("people.jsonl"), text).unwrap();
    pipeline.file.source_url = url(&folder);
    (pipeline, folder)
}

#[test]
fn each_change_is_a_line_and_the_folder_feeds_another_database() {
    let (mut export, folder) = (pipeline(Engine::Postgres, Engine::Sqlite, ITEMS), TempDir::new().unwrap());
    let mut onward = Pipeline::between(&export.source, &export.target);
    (export.file.target_url, onward.file.source_url) = (url(&folder), url(&folder));
    export.try_catch_up().assert_success();
    onward.sync();
    export.source.sql("UPDATE item SET v = NULL WHERE id = 1; DELETE FROM item WHERE id = 2");
    export.try_catch_up().assert_success();
    onward.sync();
    let line = |op: &str, cells: Value| {
        let mut line = json!({"schema": "public", "table": "item", "op": op});
        line.as_object_mut().unwrap().extend(cells.as_object().unwrap().clone());
        line
    };
    let expected = [
        line("insert", json!({"new": {"id": 1, "v": "a"}})),
        line("insert", json!({"new": {"id": 2, "v": "b"}})),
        line("update", json!({"old": {"id": 1}, "new": {"id": 1, "v": null}})),
        line("delete", json!({"old": {"id": 2}})),
    ];
    assert_eq!(lines(&folder), expected);

    export.command("reset").assert_success();
    export.try_catch_up().assert_fault("target-not-ready", &["already holds rows"]);
    export.file.replace_existing_rows = true;
    export.try_catch_up().assert_success();
    assert_eq!(lines(&folder), [line("insert", json!({"new": {"id": 1, "v": null}}))]);
    onward.try_catch_up().assert_fault("different-server", &[]);
}

#[test]
fn a_missing_file_stops_the_stream_and_a_single_copy_refuses_changes() {
    let (mut export, folder) = (pipeline(Engine::Sqlite, Engine::Sqlite, ITEMS), TempDir::new().unwrap());
    let mut onward = Pipeline::between(&export.source, &export.target);
    (export.file.target_url, onward.file.source_url) = (url(&folder), url(&folder));
    for id in 3..6 {
        export.source.sql(&format!("INSERT INTO item VALUES ({id}, 'c')"));
        export.try_catch_up().assert_success();
    }
    fs::remove_file(folder.path().join("000000000002.jsonl")).unwrap();
    onward.try_catch_up().assert_fault("bad-file", &["000000000002.jsonl is missing"]);
    onward.command("reset").assert_success();
    onward.file.replace_existing_rows = true;
    onward.with("capture = \"none\"").try_catch_up().assert_fault("bad-capture-mode", &["only a stream"]);
}

#[test]
fn cascades_that_the_log_lacks_are_refused_before_the_load() {
    let child =
        "CREATE TABLE child (id int PRIMARY KEY, item int, FOREIGN KEY (item) REFERENCES item (id) ON DELETE CASCADE)";
    let (mut export, folder) =
        (pipeline(Engine::Mariadb, Engine::Sqlite, &format!("{ITEMS}{child}")), TempDir::new().unwrap());
    export.file.target_url = url(&folder);
    export.try_catch_up().assert_fault("unsupported-change", &["child", "exclude_tables"]);
}

#[test]
fn plain_files_are_copied_with_every_digit_however_they_were_saved() {
    let clean = concat!(
        r#"{"id": 1, "name": "Zoë \"Z\"", "price": 10, "tags": ["a"], "odd": 5, "ok": true}"#,
        "\n",
        r#"{"price": 12345678901234567890.123456789, "id": 9007199254740993, "odd": "five", "late": null}"#,
        "\n",
        r#"{"id": -3, "price": 1.5E+3}"#,
        "\n",
    );
    let from_windows = format!("\u{feff}{}", clean.trim_end().replace('\n', " \r\n\r\n"));
    for text in [clean, &from_windows] {
        let (pipeline, _folder) = import(Engine::Postgres, text.as_bytes());
        pipeline.try_catch_up().assert_success();
        let rows =
            pipeline.target.sql("SELECT id + 0, name, price + 0, tags -> 0, odd, NOT ok, late FROM people ORDER BY 1");
        assert_eq!(
            rows,
            "-3||1500||||\n1|Zoë \"Z\"|10|\"a\"|5|f|\n9007199254740993||12345678901234567890.123456789||\"five\"||"
        );
    }
}

#[test]
fn a_plain_file_that_is_no_json_lines_is_refused_with_its_line() {
    let utf_16: Vec<_> = "\u{feff}{\"a\": 1}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (text, line) in [
        (&b"{\"a\": 1}\n{\"a\": \"private"[..], 2),
        (b"[{\"a\": \"private\"}]", 1),
        (&utf_16, 1),
        (b"{\"a\": 1, \"a\": \"private\"}", 1),
        (b"{\"a\": 1} {\"a\": 2}", 1),
    ] {
        let (pipeline, _folder) = import(Engine::Sqlite, text);
        let output = pipeline.try_catch_up();
        output.assert_fault("bad-data", &[&format!("people.jsonl, line {line}"), "one JSON object"]);
        assert!(!output.text().contains("private"));
    }
    let (mut pipeline, _folder) = import(Engine::Sqlite, b"{\"a\": 1}");
    pipeline.file.source_keys.clear();
    pipeline.try_catch_up().assert_fault("source-not-ready", &["capture = \"none\""]);
}

#[test]
fn what_is_no_table_is_named() {
    let (pipeline, folder) = import(Engine::Sqlite, b"{\"a\": 1}");
    let run = |from: &str| {
        pipeline.sqlflow(&["run", "--from", from, "--to", &pipeline.file.target_url, "--capture=none"]).finish()
    };
    run(&format!("{}/people.jsonl", url(&folder))).assert_fault("bad-file", &["is a file", "Name a folder"]);
    fs::write(folder.path().join("people.ndjson"), "{}").unwrap();
    run(&url(&folder)).assert_fault("bad-file", &["people.jsonl and people.ndjson"]);
    fs::rename(folder.path().join("people.ndjson"), folder.path().join("more.jsonl.gz")).unwrap();
    run(&url(&folder)).assert_success().assert_mentions(&["Left out", "more.jsonl.gz"]);
    assert_eq!(pipeline.target.rows("people"), ["a=1"]);
}
