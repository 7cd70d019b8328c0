//! How every link begins: capture learns where the target stands, and prepares both databases if it is new.

use std::sync::Arc;

use sqlflow_control::status::{Fault, FaultClass};
use sqlflow_relay::spool::Point;

use super::Mode;
use super::load::Pass;
use super::runner::Runner;
use crate::pipeline::checkpoint::{Checkpoint, Stage};
use crate::pipeline::database::require_ready;
use crate::pipeline::folder::{Origin, Side};
use crate::pipeline::messages::{Command, Inbox, Notice, Outbox};
use crate::pipeline::needs;
use crate::pipeline::setback::{Setback, out_of_step};

/// The code with which a source refuses another's position.
const DIFFERENT_SERVER: &str = "different-server";

impl Runner {
    /// Returns the checkpoint of the claimed target, the tail of the apply spool, and its count of writers.
    pub async fn meet(
        &mut self,
        mut lineage: Option<String>,
        commands: &mut Outbox<Command>,
        notices: &mut Inbox<Notice>,
    ) -> Result<(Box<Checkpoint>, Point, usize), Setback> {
        loop {
            commands.send(Command::Open { lineage, pass: self.pass.as_ref().map(|pass| pass.id) }).await?;
            let checkpoint = match notices.news().await? {
                Notice::Claimed { checkpoint, spool_tail, writers } => return Ok((checkpoint, spool_tail, writers)),
                Notice::Unclaimed(checkpoint) => checkpoint,
                _ => return Err(out_of_step().into()),
            };
            self.feed.close().await;
            self.pass = None;
            lineage = if checkpoint.stage == Stage::Preparing {
                let (lineage, pass) = self.prepare(checkpoint.lineage, commands, notices).await?;
                self.pass = Some(pass);
                Some(lineage)
            } else {
                self.require_same_source(&checkpoint).await?;
                checkpoint.lineage
            };
        }
    }

    /// A namesake that reads another source must not fence out the target's rightful writer. Other faults can wait:
    /// a running copy of this pipeline causes some, and they are met again when the stream opens.
    async fn require_same_source(&mut self, checkpoint: &Checkpoint) -> Result<(), Fault> {
        match self.source.open().await?.verify(&checkpoint.catalog(), &checkpoint.applied.position).await {
            Err(fault) if fault.code == DIFFERENT_SERVER || fault.class == FaultClass::Transient => Err(fault),
            _ => Ok(()),
        }
    }

    /// The source is changed last, so that no mistake on the target leaves it retaining its log.
    async fn prepare(
        &mut self,
        earlier_lineage: Option<String>,
        commands: &mut Outbox<Command>,
        notices: &mut Inbox<Notice>,
    ) -> Result<(String, Arc<Pass>), Setback> {
        if self.mode == Mode::Cutover {
            let fault = Fault::needs_operator("not-loaded", "this pipeline has not loaded its target");
            return Err(fault.with_advice("Run it with `sqlflow run` first.").into());
        }
        needs::reserve_for_load(Side::Capture, &self.source.memory, &self.source.site)?;
        let mut source = self.source.open().await?;
        let catalog = source.discover().await?;
        let plan = source.preview(&catalog, earlier_lineage.as_deref()).await?;
        require_ready("source", &plan)?;

        let lineage = earlier_lineage.unwrap_or_else(|| hex::encode(rand::random::<[u8; 16]>()));
        commands.send(Command::Prepare { lineage: lineage.clone(), catalog: catalog.clone() }).await?;
        let Notice::Prepared(target_notes) = notices.news().await? else { return Err(out_of_step().into()) };

        let origin = Origin { lineage, catalog };
        self.folder().save_origin(&origin)?;
        let Origin { lineage, catalog } = origin;
        let (snapshot, ran) = source.prepare(&catalog, &lineage).await?;
        let ran = ran.into_iter().map(|statement| format!("  {statement};"));
        let notes = ["Ran on the source:".to_owned()].into_iter().chain(ran).chain(plan.notes);
        self.note(notes.chain(catalog.notes).chain(target_notes).collect());

        commands.send(Command::Begin(snapshot.position.clone())).await?;
        Ok((lineage, Pass::new(source, snapshot, catalog.tables).await?))
    }
}
