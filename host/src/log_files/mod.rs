//! Reading a source's log files for its connector, which cannot tell a local folder from a broker's.

mod brokers;
mod folders;
pub mod protocol;
mod request;
#[cfg(test)]
mod request_fuzz;

use std::sync::Arc;

use sqlflow_control::status::Fault;

use self::brokers::Connection;
pub use self::brokers::{BROKER_LOST, Brokers, connect as connect_to_broker};
pub use self::folders::Folders;
use self::protocol::{Reply, Request};

/// One instance's way to the files.
pub enum LogReader {
    Local(Folders),
    /// It connects when it is first used, since most instances never read the log.
    Brokered(Arc<Brokers>, Option<Connection>),
}

impl LogReader {
    pub async fn ask(&mut self, request: Request) -> Result<Reply, Fault> {
        match self {
            LogReader::Local(folders) => folders.answer(request).await,
            LogReader::Brokered(brokers, slot) => {
                let connection = match slot {
                    Some(connection) => connection,
                    None => slot.insert(brokers.choose().await?),
                };
                brokers.ask(connection, request).await
            }
        }
    }
}
