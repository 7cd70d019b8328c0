//! What a person at a terminal sees.

use rustix::process::Signal;
use sqlflow_tests::{Fleet, Launch, Member, Pipeline};

use crate::manual::Reader;
use crate::{ITEMS, bulky_items};

/// Its load takes some seconds, however fast the machine is.
fn slow_pipeline(rate: &str) -> Pipeline {
    Pipeline::new(&format!("{ITEMS} {} ANALYZE item", bulky_items(3, 20_000))).with(&format!("load_rate = '{rate}'"))
}

fn on_a_terminal(command: &str) -> String {
    format!("TERM=xterm script -qfec 'stty cols 100 rows 30; exec {command}' screen")
}

#[test]
fn a_terminal_gets_a_bar_with_the_time_left_which_ctrl_c_takes_away() {
    let (mut pipeline, reader) = (slow_pipeline("500kB/s"), Reader::new());
    reader.write("shop.toml", &pipeline.file.to_toml());
    let run = on_a_terminal("sqlflow run shop.toml --until loaded");
    let press_ctrl_c = r"for _ in {1..1800}; do grep -qs 's left' screen && break; sleep 0.1; done; printf '\003'";
    let stopped = reader.spawn(&format!("({press_ctrl_c}) | {run}")).finish();
    assert_eq!(stopped.status.code(), Some(1), "{stopped}");
    stopped.assert_mentions(&["░", "s left, 0 of 1 tables"]);
    let after_the_bar = stopped.stdout.rsplit_once('░').unwrap().1;
    let left_on_screen = after_the_bar.rsplit_once("\x1b[2K").unwrap().1;
    assert!(left_on_screen.ends_with("error: stopped before the end; the same command resumes\r\n"), "{stopped}");

    pipeline.file.source_keys.clear();
    reader.write("shop.toml", &pipeline.file.to_toml());
    let resumed = reader.spawn(&format!("{run} </dev/null")).finish().assert_success();
    assert!(!resumed.text().contains("loading: "), "{resumed}");
    pipeline.assert_equal();
}

#[test]
fn a_wait_has_plain_lines_in_a_pipe_and_ctrl_c_leaves_its_pipeline_running() {
    let (pipeline, mut fleet) = (slow_pipeline("128kbit/s"), Fleet::of_control(Launch::default()));
    fleet.add_agent(Member::Capture, Launch::default());
    fleet.apply_on_capture_agent(&pipeline.file).assert_success();
    let mut wait = fleet.spawn_command(&["pipeline", "wait", "shop", "--until", "loaded"], "");
    let log = wait.log();
    wait.wait_for("a line of progress", || log().contains("loading: "));
    let stopped = wait.stop_with(Signal::INT);
    stopped.assert_error(&["stopped waiting"]);
    assert!(!stopped.text().contains('\x1b'), "{stopped}");
    assert_eq!(fleet.status("shop")["state"], "loading");
}

#[test]
fn with_json_logs_all_that_run_tells_is_json() {
    let pipeline = Pipeline::new(ITEMS);
    let arguments = ["run", "--until", "caught-up", "--log-format", "json"];
    let told = pipeline.sqlflow_with_file(&arguments, &pipeline.file.to_toml()).finish().assert_success().stderr;
    assert!(told.contains("Ran on the source"), "{told}");
    assert!(told.lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()), "{told}");
}

#[test]
fn a_reset_that_finds_no_pipeline_does_not_claim_to_have_reset_one() {
    let pipeline = Pipeline::new(ITEMS);
    pipeline.sync();
    pipeline.command("reset").assert_success().assert_mentions(&["is reset"]);
    let again = pipeline.command("reset").assert_success();
    assert!(again.stdout.starts_with("Nothing was reset"), "{}", again.stdout);
}
