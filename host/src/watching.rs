//! Waiting for shared state.

use tokio::sync::watch;

/// Waits until `look` finds something.
pub async fn until<T, Found>(state: &watch::Sender<T>, mut look: impl FnMut(&T) -> Option<Found>) -> Found {
    let mut changes = state.subscribe();
    loop {
        if let Some(found) = look(&changes.borrow_and_update()) {
            return found;
        }
        changes.changed().await.expect("the sender is borrowed");
    }
}

pub fn replace_if_different<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    if *sender.borrow() != value {
        sender.send_replace(value);
    }
}
