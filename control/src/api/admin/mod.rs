//! What operators send and get back. No reply holds a password.

mod access;
mod agents;
mod brokers;
mod checkup;
mod pairings;
mod pipelines;
mod plugins;
mod webhooks;

pub use self::access::*;
pub use self::agents::*;
pub use self::brokers::*;
pub use self::checkup::*;
pub use self::pairings::*;
pub use self::pipelines::*;
pub use self::plugins::*;
pub use self::webhooks::*;
