//! How hard a link compresses. It rises while data waits for the wire, and falls when the wire waits for data, so the
//! processor is spent only while the link is what limits the flow.

use std::time::Duration;

use tokio::time::Instant;

/// zstd's levels. Past the last, a step costs far more time than it saves bytes.
const LEVELS: [i32; 4] = [1, 3, 6, 9];
/// A change of level loses a lane's history, so it must be rare.
const INTERVAL: Duration = Duration::from_millis(400);

#[derive(Debug)]
pub struct Effort {
    step: usize,
    judged_at: Instant,
    /// Whether the wire has waited for data since then, and whether it does now.
    was_idle: bool,
    is_idle: bool,
    is_saturated: bool,
}

impl Default for Effort {
    fn default() -> Effort {
        Effort { step: 0, judged_at: Instant::now(), was_idle: true, is_idle: true, is_saturated: false }
    }
}

impl Effort {
    pub fn note_wire(&mut self, is_idle: bool, now: Instant) {
        self.judge(now);
        (self.is_idle, self.was_idle) = (is_idle, self.was_idle || is_idle);
    }

    pub fn level(&mut self, now: Instant) -> i32 {
        self.judge(now);
        LEVELS[self.step]
    }

    /// Whether the wire was busy all through the last interval.
    pub fn is_saturated(&mut self, now: Instant) -> bool {
        self.judge(now);
        self.is_saturated
    }

    fn judge(&mut self, now: Instant) {
        let intervals = (now - self.judged_at).div_duration_f64(INTERVAL) as usize;
        if intervals == 0 {
            return;
        }
        self.is_saturated = !self.was_idle;
        self.step = match (self.was_idle, self.is_idle) {
            (false, _) => (self.step + 1).min(LEVELS.len() - 1),
            (true, false) => self.step.saturating_sub(1),
            (true, true) => self.step.saturating_sub(intervals),
        };
        (self.judged_at, self.was_idle) = (now, self.is_idle);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_rises_on_a_busy_wire_and_falls_on_one_that_waits() {
        let mut effort = Effort::default();
        let start = Instant::now();
        let at = |intervals: u32| start + INTERVAL * intervals;
        effort.note_wire(false, at(0));
        assert_eq!([1, 2, 3, 4, 5].map(|intervals| effort.level(at(intervals))), [1, 3, 6, 9, 9]);
        assert!(effort.is_saturated(at(5)));

        effort.note_wire(true, at(5));
        effort.note_wire(false, at(5));
        assert_eq!((effort.level(at(6)), effort.is_saturated(at(6))), (6, false));
        effort.note_wire(true, at(6));
        assert_eq!(effort.level(at(60)), 1);
    }
}
