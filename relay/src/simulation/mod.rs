//! A seeded simulation of whole pipelines, on virtual time, fake disks and a fake network.
//!
//! The spools, the links, the courier and the dock are the real ones. Around them, [`capture`] and [`apply`] are models
//! of what the host does with them, between a model [`source`] and model [`target`]s. While the source is written,
//! [`faults`] strike. A run fails if anything panics, which includes these checks:
//!
//! 1. Each commit on a target adds exactly the source's next rows, and ends with a whole transaction.
//! 2. The source is never asked, for a target, for log that it was told to release.
//! 3. Once the faults stop, every target gets every row, the whole log is released and the spools are emptied.

mod apply;
mod capture;
mod faults;
mod messages;
mod network;
mod source;
mod target;
mod tests;
mod world;

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::sync::{Once, mpsc};
use std::time::Duration;

use tokio::runtime;
use tokio::task::LocalSet;
use tokio::time::{Instant, sleep};

use world::{Flaw, History, World};

/// Virtual time. It allows for a silent link to be noticed.
const SETTLING_LIMIT: Duration = Duration::from_secs(120);
/// Real time, for a loop that never waits and so keeps virtual time from passing.
const SPINNING_LIMIT: Duration = Duration::from_secs(120);

thread_local! {
    /// The runtime would keep a task's panic to itself.
    static FIRST_PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// What happened, or why the run failed.
fn run(seed: u64, flaw: Option<Flaw>) -> Result<History, String> {
    note_panics();
    let (outcome, awaited) = mpsc::channel();
    std::thread::spawn(move || {
        let runtime = runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let history = panic::catch_unwind(AssertUnwindSafe(|| LocalSet::new().block_on(&runtime, play(seed, flaw))));
        outcome.send(FIRST_PANIC.take().map_or_else(|| Ok(history.unwrap()), Err)).ok();
    });
    let outcome = awaited.recv_timeout(SPINNING_LIMIT).unwrap_or_else(|_| Err("a task never waits".into()));
    outcome.map_err(|why| format!("seed {seed} fails: {why}"))
}

async fn play(seed: u64, flaw: Option<Flaw>) -> History {
    let world = Rc::new(World::new(seed, flaw));
    let _agents = faults::strike(&world).await;
    let deadline = Instant::now() + SETTLING_LIMIT;
    while let Some(unfinished) = world.unfinished().filter(|_| FIRST_PANIC.with_borrow(Option::is_none)) {
        assert!(Instant::now() < deadline, "the faults have stopped, but {unfinished}\n{}", world.describe());
        sleep(Duration::from_millis(250)).await;
    }
    world.history.take()
}

fn note_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            FIRST_PANIC.with_borrow_mut(|first| _ = first.get_or_insert_with(|| panic.to_string()));
            usual(panic);
        }));
    });
}
