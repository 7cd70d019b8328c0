//! Short fault runs. The `faults` program makes long ones.

use std::process::Command;
use std::time::Duration;

use sqlflow_tests::Process;
use sqlflow_tests::faults::Source::{self, Mariadb, Postgres};
use sqlflow_tests::faults::{self, Fault, Options};

fn survives_every_kind_of_fault(source: Source) {
    let kinds = Fault::kinds(source);
    let options = Options { faults: kinds.len(), seed: 1, source, break_checkpoint: false, verbose: false };
    let tally = faults::run(options).unwrap_or_else(|failure| panic!("{failure}"));
    assert!(kinds.iter().all(|kind| tally.count(*kind) == 1) && tally.overlapping > 0, "{tally}");
    assert!(tally.slowest_recovery > Duration::from_secs(10), "a silent link should have lasted until its timeout");
    assert!(tally.looks >= 50 && tally.transfers >= 50, "{tally}");
}

cases! { survives_every_kind_of_fault;
    postgres_survives_every_kind_of_fault: (Postgres),
    mariadb_through_a_broker_survives_every_kind_of_fault: (Mariadb),
}

/// With no other fault, so that nothing else can be the cause.
#[test]
fn a_checkpoint_that_is_moved_forward_fails_the_run() {
    let mut program = Command::new(env!("CARGO_BIN_EXE_faults"));
    let output = Process::spawn(program.args(["--faults=0", "--seed=1", "--break-checkpoint"])).finish();
    assert_eq!(output.status.code(), Some(1), "{output}");
    output.assert_mentions(&["the checkpoint is moved forward", "---- apply", "failed with seed 1"]);
    output.assert_mentions(&["at a look at the target, the books do not balance"]);
}
