//! The bandwidth cap of each pairing, which its pipelines share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use sqlflow_control::api::agent::RelayKey;
use sqlflow_control::spec::Rate;
use sqlflow_relay::identity::Fingerprint;
use sqlflow_relay::pace::Pace;

#[derive(Default)]
pub struct Paces(Mutex<HashMap<Fingerprint, Arc<Pace>>>);

impl Paces {
    pub fn to(&self, peer: Fingerprint) -> Arc<Pace> {
        self.all().entry(peer).or_default().clone()
    }

    /// Any other peer has no cap.
    pub fn set(&self, caps: &[(RelayKey, Rate)]) {
        caps.iter().for_each(|(peer, _)| drop(self.to(peer.0)));
        for (peer, pace) in self.all().iter() {
            pace.set(caps.iter().find(|(capped, _)| capped.0 == *peer).map(|(_, rate)| rate.bytes_per_second));
        }
    }

    fn all(&self) -> MutexGuard<'_, HashMap<Fingerprint, Arc<Pace>>> {
        self.0.lock().expect("no panic under the lock")
    }
}
