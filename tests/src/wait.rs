//! Waiting for a condition, in place of a fixed time.

use std::thread;
use std::time::{Duration, Instant};

/// Long enough that only a hang reaches it, even on a busy machine.
const DEADLINE: Duration = Duration::from_secs(180);

/// Polls until `condition` holds, and panics naming `what` if it never does.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    loop {
        let asked = Instant::now();
        if condition() {
            return;
        }
        assert!(start.elapsed() < DEADLINE, "waited {DEADLINE:?} in vain for {what}");
        // Most conditions start a client and a session, which must leave time for the work that is awaited.
        let pause = (start.elapsed() / 10).max(asked.elapsed() * 2);
        thread::sleep(pause.clamp(Duration::from_millis(1), Duration::from_millis(250)));
    }
}
