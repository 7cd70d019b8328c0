//! When the log that a source retains for a pipeline becomes a danger.

use std::time::Duration;

use bytesize::ByteSize;

use crate::sandbox::model::LogUsage;

/// With no limit on the server, only its disk ends the growth.
const MUCH_BYTES: u64 = 4 << 30;

/// It comes at half of the server's limit. `age` is that of the oldest change that a target lacks.
pub fn warning(log: &LogUsage, age: Option<Duration>) -> Option<String> {
    let held = ByteSize(log.held_bytes);
    let age = age.map_or(0, |age| age.as_secs());
    Some(match (log.limit_bytes, log.limit_seconds) {
        (Some(limit), _) if log.held_bytes > limit / 2 => {
            format!(
                "the source retains {held} of log; at {} it gives the log up, and all must be loaded again",
                ByteSize(limit)
            )
        }
        (_, Some(limit)) if age > limit / 2 => {
            let [age, limit] = [age, limit].map(|seconds| humantime::format_duration(Duration::from_secs(seconds)));
            format!(
                "the target is {age} behind; the source deletes log after {limit}, and all must then be loaded again"
            )
        }
        (None, None) if log.held_bytes > MUCH_BYTES => {
            format!("the source retains {held} of log, with no limit but its disk")
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_warns_past_half_of_either_limit_and_of_much_log_without_one() {
        let warns = |held_bytes, limit_bytes, limit_seconds, age| {
            let log = LogUsage { held_bytes, behind_bytes: 0, has_backlog: false, limit_bytes, limit_seconds };
            warning(&log, Some(Duration::from_secs(age))).is_some()
        };
        assert_eq!([50, 51].map(|held| warns(held, Some(100), None, 0)), [false, true]);
        assert_eq!([30, 31].map(|age| warns(0, None, Some(60), age)), [false, true]);
        assert_eq!([MUCH_BYTES, MUCH_BYTES + 1].map(|held| warns(held, None, None, 0)), [false, true]);
    }
}
