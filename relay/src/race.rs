//! Running futures until the first of them ends.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

/// They take turns at being polled first. `tokio::select!` draws lots for that, which no seed of a simulation repeats.
pub async fn race<T, const N: usize>(mut racers: [Pin<&mut (dyn Future<Output = T> + Send)>; N]) -> T {
    poll_fn(|context| {
        let outcome = racers.iter_mut().map(|racer| racer.as_mut().poll(context)).find(Poll::is_ready);
        racers.rotate_left(1);
        outcome.unwrap_or(Poll::Pending)
    })
    .await
}
