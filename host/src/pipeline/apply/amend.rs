//! Changes to a target's tables and checkpoint, made while nothing is applied to it.

use std::collections::BTreeMap;

use sqlflow_control::status::Fault;
use sqlflow_control::time::Timestamp;

use super::claim::Claim;
use super::revision;
use crate::pipeline::catalog::Families;
use crate::pipeline::checkpoint::{Method, Pending, Stage, edit, spread};
use crate::pipeline::database::TargetDatabase;
use crate::pipeline::faults::not_alterable;
use crate::pipeline::messages::Amendment;
use crate::pipeline::set_aside::{MAX_ROWS_ASIDE, SetAsideRow, names_row_of};
use crate::sandbox::model::{Revision, TableId};

impl Claim {
    /// Returns lines for the operator. A fault leaves the target as it was. A plan may remain to be carried out.
    pub async fn amend(&mut self, database: &TargetDatabase, amendment: Amendment) -> Result<Vec<String>, Fault> {
        let checkpoint = &self.checkpoint;
        let (revision, seal) = match amendment {
            Amendment::Revise { from, revision, seal } if from == checkpoint.applied.position.order.key() => {
                (*revision, seal)
            }
            Amendment::Revise { .. } => return Ok(Vec::new()),
            Amendment::Reseal(seal) => {
                let position = checkpoint.applied.position.clone();
                (
                    Revision { catalog: checkpoint.catalog(), successions: Vec::new(), dropped: Vec::new(), position },
                    seal,
                )
            }
            Amendment::Reload(patterns) => {
                return self.load_again(&patterns, Pending::new(Method::Stage, "a reload was asked for")).await;
            }
            Amendment::Repair(patterns) => {
                return self.load_again(&patterns, Pending::new(Method::Level, "it is being repaired")).await;
            }
            Amendment::SetAside(fault) => return self.set_aside(fault).await,
        };
        if seal.history.revisions == checkpoint.seal.history.revisions + 1 {
            let plan = revision::plan(database, self, &revision, &seal).await?;
            self.commit(&[edit::plan(Some(&plan)), edit::steps_done(0)]).await?;
        }
        Ok(Vec::new())
    }

    /// Returns its notes.
    pub async fn carry_out_plan(&mut self) -> Result<Vec<String>, Fault> {
        let Some(plan) = self.checkpoint.plan.clone() else { return Ok(Vec::new()) };
        for (number, step) in plan.steps.iter().enumerate().skip(self.checkpoint.steps_done) {
            let explain = |fault: Fault| Fault {
                message: format!("following the source ({}): {}", plan.notes.join("; "), fault.message),
                ..fault
            };
            self.writer.target.alter(&plan.catalog, step).await.map_err(explain)?;
            self.commit(&[edit::steps_done(number + 1)]).await?;
        }
        self.commit(&[&plan.edits[..], &[edit::plan(None)]].concat()).await.map(|()| plan.notes)
    }

    /// What a first load has left unfinished goes on beside the stream, from later snapshots.
    pub async fn defer_unfinished(&mut self) -> Result<(), Fault> {
        let (checkpoint, destination) = (&self.checkpoint, |id| self.writer.mapping.destination(id));
        let mut unfinished = checkpoint.uncopied_tables();
        spread(&mut unfinished, &checkpoint.links(destination));
        let pending = Pending::new(Method::Load, "its first load goes on");
        let edits = Vec::from_iter(
            unfinished
                .into_iter()
                .filter(|id| !checkpoint.pending.contains_key(id))
                .map(|id| edit::pending(id, Some(&pending))),
        );
        self.commit(&edits).await
    }

    async fn load_again(&mut self, patterns: &[String], pending: Pending) -> Result<Vec<String>, Fault> {
        let (checkpoint, mapping) = (&self.checkpoint, &self.writer.mapping);
        if !self.is_alterable {
            return Err(not_alterable("a reload or a repair replaces rows"));
        }
        if checkpoint.is_cut_over {
            let fault = Fault::needs_operator(
                "cut-over",
                "the target takes writes of its own, which the source's rows would replace",
            );
            return Err(fault.with_advice("To load it again all the same, reset the pipeline."));
        }
        if checkpoint.stage < Stage::Indexed {
            return Err(
                Fault::needs_operator("not-loaded", "the first load is still under way").with_advice("Wait for it.")
            );
        }
        let chosen = Families::new(&checkpoint.catalog()).chosen(patterns)?;
        let marks = BTreeMap::from_iter(chosen.iter().map(|id| (*id, pending.clone())));
        let mut rows_aside = checkpoint.rows_aside.clone();
        rows_aside.retain(|aside| chosen.iter().all(|id| mapping.destination(*id) != aside.table));
        let mut edits = checkpoint.defer(marks, |id| mapping.destination(id));
        edits.extend((rows_aside != checkpoint.rows_aside).then(|| edit::rows_aside(&rows_aside)));
        self.commit(&edits).await.map(|()| Vec::new())
    }

    async fn set_aside(&mut self, Fault { message, .. }: Fault) -> Result<Vec<String>, Fault> {
        let mapping = &self.writer.mapping;
        let is_named = |id: &TableId| {
            [mapping.unmapped(*id), mapping.table(*id).ok()].into_iter().flatten().any(|it| names_row_of(&message, it))
        };
        let Some(table) = self.checkpoint.tables.keys().copied().find(is_named).map(|id| mapping.destination(id))
        else {
            return Err(Fault::needs_operator(
                "no-refused-row",
                format!("the pipeline's fault names no row: {message}"),
            ));
        };
        let mut rows_aside = self.checkpoint.rows_aside.clone();
        if rows_aside.iter().any(|aside| aside.refusal == message) {
            let fault = Fault::needs_operator(
                "no-refused-row",
                format!("that row is set aside already, and yet refused: {message}"),
            );
            return Err(fault.with_advice("Mend the target, or reload the table."));
        }
        if rows_aside.len() >= MAX_ROWS_ASIDE {
            return Err(Fault::needs_operator("too-many", format!("{MAX_ROWS_ASIDE} rows are set aside already"))
                .with_advice("Mend the target, then bring them back with `verify --repair`."));
        }
        let line = format!("Set aside: {message}");
        rows_aside.push(SetAsideRow { table, refusal: message, at: Timestamp::now() });
        self.commit(&[edit::rows_aside(&rows_aside)]).await.map(|()| vec![line])
    }
}
