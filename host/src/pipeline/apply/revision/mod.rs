//! What a revision of the source's catalog means for one target: the tables that it would make of the old catalog are
//! compared with those that it would make of the new.

mod columns;
mod tables;

use std::collections::{BTreeMap, BTreeSet};

use sqlflow_control::status::Fault;

use super::claim::Claim;
use crate::pipeline::catalog::{Families, subset};
use crate::pipeline::checkpoint::{Applied, Checkpoint, Method, Pending, Plan, Remnants, Stage, edit};
use crate::pipeline::database::{TargetDatabase, require_ready};
use crate::pipeline::faults::{not_alterable, out_of_step};
use crate::pipeline::mapping::Mapping;
use crate::pipeline::shaping::{Seal, Shaped};
use crate::sandbox::Target;
use crate::sandbox::model::{Alteration, Catalog, Edit, Revision, Succession, Table, TableId};

struct Planner<'a> {
    checkpoint: &'a Checkpoint,
    revision: &'a Revision,
    successions: BTreeMap<TableId, &'a Succession>,
    /// The target's tables as they are, as they would have been made, and as they would be made now.
    present: &'a Mapping,
    was: Design,
    now: Design,
    remnants: Remnants,
    marks: BTreeMap<TableId, Pending>,
    /// By their old ids, the pending tables whose chunks are of no more use.
    restarted: BTreeSet<TableId>,
    steps: Vec<Alteration>,
    notes: Vec<String>,
}

struct Design {
    shaped: Shaped,
    mapping: Mapping,
}

pub async fn plan(
    database: &TargetDatabase,
    claim: &mut Claim,
    revision: &Revision,
    seal: &Seal,
) -> Result<Plan, Fault> {
    let Claim { writer, checkpoint, is_alterable, .. } = claim;
    let old = checkpoint.catalog();
    let has_failed_over = revision.position.source != checkpoint.applied.position.source;
    if has_failed_over && !matches!(checkpoint.stage, Stage::Whole { .. }) {
        return Err(Fault::needs_operator("different-server", "the source has failed over before the load was whole")
            .with_advice("Reset the pipeline, and load it again."));
    }
    let mut planner = Planner {
        checkpoint,
        revision,
        successions: revision.successions.iter().map(|it| (it.table, it)).collect(),
        present: &writer.mapping,
        was: Design::of(database, &mut writer.target, &old, &checkpoint.seal).await?,
        now: Design::of(database, &mut writer.target, &revision.catalog, seal).await?,
        remnants: checkpoint.remnants.clone(),
        marks: BTreeMap::new(),
        restarted: BTreeSet::new(),
        steps: Vec::new(),
        notes: Vec::from_iter(has_failed_over.then(|| "the source has failed over, with nothing lost".to_owned())),
    };
    let vacated = planner.follow_tables();
    planner.follow_columns()?;
    planner.follow_partitions();
    planner.restart_loads(database);

    let (what, catalog) = (planner.notes.join("; "), &planner.now.mapping.catalog);
    if checkpoint.is_cut_over && !(planner.steps.is_empty() && planner.marks.is_empty()) {
        return Err(Fault::needs_operator("cut-over", format!("the source has changed since the cutover: {what}"))
            .with_advice("The target takes writes of its own, so it is left as it is. Reset or delete the pipeline."));
    }
    let only_adds = planner.steps.is_empty() && planner.marks.values().all(|it| it.method == Method::Load);
    if !(*is_alterable || only_adds) {
        return Err(not_alterable(&what));
    }
    if *is_alterable && !checkpoint.is_cut_over {
        writer.target.alter(&subset(catalog, |_| false), &Alteration::Create(Vec::new())).await?;
    }
    let is_loaded =
        |id| planner.marks.get(&id).is_some_and(|it| it.method == Method::Load) && !planner.restarted.contains(&id);
    let mut new = subset(catalog, is_loaded);
    new.tables.retain(|table| !vacated.contains(&name(table)));
    if !new.tables.is_empty() {
        require_ready("target", &writer.target.preview(&new, database.replaces_rows()).await?)?;
        if !*is_alterable {
            writer.target.prepare(catalog).await?;
        }
    }
    let altered = planner
        .steps
        .iter()
        .filter_map(|step| if let Alteration::ChangeColumns(it) = step { Some(it.table) } else { None });
    let altered = BTreeSet::from_iter(altered);
    Ok(Plan {
        catalog: subset(catalog, |id| altered.contains(&id)),
        edits: planner.edits(seal)?,
        steps: planner.steps,
        notes: planner.notes,
    })
}

