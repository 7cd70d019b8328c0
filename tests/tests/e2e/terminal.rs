//! What a person at a terminal sees, and the manual's quick start.

use std::fs;
use std::process::Command;

use sqlflow_tests::{Pipeline, Port, Process, sqlflow_binary};
use tempfile::TempDir;

use crate::{ITEMS, bulky_items};

/// With `sqlflow` on its path.
fn shell(program: &str, folder: &TempDir) -> Command {
    let path = format!("{}:{}", sqlflow_binary().with_file_name("").display(), std::env::var("PATH").unwrap());
    let mut command = Command::new(program);
    command.current_dir(folder).env_clear().env("PATH", path).env("XDG_STATE_HOME", folder.path());
    command.envs(["HOME", "XDG_CACHE_HOME"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    command
}

#[test]
fn a_terminal_gets_a_bar_with_the_time_left() {
    let pipeline =
        Pipeline::new(&format!("{ITEMS} {} ANALYZE item", bulky_items(3, 20_000))).with("load_rate = '1MB/s'");
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("shop.toml"), pipeline.file.to_toml()).unwrap();
    let mut terminal = shell("script", &folder);
    terminal.env("TERM", "xterm").args([
        "-qec",
        "stty cols 100 rows 30; sqlflow run shop.toml --until loaded",
        "/dev/null",
    ]);
    let screen = Process::spawn(&mut terminal).finish().assert_success();
    screen.assert_mentions(&["░", "s left, 0 of 1 tables", "streaming"]);
    assert!(!screen.text().contains("loading: "), "{screen}");
}

#[test]
fn the_quick_start_runs_as_it_is_written() {
    let page = include_str!("../../../docs/quick-start.md");
    let blocks: String = page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    let ([control, relay], folder) = ([(); 2].map(|()| Port::reserve()), TempDir::new().unwrap());
    let script = blocks.replace("7400", &control.to_string()).replace("7420", &relay.to_string());
    let script = format!("trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT\n{script}");
    let output = Process::spawn(shell("bash", &folder).args(["-e", "-c", &script])).finish().assert_success();
    output.assert_mentions(&["1|tea\n2|coffee\n3|cocoa\n", "equals the source", "Pipeline shop is deleted"]);
}
