//! An author's loop, outside the checkout. `crate::manual` has the tests that call the public functions.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use sqlflow_tests::Output;
use tempfile::TempDir;

use super::{Detour, MISBEHAVING, build_cache, patched, plugin};
use crate::manual::{Reader, blocks, repository};

const CHANGES: &str =
    "INSERT INTO item VALUES (3, 'é'); UPDATE item SET id = 9 WHERE id = 1; DELETE FROM item WHERE id = 2";

struct Project {
    author: Reader,
    folder: PathBuf,
}

impl Project {
    /// It is yet to be made.
    fn named(name: &str) -> Project {
        let mut author = Reader::new();
        // Optimising across crates would take half a minute for each build.
        author.set("CARGO_TARGET_DIR", build_cache().join("plugins").display()).set("CARGO_PROFILE_RELEASE_LTO", "off");
        Project { folder: author.path(name), author }
    }

    #[track_caller]
    fn run(&self, arguments: &str) -> Output {
        self.author.spawn(&format!("sqlflow plugin {arguments}")).finish_slowly()
    }

    fn component(&self) -> String {
        format!("{}/{}.wasm", self.folder.display(), self.folder.file_name().unwrap().display())
    }

    /// Gives the number of the line.
    fn insert_after(&self, file: &str, start: &str, line: &str) -> usize {
        let text = fs::read_to_string(self.folder.join(file)).unwrap();
        let mut lines: Vec<_> = text.lines().collect();
        let place = lines.iter().position(|line| line.trim().starts_with(start)).unwrap() + 1;
        lines.insert(place, line);
        fs::write(self.folder.join(file), lines.join("\n")).unwrap();
        place + 1
    }

    fn assert_replicates(&self, scheme: &str) {
        let detour = Detour::new(scheme, &self.component());
        detour.sync();
        detour.there.source.sql(CHANGES);
        detour.sync();
    }
}

/// The Python project conforms, and its exception names the line.
pub fn plugins() {
    let ([commands], mut project) = (blocks("plugins", "sh"), Project::named("snake"));
    let (new, test) = commands.trim_end().rsplit_once('\n').unwrap();
    project.author.stand_in("pip install componentize-py", "componentize-py --version").follow(new);
    let raise = "        if context.pipeline == 'broken': raise ValueError('as requested')";
    let line = project.insert_after("app.py", "def open(self, context: TargetContext", raise);
    project.author.follow(test).assert_mentions(&["passes 7 checks"]);
    project.assert_replicates("snake");

    let mut detour = Detour::new("snake", &project.component());
    detour.there.file.name = "broken".into();
    let words = [&format!("app.py\", line {line}"), "ValueError: as requested"];
    detour.catch_up(&detour.there).assert_fault("plugin-panicked", &words);
}

pub fn plugin_tutorial() {
    let ([start, test, run], mut project) = (blocks("plugin-tutorial", "sh"), Project::named("lines"));
    project.author.follow(&start).assert_mentions(&["passes 7 checks", "ROWS/S"]);
    the_template_works_and_its_panic_names_the_line(&project);

    for block in blocks::<4>("plugin-tutorial", "rust") {
        let (file, code) = block.strip_prefix("// ").and_then(|block| block.split_once('\n')).unwrap();
        let shipped = fs::read_to_string(repository().join("plugins/jsonl").join(file)).unwrap();
        assert!(file == "src/lib.rs" || shipped == code, "the tutorial's {file} is not the shipped one");
        fs::write(project.folder.join(file), code).unwrap();
    }
    let [dependency] = blocks("plugin-tutorial", "toml");
    project.insert_after("Cargo.toml", "[dependencies]", &dependency);
    project.author.follow(&test).assert_mentions(&["passes 7 checks"]);
    assert_eq!(project.author.follow(&format!("{run}sqlite3 copy.db 'SELECT * FROM item'")).stdout, "1|tea\n");
    a_source_alone_needs_a_partner_to_write_for_it(&project);
}

fn the_template_works_and_its_panic_names_the_line(project: &Project) {
    assert!(fs::read_to_string(project.folder.join("src/lib.rs")).unwrap().lines().count() < 150);
    project.assert_replicates("lines");
    project.run("inspect lines.wasm").assert_mentions(&["lines 0.1.0", "folder: to", "gather_ms (a whole number"]);
    let line = project.insert_after("src/lib.rs", "fn commit(", "assert!(edits.is_empty(), \"first\\nsecond\");");
    project.run("test").assert_fault("plugin-panicked", &[&format!("src/lib.rs:{line}:"), "first\nsecond"]);
}

fn a_source_alone_needs_a_partner_to_write_for_it(project: &Project) {
    let lib = project.folder.join("src/lib.rs");
    fs::write(&lib, fs::read_to_string(&lib).unwrap().replace(".target()", "")).unwrap();
    project.run("test").assert_error(&["give --url"]);
    let partnered = project.run("test lines.wasm --url=lines:shared --partner=jsonl:shared");
    partnered.assert_success().assert_mentions(&["passes 7 checks"]);
    let alone = project.run("test lines.wasm --url=lines:shared").assert_success();
    alone.assert_mentions(&["with no key twice", "skipped  a replay", "passes 2 checks"]);
}

#[test]
fn a_project_needs_a_free_name_and_an_empty_folder() {
    let parent = TempDir::new().unwrap();
    fs::create_dir(parent.path().join("used"))
        .and_then(|()| fs::write(parent.path().join("used/notes"), "mine"))
        .unwrap();
    for (name, words) in [("My_Store", "lower-case"), ("mariadb", "built-in mysql"), ("used", "not empty")] {
        plugin(parent.path(), &["new", name]).assert_error(&[words]);
    }
    plugin(parent.path(), &["build"]).assert_error(&["no Cargo.toml", "sqlflow plugin new"]);
    assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 1);
}

#[test]
fn inspect_gives_the_schema_with_its_secrets_marked() {
    let found = plugin(Path::new("/"), &["inspect", &MISBEHAVING, "--json"]).assert_success().stdout;
    let manifest = &serde_json::from_str::<Value>(&found).unwrap()["manifest"];
    assert_eq!(manifest["settings_schema"]["properties"]["token"]["writeOnly"], true);
    assert_eq!(manifest["capabilities"], serde_json::json!(["network", "folder", "sqlite", "log-files"]));
}

#[test]
fn a_file_that_cannot_be_a_plugin_is_refused_with_the_reason() {
    let (folder, whole) = (TempDir::new().unwrap(), fs::read(&*MISBEHAVING).unwrap());
    for (bytes, reason) in [
        (b"text".to_vec(), "no WebAssembly component"),
        (b"\0asm\x01\0\0\0".to_vec(), "core WebAssembly module"),
        (b"\0asm\x0d\0\x01\0".to_vec(), "does not export sqlflow:connector"),
        (whole[..whole.len() / 2].to_vec(), "cut short"),
        ([whole.clone(), vec![0; 64 << 20]].concat(), "larger than the limit of 64 MiB"),
        (patched("@0.2.0", "@0.9.0"), "interface 0.9.0"),
        (patched("flawed", "sqlite"), "built-in sqlite"),
    ] {
        fs::write(folder.path().join("odd.wasm"), bytes).unwrap();
        plugin(folder.path(), &["inspect", "odd.wasm"]).assert_fault("bad-plugin", &["odd.wasm", reason]);
    }
}
