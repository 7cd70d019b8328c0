//! A database whose log grows for a while, and is gone up to what was released.

use std::cell::Cell;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use crate::spool::{OpenTransaction, Point, Record};
use crate::test_data::{at, noise};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// Of its transaction.
    pub order: u128,
    pub number: u32,
}

struct Transaction {
    /// With none, it is a heartbeat.
    rows: u32,
    committed_at: Instant,
}

pub struct Source {
    /// The first has order 1.
    log: Vec<Transaction>,
    pub rows: Vec<Row>,
    released: Cell<u128>,
    /// Each ends the streams before it.
    pub restarts: Cell<u32>,
}

impl Source {
    pub fn new(dice: &mut StdRng) -> Source {
        let (mut log, mut rows, mut committed_at) = (Vec::new(), Vec::new(), Instant::now());
        for order in 1..=dice.random_range(20..120) {
            let count = match dice.random_range(0..20) {
                0 => 0,
                1 | 2 => dice.random_range(10..80),
                _ => dice.random_range(1..5),
            };
            // In bursts, so that there are backlogs.
            committed_at += Duration::from_millis(if dice.random_bool(0.2) { dice.random_range(0..700) } else { 0 });
            log.push(Transaction { rows: count, committed_at });
            rows.extend((0..count).map(|number| Row { order, number }));
        }
        Source { log, rows, released: Cell::new(0), restarts: Cell::new(0) }
    }

    pub fn last_commit(&self) -> Instant {
        self.log.last().expect("there are transactions").committed_at
    }

    pub fn release(&self, order: u128) {
        self.released.set(self.released.get().max(order));
    }

    pub fn is_all_released(&self) -> bool {
        self.released.get() == self.log.len() as u128
    }

    /// None if the log no longer reaches back to `start`.
    pub fn stream(&self, start: Point, run: u64) -> Option<Stream<'_>> {
        let read = (start.order as usize, 0);
        (start.order >= self.released.get()).then_some(Stream { log: &self.log, tail: start, read, run })
    }
}

pub struct Stream<'a> {
    log: &'a [Transaction],
    tail: Point,
    /// So many whole transactions, and so many rows of the next.
    read: (usize, u32),
    run: u64,
}

impl Stream<'_> {
    /// As with a connector, a record may hold whole transactions and then stop inside one.
    pub async fn next(&mut self) -> Record {
        // Each run cuts the log in its own way, and two streams of one run share records once they are level.
        let mut dice = StdRng::seed_from_u64(self.run ^ (self.read.0 as u64) << 32 ^ u64::from(self.read.1));
        let (most_rows, mut rows) = (dice.random_range(1..12), Vec::new());
        let to = loop {
            let (whole, rows_read) = &mut self.read;
            let Some(transaction) = self.log.get(*whole) else { return std::future::pending().await };
            if transaction.committed_at > Instant::now() {
                sleep_until(transaction.committed_at).await;
            }
            let numbers = (*rows_read..transaction.rows).take(most_rows - rows.len());
            *rows_read += numbers.len() as u32;
            rows.extend(numbers.map(|number| Row { order: *whole as u128 + 1, number }));
            if *rows_read < transaction.rows {
                let parts = self.tail.open.map_or(0, |open| open.parts) + 1;
                break Point { open: Some(OpenTransaction { run: self.run, parts }), ..self.tail.clone() };
            }
            self.read = (*whole + 1, 0);
            let is_last = self.read.0 == self.log.len();
            if is_last || rows.len() == most_rows || self.tail.open.is_some() || dice.random_bool(0.4) {
                break at(self.read.0 as u128);
            }
        };
        // Now and then it is larger than a frame, and than any quota.
        let padding_bytes = if dice.random_ratio(1, 300) { 70_000 } else { dice.random_range(0..200) };
        let payload = [postcard::to_stdvec(&rows).unwrap(), noise(padding_bytes, 0).into()].concat().into();
        Record { from: std::mem::replace(&mut self.tail, to.clone()), to, payload }
    }
}

pub fn rows_of(record: &Record) -> Vec<Row> {
    let (rows, padding) = postcard::take_from_bytes(&record.payload).expect("a record arrives as it was written");
    assert!(padding == noise(padding.len(), 0), "a record arrives as it was written");
    rows
}
