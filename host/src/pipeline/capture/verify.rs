//! Compares the two databases as of one position, while writes go on.
//!
//! The stream is held, a snapshot of the source is taken, and the stream is let go exactly as far. Once the target has a
//! snapshot of its own, the stream goes on.

use std::collections::BTreeSet;
use std::time::Duration;

use sqlflow_control::status::{EventKind, LastVerify, TableDifference, Verification};
use sqlflow_control::time::Timestamp;
use tokio::time::timeout;

use super::comparison::{Comparison, Subject};
use super::jobs::Jobs;
use crate::pipeline::catalog::Families;
use crate::pipeline::faults::{not_alterable, out_of_step};
use crate::pipeline::folder::Side;
use crate::pipeline::interruption::Interruption;
use crate::pipeline::messages::Command;
use crate::pipeline::needs;
use crate::pipeline::rpc::Call;

/// The longest that the stream is held for a snapshot.
const SNAPSHOT_WAIT: Duration = Duration::from_secs(10);

impl Jobs<'_> {
    pub async fn verify(&mut self, patterns: &[String], is_conclusive: bool) -> Result<Verification, Interruption> {
        if !self.is_alterable {
            return Err(not_alterable("a comparison reads the target's rows back").into());
        }
        let outcome = match self.compare(patterns, false).await {
            // The target has no snapshots.
            Err(Interruption::Fault(fault)) if fault.code == "source-busy" => self.compare(patterns, true).await,
            outcome => outcome,
        };
        needs::reserve_for_stream(Side::Capture, &self.source.memory)?;
        let record =
            outcome.as_ref().ok().filter(|(it, _)| !it.differences.is_empty() || (is_conclusive && it.is_equal()));
        let record = record.map(|(verification, changes_applied)| LastVerify {
            at: Timestamp::now(),
            differing_rows: verification.differences.iter().map(TableDifference::count).sum(),
            changes_applied: *changes_applied,
        });
        if matches!(outcome, Ok(_) | Err(Interruption::Fault(_))) {
            self.caller.call::<()>(Call::End(record.clone())).await?;
        }
        if let Some(record) = record {
            self.command(Command::Report).await?;
            self.monitor.record(EventKind::Verified, record);
        }
        outcome.map(|(verification, _)| verification)
    }

    /// Also gives how many changes the target had applied.
    async fn compare(
        &mut self,
        patterns: &[String],
        holds_throughout: bool,
    ) -> Result<(Verification, u64), Interruption> {
        let (source, monitor, has_stream) = (self.source, self.monitor, !self.checkpoint.seal.copies_once);
        let (workers, wire_bytes) =
            (needs::reserve_for_load(Side::Capture, &source.memory, &source.site)?, monitor.traffic.wire_bytes());
        let _kept_log = monitor.keep_log();
        let (mut holder, snapshot) = loop {
            let mut holder = source.open().await?;
            if has_stream {
                self.caller.call::<()>(Call::Hold).await?;
            }
            if let Ok(snapshot) = timeout(SNAPSHOT_WAIT, holder.new_snapshot()).await {
                break (holder, snapshot?);
            }
            // A long transaction is in the way, and the stream goes on until that has ended.
            drop(holder);
            self.caller.call::<()>(Call::Release).await?;
            source.open().await?.new_snapshot().await?;
        };
        if has_stream {
            monitor.ask_for_head();
            if !self.caller.call::<bool>(Call::HoldAt(snapshot.position.clone())).await? {
                return Err(out_of_step().into());
            }
        }
        let mapping = self.look().await?;
        if !self.checkpoint.pending.is_empty() {
            return Err(Interruption::Reconnect);
        }
        let catalog = self.checkpoint.catalog();
        let tables = BTreeSet::from_iter(
            Families::new(&catalog).chosen(patterns)?.into_iter().map(|id| mapping.destination(id)),
        );
        let subject = Subject { source, catalog: &catalog, mapping: mapping.clone(), tables, seed: rand::random() };
        self.caller.call::<()>(Call::View { tables: subject.tables.clone(), seed: subject.seed }).await?;
        if !holds_throughout {
            self.caller.call::<()>(Call::Release).await?;
        }

        let survey = subject.survey(&mut holder, snapshot, workers).await?;
        let mut comparison = Comparison::new(&mut self.caller, subject, survey).await?;
        let (tables, rows) =
            (comparison.totals.len() as u64, comparison.totals.values().map(|[own, _]| own.rows).sum());
        let mut verification = Verification { target: monitor.target.clone(), tables, rows, ..Verification::default() };
        for table in comparison.differing() {
            let difference = comparison.describe(table).await?;
            match comparison.survey.was_read_later(table) {
                true => verification.unsettled.push(difference.label()),
                false => verification.differences.push(difference),
            }
        }
        verification.wire_bytes = monitor.traffic.wire_bytes() - wire_bytes;
        Ok((verification, self.checkpoint.applied.changes))
    }
}
