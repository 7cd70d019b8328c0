//! A thread that uses a database over and over, across the crashes of its server.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::client::Client;
use super::engine::Engine;

const BOOT_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A database whose crashes are counted, so that an error which none explains is not passed over.
#[derive(Clone)]
pub struct Crashable<E> {
    pub database: E,
    /// Odd while it is down.
    crashes_and_boots: Arc<AtomicU64>,
}

impl<E: Engine> Crashable<E> {
    pub fn new(database: E) -> Self {
        Crashable { database, crashes_and_boots: Arc::default() }
    }

    pub fn crash(&self) {
        self.crashes_and_boots.fetch_add(1, SeqCst);
        self.database.crash();
    }

    pub fn boot(&self) {
        self.database.boot();
        self.crashes_and_boots.fetch_add(1, SeqCst);
    }

    /// Names the time from one boot to the next crash. None while it is down.
    fn life(&self) -> Option<u64> {
        Some(self.crashes_and_boots.load(SeqCst)).filter(|count| count.is_multiple_of(2))
    }
}

pub enum Trouble {
    /// A crash excuses it.
    Sql(String),
    Finding(String),
}

/// Dropping it lets the turn that is under way end.
pub struct Worker {
    is_stopped: Arc<AtomicBool>,
    complaint: Arc<OnceLock<String>>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    /// Each turn gives the pause before the next.
    pub fn start<E: Engine>(
        server: &Crashable<E>,
        mut turn: impl FnMut(&mut Client) -> Result<Duration, Trouble> + Send + 'static,
    ) -> Worker {
        let (is_stopped, complaint) = (Arc::<AtomicBool>::default(), Arc::<OnceLock<_>>::default());
        let (server, stop, complain) = (server.clone(), is_stopped.clone(), complaint.clone());
        let mut work = move || {
            let mut connection = None;
            while !stop.load(SeqCst) {
                let Some(now) = server.life() else {
                    thread::sleep(BOOT_POLL_INTERVAL);
                    continue;
                };
                let (life, client) = connection.get_or_insert_with(|| (now, server.database.connect()));
                match turn(client) {
                    Ok(pause) => thread::sleep(pause),
                    Err(Trouble::Sql(_)) if server.life() != Some(*life) => connection = None,
                    Err(Trouble::Sql(error)) => return Err(format!("SQL failed with no crash to explain it: {error}")),
                    Err(Trouble::Finding(finding)) => return Err(finding),
                }
            }
            Ok(())
        };
        let thread = thread::spawn(move || work().unwrap_or_else(|why| drop(complain.set(why))));
        Worker { is_stopped, complaint, thread: Some(thread) }
    }

    /// Fails with what made it give up, if anything has.
    pub fn check(&self) -> Result<(), String> {
        self.complaint.get().cloned().map_or(Ok(()), Err)
    }

    pub fn stop(&mut self) {
        self.is_stopped.store(true, SeqCst);
        if self.thread.take().is_some_and(|thread| thread.join().is_err()) {
            self.complaint.get_or_init(|| "its thread panicked".into());
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop();
    }
}
