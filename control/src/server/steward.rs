//! What a control plane does unasked. Several may do it at once: each step is an edit that checks its own grounds.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::sleep;

use super::plane::Plane;
use super::store::Gossiper;
use crate::status::Fault;

const GOSSIP_INTERVAL: Duration = Duration::from_millis(100);
const ROUND_INTERVAL: Duration = Duration::from_millis(500);
/// After a longer pause, as when the process was suspended, an agent's silence proves nothing.
const MAX_PAUSE: Duration = Duration::from_secs(3);

impl Plane {
    pub async fn steward(self: Arc<Self>) -> Infallible {
        tokio::select! {
            never = self.gossip(), if self.store.is_shared => never,
            never = self.make_rounds() => never,
            never = self.take_samples() => never,
        }
    }

    async fn gossip(&self) -> Infallible {
        let mut gossiper = Gossiper::new();
        loop {
            let began = Instant::now();
            let exchange = async {
                // In this order, so that no report is heard before the orders that it is about.
                let rumours = gossiper.exchange(&self.store, self.live.take_news()).await?;
                self.store.sync().await.map(|()| self.live.hear(rumours))
            };
            let outcome = exchange.await;
            let has_failed = outcome.is_err();
            self.note_watch(outcome, began);
            sleep(if has_failed { ROUND_INTERVAL } else { GOSSIP_INTERVAL }).await;
        }
    }

    fn note_watch(&self, outcome: Result<(), Fault>, began: Instant) {
        let mut watch = self.watching_since.lock().expect("no panic under the lock");
        match (&*watch, &outcome) {
            (Ok(_), Ok(())) if began.elapsed() < MAX_PAUSE => return,
            (Ok(_), Err(fault)) => tracing::error!("{fault}"),
            (Err(_), Ok(())) => tracing::info!("the store is back"),
            _ => {}
        }
        *watch = outcome.map(|()| Instant::now());
    }

    async fn make_rounds(self: &Arc<Self>) -> Infallible {
        let mut deliveries = JoinSet::new();
        loop {
            let began = Instant::now();
            sleep(ROUND_INTERVAL).await;
            if self.watching_since().is_err() {
                continue;
            }
            self.note_watch(Ok(()), began);
            while deliveries.try_join_next().is_some() {}
            let round = self.store.edit(|state| {
                state.drop_expired_tokens();
                state.pin_new_keys();
                self.take_over_from_the_gone(state);
                self.judge_trials(state);
                self.update_alerts(state);
                Ok(state.take_due_alerts(deliveries.len()))
            });
            match round.await {
                Ok(due) => due.into_iter().for_each(|it| drop(deliveries.spawn(self.clone().deliver(it)))),
                Err(fault) => tracing::warn!("{fault}"),
            }
        }
    }
}
