//! Connector instances that are opened when first needed and then taken in turn.

use std::sync::{Arc, Mutex};

use sqlflow_control::status::Fault;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::sandbox::Role;

pub struct Pool<T> {
    /// Each with its memory when it was opened.
    idle: Mutex<Vec<(T, u64)>>,
    turns: Arc<Semaphore>,
}

/// The right to use one instance.
pub struct Turn {
    _permit: OwnedSemaphorePermit,
    opened_bytes: u64,
}

impl<T: Role> Pool<T> {
    pub fn new(size: usize) -> Arc<Pool<T>> {
        Arc::new(Pool { idle: Mutex::default(), turns: Arc::new(Semaphore::new(size)) })
    }

    /// First come, first served.
    pub async fn turn(&self) -> Turn {
        Turn { _permit: self.turns.clone().acquire_owned().await.expect("never closed"), opened_bytes: 0 }
    }

    /// An idle instance, or else the one that `open` gives.
    pub async fn take(&self, turn: &mut Turn, open: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        let idle = self.idle.lock().expect("no panic under the lock").pop();
        let instance;
        (instance, turn.opened_bytes) = match idle {
            Some(idle) => idle,
            None => open.await.map(|instance| {
                let bytes = instance.memory_bytes();
                (instance, bytes)
            })?,
        };
        Ok(instance)
    }

    /// Waits for a turn, and lends an instance to `work`.
    pub async fn with<R>(
        &self,
        open: impl Future<Output = Result<T, Fault>>,
        work: impl AsyncFnOnce(&mut T) -> Result<R, Fault>,
    ) -> Result<R, Fault> {
        let mut turn = self.turn().await;
        let mut instance = self.take(&mut turn, open).await?;
        work(&mut instance).await.inspect(|_| drop(self.put_back(instance, turn)))
    }

    /// Only for an instance whose calls all succeeded; any other is simply dropped. The turn ends when it is dropped.
    pub fn put_back(&self, instance: T, turn: Turn) -> Turn {
        if !instance.has_swollen(turn.opened_bytes) {
            self.idle.lock().expect("no panic under the lock").push((instance, turn.opened_bytes));
        }
        turn
    }
}
