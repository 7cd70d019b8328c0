//! When a target is restarted after a transient fault, and when it is parked.

use std::collections::VecDeque;
use std::str::FromStr;
use std::time::{Duration, Instant};

use sqlflow_control::status::Fault;

const RESTARTS: usize = 5;
const WINDOW: Duration = Duration::from_mins(30);

#[derive(Clone, Copy)]
pub struct Waits([Duration; RESTARTS]);

impl Waits {
    pub const DEFAULT: &str = "1s,10s,1m,5m,15m";
}

impl FromStr for Waits {
    type Err = String;

    fn from_str(text: &str) -> Result<Waits, String> {
        let parse =
            |wait: &str| humantime::parse_duration(wait.trim()).ok().filter(|wait| *wait <= Duration::from_hours(24));
        let waits = text.split(',').map(parse).collect::<Option<Vec<_>>>().and_then(|waits| waits.try_into().ok());
        waits.map(Waits).ok_or_else(|| format!("give {RESTARTS} waits of up to a day, as in {}", Waits::DEFAULT))
    }
}

/// `Mark` is anything that changes when the target commits.
pub struct Restarts<Mark> {
    waits: Waits,
    /// The latest, since the last commit.
    restarted_at: VecDeque<Instant>,
    mark: Option<Mark>,
}

impl<Mark: PartialEq> Restarts<Mark> {
    pub fn new(waits: Waits) -> Self {
        Restarts { waits, restarted_at: VecDeque::new(), mark: None }
    }

    /// How long to wait after `fault`, or else the fault to park with. `mark` is None while the target is unheard of.
    pub fn after(&mut self, fault: &Fault, mark: Option<Mark>) -> Result<Duration, Fault> {
        if let Some(mark) = mark
            && self.mark.replace(mark).is_some_and(|earlier| Some(&earlier) != self.mark.as_ref())
        {
            self.restarted_at.clear();
        }
        let count = self.restarted_at.len();
        if count < RESTARTS || self.restarted_at[count - 1] - self.restarted_at[0] > WINDOW {
            return Ok(self.waits.0[count.min(RESTARTS - 1)]);
        }
        let Fault { code, message, advice, .. } = fault;
        let message = format!(
            "Failed: needs operator. Five restarts within 30 minutes brought no commit. The last fault: {message} ({code})"
        );
        let parked = Fault { advice: advice.clone(), ..Fault::needs_operator("parked", message) };
        Err(parked.with_more_advice("Once that is mended, pause the pipeline and start it again."))
    }

    pub fn restart(&mut self, now: Instant) {
        if self.restarted_at.len() == RESTARTS {
            self.restarted_at.pop_front();
        }
        self.restarted_at.push_back(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each attempt lasts `seconds` and ends with that mark. Gives the waits in seconds, and None for parking.
    fn waits(seconds: u64, marks: &[u8]) -> Vec<Option<u64>> {
        let (mut restarts, mut now) = (Restarts::new(Waits::DEFAULT.parse().unwrap()), Instant::now());
        let attempt = |mark: &u8| {
            let wait = restarts.after(&Fault::transient("down", "it is down"), Some(*mark)).ok()?;
            now += Duration::from_secs(seconds) + wait;
            restarts.restart(now);
            Some(wait.as_secs())
        };
        marks.iter().map(attempt).collect()
    }

    #[test]
    fn five_restarts_without_a_commit_park_it() {
        assert_eq!(waits(15, &[0; 6]), [Some(1), Some(10), Some(60), Some(300), Some(900), None]);
    }

    #[test]
    fn a_commit_starts_the_schedule_over() {
        assert_eq!(waits(0, &[0, 0, 0, 0, 0, 1, 1]), [1, 10, 60, 300, 900, 1, 10].map(Some));
    }

    #[test]
    fn restarts_that_are_spread_over_more_than_half_an_hour_go_on() {
        assert_eq!(waits(600, &[0; 7]), [1, 10, 60, 300, 900, 900, 900].map(Some));
    }
}
