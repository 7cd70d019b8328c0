//! Audits the target for as long as the run lasts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::books::{AUDIT, balanced_transfers};
use super::engine::Engine;
use super::worker::{Crashable, Trouble, Worker};

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);

pub struct Watcher {
    pub worker: Worker,
    seen: Arc<Seen>,
}

#[derive(Default)]
struct Seen {
    looks: AtomicU64,
    transfers: AtomicU64,
}

impl Watcher {
    pub fn start(target: &Crashable<impl Engine>) -> Watcher {
        let seen = Arc::<Seen>::default();
        let shared = seen.clone();
        let worker = Worker::start(target, move |client| {
            let start = Instant::now();
            let row = client.ask(AUDIT).map_err(Trouble::Sql)?;
            balanced_transfers(&row).and_then(|transfers| shared.note(transfers)).map_err(Trouble::Finding)?;
            // However many transfers there are, it takes at most a third of a core.
            Ok(SHORTEST_PAUSE.max(2 * start.elapsed()))
        });
        Watcher { worker, seen }
    }

    /// Only those that found the books balanced.
    pub fn looks(&self) -> u64 {
        self.seen.looks.load(SeqCst)
    }

    /// At the latest look.
    pub fn transfers(&self) -> u64 {
        self.seen.transfers.load(SeqCst)
    }
}

impl Seen {
    fn note(&self, transfers: u64) -> Result<(), String> {
        let before = self.transfers.fetch_max(transfers, SeqCst);
        if transfers < before {
            return Err(format!("the transfers went back from {before} to {transfers}"));
        }
        self.looks.fetch_add(1, SeqCst);
        Ok(())
    }
}
