//! The fault run of [`sqlflow_tests::faults`].

use std::process::ExitCode;

use clap::Parser;
use sqlflow_tests::faults::{self, Options};

fn main() -> ExitCode {
    let options = Options::parse();
    println!("{} faults on {:?}, with seed {}", options.faults, options.source, options.seed);
    match faults::run(options) {
        Ok(tally) => {
            println!("{tally}\npassed: every look balanced, and the target equals the source");
            ExitCode::SUCCESS
        }
        Err(failure) => {
            eprintln!("{failure}");
            ExitCode::FAILURE
        }
    }
}
