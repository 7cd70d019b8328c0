//! Money moves between accounts on the source, and every look at the target must find the books balanced.

use sqlflow_tests::{Database, Pgbench, Pipeline, eventually};

pub const TABLES: &str = include_str!("../../fixtures/bank.sql");

const TRANSFER_SCRIPT: &str = concat!("--file=", env!("CARGO_MANIFEST_DIR"), "/fixtures/bank-transfer.sql");

/// In one snapshot: the accounts whose balance is what their transfers make it, and the transfers.
const AUDIT: &str = "
    WITH entry (id, amount) AS (SELECT payee, amount FROM transfer UNION ALL SELECT payer, -amount FROM transfer),
         moved AS (SELECT id, sum(amount) AS amount FROM entry GROUP BY id)
    SELECT count(*), (SELECT count(*) FROM transfer)
    FROM account LEFT JOIN moved USING (id) WHERE balance = coalesce(amount, 0)";

pub struct Bank {
    writer: Pgbench,
    source: Database,
    target: Database,
}

impl Bank {
    /// Creates the tables on the source and starts the transfers.
    pub fn open(pipeline: &Pipeline) -> Bank {
        pipeline.source.sql(TABLES);
        pipeline.source.sql(
            "INSERT INTO account SELECT generate_series(1, 1000), 0;
             INSERT INTO branch SELECT n, 'branch ' || n FROM generate_series(1, 100) n",
        );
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
    let row = database.sql(AUDIT);
    let (balanced_accounts, transfers) = row.split_once('|').unwrap();
    assert_eq!(balanced_accounts, "1000", "accounts that agree with the {transfers} transfers");
    transfers.parse().unwrap()
}
