//! The fuzz entry for greetings.

use std::fmt::Debug;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Purpose;
use super::greeting::{self, Answer};

/// Returns whether `input` begins with either side's greeting.
pub fn greetings(input: &[u8]) -> bool {
    reads_back::<Purpose>(input) | reads_back::<Answer>(input)
}

fn reads_back<Body: Debug + PartialEq + Serialize + DeserializeOwned>(mut input: &[u8]) -> bool {
    let check = |body| assert_eq!(at_once(greeting::read::<Body>(&mut &written(&body)[..])).unwrap(), body);
    at_once(greeting::read(&mut input)).map(check).is_ok()
}

fn written(body: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    at_once(greeting::write(&mut bytes, body)).unwrap();
    bytes
}

fn at_once<T>(work: impl Future<Output = T>) -> T {
    let Poll::Ready(done) = pin!(work).poll(&mut Context::from_waker(Waker::noop())) else { panic!("it waits") };
    done
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::test_data::damaged;

    fn greeting() -> impl Strategy<Value = Vec<u8>> {
        (any::<String>(), any::<u64>(), 0..4).prop_map(|(text, generation, kind)| match kind {
            0 => written(&Purpose::Verify),
            1 => written(&Purpose::Target { pipeline: text.clone(), target: text, generation }),
            2 => written(&Purpose::Log { pipeline: text }),
            _ => written(&Answer::NotReady(text)),
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(2000))]

        #[test]
        fn a_greeting_reads_back_and_a_damaged_one_does_no_harm(whole in greeting(), broken in damaged(greeting())) {
            prop_assert!(greetings(&whole));
            greetings(&broken);
        }
    }
}
