//! The steps of a cutover.

use std::time::Duration;

use sqlflow_control::status::{EventKind, Fault, FaultClass, LastVerify};
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::jobs::Jobs;
use crate::pipeline::interruption::Interruption;
use crate::pipeline::messages::{Command, Standing};
use crate::pipeline::shaping::Censor;
use crate::sandbox::model::{Catalog, Counter};
use crate::wording::counted;

/// The source counts as stopped if it commits nothing to the pipeline's tables for this long.
const QUIET_FOR: Duration = Duration::from_secs(1);

impl Jobs<'_> {
    /// Readies the target of a copy that has no stream, as soon as it is whole.
    pub async fn finish_copy(&mut self, is_asked_for: bool) -> Result<Vec<String>, Interruption> {
        self.monitor.until(|view| view.standing.as_ref().is_some_and(|standing| standing.is_whole).then_some(())).await;
        if self.checkpoint.is_cut_over {
            let note = "The target already has its copy. To copy again, reset the pipeline.";
            return Ok(Vec::from_iter(is_asked_for.then(|| note.to_owned())));
        }
        let (counters, note) = match self.counters().await {
            Ok((_, counters)) => (counters, None),
            Err(fault) if fault.class == FaultClass::Denied => {
                (Vec::new(), Some(format!("No counter was advanced: {}", fault.message)))
            }
            Err(fault) => return Err(fault.into()),
        };
        Ok(self.command(Command::Cutover(counters)).await?.into_iter().chain(note).collect())
    }

    /// With the catalog as it is now.
    async fn counters(&self) -> Result<(Catalog, Vec<Counter>), Fault> {
        let (mut source, loaded) = (self.source.open().await?, self.checkpoint.catalog());
        let catalog = source.discover().await?;
        let mut counters = source.counters(&catalog).await?;
        Censor::new(self.source, &loaded)?.counters(&loaded, &mut counters);
        Ok((catalog, counters))
    }

    pub async fn cut_over<T>(
        &mut self,
        force: bool,
        reply: &mut oneshot::Sender<T>,
    ) -> Result<Vec<String>, Interruption> {
        self.command(Command::Reopen).await?;
        self.monitor.update(|view| view.is_cut_over = false);
        let watch_source = async {
            let first = self.caught_up().await?;
            sleep(QUIET_FOR).await;
            Ok::<_, Interruption>((first, self.caught_up().await?))
        };
        let (first, last) = tokio::select! {
            standings = watch_source => standings?,
            () = reply.closed() => return Ok(Vec::new()),
        };
        let dangers = dangers(&first, &last, &self.monitor.view().held_columns);
        if !(dangers.is_empty() || force) {
            return Err(Fault::needs_operator("not-safe", format!("it is not safe to switch: {}", dangers.join("; ")))
                .with_advice(
                    "Stop the writers, and mend rows with `verify --repair`. `--force` goes ahead as things are.",
                )
                .into());
        }
        let (catalog, counters) = self.counters().await?;
        let mut lines = self.command(Command::Cutover(counters)).await?;
        self.monitor.update(|view| view.is_cut_over = true);
        lines.extend(self.redefined_tables(&catalog));
        lines.push(match &last.verified {
            None => "The target has never been verified.".to_owned(),
            Some(verified @ LastVerify { changes_applied, .. }) => {
                let changes = last.applied.changes.saturating_sub(*changes_applied);
                format!("The last verify: {verified}, with {} since.", counted(changes, "change"))
            }
        });
        lines.extend(dangers.iter().map(|danger| format!("Forced, though {danger}.")));
        self.monitor.record(EventKind::Cutover, "the target is ready for writes");
        Ok(lines)
    }

    /// It gives way to a table that has to be loaded, which only this task can do.
    async fn caught_up(&self) -> Result<Standing, Interruption> {
        tokio::select! {
            caught_up = self.monitor.caught_up() => drop(caught_up?),
            () = self.monitor.until(|view| view.has_pending_tables().then_some(())) => return Err(Interruption::Reconnect),
        }
        self.monitor.view().standing.clone().ok_or(Interruption::Reconnect)
    }

    fn redefined_tables(&self, now: &Catalog) -> Option<String> {
        let redefined = now.tables.iter().filter(|table| {
            self.checkpoint.tables.get(&table.id).is_some_and(|loaded| loaded.native != table.native)
                || self.checkpoint.remnants.redefined.contains(&table.id)
        });
        let names: Vec<_> = redefined.map(|table| table.label()).collect();
        (!names.is_empty()).then(|| {
            format!(
                "Since the load, the source has changed defaults, constraints or indexes of {}. Those changes are not \
                 copied: make them on the target.",
                names.join(", ")
            )
        })
    }
}

/// From two looks at a target that had caught up.
fn dangers(first: &Standing, last: &Standing, held_columns: &[String]) -> Vec<String> {
    let changes = last.applied.changes - first.applied.changes;
    let differing = last.verified.as_ref().filter(|verified| verified.differing_rows > 0);
    let dangers = [
        (changes > 0 || last.last_committed_at != first.last_committed_at)
            .then(|| format!("the source is still written to ({} while this watched)", counted(changes, "change"))),
        last.describe_rows_aside(),
        (!held_columns.is_empty()).then(|| format!("columns are held back ({})", held_columns.join(", "))),
        differing.map(|verified| format!("in the last verify, {verified}")),
    ];
    dangers.into_iter().flatten().collect()
}
