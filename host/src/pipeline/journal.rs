//! Events that the control plane has yet to hear of.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};

use sqlflow_control::status::Event;

/// Past this the oldest are dropped.
const MAX_EVENTS: usize = 1000;

#[derive(Default)]
pub struct Journal(Mutex<VecDeque<Event>>);

impl Journal {
    pub fn add(&self, event: Event) {
        let mut events = self.events();
        if events.len() == MAX_EVENTS {
            events.pop_front();
        }
        events.push_back(event);
    }

    pub fn untold(&self) -> Vec<Event> {
        self.events().iter().cloned().collect()
    }

    pub fn forget(&self, told: &[Event]) {
        self.events().retain(|event| !told.iter().any(|it| it.id == event.id));
    }

    fn events(&self) -> MutexGuard<'_, VecDeque<Event>> {
        self.0.lock().expect("no panic under the lock")
    }
}
