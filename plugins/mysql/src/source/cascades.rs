//! What a parent's deletes and updates do to its children, which the log leaves out.

use foldhash::HashSet;
use sqlflow_sdk::batch::{Operation, RowsBuilder};
use sqlflow_sdk::{Batcher, Cascade, Changes, Fault, Result, Rows};

use super::binlog::{Cell, RELOAD_ADVICE};
use super::decoder::read;
use super::mark::Mark;
use super::scope::{Scope, Watched};
use crate::form::Form;
use crate::native::{Action, CascadingKey};

/// The cascades that the rows of one event set off.
pub struct Cascades<'a, 'c> {
    parent: &'a Watched,
    is_update: bool,
    pending: Vec<Pending<'a, 'c>>,
}

/// For one foreign key.
struct Pending<'a, 'c> {
    key: &'a CascadingKey,
    action: Action,
    matches: RowsBuilder,
    replacements: RowsBuilder,
    /// The old and the new values of the updates so far.
    touched: HashSet<Vec<Cell<'c>>>,
}

impl<'a, 'c> Cascades<'a, 'c> {
    pub fn of(scope: &'a Scope, parent: &'a Watched, operation: Operation, has_any: bool) -> Self {
        let pending = |key: &'a CascadingKey| {
            let action = match operation {
                Operation::Delete => key.on_delete?,
                Operation::Update => key.on_update?,
                _ => return None,
            };
            let types = || key.parent_columns.iter().map(|at| form(parent, *at).logical_type().cell_type());
            let (matches, replacements) = (RowsBuilder::new(types()), RowsBuilder::new(types()));
            Some(Pending { key, action, matches, replacements, touched: HashSet::default() })
        };
        let keys = scope.cascades.iter().filter(|key| has_any && key.parent == parent.id);
        let keys = keys.filter(|key| scope.tables.get(&key.child).is_some_and(|child| !scope.is_void(child)));
        Self { parent, is_update: operation == Operation::Update, pending: keys.filter_map(pending).collect() }
    }

    /// `after` counts only for an update.
    pub fn add(&mut self, before: &[Cell<'c>], after: &[Cell<'c>], batcher: &mut Batcher<Mark>) -> Result<()> {
        for place in 0..self.pending.len() {
            let columns = &self.pending[place].key.parent_columns;
            let kept = |at: &usize| if self.is_update && after[*at] != Cell::Absent { after[*at] } else { before[*at] };
            if self.is_update && columns.iter().all(|at| kept(at) == before[*at]) {
                continue;
            }
            let (old, new): (Vec<_>, Vec<_>) = columns.iter().map(|at| (before[*at], kept(at))).unzip();
            if old.contains(&Cell::Absent) {
                let message =
                    format!("table {}: the log lacks the old values that a cascade follows", self.parent.name);
                return Err(Fault::needs_operator("incomplete-change", message)
                    .advise(format!("Find the session that has a binlog_row_image other than FULL. {RELOAD_ADVICE}")));
            }
            // The matches of one record are all looked up at once, so none may depend on another.
            if [&old, &new].iter().any(|values| self.pending[place].touched.contains(*values)) {
                self.send(batcher)?;
            }
            self.pending[place].add(self.parent, &old, &new)?;
            if self.is_update {
                self.pending[place].touched.extend([old, new]);
            }
        }
        Ok(())
    }

    pub fn send(&mut self, batcher: &mut Batcher<Mark>) -> Result<()> {
        for Pending { key, action, matches, replacements, touched } in &mut self.pending {
            let count = matches.rows() as u32;
            if count == 0 {
                continue;
            }
            let (matches, replacements) = (matches.finish()?, replacements.finish()?);
            let deletes = !self.is_update && *action == Action::Cascade;
            touched.clear();
            batcher.interject(Changes::Cascade(Cascade {
                table: key.child,
                columns: key.child_columns.clone(),
                matches: Rows { count, arrow: matches },
                replacements: (!deletes).then_some(Rows { count, arrow: replacements }),
            }))?;
        }
        Ok(())
    }
}

impl Pending<'_, '_> {
    fn add(&mut self, parent: &Watched, old: &[Cell<'_>], new: &[Cell<'_>]) -> Result<()> {
        let (matches, replacements) = (self.matches.add_row(), self.replacements.add_row());
        for (place, at) in self.key.parent_columns.iter().enumerate() {
            read(form(parent, *at), old[place], &mut matches[place])?;
            let new = if self.action == Action::SetNull { Cell::Null } else { new[place] };
            read(form(parent, *at), new, &mut replacements[place])?;
        }
        Ok(())
    }
}

fn form(table: &Watched, column: usize) -> &Form {
    table.native.columns[column].form_or_bytes()
}
