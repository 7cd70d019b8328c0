//! Becoming the target's one writer, and readying the target for a load.

use std::collections::BTreeSet;

use sqlflow_control::status::Fault;

use super::load::TABLES_EMPTIED_AT_ONCE;
use super::writer::{Scope, Writer};
use crate::pipeline::checkpoint::{Applied, Checkpoint, Stage, edit};
use crate::pipeline::database::{TargetDatabase, require_ready};
use crate::pipeline::messages::{Amendment, Requester};
use crate::pipeline::shaping::Seal;
use crate::sandbox::Target;
use crate::sandbox::model::{Catalog, Changes, Edit, Position, TableId};

pub struct Claimant {
    pub database: TargetDatabase,
    pub requester: Requester,
    name: String,
    has_claimed: bool,
}

/// An instance that may write in `epoch`, with the checkpoint as it stands.
pub struct Claim {
    pub writer: Writer,
    pub epoch: u64,
    pub checkpoint: Checkpoint,
    pub is_alterable: bool,
}

/// What an amendment did, or why it was refused.
pub type Amended = Result<Vec<String>, Fault>;

impl Claimant {
    pub fn new(database: TargetDatabase) -> Claimant {
        Claimant {
            database,
            requester: Requester::default(),
            name: hex::encode(rand::random::<[u8; 16]>()),
            has_claimed: false,
        }
    }

    pub async fn look(&self) -> Result<(Target, Checkpoint), Fault> {
        let mut target = self.database.open().await?;
        let checkpoint = Checkpoint::of(&mut target).await?;
        let Requester { term, siblings } = &self.requester;
        if term.is_some() && checkpoint.term > *term {
            return Err(Fault::needs_operator("fenced", "another agent has taken over this pipeline's target")
                .with_advice("Check that this agent reaches the control plane, which tells it what to run."));
        }
        if let Some(other) = checkpoint.target.as_ref().filter(|owner| siblings.contains(owner)) {
            return Err(Fault::needs_operator("same-target", format!("this database is already the target {other}"))
                .with_advice(
                    "Correct the URL, or remove this target. To reuse a name, first rename the target that has it.",
                ));
        }
        // Otherwise two copies would take the target from each other at every restart.
        if self.has_claimed && checkpoint.writer.as_ref() != Some(&self.name) {
            let message =
                "another copy of this pipeline has taken over the target, or the target was reset or restored";
            return Err(Fault::needs_operator("fenced", message)
                .with_advice("Run only one copy. Starting this one again takes the target back."));
        }
        Ok((target, checkpoint))
    }

    /// Takes over a target that has begun to load. Tables that `pass` cannot finish are left for later, or emptied.
    pub async fn resume(
        &mut self,
        mut target: Target,
        seen: &Checkpoint,
        pass: Option<u64>,
        amendment: Option<Amendment>,
    ) -> Result<(Claim, Amended), Fault> {
        let (epoch, checkpoint) = self.claim(&mut target, seen).await?;
        let (database, is_alterable) = (&self.database, self.database.is_alterable(&mut target).await?);
        let is_plain = amendment.is_none() && checkpoint.plan.is_none();
        let writer =
            Writer::join(database, target, epoch, &checkpoint, &if is_plain { Scope::Live } else { Scope::NONE })
                .await?;
        let mut claim = Claim { writer, epoch, checkpoint, is_alterable };
        let mut amended = Ok(Vec::new());
        if claim.checkpoint.plan.is_some() {
            amended = Ok(claim.carry_out_plan().await?);
            claim.rejoin(database, &Scope::NONE).await?;
        }
        if let Some(amendment) = amendment {
            match (claim.amend(database, amendment).await, &mut amended) {
                (Ok(lines), Ok(all)) => all.extend(lines.into_iter().chain(claim.carry_out_plan().await?)),
                (refused, _) => amended = refused,
            }
        }
        if !is_plain {
            claim.rejoin(database, &Scope::Live).await?;
        }
        if claim.checkpoint.stage == Stage::Loading
            && is_alterable
            && pass.is_none()
            && !claim.checkpoint.seal.copies_once
        {
            claim.defer_unfinished().await?;
        } else if claim.checkpoint.stage == Stage::Loading {
            claim
                .empty(claim.checkpoint.stale_tables(pass, claim.writer.mapping.feeders().into_values().collect()))
                .await?;
        }
        Ok((claim, amended))
    }

