//! What a run reports.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use super::{Fault, Options};

#[derive(Clone)]
pub struct Tally {
    pub options: Options,
    pub faults: HashMap<Fault, u64>,
    /// The faults that came while another had yet to be mended.
    pub overlapping: u64,
    /// The rounds after which new transfers reached the target.
    pub recoveries: u64,
    pub slowest_recovery: Duration,
    pub looks: u64,
    /// On the target, at the last look.
    pub transfers: u64,
    pub elapsed: Duration,
}

pub struct Failure {
    pub reason: String,
    pub tally: Tally,
    pub recent_steps: Vec<String>,
    pub recent_logs: String,
}

impl Tally {
    pub(super) fn new(options: Options) -> Tally {
        let (faults, slowest_recovery, elapsed) = Default::default();
        Tally { options, faults, overlapping: 0, recoveries: 0, slowest_recovery, looks: 0, transfers: 0, elapsed }
    }

    pub fn count(&self, kind: Fault) -> u64 {
        self.faults.get(&kind).copied().unwrap_or(0)
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tally { options, overlapping, recoveries, slowest_recovery, looks, transfers, elapsed, .. } = self;
        for kind in Fault::kinds(options.source) {
            writeln!(formatter, "{:>7}  {kind}", self.count(kind))?;
        }
        let faults: u64 = self.faults.values().sum();
        writeln!(formatter, "{faults:>7}  faults in {elapsed:.0?}, {overlapping} of them during another")?;
        writeln!(formatter, "{recoveries:>7}  recoveries, the slowest in {slowest_recovery:.1?}")?;
        writeln!(formatter, "{looks:>7}  balanced looks")?;
        write!(formatter, "{transfers:>7}  transfers")
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Failure { reason, tally, recent_steps, recent_logs } = self;
        writeln!(formatter, "{recent_logs}---- the latest steps\n{}\n----\n{tally}", recent_steps.join("\n"))?;
        write!(formatter, "failed with seed {}: {reason}", tally.options.seed)
    }
}