impl Design {
    async fn of(
        database: &TargetDatabase,
        target: &mut Target,
        catalog: &Catalog,
        seal: &Seal,
    ) -> Result<Design, Fault> {
        let mapping =
            Mapping::new(target, &database.dialect().await?, &database.spec, (catalog, seal), |_| true).await?;
        Ok(Design { shaped: seal.shape(catalog)?, mapping })
    }
}

impl<'a> Planner<'a> {
    fn former(&self, id: TableId) -> Option<TableId> {
        self.successions.get(&id).map_or(Some(id), |it| it.former).filter(|id| self.checkpoint.tables.contains_key(id))
    }

    /// The target's tables that stay, as they were and as they are to be. A table comes before its partitions.
    fn pairs(&self) -> Vec<(Table, Table)> {
        let (was, now) = (Families::new(&self.was.mapping.catalog), Families::new(&self.now.mapping.catalog));
        let mut tables = Vec::from_iter(&now.catalog.tables);
        tables.sort_by_key(|table| now.line(table).count());
        let pair = |new: &Table| Some((was.table(self.former(new.id)?)?.clone(), new.clone()));
        tables.into_iter().filter_map(pair).collect()
    }

    fn mark(&mut self, id: TableId, pending: Pending) {
        let pending = pending.after(self.marks.get(&id));
        self.marks.insert(id, pending);
    }

    /// Chunks that were read under one definition do not fit the next.
    fn restart_loads(&mut self, database: &TargetDatabase) {
        let staying = BTreeMap::from_iter(
            self.revision.catalog.tables.iter().filter_map(|it| Some((self.former(it.id)?, it.id))),
        );
        for (old, earlier) in &self.checkpoint.pending {
            match staying.get(old) {
                Some(new) if self.successions.contains_key(new) || self.marks.contains_key(new) => {
                    let pending = self.marks.get(new).map_or(earlier.clone(), |it| it.clone().after(Some(earlier)));
                    self.marks.insert(*new, pending);
                }
                Some(_) => continue,
                None => {}
            }
            self.restarted.insert(*old);
            if let Some(table) = self.was.mapping.table(*old).ok().filter(|_| earlier.method == Method::Stage) {
                self.steps.insert(0, database.staging_removal(table));
            }
        }
    }

    fn edits(&self, seal: &Seal) -> Result<Vec<Edit>, Fault> {
        let (checkpoint, catalog) = (self.checkpoint, &self.revision.catalog);
        let mut edits = checkpoint.replace_catalog(checkpoint.lineage.as_ref().ok_or_else(out_of_step)?, catalog, seal);
        edits.push(edit::applied(&Applied { position: self.revision.position.clone(), ..checkpoint.applied.clone() }));
        edits.push(edit::remnants(&self.remnants));
        let ids = BTreeSet::from_iter(catalog.tables.iter().map(|table| table.id));
        for id in self.restarted.iter().chain(checkpoint.chunks.keys().filter(|id| !ids.contains(id))) {
            edits.extend(checkpoint.forget_chunks(*id).chain([edit::pending(*id, None)]));
        }
        let mut next = checkpoint.clone();
        next.update(&edits);
        edits.extend(next.defer(self.marks.clone(), |id| self.now.mapping.destination(id)));
        Ok(edit::net(edits))
    }
}

fn name(table: &Table) -> (String, String) {
    (table.schema.clone(), table.name.clone())
}

/// Steps that rename things, by way of spare names where one takes the name that another still has.
fn in_safe_order<N: Clone>(
    renamings: Vec<(N, N)>,
    is_same: impl Fn(&N, &N) -> bool,
    spare: impl Fn(&N) -> N,
) -> Vec<(N, N)> {
    if !renamings.iter().any(|(_, new)| renamings.iter().any(|(old, _)| is_same(old, new))) {
        return renamings;
    }
    let spares = Vec::from_iter(renamings.iter().map(|(old, _)| spare(old)));
    let out = renamings.iter().zip(&spares).map(|((old, _), spare)| (old.clone(), spare.clone()));
    out.chain(renamings.iter().zip(&spares).map(|((_, new), spare)| (spare.clone(), new.clone()))).collect()
}
