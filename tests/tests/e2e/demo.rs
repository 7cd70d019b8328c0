//! The program behind `./dev demo postgres`.

use std::path::Path;
use std::process::Command;

use sqlflow_tests::{Process, eventually};

#[test]
fn the_demo_shows_progress_ends_equal_and_cleans_up_when_interrupted() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_demo"));
    let mut demo = Process::spawn(command.args(["--seconds=150", "--scale=1", "--rate=100"]));
    eventually("the demo to stream", || {
        demo.assert_running();
        demo.stdout().contains("streaming")
    });
    let output = demo.terminate().assert_success();
    output.assert_mentions(&["tables 4/4", "lag", "wire", "Every table is equal"]);

    let context = output.stdout.lines().find_map(|line| line.split_once("SQLFLOW_CONTEXT=")).unwrap().1;
    assert!(!Path::new(context).exists());
}