    /// Makes the tables of a new target. Also returns what the target leaves out.
    pub async fn prepare(
        &mut self,
        lineage: &str,
        catalog: &Catalog,
        seal: &Seal,
    ) -> Result<(Claim, Vec<String>), Fault> {
        let (mut target, seen) = self.look().await?;
        if seen.stage != Stage::Preparing {
            return Err(moved());
        }
        let mut mapping = self.database.mapping(&mut target, catalog, seal).await?;
        let plan = target.preview(&mapping.catalog, self.database.replaces_rows()).await?;
        require_ready("target", &plan)?;
        let (epoch, checkpoint) = self.claim(&mut target, &seen).await?;
        target.prepare(&mapping.catalog).await?;
        target.join(epoch, &mapping.catalog).await?;
        let notes = [plan.notes, std::mem::take(&mut mapping.notes)].concat();
        let is_alterable = self.database.is_alterable(&mut target).await?;
        let mut claim = Claim { writer: Writer::new(target, mapping), epoch, checkpoint, is_alterable };
        claim.commit(&claim.checkpoint.replace_catalog(lineage, catalog, seal)).await?;
        Ok((claim, notes))
    }

    /// Rows are replaced only now, when the source is known to be able to supply new ones.
    pub async fn begin(&self, mut claim: Claim, position: Position) -> Result<(), Fault> {
        if self.database.replaces_rows() {
            claim.empty(claim.checkpoint.leaves().map(|table| table.id).collect()).await?;
        }
        claim.commit(&[edit::stage(Stage::Loading), edit::applied(&Applied { position, changes: 0 })]).await
    }

    async fn claim(&mut self, target: &mut Target, seen: &Checkpoint) -> Result<(u64, Checkpoint), Fault> {
        let epoch = target.claim(&edit::claim(&self.name, &self.database.spec.name, self.requester.term)).await?;
        self.has_claimed = true;
        // An earlier writer could commit until this moment.
        let checkpoint = Checkpoint::of(target).await?;
        let is_new = |checkpoint: &Checkpoint| checkpoint.stage == Stage::Preparing;
        if checkpoint.lineage != seen.lineage || is_new(&checkpoint) != is_new(seen) {
            return Err(moved());
        }
        Ok((epoch, checkpoint))
    }
}

impl Claim {
    /// With any others that share a table on the target with them.
    async fn empty(&mut self, tables: BTreeSet<TableId>) -> Result<(), Fault> {
        let mut feeders = Vec::from_iter(self.writer.mapping.feeders());
        feeders.retain(|(_, feeders)| feeders.iter().any(|id| tables.contains(id)));
        for group in feeders.chunks(TABLES_EMPTIED_AT_ONCE) {
            self.writer.target.apply(&[], &Changes::Truncate(group.iter().map(|(id, _)| *id).collect())).await?;
            let emptied = group.iter().flat_map(|(_, feeders)| feeders);
            let edits: Vec<_> = emptied.flat_map(|table| self.checkpoint.forget_chunks(*table)).collect();
            self.commit(&edits).await?;
        }
        Ok(())
    }

    async fn rejoin(&mut self, database: &TargetDatabase, scope: &Scope) -> Result<(), Fault> {
        self.writer = Writer::join(database, database.open().await?, self.epoch, &self.checkpoint, scope).await?;
        Ok(())
    }

    pub async fn commit(&mut self, edits: &[Edit]) -> Result<(), Fault> {
        self.writer.target.commit(edits).await?;
        self.checkpoint.update(edits);
        Ok(())
    }
}

fn moved() -> Fault {
    Fault::transient("checkpoint-moved", "another copy of this pipeline is starting on the same target")
        .with_advice("Run only one copy.")
}
