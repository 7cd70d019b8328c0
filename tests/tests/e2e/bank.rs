//! Money moves between accounts on the source, and every look at the target must find the books balanced.

pub use sqlflow_tests::faults::books::TABLES;
use sqlflow_tests::faults::books::{self, AUDIT};
use sqlflow_tests::{Database, Pgbench, Pipeline, eventually};

const TRANSFER_SCRIPT: &str = concat!("--file=", env!("CARGO_MANIFEST_DIR"), "/fixtures/bank-transfer.sql");

pub struct Bank {
    writer: Pgbench,
    source: Database,
    target: Database,
}

impl Bank {
    /// Creates the tables on the source and starts the transfers.
    pub fn open(pipeline: &Pipeline) -> Bank {
        pipeline.source.sql(&books::opening());
        Bank::reopen(pipeline)
    }

    /// Starts the transfers on tables that exist.
    pub fn reopen(pipeline: &Pipeline) -> Bank {
        let writer = pipeline.source.pgbench(&[TRANSFER_SCRIPT, "--client=2", "--rate=200"]);
        Bank { writer, source: pipeline.source.clone(), target: pipeline.target.clone() }
    }

    /// Asserts that the target shows each transfer whole or not at all, and returns how many it shows.
    #[track_caller]
    pub fn audit(&self) -> u64 {
        audit(&self.target)
    }

    /// Audits the target again and again, until it shows transfers that have yet to be made.
    #[track_caller]
    pub fn audit_until_new_transfers_arrive(&self) {
        let goal = self.source.count("transfer") + 100;
        eventually("new transfers on the target", || self.audit() >= goal);
    }

    #[track_caller]
    pub fn close(self) {
        self.writer.stop();
    }
}

#[track_caller]
pub fn audit(database: &Database) -> u64 {
    match books::balanced_transfers(&database.sql(AUDIT)) {
        Ok(transfers) => transfers,
        Err(finding) => panic!("{finding}"),
    }
}
