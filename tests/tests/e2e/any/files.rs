//! Pipeline files and paths as people write them, and the demo.

use std::fs;
use std::path::Path;
use std::process::Command;

use sqlflow_tests::any::Engine::{Postgres, Sqlite};
use sqlflow_tests::any::Store;
use sqlflow_tests::{Process, eventually, sqlflow_binary};

use super::{ITEMS, file, pipeline};

#[test]
fn a_byte_order_mark_crlf_accents_and_an_encoded_password_change_nothing() {
    let pipeline = pipeline(Sqlite, Postgres, ITEMS);
    let Store::Postgres(target) = &pipeline.target else { unreachable!() };
    target.sql(&format!("ALTER ROLE {} PASSWORD 'p@ss/é 100%'", target.role));
    let folder = file(&pipeline.source).path().with_file_name("données de l'été #1 @home");
    fs::create_dir(&folder).unwrap();
    fs::copy(file(&pipeline.source).path(), folder.join("my shop.db")).unwrap();
    let (folder, url) = (folder.display(), target.url().replace(&target.password, "p%40ss%2F%C3%A9%20100%25"));
    let toml = format!(
        "\u{feff}name = \"shop\"\n[source]\nurl = \"sqlite:{folder}/my shop.db\"\n[source.mask]\n\"item.v\" = {{ constant = \"é\" }}\n\
         [[target]]\nurl = \"{url}\"\n[[target]]\nname = \"lake\"\nurl = \"parquet://{folder}/the%20lake\"\n"
    );
    pipeline.sqlflow_with_file(&["run", "--until", "caught-up"], &toml.replace('\n', "\r\n")).finish().assert_success();
    assert_eq!(pipeline.target.rows("item"), ["id=1 v=\"é\"", "id=2 v=\"é\""]);
    assert!(Path::new(&format!("{folder}/the lake/item")).is_dir());
}

fn a_url_is_refused(from: &str, to: &str, code: &str, why: &str) {
    let pipeline = pipeline(Sqlite, Sqlite, ITEMS);
    let here = file(&pipeline.source).path().with_file_name("");
    fs::write(here.join("notes.txt"), "These are notes, and no database.").unwrap();
    let [from, to] = [from, to].map(|url| url.replace("HERE/", here.to_str().unwrap()));
    pipeline.sqlflow(&["run", "--until", "loaded", "--from", &from, "--to", &to]).finish().assert_fault(code, &[why]);
    assert_eq!(fs::read_dir(here).unwrap().count(), 2);
}

cases! { a_url_is_refused;
    a_missing_source: ("sqlite:HERE/shp.db", "sqlite:HERE/copy.db", "no-such-database", "shp.db"),
    a_file_that_is_no_database: ("sqlite:HERE/shop.db", "sqlite:HERE/notes.txt", "bad-file", "not a database"),
    a_file_for_a_folder: ("sqlite:HERE/shop.db", "parquet:HERE/notes.txt", "bad-file", "notes.txt"),
    a_folder_for_a_file: ("sqlite:HERE/shop.db", "sqlite:HERE/", "bad-file", "not a file"),
    two_slashes_before_a_name: ("sqlite://shop.db", "sqlite:HERE/copy.db", "bad-url", "without the two slashes"),
    a_tilde: ("sqlite:HERE/shop.db", "sqlite:~/copy.db", "bad-url", "`~`"),
    an_object_store: ("sqlite:HERE/shop.db", "parquet:s3://bucket/lake", "bad-url", "object stores"),
    parquet_as_a_source: ("parquet:HERE/lake", "sqlite:HERE/copy.db", "not-a-source", "parquet"),
    an_age_without_its_unit: ("sqlite:HERE/shop.db", "parquet:HERE/lake?file_age=5", "bad-url", "file_age"),
}

#[test]
fn the_demo_needs_no_server_and_ends_equal_and_clean() {
    let mut demo = Process::spawn(Command::new(sqlflow_binary()).args(["demo", "--seconds=150"]));
    eventually("the demo to stream", || {
        demo.assert_running();
        demo.stdout().contains("streaming")
    });
    let address = demo.stdout().lines().find_map(|line| Some(line.strip_prefix("Open ")?.to_owned())).unwrap();
    Process::spawn(Command::new("curl").args(["--insecure", "--fail", "--noproxy", "*", &address]))
        .finish()
        .assert_success()
        .assert_mentions(&["SQLFlow"]);
    let output = demo.terminate().assert_success();
    output.assert_mentions(&["on the wire", "Every table is equal"]);
    assert!(!Path::new(output.stdout.lines().find_map(|line| line.split_once("SQLFLOW_CONTEXT=")).unwrap().1).exists());
}
