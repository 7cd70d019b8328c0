//! A journal as a source.

use std::io::{self, BufRead};
use std::thread::sleep;
use std::time::Duration;

use super::{State, file_name};
use crate::{
    CaptureMode, Catalog, Fault, Order, Position, Result, Snapshot, SourceContext, Table, TablePatterns, folder,
};

/// Each method does what the [`Source`](crate::Source) method of its name must.
pub struct JournalReader {
    extension: &'static str,
    patterns: TablePatterns,
    copies_once: bool,
    /// As of the last look.
    state: State,
    /// The last commit that the stream has given.
    streamed: u64,
}

impl JournalReader {
    pub fn open(context: &SourceContext, extension: &'static str) -> Result<Self> {
        let (patterns, copies_once) = (TablePatterns::of(context)?, context.capture_mode == CaptureMode::None);
        Ok(Self { extension, patterns, copies_once, state: published()?, streamed: 0 })
    }

    /// Whether a target has prepared this folder.
    pub fn exists(&self) -> bool {
        !self.state.id.is_empty()
    }

    pub fn discover(&self) -> Result<Catalog> {
        self.patterns.select(self.state.tables.clone())
    }

    pub fn new_snapshot(&mut self) -> Result<Snapshot> {
        let loaded = self.look()?.loaded.len() as u64;
        if self.copies_once && self.state.commits > loaded {
            return Err(Fault::needs_operator("bad-capture-mode", "the folder has changes, which only a stream reads")
                .advise("Leave `capture` out, and run the pipeline with --until caught-up."));
        }
        Ok(Position::new(&self.state.id, loaded).into())
    }

    pub fn split(&self, table: &Table) -> Vec<String> {
        let commits = (1..).zip(&self.state.loaded).filter(|(_, id)| **id == table.id);
        let files: Vec<_> = commits.map(|(commit, _)| file_name(commit, self.extension)).collect();
        if files.is_empty() { vec![String::new()] } else { files }
    }

    /// What one call of [`commit`](super::JournalWriter::commit) has stored of the table.
    pub fn open_chunk(&mut self, snapshot: &Snapshot, chunk: String) -> Result<Box<dyn BufRead>> {
        snapshot.position.number_in(&self.look()?.id)?;
        Ok(if chunk.is_empty() { Box::new(io::empty()) } else { Box::new(folder::Reader::new(chunk)) })
    }

    pub fn open_stream(&mut self, start: &Position) -> Result<()> {
        self.streamed = start.number_in(&self.look()?.id)?;
        if self.streamed > self.state.commits {
            return Err(Fault::needs_operator("source-behind", "the folder lacks commits that the target already has")
                .advise("Restore it, or reset the pipeline and load again."));
        }
        Ok(())
    }

    /// The next commit of the stream, with the position that follows it. None if none comes in time.
    pub fn next_commit(&mut self, wait: Duration) -> Result<Option<(Position, folder::Reader)>> {
        if self.streamed == self.state.commits && self.streamed >= self.look()?.commits {
            sleep(wait);
            return self.open_stream(&Position::new(&self.state.id, self.streamed)).map(|()| None);
        }
        self.streamed += 1;
        let file = folder::Reader::new(file_name(self.streamed, self.extension));
        Ok(Some((Position::new(&self.state.id, self.streamed), file)))
    }

    pub fn head(&mut self) -> Result<Order> {
        Ok(self.look()?.commits.into())
    }

    /// Reads the state again. It fails if the folder has been loaded afresh since this reader opened it.
    fn look(&mut self) -> Result<&State> {
        let state = published()?;
        Position::new(&self.state.id, 0).number_in(&state.id)?;
        self.state = state;
        Ok(&self.state)
    }
}

/// The state, without a last commit whose file is yet to be moved.
fn published() -> Result<State> {
    let mut state = State::read()?;
    if let Some(staged) = &state.staged
        && folder::read(staged, 0, 0)?.is_some()
    {
        state.commits = state.commits.saturating_sub(1);
        state.loaded.truncate(state.commits as usize);
    }
    Ok(state)
}
