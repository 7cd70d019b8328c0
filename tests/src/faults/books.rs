//! A bank's tables, and the audit that shows whether each transfer is there once and whole. The SQL suits each engine.

pub const TABLES: &str = include_str!("../../fixtures/bank.sql");

pub(super) const ACCOUNTS: u32 = 1000;
const BRANCHES: u32 = 100;

/// In one snapshot: the accounts whose balance is what their transfers make it, and the transfers.
///
/// A transfer that is skipped whole shows at the next change of either account, which brings the source's balance.
pub const AUDIT: &str = "
    WITH entry (id, amount) AS (SELECT payee, amount FROM transfer UNION ALL SELECT payer, -amount FROM transfer),
         moved AS (SELECT id, sum(amount) AS amount FROM entry GROUP BY id)
    SELECT count(*), (SELECT count(*) FROM transfer)
    FROM account LEFT JOIN moved USING (id) WHERE balance = coalesce(amount, 0)";

/// Creates the tables, with empty accounts.
pub fn opening() -> String {
    let accounts: Vec<_> = (1..=ACCOUNTS).map(|id| format!("({id}, 0)")).collect();
    let branches: Vec<_> = (1..=BRANCHES).map(|id| format!("({id}, 'branch {id}')")).collect();
    format!(
        "{TABLES} INSERT INTO account VALUES {}; INSERT INTO branch VALUES {}",
        accounts.join(","),
        branches.join(",")
    )
}

/// How many transfers the row of an [`AUDIT`] counts, if it shows the books balanced.
pub fn balanced_transfers(row: &str) -> Result<u64, String> {
    let figures = row.split_once('|').and_then(|(left, right)| Some((left.parse().ok()?, right.parse().ok()?)));
    match figures {
        Some((ACCOUNTS, transfers)) => Ok(transfers),
        Some((agreeing, transfers)) => Err(format!(
            "the books do not balance: there are {agreeing} of {ACCOUNTS} accounts that agree with the {transfers} transfers"
        )),
        None => Err(format!("the audit gave {row:?}")),
    }
}
