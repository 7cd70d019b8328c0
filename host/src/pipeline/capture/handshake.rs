//! How every link begins: capture learns where the target stands, and prepares both databases if it is new.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sqlflow_control::status::{EventKind, Fault, FaultClass};
use sqlflow_relay::spool::Point;
use sqlflow_relay::transfer::Ticket;

use super::load::Pass;
use super::recovery::RELOAD_ALONE;
use super::runner::Runner;
use super::{Answer, Mode};
use crate::pipeline::checkpoint::{Checkpoint, Stage};
use crate::pipeline::database::require_ready;
use crate::pipeline::faults::out_of_step;
use crate::pipeline::folder::{Origin, Side};
use crate::pipeline::interruption::Interruption;
use crate::pipeline::messages::{Command, Inbox, Notice, Outbox, Requester};
use crate::pipeline::shaping::{Seal, shape};
use crate::pipeline::tamper_check::require_untampered;
use crate::pipeline::{needs, upkeep};
use crate::sandbox::Source;
use crate::sandbox::model::{Catalog, Order, Plan};

/// The code with which a source refuses another's position.
const DIFFERENT_SERVER: &str = "different-server";
/// The code with which it refuses to touch the set-up of another lineage.
const NAME_IN_USE: &str = "name-in-use";
/// How long a new target waits for another to tell which set-up on the source is the pipeline's.
const LINEAGE_WAIT: Duration = Duration::from_secs(10);

/// A target that this link's apply side has claimed.
pub struct Claimed {
    pub checkpoint: Box<Checkpoint>,
    pub spool_tail: Point,
    pub ticket: Ticket,
    pub writers: usize,
    pub is_alterable: bool,
}

