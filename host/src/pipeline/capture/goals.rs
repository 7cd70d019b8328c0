//! What an operator can ask of one target.

use sqlflow_batch::NamePattern;
use sqlflow_control::api::agent::{Achievement, Goal};
use sqlflow_control::status::{EventKind, Fault, Verification};

use super::jobs::Request;
use super::target_tasks::TargetTasks;
use crate::pipeline::messages::Amendment;
use crate::pipeline::set_aside::names_row;

impl TargetTasks {
    pub async fn reach(&self, goal: Goal, is_whole_pipeline: bool) -> Result<Achievement, Fault> {
        let monitor = &self.monitor;
        let copies_once = monitor.view().copies_once;
        match goal {
            Goal::Started => monitor.started().await?,
            Goal::Loaded => monitor.loaded().await?,
            Goal::CaughtUp => {
                let head = monitor.caught_up().await?;
                // The source is told before a command ends, unless another target may hold its log back.
                if is_whole_pipeline {
                    monitor.released(head).await?;
                }
            }
            Goal::Verify { tables, repair: false } => {
                return self.verify(tables.is_empty(), tables).await.map(Verification::into);
            }
            Goal::Verify { .. } | Goal::Reload { .. } | Goal::Skip if copies_once => return Err(no_stream()),
            Goal::Verify { tables, repair: true } => return self.repair(tables).await.map(Verification::into),
            Goal::Reload { tables } => {
                self.amend(Amendment::Reload(tables)).await?;
                monitor.loaded().await?;
            }
            Goal::Skip => return self.skip().await.map(Achievement::from),
            // It has readied its target by itself.
            Goal::Cutover { .. } if copies_once => monitor.loaded().await?,
            Goal::Cutover { force } => return self.request(Request::Cutover { force }).await,
        }
        Ok(Achievement::default())
    }

    async fn verify(&self, is_conclusive: bool, tables: Vec<String>) -> Result<Verification, Fault> {
        // So that the stream is held only for a moment.
        self.monitor.caught_up().await?;
        let Achievement { mut verifications, .. } = self.request(Request::Verify { tables, is_conclusive }).await?;
        Ok(verifications.pop().expect("a verify gives one"))
    }

    async fn repair(&self, patterns: Vec<String>) -> Result<Verification, Fault> {
        let is_conclusive = patterns.is_empty();
        let found = match self.verify(is_conclusive, patterns.clone()).await {
            // The stream cannot get to where the two could be compared, but a repair does not need it to.
            Err(fault) if fault.code == "diverged" || names_row(&fault.message) => {
                self.amend(Amendment::Repair(patterns.clone())).await?;
                return self.verify(is_conclusive, patterns).await;
            }
            found => found?,
        };
        let has_rows_aside = self.monitor.view().standing.as_ref().is_some_and(|standing| standing.rows_aside > 0);
        if found.differences.is_empty() && !has_rows_aside {
            return Ok(found);
        }
        let differing = found.differences.iter().map(|it| NamePattern::exactly(&[&it.schema, &it.name]));
        let tables = if has_rows_aside { patterns } else { differing.collect() };
        self.amend(Amendment::Repair(tables.clone())).await?;
        let Verification { differences, mut unsettled, wire_bytes, .. } =
            self.verify(is_conclusive && found.unsettled.is_empty(), tables).await?;
        unsettled.extend(found.unsettled);
        Ok(Verification {
            differences,
            unsettled,
            wire_bytes: found.wire_bytes + wire_bytes,
            repaired: found.differences,
            ..found
        })
    }

    async fn skip(&self) -> Result<Vec<String>, Fault> {
        let Err(fault) = self.monitor.caught_up().await else { return Ok(Vec::new()) };
        if !names_row(&fault.message) {
            return Err(fault);
        }
        let lines = self.amend(Amendment::SetAside(fault.clone())).await?;
        self.monitor.record(EventKind::RowSetAside, fault.message);
        Ok(lines)
    }
}

pub fn no_stream() -> Fault {
    let message = "with capture = \"none\", the target cannot catch up: it lacks what was written after its copy";
    Fault::needs_operator("no-stream", message).with_advice(
        "A finished copy is ready for writes as it is. For a newer one, reset the pipeline and run it again.",
    )
}
