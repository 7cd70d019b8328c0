//! Connector instances that are opened when first needed and then taken in turn.

use std::sync::{Arc, Mutex};

use sqlflow_control::status::Fault;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct Pool<T> {
    idle: Mutex<Vec<T>>,
    turns: Arc<Semaphore>,
}

/// The right to use one instance.
pub struct Turn(#[expect(dead_code, reason = "held until it is dropped")] OwnedSemaphorePermit);

impl<T> Pool<T> {
    pub fn new(size: usize) -> Arc<Pool<T>> {
        Arc::new(Pool { idle: Mutex::default(), turns: Arc::new(Semaphore::new(size)) })
    }

    /// First come, first served.
    pub async fn turn(&self) -> Turn {
        Turn(self.turns.clone().acquire_owned().await.expect("never closed"))
    }

    /// An idle instance, or else the one that `open` gives.
    pub async fn take(&self, _: &Turn, open: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        let idle = self.idle.lock().expect("no panic under the lock").pop();
        match idle {
            Some(instance) => Ok(instance),
            None => open.await,
        }
    }

    /// Only for an instance whose calls all succeeded. Any other is simply dropped.
    pub fn put_back(&self, instance: T, _: Turn) {
        self.idle.lock().expect("no panic under the lock").push(instance);
    }
}