impl Runner {
    pub async fn handshake(
        &mut self,
        mut lineage: Option<String>,
        commands: &mut Outbox<Command>,
        notices: &mut Inbox<Notice>,
    ) -> Result<Claimed, Interruption> {
        loop {
            let siblings = self.shared.siblings(&self.monitor).iter().map(|other| other.target.clone()).collect();
            let requester = Requester { term: self.source.term, siblings };
            let (pass, amendment) =
                (self.pass.as_ref().map(|pass| pass.id), self.amending.as_ref().map(|it| it.amendment.clone()));
            commands.send(Command::Open { lineage, pass, requester, amendment }).await?;
            let checkpoint = match notices.news().await? {
                Notice::Claimed { checkpoint, spool_tail, ticket, writers, is_alterable, amended } => {
                    self.conclude_amendment(amended)?;
                    require_untampered(&self.source, self.origin.as_ref(), &checkpoint).await?;
                    return Ok(Claimed { checkpoint, spool_tail, ticket, writers, is_alterable });
                }
                Notice::Unclaimed(checkpoint) => checkpoint,
                _ => return Err(out_of_step().into()),
            };
            self.feed.close();
            self.pass = None;
            // If it has lost its checkpoint, this may be a mistake in its URL, and the right database still needs the log.
            let is_lost = self.origin.is_some() && checkpoint.lineage.is_none();
            let is_unbegun = checkpoint.stage == Stage::Preparing && !is_lost;
            self.monitor.update(|view| (view.standing, view.is_unbegun) = (None, is_unbegun));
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

    /// An operator's is answered. Any other is the pipeline's own, which cannot go on without it.
    fn conclude_amendment(&mut self, amended: Answer) -> Result<(), Fault> {
        let Some(reply) = self.amending.take().and_then(|amending| amending.reply) else {
            let lines = amended?;
            lines.iter().for_each(|line| self.monitor.record(EventKind::SchemaChanged, line));
            self.shared.note(lines.iter().map(|line| format!("Following the source: {line}.")).collect());
            return Ok(());
        };
        reply.send(amended).ok();
        Ok(())
    }

    /// A namesake that reads another source must not fence out the target's rightful writer. Other faults can wait:
    /// a running copy of this pipeline causes some, and they are met again when the stream opens.
    async fn require_same_source(&mut self, checkpoint: &Checkpoint) -> Result<(), Fault> {
        self.source.history = checkpoint.seal.history.clone().into();
        Seal::succeeding(&self.source, &checkpoint.seal, &checkpoint.catalog())?;
        require_untampered(&self.source, self.origin.as_ref(), checkpoint).await?;
        if checkpoint.seal.copies_once {
            return Ok(());
        }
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
    ) -> Result<(String, Arc<Pass>), Interruption> {
        if self.shared.mode == Mode::Errand {
            let fault = Fault::needs_operator("not-loaded", "this pipeline has not loaded its target");
            return Err(fault.with_advice("Run it with `sqlflow run` first.").into());
        }
        self.source.history = Arc::default();
        let mut source = self.source.open().await?;
        let catalog = Arc::new(source.discover().await?);
        needs::reserve_for_tables(Side::Capture, &self.source.memory, &catalog.tables)?;
        needs::reserve_for_load(Side::Capture, &self.source.memory, &self.source.site)?;
        shape(&catalog, &self.source.spec.shaping(), &self.source.history)?;
        let (known_lineage, plan) = self.preview(&mut source, &catalog, earlier_lineage).await?;
        require_ready("source", &plan)?;

        let origin =
            Origin { lineage: self.shared.settle_lineage(known_lineage)?, catalog, seal: Seal::of(&self.source)? };
        let Origin { lineage, catalog, seal } = origin.clone();
        commands.send(Command::Prepare { lineage, catalog, seal }).await?;
        let Notice::Prepared { notes: target_notes, is_alterable } = notices.news().await? else {
            return Err(out_of_step().into());
        };
        self.save_origin(origin.clone())?;
        let Origin { lineage, catalog, seal } = origin;

        let turn = self.shared.preparing.lock().await;
        self.monitor.update(|view| view.is_unbegun = false);
        let joined = if seal.copies_once {
            self.shared.note([&plan.notes[..], &catalog.notes].concat());
            Some(source.new_snapshot().await?)
        } else if self.may_have_begun_sibling() {
            source.join(&catalog, &lineage).await?
        } else {
            None
        };
        let snapshot = match joined {
            Some(snapshot) => snapshot,
            None => {
                let (snapshot, ran) = source.prepare(&catalog, &lineage).await?;
                self.shared
                    .note(upkeep::ran_on_the_source(&ran).chain(plan.notes).chain(catalog.notes.clone()).collect());
                snapshot
            }
        };
        drop(turn);
        self.shared.note(target_notes);

        let mut start = snapshot.position.clone();
        if seal.copies_once {
            // No stream will come, and so every chunk must count as level with the start.
            start.order = Order { major: u64::MAX, minor: u64::MAX };
        }
        commands.send(Command::Begin(start)).await?;
        let (max_age, mut splits) =
            ((is_alterable && !seal.copies_once).then(|| self.source.site.snapshot_age()), BTreeMap::new());
        let pass = Pass::new(source, snapshot, catalog.tables.clone(), &mut splits, max_age).await?;
        self.source.folder().target(&self.monitor.target).save_splits(&splits)?;
        Ok((lineage, pass))
    }

    /// Also gives the lineage under which the source may already be set up.
    async fn preview(
        &mut self,
        source: &mut Source,
        catalog: &Catalog,
        earlier_lineage: Option<String>,
    ) -> Result<(Option<String>, Plan), Fault> {
        let lineage = self.shared.lineage().filter(|_| self.origin.is_none()).or(earlier_lineage);
        match source.preview(catalog, lineage.as_deref()).await {
            Err(fault) if lineage.is_none() && self.origin.is_some() && fault.code == NAME_IN_USE => {
                let message = "this target had begun to load, but the database at its URL has no checkpoint";
                Err(Fault::needs_operator("checkpoint-missing", message)
                    .with_advice(format!("Correct the URL. {RELOAD_ALONE}")))
            }
            Err(fault) if lineage.is_none() && self.may_have_begun_sibling() && fault.code == NAME_IN_USE => {
                let lineage = self.shared.await_lineage(LINEAGE_WAIT).await.ok_or(fault)?;
                *source = self.source.open().await?;
                source.preview(catalog, Some(&lineage)).await.map(|plan| (Some(lineage), plan))
            }
            plan => Ok((lineage, plan?)),
        }
    }

    fn may_have_begun_sibling(&self) -> bool {
        self.shared.siblings(&self.monitor).iter().any(|other| !other.view().is_unbegun)
    }
}
