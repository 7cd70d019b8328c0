//! A thread that writes to a source while a test goes on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};

use crate::eventually;

/// Dropping it lets the round that is under way end.
pub struct Writer {
    rounds_done: Arc<AtomicU64>,
    rounds_per_wait: u64,
    is_stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    /// Calls `write` with 0, 1, 2 and so on, and returns once that is under way. A write that fails must panic.
    pub(crate) fn start(rounds_per_wait: u64, mut write: impl FnMut(u64) + Send + 'static) -> Writer {
        let (rounds_done, is_stopped) = (Arc::<AtomicU64>::default(), Arc::<AtomicBool>::default());
        let (counted, stop) = (rounds_done.clone(), is_stopped.clone());
        let thread = thread::spawn(move || {
            for round in (0..).take_while(|_| !stop.load(Ordering::Relaxed)) {
                write(round);
                counted.fetch_add(1, Ordering::Relaxed);
            }
        });
        let writer = Writer { rounds_done, rounds_per_wait, is_stopped, thread: Some(thread) };
        writer.wait_for_more();
        writer
    }

    /// Waits for whole rounds that have yet to begin.
    #[track_caller]
    pub fn wait_for_more(&self) {
        let goal = self.rounds_done.load(Ordering::Relaxed) + self.rounds_per_wait;
        let thread = self.thread.as_ref().expect("it runs");
        eventually("more writes", || self.rounds_done.load(Ordering::Relaxed) > goal || thread.is_finished());
    }

    /// Returns once the last write has committed. Fails if any write failed.
    #[track_caller]
    pub fn stop(mut self) {
        self.is_stopped.store(true, Ordering::Relaxed);
        assert!(self.thread.take().expect("it runs").join().is_ok(), "a write on the source failed");
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::Relaxed);
        self.thread.take().map(JoinHandle::join);
    }
}
