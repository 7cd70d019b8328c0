//! What `verify` has found, for people.

use bytesize::ByteSize;
use sqlflow_control::api::admin::Verified;
use sqlflow_control::status::{Fault, TableDifference, Verification};

use super::output::show;
use crate::wording::counted;

/// `--json` has more.
const KEYS_SHOWN: usize = 100;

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
    let (tables, rows) = (counted(*tables, "table"), counted(*rows, "row"));
    let target = if target == "target" { "The target".to_owned() } else { format!("Target {target}") };
    lines.push(format!("{target} {verdict}: {tables} and {rows} compared{wire}."));
    lines
}

fn describe_table(table: &TableDifference, verdict: &str) -> Vec<String> {
    let TableDifference { missing, extra, changed, has_more, rows, .. } = table;
    let at_least = if *has_more { "at least " } else { "" };
    let (name, missing) = (table.label(), counted(*missing, "row"));
    let head = format!("Table {name} {verdict}: {at_least}{missing} missing, {extra} extra, {changed} changed");
    let keys =
        Vec::from_iter(rows.iter().take(KEYS_SHOWN).map(|row| format!("  {:<8} {}", row.kind.to_string(), row.key)));
    let rest = Some(table.count().saturating_sub(keys.len() as u64))
        .filter(|rest| *rest > 0)
        .map(|rest| format!("  and {rest} more"));
    [head].into_iter().chain(keys).chain(rest).collect()
}
