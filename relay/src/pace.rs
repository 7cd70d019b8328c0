//! A cap on bytes per second, shared in turns.

use std::num::NonZeroU64;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// One turn's share of a second. A small message waits at most this long for each busy neighbour.
const TURNS_PER_SECOND: u64 = 100;
const MIN_TURN_BYTES: usize = 1 << 10;
/// Timers are coarse, so this much lost time may be made up.
const SLACK: Duration = Duration::from_millis(20);

#[derive(Debug, Default)]
pub struct Pace(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    bytes_per_second: Option<NonZeroU64>,
    /// When all turns that were given out will have passed.
    free_at: Option<Instant>,
}

impl Pace {
    /// Takes effect at once. None lifts the cap.
    pub fn set(&self, bytes_per_second: Option<NonZeroU64>) {
        self.state().bytes_per_second = bytes_per_second;
    }

    /// Waits for a turn, and returns how many of the `wanted` bytes it is for. Those who ask again go to the back.
    pub async fn turn(&self, wanted: usize) -> usize {
        let (start, bytes) = {
            let mut state = self.state();
            let Some(rate) = state.bytes_per_second else { return wanted };
            let bytes = wanted.min(MIN_TURN_BYTES.max((rate.get() / TURNS_PER_SECOND) as usize));
            let earliest = Instant::now() - SLACK;
            let start = state.free_at.map_or(earliest, |free_at| free_at.max(earliest));
            state.free_at = Some(start + Duration::from_secs_f64(bytes as f64 / rate.get() as f64));
            (start, bytes)
        };
        if start > Instant::now() {
            sleep_until(start).await;
        }
        bytes
    }

    pub async fn spend(&self, mut bytes: usize) {
        while bytes > 0 {
            bytes -= self.turn(bytes).await;
        }
    }

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.0.lock().expect("no panic under the lock")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_large_backlog_shares_the_cap_evenly_with_a_small_one() {
        let (pace, start) = (Pace::default(), Instant::now());
        pace.set(NonZeroU64::new(1_000_000));
        let tenths_for = async |bytes| {
            pace.spend(bytes).await;
            (start.elapsed().as_secs_f64() * 10.0).round()
        };
        assert_eq!(tokio::join!(tenths_for(9_000_000), tenths_for(1_000_000)), (100.0, 20.0));
    }
}
