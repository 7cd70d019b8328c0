//! Dials a pairing's candidates.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use sqlflow_control::api::agent::Dial;
use sqlflow_control::status::Fault;
use sqlflow_relay::identity::{Fingerprint, Identity};
use sqlflow_relay::net::{DialStep, Purpose, dial};
use tokio::time::{Instant, sleep, timeout_at};

const RETRY_FOR: Duration = Duration::from_secs(30);
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// How much later an earlier candidate may answer and still be chosen.
const PREFERENCE: Duration = Duration::from_secs(2);
const MAX_DIALS: usize = 64;

/// All at once, since a host behind a firewall takes long to fail.
pub async fn dial_all(identity: &Identity, peer: Fingerprint, hosts: &[String], port: u16) -> Vec<Dial> {
    let hosts = &hosts[..hosts.len().min(MAX_DIALS)];
    let attempt = async |place: usize, delay| {
        sleep(delay).await;
        (place, dial(identity, peer, &hosts[place], port, Purpose::Verify, Arc::default()).await)
    };
    let mut dials: Vec<_> =
        hosts.iter().map(|host| Dial { host: host.clone(), has_answered: false, failure: None }).collect();
    let mut attempts = FuturesUnordered::new();
    for place in 0..hosts.len() {
        attempts.push(attempt(place, Duration::ZERO));
    }
    let (mut is_given_up, retry_until) = (vec![false; hosts.len()], Instant::now() + RETRY_FOR);
    // A dial ends by itself within 30 seconds.
    let mut deadline = retry_until + RETRY_FOR;
    while let Ok(Some((place, outcome))) = timeout_at(deadline, attempts.next()).await {
        match outcome {
            Ok(_) => {
                (dials[place].has_answered, dials[place].failure) = (true, None);
                deadline = deadline.min(Instant::now() + PREFERENCE);
            }
            Err(error) => {
                // To a pairing, a peer of another protocol version is one more way for the handshake to fail.
                let step = if error.step >= DialStep::Refused { DialStep::Tls } else { error.step };
                dials[place].failure = Some(Fault::needs_operator(&step.to_string(), error));
                is_given_up[place] = step > DialStep::Tcp || Instant::now() + RETRY_DELAY >= retry_until;
                if !is_given_up[place] {
                    attempts.push(attempt(place, RETRY_DELAY));
                }
            }
        }
        if dials
            .iter()
            .zip(&is_given_up)
            .find(|(_, is_given_up)| !**is_given_up)
            .is_some_and(|(dial, _)| dial.has_answered)
        {
            break;
        }
    }
    dials
}
