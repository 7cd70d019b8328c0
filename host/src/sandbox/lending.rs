//! Open connections that one instance leaves for others of the same connector.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::mpsc;

use super::network::Stream;

/// Each carries its way back. So the shelf knows that none will return once all have been dropped.
pub struct Loan {
    pub stream: Box<dyn Stream>,
    pub way_back: WayBack,
}

pub type WayBack = mpsc::UnboundedSender<Loan>;

/// It lasts as long as the instance that lent.
pub struct Shelf(tokio::sync::Mutex<mpsc::UnboundedReceiver<Loan>>);

/// By scope, and by a name that cannot be guessed.
#[derive(Default)]
pub struct Shelves(Mutex<HashMap<(String, String), Weak<Shelf>>>);

impl Shelves {
    pub fn lend(&self, scope: &str, streams: Vec<Box<dyn Stream>>) -> (String, Arc<Shelf>) {
        let (way_back, waiting) = mpsc::unbounded_channel();
        streams.into_iter().for_each(|stream| give_back(stream, way_back.clone()));
        let (name, shelf) = (hex::encode(rand::random::<[u8; 16]>()), Arc::new(Shelf(waiting.into())));
        let mut shelves = self.0.lock().expect("no panic under the lock");
        shelves.retain(|_, shelf| shelf.strong_count() > 0);
        shelves.insert((scope.to_owned(), name.clone()), Arc::downgrade(&shelf));
        (name, shelf)
    }

    /// None once the lender or all of its connections are gone.
    pub async fn borrow(&self, scope: String, name: String) -> Option<Loan> {
        let shelf = self.0.lock().expect("no panic under the lock").get(&(scope, name))?.upgrade()?;
        shelf.0.lock().await.recv().await
    }
}

pub fn give_back(stream: Box<dyn Stream>, way_back: WayBack) {
    way_back.clone().send(Loan { stream, way_back }).ok();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn another_pipeline_cannot_borrow_even_by_the_name() {
        let shelves = Shelves::default();
        let (name, _shelf) = shelves.lend("shop", vec![Box::new(tokio::io::duplex(1).0)]);
        assert!(shelves.borrow("other".into(), name.clone()).await.is_none());
        assert!(shelves.borrow("shop".into(), name).await.is_some());
    }
}
