//! A database that commits a checkpoint with its rows, and checks what each commit makes visible.

use std::cell::Cell;

use super::source::{Row, Source};
use super::world::{Flaw, World};

#[derive(Default)]
pub struct Target {
    pub checkpoint: Cell<u128>,
    /// The checks go by this alone, and never by the checkpoint.
    rows: Cell<usize>,
    /// Each ends the sessions before it.
    restarts: Cell<u32>,
    /// It answers nothing meanwhile, so backlogs build up.
    pub is_stalled: Cell<bool>,
}

pub struct ConnectionLost;

pub struct Session<'a> {
    target: &'a Target,
    restarts: u32,
    pub uncommitted: Vec<Row>,
}

impl Target {
    pub fn connect(&self) -> Session<'_> {
        Session { target: self, restarts: self.restarts.get(), uncommitted: Vec::new() }
    }

    pub fn restart(&self) {
        self.restarts.update(|restarts| restarts + 1);
    }

    pub fn has_all_of(&self, source: &Source) -> bool {
        self.rows.get() == source.rows.len()
    }

    fn show(&self, rows: impl Iterator<Item = Row>, source: &Source) {
        for row in rows {
            assert_eq!(Some(&row), source.rows.get(self.rows.get()), "a row is repeated, or one is skipped");
            self.rows.update(|rows| rows + 1);
        }
        let next = source.rows.get(self.rows.get());
        assert!(next.is_none_or(|next| next.number == 0), "a transaction is partly visible, up to {next:?}");
    }
}

impl Session<'_> {
    /// A commit may have happened even if this fails.
    pub async fn commit(&mut self, checkpoint: u128, world: &World) -> Result<(), ConnectionLost> {
        self.round_trip(world).await?;
        if world.flaw == Some(Flaw::CheckpointBeforeRows) {
            self.target.checkpoint.set(checkpoint);
            self.round_trip(world).await?;
        }
        self.target.show(self.uncommitted.drain(..), &world.source);
        if world.flaw == Some(Flaw::CheckpointAfterRows) {
            self.round_trip(world).await?;
        }
        self.target.checkpoint.set(checkpoint);
        self.round_trip(world).await
    }

    async fn round_trip(&self, world: &World) -> Result<(), ConnectionLost> {
        world.pause(1..=30).await;
        while self.target.is_stalled.get() {
            world.pause(100..=100).await;
        }
        if self.restarts == self.target.restarts.get() { Ok(()) } else { Err(ConnectionLost) }
    }
}
