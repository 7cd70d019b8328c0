//! How far the target is behind: the time since the source committed the oldest change that the target may lack.

use std::time::SystemTime;

#[derive(Default)]
pub struct Lag {
    /// In microseconds since 1970, by the source's clock.
    behind_since: Option<i64>,
    /// The order of the last transaction that was captured, and of the last that was applied.
    captured: u128,
    applied: u128,
    is_source_drained: bool,
}

impl Lag {
    /// The spools may hold changes up to `order`, of unknown age.
    pub fn resume(&mut self, order: u128) {
        (self.captured, self.is_source_drained) = (order, false);
    }

    pub fn capture(&mut self, first_committed_at: i64, last_order: u128) {
        if self.applied >= self.captured {
            self.behind_since = Some(first_committed_at);
        }
        (self.captured, self.is_source_drained) = (last_order, false);
    }

    /// The source has nothing more to send just now.
    pub fn drain(&mut self) {
        self.is_source_drained = true;
    }

    pub fn apply(&mut self, order: u128, last_committed_at: Option<i64>) {
        (self.applied, self.behind_since) = (order, self.behind_since.max(last_committed_at));
    }

    pub fn seconds(&self, now: SystemTime) -> Option<f64> {
        if self.is_source_drained && self.applied >= self.captured {
            return Some(0.0);
        }
        let now = now.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs_f64();
        self.behind_since.map(|since| (now - since as f64 / 1e6).max(0.0))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn at(lag: &Lag, second: u64) -> Option<f64> {
        lag.seconds(SystemTime::UNIX_EPOCH + Duration::from_secs(second))
    }

    #[test]
    fn it_grows_while_the_target_stalls_and_is_zero_for_a_quiet_source() {
        let mut lag = Lag::default();
        lag.capture(100_000_000, 1);
        lag.capture(105_000_000, 2);
        lag.drain();
        assert_eq!(at(&lag, 130), Some(30.0));
        lag.apply(2, Some(105_000_000));
        assert_eq!(at(&lag, 500), Some(0.0));
        lag.capture(499_000_000, 3);
        assert_eq!(at(&lag, 500), Some(1.0));
    }

    #[test]
    fn a_backlog_in_the_source_or_a_spool_is_never_shown_as_no_lag() {
        let mut lag = Lag::default();
        lag.resume(5);
        lag.drain();
        assert_eq!(at(&lag, 200), None);
        lag.capture(100_000_000, 6);
        lag.apply(6, Some(110_000_000));
        assert_eq!(at(&lag, 200), Some(90.0));
    }
}
