//! Runs SQLFlow and its peers side by side, checks that every target equals the source, and prints the ratios.

mod across;
mod drain;
mod fleet;
mod footprint;
mod latency;
mod load;
mod mariadb;
mod meter;
mod report;
mod simulated;
mod stage;

use std::cell::LazyCell;

use clap::{Parser, ValueEnum};
use sqlflow_tests::wait_without_limit;

use crate::stage::Stage;

/// Measures SQLFlow beside its peers, between private database servers.
#[derive(Parser)]
struct Options {
    /// What to measure [default: everything]
    parts: Vec<Part>,
    /// The size of the shop database, which has 4.1 rows for each order
    #[arg(long, default_value_t = 1_000_000)]
    orders: u64,
    /// How many pgbench transactions are drained
    #[arg(long, default_value_t = 200_000)]
    transactions: u64,
    /// How many agents the large fleet has
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u16).range(2..))]
    agents: u16,
    /// For how long a process at rest is watched
    #[arg(long, default_value = "20s")]
    rest: humantime::Duration,
    /// Measure SQLFlow alone, as for a profile
    #[arg(long)]
    no_peers: bool,
    /// How many times the contenders take turns at each load and drain
    #[arg(long, default_value_t = 1)]
    rounds: usize,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// The shop, with one agent on loopback
    Load,
    /// The shop, relayed over the slow link
    SlowLoad,
    /// Verifying the shop beside loading it, over the slow link
    Verify,
    /// Three large transactions on the shop
    Bulk,
    /// A backlog of small transactions
    Pgbench,
    /// From commit to visible, at 1,000 transactions a second
    Latency,
    /// What agents use with nothing to do
    Idle,
    /// 200 and then 2,000 small tables over the slow link
    Tables,
    /// A 2 GB transaction, a 40 MB value and a stalled target under --memory-limit 512MiB
    Memory,
    /// Simulated agents on one control plane, with ten pipelines for each pair
    Fleet,
    /// The shop on MariaDB
    MariadbLoad,
    /// The shop from MariaDB into PostgreSQL
    Across,
    /// A backlog of 50,000 two-row transactions on MariaDB
    MariadbDrain,
    /// Backlogs of deletes that cascade, which the log leaves out
    MariadbCascades,
    /// From killing a log broker to the next change
    Failover,
}

fn main() {
    let Options { parts, orders, transactions, agents, rest, no_peers, rounds } = Options::parse();
    wait_without_limit();
    let stage = LazyCell::new(|| Stage::start(!no_peers, rounds));
    let mariadb = LazyCell::new(|| mariadb::Servers::start(!no_peers, rounds));
    let mariadb_shop = LazyCell::new(|| mariadb.shop(orders));
    let mut shop = None;
    for part in Part::value_variants().iter().filter(|part| parts.is_empty() || parts.contains(part)) {
        let mut shop = || shop.get_or_insert_with(|| stage.shop(orders)).clone();
        match part {
            Part::Load => load::on_loopback(&stage, &shop()),
            Part::SlowLoad => load::over_the_slow_link(&stage, &shop()),
            Part::Verify => load::and_verify(&stage, &shop()),
            Part::Bulk => drain::bulk(&stage, &shop(), orders),
            Part::Pgbench => drain::pgbench(&stage, transactions),
            Part::Latency => latency::measure(&stage),
            Part::Idle => footprint::idle(&stage, *rest),
            Part::Tables => load::many_tables(&stage),
            Part::Memory => footprint::under_a_limit(&stage),
            Part::Fleet => fleet::measure_control_plane(&stage, agents.into(), *rest),
            Part::MariadbLoad => mariadb.load(mariadb_shop.clone()),
            Part::Across => across::load(&stage, &mariadb_shop),
            Part::MariadbDrain => mariadb.drain_transfers(),
            Part::MariadbCascades => mariadb.drain_cascades(),
            Part::Failover => mariadb.fail_over(),
        }
    }
}
