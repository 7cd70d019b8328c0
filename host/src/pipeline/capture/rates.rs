//! How fast counters have lately been rising.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(5);
const MIN_SPAN: Duration = Duration::from_millis(200);

pub struct Rates<const COUNTERS: usize>(VecDeque<(Instant, [u64; COUNTERS])>);

impl<const COUNTERS: usize> Default for Rates<COUNTERS> {
    fn default() -> Self {
        Rates(VecDeque::new())
    }
}

impl<const COUNTERS: usize> Rates<COUNTERS> {
    /// Per second, since a reading about five seconds ago.
    pub fn read(&mut self, now: Instant, counters: [u64; COUNTERS]) -> [f64; COUNTERS] {
        while self.0.get(1).is_some_and(|(at, _)| now - *at >= WINDOW) {
            self.0.pop_front();
        }
        if self.0.back().is_none_or(|(at, _)| now - *at >= MIN_SPAN) {
            self.0.push_back((now, counters));
        }
        let (since, earlier) = self.0[0];
        let seconds = (now - since).max(MIN_SPAN).as_secs_f64();
        std::array::from_fn(|index| counters[index].saturating_sub(earlier[index]) as f64 / seconds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_follows_the_last_seconds_only() {
        let (mut rates, start) = (Rates::default(), Instant::now());
        let seen =
            (0..=20).map(|second| rates.read(start + Duration::from_secs(second), [1000 + 100 * second.min(10)])[0]);
        let seen: Vec<_> = seen.collect();
        assert_eq!([seen[0], seen[1], seen[10], seen[12], seen[20]], [0.0, 100.0, 100.0, 60.0, 0.0]);
    }
}
