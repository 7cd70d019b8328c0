//! The options and reports that `verify`, `reload`, `skip` and `cutover` have with and without a control plane.

use bytesize::ByteSize;
use clap::Args;
use sqlflow_control::api::admin::Verified;
use sqlflow_control::status::{Fault, TableDifference, Verification};

use super::output::show;

pub const CUT_OVER: &str = "The target has all that the source had committed, and is ready for writes.";
pub const RELOADED: &str = "The tables are loaded again, and streaming.";
/// `--json` has more.
const KEYS_SHOWN: usize = 100;

#[derive(Args)]
pub struct TargetChoice {
    /// Only this target
    #[arg(long, value_name = "NAME")]
    pub target: Option<String>,
}

#[derive(Args)]
pub struct VerifyOptions {
    /// Only these tables, as table or schema.table; `*` is a wildcard
    #[arg(long = "table", value_name = "PATTERN")]
    pub tables: Vec<String>,
    /// Give the target the source's rows where they differ
    #[arg(long)]
    pub repair: bool,
    #[command(flatten)]
    pub choice: TargetChoice,
}

#[derive(Args)]
pub struct ReloadOptions {
    /// As table or schema.table; `*` is a wildcard
    #[arg(long = "table", value_name = "PATTERN", required = true)]
    pub tables: Vec<String>,
    #[command(flatten)]
    pub choice: TargetChoice,
}

#[derive(Args)]
pub struct CutoverOptions {
    /// Go ahead though the source is written to, rows or columns are left out, or the last verify found differences
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub choice: TargetChoice,
}

/// It fails unless all is equal.
pub fn show_verdict(json: bool, verified: &Verified) -> anyhow::Result<()> {
    show(json, verified, |verified| verified.targets.iter().flat_map(describe).collect())?;
    let different = Fault::needs_operator("different", "the target is not shown to equal the source");
    anyhow::ensure!(verified.is_equal, different.with_advice("`--repair` mends the rows that differ."));
    Ok(())
}

fn describe(verification: &Verification) -> Vec<String> {
    let Verification { target, tables, rows, wire_bytes, differences, unsettled, repaired } = verification;
    let mut lines = Vec::from_iter(repaired.iter().flat_map(|table| describe_table(table, "was repaired")));
    lines.extend(differences.iter().flat_map(|table| describe_table(table, "differs")));
    lines.extend(unsettled.iter().map(|table| {
        format!("Table {table} has no snapshots, so it can be compared only while nothing writes to it.")
    }));
    let verdict = if verification.is_equal() { "equals the source" } else { "differs from the source" };
    let wire = if *wire_bytes > 0 { format!(", with {} on the wire", ByteSize(*wire_bytes)) } else { String::new() };
    lines.push(format!("Target {target} {verdict}: {tables} tables and {rows} rows compared{wire}."));
    lines
}

fn describe_table(table: &TableDifference, verdict: &str) -> Vec<String> {
    let TableDifference { missing, extra, changed, has_more, rows, .. } = table;
    let at_least = if *has_more { "at least " } else { "" };
    let head = format!(
        "Table {} {verdict}: {at_least}{missing} rows missing, {extra} extra, {changed} changed",
        table.label()
    );
    let keys =
        Vec::from_iter(rows.iter().take(KEYS_SHOWN).map(|row| format!("  {:<8} {}", row.kind.to_string(), row.key)));
    let rest = Some(table.count().saturating_sub(keys.len() as u64))
        .filter(|rest| *rest > 0)
        .map(|rest| format!("  and {rest} more"));
    [head].into_iter().chain(keys).chain(rest).collect()
}
