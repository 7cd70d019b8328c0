//! A journal as a target.

use std::io::Write;

use super::{FORMAT, STATE_FILE, State, file_name};
use crate::{Edit, Fault, Plan, Result, Table, TableId, TargetContext, Transaction, folder, names};

/// A claim clears it of what writers have left that were killed or fenced.
const STAGING_FOLDER: &str = "_sqlflow/staged";

/// Each method does what the [`Target`](crate::Target) method of its name must. A folder takes one pipeline at a time.
pub struct JournalWriter {
    pipeline: String,
    extension: &'static str,
    epoch: u64,
    open: Option<(Content, folder::Writer)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Content {
    Load(TableId),
    /// The host's own truncates, before a load.
    Emptying,
    Changes,
}

impl JournalWriter {
    pub fn new(context: TargetContext, extension: &'static str) -> Self {
        Self { pipeline: context.pipeline, extension, epoch: 0, open: None }
    }

    pub fn checkpoint(&self) -> Result<Vec<(String, String)>> {
        let state = State::read()?;
        Ok(if self.rival(&state).is_some() { Vec::new() } else { state.checkpoint.entries.into_iter().collect() })
    }

    pub fn preview(&self, replace_rows: bool) -> Result<Plan> {
        let files = self.numbered_files()?.len();
        let mut plan = Plan::with_problems(self.rival(&State::read()?));
        if files > 0 && replace_rows {
            plan.notes.push(format!("The folder's {files} numbered files are removed."));
        } else if files > 0 {
            plan.problems.push(
                "The folder already holds rows. Choose another, or set existing_rows = \"replace\" on the target in the \
                 pipeline file to have its numbered files removed."
                    .into(),
            );
        }
        Ok(plan)
    }

    pub fn claim(&mut self, edits: Vec<Edit>) -> Result<u64> {
        self.epoch = self.update(|state| {
            Fault::unless_ready(self.rival(state).as_slice())?;
            folder::clear(STAGING_FOLDER)?;
            state.pipeline = Some(self.pipeline.clone());
            Ok(state.checkpoint.claim(edits))
        })?;
        Ok(self.epoch)
    }

    /// Begins a new journal. The files of an earlier one stay until the host empties the tables.
    pub fn prepare(&self, tables: Vec<Table>) -> Result<()> {
        self.update(|state| {
            state.checkpoint.require_epoch(self.epoch)?;
            (state.id, state.tables) = (names::random(), tables);
            (state.commits, state.loaded, state.staged) = Default::default();
            Ok(())
        })
    }

    pub fn join(&mut self, epoch: u64, tables: &[Table]) -> Result<()> {
        let types = |tables: &[Table]| tables.iter().map(|table| (table.id, table.cell_types())).collect::<Vec<_>>();
        let state = State::read()?;
        state.checkpoint.require_epoch(epoch)?;
        let (stored, given) = (types(&state.tables), types(tables));
        if !given.iter().all(|table| stored.contains(table)) {
            let problem = "The folder's files have other tables or types than the pipeline now gives. Undo that, or reset \
                           the pipeline and load again with existing_rows = \"replace\".";
            return Fault::unless_ready(&[problem.into()]);
        }
        self.epoch = epoch;
        Ok(())
    }

    /// Where [`write_rows`](crate::Target::write_rows) writes.
    pub fn for_rows(&mut self, table: TableId) -> &mut impl Write {
        self.file(Content::Load(table))
    }

    /// Where [`apply`](crate::Target::apply) writes.
    pub fn for_changes(&mut self, transactions: &[Transaction]) -> &mut impl Write {
        self.file(if transactions.is_empty() { Content::Emptying } else { Content::Changes })
    }

    pub fn commit(&mut self, edits: Vec<Edit>) -> Result<()> {
        let written = self.open.take().map(|(content, file)| file.finish().map(|path| Some(content).zip(path)));
        let written = written.transpose()?.flatten();
        if written.is_none() && edits.is_empty() {
            return State::read()?.checkpoint.require_epoch(self.epoch);
        }
        self.update(|state| {
            state.checkpoint.require_epoch(self.epoch)?;
            state.checkpoint.edit(edits);
            match written {
                Some((Content::Emptying, path)) if state.commits == 0 => {
                    self.numbered_files()?.iter().chain([&path]).try_for_each(|path| folder::remove(path))?;
                }
                Some((content, path)) => {
                    if let Content::Load(table) = content
                        && state.loaded.len() as u64 == state.commits
                    {
                        state.loaded.push(table);
                    }
                    (state.commits, state.staged) = (state.commits + 1, Some(path));
                }
                None => {}
            }
            Ok(())
        })
    }

    pub fn rollback(&mut self) -> Result<()> {
        self.open.take().map_or(Ok(()), |(_, file)| file.discard())
    }

    pub fn forget(&self) -> Result<()> {
        if State::read()?.pipeline.as_ref() != Some(&self.pipeline) {
            return Ok(());
        }
        self.update(|state| {
            state.pipeline = None;
            state.checkpoint.forget();
            folder::clear(STAGING_FOLDER)
        })
    }

    /// A file of mixed content is part of the stream.
    fn file(&mut self, content: Content) -> &mut folder::Writer {
        let new = || (content, folder::Writer::new(format!("{STAGING_FOLDER}/{}", names::random())));
        let (earlier, file) = self.open.get_or_insert_with(new);
        if *earlier != content {
            *earlier = Content::Changes;
        }
        file
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let publish = |state: &State| {
            let name = file_name(state.commits, self.extension);
            state.staged.as_ref().map_or(Ok(()), |staged| folder::rename(staged, &name).map(drop))
        };
        folder::locked(|| {
            let mut state = State { format: FORMAT, ..State::read()? };
            publish(&state)?;
            state.staged = None;
            let outcome = change(&mut state)?;
            folder::replace(STATE_FILE, &serde_json::to_vec(&state)?)?;
            publish(&state).map(|()| outcome)
        })
    }

    /// The problem, if another pipeline feeds the folder.
    fn rival(&self, state: &State) -> Option<String> {
        let other = state.pipeline.as_ref().filter(|other| **other != self.pipeline)?;
        Some(format!(
            "Pipeline {other} already feeds this folder. Reset or delete it first. If it is gone for good, remove {STATE_FILE}."
        ))
    }

    fn numbered_files(&self) -> Result<Vec<String>> {
        let is_numbered = |name: &String| {
            let commit = name.split('.').next().and_then(|digits| digits.parse().ok());
            commit.is_some_and(|commit| *name == file_name(commit, self.extension))
        };
        Ok(folder::list_files("")?.into_iter().map(|(name, _)| name).filter(is_numbered).collect())
    }
}
