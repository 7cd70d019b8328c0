//! A relayed pipeline under bank transfers, struck by faults that are drawn from a seed.
//!
//! Faults come in rounds, within which they overlap. The run fails unless:
//!
//! - every look at the target finds the books balanced, and no fewer transfers than the look before;
//! - every look succeeds, but for those that a crash of the target gets in the way of;
//! - after each round, with no operator's help, a look finds a transfer that was made after that round;
//! - no process ends unless it is killed;
//! - the target equals the source once the transfers stop.
//!
//! A seed gives the same faults, pauses and transfers each time. What the processes are doing just then is up to them.

pub mod books;
mod client;
mod engine;
mod fault;
mod outcome;
mod plan;
mod spools;
mod stage;
mod teller;
mod trial;
mod watcher;
mod worker;

use clap::{Parser, ValueEnum};

pub use self::fault::{Fault, Link, Side};
pub use self::outcome::{Failure, Tally};
use self::trial::Trial;
use crate::{Database, mysql};

/// Strikes a relayed pipeline with faults while money moves, and checks that the target's books always balance.
#[derive(Clone, Copy, Parser)]
pub struct Options {
    /// How many faults to strike. Each kind comes once before any is repeated
    #[arg(long, default_value_t = 100)]
    pub faults: usize,
    /// Draws the faults and the transfers [default: a random one]
    #[arg(long, default_value_t = rand::random::<u32>().into(), hide_default_value = true)]
    pub seed: u64,
    /// The source's engine, which is also the target's
    #[arg(long, value_enum, default_value_t = Source::Postgres)]
    pub source: Source,
    /// First move the target's checkpoint past transfers that it lacks, to show that the run then fails
    #[arg(long)]
    pub break_checkpoint: bool,
    /// Print each step as it is taken
    #[arg(long)]
    pub verbose: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Source {
    Postgres,
    /// Read through a log broker
    Mariadb,
}

/// Panics if the servers and the pipeline cannot be set up.
pub fn run(options: Options) -> Result<Tally, Box<Failure>> {
    match options.source {
        Source::Postgres => Trial::<Database>::set_up(options).run(),
        Source::Mariadb => Trial::<mysql::Database>::set_up(options).run(),
    }
}
