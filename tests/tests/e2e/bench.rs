//! That the benchmark runs. Its figures are never judged here.

use std::process::Command;

use sqlflow_tests::Process;

#[test]
fn a_small_benchmark_reaches_its_end() {
    let mut bench = Command::new(env!("CARGO_BIN_EXE_bench"));
    bench.args(["load", "fleet", "--no-peers", "--orders=1000", "--agents=4", "--rest=100ms"]);
    let report = Process::spawn(&mut bench).finish().assert_success();
    report.assert_mentions(&["| SQLFlow |", "| 4 agents, 20 pipelines | PostgreSQL |"]);
}
